//! Records real programs, and has `tests/browser/` try their flame graphs in Chromium.

use std::{fs, process::Command};

use jprof_tests::{Jdk, jprof, output};

use crate::main_job::{SPLIT, split_line};

const DISTINCT_STACKS: usize = 100_000;

#[test]
fn the_page_works_in_a_browser() {
    let (jdk, folder) = (Jdk::newest(), tempfile::tempdir().unwrap());
    let record = |name: &str, copies: usize, program: &str, options: &str| {
        let workloads: Vec<_> = (0..copies).map(|_| jdk.start(program)).collect();
        let pids: String = workloads.iter().map(|it| format!("-p {} ", it.pid())).collect();
        let mut command = jprof(&format!("{pids} {options} -o {name}.html -o {name}.collapsed"));
        command.current_dir(&folder);
        output(command);
        fs::read_to_string(folder.path().join(format!("{name}.collapsed"))).unwrap().lines().count()
    };
    record("split", 1, &format!("-Dwarmup=1000 {SPLIT}"), "-d 1 -F 1999");
    record("markup", 1, "-Xint Markup", "-d 300ms -F 999");
    record("idle", 1, "Trickle", "-d 1ms -F 1");
    // The kernel lowers its limit on the frequency when sampling is slow.
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let frequency = limit.trim().parse::<usize>().unwrap().min(10_000);
    let mut seconds = (0..).map(|doublings| (DISTINCT_STACKS * 4 / 5 / frequency) << doublings);
    let is_enough = |seconds| {
        record("wide", 2, "Wide", &format!("-d {seconds} -F {frequency}")) >= DISTINCT_STACKS
    };
    assert!(seconds.by_ref().take(3).any(is_enough));

    let mut browser = Command::new("node");
    browser.args(["--test", concat!(env!("CARGO_MANIFEST_DIR"), "/browser/flame-graph.test.js")]);
    browser.env("JPROF_TEST_PAGES", folder.path());
    let result =
        browser.env("JPROF_TEST_LINE", split_line("round-sixty").to_string()).output().unwrap();
    println!("{}", String::from_utf8_lossy(&result.stdout));
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
}
