//! Measures what a recording of every event costs a traced service whose clients keep every core
//! busy.

use std::{
    thread::{available_parallelism, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{Jdk, LIBRARY_YEARS, Recording, Workload, cpu_time, jprof, tracing_agent};

use crate::{
    comparison::{Measurement, compare},
    figures::{columns, header, rounds},
    footprint::bpf_time,
    overhead::WARM_MILLIS,
    profilers::Profiler,
};

/// Starting JFR discards compiled code, which takes about this long to come back.
const WARM_UP: Duration = Duration::from_secs(11);
/// jprof writes a chunk this often, so each measurement pays for one.
const CHUNK_TIME: Duration = Duration::from_secs(9);

pub fn every_event(jdk: &Jdk) {
    let folder = tempfile::tempdir().unwrap();
    let [own, peer] =
        ["own.jfr", "peer.jfr"].map(|it| folder.path().join(it).display().to_string());
    let (tracing, cores) =
        (tracing_agent(LIBRARY_YEARS[2]), available_parallelism().unwrap().get());
    let mut workload = Workload::start(jdk.command(&format!(
        "{tracing} -Dwarmup={WARM_MILLIS} -Dclients={} Controlled service.Service",
        2 * cores
    )));
    let options = format!("-e all -o {own}");
    own_time(&workload, &options, cores);

    let profilers = [
        Profiler::Jprof(options),
        Profiler::Async(format!(
            "jfr,event=cpu,interval=10ms,wall=10ms,alloc=512k,lock=0,file={peer}"
        )),
        Profiler::Jfr("jfr-profile"),
    ];
    let turns = (5, [WARM_UP, CHUNK_TIME]);
    let [ours, theirs, flight] =
        columns(&compare(&mut workload, profilers, turns, Measurement::percent_lost));
    header(&["Lost throughput, %", "jprof", "async-profiler", "JFR"]);
    println!("| Spring Boot, traced, with every event | {ours} | {theirs} | {flight} |");
}

/// Prints jprof's CPU time by the kernel's own count. That count varies far less than throughput,
/// but leaves out interrupts and the effect on caches.
fn own_time(workload: &Workload, options: &str, cores: usize) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let recording = Recording::start(jprof(&format!("-p {} {options}", workload.pid())));
    let pid = recording.pid();
    let used = || [bpf_time(pid), cpu_time(pid)];
    sleep(WARM_UP);
    let [programs, process] = rounds(5, || {
        let before = used();
        sleep(CHUNK_TIME);
        let after = used();
        [0, 1]
            .map(|it| 100.0 * (after[it] - before[it]).div_duration_f64(CHUNK_TIME) / cores as f64)
    });
    recording.stop();
    header(&["jprof's own time, % of all cores", "BPF programs", "Its process"]);
    println!("| Spring Boot, traced, with every event | {programs} | {process} |");
}
