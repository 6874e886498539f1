//! Plants slow requests in real services, and reads jprof's spans and metrics in real servers.

mod storm;
mod traced;
mod untraced;

use std::{
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use jprof_tests::{
    Sandbox,
    rig::{Agent, Jaeger, Span},
    services::{Call, Service, Trace, setups::Setup},
};

use super::traffic::side_by_side;

const MILLIS: u32 = 700;
const INTERNAL: u64 = 1;

/// A service with the incidents of `tests/services/incidents/`, and an agent that explains them.
struct Scene {
    agent: Agent,
    service: Service,
    _sandbox: Sandbox,
}

impl Scene {
    fn start(setup: &Setup, url: &str, options: &str) -> Self {
        let sandbox = Sandbox::create();
        let service = Service::with_incidents(&setup.jdk(), setup, &sandbox.path("archive"));
        let mut client = service.client();
        for path in ["/order/cache-8", "/export/cache-8", "/order/query-8"] {
            client.get(path, None);
        }
        let options = format!("--traces-url {url} {options}");
        let agent = Agent::recording(&service.workload, &sandbox.path("files"), &options);
        agent.wait_for_jvms(1);
        // The JVM's libraries are read a moment after the JVM has been found.
        sleep(Duration::from_secs(2));
        Self { agent, service, _sandbox: sandbox }
    }

    /// Has one request hold a lock while another waits for it. Returns the holder and the waiter.
    fn plant_lock(&self, traces: [Option<Trace>; 2]) -> [Call; 2] {
        let paths = ["export", "order"].map(|it| format!("/{it}/cache-{MILLIS}"));
        let gap = Duration::from_millis(120);
        let get = |(path, trace): (&String, _)| self.service.client().get(path, trace);
        side_by_side(paths.iter().zip(traces), gap, get).try_into().unwrap()
    }
}

fn now_in_millis() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}

/// Returns the one span of this name.
#[track_caller]
fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let found = Vec::from_iter(spans.iter().filter(|it| it.name == name));
    assert_eq!(found.len(), 1, "{name} in {spans:#?}");
    found[0]
}

/// Checks that `span` is an internal leaf within the times of a span of its service, and returns that.
#[track_caller]
fn parent_of<'a>(span: &Span, trace: &'a [Span]) -> &'a Span {
    let parent = trace.iter().find(|it| it.id == span.parent);
    let parent = parent.unwrap_or_else(|| panic!("{span:#?} has no parent in {trace:#?}"));
    assert!(span.kind == INTERNAL && trace.iter().all(|it| it.parent != span.id), "{trace:#?}");
    assert_eq!(span.service, parent.service);
    assert!(parent.start <= span.start && span.end <= parent.end, "{span:#?} in {parent:#?}");
    parent
}

/// Checks the span of the wait that `waiter` has had in [`Scene::plant_lock`].
#[track_caller]
fn expect_lock(span: &Span, waiter: &Call) {
    println!("{span:#?}");
    let length = span.end - span.start;
    assert!((waiter.millis * 0.85..=waiter.millis).contains(&length), "{length} of {waiter:?}");
    assert_eq!(span.get("code.function.name"), "example.incidents.Prices.lookUp");
    assert!(span.get("code.stacktrace").contains("Incidents.order(Incidents.java:"));
    assert_eq!(span.get("jprof.culprit.route"), "GET /export/{incident}");
    assert!(span.get("jprof.explanation").contains("It was held by GET /export/"));
}

/// Waits for the trace that a link leads to, and returns the span that it names.
#[track_caller]
fn follow_link(span: &Span, jaeger: &Jaeger) -> Span {
    let [[trace, id]] = &span.links[..] else { panic!("{span:#?}") };
    jaeger.wait_for(trace, |it| it.id == *id).into_iter().find(|it| it.id == *id).unwrap()
}
