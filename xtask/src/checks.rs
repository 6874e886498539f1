//! The linters and the unit tests: all that needs neither a JVM nor root.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::bpf;

/// The tests on corrupt memory rely on overflow checks. Dependencies stay as the release has them,
/// so that they are built once.
const CHECKED: [&str; 3] = ["opt-level=0", "debug-assertions=true", "overflow-checks=true"];
const TESTED: [&str; 2] = ["jprof", "jprof-common"];

pub fn rust(sh: &Shell) -> Result<()> {
    let has = |tool: &str| cmd!(sh, "cargo {tool} --version").read().is_ok();
    if !has("clippy") || !has("fmt") {
        cmd!(sh, "rustup component add clippy rustfmt").run()?;
    }
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --release --locked --workspace --exclude jprof-ebpf --all-targets -- -D warnings")
        .run()?;
    cmd!(sh, "cargo test --locked -p xtask").run()?;
    let packages = TESTED.map(|name| format!("-p{name}"));
    let settings = TESTED.iter().flat_map(|name| {
        CHECKED.map(|setting| format!("--config=profile.release.package.{name}.{setting}"))
    });
    Ok(cmd!(sh, "cargo test --release --locked {packages...} {settings...}").run()?)
}

/// These need what is installed in the meantime.
pub fn others(sh: &Shell) -> Result<()> {
    cmd!(sh, "npm run --silent check").run()?;
    bpf::clippy(sh)
}
