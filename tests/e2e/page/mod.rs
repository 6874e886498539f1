//! Records real programs, and runs the tests in `tests/browser/` on their pages, in real browsers.

mod incidents;

use std::fs;

use jprof_tests::{Browser, Jdk, LIBRARY_YEARS, Recording, Sandbox, Workload, jprof};

use crate::{main_job::DEBUG_NON_SAFEPOINTS, report::LOSSY_RECORDING};

const ORDERS: &str = include_str!("../../traced/Orders.java");
/// These scripts compare the page's figures and culprits with those of the command line.
const FIGURES: [&str; 2] = ["numbers", "incidents"];
const HANDLING: [&str; 3] = ["navigation", "controls", "files"];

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

/// Makes the recordings once, and runs the scripts of some areas on them in each browser.
fn try_in(runs: &[(Browser, &[&str])]) {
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

    let supplier = incidents::record(&jdk, sandbox);
    // This has more requests than a page lists, and begins a while after the last recording has ended.
    let rush = jdk.with_libraries(LIBRARY_YEARS[2], "-Dwork=100000 -Dwarmup=500 Orders 120 700");
    record(sandbox, &[Workload::start(rush)], "-e all -d 2500ms", "rush.jfr", 0);

    let query_in_pay = ORDERS.lines().position(|line| line.contains("query(20)")).unwrap() + 1;
    let settings = [("JPROF_TEST_LINE", query_in_pay.to_string()), ("JPROF_TEST_PEER", supplier)];
    for (browser, areas) in runs {
        browser.expect_passing(sandbox, areas, &settings);
    }
}

#[test]
fn the_page_agrees_with_the_command_line_in_chromium() {
    try_in(&[(Browser::Chromium, &FIGURES)]);
}

#[test]
fn the_pages_controls_work_in_chromium_and_all_of_it_in_firefox() {
    let all = [FIGURES.as_slice(), &HANDLING].concat();
    try_in(&[(Browser::Chromium, &HANDLING), (Browser::Firefox, &all)]);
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
    Browser::Chromium.expect_passing(sandbox, &["wide"], &[]);
}

#[test]
fn the_page_holds_more_than_its_limits_in_chromium_and_firefox() {
    let (jdk, sandbox) = (Jdk::newest(), &Sandbox::create());
    let orders = jdk.with_libraries(LIBRARY_YEARS[2], "-Xmx256m -Dwork=400000 Orders 200 2000");
    record(sandbox, &[Workload::start(orders)], "-e all -F 4999 -d 90s", "large.jfr large.html", 0);
    for browser in [Browser::Chromium, Browser::Firefox] {
        browser.expect_passing(sandbox, &["large"], &[]);
    }
}
