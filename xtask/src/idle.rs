//! The libraries whose idle threads the tests look at, and the program that starts them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{arch::Arch, peers, system};

/// Returns a folder that has the jars and the program. `home` must be the home of JDK 17 or later.
pub fn provide(sh: &Shell, home: &Path) -> Result<PathBuf> {
    let folder = system::target_dir().join("idle");
    system::when_changed(sh, &["tests/idle"], &folder.join("sources.sha256"), || {
        sh.remove_path(&folder)?;
        // Netty's native libraries spell aarch64 with an underscore.
        let processor = Arch::native().name().replace("aarch64", "aarch_64");
        peers::fetch(sh, "tests/idle/pom.xml", &[format!("-Dprocessor={processor}")], &folder)?;
        Ok(cmd!(sh, "{home}/bin/javac -Xlint:all,-path,-classfile -Werror -cp {folder}/'*' -d {folder} tests/idle/IdleLibraries.java").quiet().run()?)
    })?;
    Ok(folder)
}
