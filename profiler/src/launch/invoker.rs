//! The user who ran jprof, and the limits that they had: what the command would have had without it.

use std::{env, ffi::CString, io, os::unix::process::CommandExt, process::Command};

use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{sampler::LIFTED_LIMITS, sudo};

pub struct Invoker {
    limits: [(Resource, Rlimit); LIFTED_LIMITS.len()],
    /// Only under sudo.
    ids: Option<(Uid, Gid)>,
}

impl Invoker {
    /// Call this before the sampler lifts any limit.
    pub fn current() -> Self {
        Self {
            limits: LIFTED_LIMITS.map(|resource| (resource, getrlimit(resource))),
            ids: sudo::invoking_user(),
        }
    }

    pub fn apply_to(self, command: &mut Command) {
        let mut groups = Vec::from_iter(self.ids.map(|ids| ids.1));
        if let Some((uid, gid)) = self.ids {
            // sudo has set these to root's. A static binary does not find the users of a directory.
            let user = User::from_uid(uid).ok().flatten();
            let (home, name) = user.map(|it| (it.dir.into(), it.name)).unzip();
            command.envs(home.or(env::var_os("SUDO_HOME")).map(|home| ("HOME", home)));
            if let Some(name) = name.or(env::var("SUDO_USER").ok()) {
                command.env("USER", &name).env("LOGNAME", &name);
                groups =
                    getgrouplist(&CString::new(name).unwrap_or_default(), gid).unwrap_or(groups);
            }
        }
        let become_invoker = move || -> io::Result<()> {
            for (resource, limit) in self.limits {
                setrlimit(resource, limit)?;
            }
            if let Some((uid, gid)) = self.ids {
                setgroups(&groups)?;
                setgid(gid)?;
                setuid(uid)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(become_invoker) };
    }
}
