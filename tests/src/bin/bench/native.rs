//! Measures the time that the probes on native memory add to each call.

use jprof_tests::{Jdk, Recording, jprof};

use crate::figures::{header, rounds};

pub fn added_to_a_call(jdk: &Jdk) {
    header(&[
        "µs for a `calloc` and its `free`",
        "Alone",
        "`native-alloc` adds",
        "`native-leak` adds",
    ]);
    for (name, preloaded) in
        [("glibc", ""), ("jemalloc", "libjemalloc.so.2"), ("tcmalloc", "libtcmalloc_minimal.so.4")]
    {
        let mut command = jdk.command("NativeLeaks timed");
        command.env("LD_PRELOAD", preloaded);
        let mut workload = jprof_tests::Workload::start(command);
        let [alone, alloc, leak] = rounds(5, || {
            let [alone, alloc, leak] = [None, Some("alloc"), Some("leak")].map(|event| {
                // The interval is so large that stack walks add almost nothing.
                let start =
                    |event| format!("-p {} -e native-{event} --alloc-interval 1g", workload.pid());
                let recording = event.map(|event| Recording::start(jprof(&start(event))));
                workload.send_line();
                let nanos: f64 = workload.wait_for("nanos ").parse().unwrap();
                recording.map(Recording::stop);
                nanos / 1000.0
            });
            [alone, alloc - alone, leak - alone]
        });
        println!("| {name} | {alone:.2} | {alloc:.2} | {leak:.2} |");
    }
}
