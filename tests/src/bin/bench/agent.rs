//! Measures the agent's CPU time and memory, and how they grow with JVMs and threads.

use std::{thread::sleep, time::Duration};

use jprof_tests::{
    Jdk, Workload,
    rig::{Agent, Cgroup, Receiver},
};

use crate::{
    figures::header,
    footprint::{megabytes, percent_of_a_core},
};

/// The agent's default interval. The first one is a warm-up, and the next two are measured.
const INTERVAL: Duration = Duration::from_secs(15);
const LIGHT_EVENTS: &str = "cpu,wall,off-cpu,alloc";
const IDLE: &str = "-Xmx32m Crowd 0";

pub fn agent(jdk: &Jdk) {
    header(&["The agent", "Events", "Samples a second", "% of a core", "MB"]);
    let cgroup = Cgroup::create();
    let start = |arguments: &str, count: u32| -> Vec<Workload> {
        (0..count).map(|index| cgroup.start(jdk, &format!("jvm-{index}"), arguments)).collect()
    };
    let light = start("-Dwarmup=30000 -Dpause=50 service.Service", 1);
    measure("Spring Boot, 20 requests a second", &cgroup, 1, LIGHT_EVENTS);
    drop(light);

    let one = start("Crowd 10", 1);
    measure("One JVM whose 10 threads take turns", &cgroup, 1, "all");
    let idle = start(IDLE, 50);
    measure("The same, beside 50 idle JVMs", &cgroup, 51, "all");
    drop(one);
    measure("50 idle JVMs", &cgroup, 50, "cpu");
    drop(idle);
    let many = start("Crowd 1000", 1);
    measure("One JVM whose 1,000 threads take turns", &cgroup, 1, "all");
    drop(many);
    let _busy = start("-Xmx32m -Dwarmup=0 Split", 50);
    measure("50 JVMs that all want a core", &cgroup, 50, "all");
}

fn measure(name: &str, cgroup: &Cgroup, jvms: u32, events: &str) {
    let receiver = Receiver::start();
    let mut command =
        Agent::command(cgroup, &format!("-e {events} --pyroscope-url {}", receiver.url()));
    command.env_remove("JPROF_INTERVAL").env_remove("JPROF_FREQUENCY");
    let agent = Agent::start(command);
    agent.wait_for_jvms(jvms);
    sleep(INTERVAL * 5 / 4);
    let samples = || -> f64 {
        let metrics = agent.get("/metrics").1;
        let lines = metrics.lines().filter(|line| line.starts_with("jprof_samples_total"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let (pid, time, before) = (agent.daemon.pid(), 2 * INTERVAL, samples());
    let (cpu, memory) = (percent_of_a_core(pid, time), megabytes(pid, "VmRSS:"));
    let rate = (samples() - before) / time.as_secs_f64();
    println!("| {name} | {events} | {rate:.0} | {cpu:.2} | {memory:.0} |");
}
