//! Measures what reading a thread's request adds to a sample, by the kernel's own count of the time in
//! BPF programs.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{
    Jdk, Shop, Workload, jprof,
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
const SOURCES: [(&str, Setup); 11] = [
    ("Spring MVC", BOOT_4),
    ("Spring MVC and Brave", BOOT_4_BRAVE),
    ("Spring MVC and Micrometer over OpenTelemetry", BOOT_4_MICROMETER),
    ("Spring MVC and OpenTelemetry's agent", BOOT_4_AGENT),
    ("Spring MVC and Datadog's agent", BOOT_4_DATADOG),
    ("Tomcat", TOMCAT_11),
    ("Jetty", JETTY_12_1),
    ("Undertow", NEW_UNDERTOW),
    ("WebFlux", WEBFLUX_4),
    ("Vert.x", VERTX_5),
    ("Quarkus", QUARKUS),
];

pub fn added_to_a_sample(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    by_collector(jdk);
    by_source(jdk);
}

fn by_collector(jdk: &Jdk) {
    header(&["Collector, and samples in a span", "µs in the kernel, without spans", "Spans add"]);
    for (collector, lengths) in [("G1", &[100, 1][..]), ("Z", &[100])] {
        let shop = Shop::start(jdk, &format!("-XX:+Use{collector}GC"));
        for millis in lengths {
            // With short requests, the JIT compilers need longer to finish.
            let warm_up = Duration::from_secs(if *millis == 1 { 25 } else { 3 });
            let path = format!("/price/{millis}");
            let [without, added] = under_load(&shop.workload, shop.client(), &path, warm_up);
            println!("| {collector}GC, {millis} | {without:.2} | {added:.2} |");
        }
    }
}

fn by_source(jdk: &Jdk) {
    let rows = SOURCES.map(|(name, setup)| {
        let service = Service::start(jdk, &setup);
        let [long, short] = ["/compute/100", "/compute/1"].map(|path| {
            let warm_up = Duration::from_secs(3);
            let [_, added] = under_load(&service.workload, service.client(), path, warm_up);
            added
        });
        format!("| {name} | {long:.2} | {short:.2} |")
    });
    header(&["µs that sources add to a sample", "100 samples in a request", "One in a request"]);
    println!("{}", rows.join("\n"));
}

/// Requests `path` again and again. Returns the microseconds for a sample whose request is not read,
/// and those that the reading adds.
fn under_load(workload: &Workload, mut client: Client, path: &str, warm_up: Duration) -> [Runs; 2] {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                client.get(path, Some(Trace::sampled(0)));
            }
        });
        let measuring = scope.spawn(|| {
            sleep(warm_up);
            rounds(7, || {
                let without = cost(workload, "");
                [without, cost(workload, "--spans") - without]
            })
        });
        // A failure must end the load too.
        let runs = measuring.join();
        is_over.store(true, Ordering::Relaxed);
        runs.unwrap()
    })
}

/// Returns the microseconds in BPF for each sample. This uses an agent that only pushes, because
/// such an agent reads spans only when it is given `--spans`.
fn cost(workload: &Workload, option: &str) -> f64 {
    let (pid, receiver) = (workload.pid(), Receiver::start());
    let agent = Agent::start(jprof(&format!(
        "agent --listen 0 -p {pid} -F {HERTZ} --pyroscope-url {} {option}",
        receiver.url()
    )));
    agent.wait_for_jvms(1);
    let [before, after] = [400, 1200].map(|millis| {
        sleep(Duration::from_millis(millis));
        let nanos = bpf_time(agent.daemon.pid()).as_nanos();
        [nanos as f64 / 1e3, workload.cpu_time().as_secs_f64() * HERTZ]
    });
    (after[0] - before[0]) / (after[1] - before[1])
}
