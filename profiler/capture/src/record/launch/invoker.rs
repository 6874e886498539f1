//! The user who ran jprof and their resource limits, which the command would have had without
//! jprof.

use std::{io, os::unix::process::CommandExt, process::Command};

use nix::unistd::{setgid, setgroups, setuid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    bpf::LIFTED_LIMITS,
    target::privileges::sudo::{self, SudoUser},
};

pub struct Invoker {
    limits: [(Resource, Rlimit); LIFTED_LIMITS.len()],
    /// The user who ran `sudo`, if jprof runs under that.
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
        // sudo has set these variables to root's values.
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
        // SAFETY: the closure runs between `fork` and `exec`, and only makes system calls. It
        // neither allocates nor takes a lock.
        unsafe { command.pre_exec(become_invoker) };
    }
}
