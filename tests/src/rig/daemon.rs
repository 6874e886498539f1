//! Runs a background process, which ends with the test that started it.

use std::{
    fs,
    process::{Child, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Waits for a line of the log that contains `part`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for(&mut self, part: &str) -> String {
        super::wait_until(&format!("the process printed {part:?}"), || {
            let status = self.child.try_wait().unwrap();
            let has_printed =
                self.log().split_once(part).is_some_and(|(_, rest)| rest.contains('\n'));
            assert!(has_printed || status.is_none(), "the process ended with {status:?}");
            has_printed
        });
        self.log().split_once(part).unwrap().1.lines().next().unwrap().to_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            println!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]);
        }
    }
}
