//! The workloads that have spans and a logging context, and all that they need.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{peers, system};

/// The releases to test for each year: OpenTelemetry's SDK, its agent, Logback and Log4j.
const RELEASES: [(&str, [&str; 4]); 3] = [
    ("2022", ["1.21.0", "1.21.0", "1.2.13", "2.17.2"]),
    ("2024", ["1.45.0", "2.10.0", "1.3.15", "2.23.1"]),
    ("2026", ["1.68.0", "2.34.0", "1.5.18", "2.25.1"]),
];
const MANIFEST: &str = "tests/traced/collector.yaml";
const BUILDER: &str = "go.opentelemetry.io/collector/cmd/builder@v0.165.0";

/// Returns the folder that has the classes, the folder `spring`, and libraries and an agent for each year.
pub fn folder() -> PathBuf {
    system::target_dir().join("traced")
}

/// `home` must be the home of JDK 17 or later.
pub fn provide(sh: &Shell, home: &Path) -> Result<()> {
    let folder = folder();
    let classes = folder.join("classes");
    let poms = ["tests/traced/pom.xml", "tests/programs/pom.xml"];
    system::when_changed(
        sh,
        &[poms[0], poms[1], file!()],
        &folder.join("libraries.sha256"),
        || {
            sh.remove_path(&folder)?;
            for (year, versions) in RELEASES {
                let names = ["sdk", "agent", "logback", "log4j"].into_iter().zip(versions);
                let settings =
                    Vec::from_iter(names.map(|(name, version)| format!("-D{name}={version}")));
                peers::fetch(sh, poms[0], &settings, &folder.join(year))?;
                let agent =
                    folder.join(format!("{year}/opentelemetry-javaagent-{}.jar", versions[1]));
                std::fs::rename(agent, folder.join(format!("agent-{year}.jar")))?;
            }
            peers::fetch(sh, poms[1], &[], &folder.join("spring"))
        },
    )?;
    system::when_changed(
        sh,
        &["tests/traced", "tests/java/Workload.java"],
        &classes.join("sources.sha256"),
        || {
            for (release, libraries, names) in
                [("17", "spring", &["Shop"][..]), ("8", RELEASES[0].0, &["Spans", "Orders"])]
            {
                let sources = names.iter().map(|name| format!("tests/traced/{name}.java"));
                cmd!(sh, "{home}/bin/javac --release {release} -proc:none -Xlint:all,-options,-path,-classfile -Werror -cp {folder}/{libraries}/'*' -d {classes} {sources...} tests/java/Workload.java")
                .quiet()
                .run()?;
            }
            let service = "META-INF/services/io.opentelemetry.context.ContextStorageProvider";
            Ok(sh.write_file(classes.join("own-store").join(service), "Spans$OwnStore\n")?)
        },
    )
}

/// Builds an OpenTelemetry Collector with the builder of its project, and returns the program.
pub fn collector(sh: &Shell) -> Result<PathBuf> {
    let folder = system::cache("collector")?;
    system::when_changed(sh, &[MANIFEST], &folder.join("manifest.sha256"), || {
        let manifest = sh.read_file(MANIFEST)?.replace("dist:\n", "dist:\n  output_path: .\n");
        sh.write_file(folder.join("manifest.yaml"), manifest)?;
        let _inside = sh.push_dir(&folder);
        Ok(cmd!(sh, "go run {BUILDER} --config manifest.yaml").run()?)
    })?;
    Ok(folder.join("collector"))
}
