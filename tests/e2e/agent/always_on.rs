//! Tests that the agent's sparse samples keep totals, shares and slow work.

use std::{
    fs,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use jprof_tests::{
    Jdk, Planted, Sandbox, Workload,
    rig::{Agent, Cgroup, wait_until},
    wrapped,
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
    let mut agent = Agent::recording(&workload, &sandbox.path("files"), "-e wall --interval 1s");
    agent.daemon.wait_for("profiling process");
    sleep(Duration::from_secs(7));
    workload.send_line();
    let true_millis = workload.wait_for("done ").parse::<f64>().unwrap() / 1e6;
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
    let error = job["duration_ms"].as_f64().unwrap() - true_millis;
    assert!((-20.0..80.0).contains(&error), "the job took {true_millis} ms: {text}");
    assert_eq!(job["causes"][0]["kind"], "sleep", "{text}");
    scheduler.count()
}

#[test]
fn a_crowd_of_threads_that_poll_has_its_waits_joined_and_keeps_its_time() {
    let (sandbox, workload) =
        (Sandbox::create(), Workload::start(Jdk::newest().command("Pollers")));
    let mut agent = Agent::recording(&workload, &sandbox.path("files"), "-e wall --interval 1s");
    agent.daemon.wait_for("joins most of their waits");
    sleep(Duration::from_secs(2));
    let from = Timestamp::now();
    sleep(Duration::from_millis(3200));
    agent.stop();

    let to = from + SignedDuration::from_secs(3);
    let profile = sandbox
        .report(&format!("files -e wall --thread poller --state waiting --from {from} --to {to}"));
    let share = profile.weight() / (300.0 * 3e9);
    // The threads have 9,000 waits, and each of three rounds has a part of every joined one.
    assert!(
        (0.97..1.03).contains(&share) && profile.count() < 3000,
        "{share} in {}",
        profile.count()
    );
}

#[test]
fn a_busy_host_has_its_hooks_back_in_time_for_each_slow_response_and_lock() {
    const DETACHED: &str = "jprof_hooks_detached_seconds_total";
    // On one CPU and without preemption, a woken thread waits for as long as its waker runs on.
    let java = wrapped("taskset -c 0 chrt --batch 0", "", &Jdk::newest().command("Busy"));
    let (sandbox, mut workload) = (Sandbox::create(), Workload::start(java));
    let agent = Agent::recording(&workload, &sandbox.path("files"), "-e all -F 199 --interval 1s");
    wait_until("the agent had detached its hooks", || agent.metric(DETACHED) > 0.0);
    let (detached, began) = (agent.metric(DETACHED), Instant::now());
    let (from, before) = (Timestamp::now(), nanos_without_cpu(workload.pid(), "server"));
    workload.send_line();
    workload.wait_for("done");
    let share = (agent.metric(DETACHED) - detached) / began.elapsed().as_secs_f64();
    let counted = nanos_without_cpu(workload.pid(), "server") - before;
    assert!(agent.stop().contains("on a busy host"));
    assert!((0.25..0.85).contains(&share), "the hooks were detached for {share} of the time");

    sandbox.run("report files -o app.jfr");
    let responses = sandbox.events("jprof.Response").into_iter();
    let seconds = Vec::from_iter(responses.map(|it| {
        let duration: SignedDuration = it["duration"].as_str().unwrap().parse().unwrap();
        duration.as_secs_f64()
    }));
    assert!(
        seconds.len() == 4 && seconds.iter().all(|it| (0.28..0.33).contains(it)),
        "{seconds:?}"
    );
    let holders = sandbox.report("files -e lock-holder");
    assert!((1.1e9..1.3e9).contains(&holders.weight()), "{}", holders.weight());
    holders.expect_weight(97.0..=100.0, |sample| sample.has("Busy.hold"));

    // Most wake-ups had no hook, so their times had to be worked out.
    let runnable = sandbox.report(&format!("files -e wall --state runnable --from {from}"));
    let ratio = runnable.thread("server").weight() / counted;
    println!("The server has waited for a CPU {ratio:.2} times as long as the kernel says");
    assert!((0.6..1.5).contains(&ratio));
}

/// Returns the kernel's own count of how long the thread of this name has waited for a CPU.
fn nanos_without_cpu(pid: u32, name: &str) -> f64 {
    let read = |task: &Path, file| fs::read_to_string(task.join(file)).unwrap_or_default();
    let mut tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|it| it.unwrap().path());
    let times = read(&tasks.find(|it| read(it, "comm").trim() == name).unwrap(), "schedstat");
    times.split(' ').nth(1).unwrap().parse().unwrap()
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
    let walks = agent.samples();
    agent.stop();

    // The budget may be overdrawn by a few seconds.
    assert!((500.0..(seconds + 5.0) * FREQUENCY / 2.0).contains(&walks), "{walks} in {seconds} s");
    let profile = sandbox.report("files -e alloc").thread("main");
    let error = profile.weight() / counted - 1.0;
    assert!(error.abs() < 5.0 / walks.sqrt(), "{error} with {walks} walks");
    let planted = Planted { share: 75.0, drift: 1.5, resolution: 12.0 };
    planted.expect(profile.percent_of_weight(|it| it.has("byte[]")), walks as u64 / 2, &profile);
}
