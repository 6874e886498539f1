//! Measures the time and throughput that a profiler takes from the profiled program.

use std::{thread::sleep, time::Duration};

use jprof_tests::{Jdk, Workload, wrapped};

use crate::{
    comparison::{Measurement, compare},
    figures::{Runs, columns, header, rounds},
    profilers::{JFR_HERTZ, Profiler},
};

const BRIEF_WARM_UP: Duration = Duration::from_millis(400);
/// A real program's compilers are busy for about a minute on two cores.
pub const WARM_MILLIS: u32 = 75_000;
const DEEP_FLIGHT: &str = "-XX:FlightRecorderOptions:stackdepth=2048";
pub const GAPS: &str =
    "-Dwarmup=3000 -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Chain::* Controlled Gaps";

pub fn pause(jdk: &Jdk) {
    const HERTZ: u32 = 3000;
    header(&[
        "Frames, methods",
        "Bare timer, µs",
        "jprof adds",
        "async-profiler adds",
        "JFR adds",
        "jprof ÷ async-profiler",
    ]);
    for (depth, methods) in [(100, 1), (1000, 1), (100, 100)] {
        let mut workload =
            Workload::start(jdk.command(&format!("{DEEP_FLIGHT} {GAPS} {depth} {methods}")));
        let mut gap = |profiler: Profiler, hertz: u32| {
            profiler.during(&mut workload, BRIEF_WARM_UP, |workload, _| {
                workload.ask("report 0");
                sleep(Duration::from_millis(300));
                // The workload takes the median of this many gaps, which is a few less than the
                // samples in 300 ms.
                workload.ask(&format!("report {}", hertz / 4))
            })
        };
        let [timer, ours, theirs, flight, ratio] = rounds(9, || {
            let ours = gap(Profiler::jprof("cpu", HERTZ), HERTZ);
            let timer = gap(Profiler::Timer(HERTZ), HERTZ);
            let theirs = gap(Profiler::peer("cpu", HERTZ), HERTZ) - timer;
            let flight = gap(Profiler::Jfr("jfr-start"), JFR_HERTZ) - timer;
            [timer, ours - timer, theirs, flight, (ours - timer) / theirs]
        });
        println!("| {depth}, {methods} | {timer} | {ours} | {theirs} | {flight} | {ratio:.2} |");
    }
}

/// Measures the CPU time for each sample, beyond what the same work takes with no profiler. This
/// includes the cost of the timer.
pub fn cpu_for_a_sample(jdk: &Jdk) {
    const HERTZ: u32 = 9973;
    header(&[
        "All CPU for a sample, µs",
        "Seconds into the recording",
        "jprof",
        "async-profiler",
        "jprof ÷ async-profiler",
    ]);
    let sources = tempfile::tempdir().unwrap();
    // javac has so much code that jprof is still finding new methods after two seconds.
    for (name, program, warm_ups) in [
        ("javac", jdk.javac_arguments(sources.path()), &[2, 10][..]),
        ("Spring Boot", "service.Service".into(), &[2]),
    ] {
        let mut workload = Workload::start(
            jdk.command(&format!("{DEEP_FLIGHT} -Dwarmup={WARM_MILLIS} Controlled {program}")),
        );
        for &warm_up in warm_ups {
            let profilers = [Profiler::jprof("cpu", HERTZ), Profiler::peer("cpu", HERTZ)];
            let times = [warm_up, 2].map(Duration::from_secs);
            let micros = compare(&mut workload, profilers, (7, times), |it, plain| {
                let added = it.jvm_cpu + it.profiler_cpu - it.work / plain.work * plain.jvm_cpu;
                1e6 * added / (it.jvm_cpu * f64::from(HERTZ))
            });
            let [ours, theirs] = columns(&micros);
            let ratio = Runs::from_iter(micros.iter().map(|[ours, theirs]| ours / theirs));
            println!("| {name} | {warm_up} | {ours} | {theirs} | {ratio:.2} |");
        }
    }
}

pub fn events(jdk: &Jdk) {
    header(&["Lost throughput, %", "Each second", "jprof", "async-profiler"]);
    let switching = ["off-cpu", "wall", "lock", "lock-holder", "all"]
        .map(|event| (event, "switches 100000", "100,000 switches"));
    let others = [
        ("wall", "sleeps 100000 1000", "1,000 long waits"),
        ("wall", "sleeps 100000 10000", "10,000 long waits"),
        ("alloc", "bytes 976000", "1 GB"),
    ];
    for (event, pace, load) in switching.into_iter().chain(others) {
        // On one CPU, each turn is a context switch, and no thread waits for an idle CPU to wake
        // up.
        let java = jdk.command(&format!("-XX:+UseG1GC Controlled Paced {pace}"));
        let mut workload = Workload::start(wrapped("taskset -c 0", "", &java));
        let turns = (15, [BRIEF_WARM_UP, Duration::from_millis(400)]);
        let ours = Profiler::jprof(event, 99);
        if ["wall", "lock", "alloc"].contains(&event) {
            let both = [ours, Profiler::peer(event, 99)];
            let [ours, theirs] =
                columns(&compare(&mut workload, both, turns, Measurement::percent_lost));
            println!("| {event} | {load} | {ours} | {theirs} |");
        } else {
            let [ours] = columns(&compare(&mut workload, [ours], turns, Measurement::percent_lost));
            println!("| {event} | {load} | {ours} | no such event |");
        }
    }
}
