//! Reads recordings as earlier releases stored them.

use std::{collections::BTreeMap, fs, path::Path};

use jprof_tests::{Profile, Sandbox, run};

/// Release 427ead8 recorded three JVMs into the JFR file in this folder. From that file it made the
/// page, and a pprof file for each event.
const ALL_EVENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/all-events");

#[test]
fn an_earlier_releases_jfr_file_and_page_give_what_that_release_reported() {
    let names = ["events.jfr.gz", "events.html.gz"];
    let [jfr, page] = names.map(|name| fs::read(format!("{ALL_EVENTS}/{name}")).unwrap());
    let sandbox = Sandbox::with_files(&[(names[0], &jfr), (names[1], &page)]);
    let [summary, warnings] = sandbox.run("report events.jfr.gz");
    assert_eq!(warnings, "");
    for (event, heading) in [
        ("cpu", "17 samples in 10.0 s at 99 Hz, 0.17 s"),
        ("wall", "1352 samples in 10.0 s, 597.27 s"),
        ("off-cpu", "1223 samples in 10.0 s, 596.94 s"),
        ("alloc", "232 samples in 10.0 s, 121.6 MB"),
        ("lock", "5 samples in 10.0 s, 1.66 s"),
        ("lock-holder", "5 samples in 10.0 s, 1.66 s"),
        ("survivor", "7 samples in 10.0 s, 3.7 MB"),
        ("native-alloc", "173 samples in 10.0 s, 11.3 MB"),
        ("native-leak", "27 samples in 10.0 s, 1.8 MB"),
        ("perf:page-faults", "224 samples in 10.0 s, 5870 page-faults"),
    ] {
        assert!(summary.contains(&format!("== {event}: {heading}")), "{event}: {summary}");
        // These totals are by process, thread, state, request and stack.
        let name = format!("{}.pb.gz", event.trim_start_matches("perf:"));
        let reported = Profile::read(&Path::new(ALL_EVENTS).join(name));
        let now = sandbox.report(&format!("events.jfr.gz -e {event}"));
        assert!(now.totals() == reported.totals(), "{event}:\n{now}\n{reported}");
        let of_page = sandbox.report(&format!("events.html.gz -e {event}"));
        let by_stack = |profile: &Profile| {
            let mut weights = BTreeMap::<String, u64>::new();
            for sample in &profile.samples {
                *weights.entry(sample.names().join(";")).or_default() += sample.weight;
            }
            weights
        };
        assert_eq!(by_stack(&of_page), by_stack(&reported), "{event}");
    }
    let pauses = summary.lines().find(|line| line.ends_with("[all pauses]")).expect(&summary);
    assert_eq!(Vec::from_iter(pauses.split_whitespace().take(3)), ["18", "41.4", "16.6"]);
    assert!(summary.contains("samples of process 27284 lack their logging context"), "{summary}");
    let [slowest, _] = sandbox.run("report events.jfr.gz --slowest 1");
    for part in ["678", "f61c4626e6cdbd749d6a893a98ddef62", "POST /restock", "Orders.restock"] {
        assert!(slowest.contains(part), "{slowest}");
    }
}

#[test]
fn a_folder_with_one_recording_in_two_formats_counts_it_once() {
    let sandbox = Sandbox::create();
    run(&format!("cp -r {ALL_EVENTS} {}", sandbox.path("both").display()));
    run(&format!("chmod -R a+rX {}", sandbox.path("both").display()));
    fs::write(sandbox.path("both/wall.collapsed"), &sandbox.run("report both/wall.pb.gz -o -")[0])
        .unwrap();
    let [summary, notice] = sandbox.run("report both");
    assert_eq!(summary, sandbox.run("report both/events.jfr.gz")[0]);
    assert!(notice.contains("count once, and likewise for 10 more"), "{notice}");
}

/// The file is a recording of Tomcat, and has routes, responses, replies and the attributes of waits.
/// The client timed the two orders at 698 and 511 ms.
#[test]
fn a_stored_recording_of_requests_keeps_its_lengths_peers_and_culprits() {
    let file = include_bytes!("../stored/requests/requests.jfr.gz");
    let sandbox = Sandbox::with_files(&[("requests.jfr.gz", file)]);
    let [text, warnings] = sandbox.run("report requests.jfr.gz --slowest 5 --route order --json");
    assert_eq!(warnings, "");
    let json: serde_json::Value = serde_json::from_str(&text).unwrap();
    let found = json["requests"].as_array().unwrap().iter().map(|request| {
        let (millis, cause) = (request["duration_ms"].as_f64().unwrap(), &request["causes"][0]);
        format!(
            "{millis:.0} {} {} {}",
            request["route"], cause["resource"], cause["culprits"][0]["route"]
        )
    });
    let expected = [
        r#"696 "GET /order/*" "an Apache HttpClient pool" "GET /export/*""#,
        r#"509 "GET /order/*" "127.0.0.1:18099" null"#,
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
