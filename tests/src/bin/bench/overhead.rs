//! What a profiler takes from the program.

use std::{
    thread::{available_parallelism, sleep},
    time::{Duration, Instant},
};

use jprof_tests::{Jdk, Workload, YEARS, tracing_agent, wrapped};

use crate::{
    figures::{Runs, header, rounds},
    profilers::{JFR_HERTZ, Profiler},
};

const BRIEF_SETTLING: Duration = Duration::from_millis(400);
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
            profiler.during(&mut workload, BRIEF_SETTLING, |workload, _| {
                workload.ask("report 0");
                sleep(Duration::from_millis(300));
                // A few samples fewer than there should have been.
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

/// What a program gets done while it is profiled.
struct Stint {
    work: f64,
    seconds: f64,
    /// These two are CPU seconds.
    inside: f64,
    outside: f64,
}

impl Stint {
    fn of(workload: &mut Workload, profiler: &Profiler, [settling, time]: [Duration; 2]) -> Self {
        profiler.during(workload, settling, |workload, outside| {
            let began = Instant::now();
            let mut now = || {
                let (seconds, inside) = (began.elapsed(), workload.cpu_time());
                [workload.ask("report 0"), seconds.as_secs_f64(), inside.as_secs_f64(), outside()]
            };
            let before = now();
            sleep(time);
            let after = now();
            let [work, seconds, inside, outside] = [0, 1, 2, 3].map(|it| after[it] - before[it]);
            Self { work, seconds, inside, outside }
        })
    }

    fn percent_lost(&self, plain: &Self) -> f64 {
        100.0 * (1.0 - (self.work / self.seconds) / (plain.work / plain.seconds))
    }
}

/// Gives each profiler a stint between two with none, so that a drift of the machine cancels out.
/// `figure` gets that stint, and the sum of the two.
fn compare<const N: usize>(
    workload: &mut Workload,
    profilers: [Profiler; N],
    (count, times): (usize, [Duration; 2]),
    figure: impl Fn(&Stint, &Stint) -> f64,
) -> Vec<[f64; N]> {
    let mut last = Stint::of(workload, &Profiler::None, times);
    let mut turn = |profiler: &Profiler| {
        let profiled = Stint::of(workload, profiler, times);
        let before = std::mem::replace(&mut last, Stint::of(workload, &Profiler::None, times));
        let (work, seconds) = (before.work + last.work, before.seconds + last.seconds);
        figure(
            &profiled,
            &Stint { work, seconds, inside: before.inside + last.inside, outside: 0.0 },
        )
    };
    (0..count).map(|_| profilers.each_ref().map(&mut turn)).collect()
}

fn columns<const N: usize>(rounds: &[[f64; N]]) -> [Runs; N] {
    std::array::from_fn(|index| rounds.iter().map(|round| round[index]).collect())
}

/// The CPU time beyond what the same work takes with no profiler, the timer's included.
pub fn cpu_for_a_sample(jdk: &Jdk) {
    const HERTZ: u32 = 9973;
    header(&["All CPU for a sample, µs", "jprof", "async-profiler", "jprof ÷ async-profiler"]);
    let sources = tempfile::tempdir().unwrap();
    for (name, program) in
        [("javac", jdk.javac_arguments(sources.path())), ("Spring Boot", "service.Service".into())]
    {
        let mut workload = Workload::start(
            jdk.command(&format!("{DEEP_FLIGHT} -Dwarmup=40000 Controlled {program}")),
        );
        let profilers = [Profiler::jprof("cpu", HERTZ), Profiler::peer("cpu", HERTZ)];
        let times = [2000, 2000].map(Duration::from_millis);
        let micros = compare(&mut workload, profilers, (7, times), |it, plain| {
            let added = it.inside + it.outside - it.work / plain.work * plain.inside;
            1e6 * added / (it.inside * f64::from(HERTZ))
        });
        let [ours, theirs] = columns(&micros);
        let ratio = Runs::from_iter(micros.iter().map(|[ours, theirs]| ours / theirs));
        println!("| {name} | {ours} | {theirs} | {ratio:.2} |");
    }
}

/// Its clients keep every core busy, so all that a profiler takes is taken from it.
pub fn service(jdk: &Jdk) {
    let folder = tempfile::tempdir().unwrap();
    let [own, peer] =
        ["own.jfr", "peer.jfr"].map(|it| folder.path().join(it).display().to_string());
    let (tracing, clients) = (tracing_agent(YEARS[2]), 2 * available_parallelism().unwrap().get());
    let arguments =
        format!("{tracing} -Dwarmup=60000 -Dclients={clients} Controlled service.Service");
    let mut workload = Workload::start(jdk.command(&arguments));
    let profilers = [
        Profiler::Jprof(format!("-e all -o {own}")),
        Profiler::Async(format!(
            "jfr,event=cpu,interval=10ms,wall=10ms,alloc=512k,lock=0,file={peer}"
        )),
        Profiler::Jfr("jfr-profile"),
    ];
    let times = [3000, 2000].map(Duration::from_millis);
    let [ours, theirs, flight] =
        columns(&compare(&mut workload, profilers, (7, times), Stint::percent_lost));
    header(&["Lost throughput, %", "jprof", "async-profiler", "JFR"]);
    println!("| Spring Boot, traced, with every event | {ours} | {theirs} | {flight} |");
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
        let turns = (15, [BRIEF_SETTLING, Duration::from_millis(400)]);
        let ours = Profiler::jprof(event, 99);
        if ["wall", "lock", "alloc"].contains(&event) {
            let both = [ours, Profiler::peer(event, 99)];
            let [ours, theirs] = columns(&compare(&mut workload, both, turns, Stint::percent_lost));
            println!("| {event} | {load} | {ours} | {theirs} |");
        } else {
            let [ours] = columns(&compare(&mut workload, [ours], turns, Stint::percent_lost));
            println!("| {event} | {load} | {ours} | no such event |");
        }
    }
}
