//! Tests `--event native-alloc` and `--event native-leak`.

use std::{fs, thread::sleep, time::Duration};

use jprof_tests::{
    Finished, Jdk, Profile, Recording, Sample, Sandbox, Workload, in_parallel, jprof,
};

use crate::{
    bad_input::expect_refusal,
    jfr::{jfrconv, sum_of_collapsed},
};

const IN_C: [&str; 5] = ["malloc", "calloc", "realloc", "posix_memalign", "mmap"];

/// Has the workload leak once. Returns the native-alloc and native-leak profiles, and the leaked
/// bytes.
fn record_leak(sandbox: &Sandbox, workload: &mut Workload) -> ([Profile; 2], f64) {
    let file = sandbox.path("app.jfr");
    let arguments =
        format!("-p {} -e native-alloc,native-leak -o {}", workload.pid(), file.display());
    let recording = Recording::start(jprof(&arguments));
    workload.send_line();
    let leaked = workload.wait_for("leaked ").parse().unwrap();
    recording.stop();
    (["alloc", "leak"].map(|event| sandbox.report(&format!("app.jfr -e native-{event}"))), leaked)
}

pub fn expect_leak(jdk: &Jdk, way: &str, preloaded: &str) -> Sandbox {
    let (sandbox, mut command) =
        (Sandbox::create(), jdk.command(&format!("-Xms16m -Xmx1g NativeLeaks {way}")));
    command.env("LD_PRELOAD", preloaded);
    let mut workload = Workload::start(command);
    assert!(
        fs::read_to_string(format!("/proc/{}/maps", workload.pid())).unwrap().contains(preloaded)
    );
    let ([all, left], leaked) = record_leak(&sandbox, &mut workload);
    let is_leak = |it: &Sample| it.root() == "NativeLeaks.main" && it.has("NativeLeaks.leak");
    let (share, found) = (left.percent_of_weight(is_leak), left.only(is_leak).weight() / leaked);
    // With `realloc` and `mmap`, the workload asks for more memory than it keeps.
    let more = match way {
        "realloc" => 1.5,
        "mmap" => 1.0 + 4.0 * 4096.0 / 40_000.0,
        _ => 1.0,
    };
    let traffic = all.only(|it| it.has("NativeLeaks.acquire")).weight() / (10.0 * more * leaked);
    println!(
        "{jdk} {way} {preloaded}: {share:.1}% of the profile, {found:.3} of the leak, {traffic:.3} of the traffic"
    );
    assert!(
        share >= 80.0 && (found - 1.0).abs() <= 0.15 && (traffic - 1.0).abs() <= 0.15,
        "{left}"
    );
    left.only(is_leak).expect_weight(99.0..=100.0, |it| {
        !it.has_part("[unknown") && !it.frames.last().unwrap().is_java()
    });
    sandbox
}

#[test]
fn unclosed_inflaters_and_kept_direct_buffers_are_found() {
    for way in ["inflater", "direct"] {
        Jdk::each_in_parallel(|jdk| drop(expect_leak(jdk, way, "")));
    }
}

#[test]
fn a_leak_through_unsafe_is_found_and_jfrconv_reads_the_same_totals() {
    let sandbox = expect_leak(&Jdk::newest(), "unsafe", "");
    let weight = |event: &str| sandbox.report(&format!("app.jfr -e {event}")).weight();
    assert_eq!(
        sum_of_collapsed(&jfrconv(&sandbox, "--nativemem --total app.jfr")),
        weight("native-alloc")
    );
    sandbox.run("report app.jfr -e native-leak -o leak.jfr");
    assert_eq!(
        sum_of_collapsed(&jfrconv(&sandbox, "--nativemem --total leak.jfr")),
        weight("native-leak")
    );
    assert!(!sandbox.events("jprof.NativeLeakSample").is_empty());
}

#[test]
fn a_jni_librarys_leaks_are_found_for_each_allocation_function() {
    in_parallel(IN_C, |way| drop(expect_leak(&Jdk::newest(), way, "")));
}

#[test]
fn jemalloc_and_tcmalloc_leaks_are_found_for_each_allocation_function() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        in_parallel(IN_C, |way| drop(expect_leak(&Jdk::newest(), way, library)));
    }
}

#[test]
fn a_leak_is_found_on_any_kernel() {
    let mut workload = Jdk::newest().start("-Dleaks=50 NativeLeaks malloc");
    let ([_, left], _) = record_leak(&Sandbox::create(), &mut workload);
    assert!(left.only(|it| it.has("java.lang.Thread.start")).weight() < 2e6, "{left}");
    // The JVM also takes memory for itself under this method, as when it queues it for a compiler.
    let own = left.only(|it| it.has("NativeLeaks.acquire") && !it.has("os::malloc"));
    own.expect_weight(100.0..=100.0, |it| {
        it.has_in_order(&["NativeLeaks.main", "NativeLeaks.leak", "Java_NativeLeaks_get", "malloc"])
    });
}

#[test]
fn a_growing_java_heap_is_no_native_leak() {
    let mut workload =
        Jdk::newest().start("-XX:+UseSerialGC -Xms8m -Xmx1g -Dtotal=3000000000 Leaking 1024");
    let recording = Recording::start(jprof(&format!("-p {} -e native-leak", workload.pid())));
    workload.send_line();
    let kept: f64 = workload.wait_for("kept ").parse().unwrap();
    let Finished { profile, summary, .. } = recording.stop();
    assert!(profile.weight() < kept / 10.0, "{summary}");
}

#[test]
fn a_storm_of_calls_gets_a_warning_and_breaks_neither_stacks_nor_a_jvm_that_outlives_jprof() {
    let [mut stormy, other] = [(); 2].map(|()| Jdk::newest().start("NativeLeaks storm"));
    let code_of_libc = |workload: &Workload| {
        let maps = fs::read_to_string(format!("/proc/{}/smaps", workload.pid())).unwrap();
        let mut lines =
            maps.lines().skip_while(|it| !(it.contains("r-xp") && it.contains("/libc.so")));
        lines.find_map(|line| line.strip_prefix("Anonymous:")).unwrap().trim().to_owned()
    };
    let recording = Recording::start(jprof(&format!("-p {} -e native-leak", stormy.pid())));
    // A uprobe gives its process a private copy of the code page, which counts as anonymous memory.
    assert!(code_of_libc(&stormy) != "0 kB" && code_of_libc(&other) == "0 kB");
    drop(other);
    recording.kill();

    let (sandbox, summary) = Sandbox::with_recording(&stormy, "-e cpu,native-leak -F 999 -d 3");
    assert!(
        summary.contains("times a second") && summary.contains("keep the recording short"),
        "{summary}"
    );
    let cpu = sandbox.report("app.jfr -e cpu").thread("worker");
    // The probes take far longer than the calls that they are on.
    cpu.expect_weight(50.0..=95.0, |it| it.names() == ["[jprof]"]);
    let cpu = cpu.only(|it| it.names() != ["[jprof]"]);
    cpu.expect(99.9, "reach the root", |it| it.root() == "java.lang.Thread.run");
    cpu.expect(99.0, "are whole", |it| {
        it.has("Java_NativeLeaks_storm") && !it.has_part("[unknown")
    });
    assert!(
        sandbox.report("app.jfr -e native-leak").only(|it| it.has("NativeLeaks.storm")).weight()
            <= 65_536.0
    );
    sleep(Duration::from_millis(200));
    assert!(stormy.finish());
}

#[test]
fn more_blocks_than_the_table_holds_are_counted() {
    let mut workload =
        Jdk::newest().start("-Dleaks=70000 -DonlyLeaks=true -Dbytes=1024 NativeLeaks malloc");
    let recording = Recording::start(jprof(&format!(
        "-p {} -e native-leak --alloc-interval 1k",
        workload.pid()
    )));
    workload.send_line();
    workload.wait_for("leaked ");
    let Finished { profile, summary, .. } = recording.stop();
    assert!(
        summary.contains("the table of blocks was full") && profile.count() > 50_000,
        "{summary}"
    );
}

#[test]
fn the_agent_refuses_the_native_leak_event() {
    expect_refusal(
        jprof("agent -e native-leak --pid 1 --output-dir /nowhere"),
        2,
        &["native-leak", "native-alloc"],
    );
}
