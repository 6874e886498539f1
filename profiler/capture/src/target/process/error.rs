//! Why a process cannot be read, with the fix.

use std::io::{self, ErrorKind};

use jprof_model::Pid;

use crate::target::privileges::how_to_gain;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("there is no process {0}; find the JVM's pid with `jprof list`")]
    Missing(Pid),
    #[error("{thread} is a thread of process {process}; use --pid {process}")]
    Thread { thread: Pid, process: Pid },
    #[error(
        "not allowed to read process {0}; {fix}", fix = how_to_gain("CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH")
    )]
    Denied(Pid),
    #[error("cannot read process {0}: {1}; check that /proc is mounted for jprof's pid namespace")]
    Unreadable(Pid, io::Error),
}

impl ProcessError {
    pub(super) fn from_io(pid: Pid, error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Missing(pid),
            ErrorKind::PermissionDenied => Self::Denied(pid),
            _ if error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error()) => {
                Self::Missing(pid)
            }
            _ => Self::Unreadable(pid, error),
        }
    }
}
