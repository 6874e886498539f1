//! These tests change the kernel for every program, so they run only in a guest. Lockdown cannot be
//! undone, so the name of that test must sort last.

use std::{fs, time::Duration};

use jprof_tests::{
    Jdk, Recording, jprof,
    rig::{is_guest, wait_until},
    run, wrapped,
};

use crate::{bad_input::expect_refusal, main_job::SPLIT_THREAD};

fn set(path: &str, value: &str) {
    assert!(is_guest(), "run this with `cargo xtask vm`");
    fs::write(path, value).unwrap();
}

#[test]
#[ignore = "for `cargo xtask vm`"]
fn a_cpu_is_sampled_whenever_it_comes_online() {
    let online = |value| set("/sys/devices/system/cpu/cpu1/online", value);
    let workload = Jdk::newest().start("-Xint -DtellThread=true Split");
    online("0");
    let mut recording = Recording::start(jprof(&format!("-p {} -F 199", workload.pid())));
    for _ in 0..2 {
        // In the second turn, the CPU is back online before jprof can notice that it was offline.
        online("0");
        online("1");
        run(&format!("taskset -p 2 {}", workload.worker_id()));
        let before = recording.catch_up();
        recording.wait_for_samples(before.samples + 400);
    }
    let profile = recording.stop().profile;
    assert!(profile.thread(SPLIT_THREAD).count() > 700, "{profile}");
}

#[test]
#[ignore = "for `cargo xtask vm`"]
fn a_sample_rate_limit_that_falls_during_a_recording_leaves_the_weights_true() {
    let limit = |value| set("/proc/sys/kernel/perf_event_max_sample_rate", value);
    let workload = Jdk::newest().start("-Xint Split");
    let recording = Recording::start(jprof(&format!("-p {} -F 999", workload.pid())));
    let before = workload.cpu_time();
    limit("100");
    wait_until("the JVM had used 8 s of CPU time", || {
        workload.cpu_time() - before > Duration::from_secs(8)
    });
    let (used, run) = ((workload.cpu_time() - before).as_secs_f64(), recording.stop());
    limit("100000");
    assert!(run.summary.contains("perf_event_max_sample_rate has fallen"), "{}", run.summary);
    assert!((run.profile.count() as f64) < 999.0 * used / 2.0, "the kernel dropped no ticks");
    // Up to half a second passes before jprof sees the change.
    let weighed = run.profile.weight() / 1e9;
    assert!((0.95 * used - 0.5..1.05 * used).contains(&weighed), "{weighed} s, of {used} s");
}

#[test]
#[ignore = "for `cargo xtask vm`"]
fn lockdown_is_named_even_where_its_mode_cannot_be_read() {
    let workload = Jdk::newest().start("Crowded 0");
    run("mount -t securityfs none /sys/kernel/security");
    set("/sys/kernel/security/lockdown", "confidentiality");
    for set_up in ["", "umount /sys/kernel/security"] {
        let command = wrapped("env", set_up, &jprof(&format!("-p {} -d 1", workload.pid())));
        expect_refusal(command, 1, &["locked down", "lockdown=integrity"]);
    }
}
