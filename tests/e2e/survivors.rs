//! Tests `--event survivor`.

use std::fs;

use jprof_tests::{Finished, Jdk, Recording, Sandbox, Workload, in_parallel, jprof};

use crate::bad_input::expect_refusal;

pub const COLLECTORS: [&str; 3] = ["-XX:+UseG1GC", "-XX:+UseParallelGC", "-XX:+UseSerialGC"];
/// With TLABs this small, a leak of 130 MB has 2,000 samples, so its size is known to within 10%.
const SMALL_TLABS: &str = "-XX:TLABSize=64k -XX:-ResizeTLAB";

/// Records while the workload leaks once. Also returns the bytes that the workload has kept.
fn record_leak(workload: &mut Workload, options: &str) -> (Finished, f64) {
    let recording =
        Recording::start(jprof(&format!("-p {} -e survivor {options}", workload.pid())));
    workload.send_line();
    let kept = workload.wait_for("kept ").parse().unwrap();
    (recording.stop(), kept)
}

fn expect_leak(jdk: &Jdk, arguments: &str, options: &str) {
    let (Finished { profile, summary, .. }, kept) = record_leak(&mut jdk.start(arguments), options);
    let is_leak = |it: &jprof_tests::Sample| {
        it.names().ends_with(&["Leaking.leak", "byte[]"]) && it.root() == "Leaking.main"
    };
    let (share, found) =
        (profile.percent_of_weight(is_leak), profile.only(is_leak).weight() / kept);
    println!("{jdk} {arguments}: {share:.1}% of the profile, and {found:.3} of the truth");
    assert!(share >= 80.0 && (found - 1.0).abs() <= 0.15, "{summary}");
    assert!(summary.contains("survival, not reachability"), "{summary}");
}

pub fn expect_small_leak(jdk: &Jdk, flags: &str) {
    expect_leak(
        jdk,
        &format!("{flags} -Xms512m -Xmx512m -Xmn48m {SMALL_TLABS} Leaking 1024"),
        "--alloc-interval 64k",
    );
}

#[test]
fn a_leak_of_a_thirtieth_of_all_allocations_is_most_of_the_profile() {
    Jdk::each_in_parallel(|jdk| expect_small_leak(jdk, COLLECTORS[0]));
}

#[test]
fn a_leak_is_found_under_each_collector_and_with_compact_headers() {
    for collector in &COLLECTORS[1..] {
        Jdk::each_in_parallel(|jdk| expect_small_leak(jdk, collector));
    }
    for jdk in Jdk::since(25) {
        in_parallel(COLLECTORS, |it| {
            expect_small_leak(&jdk, &format!("{it} -XX:+UseCompactObjectHeaders"))
        });
    }
}

#[test]
fn a_leak_of_humongous_objects_is_found_on_each_jdk() {
    let heap =
        "-XX:+UseG1GC -XX:G1HeapRegionSize=1m -Xms1g -Xmx1g -XX:InitiatingHeapOccupancyPercent=10";
    Jdk::each_in_parallel(|jdk| {
        expect_leak(jdk, &format!("{heap} -Drecent=1 -Dtotal=9000000000 Leaking 800000"), "")
    });
}

#[test]
fn what_a_failed_evacuation_or_a_full_collection_hides_is_counted_and_not_guessed() {
    in_parallel(COLLECTORS, |collector| {
        // G1 can give all of its young regions to the old generation, so it takes more to fill its
        // heap.
        let limit = if collector.contains("G1") { 116_000_000 } else { 100_000_000 };
        let heap = format!("-Xms128m -Xmx128m -Xmn48m -Dlimit={limit} -Xlog:gc*:file=gc.log");
        let mut workload = Jdk::newest().start(&format!("{collector} {heap} Leaking 1024"));
        let (Finished { profile, summary, .. }, _) = record_leak(&mut workload, "");
        let log = fs::read_to_string(workload.folder().join("gc.log")).unwrap();
        assert!(log.contains("Pause Full") || log.contains("Evacuation Failure"), "{collector}");
        assert!(summary.contains("could not be followed"), "{collector}: {summary}");
        profile.expect_weight(0.0..=2.0, |it| it.has("Leaking.churn"));
    });
}

#[test]
fn zgc_and_shenandoah_are_refused() {
    for (flag, name) in [("-XX:+UseZGC", "ZGC"), ("-XX:+UseShenandoahGC", "Shenandoah")] {
        let workload = Jdk::newest().start(&format!("{flag} -Xmx64m Trickle"));
        expect_refusal(
            jprof(&format!("-p {} -e survivor -d 1", workload.pid())),
            1,
            &[name, "G1, Parallel and Serial"],
        );
    }
}

#[test]
fn survivors_are_followed_on_any_kernel_and_kept_in_each_format() {
    let (sandbox, heap) =
        (Sandbox::create(), "-XX:+UseSerialGC -Xmx128m -Xmn8m -Dtotal=200000000 -Drecent=30");
    let mut workload = Jdk::newest().start(&format!("{heap} {SMALL_TLABS} Leaking 1024"));
    let options = format!("--alloc-interval 64k -o {}", sandbox.path("app.jfr").display());
    let (Finished { profile, .. }, _) = record_leak(&mut workload, &options);
    profile.expect_weight(80.0..=100.0, |it| it.has("Leaking.leak"));
    assert!(sandbox.report("app.jfr").totals() == profile.totals());
    sandbox.run("report app.jfr -o app.html");
    assert_eq!(sandbox.report("app.html").weight(), profile.weight());
}
