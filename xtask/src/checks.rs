//! The linters and the unit tests, which need neither a JVM nor root.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{bpf, system, workspace};

/// The settings for jprof's own crates in unit tests. The tests on corrupt memory rely on overflow
/// checks. Dependencies keep the release's settings, so that they are built only once.
const CHECKED: [&str; 3] = ["opt-level=0", "debug-assertions=true", "overflow-checks=true"];
const TESTED: [&str; 6] =
    ["jprof", "jprof-capture", "jprof-common", "jprof-model", "jprof-report", "jprof-tests"];

pub fn lint_rust(sh: &Shell) -> Result<()> {
    let has = |tool: &str| cmd!(sh, "cargo {tool} --version").read().is_ok();
    if !has("clippy") || !has("fmt") {
        cmd!(sh, "rustup component add clippy rustfmt").run()?;
    }
    cmd!(sh, "cargo fmt --all --check").run()?;
    Ok(cmd!(sh, "cargo clippy --release --locked --workspace --exclude jprof-ebpf --all-targets -- -D warnings")
        .run()?)
}

pub fn unit_tests(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo test --locked -p xtask").run()?;
    let packages = TESTED.map(|name| format!("-p{name}"));
    let settings = TESTED.iter().flat_map(|name| {
        CHECKED.map(|setting| format!("--config=profile.release.package.{name}.{setting}"))
    });
    Ok(cmd!(sh, "cargo test --release --locked --lib --test replay {packages...} {settings...}")
        .run()?)
}

pub fn provide_node_modules(sh: &Shell) -> Result<()> {
    let stamp = workspace().join("node_modules/sources.sha256");
    system::when_changed(sh, &["package-lock.json"], &stamp, || {
        Ok(cmd!(sh, "npm ci --silent").run()?)
    })
}

/// Returns the path of Firefox. The system libraries that it needs are installed with Chromium.
pub fn provide_firefox(sh: &Shell) -> Result<PathBuf> {
    if !system::has("micromamba") {
        system::need(sh, &[("firefox-esr", "firefox-esr")])?;
        return Ok(which::which("firefox-esr")?);
    }
    let prefix = system::cache("firefox")?;
    let program = prefix.join("bin/firefox");
    system::conda_package(sh, &prefix, "firefox", &program).map(|()| program)
}

pub fn lint_others(sh: &Shell) -> Result<()> {
    cmd!(sh, "npm run --silent check").run()?;
    bpf::clippy(sh)
}
