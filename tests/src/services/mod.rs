//! Runs the real services in `tests/services/`, each with the database and the downstream server
//! that it needs, all on loopback.

mod client;
mod http;
mod kafka;
mod load;
mod postgres;
pub mod setups;
mod supplier;

use std::{path::Path, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

pub use self::{
    client::{Call, Client, Trace},
    http::get_once,
    kafka::Kafka,
    load::FullLoad,
};
use self::{
    postgres::Postgres,
    setups::{Agent, Program, Setup},
};
use crate::{Jdk, LIBRARY_YEARS, Workload, classes, setting, tracing_agent};

/// Every service answers this path within a few milliseconds.
pub const QUICK_PATH: &str = "/products/1";

/// These parts of Datadog's agent would send data elsewhere than its traces go.
const DATADOG_SENDERS: [&str; 5] = [
    "crashtracking",
    "instrumentation.telemetry",
    "jmxfetch",
    "remote_config",
    "trace.health.metrics",
];

/// The benchmark's other libraries would change what the service finds on its class path.
const PEER_JAR: &str = "async-profiler-4.6.jar";

/// Lifts this process's limit of open files, which is too low for thousands of clients.
pub fn allow_many_connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

/// A running service. The JVM comes first here, so that it ends before what it depends on.
pub struct Service {
    pub workload: Workload,
    port: u16,
    supplier: String,
    database: Option<Postgres>,
    _temporary_files: TempDir,
}

impl Service {
    /// Starts the service, and requests each of its routes until their classes have been loaded.
    pub fn start(jdk: &Jdk, setup: &Setup) -> Self {
        Self::launch(jdk, setup, None, false)
    }

    /// Starts the service within the benchmark's `Controlled`, which can turn other profilers on.
    pub fn controlled(jdk: &Jdk, setup: &Setup) -> Self {
        Self::launch(jdk, setup, None, true)
    }

    /// Also gives the service what the incidents in `tests/services/incidents/` need. `archive` is
    /// the path of their slow file.
    pub fn with_incidents(jdk: &Jdk, setup: &Setup, archive: &Path) -> Self {
        Self::launch(jdk, setup, Some(archive), false)
    }

    fn launch(jdk: &Jdk, setup: &Setup, archive: Option<&Path>, is_controlled: bool) -> Self {
        let Setup { libraries, program, flags, .. } = setup;
        println!("{jdk}: {libraries} {flags}");
        let (folder, supplier) = (setting("JPROF_TEST_SERVICES"), supplier::start());
        let database = (program.has_database || archive.is_some()).then(Postgres::start);
        // Spring Boot chooses its HTTP client by what it finds, so these jars are there only on demand.
        let [incident_flag, incident_jars] = archive
            .map(|it| [format!("-Darchive={}", it.display()), format!(":{folder}/incidents/*")])
            .unwrap_or_default();
        let database_flag =
            database.as_ref().map(|it| format!("-Dspring.datasource.url={}", it.url()));
        let temporary_files = tempfile::tempdir().unwrap();
        let agent = match setup.agent {
            None => String::new(),
            Some(Agent::OpenTelemetry) => tracing_agent(LIBRARY_YEARS[2]),
            Some(Agent::Datadog(jar)) => {
                let silent = DATADOG_SENDERS.map(|it| format!("-Ddd.{it}.enabled=false")).join(" ");
                format!(
                    "-javaagent:{folder}/{jar}.jar -Ddd.trace.agent.url={supplier} \
                     -Ddd.trace.startup.logs=false {silent}"
                )
            }
        };
        let own = classes().display().to_string();
        let controller = match is_controlled {
            true => format!(":{own}:{own}/programs:{own}/programs/lib/{PEER_JAR} Controlled"),
            false => String::new(),
        };
        // With only the first compiler, a service starts sooner and leaves the CPUs to its requests.
        let mut workload = Workload::spawn(jdk.command(&format!(
            "-XX:TieredStopAtLevel=1 -Djava.io.tmpdir={} -Dsupplier={supplier} {} {agent} {flags} \
             {incident_flag} -cp {folder}/classes/{}:{folder}/{libraries}/*{incident_jars}{controller} {}",
            temporary_files.path().display(),
            database_flag.unwrap_or_default(),
            program.classes,
            program.main.replace("$JARS", &format!("{folder}/{libraries}")),
        )));
        let port = workload.wait_for("port ").parse().unwrap();
        let service =
            Self { workload, port, supplier, database, _temporary_files: temporary_files };
        service.warm_up(program);
        service
    }

    pub fn client(&self) -> Client {
        Client::new(self.port)
    }

    /// Keeps every core busy with quick requests, until the result is dropped.
    pub fn full_load(&self) -> FullLoad {
        FullLoad::start(self.port)
    }

    /// Returns the downstream server's address and port.
    pub fn supplier(&self) -> &str {
        self.supplier.trim_start_matches("http://")
    }

    pub fn database(&self) -> String {
        self.database.as_ref().expect("the service has a database").address()
    }

    fn warm_up(&self, program: &Program) {
        let paths = program.slow_routes.iter().map(|it| format!("/{it}/1"));
        thread::scope(|scope| {
            for path in paths.chain([QUICK_PATH.into(), "/sleep/1".into()]) {
                scope.spawn(move || {
                    let mut client = self.client();
                    for turn in 0..30 {
                        let trace = Trace { number: 0, is_sampled: turn % 2 == 0 };
                        client.get(&path, (turn % 3 > 0).then_some(trace));
                    }
                });
            }
        });
    }
}
