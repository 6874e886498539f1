//! Tests how recordings begin and end.

use std::{process::Command, thread::sleep, time::Duration};

use jprof_tests::{Jdk, Recording, Workload, jprof, record, rig::wait_until, wrapped};
use nix::sys::signal::Signal;

use crate::{
    main_job::{SPLIT, reaches_thread_run},
    programs::held_ids,
};

const HALF_A_SECOND: Duration = Duration::from_millis(500);

#[test]
fn sigint_or_sigterm_ends_the_recording_and_writes_the_profile() {
    let workload = Jdk::newest().start(SPLIT);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let recording = Recording::start(jprof(&format!("-p {}", workload.pid())));
        sleep(HALF_A_SECOND);
        recording.signal(signal);
        recording
            .finish()
            .profile
            .expect(50.0, "are in Split.work", |sample| sample.has("Split.work"));
    }
}

#[test]
fn several_jvms_are_recorded_until_the_last_exits() {
    let (mut first, second) = (Jdk::all()[0].start(SPLIT), Jdk::newest().start("Deep 30"));
    let bystander = Jdk::newest().start(SPLIT);
    let (first_pid, second_pid) = (first.pid(), second.pid());
    let recording = Recording::start(jprof(&format!(
        "-p {first_pid} --pid {second_pid} -p {first_pid} -F 499"
    )));
    sleep(HALF_A_SECOND);
    assert!(first.finish());
    sleep(2 * HALF_A_SECOND);
    // Dropping a workload kills it, so this JVM does not shut down in order.
    drop(second);
    let profile = recording.finish().profile;
    drop(bystander);

    profile.expect(100.0, "are from the two chosen JVMs", |sample| {
        [first_pid, second_pid].contains(&sample.pid)
    });
    let [first, second] =
        [first_pid, second_pid].map(|pid| profile.only(|sample| sample.pid == pid));
    first.expect(80.0, "are in Split", |sample| sample.has("Split.work"));
    second.expect(80.0, "are in Deep", |sample| sample.has("Deep.spin"));
    assert!(second.count() > first.count() * 3 / 2, "{} and {}", first.count(), second.count());
}

#[test]
fn samples_that_are_read_after_an_exit_keep_their_inlined_methods() {
    let mut workload = Jdk::newest().start(&format!("-Dwarmup=1500 {SPLIT}"));
    // At this rate jprof soon knows the hot code, but only a few of its instructions.
    let recording = Recording::start(jprof(&format!("-p {} -F 29", workload.pid())));
    sleep(2 * HALF_A_SECOND);
    recording.signal(Signal::SIGSTOP);
    sleep(4 * HALF_A_SECOND);
    assert!(workload.finish());
    recording.signal(Signal::SIGCONT);
    let working = recording.finish().profile.thread("split-worker-with-a-long-name");
    working.expect(95.0, "have their inlined method or a marker", |sample| {
        sample.has("Split.work") || sample.has("[stale code]")
    });
    // Only a caller that was in no earlier sample is lost, since its name was never read.
    working.expect(80.0, "have their inlined method", |sample| sample.has("Split.work"));
}

#[test]
fn a_jvm_that_is_still_starting_is_waited_for() {
    for jdk in Jdk::long_term() {
        // The process is first a shell, then the launcher, and then a JVM that is slow to set up
        // its heap.
        let java = jdk.command(&format!("-Xms1g -XX:+AlwaysPreTouch {SPLIT}"));
        let workload = Workload::spawn(wrapped("env", "sleep 0.2", &java));
        let profile = record(&workload, "-d 1.5 -F 499").profile;
        profile.only(|sample| sample.has("Split.round")).expect(
            100.0,
            "reach the root",
            reaches_thread_run,
        );
    }
}

#[test]
fn a_stopped_jvm_gives_an_empty_profile_and_a_hint() {
    let workload = Jdk::newest().start(SPLIT);
    assert!(
        Command::new("kill")
            .args(["-STOP", &workload.pid().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let run = record(&workload, "-d 300ms");
    assert_eq!(run.profile.count(), 0);
    assert!(run.summary.contains("No thread was running"), "{}", run.summary);
}

#[test]
fn killing_jprof_leaves_no_files_programs_or_maps_behind() {
    let mut workload = Jdk::newest().start(SPLIT);
    let recording = Recording::start(jprof(&format!("-p {}", workload.pid())));
    let [programs, maps] = ["prog_id:", "map_id:"].map(|key| held_ids(recording.pid(), key));
    let is_loaded = || {
        aya::programs::loaded_programs().flatten().any(|it| programs.contains(&it.id()))
            || aya::maps::loaded_maps().flatten().any(|it| maps.contains(&it.id()))
    };
    assert!(!programs.is_empty() && is_loaded());

    assert_eq!(recording.kill(), Vec::<std::path::PathBuf>::new());
    // The kernel frees programs and maps only after a grace period.
    wait_until("jprof's programs and maps were gone", || !is_loaded());
    let before = workload.cpu_time();
    wait_until("the JVM had used more CPU time", || {
        workload.cpu_time() > before + HALF_A_SECOND / 5
    });
    assert!(workload.finish());
}

#[test]
fn a_jvm_that_calls_exec_ends_the_recording_with_the_reason() {
    // One of the new programs uses the CPU, and the other sleeps.
    for successor in ["while :; do :; done", "exec sleep 100"] {
        let mut command = Jdk::all()[0].command("Replaced");
        command.env("SUCCESSOR", successor);
        let mut workload = Workload::start(command);
        let recording = Recording::start(jprof(&format!("-p {}", workload.pid())));
        workload.send_line();
        let summary = recording.finish().summary;
        assert!(
            summary.contains(&format!("process {} has called exec", workload.pid())),
            "{summary}"
        );
    }
}

#[test]
fn a_frequency_that_the_event_does_not_use_is_pointed_out() {
    let workload = Jdk::newest().start("Crowded 0");
    for (options, is_unused) in [
        ("-e alloc -F 999", true),
        ("-e off-cpu -F 99", true),
        ("-e alloc", false),
        ("-e wall -F 999", false),
    ] {
        let summary = record(&workload, &format!("-d 50ms {options}")).summary;
        assert_eq!(
            summary.contains("--frequency has no effect"),
            is_unused,
            "{options}: {summary}"
        );
    }
}
