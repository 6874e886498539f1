//! Measures what the hooks on sockets add to a read and a write, by the kernel's own count of the time in
//! BPF programs.

use aya::{
    programs::loaded_programs,
    sys::{Stats, enable_stats},
};
use jprof_tests::{
    Jdk, Recording, jprof,
    services::{QUICK_PATH, Service, setups::TOMCAT_11},
};

use crate::figures::{header, rounds};

const REQUESTS: u32 = 5_000;
/// A kernel has one of the two programs for writes.
const PROGRAMS: [&[&str]; 2] = [&["sample_read"], &["sample_write", "sample_sendmsg"]];

/// Half of the calls are the server's, and half are those of its client, which is not profiled.
pub fn added_to_a_call(jdk: &Jdk) {
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let service = Service::start(jdk, &TOMCAT_11);
    let mut client = service.client();
    let _recording = Recording::start(jprof(&format!("-p {} -e wall", service.workload.pid())));
    let [read, write] = rounds(7, || {
        let before = PROGRAMS.map(nanos_and_runs);
        (0..REQUESTS).for_each(|_| drop(client.get(QUICK_PATH, None)));
        let after = PROGRAMS.map(nanos_and_runs);
        [0, 1].map(|it| (after[it].0 - before[it].0) / (after[it].1 - before[it].1) / 1e3)
    });
    header(&["µs that the hooks on sockets add", "To a read", "To a write"]);
    println!("| A quick request | {read:.2} | {write:.2} |");
}

fn nanos_and_runs(names: &[&str]) -> (f64, f64) {
    let mut programs = loaded_programs().flatten();
    let program = programs.find(|it| it.name_as_str().is_some_and(|name| names.contains(&name)));
    let program = program.expect("this kernel has no hooks on sockets");
    (program.run_time().as_nanos() as f64, program.run_count() as f64)
}
