//! Another process, from outside: its memory, its mappings and its files. None of it is trusted.

pub mod cgroup;
mod core;
mod deadline;
mod exit_hold;
mod files;
mod image;
mod job_control;
pub mod listing;
mod memory;
mod program;
mod thread_hold;

use std::{
    fs,
    io::{self, ErrorKind, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use jprof_model::Pid;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{PidfdFlags, pidfd_open},
    time::{ClockId, clock_gettime},
};

pub use self::{
    core::Core,
    deadline::{Deadline, Stalled},
    exit_hold::ExitHold,
    files::{Located, Region, Root, RootId},
    image::Image,
    job_control::spawn_helper,
    memory::Remote,
    program::program,
    thread_hold::{OsThread, ThreadHold},
};
use crate::target::privileges::how_to_gain;

pub fn own_pid() -> Pid {
    Pid(std::process::id())
}

fn own_thread_id() -> Pid {
    Pid(nix::unistd::gettid().as_raw() as u32)
}

/// Converts an id for nix's system calls.
pub fn nix_pid(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.0 as i32)
}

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
    fn from_io(pid: Pid, error: io::Error) -> Self {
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

/// Holds on to one process, so that another that takes its pid is never mistaken for it.
#[derive(Clone)]
pub struct Process {
    pid: Pid,
    handle: Arc<OwnedFd>,
    deadline: Deadline,
    is_writable: bool,
}

impl Process {
    pub fn open(pid: Pid) -> Result<Self, ProcessError> {
        let status = read_text(pid, "status")?;
        let leader =
            status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        if let Some(process) = leader.map(Pid).filter(|leader| *leader != pid) {
            return Err(ProcessError::Thread { thread: pid, process });
        }
        let raw = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
        let handle = pidfd_open(raw.ok_or(ProcessError::Missing(pid))?, PidfdFlags::empty())
            .map_err(|error| ProcessError::from_io(pid, error.into()))?;
        Ok(Self { pid, handle: handle.into(), deadline: Deadline::new(pid), is_writable: false })
    }

    /// Lets [`Remote::write_byte`] work on its memory.
    pub fn writable(self, is_writable: bool) -> Self {
        Self { is_writable, ..self }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn has_exited(&self) -> bool {
        let mut fds = [PollFd::new(&self.handle, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    pub fn arguments(&self) -> Vec<String> {
        self.strings("cmdline")
    }

    /// As it was at the start, with each entry in the form `NAME=value`.
    pub fn environment(&self) -> Vec<String> {
        self.strings("environ")
    }

    fn strings(&self, name: &str) -> Vec<String> {
        /// The kernel's default limit on what a program starts with.
        const MAX_BYTES: u64 = 2 << 20;
        let mut bytes = Vec::new();
        let _ = fs::File::open(self.path(name))
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    pub fn age(&self) -> Result<Duration, ProcessError> {
        const START_TIME: usize = 22;
        let start = Duration::from_secs(self.stat_field(START_TIME)?)
            / rustix::param::clock_ticks_per_second() as u32;
        Ok(Duration::try_from(clock_gettime(ClockId::Boottime))
            .unwrap_or_default()
            .saturating_sub(start))
    }

    /// The address at which the first stack of its program begins. Zero if the kernel hides it.
    pub fn stack_start(&self) -> Result<u64, ProcessError> {
        const START_STACK: usize = 28;
        self.stat_field(START_STACK)
    }

    /// `number` counts as `man proc_pid_stat` does.
    fn stat_field(&self, number: usize) -> Result<u64, ProcessError> {
        /// The command, which can hold any text, is the second field.
        const FIRST_AFTER_COMMAND: usize = 3;
        let stat = read_text(self.pid, "stat")?;
        let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(fields.nth(number - FIRST_AFTER_COMMAND).and_then(|it| it.parse().ok()).unwrap_or(0))
    }

    /// The memory of the program that it runs now. After an exec, reads fail.
    pub fn memory(&self) -> Result<Remote, ProcessError> {
        let open = |write| fs::File::options().read(true).write(write).open(self.path("mem"));
        // A JVM that cannot be written to can still be profiled.
        let file = open(self.is_writable).or_else(|_| open(false));
        let file = file.map_err(|error| self.error(error))?;
        Ok(Remote::of_file(file, self.ranges_that_can_stall(), self.deadline.clone()))
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid)
    }

    fn error(&self, error: io::Error) -> ProcessError {
        ProcessError::from_io(self.pid, error)
    }
}

/// Readable once the process has exited.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// Names in these files are whatever bytes the process chose, so they need not be UTF-8.
pub fn read_text(pid: Pid, name: &str) -> Result<String, ProcessError> {
    let bytes = fs::read(format!("/proc/{pid}/{name}"));
    Ok(String::from_utf8_lossy(&bytes.map_err(|error| ProcessError::from_io(pid, error))?)
        .into_owned())
}

/// By jprof itself, as after `nohup`.
pub fn is_signal_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 != 0)
}
