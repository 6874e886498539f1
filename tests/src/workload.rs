//! Runs a Java program, which ends with the test that started it.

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

/// Returns the numbers under `key`, such as `prog_id:`, in the fdinfo of all the descriptors of a
/// process.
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

    /// Sends an empty line, on which many workloads do one batch of work.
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

    /// Makes the kernel page out the mapped files whose paths contain `name`.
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

    /// Returns the pid of this process's only child, which is the JVM if the process is a wrapper.
    pub fn child_pid(&self) -> u32 {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        children.unwrap().trim().parse().unwrap()
    }

    /// Returns the id of the thread that runs the task. The workload must have been started with
    /// `-DtellThread=true`.
    pub fn worker_id(&self) -> u32 {
        fs::read_to_string(self.folder().join("thread")).unwrap().parse().unwrap()
    }

    /// Returns the CPU time of all the workload's threads, including those that have ended.
    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.pid())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes the workload's input, which makes it exit. Returns whether it exited with success.
    pub fn finish(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    /// Waits for the workload to exit, and keeps its input open meanwhile.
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

/// Returns the time that a hypervisor has taken from all CPUs.
pub fn stolen_seconds() -> f64 {
    let totals = fs::read_to_string("/proc/stat").unwrap();
    totals.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0
}
