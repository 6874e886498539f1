//! Measures what reading a thread's span adds to a sample, by the kernel's own count of the time in
//! BPF programs.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{
    Jdk, Shop, jprof,
    rig::{Agent, Receiver},
};

use crate::{
    figures::{header, rounds},
    footprint::bpf_time,
};

const HERTZ: f64 = 997.0;

pub fn added_to_a_sample(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    header(&["Collector, and samples in a span", "µs in the kernel, without spans", "Spans add"]);
    for (collector, lengths) in [("G1", &[100, 1][..]), ("Z", &[100])] {
        let shop = Shop::start(jdk, &format!("-XX:+Use{collector}GC"));
        for millis in lengths {
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        shop.get(&format!("/price/{millis}"), None);
                    }
                });
                // With short requests, the JIT compilers need longer to finish.
                sleep(Duration::from_secs(if *millis == 1 { 25 } else { 3 }));
                let [without, added] = rounds(7, || {
                    let without = cost(&shop, "");
                    [without, cost(&shop, "--spans") - without]
                });
                println!("| {collector}GC, {millis} | {without:.2} | {added:.2} |");
                is_over.store(true, Ordering::Relaxed);
            });
        }
    }
}

/// Returns the microseconds in BPF for each sample. This uses an agent that only pushes, because
/// such an agent reads spans only when it is given `--spans`.
fn cost(shop: &Shop, option: &str) -> f64 {
    let (pid, receiver) = (shop.workload.pid(), Receiver::start());
    let agent = Agent::start(jprof(&format!(
        "agent --listen 0 -p {pid} -F {HERTZ} --pyroscope-url {} {option}",
        receiver.url()
    )));
    agent.wait_for_jvms(1);
    let [before, after] = [400, 1200].map(|millis| {
        sleep(Duration::from_millis(millis));
        let nanos = bpf_time(agent.daemon.pid()).as_nanos();
        [nanos as f64 / 1e3, shop.workload.cpu_time().as_secs_f64() * HERTZ]
    });
    (after[0] - before[0]) / (after[1] - before[1])
}
