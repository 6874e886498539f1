//! The compilers of other languages for the JVM.

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::{peers, system};

const POM: &str = "tests/languages/pom.xml";
const COMPILERS: [[&str; 4]; 2] = [
    ["kotlin", "org.jetbrains.kotlin", "kotlin-compiler-embeddable", "2.2.21"],
    ["scala", "org.scala-lang", "scala3-compiler_3", "3.7.4"],
];

/// Returns a folder that has a subfolder of jars for each language.
pub fn provide(sh: &Shell) -> Result<PathBuf> {
    let folder = system::target_dir().join("languages");
    system::when_changed(sh, &[POM, file!()], &folder.join("sources.sha256"), || {
        sh.remove_path(&folder)?;
        COMPILERS.iter().try_for_each(|[language, group, compiler, release]| {
            let settings = [
                format!("-Dgroup={group}"),
                format!("-Dcompiler={compiler}"),
                format!("-Drelease={release}"),
            ];
            peers::fetch(sh, POM, &settings, &folder.join(language))
        })
    })?;
    Ok(folder)
}
