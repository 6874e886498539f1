//! Tests what is lost, and what is kept, when the ring buffer is full.

use std::{thread::sleep, time::Duration};

use jprof_tests::{Jdk, Recording, Sample, jprof};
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
    let recording = Recording::start(jprof(&format!("-p {} -F 999 -d 1.5", workload.pid())));
    let before = workload.cpu_time();
    stall(&recording, 1000);
    let run = recording.finish();
    let (deep, truth) = (run.profile.thread("deep"), (workload.cpu_time() - before).as_secs_f64());
    deep.expect_weight(20.0..=80.0, |it| it.names() == [STACK_LOST]);
    // The JVM also runs while jprof writes its file.
    assert!((0.75..1.05).contains(&(deep.weight() / 1e9 / truth)), "{truth} s:\n{deep}");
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
