//! The JDKs to test on.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::{debian_jdk, progress, system};

pub const LONG_TERM: [u32; 5] = [8, 11, 17, 21, 25];
pub const OLDEST_AND_NEWEST: [u32; 2] = [LONG_TERM[0], NEWEST_LONG_TERM];
pub const ALL: [u32; 11] = [8, 11, 17, 21, 22, 23, 24, 25, 26, 27, 28];
const NEWEST_LONG_TERM: u32 = LONG_TERM[LONG_TERM.len() - 1];

/// Each JDK's home, by version.
pub type Jdks = BTreeMap<u32, PathBuf>;

/// Installs these JDKs if micromamba is present. Otherwise finds the installed ones, and reports any that are missing.
pub fn provide(sh: &Shell, versions: &[u32]) -> Result<Jdks> {
    let mut jdks = if system::has("micromamba") {
        versions
            .iter()
            .map(|version| Ok((*version, install(sh, *version)?)))
            .collect::<Result<_>>()?
    } else {
        installed_or_default(sh)?
    };
    let lacking: Vec<_> = versions.iter().filter(|version| !jdks.contains_key(version)).collect();
    // If a version is missing, all the other JDKs on the machine are used in its place.
    jdks.retain(|version, _| versions.contains(version) || !lacking.is_empty());
    if !lacking.is_empty() {
        let fix = "install micromamba to have them fetched, or put them in /usr/lib/jvm";
        ensure!(!system::is_ci() && !jdks.is_empty(), "JDKs {lacking:?} are missing; {fix}");
        progress::leave_out(format!("JDKs {lacking:?}: {fix}"));
    }
    Ok(jdks)
}

/// Returns the JDK that compiles the workloads. It is no newer than the newest long-term release,
/// since a later JDK may be an early build.
pub fn for_building(jdks: &Jdks) -> Result<(u32, &Path)> {
    let found = jdks.range(..=NEWEST_LONG_TERM).next_back().or(jdks.first_key_value());
    found.map(|(version, home)| (*version, home.as_path())).context("no JDK")
}

/// Returns the newest JDK on the machine, and installs one if there is none.
pub fn any(sh: &Shell) -> Result<(u32, PathBuf)> {
    match installed().pop_last() {
        Some(found) => Ok(found),
        None if system::has("micromamba") => Ok((21, install(sh, 21)?)),
        None => installed_or_default(sh)?
            .pop_last()
            .context("set JAVA_HOME to JDK 8, 11, 17 or 21 to 28"),
    }
}

pub fn install(sh: &Shell, version: u32) -> Result<PathBuf> {
    if version > NEWEST_LONG_TERM {
        return debian_jdk::install(sh, version);
    }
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
