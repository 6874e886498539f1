//! The user on whose behalf jprof runs as root.

use std::{env, ffi::CString, io, path::PathBuf, sync::OnceLock};

use nix::unistd::{Gid, Uid, User, getgrouplist};

use super::identity::Identity;

pub struct SudoUser {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub name: Option<String>,
    pub home: Option<PathBuf>,
}

/// Returns the user who ran sudo, or `None` unless this thread is root through sudo.
pub fn invoking_user() -> Option<&'static SudoUser> {
    static USER: OnceLock<Option<SudoUser>> = OnceLock::new();
    Uid::effective().is_root().then(|| USER.get_or_init(look_up).as_ref())?
}

fn look_up() -> Option<SudoUser> {
    let id = |name| env::var(name).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|uid| *uid != 0)?;
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(id("SUDO_GID").unwrap_or(uid)));
    // A static binary does not find the users of a directory service.
    let (home, name) = User::from_uid(uid).ok().flatten().map(|it| (it.dir, it.name)).unzip();
    let name = name.or(env::var("SUDO_USER").ok());
    let groups = name.as_deref().and_then(|it| getgrouplist(&CString::new(it).ok()?, gid).ok());
    let home = home.or(env::var_os("SUDO_HOME").map(PathBuf::from));
    Some(SudoUser { uid, gid, groups: groups.unwrap_or(vec![gid]), name, home })
}

/// Does `work` with no more rights than the user who ran sudo, so that no link that they have
/// planted leads root anywhere.
pub fn as_invoking_user<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(user) = invoking_user() else { return work() };
    let groups = user.groups.iter().map(|it| it.as_raw()).collect();
    Identity { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups }.run(work)
}
