//! Fetches the real programs and the peer, and runs the accuracy benchmark.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{jdk, system, test::Suite};

/// Each program, and the oldest JDK that its libraries run on.
const PROGRAMS: [(&str, &str); 3] = [("Database", "8"), ("Search", "11"), ("Service", "17")];

pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    system::need(sh, &[("mvn", "maven")])?;
    let suite = Suite::build(sh, &jdk::LONG_TERM)?;
    let home = suite.jdks.values().next_back().context("no JDK")?;
    let (classes, programs) = (&suite.classes, suite.classes.join("programs"));
    cmd!(sh, "mvn --quiet --batch-mode -f tests/programs/pom.xml dependency:copy-dependencies -DoutputDirectory={programs}/lib").run()?;
    for (name, release) in PROGRAMS {
        cmd!(sh, "{home}/bin/javac --release {release} -Xlint:all,-options,-path -Werror -cp {classes}:{programs}/lib/'*' -d {programs} tests/programs/{name}.java")
            .quiet()
            .run()?;
    }
    cmd!(sh, "cargo build --release --locked -p jprof-tests --bin accuracy").run()?;
    let benchmark = system::target_dir().join("release/accuracy");
    Ok(system::as_root(sh, benchmark, &suite.variables()).args(filters).run()?)
}
