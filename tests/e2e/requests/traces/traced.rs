//! A service under OpenTelemetry's agent exports its own spans, and jprof adds to their traces.

use jprof_tests::{
    output,
    rig::{free_port, start_collector},
    services::{
        QUICK_PATH,
        setups::{BOOT_4_AGENT, WEBFLUX_4_AGENT},
    },
    setting,
};
use serde_json::json;

use super::*;

const SERVER: u64 = 2;
const CLIENT: u64 = 3;

fn exporting_to(setup: Setup, url: &str) -> Setup {
    let flags = format!(
        "-Dotel.traces.exporter=otlp -Dotel.exporter.otlp.endpoint={url} -Dotel.service.name=store"
    );
    setup.with_flags(flags.leak())
}

/// Plants a lock, and checks its explanation. Returns its span, and how long after the request that came.
fn expect_lock_in_trace(scene: &Scene, jaeger: &Jaeger) -> (Span, f64) {
    let traces = [1, 2].map(Trace::sampled);
    let [_, waiter] = scene.plant_lock(traces.map(Some));
    jaeger.wait_for(&traces[1].id(), |it| it.name == "jprof lock");
    let delay = now_in_millis() - waiter.start - waiter.millis;
    let trace = jaeger.wait_for(&traces[1].id(), |it| it.kind == SERVER);
    let lock = named(&trace, "jprof lock");
    expect_lock(lock, &waiter);
    assert_eq!((parent_of(lock, &trace).kind, &*lock.service), (SERVER, "store"));
    assert_eq!(lock.get("jprof.culprit.trace_id"), traces[0].id());
    let holder = follow_link(lock, jaeger);
    assert_eq!((holder.trace, holder.kind), (traces[0].id(), SERVER));
    (lock.clone(), delay)
}

#[test]
fn jaeger_has_each_cause_under_the_span_that_was_current() {
    let jaeger = Jaeger::start();
    // The label renames the profiles, and must not move the spans to a service of their own.
    let scene = Scene::start(
        &exporting_to(BOOT_4_AGENT, &jaeger.url),
        &jaeger.url,
        "--label service_name=other",
    );
    let (lock, delay) = expect_lock_in_trace(&scene, &jaeger);
    println!("The span came {delay:.0} ms after the response");
    assert!(delay < 5000.0);

    let command = lock.get("jprof.command").replace("sudo jprof", &setting("JPROF_TEST_BINARY"));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("{command} 2>&1")]);
    let story = output(shell);
    assert!(story.contains("Prices.lookUp") && story.contains("/export/"), "{story}");

    let [query, quick] = [3, 4].map(Trace::sampled);
    let unsampled = Trace { number: 5, is_sampled: false };
    let mut client = scene.service.client();
    client.get(QUICK_PATH, Some(quick));
    for trace in [query, unsampled] {
        client.get(&format!("/order/query-{MILLIS}"), Some(trace));
    }
    jaeger.wait_for(&query.id(), |it| it.kind == SERVER);
    let trace = jaeger.wait_for(&query.id(), Span::is_of_jprof);
    let network = named(&trace, "jprof network");
    assert_eq!(parent_of(network, &trace).kind, CLIENT);
    let peer = ["address", "port"].map(|it| network.get(&format!("network.peer.{it}")));
    assert_eq!(peer.join(":"), scene.service.database());

    let trace = jaeger.wait_for(&unsampled.id(), Span::is_of_jprof);
    let root = parent_of(named(&trace, "jprof network"), &trace);
    assert_eq!((&*root.name, &*root.parent), ("jprof slow request", ""));
    assert!(!jaeger.wait_for(&quick.id(), |_| true).iter().any(Span::is_of_jprof));
    assert!(!jaeger.services().contains(&"other".into()) && !scene.agent.stop().contains("WARN"));
}

#[test]
fn a_collector_that_tail_samples_keeps_the_explanation_with_its_trace() {
    let (jaeger, address) = (Jaeger::start(), format!("127.0.0.1:{}", free_port()));
    // Only jprof's spans can have a trace kept, so they must arrive before the decision.
    let explained = json!({"key": "jprof.cause", "values": [".+"], "enabled_regex_matching": true});
    let policy =
        json!({"name": "explained", "type": "string_attribute", "string_attribute": explained});
    let pipeline =
        json!({"receivers": ["otlp"], "processors": ["tail_sampling"], "exporters": ["otlp_http"]});
    let settings = json!({
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "processors": {"tail_sampling": {"decision_wait": "10s", "policies": [policy]}},
        "exporters": {"otlp_http": {"endpoint": jaeger.url}},
        "service": {"pipelines": {"traces": pipeline}, "telemetry": {"metrics": {"level": "none"}}},
    });
    let _collector = start_collector("JPROF_TEST_COLLECTOR", &settings.to_string());
    let url = format!("http://{address}");
    let scene = Scene::start(&exporting_to(BOOT_4_AGENT, &url), &url, "");
    let quick = Trace::sampled(9);
    scene.service.client().get(QUICK_PATH, Some(quick));
    expect_lock_in_trace(&scene, &jaeger);
    assert!(jaeger.trace(&quick.id()).is_empty());
}

#[test]
fn a_reactive_request_that_has_no_thread_joins_its_trace_or_gets_a_root() {
    let jaeger = Jaeger::start();
    let scene = Scene::start(&exporting_to(WEBFLUX_4_AGENT, &jaeger.url), &jaeger.url, "");
    for (number, is_sampled, root_kind) in [(1, true, SERVER), (2, false, INTERNAL)] {
        let id = Trace { number, is_sampled };
        scene.service.client().get(&format!("/call/{MILLIS}"), Some(id));
        jaeger.wait_for(&id.id(), |it| it.kind == root_kind);
        let trace = jaeger.wait_for(&id.id(), Span::is_of_jprof);
        assert_eq!(parent_of(named(&trace, "jprof network"), &trace).kind, root_kind);
    }
}
