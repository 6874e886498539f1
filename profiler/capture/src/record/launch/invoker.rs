//! The user who ran jprof, and the limits that they had: what the command would have had without it.

use std::{io, os::unix::process::CommandExt, process::Command};

use nix::unistd::{setgid, setgroups, setuid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    bpf::LIFTED_LIMITS,
    target::privileges::sudo::{self, SudoUser},
};

pub struct Invoker {
    limits: [(Resource, Rlimit); LIFTED_LIMITS.len()],
    /// Only under sudo.
    user: Option<&'static SudoUser>,
}

impl Invoker {
    /// Call this before the sampler lifts any limit.
    pub fn current() -> Self {
        Self {
            limits: LIFTED_LIMITS.map(|resource| (resource, getrlimit(resource))),
            user: sudo::invoking_user(),
        }
    }

    pub fn apply_to(self, command: &mut Command) {
        // sudo has set these to root's.
        if let Some(SudoUser { home, name, .. }) = self.user {
            command.envs(home.iter().map(|home| ("HOME", home)));
            command.envs(name.iter().flat_map(|name| [("USER", name), ("LOGNAME", name)]));
        }
        let become_invoker = move || -> io::Result<()> {
            for (resource, limit) in self.limits {
                setrlimit(resource, limit)?;
            }
            if let Some(user) = self.user {
                setgroups(&user.groups)?;
                setgid(user.gid)?;
                setuid(user.uid)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(become_invoker) };
    }
}
