//! Records real programs, and runs the tests in `tests/browser/` on their pages, in real browsers.

use std::{fs, process::Command};

use jprof_tests::{Browser, Jdk, LIBRARY_YEARS, Recording, Sandbox, Workload, jprof};

use crate::{main_job::DEBUG_NON_SAFEPOINTS, report::LOSSY_RECORDING};

const ORDERS: &str = include_str!("../traced/Orders.java");

/// Records `workloads` into the files in `outputs`, which are separated by spaces, until there are
/// `samples` samples. If `samples` is zero, `options` must end the recording.
fn record(sandbox: &Sandbox, workloads: &[Workload], options: &str, outputs: &str, samples: u64) {
    let pids = String::from_iter(workloads.iter().map(|it| format!("-p {} ", it.pid())));
    let outputs = outputs.split(' ').map(|name| format!(" -o {}", sandbox.path(name).display()));
    let mut recording = Recording::start(jprof(&(pids + options + &String::from_iter(outputs))));
    if samples == 0 {
        recording.finish();
    } else {
        recording.wait_for_samples(samples);
        recording.stop();
    }
}

fn expect_success(mut node: Command) {
    let result = node.output().unwrap();
    let report = String::from_utf8_lossy(&result.stdout);
    // Only the failed subtests are shown, so that they are not lost in a long log.
    let failures = report.split("# Subtest: ").filter(|test| test.contains("\nnot ok "));
    assert!(
        result.status.success() && report.contains("# fail 0") && report.contains("# skipped 0"),
        "{}{}",
        String::from_iter(failures),
        String::from_utf8_lossy(&result.stderr)
    );
}

fn try_in(browser: &Browser) {
    let (jdk, sandbox) = (Jdk::newest(), &Sandbox::create());
    let orders = Workload::start(
        jdk.with_libraries(LIBRARY_YEARS[2], "-Xmx128m -Dwarmup=1500 Orders 24 150"),
    );
    record(sandbox, &[orders], "-e all --context tenant -F 499 -d 5", "orders.jfr orders.html", 0);
    record(sandbox, &[jdk.start("-Xint Markup")], "-F 999", "markup.html", 300);
    record(sandbox, &[jdk.start("Trickle")], "-d 1ms -F 1", "idle.html", 0);
    for (file, work) in [("usual.jfr", 1), ("regressed.jfr", 6)] {
        record(
            sandbox,
            &[jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} Regressing {work}"))],
            "-F 1999",
            file,
            3000,
        );
    }
    sandbox.run("diff usual.jfr regressed.jfr -o diff.html");
    fs::copy(LOSSY_RECORDING, sandbox.path("lossy.jfr.gz")).unwrap();

    let mut node = browser.node(sandbox);
    let query_in_pay = ORDERS.lines().position(|line| line.contains("query(20)")).unwrap() + 1;
    node.env("JPROF_TEST_LINE", query_in_pay.to_string());
    node.args([
        "--test",
        "--test-reporter=tap",
        "numbers.test.js",
        "controls.test.js",
        "files.test.js",
    ]);
    expect_success(node);
}

#[test]
fn the_page_agrees_with_the_command_line_in_chromium() {
    try_in(&Browser::Chromium);
}

#[test]
fn the_page_agrees_with_the_command_line_in_firefox() {
    try_in(&Browser::Firefox);
}

#[test]
fn the_page_holds_100000_distinct_stacks() {
    let (jdk, sandbox) = (Jdk::newest(), &Sandbox::create());
    // The kernel lowers its limit on the frequency when sampling is slow.
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let options = format!("-F {}", limit.trim().parse::<usize>().unwrap().min(10_000));
    // This takes more than 100,000 samples, since one near the root of the calls has a short stack,
    // which other samples may share.
    record(
        sandbox,
        &[jdk.start("Wide"), jdk.start("Wide")],
        &options,
        "wide.html wide.collapsed",
        150_000,
    );
    let mut node = Browser::Chromium.node(sandbox);
    node.args(["--test", "--test-reporter=tap", "wide.test.js"]);
    expect_success(node);
}
