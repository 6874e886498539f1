//! Tests that the agent's sparse samples keep totals, shares and slow work.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use jprof_tests::{
    Jdk, Planted, Sandbox, Workload, jprof,
    rig::{Agent, Cgroup},
};
use serde_json::Value;

use crate::allocation::allocate;

#[test]
fn sparse_samples_keep_totals_shares_and_slow_work_on_any_kernel() {
    expect_time_to_be_kept();
}

/// In an emulated guest a thread takes too long to wake and sleep again, so its waits are not joined.
#[test]
fn the_waits_of_an_idle_thread_are_joined_and_keep_their_time() {
    let idle_waits = expect_time_to_be_kept();
    assert!(idle_waits < 35, "{idle_waits} of 50");
}

/// Records `Resting`, and checks all its threads. Returns how many waits its scheduler has in five seconds.
fn expect_time_to_be_kept() -> u64 {
    let (sandbox, mut workload) =
        (Sandbox::create(), Workload::start(Jdk::newest().command("Resting")));
    let (pid, folder) = (workload.pid(), sandbox.path("files"));
    let mut agent = Agent::start(jprof(&format!(
        "agent --listen 0 -p {pid} -e wall --interval 1s --format jfr --output-dir {}",
        folder.display()
    )));
    agent.daemon.wait_for("profiling process");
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
    // The long waiter has up to 250 waits, and the short waiter up to 5,000.
    let counts = [&long, &short].map(|it| it.count());
    assert!(counts[0] > 150 && counts[1] < 600, "{counts:?}");
    long.expect_weight(70.0..=80.0, |sample| sample.has("Resting.first"));
    short.expect_weight(55.0..=92.0, |sample| sample.has("Resting.first"));

    let [text, _] = sandbox.run("report files --slowest 5 --json");
    let json: Value = serde_json::from_str(&text).unwrap();
    let [job] = &json["requests"].as_array().unwrap()[..] else { panic!("{text}") };
    assert!(job["route"].as_str().unwrap().ends_with("Resting.slowJob"), "{text}");
    assert!((380.0..480.0).contains(&job["duration_ms"].as_f64().unwrap()), "{text}");
    assert_eq!(job["causes"][0]["kind"], "sleep", "{text}");
    scheduler.count()
}

#[test]
fn allocations_past_their_budget_keep_their_total_and_their_shares() {
    const FREQUENCY: f64 = 499.0;
    let (sandbox, cgroup) = (Sandbox::create(), Cgroup::create());
    let arguments = "-Xmx64m -Dtotal=30000000000 Allocating 1024";
    let mut workload = cgroup.start(&Jdk::newest(), "shop", arguments);
    let folder = sandbox.path("files");
    let arguments =
        format!("-e alloc -F {FREQUENCY} --format jfr --output-dir {}", folder.display());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    agent.wait_for_jvms(1);
    let began = Instant::now();
    let (counted, seconds) = (allocate(&mut workload), began.elapsed().as_secs_f64());
    // The agent counts its samples when an interval ends.
    sleep(Duration::from_millis(1500));
    let metrics = agent.get("/metrics").1;
    agent.stop();

    let lines = metrics.lines().filter(|line| line.starts_with("jprof_samples_total"));
    let walks: f64 =
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    // The budget may be overdrawn by a few seconds.
    assert!((500.0..(seconds + 5.0) * FREQUENCY / 2.0).contains(&walks), "{walks} in {seconds} s");
    let profile = sandbox.report("files -e alloc").thread("main");
    let error = profile.weight() / counted - 1.0;
    assert!(error.abs() < 5.0 / walks.sqrt(), "{error} with {walks} walks");
    let planted = Planted { share: 75.0, drift: 1.5, resolution: 12.0 };
    planted.expect(profile.percent_of_weight(|it| it.has("byte[]")), walks as u64 / 2, &profile);
}
