//! The machine that the tasks run on: its packages, its cache folder and its privileges.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

pub fn is_ci() -> bool {
    env::var("CI").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn has(program: &str) -> bool {
    which::which(program).is_ok()
}

/// Downloads live outside the checkout, so that clones share them.
pub fn cache(name: &str) -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(env::home_dir().map(|it| it.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME")?.join("jprof").join(name))
}

pub fn cargo_home() -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    home.or(env::home_dir().map(|it| it.join(".cargo"))).context("set CARGO_HOME")
}

pub fn target_dir() -> PathBuf {
    crate::workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Runs `program` as root, with `variables` set.
pub fn as_root<'a>(
    sh: &'a Shell,
    program: impl AsRef<OsStr>,
    variables: &[(&str, String)],
) -> Cmd<'a> {
    let settings = variables.iter().map(|(name, value)| format!("{name}={value}"));
    let sudo = (!rustix::process::geteuid().is_root()).then_some("sudo");
    let mut words = sudo.into_iter().chain(["env"]);
    sh.cmd(words.next().unwrap_or_default()).args(words).args(settings).arg(program).quiet()
}

/// Takes pairs of a program and its Debian package, and installs each program that is not on the path.
pub fn need(sh: &Shell, programs: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<&str> =
        programs.iter().filter(|(program, _)| !has(program)).map(|it| it.1).collect();
    if missing.is_empty() { Ok(()) } else { install(sh, &missing) }
}

/// Takes pairs of a shared library and its Debian package, and installs each library that is missing.
pub fn need_libraries(sh: &Shell, libraries: &[(&str, &str)]) -> Result<()> {
    let known = cmd!(sh, "/sbin/ldconfig -p").read()?;
    let missing =
        Vec::from_iter(libraries.iter().filter(|it| !known.contains(it.0)).map(|it| it.1));
    if missing.is_empty() { Ok(()) } else { install(sh, &missing) }
}

pub fn install(sh: &Shell, missing: &[&str]) -> Result<()> {
    ensure!(
        has("apt-get"),
        "install your distribution's counterparts of Debian's {}",
        missing.join(", ")
    );
    eprintln!("Installing {}", missing.join(", "));
    let apt = || as_root(sh, "apt-get", &[("DEBIAN_FRONTEND", "noninteractive".into())]).arg("-qq");
    // One unreachable third-party source makes the update fail, but the installation can still work.
    apt().arg("update").ignore_status().run()?;
    Ok(apt()
        .args(["install", "-y", "--no-install-recommends"])
        // A new machine is often still installing its own updates.
        .arg("-oDPkg::Lock::Timeout=300")
        .args(missing)
        .ignore_stdout()
        .run()?)
}

/// Installs one conda-forge package, without its dependencies, unless its file `marker` exists.
pub fn conda_package(sh: &Shell, prefix: &Path, package: &str, marker: &Path) -> Result<()> {
    if !marker.exists() {
        sh.remove_path(prefix)?;
        cmd!(
            sh,
            "micromamba create --yes --quiet --prefix {prefix} -c conda-forge --no-deps {package}"
        )
        .run()?;
    }
    Ok(())
}

/// Runs `work` if the files in `inputs` have changed since it last succeeded. `stamp` keeps their hash.
pub fn when_changed(
    sh: &Shell,
    inputs: &[&str],
    stamp: &Path,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut hash = Sha256::new();
    for path in files_in(inputs)? {
        hash.update(path.as_os_str().as_encoded_bytes());
        hash.update(fs::read(path)?);
    }
    let hash = hex::encode(hash.finalize());
    if sh.read_file(stamp).is_ok_and(|earlier| earlier == hash) {
        return Ok(());
    }
    work()?;
    Ok(sh.write_file(stamp, hash)?)
}

/// Returns the files at and below these paths of the workspace, in a fixed order.
pub fn files_in(paths: &[&str]) -> Result<Vec<PathBuf>> {
    let walk =
        |path: &&str| walkdir::WalkDir::new(crate::workspace().join(path)).sort_by_file_name();
    let entries = paths.iter().flat_map(walk).collect::<Result<Vec<_>, _>>()?;
    Ok(entries.into_iter().map(|entry| entry.into_path()).filter(|path| path.is_file()).collect())
}
