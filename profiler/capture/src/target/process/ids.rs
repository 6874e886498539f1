//! The ids of jprof's own process and threads, and the form in which nix takes an id.

use jprof_model::Pid;

pub fn own_pid() -> Pid {
    Pid(std::process::id())
}

pub(super) fn own_thread_id() -> Pid {
    Pid(nix::unistd::gettid().as_raw() as u32)
}

/// Converts an id for nix's system calls.
pub fn nix_pid(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.0 as i32)
}
