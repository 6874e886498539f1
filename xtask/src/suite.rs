//! Builds and runs the end-to-end tests, with the binary, the workloads and the JDKs that they need.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    build,
    jdk::{self, Jdks},
    peers, progress, selection, system, traced, workloads,
};

/// Parts of the names of tests that need a recent JDK, each with the oldest version that will do.
const NEEDING_NEW_JDKS: [(&str, u32); 2] = [("virtual_thread", 21), ("other_jvms::", 26)];

pub struct Suite {
    pub tests: PathBuf,
    pub jprof: PathBuf,
    pub classes: PathBuf,
    pub traced: PathBuf,
    pub jdks: Jdks,
}

impl Suite {
    pub fn build(sh: &Shell, versions: &[u32]) -> Result<Self> {
        let jdks = jdk::provide(sh, versions)?;
        let (version, home) = jdk::for_building(&jdks)?;
        let classes = workloads::compile_all(sh, Arch::native(), version, home)?;
        let tests = build::tests(sh, Arch::native())?;
        let jprof = build::jprof(sh)?;
        Ok(Self { tests, jprof, classes, traced: traced::folder(), jdks })
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let text = |path: &Path| path.display().to_string();
        let jdks: Vec<_> =
            self.jdks.iter().map(|(version, home)| format!("{version}={}", text(home))).collect();
        vec![
            ("JPROF_TEST_BINARY", text(&self.jprof)),
            ("JPROF_TEST_CLASSES", text(&self.classes)),
            ("JPROF_TEST_PEERS", text(&peers::folder())),
            ("JPROF_TEST_TRACED", text(&self.traced)),
            ("JPROF_TEST_JDKS", jdks.join(":")),
            ("LC_ALL", "C.UTF-8".into()),
            ("RUST_BACKTRACE", "0".into()),
        ]
    }

    /// Returns the tests that this suite's JDKs can run, and reports the others as left out.
    pub fn runnable(&self, mut tests: Vec<String>) -> Vec<String> {
        let newest = self.jdks.keys().last().copied().unwrap_or(0);
        for (part, oldest) in NEEDING_NEW_JDKS.into_iter().filter(|it| newest < it.1) {
            for test in tests.extract_if(.., |test| selection::matches(test, &[part])) {
                progress::leave_out(format!("{test} on JDK {newest}: it needs {oldest}"));
            }
        }
        tests
    }

    /// `options` go to the test harness.
    pub fn run(
        &self,
        sh: &Shell,
        tests: &[String],
        at_once: u32,
        options: &[String],
    ) -> Result<()> {
        ensure!(!tests.is_empty(), "no test was chosen");
        let mut variables = self.variables();
        let inherited = [
            "PATH",
            "PYROSCOPE_BIN",
            "JPROF_TEST_COLLECTOR",
            "JPROF_TEST_FIREFOX",
            "JPROF_TEST_IDLE",
            "JPROF_TEST_JAEGER",
            "JPROF_TEST_LANGUAGES",
            "JPROF_TEST_NODE",
            "JPROF_TEST_PROMETHEUS",
            "JPROF_TEST_SERVICES",
            "JPROF_TEST_STATIC_BINARY",
        ];
        variables.extend(inherited.into_iter().filter_map(|name| Some((name, sh.var(name).ok()?))));
        let command =
            system::as_root(sh, &self.tests, &variables).args(harness_words(tests, at_once));
        // The command's own error is dropped, since it would repeat the name of every test.
        command.args(options).run().ok().context("end-to-end tests failed")
    }
}

pub fn harness_words(tests: &[String], at_once: u32) -> Vec<String> {
    let options = [&format!("--test-threads={at_once}"), "--include-ignored", "--exact"];
    [&options.map(String::from), tests].concat()
}

/// The names of the end-to-end tests.
pub struct Catalog {
    pub usual: Vec<String>,
    /// These tests are marked `#[ignore]`, because another task runs them.
    pub special: Vec<String>,
}

impl Catalog {
    pub fn read(sh: &Shell) -> Result<Self> {
        let tests = build::tests(sh, Arch::native())?;
        let list = |option: Option<&str>| -> Result<Vec<String>> {
            let text = cmd!(sh, "{tests} --list {option...}").read()?;
            Ok(text
                .lines()
                .filter_map(|line| line.strip_suffix(": test"))
                .map(Into::into)
                .collect())
        };
        let special = list(Some("--ignored"))?;
        let mut usual = list(None)?;
        usual.retain(|test| !special.contains(test));
        Ok(Self { usual, special })
    }

    pub fn all(self) -> Vec<String> {
        [self.usual, self.special].concat()
    }
}
