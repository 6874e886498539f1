//! Records real programs, and has `tests/browser/` try their flame graphs in Chromium.

use std::{fs, process::Command};

use jprof_tests::{Jdk, Recording, jprof, output};
use nix::sys::signal::Signal;

use crate::main_job::{EXACT, SPLIT, split_line};

const DISTINCT_STACKS: usize = 100_000;

#[test]
fn the_page_works_in_a_browser() {
    let (jdk, folder) = (Jdk::newest(), tempfile::tempdir().unwrap());
    let record = |name: &str, copies: usize, program: &str, options: &str, samples: u64| {
        let workloads: Vec<_> = (0..copies).map(|_| jdk.start(program)).collect();
        let pids: String = workloads.iter().map(|it| format!("-p {} ", it.pid())).collect();
        let mut command = jprof(&format!("{pids} {options} -o {name}.html -o {name}.collapsed"));
        command.current_dir(&folder);
        let mut recording = Recording::start(command);
        if samples > 0 {
            recording.wait_for_samples(samples);
            recording.signal(Signal::SIGINT);
        }
        recording.wait();
        fs::read_to_string(folder.path().join(format!("{name}.collapsed"))).unwrap().lines().count()
    };
    record("split", 1, &format!("-Dwarmup=1000 {SPLIT}"), "-F 1999", 2000);
    record("markup", 1, "-Xint Markup", "-F 999", 300);
    record("idle", 1, "Trickle", "-d 1ms -F 1", 0);
    // The kernel lowers its limit on the frequency when sampling is slow.
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let frequency = limit.trim().parse::<usize>().unwrap().min(10_000);
    // A sample on the way down or up has a short path, which another may share.
    let stacks =
        record("wide", 2, "Wide", &format!("-F {frequency}"), DISTINCT_STACKS as u64 * 3 / 2);
    assert!(stacks >= DISTINCT_STACKS, "only {stacks} distinct stacks");

    record("regressed", 1, &format!("{EXACT} Regressing 6"), "-F 1999", 1000);
    record("usual", 1, &format!("{EXACT} Regressing 1"), "-F 1999", 1000);
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/version-1/agent");
    for arguments in [
        "diff usual.collapsed regressed.collapsed -o diff.html",
        &format!("report {stored} -o events.html"),
    ] {
        let mut command = jprof(arguments);
        command.current_dir(&folder);
        output(command);
    }

    let mut browser = Command::new("node");
    browser.args(["--test", concat!(env!("CARGO_MANIFEST_DIR"), "/browser/flame-graph.test.js")]);
    browser.env("JPROF_TEST_PAGES", folder.path());
    let result =
        browser.env("JPROF_TEST_LINE", split_line("round-sixty").to_string()).output().unwrap();
    println!("{}", String::from_utf8_lossy(&result.stdout));
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
}
