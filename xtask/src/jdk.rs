//! The JDKs to test on, and the workloads that run on them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{arch::Arch, build, system};

pub const LONG_TERM: [u32; 5] = [8, 11, 17, 21, 25];
pub const ALL: [u32; 8] = [8, 11, 17, 21, 22, 23, 24, 25];

/// Each JDK's home, by version.
pub type Jdks = BTreeMap<u32, PathBuf>;

/// Installs `versions` where micromamba is present. Elsewhere, finds them or says which it lacks.
pub fn provide(sh: &Shell, versions: &[u32]) -> Result<Jdks> {
    let mut jdks = if system::has("micromamba") {
        versions
            .iter()
            .map(|version| Ok((*version, install(sh, *version)?)))
            .collect::<Result<_>>()?
    } else {
        installed_or_default(sh)?
    };
    jdks.retain(|version, _| versions.contains(version));
    let lacking: Vec<_> = versions.iter().filter(|version| !jdks.contains_key(version)).collect();
    if !lacking.is_empty() {
        let fix = "install micromamba to have them fetched, or put them in /usr/lib/jvm";
        ensure!(!system::is_ci() && !jdks.is_empty(), "JDKs {lacking:?} are missing; {fix}");
        eprintln!("NOT TESTED on JDKs {lacking:?}; {fix}");
    }
    Ok(jdks)
}

/// The newest JDK at hand, or else one that is installed for the purpose.
pub fn any(sh: &Shell) -> Result<(u32, PathBuf)> {
    match installed().pop_last() {
        Some(found) => Ok(found),
        None if system::has("micromamba") => Ok((21, install(sh, 21)?)),
        None => installed_or_default(sh)?
            .pop_last()
            .context("set JAVA_HOME to JDK 8, 11, 17 or 21 to 25"),
    }
}

fn install(sh: &Shell, version: u32) -> Result<PathBuf> {
    let prefix = system::cache(&format!("jdk/{version}"))?;
    let home = if version == 8 { prefix.clone() } else { prefix.join("lib/jvm") };
    system::conda_package(sh, &prefix, &format!("openjdk={version}"), &home.join("bin/javac"))?;
    Ok(home)
}

fn installed_or_default(sh: &Shell) -> Result<Jdks> {
    if installed().is_empty() {
        system::need(sh, &[("javac", "default-jdk-headless")])?;
    }
    Ok(installed())
}

fn installed() -> Jdks {
    let listed =
        fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let on_path = which::which("javac")
        .ok()
        .and_then(|javac| Some(javac.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let homes = listed.chain(on_path).chain(std::env::var_os("JAVA_HOME").map(PathBuf::from));
    homes
        .filter_map(|home| Some((version_of(&home).filter(|it| ALL.contains(it))?, home)))
        .collect()
}

fn version_of(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release"))
        .ok()
        .filter(|_| home.join("bin/javac").exists())?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.trim_start_matches("1.").split(['.', '"']).next()?.parse().ok()
}

/// Where the workloads for this machine go.
pub fn classes() -> PathBuf {
    system::target_dir().join("workloads")
}

/// Compiles the workloads for JDK 8 and later.
pub fn compile_workloads(sh: &Shell, version: u32, home: &Path, classes: &Path) -> Result<()> {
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
pub fn compile_extras(
    sh: &Shell,
    arch: Arch,
    version: u32,
    home: &Path,
    classes: &Path,
) -> Result<()> {
    let cc = build::c_compiler(sh, arch)?;
    let signing = (arch == Arch::Aarch64).then_some("-mbranch-protection=standard");
    let lints = ["-Wall", "-Wextra", "-Werror"];
    let includes = ["include", "include/linux"].map(|it| format!("-I{}", home.join(it).display()));
    let variants: [(&str, &[&str]); 2] = [
        ("callbacks", &[]),
        ("callbacks-bare", &["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]),
    ];
    for (name, flags) in variants {
        let includes = &includes;
        cmd!(sh, "{cc} -O2 {signing...} -fomit-frame-pointer -shared -fPIC {lints...} {flags...} {includes...} tests/native/callbacks.c -o {classes}/lib{name}.so")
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
