//! Tests exports over OTLP, to the mock server and to a real OpenTelemetry Collector.

use std::{collections::BTreeSet, fs, process::Command};

use jprof_tests::{
    Profile,
    rig::{Agent, Cgroup, Daemon, Mode, Receiver, free_port, wait_until},
};
use serde_json::Value;

use super::spans::{expect_labels, start_traced, wait_for_spans};
use crate::{bad_input::expect_refusal, spans::true_spans};

#[test]
fn an_export_has_the_samples_and_retries_of_a_push_but_its_own_headers() {
    let (cgroup, pushed, exported) = (Cgroup::create(), Receiver::start(), Receiver::start());
    let arguments = format!(
        "--pyroscope-url {} --otlp-url {}/ -e wall --spans --otlp-tenant team",
        pushed.url(),
        exported.url()
    );
    let mut command = Agent::command(&cgroup, &arguments);
    command.env("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==,x-team=a");
    exported.set(Mode::Fail(503));
    let (workload, agent) = (start_traced(&cgroup), Agent::start(command));
    wait_until("exports had been retried and queued", || {
        agent.pushes("retried") >= 2.0 && agent.metric("jprof_queue_profiles") >= 3.0
    });
    exported.set(Mode::Accept);
    let last = exported.wait_for("traced", 3);
    let log = agent.stop();
    assert!(log.contains("will keep trying: 503") && !log.contains("YQ"), "{log}");
    assert_eq!(
        (&*last.target, &*last.profile_types[0]),
        ("/v1development/profiles", "wall:nanoseconds:wall:nanoseconds")
    );
    assert_eq!(
        ["authorization", "x-team", "x-scope-orgid"].map(|it| &*last.headers[it]),
        ["Basic YQ==", "a", "team"]
    );
    assert!(pushed.pushes().iter().all(|push| !push.headers.contains_key("authorization")));
    let [pushed, exported] = [pushed, exported].map(|it| it.profile_of("traced"));
    let weights = |profile: &Profile| {
        BTreeSet::from_iter(
            profile
                .samples
                .iter()
                .map(|it| format!("{:?} {:?} {}", it.names(), it.labels, it.weight)),
        )
    };
    assert_eq!((exported.weight(), weights(&exported)), (pushed.weight(), weights(&pushed)));
    expect_labels(&exported, &workload, &["span_id", "span_name"]);
}

#[test]
fn links_have_the_trace_id_and_a_refused_export_is_not_retried() {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let workload = start_traced(&cgroup);
    let agent = Agent::start(Agent::command(
        &cgroup,
        &format!("--otlp-url {} --otlp-links", receiver.url()),
    ));
    wait_for_spans(&receiver);
    assert_eq!(receiver.pushes()[0].profile_types, ["samples:count:cpu:nanoseconds"]);
    receiver.set(Mode::Fail(500));
    wait_until("an export had been refused", || agent.pushes("refused") >= 1.0);
    assert_eq!(agent.pushes("retried"), 0.0);
    agent.stop();
    expect_labels(&receiver.profile_of("traced"), &workload, &["trace_id", "span_id", "span_name"]);

    let mut command = Agent::command(&cgroup, &format!("--otlp-url {}", receiver.url()));
    command.env("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", "secret");
    expect_refusal(command, 1, &["OTEL_EXPORTER_OTLP_PROFILES_HEADERS is no list", "NAME=VALUE"]);
    expect_refusal(Agent::command(&cgroup, "--output-dir none --otlp-links"), 2, &["--otlp-url"]);
}

#[test]
fn the_collectors_receiver_takes_every_event() {
    let (cgroup, folder, port) = (Cgroup::create(), tempfile::tempdir().unwrap(), free_port());
    let settings = format!(
        "receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{port}'}}}}}}}}\n\
         exporters: {{file: {{path: received.json}}}}\n\
         service: {{telemetry: {{metrics: {{level: none}}}}, pipelines: {{profiles: {{receivers: [otlp], exporters: [file]}}}}}}\n"
    );
    fs::write(folder.path().join("settings.yaml"), settings).unwrap();
    let mut command =
        Command::new(std::env::var_os("JPROF_TEST_COLLECTOR").expect("run `cargo xtask test`"));
    command
        .args(["--config=settings.yaml", "--feature-gates=service.profilesSupport"])
        .current_dir(&folder);
    let mut collector = Daemon::start(command);
    collector.wait_for("Everything is ready");
    let (workload, files) = (start_traced(&cgroup), folder.path().join("files"));
    let arguments = format!(
        "--otlp-url http://127.0.0.1:{port} --otlp-links -e all --output-dir {}",
        files.display()
    );
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    wait_until("the Collector had accepted 15 exports", || agent.pushes("accepted") >= 15.0);
    let log = agent.stop();
    assert!(!log.contains("WARN"), "{log}");
    collector.signal(nix::sys::signal::Signal::SIGTERM);
    collector.wait();

    // The Collector's JSON leaves out fields that are zero, and writes 64-bit numbers as strings.
    let index = |value: &Value| value.as_u64().unwrap_or(0) as usize;
    let (truth, mut kinds, mut sleeping, mut linked) =
        (true_spans(&workload), BTreeSet::new(), 0.0, 0);
    for line in fs::read_to_string(folder.path().join("received.json")).unwrap().lines() {
        let export: Value = serde_json::from_str(line).unwrap();
        let (tables, resource) = (&export["dictionary"], &export["resourceProfiles"][0]);
        let text = |value: &Value| tables["stringTable"][index(value)].as_str().unwrap();
        let mut attributes = resource["resource"]["attributes"].as_array().unwrap().iter();
        let service = attributes.find(|it| text(&it["keyStrindex"]) == "service.name").unwrap();
        assert_eq!(text(&service["value"]["stringValueStrindex"]), "traced");
        let profile = &resource["scopeProfiles"][0]["profiles"][0];
        let kind = text(&profile["sampleType"]["typeStrindex"]);
        kinds.insert(kind.to_owned());
        for sample in profile["samples"].as_array().unwrap().iter().filter(|_| kind == "wall") {
            let locations = tables["stackTable"][index(&sample["stackIndex"])]["locationIndices"]
                .as_array()
                .unwrap();
            let function = |it: &Value| {
                index(&tables["locationTable"][index(it)]["lines"][0]["functionIndex"])
            };
            if locations.iter().any(|it| {
                text(&tables["functionTable"][function(it)]["nameStrindex"]) == "Spans.sleeps"
            }) {
                sleeping += sample["values"][0].as_str().unwrap().parse::<f64>().unwrap();
                let link = &tables["linkTable"][index(&sample["linkIndex"])];
                let [trace, span] =
                    ["traceId", "spanId"].map(|it| link[it].as_str().unwrap_or_default());
                linked += usize::from(truth.contains(&format!("{trace} {span} sleeps")));
            }
        }
    }
    assert!(
        kinds.iter().eq(["alloc_in_new_tlab_bytes", "delay", "lock_holder", "samples", "wall"]),
        "{kinds:?}"
    );
    let stored = files
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .filter(|it| it.to_string_lossy().ends_with(".wall.pb.gz"));
    assert_eq!(
        sleeping,
        stored.map(|it| Profile::read(&it).only(|it| it.has("Spans.sleeps")).weight()).sum::<f64>()
    );
    assert!(linked > 20, "{linked}");
}
