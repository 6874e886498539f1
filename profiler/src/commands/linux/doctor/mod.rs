//! `jprof doctor`: checks whether jprof can work here, and says how to fix each problem.

mod host;
mod jvm;

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;
use jprof_model::{Pid, text::table};

use super::{FAILURE, print};

#[derive(Default)]
struct Report {
    rows: Vec<[String; 3]>,
    has_failed: bool,
}

impl Report {
    fn ok(&mut self, subject: &str, finding: impl Display) {
        self.rows.push(["ok".into(), subject.into(), finding.to_string()]);
    }

    /// Reports a problem that limits jprof but does not stop it.
    fn warn(&mut self, subject: &str, problem: impl Display) {
        self.problem("warn", subject, &problem.to_string());
    }

    fn fail(&mut self, subject: &str, problem: impl Display) {
        self.problem("FAIL", subject, &problem.to_string());
        self.has_failed = true;
    }

    /// Splits `text` into two rows. Like all of jprof's errors, it is a cause, a semicolon and a fix.
    fn problem(&mut self, verdict: &str, subject: &str, text: &str) {
        let (cause, fix) = text.rsplit_once("; ").unwrap_or((text, "report this"));
        self.rows.push([verdict.into(), subject.into(), cause.into()]);
        self.rows.push([String::new(), String::new(), format!("Fix: {fix}")]);
    }
}

pub fn run(pid: Option<Pid>) -> Result<ExitCode> {
    let mut report = Report::default();
    report.ok("jprof", env!("CARGO_PKG_VERSION"));
    host::check(&mut report);
    if let Some(pid) = pid {
        jvm::check(&mut report, pid);
    }
    print(table(&report.rows))?;
    Ok(if report.has_failed { FAILURE.into() } else { ExitCode::SUCCESS })
}
