//! Fetches the real programs and the peer, and runs one of the benchmarks.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{system, test::Suite};

/// Each program, and the oldest JDK that its libraries run on.
const PROGRAMS: [(&str, &str); 3] = [("Database", "8"), ("Search", "11"), ("Service", "17")];

pub fn run(sh: &Shell, name: &str, versions: &[u32], filters: &[String]) -> Result<()> {
    system::need(sh, &[("mvn", "maven")])?;
    let suite = Suite::build(sh, versions)?;
    let home = suite.jdks.values().next_back().context("no JDK")?;
    let (classes, programs) = (&suite.classes, suite.classes.join("programs"));
    cmd!(sh, "mvn --quiet --batch-mode -f tests/programs/pom.xml dependency:copy-dependencies -DoutputDirectory={programs}/lib").run()?;
    for (program, release) in PROGRAMS {
        cmd!(sh, "{home}/bin/javac --release {release} -Xlint:all,-options,-path -Werror -cp {classes}:{programs}/lib/'*' -d {programs} tests/programs/{program}.java")
            .quiet()
            .run()?;
    }
    cmd!(sh, "cargo build --release --locked -p jprof-tests --bin {name}").run()?;
    let benchmark = system::target_dir().join("release").join(name);
    Ok(system::as_root(sh, benchmark, &suite.variables()).args(filters).run()?)
}
