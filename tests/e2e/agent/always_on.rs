//! Tests that the agent's sparse samples of waits keep totals, shares and slow work.

use std::{thread::sleep, time::Duration};

use jprof_tests::{Jdk, Sandbox, Workload, jprof, rig::Agent};
use serde_json::Value;

#[test]
fn idle_and_short_waits_take_few_samples_and_keep_their_time_on_any_kernel() {
    let (sandbox, mut workload) =
        (Sandbox::create(), Workload::start(Jdk::newest().command("Resting")));
    let (pid, folder) = (workload.pid(), sandbox.path("files"));
    let agent = Agent::start(jprof(&format!(
        "agent --listen 0 -p {pid} -e wall --interval 1s --format jfr --output-dir {}",
        folder.display()
    )));
    agent.wait_for_jvms(1);
    sleep(Duration::from_secs(7));
    workload.send_line();
    workload.wait_for("done");
    sleep(Duration::from_millis(100));
    agent.stop();

    let profile = sandbox.report("files -e wall --from 2s --to 7s");
    let [scheduler, long, short] =
        ["scheduler", "long-waiter", "short-waiter"].map(|it| profile.thread(it));
    for thread in [&scheduler, &long, &short] {
        assert!((4.6e9..5.4e9).contains(&thread.weight()), "{}", thread.weight());
    }
    // The scheduler and the long waiter have up to 250 waits each, and the short waiter up to 5,000.
    let counts = [&scheduler, &long, &short].map(|it| it.count());
    assert!(counts[0] < counts[1] * 2 / 3 && counts[1] > 150 && counts[2] < 600, "{counts:?}");
    long.expect_weight(70.0..=80.0, |sample| sample.has("Resting.first"));
    short.expect_weight(55.0..=92.0, |sample| sample.has("Resting.first"));

    let [text, _] = sandbox.run("report files --slowest 5 --json");
    let json: Value = serde_json::from_str(&text).unwrap();
    let [job] = &json["requests"].as_array().unwrap()[..] else { panic!("{text}") };
    assert!(job["route"].as_str().unwrap().ends_with("Resting.slowJob"), "{text}");
    assert!((380.0..480.0).contains(&job["duration_ms"].as_f64().unwrap()), "{text}");
    assert_eq!(job["causes"][0]["kind"], "sleep", "{text}");
}
