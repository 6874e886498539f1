//! Measures what reading a thread's request adds to a sample, by the kernel's own count of the time in
//! BPF programs, and what the polls of requests in flight add to jprof's own CPU time.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{
    Jdk, Shop, Workload, cpu_time, jprof,
    rig::{Agent, Receiver},
    services::{Client, Service, Trace, setups::*},
};

use crate::{
    figures::{Runs, header, rounds},
    footprint::bpf_time,
};

const HERTZ: f64 = 997.0;

/// Each source of requests is read in one of these set-ups. Sources combine, so a tracer's cost is
/// the difference between its row and the first.
const SOURCES: [(&str, Setup); 9] = [
    ("Spring MVC", BOOT_4),
    ("Spring MVC and Brave", BOOT_4_BRAVE),
    ("Spring MVC and Micrometer over OpenTelemetry", BOOT_4_MICROMETER),
    ("Spring MVC and OpenTelemetry's agent", BOOT_4_AGENT),
    ("Spring MVC and Datadog's agent", BOOT_4_DATADOG),
    ("Jetty", JETTY_12_1),
    ("Undertow", NEW_UNDERTOW),
    ("Vert.x", VERTX_5),
    ("Quarkus", NEW_QUARKUS),
];
/// jprof's own process polls these servers. Each has a path whose request no thread-local shows.
const POLLED: [(&str, Setup, &str); 5] = [
    ("Tomcat", TOMCAT_11, "/call/500"),
    ("Jetty", JETTY_12_1, "/deferred/500"),
    ("Undertow", NEW_UNDERTOW, "/deferred/500"),
    ("Reactor Netty", WEBFLUX_4, "/call/500"),
    ("Vert.x", VERTX_5, "/deferred/500"),
];
const IN_FLIGHT: usize = 40;

pub fn added_to_a_sample(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    header(&["Collector, and samples in a span", "µs in the kernel, without spans", "Spans add"]);
    for (collector, lengths) in [("G1", &[100, 1][..]), ("Z", &[100])] {
        let shop = Shop::start(jdk, &format!("-XX:+Use{collector}GC"));
        for millis in lengths {
            // With short requests, the JIT compilers need longer to finish.
            let warm_up = Duration::from_secs(if *millis == 1 { 25 } else { 3 });
            let path = format!("/price/{millis}");
            let [without, added] = under_load(vec![shop.client()], &path, warm_up, |option| {
                kernel_cost(&shop.workload, option)
            });
            println!("| {collector}GC, {millis} | {without:.2} | {added:.2} |");
        }
    }
}

pub fn by_source(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let rows = SOURCES.map(|(name, setup)| {
        let service = Service::start(jdk, &setup);
        let [long, short] = ["/compute/100", "/compute/1"].map(|path| {
            let warm_up = Duration::from_secs(3);
            let [_, added] = under_load(vec![service.client()], path, warm_up, |option| {
                kernel_cost(&service.workload, option)
            });
            added
        });
        format!("| {name} | {long:.2} | {short:.2} |")
    });
    header(&["µs that sources add to a sample", "100 samples in a request", "One in a request"]);
    println!("{}", rows.join("\n"));
}

pub fn by_polled_server(jdk: &Jdk) {
    let rows = POLLED.map(|(name, setup, path)| {
        let service = Service::start(jdk, &setup);
        let clients = Vec::from_iter((0..IN_FLIGHT).map(|_| service.client()));
        let [without, added] = under_load(clients, path, Duration::from_secs(3), |option| {
            process_cost(&service.workload, option)
        });
        format!("| {name} | {without:.2} | {added:.2} |")
    });
    let title = format!("% of a core in jprof, with {IN_FLIGHT} requests in flight");
    header(&[&title, "Without polls", "Polls add"]);
    println!("{}", rows.join("\n"));
}

/// Has each client request `path` again and again. Returns the cost of an agent that reads no
/// requests, and what the reading adds. `cost` is given the agent's option.
fn under_load(
    clients: Vec<Client>,
    path: &str,
    warm_up: Duration,
    cost: impl Fn(&str) -> f64 + Sync,
) -> [Runs; 2] {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    client.get(path, Some(Trace::sampled(0)));
                }
            });
        }
        let measuring = scope.spawn(|| {
            sleep(warm_up);
            rounds(5, || {
                let without = cost("");
                [without, cost("--spans") - without]
            })
        });
        // A failure must end the load too.
        let runs = measuring.join();
        is_over.store(true, Ordering::Relaxed);
        runs.unwrap()
    })
}

/// Returns the microseconds in BPF for each sample.
fn kernel_cost(workload: &Workload, option: &str) -> f64 {
    ratio_of_growth(workload, &format!("-F {HERTZ} {option}"), |agent| {
        [bpf_time(agent).as_secs_f64() * 1e6, workload.cpu_time().as_secs_f64() * HERTZ]
    })
}

/// Returns the percentage of a core that the agent's process takes while it records waits.
fn process_cost(workload: &Workload, option: &str) -> f64 {
    let began = Instant::now();
    ratio_of_growth(workload, &format!("-e wall {option}"), |agent| {
        [cpu_time(agent).as_secs_f64() * 100.0, began.elapsed().as_secs_f64()]
    })
}

/// Runs an agent, and returns how much the first of two counters grows for each unit of the second.
/// The agent only pushes, because such an agent reads requests only when it is given `--spans`.
fn ratio_of_growth(workload: &Workload, options: &str, read: impl Fn(u32) -> [f64; 2]) -> f64 {
    let (pid, receiver) = (workload.pid(), Receiver::start());
    let agent = Agent::start(jprof(&format!(
        "agent --listen 0 -p {pid} --pyroscope-url {} {options}",
        receiver.url()
    )));
    agent.wait_for_jvms(1);
    let [before, after] = [400, 1200].map(|millis| {
        sleep(Duration::from_millis(millis));
        read(agent.daemon.pid())
    });
    (after[0] - before[0]) / (after[1] - before[1])
}
