//! Provides what an agent's tests need around it: servers, cgroups, containers and a cluster, all
//! on loopback.

mod agent;
mod cgroup;
mod cluster;
mod container;
mod daemon;
mod http_request;
mod jaeger;
mod limits;
mod mount;
mod node;
mod otlp;
mod prometheus;
mod receiver;
mod span_sink;

use std::{
    net::TcpListener,
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::{
    agent::Agent,
    cgroup::Cgroup,
    cluster::{Cluster, NODE, helm},
    container::Container,
    daemon::Daemon,
    http_request::HttpRequest,
    jaeger::{Jaeger, Span},
    mount::Mount,
    node::{ADDRESS, HOST, Node},
    prometheus::Prometheus,
    receiver::{Mode, Push, Receiver},
    span_sink::span_sink,
};
use crate::{output, programs::command, run, setting};

/// The timeout is long enough for any machine, since these tests check what happens and not how
/// soon.
const TIMEOUT: Duration = Duration::from_secs(90);
/// In an emulated guest, everything takes some twenty times as long, and the verifier alone can
/// need minutes. A guest may also get no CPU for minutes, while tests on the host use it.
const GUEST_TIMEOUT: Duration = Duration::from_mins(15);

pub fn is_guest() -> bool {
    std::env::var_os("JPROF_TEST_GUEST").is_some()
}

/// Returns how many times as long a short recording must last here. In an emulated guest, jprof and
/// the JVM run slowly while the clock keeps its pace.
pub fn slowdown() -> u32 {
    if is_guest() { 4 } else { 1 }
}

#[track_caller]
pub fn wait_until(what: &str, has_happened: impl FnMut() -> bool) {
    let timeout = if is_guest() { GUEST_TIMEOUT } else { TIMEOUT };
    assert!(
        happens_within(timeout, Duration::from_millis(50), has_happened),
        "timed out waiting until {what}"
    );
}

fn happens_within(
    limit: Duration,
    pause: Duration,
    mut has_happened: impl FnMut() -> bool,
) -> bool {
    let began = Instant::now();
    while !has_happened() {
        if began.elapsed() > limit {
            return false;
        }
        sleep(pause);
    }
    true
}

/// Starts a server that is built on the OpenTelemetry Collector, with settings in YAML or JSON.
/// `variable` names the setting that has the path of its program.
pub fn start_collector(variable: &str, settings: &str) -> Daemon {
    let mut command = Command::new(setting(variable));
    command.arg("--config=env:SETTINGS").env("SETTINGS", settings);
    // Jaeger would otherwise export traces of its own queries, to a port that is not the test's.
    command.env("OTEL_TRACES_SAMPLER", "always_off");
    let mut server = Daemon::start(command);
    server.wait_for("Everything is ready");
    server
}

/// Requests `url` with these parameters, and returns the JSON of the answer, whatever its status.
fn get_json(url: &str, parameters: &[(&str, &str)]) -> Value {
    let mut curl = command(&format!("curl -sS --noproxy * --get {url}"));
    for (name, value) in parameters {
        curl.arg("--data-urlencode").arg(format!("{name}={value}"));
    }
    let text = output(curl);
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{url}: {error}: {text}"))
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Writes `ca.crt`, and a `server.crt` and `server.key` that it has signed. They are valid for
/// loopback, and for the address at which a guest reaches it.
pub fn make_certificates(folder: &Path) {
    let folder = folder.display();
    let request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2";
    run(&format!("{request} -subj /CN=ca -keyout {folder}/ca.key -out {folder}/ca.crt"));
    run(&format!(
        "{request} -subj /CN=server -CA {folder}/ca.crt -CAkey {folder}/ca.key \
         -addext subjectAltName=IP:127.0.0.1,IP:{HOST},DNS:localhost -addext basicConstraints=CA:FALSE \
         -keyout {folder}/server.key -out {folder}/server.crt"
    ));
}
