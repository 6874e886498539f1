//! Runs the jprof binary.

use std::{
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Child, ChildStderr, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{Profile, Workload, setting};

/// The binary under test, with arguments separated by spaces.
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

/// Has jprof run `command`, which must succeed.
pub fn launch(arguments: &str, command: &Command) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let mut launcher = jprof(&format!("{arguments} -o cpu.pb.gz --"));
    launcher.arg(command.get_program()).args(command.get_args()).current_dir(&folder);
    let mut child = launcher.stderr(Stdio::piped()).spawn().unwrap();
    let messages = BufReader::new(child.stderr.take().unwrap());
    Recording { child, messages, folder }.finish()
}

/// A run that writes pprof, from the moment at which it begins to sample.
pub struct Recording {
    child: Child,
    messages: BufReader<ChildStderr>,
    folder: TempDir,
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
        command.arg("-o").arg(folder.path().join("cpu.pb.gz")).env("JPROF_LOG", "jprof=info");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut messages = BufReader::new(child.stderr.take().unwrap());
        let mut first = String::new();
        messages.read_line(&mut first).unwrap();
        assert!(first.starts_with("Profiling"), "jprof said: {first}");
        Self { child, messages, folder }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        let mut summary = String::new();
        self.messages.read_to_string(&mut summary).unwrap();
        assert!(self.child.wait().unwrap().success(), "jprof failed: {summary}");
        let file = self.folder.path().join("cpu.pb.gz");
        Finished { profile: Profile::read(&file), summary, file, _folder: self.folder }
    }

    /// Returns what it left in its output folder.
    pub fn kill(mut self) -> Vec<PathBuf> {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

impl Finished {
    /// The share of samples that the kernel handed to userspace for a second walk.
    pub fn share_walked_again(&self) -> f64 {
        let before = self.summary.split(" samples were walked again").next().unwrap();
        before.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / self.profile.count() as f64
    }
}
