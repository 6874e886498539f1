//! Tests that a wait names its peer, its file or its waker, in each output.

use std::collections::BTreeMap;

use jprof_tests::{Jdk, Profile, Sandbox, Workload};

/// `Depot.java` has a thread of each of these names, which waits for a server of its own.
const CALLERS: [&str; 4] = ["plain", "timed", "hung", "selector"];

struct Depot {
    /// The address and the port of each caller's server.
    peers: BTreeMap<&'static str, String>,
    pipe: String,
    sandbox: Sandbox,
    summary: String,
}

impl Depot {
    fn record(jdk: &Jdk) -> Self {
        let mut workload = Workload::spawn(jdk.command("Depot"));
        let peers =
            CALLERS.map(|it| (it, format!("127.0.0.1:{}", workload.wait_for(&format!("{it} ")))));
        workload.wait_for("ready");
        let pipe = workload.folder().canonicalize().unwrap().join("orders").display().to_string();
        let (sandbox, summary) = Sandbox::with_recording(&workload, "-e wall -d 2");
        Self { peers: peers.into(), pipe, sandbox, summary }
    }
}

/// Fails unless nearly all of a thread's time in `state` has the label, and none has another value.
#[track_caller]
fn expect_label(profile: &Profile, thread: &str, state: &str, (key, value): (&str, &str)) {
    let waits = profile.thread(thread).only(|it| it.state == state);
    waits.expect_weight(90.0..=100.0, |it| it.label(key) == value);
    waits.expect_weight(100.0..=100.0, |it| [value, ""].contains(&it.label(key)));
}

#[test]
fn waits_have_their_peer_file_or_waker_on_any_kernel() {
    Jdk::each_in_parallel(|jdk| {
        let Depot { peers, pipe, sandbox, summary } = Depot::record(jdk);
        let profile = sandbox.report("app.jfr");
        for caller in &CALLERS[..3] {
            expect_label(&profile, caller, "io", ("jprof.peer", &peers[caller]));
        }
        expect_label(&profile, "reader", "io", ("jprof.file", &pipe));
        expect_label(&profile, "joiner", "waiting", ("jprof.waker", "helper"));
        // A client's address is personal data.
        let served = profile.thread("supplier");
        served.expect_weight(100.0..=100.0, |it| {
            ["the client", ""].contains(&it.label("jprof.peer"))
        });
        for row in peers.values().map(|it| format!("peer  {it}")).chain([format!("file  {pipe}")]) {
            assert!(summary.contains(&row), "{row}:\n{summary}");
        }
    });
}

#[test]
fn the_jdks_tool_shows_the_waits_as_its_own_events() {
    let Depot { peers, pipe, sandbox, .. } = Depot::record(&Jdk::newest());
    let of_thread = |kind: &str, thread: &str| {
        let mut events = sandbox.events(kind);
        events.retain(|it| it["eventThread"]["javaName"] == thread);
        // Each thread waits about 30 times.
        assert!(events.len() >= 10, "{kind}: {events:?}");
        events
    };
    for read in of_thread("jdk.SocketRead", "plain") {
        assert_eq!(
            format!("{}:{}", read["address"].as_str().unwrap(), read["port"]),
            peers["plain"]
        );
    }
    assert!(of_thread("jdk.FileRead", "reader").iter().all(|it| it["path"] == pipe));
    assert!(of_thread("jprof.Reply", "selector").iter().all(|it| it["peer"] == peers["selector"]));
}
