//! Tests `--event off-cpu` and `--event wall`.

use std::{collections::BTreeSet, time::Duration};

use jprof_tests::{Jdk, Planted, Profile, Recording, Timed, jprof, record, wrapped};
use nix::sys::signal::Signal;

use crate::main_job::reaches_thread_run;

const WAITS: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Waits";
const THREADS: [&str; 8] =
    ["main", "never-wakes", "half-asleep", "holder", "contender", "writer", "reader", "restless"];

#[track_caller]
fn expect_elapsed(profile: &Profile, thread: &str, seconds: f64) {
    let found = profile.thread(thread).weight() / 1e9;
    println!("{thread}: {found:.3} s of {seconds} s");
    assert!(
        (found / seconds - 1.0).abs() <= 0.05,
        "{thread} has {found:.3} s:\n{}",
        profile.thread(thread)
    );
}

pub fn expect_each_way_to_wait(jdk: &Jdk) {
    let profile = record(&jdk.start(WAITS), "-e off-cpu -d 1.5").profile;
    profile.expect_weight(0.0..=0.5, |sample| sample.is_cut());
    for (thread, least, path) in [
        ("never-wakes", 100.0, &["LockSupport.park", "Unsafe_Park", "futex"][..]),
        ("half-asleep", 95.0, &["Waits.halfAsleep", "Thread.sleep", "JVM_Sleep", "futex"]),
        ("contender", 90.0, &["Waits.contend", "ObjectMonitor::", "futex"]),
        ("reader", 95.0, &["SourceChannelImpl.read", "pipe_read"]),
    ] {
        profile
            .thread(thread)
            .expect_weight(least..=100.0, |it| reaches_thread_run(it) && it.has_in_order(path));
    }
    profile.thread("main").expect_weight(100.0..=100.0, |it| {
        it.has_in_order(&["Waits.main", "readBytes", "pipe_read"])
    });
    profile.expect(100.0, "have none of jprof's own frames", |it| !it.has_part("bpf_"));
}

#[test]
fn ways_to_wait_are_told_apart_on_any_kernel() {
    Jdk::long_term().iter().for_each(expect_each_way_to_wait);
}

#[test]
fn wall_time_adds_up_for_each_thread() {
    for jdk in Jdk::long_term() {
        let profile = record(&jdk.start(WAITS), "-e wall -d 2 -F 999").profile;
        for thread in THREADS.into_iter().chain(["Finalizer", "VM Thread"]) {
            expect_elapsed(&profile, thread, 2.0);
        }
        // Sleeps are timed, and a tick dates each end of a spin to within a millisecond.
        let half = Timed::cyclic(50.0, 4.0, Duration::from_millis(2 * 23));
        profile.thread("half-asleep").expect_share(half, |it| it.has_part("Thread.sleep"));
    }
}

/// Such a thread spends much of its running time in the scheduler, where no tick can interrupt it.
#[test]
fn wall_time_adds_up_for_a_thread_that_switches_all_the_time() {
    let profile = record(&Jdk::newest().start("Handoffs"), "-e wall -d 2 -F 1999").profile;
    expect_elapsed(&profile, "parker", 2.0);
    profile.expect(100.0, "have none of jprof's own frames", |it| !it.has_part("bpf_"));
}

#[test]
fn waits_that_are_too_many_to_walk_keep_their_shares_and_their_total() {
    // The kernel walks at least 100 waits a second for each stack depth, and both methods wait at
    // the same depth.
    let planted = Planted { share: 75.0, drift: 0.0, resolution: 5.0 };
    let seconds = planted.samples_needed().div_ceil(100);
    let profile =
        record(&Jdk::newest().start(WAITS), &format!("-e wall -d {seconds} -F 999")).profile;
    let restless = profile.thread("restless");
    expect_elapsed(&profile, "restless", seconds as f64);
    let walked = restless.only(|sample| sample.has("schedule")).count();
    let often = restless.percent_of_weight(|sample| sample.has("Waits.often"));
    planted.expect(often, walked, &restless);
    assert!(walked < 4000, "{walked} of some 60,000 waits were walked");
}

#[test]
fn time_spent_waiting_for_a_cpu_is_wall_time_but_not_off_cpu_time() {
    let [first, second] = [(); 2].map(|()| {
        jprof_tests::Workload::start(wrapped(
            "taskset -c 0",
            "",
            &Jdk::newest().command("-Xint Deep 10"),
        ))
    });
    expect_elapsed(&record(&first, "-e wall -d 2 -F 999").profile, "deep", 2.0);
    let blocked = record(&second, "-e off-cpu -d 1").profile;
    expect_elapsed(&blocked, "main", 1.0);
    assert!(blocked.thread("deep").weight() < 0.1e9);
}

#[test]
fn a_stopped_jvm_has_all_its_threads() {
    let workload = Jdk::newest().start(WAITS);
    workload.signal(Signal::SIGSTOP);
    let profile = record(&workload, "-e WALL -d 1").profile;
    THREADS.into_iter().for_each(|thread| expect_elapsed(&profile, thread, 1.0));
    profile.thread("never-wakes").expect(100.0, "reach the root", reaches_thread_run);
}

#[test]
fn waits_keep_their_names_when_the_jvm_exits() {
    let mut workload = Jdk::newest().start(WAITS);
    let recording = Recording::start(jprof(&format!("-p {} -e off-cpu", workload.pid())));
    std::thread::sleep(Duration::from_millis(700));
    assert!(workload.finish());
    let profile = recording.finish().profile;
    profile.thread("never-wakes").expect_weight(95.0..=100.0, |it| it.has_part("LockSupport.park"));
    let names: BTreeSet<_> = profile.samples.iter().map(|it| &*it.thread_name).collect();
    assert!(THREADS.iter().all(|name| names.contains(name)), "{names:?}");
}
