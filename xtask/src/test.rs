//! Every check that a change must pass.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    bpf,
    jdk::{self, Jdks},
    system, vm,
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
        let classes = jdk::compile_workloads(sh, *version, home)?;
        jdk::compile_extras(sh, *version, home, &classes)?;
        let jprof = system::build_jprof(sh)?;
        let messages = cmd!(sh, "cargo test --release --locked -p jprof-tests --test e2e --no-run --message-format=json-render-diagnostics").read()?;
        let executable = |line: &str| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            message["executable"]
                .as_str()
                .filter(|_| message["target"]["name"] == "e2e")
                .map(PathBuf::from)
        };
        let tests = messages.lines().find_map(executable).context("cargo built no tests")?;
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

    /// One test at a time: each wants the CPUs to itself.
    pub fn run(&self, sh: &Shell, arguments: &[String]) -> Result<()> {
        let mut variables = self.variables();
        variables.push(("PATH", std::env::var("PATH")?));
        Ok(system::as_root(sh, &self.tests, &variables)
            .arg("--test-threads=1")
            .args(arguments)
            .run()?)
    }
}

pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    system::need(
        sh,
        &[
            ("cc", "build-essential"),
            ("go", "golang-go"),
            ("unshare", "util-linux"),
            ("objcopy", "binutils"),
            ("xz", "xz-utils"),
        ],
    )?;
    if !filters.is_empty() {
        return Suite::build(sh, &jdk::ALL)?.run(sh, filters);
    }
    if cmd!(sh, "cargo clippy --version")
        .read()
        .and(cmd!(sh, "cargo fmt --version").read())
        .is_err()
    {
        cmd!(sh, "rustup component add clippy rustfmt").run()?;
    }
    // Now, so that a machine that cannot get it does not find out last.
    vm::kernel_image(sh, vm::Kernel::Linux5_10)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --exclude jprof-ebpf --all-targets -- -D warnings")
        .run()?;
    bpf::clippy(sh)?;
    // With overflow checks, which the tests on corrupt memory rely on.
    cmd!(sh, "cargo test --locked --workspace --exclude jprof-ebpf --exclude jprof-tests").run()?;

    let suite = Suite::build(sh, &jdk::ALL)?;
    if suite.run(sh, &["the_program_loads".into()]).is_ok() {
        suite.run(sh, &[])?;
    } else {
        ensure!(!system::is_ci(), "this machine cannot load the BPF program");
        eprintln!(
            "NOT TESTED on this machine's kernel, which cannot load the program. Using a guest."
        );
        vm::run(sh, vm::Kernel::Linux6_1)?;
    }
    vm::run(sh, vm::Kernel::Linux5_10)
}
