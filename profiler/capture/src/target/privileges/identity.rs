//! Runs work with the rights of another user.

use std::{io, panic::resume_unwind, thread};

use rustix::{
    process::{getegid, geteuid},
    thread::{
        CapabilitySet, CapabilitySets, Gid, Uid, capabilities, set_capabilities, set_thread_groups,
        set_thread_res_gid, set_thread_res_uid,
    },
};

pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Identity {
    /// Runs `work` as this user. Linux keeps rights for each thread, so a new thread takes them on,
    /// and the rest of jprof keeps its own.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        if (uid, gid) == (geteuid(), getegid()) {
            return work();
        }
        let as_user = || {
            set_thread_groups(&Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw)))?;
            // Only the effective ids change. If the real id changed too, that user could send
            // signals to all of jprof.
            set_thread_res_gid(None, gid, None)?;
            set_thread_res_uid(None, uid, None)?;
            set_capabilities(
                None,
                CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None)? },
            )?;
            work()
        };
        thread::scope(|scope| {
            let working = thread::Builder::new().spawn_scoped(scope, as_user)?;
            working.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}
