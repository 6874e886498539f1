//! Tests the agent against servers and JVMs that misbehave.

use std::{fs, process::Command, time::Duration};

use jprof_tests::{
    Jdk, Workload, classes,
    rig::{Mode, Push, Receiver, wait_until},
};
use nix::sys::signal::Signal;

use super::{expect_work, start_pushing_agent};
use crate::main_job::SPLIT;

/// Checks that each pushed profile begins where the previous one ended.
#[track_caller]
pub fn expect_no_gap(pushes: &[Push]) {
    for [earlier, later] in pushes.array_windows() {
        let gap = later.start.abs_diff(earlier.start + earlier.duration);
        assert!(gap < earlier.duration / 2, "a gap of {gap:?} among {} windows", pushes.len());
    }
}

#[test]
fn profiles_are_queued_while_the_server_is_down_and_sent_in_order() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    receiver.wait_for("shop", 1);
    for (mode, tries) in
        [(Mode::Disconnect, 4.0), (Mode::Fail(503), 2.0), (Mode::Fail(429), 4.0), (Mode::Hang, 1.0)]
    {
        let before = agent.pushes("retried");
        receiver.set(mode);
        wait_until("the agent had tried again", || agent.pushes("retried") >= before + tries);
        assert_eq!(agent.get("/healthz").0, 200);
        receiver.set(Mode::Accept);
        wait_until("the queue was empty", || agent.metric("jprof_queue_bytes") == 0.0);
    }
    assert_eq!(agent.pushes("dropped") + agent.pushes("refused"), 0.0);
    assert!(agent.stop().contains("429 Too Many Requests: not now"));
    assert!(receiver.pushes().len() > 10);
    expect_no_gap(&receiver.pushes());
}

#[test]
fn a_full_queue_drops_the_oldest_profiles() {
    let (cgroup, receiver, agent) = start_pushing_agent("--queue-limit 1B");
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    receiver.wait_for("shop", 1);
    receiver.set(Mode::Fail(503));
    wait_until("three profiles had been dropped", || agent.pushes("dropped") >= 3.0);
    let mut before = receiver.pushes();
    receiver.set(Mode::Accept);
    receiver.wait_for("shop", 1);
    let next = receiver.pushes().swap_remove(before.len());
    assert!(next.start - before.pop().unwrap().start > Duration::from_secs(3));
}

#[test]
fn a_refused_push_is_logged_and_blocks_no_other_service() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    receiver.set(Mode::Refuse("bad"));
    let _workloads = ["bad", "good"].map(|name| cgroup.start(&Jdk::newest(), name, SPLIT));
    wait_until("two pushes had been refused", || agent.pushes("refused") >= 2.0);
    receiver.wait_for("good", 1);
    assert_eq!(agent.pushes("retried"), 0.0);
    assert!(agent.stop().contains("400 Bad Request: no\u{fffd}[2J such\u{fffd}thing\n"));
    expect_no_gap(&receiver.pushes_of("good"));
}

#[test]
fn a_jvm_that_is_killed_in_mid_window_is_flushed_on_sigterm() {
    let (cgroup, receiver, agent) = start_pushing_agent("--interval 30m");
    let workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    agent.wait_for_jvms(1);
    let before = workload.cpu_time();
    wait_until("the JVM had used enough CPU time", || {
        workload.cpu_time() - before > Duration::from_secs(1)
    });
    drop(workload);
    agent.wait_for_jvms(0);
    assert!(receiver.pushes().is_empty());
    agent.stop();
    assert!(receiver.profile_of("shop").count() > 150);
    expect_work(&receiver.profile_of("shop"));
}

#[test]
fn sigterm_stops_the_agent_even_if_the_server_hangs() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    receiver.set(Mode::Hang);
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    wait_until("a profile was queued", || agent.metric("jprof_queue_bytes") > 0.0);
    assert!(agent.stop().contains("did not take the last"));
}

#[test]
fn stopped_fake_and_corrupt_jvms_do_not_disturb_a_healthy_one() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    agent.daemon.signal(Signal::SIGSTOP);
    let stopped = cgroup.start(&Jdk::newest(), "stopped", SPLIT);
    stopped.signal(Signal::SIGSTOP);
    let real = fs::read(Jdk::newest().home.join("lib/server/libjvm.so")).unwrap();
    let libraries = [fs::read(classes().join("libcallbacks.so")).unwrap(), vec![0xcc; 8192], real];
    let _impostors = libraries.map(|bytes| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("libjvm.so"), bytes).unwrap();
        let mut command = Command::new(classes().join("impostor"));
        command.arg(folder.path().join("libjvm.so"));
        Workload::start(cgroup.around(&command))
    });
    let _healthy = cgroup.start(&Jdk::newest(), "healthy", SPLIT);
    agent.daemon.signal(Signal::SIGCONT);

    expect_work(&receiver.wait_for("healthy", 3).profile);
    assert_eq!(agent.metric("jprof_jvms"), 2.0);
    assert!((2.0..=3.0).contains(&agent.metric("jprof_attach_errors_total")));
    assert!(receiver.pushes_of("stopped").is_empty());
    stopped.signal(Signal::SIGCONT);
    expect_work(&receiver.wait_for("stopped", 2).profile);
}

#[test]
fn an_overrun_of_the_ring_buffer_is_counted_and_shows_in_both_servers() {
    let exported = Receiver::start();
    let (cgroup, receiver, agent) =
        start_pushing_agent(&format!("-F 999 --otlp-url {}", exported.url()));
    let workload = cgroup.start(&Jdk::newest(), "deep", "-Xint Deep 2000");
    receiver.wait_for("deep", 1);
    agent.daemon.signal(Signal::SIGSTOP);
    // Each sample takes 32 kB, so this fills the buffer on any machine.
    let (before, cpus) = (workload.cpu_time(), std::thread::available_parallelism().unwrap().get());
    let long_enough = Duration::from_millis(500 + 100 * cpus.min(50) as u64);
    wait_until("the JVM had used enough CPU time", || workload.cpu_time() - before > long_enough);
    agent.daemon.signal(Signal::SIGCONT);
    wait_until("losses were counted", || agent.metric("jprof_lost_samples_total") > 100.0);
    receiver.wait_for("deep", 2).profile.expect(50.0, "are in Deep.spin", |it| it.has("Deep.spin"));
    agent.stop();
    for server in [receiver, exported] {
        let lost = server.profile_of("deep").only(|it| it.has_part(" lost]")).weight();
        assert!(lost > 100e6, "{lost} ns");
    }
}
