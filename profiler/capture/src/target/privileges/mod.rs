//! Tells which privileges jprof has, and how a user can give it more.

mod identity;
pub mod sudo;

use std::{fs, os::unix::fs::MetadataExt};

use nix::unistd::Uid;
use rustix::thread::{CapabilitySet, capabilities};

pub use self::identity::Identity;

/// The inode of the initial user namespace is a constant.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

pub fn held_capabilities() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// Whether jprof runs in a user namespace other than the host's, where its capabilities allow
/// little.
pub fn is_in_user_namespace() -> bool {
    fs::metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != INITIAL_USER_NAMESPACE)
}

pub fn has_seccomp_filter() -> bool {
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    status.is_ok_and(|status| status.seccomp.is_some_and(|mode| mode != 0))
}

/// The fix for an error that these capabilities would prevent.
pub fn how_to_gain(capabilities: &str) -> String {
    if !Uid::effective().is_root() {
        format!("run jprof with sudo, or give it {capabilities}")
    } else if is_in_user_namespace() {
        format!("leave this user namespace and use sudo, since its root has no real {capabilities}")
    } else {
        format!("give jprof {capabilities}, which root can lack in a container or a service")
    }
}
