//! Tests `--event alloc`.

use jprof_tests::{
    Jdk, Planted, Profile, Recording, Sample, Workload, in_parallel, jprof, record, run,
};

use crate::bad_input::expect_refusal;

/// By default, jprof walks one stack for about this many allocated bytes.
const BYTES_PER_WALK: f64 = 524_288.0;

/// Checks that `share` percent of the bytes of `Allocating` are in samples that pass `test`. The
/// drift is for the sampling by TLAB: the object that overflows a TLAB represents it fairly only if
/// it is far smaller than the TLAB.
#[track_caller]
pub fn expect_bytes(profile: &Profile, share: f64, test: impl Fn(&Sample) -> bool) {
    let walks = (profile.weight() / BYTES_PER_WALK) as u64;
    let planted = Planted { share, drift: 1.5, resolution: 5.0 };
    planted.expect(profile.percent_of_weight(test), walks, profile);
}

/// Has the workload allocate one batch, and returns its size in bytes by the JVM's own count.
pub fn allocate(workload: &mut Workload) -> f64 {
    workload.send_line();
    workload.wait_for("allocated ").parse().unwrap()
}

fn record_allocations(jdk: &Jdk, arguments: &str, options: &str) -> (Profile, f64) {
    let mut workload = jdk.start(&format!("-Xmx64m {arguments}"));
    let recording = Recording::start(jprof(&format!("-p {} -e alloc {options}", workload.pid())));
    let counted = allocate(&mut workload);
    (recording.stop().profile.thread("main"), counted)
}

/// Checks the shares of the two sites of `Allocating`, and the total bytes. The workload allocates
/// enough for some thousands of samples.
pub fn expect_split_and_total(jdk: &Jdk, arguments: &str) {
    let (profile, counted) =
        record_allocations(jdk, &format!("-Dtotal=5000000000 {arguments}"), "");
    println!("{jdk} {arguments}: {:.3} of the JVM's count", profile.weight() / counted);
    assert!((profile.weight() / counted - 1.0).abs() <= 0.15);
    profile.expect(99.9, "reach the root", |sample| sample.root() == "Allocating.main");
    for (percent, site) in [
        (75.0, ["Allocating.threeQuarters", "byte[]"]),
        (25.0, ["Allocating.oneQuarter", "java.lang.String[]"]),
    ] {
        expect_bytes(&profile, percent, |sample| sample.names().ends_with(&site));
    }
}

#[test]
fn sites_have_their_classes_on_any_kernel() {
    let (profile, _) = record_allocations(&Jdk::newest(), "-Dtotal=100000000 Allocating 1024", "");
    profile.expect_weight(95.0..=100.0, |sample| {
        let is_array = sample.frames.last().unwrap().name.ends_with("[]");
        sample.root() == "Allocating.main" && sample.has_part("Quarter") && is_array
    });
}

#[test]
fn a_known_split_and_the_total_bytes_are_measured() {
    Jdk::each_in_parallel(|jdk| expect_split_and_total(jdk, "Allocating 1024"));
}

#[test]
fn the_split_and_the_total_bytes_are_right_outside_tlabs_and_in_each_tier() {
    let cases = [
        "-XX:+UseG1GC Allocating 400000",
        "-XX:+UseParallelGC -XX:-UseTLAB Allocating 65536",
        "-XX:+UseG1GC -Xint Allocating 4096",
        "-XX:+UseG1GC Allocating 20000",
        "-XX:+UseG1GC -Dpieces=100 Allocating 44000",
        "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 Allocating 1024",
    ];
    in_parallel(cases, |case| expect_split_and_total(&Jdk::newest(), case));
}

#[test]
fn sites_that_fall_in_step_with_the_tlabs_get_their_shares() {
    Jdk::each_in_parallel(|jdk| {
        for arguments in ["InStep 1024 262144", "-Dshuffled=true InStep 1024 262144"] {
            let workload = jdk.start(&format!("-Xmx256m {arguments}"));
            let profile = record(&workload, "-e alloc -d 3").profile.thread("allocating");
            profile.expect_weight(42.0..=58.0, |it| it.has("InStep.inPieces"));
            profile.expect_weight(42.0..=58.0, |it| it.has("InStep.atOnce"));
        }
    });
}

/// Only JDK 8 has code that allocates from eden directly. If the oldest JDK at hand is a later one,
/// it must give the same results.
#[test]
#[cfg(target_arch = "x86_64")]
fn code_that_takes_memory_from_eden_without_the_vm_is_seen() {
    let jdk = &Jdk::long_term()[0];
    in_parallel(["-XX:+UseParallelGC", "-XX:+UseSerialGC"], |collector| {
        let c1 = format!("{collector} -XX:TieredStopAtLevel=1");
        expect_split_and_total(jdk, &format!("{c1} Allocating 1024"));
        for (arguments, options) in [
            (format!("{c1} Instances 5000000000"), ""),
            (format!("{collector} -Xint Instances 8000000"), "--alloc-interval 4k"),
        ] {
            let (profile, counted) = record_allocations(jdk, &arguments, options);
            assert!(
                (profile.weight() / counted - 1.0).abs() <= 0.15,
                "{counted} bytes:\n{profile}"
            );
            profile.expect_weight(40.0..=60.0, |it| it.leaf() == "Instances$Pair");
            profile.expect_weight(40.0..=60.0, |it| it.leaf() == "Instances$Six");
        }
    });
}

#[test]
fn a_stripped_libjvm_is_refused_with_the_package_to_install() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::newest().copy(folder.path());
    run(&format!("objcopy --strip-all {}/lib/server/libjvm.so", jdk.home.display()));
    let workload = jdk.start("Trickle");
    let package = format!("openjdk-{}-dbg", jdk.version);
    expect_refusal(
        jprof(&format!("-p {} -e alloc -d 1", workload.pid())),
        1,
        &["lacks the symbols", &package],
    );
    let summary = record(&workload, "-e all -d 200ms").summary;
    let has = |part: &str| summary.contains(part);
    assert!(
        has("alloc is left out") && has(&package) && has("== wall") && !has("== alloc"),
        "{summary}"
    );
}

#[test]
fn killing_jprof_takes_the_probes_out_of_the_jvm() {
    let mut workload = Jdk::newest().start("-Xmx64m Allocating 1024");
    let pid = workload.pid();
    let code = || {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let line =
            maps.lines().find(|it| it.contains("r-xp") && it.ends_with("libjvm.so")).unwrap();
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let memory = jprof_capture::target::process::Process::open(jprof_model::Pid(pid))
            .unwrap()
            .memory()
            .unwrap();
        (start..end).step_by(4096).map(|page| memory.bytes(page, 4096).unwrap()).collect::<Vec<_>>()
    };
    let original = code();
    let recording = Recording::start(jprof(&format!("-p {pid} -e alloc")));
    assert!(code() != original);
    workload.send_line();
    recording.kill();
    workload.wait_for("allocated ");
    jprof_tests::rig::wait_until("the code was as before", || code() == original);
    assert!(allocate(&mut workload) > 1e9 && workload.finish());
}

#[test]
fn huge_tlabs_give_too_few_samples_and_the_summary_names_the_fix() {
    let record = |flags: &str| {
        let mut workload = Jdk::newest().start(&format!(
            "-XX:+UseShenandoahGC -Xmx256g {flags} -Dtotal=300000000 Allocating 1024"
        ));
        let recording = Recording::start(jprof(&format!(
            "-p {} -e alloc --alloc-interval 64KiB",
            workload.pid()
        )));
        (allocate(&mut workload), recording.stop())
    };
    let fix = "-XX:TLABSize=64k -XX:-ResizeTLAB";
    let ((_, before), (counted, after)) = (record(""), record(fix));
    assert!(
        before.summary.contains("too few samples") && before.summary.contains(fix),
        "{}",
        before.summary
    );
    assert!(
        !after.summary.contains("too few") && !after.summary.contains(fix),
        "{}",
        after.summary
    );
    assert!(
        (after.profile.thread("main").weight() / counted - 1.0).abs() <= 0.05,
        "{}",
        after.summary
    );
}

#[test]
fn a_longer_interval_gives_fewer_samples_of_the_same_total() {
    let mut workload = Jdk::newest().start("-Xmx64m -Dtotal=5000000000 Allocating 1024");
    let recording =
        Recording::start(jprof(&format!("-p {} -e alloc --alloc-interval 4m", workload.pid())));
    let (counted, finished) = (allocate(&mut workload), recording.stop());
    let samples: f64 = finished
        .summary
        .split(" samples in")
        .next()
        .unwrap()
        .rsplit('\n')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    for found in [finished.profile.weight(), samples * f64::from(4 << 20)] {
        assert!((found / counted - 1.0).abs() <= 0.15, "{}", finished.summary);
    }
}
