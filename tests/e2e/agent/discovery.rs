//! Tests which processes the agent profiles, and under which service names.

use std::{fs, process::Command};

use jprof_tests::{
    Jdk, Sample, Workload, classes, jprof, output,
    rig::{Agent, Cgroup, Receiver, wait_until},
    run, wrapped,
};

use super::{expect_work, start_pushing_agent};
use crate::main_job::SPLIT;

#[test]
fn a_jvm_of_every_jdk_is_discovered_and_then_detached() {
    let (cgroup, receiver, agent) = start_pushing_agent("--label env=test");
    let _outsider = Jdk::newest().start("Trickle");
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", agent.daemon.pid())).unwrap().count();
    let at_rest = descriptors();
    for jdk in Jdk::long_term() {
        let service = format!("größe {}", jdk.version);
        let _workload = cgroup.start(&jdk, &service, SPLIT);
        let push = receiver.wait_for(&service, 2);
        expect_work(&push.profile);
        assert_eq!((&*push.labels["env"], &*push.labels["node"]), ("test", run("uname -n").trim()));
        assert_eq!(push.profile_types[1], "process_cpu:cpu:nanoseconds:cpu:nanoseconds");
        assert!(push.profile.samples.iter().all(|sample| sample.thread_name.is_empty()));
    }
    agent.wait_for_jvms(0);
    wait_until("the agent had closed the JVMs' descriptors", || descriptors() == at_rest);
    assert_eq!(agent.stop().matches("profiling process").count(), Jdk::long_term().len());
}

#[test]
fn a_renamed_launcher_is_discovered_and_its_secrets_are_not_exposed() {
    let (cgroup, receiver, agent) = start_pushing_agent("--thread-labels");
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("shop-server");
    std::os::unix::fs::symlink(Jdk::newest().home.join("bin/java"), &launcher).unwrap();
    let mut command = Command::new(launcher);
    command
        .args(["-Dpassword=hunter2", "-cp"])
        .arg(classes())
        .args(SPLIT.split(' '))
        .arg("hunter2");
    let mut command = cgroup.around(&command);
    command.env("TOKEN", "hunter2");
    let _workload = Workload::start(command);
    let push = receiver.wait_for("shop-server", 2);
    expect_work(&push.profile.thread("split-worker-with-a-long-name"));
    let exposed = format!("{:?}{:?}{}", push.labels, push.profile, agent.get("/metrics").1);
    assert!(!(exposed + &agent.stop()).contains("hunter2"));
}

#[test]
fn a_reused_pid_gets_the_service_name_of_the_new_jvm() {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let jdks = Jdk::long_term();
    let line = |command: Command| format!("{command:?}");
    // The agent and the JVMs run in their own pid namespace, where the next pid can be chosen.
    let script = format!(
        "start() {{ echo 499 > /proc/sys/kernel/ns_last_pid; OTEL_SERVICE_NAME=$1 sh -c \"exec $2\" <&4 & }}\n\
         mkfifo never; exec 4<>never\n\
         {} > log 2>&1 &\n\
         start first '{}'; read line; kill -9 500; wait 500 || true\n\
         start second '{}'; read line; cat log; echo end",
        line(Agent::command(&cgroup, &format!("--pyroscope-url {}", receiver.url()))),
        line(jdks[0].command("-Xint Deep 1500")),
        line(Jdk::newest().command(SPLIT)),
    );
    let shell =
        wrapped("unshare --pid --fork --kill-child --mount-proc", &script, &Command::new("cat"));
    let mut namespace = Workload::spawn(cgroup.around(&shell));
    let deep = receiver.wait_for("first", 2).profile;
    deep.expect(50.0, "keep both ends", |it| {
        it.root() == "java/lang/Thread.run" && it.has_in_order(&["[frames left out]", "Deep.spin"])
    });
    namespace.send_line();
    expect_work(&receiver.wait_for("second", 2).profile);
    namespace.send_line();
    let mut taken =
        std::iter::repeat_with(|| namespace.wait_for("")).take_while(|line| line != "end");
    for name in ["first", "second"] {
        assert!(taken.any(|line| line.contains("profiling process 500 ") && line.contains(name)));
    }
    assert!(!receiver.profile_of("first").samples.iter().any(|it| it.has_part("Split.")));
}

#[test]
fn a_jvm_that_calls_exec_is_detached_and_its_successor_is_profiled() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    let java = Jdk::newest().command(SPLIT);
    let mut command = cgroup.around(&Jdk::long_term()[0].command("Replaced"));
    command.env("OTEL_SERVICE_NAME", "before");
    command.env("SUCCESSOR", format!("OTEL_SERVICE_NAME=after exec {java:?}"));
    let mut workload = Workload::start(command);
    agent.wait_for_jvms(1);
    workload.send_line();
    expect_work(&receiver.wait_for("after", 2).profile);
    assert_eq!(agent.metric("jprof_jvms"), 1.0);
    let before = receiver.profile_of("before");
    let is_successors = |sample: &Sample| sample.has_part("Split.") || sample.has("[unknown code]");
    assert!(!before.samples.iter().any(is_successors), "{before}");
}

#[test]
fn the_pid_option_selects_one_jvm_in_the_cgroup() {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let [chosen, _other] =
        ["chosen", "other"].map(|name| cgroup.start(&Jdk::newest(), name, SPLIT));
    let arguments = format!("--pyroscope-url {} --pid {}", receiver.url(), chosen.pid());
    let _agent = Agent::start(Agent::command(&cgroup, &arguments));
    receiver.wait_for("chosen", 2);
    assert!(receiver.pushes_of("other").is_empty());
}

#[test]
fn debug_non_safepoints_is_set_only_when_asked_for() {
    for (option, finding) in
        [("", "recorded only at calls"), ("--debug-non-safepoints", "since DebugNonSafepoints")]
    {
        let (cgroup, _receiver, agent) = start_pushing_agent(option);
        let workload = cgroup.start(&Jdk::newest(), "young", "Trickle");
        agent.wait_for_jvms(1);
        assert!(output(jprof(&format!("doctor -p {}", workload.pid()))).contains(finding));
    }
}

#[test]
fn a_missing_cgroup_gets_a_warning() {
    let (cgroup, _receiver, agent) = start_pushing_agent("--cgroup /sytsem.slice");
    let log = agent.stop();
    assert!(
        log.contains("there is no cgroup \"/sytsem.slice\"") && !log.contains(&cgroup.name()),
        "{log}"
    );
}
