//! Builds jprof and its end-to-end tests, for this machine or another.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{arch::Arch, bpf, system};

pub fn jprof(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo build --release --locked").run()?;
    Ok(system::target_dir().join("release/jprof"))
}

/// Builds a usable binary in the least time. That is a release if one has been built before, and
/// otherwise a build that optimises only the hot code.
pub fn jprof_quickly(sh: &Shell) -> Result<PathBuf> {
    if system::target_dir().join("release/jprof").exists() {
        return jprof(sh);
    }
    cmd!(sh, "cargo build --profile demo --locked").run()?;
    Ok(system::target_dir().join("demo/jprof"))
}

/// Builds the binary as the Dockerfile does, and returns a copy that no other build replaces.
pub fn static_jprof(sh: &Shell, arch: Arch) -> Result<PathBuf> {
    let command = cargo(sh, "rustc", arch)?.args(["-p", "jprof", "--bin", "jprof"]);
    let built = executable(command.args(["--", "-C", "target-feature=+crt-static"]), "jprof")?;
    let copy = system::target_dir().join(format!("jprof-static-{}", arch.name()));
    sh.copy_file(built, &copy)?;
    Ok(copy)
}

pub fn tests(sh: &Shell, arch: Arch) -> Result<PathBuf> {
    // Naming jprof gives the dependencies its features, so that they are built once for both.
    let packages = ["-pjprof", "-pjprof-tests"];
    executable(cargo(sh, "test", arch)?.args(packages).args(["--test", "e2e", "--no-run"]), "e2e")
}

pub fn c_compiler(sh: &Shell, arch: Arch) -> Result<String> {
    if arch.is_native() {
        return Ok("cc".into());
    }
    let compiler = format!("{}-linux-gnu-gcc", arch.name());
    if !system::has(&compiler) {
        let packages = [
            format!("gcc-{}-linux-gnu", arch.name().replace('_', "-")),
            format!("libc6-dev-{}-cross", arch.in_debian()),
        ];
        system::install(sh, &packages.each_ref().map(String::as_str))?;
    }
    Ok(compiler)
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str, arch: Arch) -> Result<Cmd<'a>> {
    let command =
        cmd!(sh, "cargo {subcommand} --release --locked --message-format=json-render-diagnostics");
    if arch.is_native() {
        return Ok(command);
    }
    let target = format!("{}-unknown-linux-gnu", arch.name());
    let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
    let command = command
        .args(["--target", &target])
        .env(linker, c_compiler(sh, arch)?)
        .env("CARGO_TARGET_DIR", system::target_dir().join("cross"));
    // If only the tests' build asked for `test`, each dependency would be built twice.
    with_library_from_source(sh, command, "std,test")
}

/// Makes cargo build these crates of the standard library from source, so that another target
/// needs nothing from rustup.
pub fn with_library_from_source<'a>(sh: &Shell, cargo: Cmd<'a>, crates: &str) -> Result<Cmd<'a>> {
    Ok(cargo
        .arg(format!("-Zbuild-std={crates}"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", bpf::rust_source(sh)?))
}

/// Runs cargo, and returns the path of the executable that it built for the target `name`.
fn executable(cargo: Cmd<'_>, name: &str) -> Result<PathBuf> {
    let named = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"]
            .as_str()
            .filter(|_| message["target"]["name"] == name)
            .map(PathBuf::from)
    };
    cargo.read()?.lines().find_map(named).with_context(|| format!("cargo did not build {name}"))
}
