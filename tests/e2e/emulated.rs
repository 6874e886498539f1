//! Runs the hard workloads in an emulated guest, with the extra time that they need there.

use jprof_tests::{Jdk, Recording, cases, jprof, record, rig::slowdown};

use crate::{
    main_job::reaches_thread_run,
    virtual_threads::{VIRTUAL, expect_all_frames_after},
};

#[test]
#[ignore = "for `cargo xtask vm`"]
fn every_hard_case_gives_whole_stacks_that_match_the_bytecode() {
    let (jdk, mut failures) = (Jdk::newest(), String::new());
    let mut check = jdk.bytecode_check();
    let plain = cases::on(&jdk).map(|case| (case.name, case.arguments.to_owned()));
    let barriers = [("ZGC", "-XX:+UseZGC"), ("Shenandoah", "-XX:+UseShenandoahGC")]
        .map(|(name, flag)| (name, format!("{flag} -Xmx256m Hard Hard$Barriers")));
    let first_tier = [("barriers, C1", "Hard$Barriers"), ("intrinsics, C1", "Hard$Intrinsics")]
        .map(|(name, class)| (name, format!("-XX:TieredStopAtLevel=1 -Xmx256m Hard {class}")));
    let usual = plain.chain(first_tier).map(|case| (case, 1));
    for ((name, arguments), times) in usual.chain(barriers.map(|case| (case, slowdown()))) {
        // At a higher frequency, stack copies fill the ring buffer while the emulated jprof is
        // still working out unwind rules. A concurrent collector also takes the other CPU.
        let options = format!("-d {} -F {}", 7 * times, 199 / times);
        let run = record(&jdk.start(&format!("-Dwarmup=3000 {arguments}")), &options);
        let worker = run.profile.thread("worker");
        let (whole, impossible) = (worker.percent(reaches_thread_run), check.impossible(&worker));
        println!(
            "{name}: {whole:.2}% of {} whole, {} impossible",
            worker.count(),
            impossible.count()
        );
        if whole < 99.0 || whole.is_nan() || impossible.count() * 200 > worker.count() {
            // The summary tells whether jprof had fallen behind, and had to leave guesses unchecked.
            let cut = worker.only(|it| !reaches_thread_run(it));
            failures += &format!("{name}:\n{cut}{impossible}{}", run.summary);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
#[ignore = "for `cargo xtask vm`"]
fn a_compiled_virtual_thread_has_its_frozen_frames() {
    let jdk = Jdk::since(21).remove(0);
    let zgc = if jdk.version < 24 { "-XX:+UseZGC -XX:+ZGenerational" } else { "-XX:+UseZGC" };
    for collector in ["-XX:+UseG1GC", zgc] {
        let workload = jdk.start(&format!("{collector} {}", VIRTUAL.replace("=700", "=6000")));
        let mut recording = Recording::start(jprof(&format!("-p {} -F 199", workload.pid())));
        let with_rules = recording.wait_for_rules();
        // The spinning thread needs ten samples for each that came before the rules. Under emulation the
        // other threads can take four in five of all samples.
        recording.wait_for_samples(3000 + 50 * with_rules.walked_again);
        expect_all_frames_after(with_rules.walked_again, &recording.stop().profile);
    }
}
