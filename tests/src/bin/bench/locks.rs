//! Compares the lock waits that three tools report for the same seconds of a loaded service.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use jprof_tests::{Jdk, Recording, Sandbox, Workload, jprof};

use crate::figures::header;

const FILES: [&str; 3] = ["own.jfr", "async.jfr", "jdk.jfr"];
/// Lock classes with less waiting than this in every tool share one row.
const LEAST_SECONDS: f64 = 0.5;

pub fn compare(jdk: &Jdk) {
    header(&["Seconds of waiting in 20", "jprof", "async-profiler", "JFR"]);
    let service = "-Dwarmup=20000 -Dpath=stock -Dclients=16 Controlled service.Service";
    let (sandbox, mut workload) = (Sandbox::create(), Workload::start(jdk.command(service)));
    let [own, peer, flight] = FILES.map(|name| sandbox.path(name).display().to_string());
    workload.ask("jfr-locks");
    workload.ask(&format!("async start,jfr,lock=0,file={peer}"));
    let recording =
        Recording::start(jprof(&format!("-p {} -e lock,lock-holder -o {own}", workload.pid())));
    let [from, to] = [1, 20].map(|seconds| {
        sleep(Duration::from_secs(seconds));
        format!("{:.9}", jiff::Timestamp::now())
    });
    sleep(Duration::from_secs(1));
    let summary = recording.stop().summary;
    workload.ask("async stop");
    workload.ask(&format!("jfr-dump {flight}"));

    let mut seconds: BTreeMap<String, [f64; FILES.len()]> = BTreeMap::new();
    for (column, file) in FILES.into_iter().enumerate() {
        for sample in sandbox.report(&format!("{file} -e lock --from {from} --to {to}")).samples {
            seconds.entry(sample.leaf().into()).or_default()[column] += sample.weight as f64 / 1e9;
        }
    }
    let small = seconds.extract_if(.., |_, row| row.iter().all(|it| *it < LEAST_SECONDS));
    let others =
        small.fold([0.0; FILES.len()], |sum, (_, row)| std::array::from_fn(|it| sum[it] + row[it]));
    for (class, [own, peer, flight]) in seconds.into_iter().chain([("Others".into(), others)]) {
        println!("| {class} | {own:.2} | {peer:.2} | {flight:.2} |");
    }
    println!("\n{}", summary.split_once("== lock-holder").map_or("", |it| it.1));
}
