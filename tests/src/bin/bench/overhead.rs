//! What a profiler takes from the program.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use jprof_tests::{Jdk, Workload, wrapped};

use crate::{
    figures::{header, rounds},
    profilers::{JFR_HERTZ, Profiler},
};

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
            profiler.during(&mut workload, |workload, _| {
                workload.ask("report 0");
                sleep(Duration::from_millis(500));
                // A few samples fewer than there should have been.
                workload.ask(&format!("report {}", hertz * 2 / 5))
            })
        };
        let [timer, ours, theirs, flight] = rounds(5, || {
            let timer = gap(Profiler::Timer(HERTZ), HERTZ);
            let [ours, theirs] =
                [Profiler::Jprof, Profiler::Async].map(|it| gap(it("cpu", HERTZ), HERTZ));
            [timer, ours - timer, theirs - timer, gap(Profiler::Jfr, JFR_HERTZ) - timer]
        });
        let ratio = ours.median() / theirs.median();
        println!("| {depth}, {methods} | {timer} | {ours} | {theirs} | {flight} | {ratio:.2} |");
    }
}

/// The CPU time beyond what the same work takes with no profiler, the timer's included.
pub fn cpu_for_a_sample(jdk: &Jdk) {
    const HERTZ: u32 = 9973;
    header(&[
        "All CPU for a sample, µs",
        "jprof",
        "async-profiler",
        "JFR",
        "jprof ÷ async-profiler",
    ]);
    let sources = tempfile::tempdir().unwrap();
    for (name, program) in
        [("javac", jdk.javac_arguments(sources.path())), ("Spring Boot", "service.Service".into())]
    {
        let mut workload = Workload::start(
            jdk.command(&format!("{DEEP_FLIGHT} -Dwarmup=40000 Controlled {program}")),
        );
        let mut usage = |profiler: Profiler| {
            profiler.during(&mut workload, |workload, outside| {
                let mut now =
                    || [workload.ask("report 0"), workload.cpu_time().as_secs_f64(), outside()];
                let before = now();
                sleep(Duration::from_millis(1500));
                let after = now();
                [0, 1, 2].map(|index| after[index] - before[index])
            })
        };
        let [ours, theirs, flight] = rounds(7, || {
            let [plain_work, plain_cpu, _] = usage(Profiler::None);
            let profilers = [
                (Profiler::Jprof("cpu", HERTZ), HERTZ),
                (Profiler::Async("cpu", HERTZ), HERTZ),
                (Profiler::Jfr, JFR_HERTZ),
            ];
            profilers.map(|(profiler, hertz)| {
                let [work, inside, outside] = usage(profiler);
                1e6 * (inside + outside - work / plain_work * plain_cpu)
                    / (inside * f64::from(hertz))
            })
        });
        println!(
            "| {name} | {ours} | {theirs} | {flight} | {:.2} |",
            ours.median() / theirs.median()
        );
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
        // On one CPU each turn is a switch, and none waits for a CPU to wake.
        let java = jdk.command(&format!("-XX:+UseG1GC Controlled Paced {pace}"));
        let mut workload = Workload::start(wrapped("taskset -c 0", "", &java));
        let mut rate = |profiler: Profiler| {
            profiler.during(&mut workload, |workload, _| {
                let (before, began) = (workload.ask("report 0"), Instant::now());
                sleep(Duration::from_millis(700));
                (workload.ask("report 0") - before) / began.elapsed().as_secs_f64()
            })
        };
        let has_peer = ["wall", "lock", "alloc"].contains(&event);
        let [ours, theirs] = rounds(15, || {
            let (plain, ours) = (rate(Profiler::None), rate(Profiler::Jprof(event, 99)));
            let theirs = if has_peer { rate(Profiler::Async(event, 99)) } else { plain };
            [100.0 * (1.0 - ours / plain), 100.0 * (1.0 - theirs / plain)]
        });
        let theirs = if has_peer { theirs.to_string() } else { "no such event".into() };
        println!("| {event} | {load} | {ours} | {theirs} |");
    }
}
