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
}
