//! Checks and builds jprof for macOS and Windows, where it can only read stored profiles.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{build, system};

const MACOS: &str = "aarch64-apple-darwin";
const WINDOWS: &str = "x86_64-pc-windows-gnu";
pub const WINDOWS_C_COMPILER: &str = "x86_64-w64-mingw32-gcc";

/// Runs clippy for both systems. Clippy links nothing, so it needs neither system's SDK.
pub fn lint(sh: &Shell) -> Result<()> {
    // Windows's standard library makes its import libraries with this tool.
    system::need(sh, &[("x86_64-w64-mingw32-dlltool", "binutils-mingw-w64-x86-64")])?;
    let targets = ["--target", MACOS, "--target", WINDOWS];
    Ok(cargo(sh, "clippy")?.args(targets).args(["--", "-D", "warnings"]).run()?)
}

/// Returns the path of an unoptimised `jprof.exe`. MinGW's C compiler only links it.
pub fn build_for_windows(sh: &Shell) -> Result<PathBuf> {
    system::need(sh, &[(WINDOWS_C_COMPILER, "gcc-mingw-w64-x86-64-win32")])?;
    cargo(sh, "build")?.args(["--target", WINDOWS]).run()?;
    Ok(target_dir().join(WINDOWS).join("debug/jprof.exe"))
}

fn target_dir() -> PathBuf {
    system::target_dir().join("other-systems")
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    // No package is named, so that this covers all that a plain `cargo build` builds.
    let command = cmd!(sh, "cargo {subcommand} --locked")
        .env("CARGO_TARGET_DIR", target_dir())
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    build::with_library_from_source(sh, command, "std")
}
