//! Measures what the agent costs when it records every event of a traced service, whose clients keep
//! every core busy with short database requests.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    thread::{available_parallelism, sleep},
    time::{Duration, Instant},
};

use aya::sys::{Stats, enable_stats};
use jprof_tests::{
    Jdk, cpu_time,
    rig::{Agent, span_sink},
    services::{Service, setups::BOOT_4_AGENT},
};

use crate::{
    day,
    figures::{Runs, header, rounds},
    footprint::{bpf_time, folder_megabytes, programs_of},
    profilers::Profiler,
};

/// The JIT needs about this long to finish with a service that leaves it little CPU time.
const WARM_UP: Duration = Duration::from_secs(75);
/// The agent's files cover this time each, so every measurement pays for one.
pub const FILE_TIME: Duration = Duration::from_secs(60);
const ROUNDS: usize = 3;

pub fn under_full_load(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let service = Service::start(jdk, &BOOT_4_AGENT.with_flags("-XX:TieredStopAtLevel=4"));
    let load = service.full_load();
    sleep(WARM_UP);
    let (url, _exports) = span_sink(0);
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [plain, traced] =
        [(&folders[0], String::new()), (&folders[1], format!("--traces-url {url}"))].map(
            |(folder, options)| {
                let agent = Agent::recording(
                    &service.workload,
                    folder.path(),
                    &format!("-e all {options}"),
                );
                agent.wait_for_jvms(1);
                sleep(FILE_TIME / 3);
                Vec::from_iter(
                    (0..ROUNDS).map(|_| rates(|| totals(&agent, folder.path(), load.answered()))),
                )
            },
        );
    drop(load);
    header(&["The agent with every event", "Without traces", "With traces"]);
    for name in plain[0].keys() {
        let [plain, traced] =
            [&plain, &traced].map(|rounds| Runs::from_iter(rounds.iter().map(|it| it[name])));
        println!("| {name} | {plain:.2} | {traced:.2} |");
    }
    day::report_on_an_hour(folders[0].path());
}

/// Returns how much each total grows in a second, over the time of one file.
fn rates(totals: impl Fn() -> BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    let (began, before) = (Instant::now(), totals());
    sleep(FILE_TIME);
    let (seconds, after) = (began.elapsed().as_secs_f64(), totals());
    before.into_iter().map(|(name, it)| (name.clone(), (after[&name] - it) / seconds)).collect()
}

/// Measures the CPU time of the whole machine for each request, which includes all that the kernel's
/// count of jprof's own time leaves out.
pub fn beside_peers(jdk: &Jdk) {
    const PAIRS: usize = 9;
    /// These take about as long as one of jprof's rounds, so each measurement pays for one.
    const REQUESTS: u64 = 50_000;
    /// Starting JFR discards compiled code, and jprof reads symbol tables in its first round. Neither
    /// is a cost of a recording that is left on.
    const START: Duration = Duration::from_secs(15);
    let mut service = Service::controlled(jdk, &BOOT_4_AGENT.with_flags("-XX:TieredStopAtLevel=4"));
    let (folder, load) = (tempfile::tempdir().unwrap(), service.full_load());
    sleep(WARM_UP);
    let mut measure = |profiler: &Profiler| {
        profiler.during(&mut service.workload, START, |_, _| {
            let (first, before) = (load.answered(), busy_ticks());
            while load.answered() < first + REQUESTS {
                sleep(Duration::from_millis(20));
            }
            (busy_ticks() - before) / (load.answered() - first) as f64
        })
    };
    let file = folder.path().join("peer.jfr").display().to_string();
    let like_events = "event=cpu,interval=52ms,wall=52ms,alloc=512k,lock=10ms";
    let peer = Profiler::Async(format!("jfr,{like_events},file={file}"));
    let profilers = [Profiler::Agent, peer, Profiler::Jfr("jfr-profile")];
    let [ours, theirs, flight] = rounds(PAIRS, || {
        profilers.each_ref().map(|it| 100.0 * (measure(it) / measure(&Profiler::None) - 1.0))
    });
    header(&["CPU time added to a request, %", "jprof", "async-profiler", "JFR"]);
    println!("| Spring Boot, traced, with every event | {ours} | {theirs} | {flight} |");
}

/// Returns the time that all CPUs have spent neither idle nor with the hypervisor, in its own unit.
fn busy_ticks() -> f64 {
    let text = fs::read_to_string("/proc/stat").unwrap();
    let field = |index| text.split_whitespace().nth(index).unwrap().parse::<f64>().unwrap();
    // The fields are user, nice, system, idle, iowait, irq and softirq.
    [1, 2, 3, 6, 7].map(field).iter().sum()
}

/// Returns running totals by the names of their rates. A total's growth in a second is that rate.
fn totals(agent: &Agent, folder: &Path, requests: u64) -> BTreeMap<String, f64> {
    let (pid, detached) = (agent.daemon.pid(), agent.metric("jprof_hooks_detached_seconds_total"));
    let percent =
        |time: Duration| 100.0 * time.as_secs_f64() / available_parallelism().unwrap().get() as f64;
    let mut totals = BTreeMap::from([
        ("Requests a second".into(), requests as f64),
        ("Disk, MB an hour".into(), folder_megabytes(folder) * 3600.0),
        ("% of the time with hooks detached".into(), 100.0 * detached),
        ("% of all cores in the process".into(), percent(cpu_time(pid))),
    ]);
    for program in programs_of(pid) {
        let name = program.name_as_str().unwrap();
        totals.insert(format!("% of all cores in `{name}`"), percent(program.run_time()));
        totals.insert(format!("Runs of `{name}` a second"), program.run_count() as f64);
    }
    totals.insert("% of all cores in all".into(), percent(cpu_time(pid) + bpf_time(pid)));
    totals
}
