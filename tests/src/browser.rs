//! Runs the scripts of `tests/browser/` on the pages in a sandbox.

use std::process::Command;

use crate::{Sandbox, setting};

pub enum Browser {
    Chromium,
    Firefox,
}

impl Browser {
    /// Returns a `node` command that runs in the scripts' folder, and tells them the browser and
    /// the pages.
    pub fn node(&self, sandbox: &Sandbox) -> Command {
        let program = match self {
            Self::Chromium => crate::run("which chromium").trim().into(),
            Self::Firefox => setting("JPROF_TEST_FIREFOX"),
        };
        let mut node = Command::new("node");
        node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/browser"));
        node.env("JPROF_TEST_PAGES", sandbox.path("")).env("JPROF_TEST_BROWSER", program);
        node
    }

    /// Runs the tests in `AREA.test.js` for each area, with `settings` in their environment.
    pub fn expect_passing(&self, sandbox: &Sandbox, areas: &[&str], settings: &[(&str, String)]) {
        let mut node = self.node(sandbox);
        node.args(["--test", "--test-reporter=tap", "--test-concurrency=2"]);
        node.args(areas.iter().map(|area| format!("{area}.test.js")));
        let result = node.envs(settings.iter().cloned()).output().unwrap();
        let report = String::from_utf8_lossy(&result.stdout);
        // Only the failed subtests are shown, so that they are not lost in a long log.
        let failures = report.split("# Subtest: ").filter(|test| test.contains("\nnot ok "));
        assert!(
            result.status.success()
                && report.contains("# fail 0")
                && report.contains("# skipped 0"),
            "{}{}",
            String::from_iter(failures),
            String::from_utf8_lossy(&result.stderr)
        );
    }
}
