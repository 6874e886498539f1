//! The Java and C programs that the tests profile.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{arch::Arch, build, system};

/// Compiles all workloads if their sources have changed, and returns the folder that has them.
pub fn compile_all(sh: &Shell, arch: Arch, version: u32, home: &Path) -> Result<PathBuf> {
    let cc = build::c_compiler(sh, arch)?;
    let signing = (arch == Arch::Aarch64).then_some("-mbranch-protection=standard");
    compile(sh, arch.name(), &Vec::from_iter([&*cc].into_iter().chain(signing)), version, home)
}

/// Does the same as [`compile_all`], with native code for this machine's musl.
pub fn compile_for_musl(sh: &Shell, version: u32, home: &Path) -> Result<PathBuf> {
    compile(sh, "musl", &["musl-gcc"], version, home)
}

/// `cc` is the C compiler with its first options.
fn compile(sh: &Shell, platform: &str, cc: &[&str], version: u32, home: &Path) -> Result<PathBuf> {
    let classes = system::target_dir().join(format!("workloads/{platform}-{version}"));
    let sources = ["tests/java", "tests/native", file!()];
    system::when_changed(sh, &sources, &classes.join("sources.sha256"), || {
        compile_java(sh, version, home, &classes)?;
        compile_extras(sh, cc, version, home, &classes)
    })?;
    Ok(classes)
}

/// Compiles the workloads for JDK 8 and later.
pub fn compile_java(sh: &Shell, version: u32, home: &Path, classes: &Path) -> Result<()> {
    sh.remove_path(classes)?;
    sh.create_dir(classes)?;
    let release: &[&str] = if version > 8 { &["--release", "8"] } else { &[] };
    let sources = java_files(sh, "tests/java")?;
    cmd!(sh, "{home}/bin/javac {release...} -Xlint:all,-options -Werror -encoding UTF-8 -d {classes} {sources...}")
        .env("LC_ALL", "C.UTF-8")
        .quiet()
        .run()?;
    Ok(())
}

/// Adds what only some workloads need: native code, an agent, and code for newer JDKs.
fn compile_extras(
    sh: &Shell,
    cc: &[&str],
    version: u32,
    home: &Path,
    classes: &Path,
) -> Result<()> {
    let (cc, options) = (cc[0], &cc[1..]);
    let lints = ["-Wall", "-Wextra", "-Werror"];
    let includes = ["include", "include/linux"].map(|it| format!("-I{}", home.join(it).display()));
    let variants: [(&str, &str, &[&str]); 3] = [
        ("leaks", "leaks", &[]),
        ("callbacks", "callbacks", &[]),
        ("callbacks-bare", "callbacks", &["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]),
    ];
    for (name, source, flags) in variants {
        let includes = &includes;
        cmd!(sh, "{cc} -O2 {options...} -fomit-frame-pointer -shared -fPIC {lints...} {flags...} {includes...} tests/native/{source}.c -o {classes}/lib{name}.so")
            .quiet()
            .run()?;
    }
    cmd!(sh, "{cc} -pthread {lints...} tests/native/impostor.c -o {classes}/impostor")
        .quiet()
        .run()?;
    sh.write_file(
        classes.join("agent.txt"),
        "Premain-Class: Redefined\nCan-Redefine-Classes: true\n",
    )?;
    cmd!(sh, "{home}/bin/jar cfm {classes}/agent.jar {classes}/agent.txt").quiet().run()?;
    for (release, lints) in
        [(21, "all"), (22, "all,-restricted")].into_iter().filter(|it| it.0 <= version)
    {
        let (sources, release) =
            (java_files(sh, &format!("tests/java/{release}"))?, release.to_string());
        cmd!(sh, "{home}/bin/javac --release {release} -Xlint:{lints} -Werror -encoding UTF-8 -cp {classes} -d {classes} {sources...}").quiet().run()?;
    }
    Ok(())
}

pub fn java_files(sh: &Shell, folder: &str) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|path| path.extension().is_some_and(|it| it == "java"));
    Ok(files)
}
