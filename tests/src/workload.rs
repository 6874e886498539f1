//! A running Java program, which ends with the test that started it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use nix::{
    libc,
    sys::signal::{Signal, kill},
    time::{clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};
use tempfile::TempDir;

pub fn cpu_time(pid: u32) -> Duration {
    clock_gettime(clock_getcpuclockid(Pid::from_raw(pid as i32)).unwrap()).unwrap().into()
}

/// The numbers under `key`, such as `prog_id:`, of all that a process has open.
pub fn descriptor_values(pid: u32, key: &str) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let details: String =
        descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    details.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse().ok()).collect()
}

pub struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
    folder: TempDir,
}

impl Workload {
    pub fn start(command: Command) -> Self {
        let mut workload = Self::spawn(command);
        workload.wait_for("ready");
        workload
    }

    pub fn spawn(mut command: Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, folder }
    }

    /// Returns the rest of the first line that begins with `start`.
    pub fn wait_for(&mut self, start: &str) -> String {
        let mut printed = String::new();
        for line in (&mut self.output).lines().map(Result::unwrap) {
            match line.strip_prefix(start) {
                Some(rest) => return rest.to_owned(),
                None => printed += &format!("{line}\n"),
            }
        }
        panic!(
            "the workload ended without printing {start:?}: {:?}\n{printed}",
            self.exit_status()
        );
    }

    /// Sends it one byte.
    pub fn send_line(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Gives a command to `Controlled`, and returns its answer.
    pub fn ask(&mut self, command: &str) -> f64 {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
        self.wait_for("answer ").parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Has the kernel take back the pages of the files that have `name` in their paths.
    pub fn page_out(&self, name: &str) {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid())).unwrap();
        let range = |line: &str| {
            let mut ends = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16).unwrap());
            let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
            libc::iovec { iov_base: start as _, iov_len: end - start }
        };
        let ranges: Vec<_> = maps.lines().filter(|line| line.contains(name)).map(range).collect();
        // SAFETY: the kernel only reads `ranges`, and the descriptor is closed once.
        let bytes = unsafe {
            let process = libc::syscall(libc::SYS_pidfd_open, self.pid(), 0);
            let (ranges, count) = (ranges.as_ptr(), ranges.len());
            let advice = libc::MADV_PAGEOUT;
            let bytes = libc::syscall(libc::SYS_process_madvise, process, ranges, count, advice, 0);
            libc::close(process as i32);
            bytes
        };
        assert!(bytes > 0, "{name} was not paged out:\n{maps}");
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The pid of the process that this one started, as a wrapper does.
    pub fn child_pid(&self) -> u32 {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        children.unwrap().trim().parse().unwrap()
    }

    /// The id of the thread that runs the task, which must have been started with `-DtellThread`.
    pub fn worker_id(&self) -> u32 {
        fs::read_to_string(self.folder().join("thread")).unwrap().parse().unwrap()
    }

    /// Of all its threads, those that have ended too.
    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.pid())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Asks it to exit, and returns whether it did so with success.
    pub fn finish(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    /// Waits for it to exit, without asking it to.
    pub fn exit_status(&mut self) -> Option<i32> {
        let _input = self.child.stdin.take();
        self.child.wait().unwrap().code()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
