//! Tests CPU profiles, which are jprof's main job. These tests also run in guests, on older
//! kernels.

use std::{thread::sleep, time::Duration};

use jprof_tests::{
    Jdk, Planted, Profile, Recording, Sample, jprof, record, record_samples, rig::slowdown,
    stolen_seconds,
};

pub const DEBUG_NON_SAFEPOINTS: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
/// The arguments that run `Split` with exact inlining. Without these flags, its inlined methods are
/// only approximate.
pub const SPLIT: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Split";
/// Gives `Split.work` a physical frame, so that finding it does not depend on the compiler's debug
/// information.
pub const DONT_INLINE_WORK: &str = "-XX:CompileCommand=dontinline,Split::work";
pub const SPLIT_THREAD: &str = "split-worker-with-a-long-name";

/// Returns the number of the line in Split.java whose comment is `@` and then `mark`.
pub fn split_line(mark: &str) -> i64 {
    let mut lines = include_str!("../java/Split.java").lines();
    lines.position(|line| line.ends_with(&format!("// @{mark}"))).unwrap() as i64 + 1
}

pub fn reaches_thread_run(sample: &Sample) -> bool {
    sample.root() == "java.lang.Thread.run"
}

/// The shares of the three callers in `Split`. The drift is for calls and stores, which take the
/// same time in each caller whatever the length of its loop.
pub const SPLIT_SHARES: [(&str, Planted); 3] = [
    ("Split.sixty", Planted { share: 60.0, drift: 0.5, resolution: 3.0 }),
    ("Split.thirty", Planted { share: 30.0, drift: 0.5, resolution: 3.0 }),
    ("Split.ten", Planted { share: 10.0, drift: 0.5, resolution: 3.0 }),
];

/// Returns how many samples `expect_split` needs, with a margin for those of the JVM's own threads.
pub fn samples_for_split() -> u64 {
    SPLIT_SHARES[0].1.samples_needed() * 9 / 8
}

pub fn expect_split(profile: &Profile) {
    let worker = profile.thread(SPLIT_THREAD);
    worker.expect(99.0, "reach the root", reaches_thread_run);
    for (caller, planted) in SPLIT_SHARES {
        planted.expect(worker.percent(|sample| sample.has(caller)), worker.count(), &worker);
    }
}

#[test]
fn a_known_split_comes_out_with_its_inlining_and_lines() {
    Jdk::each_in_parallel(|jdk| {
        let workload = jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} -Dwarmup=1500 Split"));
        let mut recording = Recording::start(jprof(&format!("-p {} -F 1499", workload.pid())));
        let with_rules = recording.wait_for_rules();
        let end = recording.wait_for_samples(with_rules.samples + samples_for_split());
        assert!(end.kernel_share_since(with_rules) > 0.9, "{with_rules:?}, and then {end:?}");
        let run = recording.stop();
        expect_split(&run.profile);
        assert!(!run.summary.contains("approximate"), "{}", run.summary);

        let inside = run.profile.only(|sample| sample.has("Split.scramble"));
        assert!(inside.count() > run.profile.thread(SPLIT_THREAD).count() / 2, "{}", run.profile);
        inside.expect(95.0, "show scramble as inlined", |sample| {
            sample.frames.iter().any(|frame| frame.name == "Split.scramble" && frame.is_inlined)
        });
        inside.expect(100.0, "have the right callers and lines", |sample| {
            let own = sample.frames.iter().filter(|frame| frame.name.starts_with("Split."));
            let frames: Vec<_> =
                own.map(|frame| (&frame.name[6..], &*frame.file, frame.line)).collect();
            let caller = frames[1].0;
            let marks = [
                format!("round-{caller}"),
                format!("{caller}-work"),
                "work-scramble".into(),
                "scramble".into(),
            ];
            let expected = ["round", caller, "work", "scramble"].into_iter().zip(marks);
            frames
                == expected
                    .map(|(name, mark)| (name, "Split.java", split_line(&mark)))
                    .collect::<Vec<_>>()
        });
    });
}

#[test]
fn without_debug_non_safepoints_physical_frames_are_right_and_the_summary_warns() {
    Jdk::each_in_parallel(|jdk| {
        let callers = ["sixty", "thirty", "ten"]
            .map(|it| format!("-XX:CompileCommand=dontinline,Split::{it}"));
        let workload = jdk.start(&format!("{} -Dwarmup=1500 Split", callers.join(" ")));
        let run = record_samples(&workload, "-F 2999", samples_for_split());
        expect_split(&run.profile);
        assert!(
            run.summary.contains("top frame's inlining and line are approximate"),
            "{}",
            run.summary
        );
    });
}

fn expect_cycle(profile: &Profile, depth: usize) {
    let cycle = ["Deep.a", "Deep.b", "Deep.c"].into_iter().cycle().take(depth);
    let expected: Vec<&str> =
        ["Deep$1.run"].into_iter().chain(cycle).chain(["Deep.spin"]).collect();
    let worker = profile.thread("deep");
    worker.expect(99.0, "reach the root", reaches_thread_run);
    worker.expect(50.0, "are at the bottom", |sample| sample.has("Deep.spin"));
    worker.only(|sample| sample.has("Deep.spin")).expect(
        100.0,
        "match frame for frame",
        |sample| reaches_thread_run(sample) && sample.java_names().ends_with(&expected),
    );
}

#[test]
fn a_deep_cycle_comes_out_frame_for_frame() {
    // A guest takes as many samples, but at a pace at which its jprof can read such deep stacks.
    let options = format!("-d {}ms -F {}", 1500 * slowdown(), 199 / slowdown());
    Jdk::each_in_parallel(|jdk| {
        for mode in ["-XX:CompileCommand=dontinline,Deep::spin -Dwarmup=1500", "-Xint"] {
            let workload = jdk.start(&format!("{mode} Deep 1500"));
            expect_cycle(&record(&workload, &options).profile, 1500);
        }
    });
}

#[test]
fn threads_in_the_kernel_have_their_java_stack_and_kernel_names() {
    for jdk in Jdk::long_term() {
        let workload = jdk.start("SystemCalls");
        let reader = record(&workload, "-d 1 -F 499").profile.thread("reader");
        reader.expect(99.0, "reach the root", reaches_thread_run);
        reader.expect(50.0, "go from Java through libjava into the kernel", |sample| {
            sample.has_in_order(&[
                "SystemCalls.read",
                "FileInputStream.readBytes",
                "readBytes",
                if cfg!(target_arch = "aarch64") { "el0_svc" } else { "entry_SYSCALL_64" },
                "vfs_read",
            ])
        });
    }
}

pub fn expect_count_matches_cpu_time(
    jdk: &Jdk,
    arguments: &str,
    frequency: u32,
    time: Duration,
) -> Profile {
    let workload = jdk.start(arguments);
    let recording = Recording::start(jprof(&format!("-p {} -F {frequency}", workload.pid())));
    let before = (workload.cpu_time(), stolen_seconds());
    sleep(time);
    let used = (workload.cpu_time() - before.0).as_secs_f64();
    let stolen = stolen_seconds() - before.1;
    let profile = recording.stop().profile;
    let counted = profile.count() as f64 / f64::from(frequency);
    let weighed = profile.samples.iter().map(|sample| sample.weight).sum::<u64>() as f64 / 1e9;
    println!(
        "{frequency} Hz: {counted:.3} s in samples, {used:.3} s of CPU time, {stolen:.2} s stolen"
    );
    // Ticks come at fixed times on a CPU that is always busy, so the count has no sampling error. In
    // stolen time the sampling timers keep running, but a thread's CPU time does not.
    assert!((0.95 * used..=1.05 * (used + stolen)).contains(&counted));
    assert!((weighed / counted - 1.0).abs() <= 0.001, "the weights add up to {weighed} s");
    profile
}

#[test]
fn the_sample_count_matches_cpu_time() {
    for jdk in Jdk::long_term() {
        expect_count_matches_cpu_time(&jdk, "Split", 99, Duration::from_secs(3));
    }
}
