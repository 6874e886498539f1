//! The user on whose behalf jprof runs as root.

use nix::unistd::{Gid, Uid};

/// `None` unless this process is root by sudo.
pub fn invoking_user() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|_| Uid::effective().is_root())?;
    Some((Uid::from_raw(uid), Gid::from_raw(id("SUDO_GID").unwrap_or(uid))))
}
