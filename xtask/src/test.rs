//! Runs every check that a change must pass.

use std::{
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    build, checks, deploy, dist,
    jdk::{self, Jdks},
    system,
    vm::{Kernel, Machine},
};

/// The end-to-end tests, and what they run.
pub struct Suite {
    pub tests: PathBuf,
    pub jprof: PathBuf,
    pub classes: PathBuf,
    pub jdks: Jdks,
}

impl Suite {
    pub fn build(sh: &Shell, versions: &[u32]) -> Result<Self> {
        let jdks = jdk::provide(sh, versions)?;
        let (version, home) = jdks.last_key_value().context("no JDK")?;
        let classes = jdk::classes();
        jdk::compile_workloads(sh, *version, home, &classes)?;
        jdk::compile_extras(sh, Arch::native(), *version, home, &classes)?;
        let (jprof, tests) = (build::jprof(sh)?, build::tests(sh, Arch::native())?);
        Ok(Self { tests, jprof, classes, jdks })
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let text = |path: &Path| path.display().to_string();
        let jdks: Vec<_> =
            self.jdks.iter().map(|(version, home)| format!("{version}={}", text(home))).collect();
        vec![
            ("JPROF_TEST_BINARY", text(&self.jprof)),
            ("JPROF_TEST_CLASSES", text(&self.classes)),
            ("JPROF_TEST_JDKS", jdks.join(":")),
            ("LC_ALL", "C.UTF-8".into()),
            ("RUST_BACKTRACE", "0".into()),
        ]
    }

    /// The options that leave out what these JDKs cannot run. Their lack has been announced.
    pub fn left_out(&self) -> Vec<&'static str> {
        let needs = [(21, "--skip=virtual_thread"), (25, "--skip=as_in_jdk_26")];
        let is_lacking = |oldest| self.jdks.keys().all(|version| *version < oldest);
        needs.into_iter().filter(|it| is_lacking(it.0)).map(|it| it.1).collect()
    }

    /// One test at a time: each wants the CPUs to itself.
    pub fn run(&self, sh: &Shell, arguments: &[String]) -> Result<()> {
        let mut variables = self.variables();
        let inherited = ["PATH", "PYROSCOPE_BIN", "JPROF_TEST_STATIC_BINARY"];
        variables.extend(inherited.into_iter().filter_map(|name| Some((name, sh.var(name).ok()?))));
        Ok(system::as_root(sh, &self.tests, &variables)
            .arg("--test-threads=1")
            .args(self.left_out())
            .args(arguments)
            .run()?)
    }
}

/// Each event and each kind of frame once. Emulation makes more too slow for every change.
const GUEST_TESTS: [&str; 4] =
    ["a_known_split_comes_out", "a_deep_cycle", "threads_in_the_kernel", "on_any_kernel"];

const PROGRAMS: [(&str, &str); 11] = [
    ("cc", "build-essential"),
    ("curl", "curl"),
    ("gcore", "gdb"),
    ("go", "golang-go"),
    ("groff", "groff-base"),
    ("objcopy", "binutils"),
    ("openssl", "openssl"),
    ("perf", "linux-perf"),
    ("runc", "runc"),
    ("unshare", "util-linux"),
    ("xz", "xz-utils"),
];

/// Runs tests that are too long for every change.
pub fn run_long(sh: &Shell, filter: &str) -> Result<()> {
    system::need(sh, &PROGRAMS)?;
    Suite::build(sh, &jdk::LONG_TERM)?
        .run(sh, &[filter, "--ignored", "--nocapture"].map(String::from))
}

/// The option that leaves out the test of the kernel's core dumps, where those go elsewhere.
fn without_kernel_cores(sh: &Shell) -> Result<Vec<String>> {
    if !sh.read_file("/proc/sys/kernel/core_pattern")?.contains('/') {
        return Ok(Vec::new());
    }
    let fix = "run `sysctl kernel.core_pattern=core`";
    ensure!(!system::is_ci(), "core dumps do not go to the working folder; {fix}");
    eprintln!("NOT TESTED on the kernel's core dumps; {fix}");
    Ok(vec!["--skip=a_core_from_the_kernel".into()])
}

pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    system::need(sh, &PROGRAMS)?;
    let build = || {
        sh.set_var("JPROF_TEST_STATIC_BINARY", build::static_jprof(sh, Arch::native())?);
        Suite::build(sh, &jdk::ALL)
    };
    if !filters.is_empty() {
        provide_tools(sh)?;
        let selection = [selection(sh)?, filters.to_vec()].concat();
        return build()?.run(sh, &selection);
    }
    let guests = Arch::ALL.map(|arch| Machine::new(Kernel::Linux5_10, arch));
    thread::scope(|scope| {
        let spare = sh.clone();
        // Downloads leave the CPUs to the compiler.
        let providing = scope.spawn(move || {
            guests.iter().try_for_each(|guest| guest.provide(&spare).map(drop))?;
            provide_tools(&spare)
        });
        checks::rust(sh)?;
        providing.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    checks::others(sh)?;
    run_on_this_machine(sh, &build()?, &selection(sh)?)?;
    guests.iter().try_for_each(|guest| guest.run(sh, &GUEST_TESTS))
}

fn provide_tools(sh: &Shell) -> Result<()> {
    system::need(sh, &[("chromium", "chromium"), ("npm", "npm")])?;
    Ok(cmd!(sh, "npm ci --silent").run()?)
}

/// Puts the Kubernetes tools on this shell's path, and returns the options that leave out what
/// this machine cannot run.
fn selection(sh: &Shell) -> Result<Vec<String>> {
    Ok([deploy::provide(sh)?, without_kernel_cores(sh)?].concat())
}

fn run_on_this_machine(sh: &Shell, suite: &Suite, selection: &[String]) -> Result<()> {
    if suite.run(sh, &["the_program_loads".into()]).is_ok() {
        suite.run(sh, selection)?;
        return dist::check_packages(sh);
    }
    ensure!(!system::is_ci(), "this machine cannot load the BPF program");
    eprintln!("NOT TESTED on this machine's kernel, which cannot load the program. Using a guest.");
    Machine::new(Kernel::Linux6_1, Arch::native()).run(sh, &[])
}
