//! What reading a thread's span adds to a sample, by the kernel's own count of its programs' time.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{
    Jdk, Shop, cpu_time, descriptor_values, jprof,
    rig::{Agent, Receiver},
};

use crate::figures::{header, rounds};

pub fn added_to_a_sample(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    header(&[
        "µs for a sample in a span",
        "In the kernel, without",
        "Spans add",
        "In jprof's process, spans add",
    ]);
    for (name, flags) in [("G1", "-XX:+UseG1GC"), ("ZGC", "-XX:+UseZGC")] {
        let (shop, receiver, is_over) =
            (Shop::start(jdk, flags), Receiver::start(), AtomicBool::new(false));
        let cost = |option: &str| {
            let (pid, url) = (shop.workload.pid(), receiver.url());
            let agent = Agent::start(jprof(&format!(
                "agent --listen 0 -p {pid} -F 997 --interval 1s --label service_name=shop --pyroscope-url {url} {option}"
            )));
            let pid = agent.daemon.pid();
            let reading = |pushes| {
                receiver.wait_for("shop", pushes);
                let kernel = descriptor_values(pid, "run_time_ns:").iter().sum::<u64>() as f64;
                (kernel / 1e3, cpu_time(pid).as_secs_f64() * 1e6, shop.workload.cpu_time())
            };
            let (before, after) = (reading(2), reading(2));
            let samples = (after.2 - before.2).as_secs_f64() * 997.0;
            agent.stop();
            [(after.0 - before.0) / samples, (after.1 - before.1) / samples]
        };
        let [without, kernel, own] = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    shop.get("/price/20", None);
                }
            });
            sleep(Duration::from_secs(15));
            let figures = rounds(9, || {
                let (plain, with) = (cost(""), cost("--spans"));
                [plain[0], with[0] - plain[0], with[1] - plain[1]]
            });
            is_over.store(true, Ordering::Relaxed);
            figures
        });
        println!("| Spring Boot, {name} | {without:.2} | {kernel:.2} | {own:.1} |");
    }
}
