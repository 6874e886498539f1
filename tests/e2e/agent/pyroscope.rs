//! Sends the same pushes to a real Pyroscope server and to the mock server.

use std::{
    collections::HashMap,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use jprof_tests::{
    Jdk, Profile, Workload,
    rig::{Agent, Cgroup, Daemon, Receiver, free_port, wait_until},
};
use serde_json::{Value, json};

use crate::{
    allocation::allocate,
    main_job::{SPLIT, SPLIT_SHARES},
};

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const FREQUENCY: f64 = 3989.0;

/// Pushes a known split, stacks past the depth limit, and more stacks than a request may hold.
fn push_workloads(url: &str) {
    let (cgroup, jdk) = (Cgroup::create(), Jdk::newest());
    let workloads = [("split", SPLIT), ("deep", "-Xint Deep 1500"), ("wide", "-Xint Wide")];
    let workloads = workloads.map(|(name, arguments)| cgroup.start(&jdk, name, arguments));
    let agent = Agent::start(Agent::command(
        &cgroup,
        &format!("--pyroscope-url {url} -F {FREQUENCY} --interval 30m"),
    ));
    agent.wait_for_jvms(3);
    let before = workloads.each_ref().map(Workload::cpu_time);
    let used = |index: usize| (workloads[index].cpu_time() - before[index]).as_secs();
    wait_until("the JVMs had used enough CPU time", || {
        used(0) >= 3 && used(1) >= 2 && used(2) >= 5
    });
    let log = agent.stop();
    assert!(!log.contains("refused") && !log.contains("did not take"), "{log}");
}

fn push_other_events(url: &str) {
    let (cgroup, jdk) = (Cgroup::create(), Jdk::newest());
    let mut workload = cgroup.start(&jdk, "events", "-Xmx64m Allocating 1024");
    let events = "-e wall,off-cpu,alloc --interval 30m";
    let agent = Agent::start(Agent::command(&cgroup, &format!("--pyroscope-url {url} {events}")));
    agent.wait_for_jvms(1);
    allocate(&mut workload);
    let log = agent.stop();
    assert!(!log.contains("refused") && !log.contains("did not take"), "{log}");
}

/// Sends a traced workload to `url` twice: as the service `pushed` by Pyroscope's protocol, and as
/// `exported` by OTLP. Returns the wall and lock profiles of each, from the agent's own files.
fn push_spans(url: &str) -> [[Profile; 2]; 2] {
    [("pushed", "--pyroscope-url"), ("exported", "--otlp-url")].map(|(service, option)| {
        let (cgroup, folder) = (Cgroup::create(), tempfile::tempdir().unwrap());
        let workload = super::spans::start_traced(&cgroup);
        let files = folder.path().display();
        let arguments = format!("{option} {url} --label service_name={service} -e all --spans --context tenant --interval 30m --output-dir {files}");
        let agent = Agent::start(Agent::command(&cgroup, &arguments));
        agent.wait_for_jvms(1);
        let before = workload.cpu_time();
        wait_until("the JVM had used enough CPU time", || (workload.cpu_time() - before).as_secs() >= 2);
        let log = agent.stop();
        assert!(!log.contains("WARN"), "{log}");
        let mut files = folder.path().read_dir().unwrap().map(|it| it.unwrap().path()).collect::<Vec<_>>();
        files.sort();
        [".wall.pb.gz", ".lock.pb.gz"].map(|ending| Profile::read(files.iter().find(|it| it.to_string_lossy().ends_with(ending)).unwrap()))
    })
}

/// Checks what a server got from `push_workloads`. `time` takes a service and a function, and
/// returns the CPU nanoseconds under that function.
fn expect_workloads(time: impl Fn(&str, &str) -> f64) {
    let all = time("split", "Split.round");
    for (name, planted) in SPLIT_SHARES {
        planted.expect(100.0 * time("split", name) / all, (all / 1e9 * FREQUENCY) as u64, name);
    }
    assert!(time("split", "java/lang/Thread.run") >= time("split", "Split.round"));
    assert_eq!(time("deep", "Split.round"), 0.0);
    assert!(
        time("deep", "Deep.spin") > 0.8 * time("deep", "[truncated]")
            && time("deep", "Deep.spin") > 1e9
    );
    assert!(time("wide", "Wide$1.run") > 4.5e9, "{}", time("wide", "Wide$1.run"));
}

#[test]
fn a_strict_receiver_takes_the_pushes() {
    let receiver = Receiver::start();
    push_workloads(&receiver.url());
    assert!(receiver.pushes_of("wide").len() > 1);
    let profiles = HashMap::from(["split", "deep", "wide"].map(|it| (it, receiver.profile_of(it))));
    expect_workloads(|service, name| {
        let samples = profiles[service].samples.iter().filter(|sample| sample.has(name));
        samples.map(|sample| sample.weight as f64).sum()
    });
}

#[test]
fn a_real_server_takes_the_pushes_and_gives_them_back() {
    let (folder, [port, grpc, gossip, raft]) =
        (tempfile::tempdir().unwrap(), [(); 4].map(|()| free_port()));
    let mut command = Command::new(std::env::var_os("PYROSCOPE_BIN").unwrap_or("pyroscope".into()));
    let addresses = [
        "server.http-listen-address",
        "server.grpc-listen-address",
        "memberlist.bind-addr",
        "memberlist.advertise-addr",
        "distributor.ring.instance-addr",
        "overrides-exporter.ring.instance-addr",
        "segment-writer.lifecycler.addr",
        "query-frontend.instance-addr",
    ];
    let settings = format!(
        "-usage-stats.enabled=false -self-profiling.disable-push=true -tracing.enabled=false \
         -architecture.storage=v2 -segment-writer.min-ready-duration=0s -metastore.min-ready-duration=0s \
         -server.http-listen-port={port} -server.grpc-listen-port={grpc} -memberlist.bind-port={gossip} \
         -memberlist.advertise-port={gossip} -metastore.address=127.0.0.1:{grpc} -query-backend.address=127.0.0.1:{grpc} \
         -metastore.raft.bind-address=127.0.0.1:{raft} -metastore.raft.advertise-address=127.0.0.1:{raft}"
    );
    command
        .args(addresses.map(|it| format!("-{it}=127.0.0.1")))
        .args(settings.split(' '))
        .current_dir(&folder);
    let _server = Daemon::start(command);
    let url = format!("http://127.0.0.1:{port}");
    let curl = |path: &str, more: &[&str]| {
        Command::new("curl")
            .args(["-sf", "--noproxy", "*"])
            .args(more)
            .arg(format!("{url}{path}"))
            .output()
            .unwrap()
    };
    wait_until("Pyroscope was ready", || curl("/ready", &[]).status.success());
    push_workloads(&url);
    push_other_events(&url);
    let traced = push_spans(&url);
    let written = super::fleet::push_a_fleet(&url);

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let query = |method: &str, kind: &str, service: &str, span: Option<&str>| -> Value {
        // Until it has compacted its segments, the server finds them only by a service's exact name.
        let selector = format!("{{service_name=\"{service}\"}}");
        let mut query = json!({"profileTypeID": kind, "labelSelector": selector, "start": now - 600_000, "end": now + 60_000});
        span.into_iter().for_each(|span| query["spanSelector"] = json!([span]));
        let answer =
            curl(&format!("/querier.v1.QuerierService/{method}"), &["--json", &query.to_string()]);
        serde_json::from_slice(&answer.stdout).unwrap()
    };
    let total = |kind: &str, service: &str, name: &str| {
        total_of(name, &query("SelectMergeStacktraces", kind, service, None)["flamegraph"])
    };
    for (service, [wall, locks]) in ["pushed", "exported"].into_iter().zip(&traced) {
        const WALL: &str = "wall:wall:nanoseconds:wall:nanoseconds";
        let span = wall
            .samples
            .iter()
            .find(|it| it.label("span_name") == "sleeps" && it.has("Spans.sleeps"))
            .unwrap()
            .label("span_id");
        let found = total_of(
            "total",
            &query("SelectMergeSpanProfile", WALL, service, Some(span))["flamegraph"],
        );
        println!(
            "{service}: {found} ns in span {span}, and {} in all",
            total(WALL, service, "total")
        );
        assert_eq!(found, wall.only(|it| it.label("span_id") == span).weight());
        assert_eq!(total(WALL, service, "total"), wall.weight());
        let parks = locks.only(|it| it.leaf().contains("ReentrantLock"));
        assert_eq!(total("block:delay:nanoseconds:block:count", service, "total"), parks.weight());
        assert!(total(CPU, service, "Spans.computes") > 1e7);
    }
    expect_workloads(|service, name| total(CPU, service, name));
    let bytes = |name| total("memory:alloc_in_new_tlab_bytes:bytes:space:bytes", "events", name);
    assert!((0.65..0.85).contains(&(bytes("byte[]") / bytes("total"))));
    let kinds = ["wall", "off_cpu"].map(|it| format!("{it}:{it}:nanoseconds:{it}:nanoseconds"));
    for kind in &kinds {
        assert!(total(kind, "events", "java/lang/ref/Reference$ReferenceHandler.run") > 1e8);
    }
    let of_jvm =
        |jvm| kinds.each_ref().map(|kind| total(kind, &format!("fleet-{jvm}"), "Crowded.main"));
    let stored: f64 = (0..super::fleet::JVMS).flat_map(of_jvm).sum();
    println!("the server has {stored} of the fleet's {written} ns");
    assert_eq!(stored, written);
}

/// Adds up the boxes called `name` in one of Pyroscope's flame graphs. A box is four numbers: an
/// offset, a total, a self time and the index of its name.
fn total_of(name: &str, graph: &Value) -> f64 {
    let number = |value: &Value| value.as_str().unwrap().parse::<f64>().unwrap();
    let levels = graph["levels"].as_array().unwrap().iter();
    let boxes = levels.flat_map(|level| level["values"].as_array().unwrap().chunks(4));
    boxes
        .filter(|it| graph["names"][number(&it[3]) as usize] == name)
        .map(|it| number(&it[1]))
        .sum()
}
