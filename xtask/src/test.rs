//! Every check that a change must pass.

use std::{
    fs,
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    arch::Arch,
    bpf, build, deploy, dist,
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
    let selection = [deploy::provide(sh)?, without_kernel_cores(sh)?, filters.to_vec()].concat();
    system::need(sh, &[("chromium", "chromium"), ("npm", "npm")])?;
    cmd!(sh, "npm ci --silent").run()?;
    let build = || {
        sh.set_var("JPROF_TEST_STATIC_BINARY", build::static_jprof(sh, Arch::native())?);
        Suite::build(sh, &jdk::ALL)
    };
    if !filters.is_empty() {
        return build()?.run(sh, &selection);
    }
    if cmd!(sh, "cargo clippy --version")
        .read()
        .and(cmd!(sh, "cargo fmt --version").read())
        .is_err()
    {
        cmd!(sh, "rustup component add clippy rustfmt").run()?;
    }
    // Now, so that a machine that cannot get them does not find out last.
    let guests = Arch::ALL.map(|arch| Machine::new(Kernel::Linux5_10, arch));
    guests.iter().try_for_each(|guest| guest.provide(sh).map(drop))?;
    cmd!(sh, "npm run --silent check").run()?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --exclude jprof-ebpf --all-targets -- -D warnings")
        .run()?;
    bpf::clippy(sh)?;
    // With overflow checks, which the tests on corrupt memory rely on.
    cmd!(sh, "cargo test --locked --workspace --exclude jprof-ebpf --exclude jprof-tests").run()?;

    let suite = build()?;
    let spare = sh.clone();
    thread::scope(|scope| {
        let foreign = scope.spawn(move || build_foreign_when_idle(&spare));
        run_on_this_machine(sh, &suite, &selection)?;
        foreign.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    guests.iter().try_for_each(|guest| guest.run(sh, &GUEST_TESTS))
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

/// Most tests leave a CPU free. At this priority the build takes no other time.
fn build_foreign_when_idle(sh: &Shell) -> Result<()> {
    let thread = fs::read_link("/proc/thread-self")?;
    let id = thread.file_name().context("no thread id")?;
    cmd!(sh, "chrt --idle --pid 0 {id}").quiet().run()?;
    sh.set_var("CARGO_TERM_QUIET", "true");
    for arch in Arch::ALL.into_iter().filter(|arch| !arch.is_native()) {
        build::static_jprof(sh, arch)?;
        build::tests(sh, arch)?;
    }
    Ok(())
}
