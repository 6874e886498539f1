//! Runs the jprof binary.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, ChildStderr, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{Profile, Workload, rig::wait_until, setting};

const LOG: &str = "jprof=info,jprof::progress=debug";
const PROGRESS: &str = "progress: ";

/// Returns a command for the binary under test. Spaces separate the `arguments`.
pub fn jprof(arguments: &str) -> Command {
    let mut command = Command::new(setting("JPROF_TEST_BINARY"));
    command.args(arguments.split_whitespace()).env_remove("SUDO_UID").env_remove("SUDO_GID");
    command
}

pub fn static_binary() -> PathBuf {
    setting("JPROF_TEST_STATIC_BINARY").into()
}

pub fn record(workload: &Workload, arguments: &str) -> Finished {
    Recording::start(jprof(&format!("--pid {} {arguments}", workload.pid()))).finish()
}

/// Records until there are `samples` samples, however slow the machine is.
pub fn record_samples(workload: &Workload, arguments: &str, samples: u64) -> Finished {
    let mut recording = Recording::start(jprof(&format!("--pid {} {arguments}", workload.pid())));
    recording.wait_for_samples(samples);
    recording.stop()
}

/// Has jprof run `command`, which must succeed.
pub fn launch(arguments: &str, command: &Command) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let mut launcher = jprof(&format!("{arguments} -o cpu.pb.gz --"));
    launcher.arg(command.get_program()).args(command.get_args()).current_dir(&folder);
    let mut child = launcher.stderr(Stdio::piped()).spawn().unwrap();
    let messages = BufReader::new(child.stderr.take().unwrap());
    Recording { child, messages, lines_read: Vec::new(), folder }.finish()
}

/// A running jprof that has begun to sample, and that writes a pprof file at its end.
pub struct Recording {
    child: Child,
    messages: BufReader<ChildStderr>,
    /// The lines of `messages` that have been read already.
    lines_read: Vec<String>,
    folder: TempDir,
}

/// The counts that a recording has reported so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub samples: u64,
    /// The samples for which the kernel lacked an unwind rule, so that userspace walked them again.
    pub walked_again: u64,
}

impl Progress {
    /// Returns the fraction of the samples since `earlier` that the kernel walked without help.
    pub fn kernel_share_since(self, earlier: Self) -> f64 {
        1.0 - (self.walked_again - earlier.walked_again) as f64
            / (self.samples - earlier.samples) as f64
    }
}

pub struct Finished {
    pub profile: Profile,
    pub summary: String,
    pub file: PathBuf,
    _folder: TempDir,
}

impl Recording {
    pub fn start(mut command: Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        command.arg("-o").arg(folder.path().join("cpu.pb.gz")).env("JPROF_LOG", LOG);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut messages = BufReader::new(child.stderr.take().unwrap());
        let mut lines = (&mut messages).lines().map(Result::unwrap);
        let is_recompiling = command.get_args().any(|it| it == "--recompile");
        let lines_read = Vec::from_iter(lines.by_ref().take(if is_recompiling { 2 } else { 0 }));
        let next = lines.next().unwrap_or_default();
        assert!(next.starts_with("Profiling"), "jprof said: {lines_read:?} {next}");
        Self { child, messages, lines_read, folder }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Reads jprof's next progress report. There are five a second.
    fn next_progress(&mut self) -> Progress {
        let lines = (&mut self.messages).lines().map(Result::unwrap);
        let mut lines = lines.inspect(|line| self.lines_read.push(line.clone()));
        let report = lines.find_map(|line| Some(line.split_once(PROGRESS)?.1.to_owned()));
        let report = report.expect("the recording ended early");
        let mut numbers = report.split(' ').filter_map(|word| word.parse().ok());
        Progress { samples: numbers.next().unwrap(), walked_again: numbers.next().unwrap() }
    }

    /// Skips the progress reports that are already buffered, and returns the newest.
    pub fn catch_up(&mut self) -> Progress {
        loop {
            let progress = self.next_progress();
            if self.messages.buffer().is_empty() {
                return progress;
            }
        }
    }

    #[track_caller]
    pub fn wait_for_samples(&mut self, samples: u64) -> Progress {
        let mut now = Progress::default();
        wait_until(&format!("there were {samples} samples"), || {
            now = self.next_progress();
            now.samples >= samples
        });
        now
    }

    /// Waits until the kernel has been given the rules for the code that is running. Until then
    /// every sample needs userspace, for a time that depends on the machine and not on the length
    /// of the recording.
    #[track_caller]
    pub fn wait_for_rules(&mut self) -> Progress {
        let mut now = Progress::default();
        wait_until("the kernel walked most samples alone", || {
            let earlier = std::mem::replace(&mut now, self.next_progress());
            now.kernel_share_since(earlier) > 0.5
        });
        now
    }

    /// Ends the recording with SIGINT, as Ctrl-C does.
    pub fn stop(self) -> Finished {
        self.signal(Signal::SIGINT);
        self.finish()
    }

    pub fn finish(mut self) -> Finished {
        let (summary, file) = (self.wait(), self.folder.path().join("cpu.pb.gz"));
        Finished { profile: Profile::read(&file), summary, file, _folder: self.folder }
    }

    /// Waits for jprof to exit, which must be with success. Returns the summary.
    pub fn wait(&mut self) -> String {
        let lines =
            self.lines_read.drain(..).chain((&mut self.messages).lines().map(Result::unwrap));
        let summary: String =
            lines.filter(|line| !line.contains(PROGRESS)).map(|line| line + "\n").collect();
        assert!(self.child.wait().unwrap().success(), "jprof failed: {summary}");
        summary
    }

    /// Kills jprof, and returns the files that it left in its output folder.
    pub fn kill(mut self) -> Vec<PathBuf> {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}
