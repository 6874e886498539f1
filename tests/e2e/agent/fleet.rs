//! Tests the agent with many services, and with a server that is slow or throttles some of them.

use std::time::Duration;

use jprof_tests::{
    Jdk, Profile, Workload,
    rig::{Agent, Cgroup, Mode, Receiver, wait_until},
};

use super::{faults::expect_no_gap, start_pushing_agent};
use crate::main_job::SPLIT;

pub const JVMS: usize = 150;
const ROUNDS: f64 = 3.0;

/// Has an agent push 300 profiles a round to `url`, three times as often as by default. Returns the
/// nanoseconds under `Crowded.main` in all of them, according to the agent's own files.
pub fn push_a_fleet(url: &str) -> f64 {
    let (cgroup, jdk, folder) = (Cgroup::create(), Jdk::newest(), tempfile::tempdir().unwrap());
    let idle = "-Xint -Xmx16m -XX:+UseSerialGC -XX:-UsePerfData Crowded 0";
    let _fleet: Vec<Workload> =
        (0..JVMS).map(|it| cgroup.start(&jdk, &format!("fleet-{it}"), idle)).collect();
    let arguments = format!(
        "--pyroscope-url {url} --output-dir {} -e wall,off-cpu --interval 5s",
        folder.path().display()
    );
    let mut command = Agent::command(&cgroup, &arguments);
    command.env_remove("JPROF_FREQUENCY");
    let agent = Agent::start(command);
    agent.wait_for_jvms(JVMS as u32);
    let before = agent.pushes("accepted");
    wait_until("the server had accepted enough rounds", || {
        assert!(
            agent.metric("jprof_queue_profiles") <= 2.0 * JVMS as f64,
            "more than one round is queued"
        );
        agent.pushes("accepted") >= before + ROUNDS * 2.0 * JVMS as f64
    });
    let log = agent.stop();
    let warnings = log.lines().filter(|line| line.contains("WARN"));
    let (of_pauses, others): (Vec<_>, Vec<_>) =
        warnings.partition(|it| it.contains("-XX:-UsePerfData"));
    assert_eq!((of_pauses.len(), others), (JVMS, Vec::new()));
    let files =
        folder.path().read_dir().unwrap().map(|entry| Profile::read(&entry.unwrap().path()));
    files.map(|profile| profile.only(|sample| sample.has("Crowded.main")).weight()).sum()
}

#[test]
fn three_hundred_profiles_a_round_all_reach_a_slow_server() {
    let receiver = Receiver::start();
    let written = push_a_fleet(&receiver.url());
    let pushed = receiver
        .pushes()
        .into_iter()
        .map(|it| it.profile.only(|it| it.has("Crowded.main")).weight());
    assert_eq!(pushed.sum::<f64>(), written);
    assert!(written > 2e9 * JVMS as f64 * 5.0 * (ROUNDS - 1.0), "{written}");
}

#[test]
fn a_throttled_service_waits_as_told_and_holds_up_no_other() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    receiver.set(Mode::Throttle("loud", 6));
    let _workloads = ["loud", "quiet"].map(|name| cgroup.start(&Jdk::newest(), name, SPLIT));
    wait_until("the agent had tried twice", || receiver.throttled().len() >= 2);
    let tries = receiver.throttled();
    assert!(tries[1] - tries[0] >= Duration::from_secs(6));
    assert!(receiver.pushes_of("quiet").len() >= 4 && agent.metric("jprof_queue_profiles") >= 5.0);
    receiver.set(Mode::Accept);
    wait_until("the agent had caught up", || {
        agent.daemon.log().contains("the backlog has cleared")
    });
    let log = agent.stop();
    assert!(log.contains("the backlog is growing") && log.contains("4 of \"loud\""), "{log}");
    assert!(receiver.pushes_of("loud").len() > 12);
    ["loud", "quiet"].iter().for_each(|service| expect_no_gap(&receiver.pushes_of(service)));
}

#[test]
fn at_shutdown_the_agent_sends_what_it_can_and_logs_the_rest() {
    let (cgroup, receiver, agent) = start_pushing_agent("--interval 30m");
    receiver.set(Mode::Throttle("loud", 600));
    let workloads = ["loud", "quiet"].map(|name| cgroup.start(&Jdk::newest(), name, SPLIT));
    agent.wait_for_jvms(2);
    let before = workloads.each_ref().map(|it| it.cpu_time() + Duration::from_millis(100));
    wait_until("both JVMs had used CPU time", || {
        workloads.iter().zip(before).all(|(it, then)| it.cpu_time() > then)
    });
    let log = agent.stop();
    assert!(log.contains("did not take the last 1 profiles (1 of \"loud\")"), "{log}");
    assert_eq!((receiver.pushes_of("quiet").len(), receiver.throttled().len()), (1, 1));
}
