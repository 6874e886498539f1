//! The real services in which the tests plant slow requests, and all that they need.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{jdk, languages, peers, system};

const SOURCES: &str = "tests/services";
const BOOT_3: &str = "-Drelease=3.5.16";
const BOOT_4: &str = "-Drelease=4.2.0";
/// Each of these has the name of a set of jars, and the release in it.
const DATADOG: [[&str; 2]; 2] = [["datadog-old", "1.45.2"], ["datadog-new", "1.68.1"]];
const QUARKUS: [[&str; 2]; 2] =
    [["quarkus-old", "-Drelease=3.20.0"], ["quarkus-new", "-Drelease=3.33.2"]];

/// Each set of jars has a name, the folder of its pom, and the settings for that pom.
const FRAMEWORKS: [(&str, &str, &[&str]); 16] = [
    ("incidents", "incidents", &[]),
    ("boot3-tomcat", "spring", &[BOOT_3, "-Pmvc,tomcat"]),
    ("boot3-jetty", "spring", &[BOOT_3, "-Pmvc,jetty"]),
    ("boot3-undertow", "spring", &[BOOT_3, "-Pmvc,undertow"]),
    ("boot3-otel", "spring", &[BOOT_3, "-Pmvc,tomcat,otel"]),
    ("boot3-brave", "spring", &[BOOT_3, "-Pmvc,tomcat,brave"]),
    ("boot3-webflux", "spring", &[BOOT_3, "-Pwebflux"]),
    ("boot4-tomcat", "spring", &[BOOT_4, "-Pmvc,restclient-module,tomcat"]),
    ("boot4-jetty", "spring", &[BOOT_4, "-Pmvc,restclient-module,jetty"]),
    ("boot4-otel", "spring", &[BOOT_4, "-Pmvc,restclient-module,tomcat,otel,otel-module"]),
    ("boot4-brave", "spring", &[BOOT_4, "-Pmvc,restclient-module,tomcat,brave,brave-module"]),
    ("boot4-webflux", "spring", &[BOOT_4, "-Pwebflux,webclient-module"]),
    ("vertx4", "vertx", &["-Drelease=4.5.27", "-Dsdk=1.45.0"]),
    ("vertx5", "vertx", &["-Drelease=5.2.3", "-Dsdk=1.68.0"]),
    (QUARKUS[0][0], "quarkus", &[QUARKUS[0][1]]),
    (QUARKUS[1][0], "quarkus", &[QUARKUS[1][1]]),
];

/// Each of these sets is one artifact with what it needs: its name, group, artifact and release.
const ARTIFACTS: [[&str; 4]; 9] = [
    ["kafka", "org.apache.kafka", "kafka_2.13", "4.4.0"],
    ["tomcat10", "org.apache.tomcat.embed", "tomcat-embed-core", "10.1.16"],
    ["tomcat11", "org.apache.tomcat.embed", "tomcat-embed-core", "11.0.29"],
    ["jetty12.0", "org.eclipse.jetty.ee10", "jetty-ee10-servlet", "12.0.16"],
    ["jetty12.1", "org.eclipse.jetty.ee10", "jetty-ee10-servlet", "12.1.15"],
    ["undertow-old", "io.undertow", "undertow-servlet", "2.3.10.Final"],
    ["undertow-new", "io.undertow", "undertow-servlet", "2.3.24.Final"],
    [DATADOG[0][0], "com.datadoghq", "dd-java-agent", DATADOG[0][1]],
    [DATADOG[1][0], "com.datadoghq", "dd-java-agent", DATADOG[1][1]],
];

/// Each program has a name, the set of jars that it is compiled against, and its files or folders.
/// A program also runs on later releases of those jars, unless it is listed for them too.
const PROGRAMS: [(&str, &str, &[&str]); 9] = [
    ("orders", "kafka", &["kafka"]),
    ("store", "boot3-tomcat", &["spring/store"]),
    ("feed", "boot3-webflux", &["spring/feed"]),
    ("tomcat", "tomcat10", &["servlets/Routes.java", "servlets/OnTomcat.java"]),
    ("jetty", "jetty12.0", &["servlets/Routes.java", "servlets/OnJetty.java"]),
    ("undertow", "undertow-old", &["servlets/Routes.java", "servlets/OnUndertow.java"]),
    ("vertx4", "vertx4", &["vertx"]),
    ("vertx5", "vertx5", &["vertx"]),
    ("quarkus", QUARKUS[0][0], &["quarkus"]),
];

/// Returns a folder that has each set of jars, the programs in `classes`, and links to JDK 21 and
/// PostgreSQL's programs. `home` must be the home of JDK 17 or later.
pub fn provide(sh: &Shell, home: &Path) -> Result<PathBuf> {
    let folder = system::target_dir().join("services");
    for (name, pom, settings) in FRAMEWORKS {
        let settings = Vec::from_iter(settings.iter().map(ToString::to_string));
        fetch(sh, &format!("{SOURCES}/{pom}/pom.xml"), &settings, &folder.join(name))?;
    }
    for [name, group, artifact, release] in ARTIFACTS {
        let settings = [("group", group), ("artifact", artifact), ("release", release)];
        let settings = settings.map(|(name, value)| format!("-D{name}={value}"));
        fetch(sh, &format!("{SOURCES}/pom.xml"), &settings, &folder.join(name))?;
    }
    for [name, release] in DATADOG {
        let agent = folder.join(format!("{name}/dd-java-agent-{release}.jar"));
        sh.copy_file(agent, folder.join(format!("{name}.jar")))?;
    }
    let classes = folder.join("classes");
    system::when_changed(sh, &[SOURCES, file!()], &classes.join("sources.sha256"), || {
        sh.remove_path(&classes)?;
        PROGRAMS.iter().try_for_each(|program| compile_java(sh, home, &folder, program))?;
        compile_kotlin(sh, home, &folder)?;
        QUARKUS.into_iter().try_for_each(|release| build_quarkus(sh, &folder, release))
    })?;
    let older_jdk = jdk::provide(sh, &[21])?.remove(&21).context("the services need JDK 21")?;
    for (target, link) in [(postgres(sh)?, "postgres"), (older_jdk, "jdk21")] {
        cmd!(sh, "ln -sfn {target} {folder}/{link}").quiet().run()?;
    }
    Ok(folder)
}

/// Each set has a stamp of its own, named after its settings, so that a failed download or a new
/// release costs only that set.
fn fetch(sh: &Shell, pom: &str, settings: &[String], jars: &Path) -> Result<()> {
    system::when_changed(sh, &[pom], &jars.join(format!("pom{}.sha256", settings.concat())), || {
        sh.remove_path(jars)?;
        peers::fetch(sh, pom, settings, jars)
    })
}

fn compile_java(
    sh: &Shell,
    home: &Path,
    folder: &Path,
    (name, jars, paths): &(&str, &str, &[&str]),
) -> Result<()> {
    let mut sources = Vec::new();
    for path in paths.iter().chain(&["Work.java", "incidents"]) {
        sources.extend(system::files_in(&[&format!("{SOURCES}/{path}")])?);
    }
    sources.retain(|it| it.extension().is_some_and(|extension| extension == "java"));
    Ok(cmd!(sh, "{home}/bin/javac --release 17 -parameters -proc:none -Xlint:all,-options,-path,-classfile -Werror -cp {folder}/{jars}/'*':{folder}/incidents/'*' -d {folder}/classes/{name} {sources...}").quiet().run()?)
}

/// Adds the route that is a coroutine to the WebFlux service.
fn compile_kotlin(sh: &Shell, home: &Path, folder: &Path) -> Result<()> {
    let (compilers, classes) = (languages::provide(sh)?, folder.join("classes/feed"));
    let mut libraries = sh.read_dir(folder.join("boot3-webflux"))?;
    libraries.retain(|it| it.extension().is_some_and(|extension| extension == "jar"));
    let class_path = std::env::join_paths(libraries.iter().chain([&classes]))?;
    Ok(cmd!(sh, "{home}/bin/java -XX:TieredStopAtLevel=1 -cp {compilers}/kotlin/'*' org.jetbrains.kotlin.cli.jvm.K2JVMCompiler -no-stdlib -Werror -jvm-target 17 -cp {class_path} -d {classes} {SOURCES}/spring/feed/Coroutines.kt").quiet().run()?)
}

/// Has Quarkus's plugin turn the compiled classes into an application.
fn build_quarkus(sh: &Shell, folder: &Path, [name, release]: [&str; 2]) -> Result<()> {
    let built = folder.join(format!("{name}-built"));
    sh.remove_path(&built)?;
    sh.create_dir(&built)?;
    cmd!(sh, "cp -r {folder}/classes/quarkus {built}/classes").quiet().run()?;
    Ok(cmd!(sh, "mvn --quiet --batch-mode -f {SOURCES}/quarkus/pom.xml {release} -Dfolder={built} quarkus:build").run()?)
}

/// Returns the folder of PostgreSQL's programs, and installs them if there is none.
fn postgres(sh: &Shell) -> Result<PathBuf> {
    let find = || {
        // Debian keeps the server's programs off the path, in a folder for each release.
        let releases = sh.read_dir("/usr/lib/postgresql").unwrap_or_default();
        let in_debian = releases.into_iter().map(|it| it.join("bin/initdb"));
        let mut programs = which::which("initdb").into_iter().chain(in_debian);
        programs.find_map(|it| Some(it.canonicalize().ok()?.parent()?.to_owned()))
    };
    if find().is_none() {
        system::install(sh, &["postgresql"])?;
    }
    find().context("put PostgreSQL's initdb on the path")
}
