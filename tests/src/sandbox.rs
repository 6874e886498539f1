//! Runs the commands that read stored profiles, as a user who is not root.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Jdk, Profile, Workload, record, setting};

pub const NOBODY: u32 = 65_534;

/// A folder in which anyone can write, with a copy of jprof that anyone can run.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn create() -> Self {
        Self::with_files(&[])
    }

    /// Creates a sandbox that holds `files`, each of which is a name and its contents.
    pub fn with_files(files: &[(&str, &[u8])]) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        // With the setgid bit, new files get the reader's group, which lets it read an agent's
        // private files.
        chown(sandbox.path(""), None, Some(NOBODY)).unwrap();
        fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o2777)).unwrap();
        crate::copy_program(setting("JPROF_TEST_BINARY").as_ref(), &sandbox.path("jprof"));
        files.iter().for_each(|(name, bytes)| fs::write(sandbox.path(name), bytes).unwrap());
        sandbox
    }

    /// Records `workload` into `app.jfr` in a new sandbox. Also returns the recording's summary.
    pub fn with_recording(workload: &Workload, arguments: &str) -> (Self, String) {
        let sandbox = Self::create();
        let summary =
            record(workload, &format!("{arguments} -o {}", sandbox.path("app.jfr").display()))
                .summary;
        (sandbox, summary)
    }

    /// Returns the events of one type in `app.jfr`, as the JDK's `jfr` reads them.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let arguments = format!(
            "print --json --stack-depth 64 --events {name} {}",
            self.path("app.jfr").display()
        );
        let mut file: Value = serde_json::from_str(&Jdk::newest().jfr(&arguments)).unwrap();
        file["recording"]["events"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .map(|it| it["values"].take())
            .collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.path("jprof"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .uid(NOBODY)
            .gid(NOBODY)
            .env("TZ", "UTC");
        command
    }

    /// Runs jprof, which must succeed. Returns its standard output and its standard error.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> [String; 2] {
        let output = self.command(arguments).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "jprof {arguments}: {}", texts[1]);
        texts
    }

    /// Runs `jprof report`, and returns the result as a profile. `arguments` must select one event.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Profile {
        self.run(&format!("report {arguments} -o report.pb.gz"));
        Profile::read(&self.path("report.pb.gz"))
    }
}
