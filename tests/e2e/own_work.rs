//! Tests how a profile shows the time that jprof's own BPF programs take from a JVM's threads.

use aya::sys::{Stats, enable_stats};
use jprof_tests::{Jdk, Recording, descriptor_values, jprof};

#[test]
fn the_time_of_jprofs_programs_is_shown_as_jprofs_and_not_as_the_applications() {
    let workload = Jdk::newest().start("DeepSleepers 20 600 10");
    let _counting = enable_stats(Stats::RunTime).unwrap();
    let mut recording =
        Recording::start(jprof(&format!("-p {} -e cpu,off-cpu -F 999", workload.pid())));
    recording.wait_for_samples(6000);
    let counted = descriptor_values(recording.pid(), "run_time_ns:").iter().sum::<u64>() as f64;
    let profile = recording.stop().profile;
    let own =
        profile.only(|it| it.names() == ["[jprof]"] && it.thread_name.starts_with("sleeper-"));
    println!("{} ns are jprof's, and the kernel has counted {counted}", own.weight());
    // The kernel's count also includes the timer's own program, which no tick can interrupt.
    assert!((0.6..1.4).contains(&(own.weight() / counted)), "{counted} ns:\n{profile}");
    let charged = profile.only(|it| it.weight != 0 && it.has_part("bpf_"));
    assert_eq!(charged.count(), 0, "{charged}");
}
