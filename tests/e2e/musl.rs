//! Tests what is particular to a JVM on musl. `cargo xtask musl` also runs many other tests on one.

use std::fs;

use jprof_tests::{Frame, Jdk, Sample, Workload, jprof, output, record};

use crate::main_job::reaches_thread_run;

fn start(arguments: &str) -> Workload {
    let workload = Jdk::newest().start(arguments);
    let maps = fs::read_to_string(format!("/proc/{}/maps", workload.pid())).unwrap();
    assert!(maps.contains("linux-musl/libc.so") && !maps.contains("libc.so.6"), "{maps}");
    workload
}

#[test]
#[ignore = "for `cargo xtask musl`"]
fn every_thread_has_a_whole_stack_in_a_dump_and_in_a_recording() {
    let workload = start("Trickle");
    let dump = output(jprof(&format!("stack -p {} --mixed", workload.pid())));
    assert!(dump.contains("VMThread::run") && !dump.contains("[unknown"), "{dump}");

    let run = record(&workload, "-e wall -d 1");
    assert!(!run.summary.contains("jprof: "), "{}", run.summary);
    run.profile.expect(100.0, "are whole", |it| !it.has_part("[unknown"));
    let has_no_java = |it: &Sample| it.frames.iter().all(|frame| !frame.is_java());
    let native = run.profile.only(|it| has_no_java(it) && it.names() != ["[jprof]"]);
    native.expect(100.0, "begin in musl", |it| it.starts_natively());
    // The launcher's own thread is the only one that musl has not started.
    assert!(native.samples.iter().any(|it| it.has("JLI_Launch")), "{native}");
}

#[test]
#[ignore = "for `cargo xtask musl`"]
fn the_kernel_unwinds_through_the_allocator_to_its_caller() {
    let workload = start("NativeLeaks storm");
    let worker = record(&workload, "-d 2 -F 4999").profile.thread("worker");
    let is_in_musl = |it: &Frame| it.library.as_ref().is_some_and(|it| it.ends_with("/libc.so"));
    let in_musl = worker.only(|it| it.frames.iter().any(is_in_musl));
    assert!(in_musl.count() > worker.count() / 2, "{worker}");
    in_musl.expect(99.9, "are whole", |it| {
        reaches_thread_run(it) && it.has("Java_NativeLeaks_storm") && !it.has_part("[unknown")
    });
}
