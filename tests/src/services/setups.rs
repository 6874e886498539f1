//! Lists the services' programs, and the set-ups in which they run. `xtask/src/services.rs` has the
//! releases of their libraries.

use std::path::Path;

use crate::{Jdk, setting};

/// One of the programs in `tests/services/`. Each has the quick route `/products/N`, and the route
/// `/sleep/N`, which keeps a thread of its server for N milliseconds.
pub struct Program {
    /// The folder of its classes.
    pub(super) classes: &'static str,
    /// The JVM's last arguments, in which `$JARS` stands for the folder of its jars.
    pub(super) main: &'static str,
    pub(super) has_database: bool,
    /// For each of these words, `/WORD/N` takes N milliseconds, and holds up no other request.
    pub slow_routes: &'static [&'static str],
    pub patterns: Patterns,
}

/// How a framework writes the part of a route that varies.
#[derive(Clone, Copy)]
pub enum Patterns {
    Braces,
    /// These have braces too, but jprof finds them only by polls, which miss a request that runs briefly.
    Polled,
    Wildcard,
    /// Vert.x keeps its routes where jprof cannot read them, so its requests have only their traces.
    Unreadable,
}

impl Patterns {
    /// Returns the route that serves `path`, such as `GET /call/{millis}` for `/call/300`.
    pub fn route(self, path: &str) -> Option<String> {
        let (word, value) = path.rsplit_once('/').unwrap();
        let name = match word {
            "/products" => "id",
            "/audit" => "delay",
            _ if value.contains('-') => "incident",
            _ => "millis",
        };
        match self {
            Self::Braces | Self::Polled => Some(format!("GET {word}/{{{name}}}")),
            Self::Wildcard => Some(format!("GET {word}/*")),
            Self::Unreadable => None,
        }
    }
}

const STORE: Program = Program {
    classes: "store",
    main: "example.store.Store",
    has_database: true,
    slow_routes: &["query", "call", "compute", "join", "deferred"],
    patterns: Patterns::Braces,
};
const FEED: Program = Program {
    classes: "feed",
    main: "example.feed.Feed",
    has_database: false,
    slow_routes: &["call", "compute", "suspend"],
    patterns: Patterns::Polled,
};

const fn small(classes: &'static str, main: &'static str, patterns: Patterns) -> Program {
    let slow_routes = &["call", "compute", "deferred"];
    Program { classes, main, has_database: false, slow_routes, patterns }
}

#[derive(Clone, Copy)]
pub(super) enum Agent {
    OpenTelemetry,
    /// It has the name of the agent's jar.
    Datadog(&'static str),
}

pub struct Setup {
    /// The folder of its jars.
    pub(super) libraries: &'static str,
    pub program: Program,
    pub(super) flags: &'static str,
    pub(super) agent: Option<Agent>,
    /// Whether the service joins the trace that its caller sends.
    pub is_traced: bool,
    /// `doctor` must say that it can read these sources.
    pub sources: &'static [&'static str],
}

impl Setup {
    /// Returns the newest JDK on which the set-up runs.
    pub fn jdk(&self) -> Jdk {
        match self.agent {
            Some(Agent::Datadog(OLD_DATADOG)) => {
                let home = Path::new(&setting("JPROF_TEST_SERVICES")).join("jdk21");
                Jdk { version: 21, home, flags: "" }
            }
            _ => Jdk::newest(),
        }
    }

    const fn new(
        libraries: &'static str,
        program: Program,
        sources: &'static [&'static str],
    ) -> Self {
        Self { libraries, program, flags: "", agent: None, is_traced: false, sources }
    }

    const fn traced(self) -> Self {
        Self { is_traced: true, ..self }
    }

    const fn under(self, agent: Agent) -> Self {
        Self { agent: Some(agent), ..self.traced() }
    }

    pub const fn with_flags(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }
}

const OLD_DATADOG: &str = "datadog-old";
const SPRING: &str = "Spring MVC";
const MICROMETER: &str = "OpenTelemetry's SDK under Micrometer Tracing";
const JAVA_AGENT: &str = "OpenTelemetry's Java agent";

pub const BOOT_3: Setup = Setup::new("boot3-tomcat", STORE, &[SPRING]);
pub const BOOT_4: Setup = Setup::new("boot4-tomcat", STORE, &[SPRING]);
/// If the accept queue overflowed, a client would wait for TCP to try again, which no server can see.
pub const BOOT_4_CROWDED: Setup =
    BOOT_4.with_flags("-Dspring.threads.virtual.enabled=true -Dserver.tomcat.accept-count=4096");
pub const BOOT_3_JETTY: Setup = Setup::new("boot3-jetty", STORE, &[SPRING]);
pub const BOOT_4_JETTY: Setup = Setup::new("boot4-jetty", STORE, &[SPRING]);
pub const BOOT_3_UNDERTOW: Setup = Setup::new("boot3-undertow", STORE, &[SPRING]);
pub const BOOT_3_MICROMETER: Setup =
    Setup::new("boot3-otel", STORE, &[SPRING, MICROMETER]).traced();
pub const BOOT_4_MICROMETER: Setup =
    Setup::new("boot4-otel", STORE, &[SPRING, MICROMETER]).traced();
pub const BOOT_3_BRAVE: Setup = Setup::new("boot3-brave", STORE, &[SPRING, "Brave"]).traced();
pub const BOOT_4_BRAVE: Setup = Setup::new("boot4-brave", STORE, &[SPRING, "Brave"]).traced();
pub const BOOT_3_AGENT: Setup =
    Setup { sources: &[SPRING, JAVA_AGENT], ..BOOT_3.under(Agent::OpenTelemetry) };
pub const BOOT_4_AGENT: Setup =
    Setup { sources: &[SPRING, JAVA_AGENT], ..BOOT_4.under(Agent::OpenTelemetry) };
pub const BOOT_3_DATADOG: Setup =
    Setup { sources: &[SPRING, "Datadog"], ..BOOT_3.under(Agent::Datadog(OLD_DATADOG)) };
pub const BOOT_4_DATADOG: Setup =
    Setup { sources: &[SPRING, "Datadog"], ..BOOT_4.under(Agent::Datadog("datadog-new")) };

pub const WEBFLUX_3: Setup = Setup::new("boot3-webflux", FEED, &["Reactor Netty"]);
pub const WEBFLUX_4: Setup = Setup::new("boot4-webflux", FEED, &["Reactor Netty"]);
pub const WEBFLUX_4_AGENT: Setup =
    Setup { sources: &[JAVA_AGENT], ..WEBFLUX_4.under(Agent::OpenTelemetry) };

const TOMCAT: Program = small("tomcat", "example.servlets.OnTomcat", Patterns::Wildcard);
const JETTY: Program = small("jetty", "example.servlets.OnJetty", Patterns::Wildcard);
const UNDERTOW: Program = small("undertow", "example.servlets.OnUndertow", Patterns::Wildcard);
pub const TOMCAT_10: Setup = Setup::new("tomcat10", TOMCAT, &["Tomcat"]);
pub const TOMCAT_11: Setup = Setup::new("tomcat11", TOMCAT, &["Tomcat"]);
pub const JETTY_12_0: Setup = Setup::new("jetty12.0", JETTY, &["Jetty"]);
pub const JETTY_12_1: Setup = Setup::new("jetty12.1", JETTY, &["Jetty"]);
pub const OLD_UNDERTOW: Setup = Setup::new("undertow-old", UNDERTOW, &["Undertow"]);
pub const NEW_UNDERTOW: Setup = Setup::new("undertow-new", UNDERTOW, &["Undertow"]);

const ON_VERTX: &str = "example.vertx.OnVertx";
const ON_QUARKUS: &str = "-Dquarkus.http.host=127.0.0.1 -Dquarkus.http.port=0 \
    -jar $JARS-built/quarkus-app/quarkus-run.jar";
pub const VERTX_4: Setup =
    Setup::new("vertx4", small("vertx4", ON_VERTX, Patterns::Unreadable), &["under Vert.x"])
        .traced();
pub const VERTX_5: Setup =
    Setup::new("vertx5", small("vertx5", ON_VERTX, Patterns::Unreadable), &["under Vert.x"])
        .traced();
const QUARKUS: Program = small("quarkus", ON_QUARKUS, Patterns::Braces);
pub const OLD_QUARKUS: Setup = Setup::new("quarkus-old", QUARKUS, &["under Quarkus"]).traced();
pub const NEW_QUARKUS: Setup = Setup::new("quarkus-new", QUARKUS, &["under Quarkus"]).traced();
