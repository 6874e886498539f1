//! What jprof's own process takes.

use std::{
    collections::HashMap,
    fs,
    thread::{available_parallelism, sleep},
    time::{Duration, Instant},
};

use jprof_tests::{
    Jdk, Recording, Workload, cpu_time, jprof,
    rig::{Agent, Cgroup, Receiver},
};
use nix::sys::signal::Signal;

use crate::{
    figures::{header, rounds},
    overhead::GAPS,
};

const RING_BUFFER: f64 = 27.0;

fn field(text: &str, name: &str) -> Option<f64> {
    text.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// `line` of its status, and all its BPF maps, in MB.
fn megabytes(pid: u32, line: &str) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .unwrap()
        .flat_map(|it| fs::read_to_string(it?.path()));
    let size = |map: &str| {
        // The status counts a ring buffer too, once for each of its two mappings.
        let is_ring = field(map, "map_type:")? == RING_BUFFER;
        Some(
            field(map, "memlock:")? - if is_ring { 2.0 * field(map, "max_entries:")? } else { 0.0 },
        )
    };
    let maps: HashMap<_, _> =
        descriptors.filter_map(|it| Some((field(&it, "map_id:")? as u32, size(&it)?))).collect();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    (1024.0 * field(&status, line).unwrap() + maps.values().sum::<f64>()) / 1e6
}

fn percent_of_a_core(pid: u32, time: Duration) -> f64 {
    let before = cpu_time(pid);
    sleep(time);
    100.0 * (cpu_time(pid) - before).div_duration_f64(time)
}

struct Usage {
    milliseconds_to_start: f64,
    percent_of_a_core: f64,
    megabytes: f64,
    peak_megabytes: f64,
    samples: f64,
    has_lost: bool,
}

fn record(workloads: &[&Workload], hertz: u32, seconds: u64) -> Usage {
    let pids: String = workloads.iter().map(|it| format!(" -p {}", it.pid())).collect();
    let began = Instant::now();
    let recording = Recording::start(jprof(&format!("-F {hertz}{pids}")));
    let (milliseconds_to_start, pid) = (1e3 * began.elapsed().as_secs_f64(), recording.pid());
    let percent_of_a_core = percent_of_a_core(pid, Duration::from_secs(seconds));
    let [megabytes, peak_megabytes] = ["VmRSS:", "VmHWM:"].map(|line| megabytes(pid, line));
    recording.signal(Signal::SIGINT);
    let run = recording.finish();
    let (samples, has_lost) = (run.profile.count() as f64, !run.summary.contains(" 0.0% lost"));
    Usage { milliseconds_to_start, percent_of_a_core, megabytes, peak_megabytes, samples, has_lost }
}

pub fn recording(jdk: &Jdk) {
    let sources = tempfile::tempdir().unwrap();
    let javac = jdk.javac_arguments(sources.path());
    let start = || Workload::start(jdk.command(&format!("-Dwarmup=0 {javac}")));
    let [cpu, memory, peak] = rounds(3, || {
        let usage = record(&[&start()], 99, 10);
        [usage.percent_of_a_core, usage.megabytes, usage.peak_megabytes]
    });
    let busy = Workload::start(jdk.command("-Dwarmup=1000 Split"));
    let [delay] = rounds(5, || [record(&[&busy], 99, 1).milliseconds_to_start]);
    drop(busy);
    let all: Vec<_> = (0..available_parallelism().unwrap().get()).map(|_| start()).collect();
    let flood = record(&Vec::from_iter(&all), 10_000, 10);

    header(&["One recording", "jprof"]);
    println!("| CPU at 99 Hz, javac's first 10 s, % of a core | {cpu:.2} |");
    println!(
        "| Resident memory and BPF maps then, MB | {memory:.0} |\n| Their peak, MB | {peak:.0} |"
    );
    println!("| From start to sampling, ms | {delay:.0} |");
    let lost = if flood.has_lost { "some" } else { "none" };
    println!("| Lost at 10,000 Hz, javac starting on every core | {lost} of {} |", flood.samples);
}

pub fn agent(jdk: &Jdk) {
    const JVMS: u32 = 50;
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let start = |index| cgroup.start(jdk, &format!("idle-{index}"), "-Xmx32m Crowd 0");
    let _workloads: Vec<_> = (0..JVMS).map(start).collect();
    let mut command = Agent::command(&cgroup, &format!("--pyroscope-url {}", receiver.url()));
    command.env_remove("JPROF_INTERVAL").env_remove("JPROF_FREQUENCY");
    let agent = Agent::start(command);
    agent.wait_for_jvms(JVMS);
    sleep(Duration::from_secs(20));
    let pid = agent.daemon.pid();
    let [cpu, memory] =
        rounds(3, || [percent_of_a_core(pid, Duration::from_secs(15)), megabytes(pid, "VmRSS:")]);
    header(&["The agent with 50 idle JVMs", "jprof"]);
    println!("| CPU, % of a core | {cpu:.2} |\n| Resident memory and BPF maps, MB | {memory:.0} |");
}

pub fn scale(jdk: &Jdk) {
    header(&["At 9,973 Hz", "Start, ms", "jprof's process, µs a sample", "Peak memory, MB"]);
    let sources = tempfile::tempdir().unwrap();
    let javac = format!("-Dwarmup=20000 {}", jdk.javac_arguments(sources.path()));
    let cases = [
        ("100 frames", format!("{GAPS} 100 1"), 4),
        ("1,000 frames", format!("{GAPS} 1000 1"), 4),
        ("1,000 threads", "Crowd 1000".into(), 4),
        ("10,000 threads", "Crowd 10000".into(), 4),
        ("1,000 methods", format!("{GAPS} 100 1000"), 4),
        ("10,000 methods", format!("{GAPS} 100 10000"), 4),
        ("javac, 4 s", javac.clone(), 4),
        ("javac, 40 s: the samples of over an hour at 99 Hz", javac, 40),
    ];
    for (name, program, seconds) in cases {
        let usage = record(&[&Workload::start(jdk.command(&program))], 9973, seconds);
        let micros = 1e4 * usage.percent_of_a_core * seconds as f64 / usage.samples;
        println!(
            "| {name} | {:.0} | {micros:.1} | {:.0} |",
            usage.milliseconds_to_start, usage.peak_megabytes
        );
    }
}
