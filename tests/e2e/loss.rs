//! Tests what is lost, and what is kept, when the ring buffer is full.

use std::{thread::sleep, time::Duration};

use jprof_tests::{Jdk, Recording, Sample, jprof, stolen_seconds};
use nix::sys::signal::Signal;

const STACK_LOST: &str = "[stack lost]";

/// Keeps jprof from reading its buffer for a while.
fn stall(recording: &Recording, millis: u64) {
    recording.signal(Signal::SIGSTOP);
    sleep(Duration::from_millis(millis));
    recording.signal(Signal::SIGCONT);
}

#[test]
fn samples_that_lose_their_stacks_keep_their_time_and_are_reported() {
    let workload = Jdk::newest().start("-Xint Deep 1500");
    let mut recording = Recording::start(jprof(&format!("-p {} -F 999", workload.pid())));
    let (cpu_before, stolen_before) = (workload.cpu_time(), stolen_seconds());
    let used = || (workload.cpu_time() - cpu_before).as_secs_f64();
    recording.wait_for_samples(700);
    stall(&recording, 1000);
    recording.wait_for_samples(2200);
    // Sampling ends between the signal and jprof's exit, and its timers also run in stolen time.
    let least = used();
    let run = recording.stop();
    let most = used() + stolen_seconds() - stolen_before;
    let deep = run.profile.thread("deep");
    deep.expect_weight(20.0..=80.0, |it| it.names() == [STACK_LOST]);
    let seconds = deep.weight() / 1e9;
    println!("{seconds:.3} s in samples, for {least:.3} to {most:.3} s of CPU time");
    assert!((0.95 * least..1.05 * most).contains(&seconds), "{deep}");
    assert!(run.summary.contains("lost"), "{}", run.summary);
}

#[test]
fn thousands_of_deep_waits_keep_all_their_time_though_the_buffer_is_full() {
    let workload = Jdk::newest().start("DeepSleepers 2000 600 200");
    let mut recording = Recording::start(jprof(&format!("-p {} -e wall", workload.pid())));
    recording.wait_for_samples(5000);
    stall(&recording, 1000);
    let profile = recording.stop().profile;
    // This thread sleeps through the whole recording.
    let length = profile.thread("Finalizer").weight();
    let is_unknown = |it: &Sample| it.thread_name == "unknown thread" && it.names() == [STACK_LOST];
    let sleepers = profile.only(|it| it.thread_name.starts_with("sleeper-") || is_unknown(it));
    let share = sleepers.weight() / length / 2000.0;
    assert!((0.99..1.01).contains(&share), "{share} of the time:\n{sleepers}");
    sleepers.expect_weight(1.0..=60.0, is_unknown);
}
