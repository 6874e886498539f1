//! A running process, as `/proc` and a pidfd show it.

use std::{
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    sync::Arc,
    time::Duration,
};

use jprof_model::Pid;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, CWD, StatxFlags, statx},
    process::{PidfdFlags, pidfd_open},
    time::{ClockId, clock_gettime},
};

use super::{
    deadline::Deadline,
    error::ProcessError,
    files::{Located, Root},
    image::Image,
    maps,
    memory::Remote,
    proc_text::read_text,
    region::Region,
};

/// A handle on one process. It has a pidfd, so a later process with the same pid is never mistaken
/// for it.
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

    /// Returns the environment that the process started with, with each entry in the form
    /// `NAME=value`.
    pub fn environment(&self) -> Vec<String> {
        self.strings("environ")
    }

    fn strings(&self, name: &str) -> Vec<String> {
        /// The kernel's default limit on what a program starts with.
        const MAX_BYTES: u64 = 2 << 20;
        let mut bytes = Vec::new();
        let _ = File::open(self.path(name))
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

    /// Returns the address at which the program's first stack begins, or zero if the kernel hides
    /// it.
    pub fn stack_start(&self) -> Result<u64, ProcessError> {
        const START_STACK: usize = 28;
        self.stat_field(START_STACK)
    }

    /// Returns a field of `/proc/PID/stat`, numbered as in `man proc_pid_stat`.
    fn stat_field(&self, number: usize) -> Result<u64, ProcessError> {
        /// The command, which can hold any text, is the second field.
        const FIRST_AFTER_COMMAND: usize = 3;
        let stat = read_text(self.pid, "stat")?;
        let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(fields.nth(number - FIRST_AFTER_COMMAND).and_then(|it| it.parse().ok()).unwrap_or(0))
    }

    /// Opens the memory of the program that the process is running. After an exec, reads fail.
    pub fn memory(&self) -> Result<Remote, ProcessError> {
        let open = |write| File::options().read(true).write(write).open(self.path("mem"));
        // A JVM that cannot be written to can still be profiled.
        let file = open(self.is_writable).or_else(|_| open(false));
        let file = file.map_err(|error| self.error(error))?;
        Ok(Remote::of_file(file, maps::ranges_that_can_stall(self.pid), self.deadline.clone()))
    }

    /// Returns the pages in which the kernel runs the instructions that uprobes have displaced, and
    /// through which probed calls return.
    pub fn probe_pages(&self) -> Vec<Range<u64>> {
        maps::probe_pages(&read_text(self.pid, "maps").unwrap_or_default())
    }

    fn map_file(&self, region: &Region) -> String {
        self.path(&format!("map_files/{:x}-{:x}", region.start, region.end))
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid)
    }

    fn error(&self, error: io::Error) -> ProcessError {
        ProcessError::from_io(self.pid, error)
    }
}

/// The descriptor becomes readable once the process has exited.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Image for Process {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn command(&self) -> Result<String, ProcessError> {
        Ok(read_text(self.pid, "comm")?.trim_end().to_owned())
    }

    fn executable_regions(&self) -> Result<Vec<Region>, ProcessError> {
        if self.deadline.is_stalled() {
            return Ok(Vec::new());
        }
        let text = read_text(self.pid, "maps")?;
        // If the process has exited, the text may be that of another process with the same pid.
        if self.has_exited() {
            return Ok(Vec::new());
        }
        Ok(maps::executable_regions(&text))
    }

    fn deadline(&self) -> Deadline {
        self.deadline.clone()
    }

    fn root(&self) -> io::Result<Root> {
        Root::at(&self.path("root"))
    }

    /// Opening a file that has been replaced or deleted needs `CAP_CHECKPOINT_RESTORE`. Without
    /// that capability, the file's path is used as long as it names the same file.
    fn open_mapped(&self, region: &Region) -> io::Result<File> {
        match Located::at(&self.map_file(region)) {
            Ok(located) => located.open(),
            Err(denied) => {
                let Ok(file) = self.root()?.open(region.path()) else { return Err(denied) };
                if file.metadata()?.ino() == region.inode { Ok(file) } else { Err(denied) }
            }
        }
    }

    fn still_maps(&self, region: &Region) -> bool {
        if self.deadline.is_stalled() {
            return true;
        }
        let link = self.map_file(region);
        // Following the link needs a capability that reading it does not.
        let by_name = |_| fs::read_link(&link).is_ok_and(|target| target == region.link);
        // Only the kernel's cached attributes are used, since the file system may not answer.
        let cached = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
        cached.map_or_else(by_name, |file| file.stx_ino == region.inode)
    }
}
