//! Measures what the agent costs when it records every event of a traced service, whose clients keep
//! every core busy with short database requests.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    thread::{available_parallelism, sleep},
    time::{Duration, Instant},
};

use aya::{
    programs::loaded_programs,
    sys::{Stats, enable_stats},
};
use jprof_tests::{
    Jdk, cpu_time, descriptor_values,
    rig::Agent,
    services::{Service, setups::BOOT_4_AGENT},
};

use crate::figures::{Runs, header};

/// The JIT needs about this long to finish with a service that leaves it little CPU time.
const WARM_UP: Duration = Duration::from_secs(75);
/// The agent's files cover this time each, so every measurement pays for one.
const FILE_TIME: Duration = Duration::from_secs(60);
const ROUNDS: usize = 3;

pub fn under_full_load(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let service = Service::start(jdk, &BOOT_4_AGENT.with_flags("-XX:TieredStopAtLevel=4"));
    let folder = tempfile::tempdir().unwrap();
    let rounds = service.under_full_load(|requests| {
        sleep(WARM_UP);
        let agent = Agent::recording_all(&service.workload, folder.path());
        let pid = agent.daemon.pid();
        sleep(FILE_TIME / 3);
        let measure = |_| {
            let (began, before) = (Instant::now(), totals(pid, folder.path(), requests()));
            sleep(FILE_TIME);
            let (seconds, after) =
                (began.elapsed().as_secs_f64(), totals(pid, folder.path(), requests()));
            BTreeMap::from_iter(
                before.into_iter().map(|(name, it)| (name.clone(), (after[&name] - it) / seconds)),
            )
        };
        Vec::from_iter((0..ROUNDS).map(measure))
    });
    header(&["The agent with every event", "Figure"]);
    for name in rounds[0].keys() {
        println!("| {name} | {:.2} |", Runs::from_iter(rounds.iter().map(|it| it[name])));
    }
}

/// Returns running totals by the names of their rates. A total's growth in a second is that rate.
fn totals(pid: u32, folder: &Path, requests: u64) -> BTreeMap<String, f64> {
    let percent =
        |time: Duration| 100.0 * time.as_secs_f64() / available_parallelism().unwrap().get() as f64;
    let bytes: u64 =
        fs::read_dir(folder).unwrap().flatten().map(|it| it.metadata().unwrap().len()).sum();
    let mut totals = BTreeMap::from([
        ("Requests a second".into(), requests as f64),
        ("Disk, MB an hour".into(), bytes as f64 * 3600.0 / 1e6),
        ("% of all cores in the process".into(), percent(cpu_time(pid))),
    ]);
    let (own, mut all) = (descriptor_values(pid, "prog_id:"), cpu_time(pid));
    for program in loaded_programs().flatten().filter(|it| own.contains(&it.id().into())) {
        let name = program.name_as_str().unwrap();
        totals.insert(format!("% of all cores in `{name}`"), percent(program.run_time()));
        totals.insert(format!("Runs of `{name}` a second"), program.run_count() as f64);
        all += program.run_time();
    }
    totals.insert("% of all cores in all".into(), percent(all));
    totals
}
