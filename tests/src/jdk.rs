//! Finds the JDKs under test, and builds commands for them.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
};

use crate::{BytecodeCheck, Workload, run, setting};

/// The years for which the tests have releases of OpenTelemetry, Logback and Log4j.
pub const LIBRARY_YEARS: [&str; 3] = ["2022", "2024", "2026"];
const LONG_TERM: [u32; 5] = [8, 11, 17, 21, 25];

/// Returns the folder of the compiled workloads.
pub fn classes() -> PathBuf {
    setting("JPROF_TEST_CLASSES").into()
}

/// Returns the JVM options that load OpenTelemetry's Java agent of `year`, set up to export
/// nothing.
pub fn tracing_agent(year: &str) -> String {
    let traced = setting("JPROF_TEST_TRACED");
    let silent = ["traces", "metrics", "logs"].map(|it| format!("-Dotel.{it}.exporter=none"));
    format!(
        "-javaagent:{traced}/agent-{year}.jar {} -Dotel.javaagent.logging=none",
        silent.join(" ")
    )
}

/// Runs `test` on each case, two at a time.
pub fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(&T) + Sync) {
    let remaining = Mutex::new(Vec::from_iter(cases));
    let next = || remaining.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| std::iter::from_fn(next).for_each(|case| test(&case)));
        }
    });
}

#[derive(Clone, Debug)]
pub struct Jdk {
    pub version: u32,
    pub home: PathBuf,
    /// These flags are given to every JVM that is started from this JDK.
    pub flags: &'static str,
}

impl Jdk {
    /// Returns all JDKs, oldest first. xtask has already reported any that are missing.
    pub fn all() -> Vec<Self> {
        let parse = |entry: &str| {
            let (version, home) = entry.split_once('=').unwrap();
            Self { version: version.parse().unwrap(), home: home.into(), flags: "" }
        };
        setting("JPROF_TEST_JDKS").split(':').map(parse).collect()
    }

    /// Returns the long-term JDKs. If there are none it returns the others, so that no test passes
    /// by running on no JDK.
    pub fn long_term() -> Vec<Self> {
        let (long_term, others): (Vec<_>, _) =
            Self::all().into_iter().partition(|jdk| LONG_TERM.contains(&jdk.version));
        if long_term.is_empty() { others } else { long_term }
    }

    /// Runs `test` on each long-term JDK, two at a time. Do not use this for a test that needs a
    /// quiet machine.
    pub fn each_in_parallel(test: impl Fn(&Self) + Sync) {
        in_parallel(Self::long_term(), test);
    }

    /// Returns the long-term JDKs from `version` on, and fails if there are none.
    pub fn since(version: u32) -> Vec<Self> {
        let found: Vec<_> =
            Self::long_term().into_iter().filter(|jdk| jdk.version >= version).collect();
        assert!(!found.is_empty(), "this test needs JDK {version} or later");
        found
    }

    /// Returns the newest long-term JDK.
    pub fn newest() -> Self {
        Self::long_term().pop().unwrap()
    }

    /// Returns the flag that switches this JDK to its other layout of object headers, if it has
    /// two.
    pub fn other_headers(&self) -> Option<&'static str> {
        match self.version {
            ..25 => None,
            25 | 26 => Some("-XX:+UseCompactObjectHeaders"),
            _ => Some("-XX:-UseCompactObjectHeaders"),
        }
    }

    /// Returns the name and the flags of each collector that this JDK has.
    pub fn collectors(&self) -> Vec<(&'static str, &'static str)> {
        let all = [
            ("G1", "-XX:+UseG1GC"),
            ("Parallel", "-XX:+UseParallelGC"),
            ("Serial", "-XX:+UseSerialGC"),
            ("ZGC", "-XX:+UnlockExperimentalVMOptions -XX:+UseZGC"),
            ("generational ZGC", "-XX:+UseZGC -XX:+ZGenerational"),
            ("Shenandoah", "-XX:+UnlockExperimentalVMOptions -XX:+UseShenandoahGC"),
        ];
        let is_accepted = |flags: &str| {
            let output = self.command(&format!("{flags} -version")).output().unwrap();
            output.status.success()
                && !String::from_utf8_lossy(&output.stderr).contains("Ignoring option")
        };
        all.into_iter().filter(|(_, flags)| is_accepted(flags)).collect()
    }

    /// Returns a `java` command with the workloads on its class path. Spaces separate the
    /// `arguments`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.home.join("bin/java"));
        let classes = classes().display().to_string();
        // JDK 8 keeps javac in a jar of its own.
        let tools = self.home.join("lib/tools.jar").display().to_string();
        command.args([
            "-cp",
            &format!("{classes}:{tools}:{classes}/programs:{classes}/programs/lib/*"),
            &format!("-Djava.library.path={classes}"),
        ]);
        command.args((self.version >= 22).then_some("--enable-native-access=ALL-UNNAMED"));
        command.args(self.flags.split_whitespace()).args(arguments.split_whitespace());
        command
    }

    /// Returns a `java` command with the workloads, async-profiler, jfrconv and Mission Control's
    /// parser on its class path.
    pub fn with_peers(&self, arguments: &str) -> Command {
        let peers = setting("JPROF_TEST_PEERS");
        self.command(&format!("-cp {}:{peers}:{peers}/* {arguments}", classes().display()))
    }

    /// Returns a `java` command with the traced workloads on its class path. `libraries` is a year
    /// or `spring`. `$AGENT` in `arguments` stands for OpenTelemetry's Java agent of that year, or
    /// for the newest one with `spring`.
    pub fn with_libraries(&self, libraries: &str, arguments: &str) -> Command {
        let traced = setting("JPROF_TEST_TRACED");
        let year = if libraries == "spring" { LIBRARY_YEARS[2] } else { libraries };
        let own_store = if arguments.contains("OwnStore") {
            format!(":{traced}/classes/own-store")
        } else {
            String::new()
        };
        self.command(&format!(
            "-cp {traced}/classes:{traced}/{libraries}/*{own_store} {}",
            arguments.replace("$AGENT", &tracing_agent(year))
        ))
    }

    /// Runs this JDK's `jfr` tool, and returns its output.
    pub fn jfr(&self, arguments: &str) -> String {
        run(&format!("{}/bin/jfr {arguments}", self.home.display()))
    }

    /// Returns the folder that holds the JDK and all the libraries that it links to. For a JDK from
    /// conda, that is the environment around it.
    pub fn prefix(&self) -> &Path {
        self.home
            .ancestors()
            .find(|folder| folder.join("conda-meta").exists())
            .unwrap_or(&self.home)
    }

    /// Returns this JDK as it appears when the folder from `prefix()` is mounted at `prefix`.
    pub fn moved_to(&self, prefix: &Path) -> Self {
        Self { home: prefix.join(self.home.strip_prefix(self.prefix()).unwrap()), ..*self }
    }

    /// Copies the JDK into `folder`, so that a test may change its files.
    pub fn copy(&self, folder: &Path) -> Self {
        let home = folder.join("jdk");
        run(&format!("cp -r {}/. {}", self.home.display(), home.display()));
        Self { home, ..*self }
    }

    /// Returns a check that knows the classes of this JDK and of the workloads.
    pub fn bytecode_check(&self) -> BytecodeCheck {
        BytecodeCheck::new(self.command("ClassFiles"))
    }

    /// Unpacks this JDK's sources of `java.time` into `folder`, and returns the arguments of a
    /// workload that compiles them.
    pub fn javac_arguments(&self, folder: &Path) -> String {
        let (archive, module) =
            if self.version == 8 { ("src.zip", "") } else { ("lib/src.zip", "java.base/") };
        let package = format!("{module}java/time");
        let mut unpack = Command::new(self.home.join("bin/jar"));
        unpack.arg("xf").arg(self.home.join(archive)).arg(&package).current_dir(folder);
        assert!(unpack.status().unwrap().success(), "install the sources of {self}");
        let files = folder
            .join(package)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path().display().to_string());
        let files: Vec<_> = files.filter(|path| path.ends_with(".java")).collect();
        let patch = format!("--patch-module java.base={}", folder.join(module).display());
        format!("Compile {} {}", if self.version == 8 { "" } else { &patch }, files.join(" "))
    }

    pub fn start(&self, arguments: &str) -> Workload {
        println!("{self}: {arguments:.160}");
        Workload::start(self.command(arguments))
    }
}

impl fmt::Display for Jdk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("JDK {} {}", self.version, self.flags).trim_end())
    }
}
