//! The other tools that write and read JFR files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system;

/// Returns the folder that has the tools' jars, and the class that calls Mission Control's parser.
pub fn folder() -> PathBuf {
    system::target_dir().join("peers")
}

/// `home` must be the home of JDK 17 or later.
pub fn provide(sh: &Shell, home: &Path) -> Result<()> {
    let folder = folder();
    system::when_changed(sh, &["tests/peers"], &folder.join("sources.sha256"), || {
        sh.remove_path(&folder)?;
        fetch(sh, "tests/peers/pom.xml", &[], &folder)?;
        Ok(cmd!(sh, "{home}/bin/javac -Xlint:all,-path -Werror -cp {folder}/'*' -d {folder} tests/peers/MissionControl.java").quiet().run()?)
    })
}

/// Copies the jars that a pom depends on into `folder`.
pub fn fetch(sh: &Shell, pom: &str, settings: &[String], folder: &Path) -> Result<()> {
    system::need(sh, &[("mvn", "maven")])?;
    Ok(cmd!(sh, "mvn --quiet --batch-mode -f {pom} {settings...} dependency:copy-dependencies -DoutputDirectory={folder}")
        .env("MAVEN_OPTS", "-XX:TieredStopAtLevel=1 ".to_owned() + &sh.var("MAVEN_OPTS").unwrap_or_default())
        .run()?)
}
