//! Measures how fast the page is for a long recording of a busy service.

use jprof_tests::{Browser, Jdk, LIBRARY_YEARS, Recording, Sandbox, Workload, jprof};

use crate::figures::header;

pub fn ten_minutes(jdk: &Jdk) {
    let sandbox = Sandbox::create();
    let orders = Workload::start(
        jdk.with_libraries(LIBRARY_YEARS[2], "-Xmx256m -Dwork=200000 Orders 200 2000"),
    );
    let page = sandbox.path("busy.html");
    let arguments =
        format!("-p {} -e all --context tenant -d 10m -o {}", orders.pid(), page.display());
    let summary = Recording::start(jprof(&arguments)).finish().summary;
    drop(orders);
    println!();
    let overview =
        summary.lines().filter(|line| line.starts_with("==") || line.starts_with("Stacks"));
    overview.for_each(|line| println!("{line}"));
    header(&[
        &format!("A page of {:.1} MB, in Chromium", page.metadata().unwrap().len() as f64 / 1e6),
        "ms",
    ]);
    assert!(Browser::Chromium.node(&sandbox).arg("benchmark.js").status().unwrap().success());
}
