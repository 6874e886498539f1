//! Tests that every thread is sampled, under its own name.

use std::time::Duration;

use jprof_tests::{Jdk, record};

use crate::main_job::{SPLIT, SPLIT_THREAD, expect_count_matches_cpu_time};

#[test]
fn the_count_matches_cpu_time_at_3000_hz() {
    for jdk in Jdk::long_term() {
        expect_count_matches_cpu_time(&jdk, "Split", 3000, Duration::from_secs(1));
    }
}

#[test]
fn threads_that_live_for_a_millisecond_are_counted_and_named() {
    for jdk in Jdk::long_term() {
        for (frequency, seconds) in [(99, 5), (3000, 1)] {
            let profile = expect_count_matches_cpu_time(
                &jdk,
                "ShortThreads",
                frequency,
                Duration::from_secs(seconds),
            );
            profile.expect(99.0, "are whole", |sample| !sample.is_cut());
            profile.only(|sample| sample.has("ShortThreads.live")).expect(
                100.0,
                "have the full name",
                |sample| sample.thread_name.starts_with("a-short-lived-thread-"),
            );
        }
    }
}

#[test]
fn the_vms_own_threads_have_their_names_and_whole_stacks() {
    for jdk in Jdk::long_term() {
        let collecting =
            jdk.start("-XX:+UseG1GC -XX:ParallelGCThreads=2 -Xmx128m Hard Hard$Barriers");
        let profile = record(&collecting, "-d 1 -F 1999").profile;
        profile
            .only(|sample| {
                sample.has_part("G1ParScanThreadState::") && sample.has_part("Task::work")
            })
            .expect(99.0, "are a collector's, from its start", |sample| {
                sample.thread_name.contains("GC Thread") && sample.starts_natively()
            });

        let compiling = jdk.start("Hard Hard$Loading");
        let profile = record(&compiling, "-d 1 -F 1999").profile;
        profile.only(|sample| sample.has("CompileBroker::compiler_thread_loop")).expect(
            99.0,
            "are a compiler's, from its start",
            |sample| sample.thread_name.contains(" CompilerThread") && sample.starts_natively(),
        );
    }
}

#[test]
fn names_are_read_whatever_the_shape_of_objects() {
    for jdk in Jdk::long_term() {
        let mut shapes = vec![
            "-XX:-UseCompressedOops",
            "-XX:-UseCompressedOops -XX:-UseCompressedClassPointers -Xshare:off",
            "-Xmx31g",
        ];
        shapes.extend((jdk.version >= 11).then_some("-XX:-CompactStrings"));
        shapes.extend((jdk.version >= 25).then_some("-XX:+UseCompactObjectHeaders"));
        for shape in shapes {
            let workload = jdk.start(&format!("{shape} -Dwarmup=100 -DtellThread=true {SPLIT}"));
            let profile = record(&workload, "-d 200ms").profile;
            profile.only(|sample| sample.has("Split.round")).expect(
                100.0,
                "have their thread",
                |sample| {
                    (&*sample.thread_name, sample.thread_id) == (SPLIT_THREAD, workload.worker_id())
                },
            );
        }
    }
}
