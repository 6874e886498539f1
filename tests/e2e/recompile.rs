//! Tests `--recompile`.

use std::{fs, time::Instant};

use jprof_tests::{
    Finished, Jdk, LIBRARY_YEARS, Planted, Recording, Workload, classes, in_parallel, jprof,
    record,
    rig::{Container, Daemon, Mount, wait_until},
    run,
};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{bad_input::expect_refusal, main_job::DEBUG_NON_SAFEPOINTS};

/// The arguments that run `Warm`. The caller of `briefly` is compiled late, and if it inlined
/// `briefly` it would bring a new copy of the loop.
pub const WARM: &str = "-XX:CompileCommand=dontinline,Warm::briefly Warm";
const ENDLESS: &str = "Warm endless";

pub fn recompile(pid: u32) -> Finished {
    wait_until("the loop was compiled with its inlining", || {
        let before = Recording::start(jprof(&format!("-p {pid} -d 100ms -F 999"))).finish();
        let lacks_inlining =
            before.profile.thread("worker").percent(|it| it.has("Warm.threeQuarters")) < 10.0;
        lacks_inlining && before.summary.contains("record with --recompile")
    });
    record_recompiled(pid)
}

fn record_recompiled(pid: u32) -> Finished {
    let mut recording = Recording::start(jprof(&format!("-p {pid} --recompile -F 2999")));
    recording.wait_for_samples(2500);
    recording.stop()
}

fn expect_split(Finished { profile, summary, .. }: &Finished) {
    assert!(summary.contains("has recompiled in"), "{summary}");
    let worker = profile.thread("worker");
    for (method, share) in [("Warm.threeQuarters", 75.0), ("Warm.quarter", 25.0)] {
        let found =
            worker.percent(|it| it.frames.iter().any(|it| it.name == method && it.is_inlined));
        println!("{method}: {found:.1}%");
        // The drift is for the loop's own instructions.
        Planted { share, drift: 2.5, resolution: 8.0 }.expect(found, worker.count(), &worker);
    }
}

fn jfr_recordings(workload: &Workload) -> String {
    run(&format!("{}/bin/jcmd {} JFR.check", Jdk::newest().home.display(), workload.pid()))
}

fn expect_recompiled(workload: &Workload) {
    expect_split(&recompile(workload.pid()));
    assert!(jfr_recordings(workload).contains("No available recordings"));
    assert_eq!(workload.folder().read_dir().unwrap().count(), 0);
    assert!(!fs::exists(format!("/tmp/.attach_pid{}", workload.pid())).unwrap());
}

#[test]
fn inlined_methods_of_a_warm_jvm_get_their_shares() {
    Jdk::each_in_parallel(|jdk| expect_recompiled(&jdk.start(ENDLESS)));
}

#[test]
fn recompiling_works_on_the_other_jdks_and_beside_a_java_agent() {
    let long_term = Vec::from_iter(Jdk::long_term().iter().map(|jdk| jdk.version));
    let agent = format!("$AGENT -cp {} {WARM}", classes().display());
    in_parallel(Jdk::all(), |jdk| match long_term.contains(&jdk.version) {
        true => expect_recompiled(&Workload::start(jdk.with_libraries(LIBRARY_YEARS[2], &agent))),
        false => expect_recompiled(&jdk.start(WARM)),
    });
}

#[test]
fn recompiling_works_in_a_container_of_another_user_with_no_jcmd() {
    let jdks = Jdk::long_term();
    in_parallel([(&jdks[0], false), (&jdks[jdks.len() - 1], true)], |(jdk, has_own_users)| {
        let mut container = Container::java("recompiled", jdk, WARM);
        let home = jdk.moved_to("/jdk".as_ref()).home;
        container.mount("/dev/null".as_ref(), &format!("{}/bin/jcmd", home.display()));
        let tmp = json!({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"});
        container.config["mounts"].as_array_mut().unwrap().push(tmp);
        let container = if *has_own_users { container.in_user_namespace() } else { container };
        let workload = Workload::start(container.command());
        expect_split(&recompile(jvm_of(&workload)));
    });
}

/// Returns the pid of the JVM that runc has started. This uses pgrep, because any of runc's threads
/// can be the JVM's parent.
fn jvm_of(runc: &Workload) -> u32 {
    run(&format!("pgrep -P {}", runc.pid())).trim().parse().unwrap()
}

#[test]
fn recompiling_works_without_symbols_but_is_refused_for_an_endless_loop() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::since(25)[0].copy(folder.path());
    run(&format!("objcopy --strip-all {}/lib/server/libjvm.so", jdk.home.display()));
    expect_recompiled(&jdk.start(WARM));

    let workload = jdk.start(ENDLESS);
    let Finished { profile, summary, .. } = recompile(workload.pid());
    assert!(summary.contains("was not recompiled") && summary.contains("symbols"), "{summary}");
    profile
        .thread("worker")
        .expect(90.0, "are still in one compiled frame", |it| it.leaf() == "Warm.endlessly");
}

#[test]
fn recompiling_works_beside_a_flight_recording_or_says_that_code_was_kept() {
    in_parallel(Jdk::long_term(), |jdk| {
        let options =
            "-XX:StartFlightRecording=name=theirs,filename=theirs.jfr -DexitNormally=true";
        let mut workload = jdk.start(&format!("{options} {WARM}"));
        let (began, finished) = (Instant::now(), recompile(workload.pid()));
        match jdk.version {
            25.. => expect_split(&finished),
            _ => {
                assert!(finished.summary.contains("has kept some or all"), "{}", finished.summary)
            }
        }
        let recordings = jfr_recordings(&workload);
        assert!(
            recordings.contains("name=theirs")
                && recordings.contains("(running)")
                && !recordings.contains("jprof"),
            "{recordings}"
        );
        let seconds = began.elapsed().as_secs() as usize;
        assert!(workload.finish());
        let file = workload.folder().join("theirs.jfr");
        let loads = Jdk::newest().jfr(&format!("print --events jdk.CPULoad {}", file.display()));
        assert!(loads.matches("jdk.CPULoad").count() + 2 >= seconds, "in {seconds} s: {loads}");
    });
}

#[test]
fn when_recompiling_is_impossible_or_needless_the_recording_goes_on_and_says_why() {
    let jdk = Jdk::since(21).remove(0);
    let cases = [
        ("-XX:+DisableAttachMechanism", "without -XX:+DisableAttachMechanism"),
        (DEBUG_NON_SAFEPOINTS, "needs no recompiling"),
    ];
    in_parallel(cases, |(flags, reason)| {
        let mut workload = jdk.start(&format!("{flags} {WARM}"));
        let run_jprof = if *flags == DEBUG_NON_SAFEPOINTS { record_recompiled } else { recompile };
        let summary = run_jprof(workload.pid()).summary;
        assert!(summary.contains(reason) && workload.finish(), "{summary}");
    });
    let under_zgc = Jdk::newest().start(&format!("-XX:+UseZGC {WARM}"));
    expect_refusal(jprof(&format!("-p {} --recompile -e survivor", under_zgc.pid())), 1, &["ZGC"]);
    assert!(!fs::exists(format!("/tmp/.java_pid{}", under_zgc.pid())).unwrap());
    drop(under_zgc);
    let container = Container::java("read-only", &Jdk::newest(), WARM);
    let workload = Workload::start(container.command());
    let summary = recompile(jvm_of(&workload)).summary;
    assert!(summary.contains("needs a /tmp"), "{summary}");
    assert_eq!(jprof("--recompile -- java").output().unwrap().status.code(), Some(2));
    expect_refusal(jprof("--recompile --debug-non-safepoints=false -p 1"), 1, &["leave one"]);
}

/// Checks that recompiling is refused for lack of room in `area`, and that the JVM keeps running
/// and has not loaded JFR.
fn expect_no_room(mut workload: Workload, area: &str) {
    let summary = record(&workload, "--recompile -d 100ms").summary;
    assert!(summary.contains(&format!("was not recompiled: its {area} has")), "{summary}");
    assert!(!has_loaded_jfr(&workload) && workload.finish());
}

fn has_loaded_jfr(workload: &Workload) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap();
    let mut names = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("comm")).ok());
    names.any(|name| name.starts_with("JFR"))
}

#[test]
fn a_jvm_with_little_metaspace_left_is_not_recompiled_and_keeps_running() {
    Jdk::each_in_parallel(|jdk| {
        // The limit leaves the JVM a few megabytes. From JDK 11 on, loading JFR needs more.
        let limit = if jdk.version < 17 { "9300k" } else { "2m" };
        let flags = format!("-XX:MaxMetaspaceSize={limit} -XX:+ExitOnOutOfMemoryError");
        expect_no_room(jdk.start(&format!("{flags} Crowded 1")), "metaspace");
    });
}

#[test]
fn when_recompiling_would_overflow_the_heap_or_code_cache_the_jvm_is_left_alone() {
    Jdk::each_in_parallel(|jdk| {
        let start =
            |flags: &str| jdk.start(&format!("{flags} -XX:+ExitOnOutOfMemoryError Crowded 1"));
        for (_, collector) in jdk.collectors() {
            let hoard = |free| jdk.start(&format!("{collector} -Xmx256m Hoarding {free}"));
            expect_no_room(hoard(4), "heap");
            let summary = record(&hoard(96), "--recompile -d 100ms").summary;
            assert!(summary.contains("of its samples are still in old code"), "{summary}");
        }
        expect_no_room(start("-XX:ReservedCodeCacheSize=4m"), "code cache");
        // Later JDKs round the size up to more than JFR needs.
        if jdk.version < 17 {
            expect_no_room(start("-XX:CompressedClassSpaceSize=1m"), "class space");
        }
    });
}

#[test]
fn when_recompiling_would_exceed_the_containers_memory_limit_the_jvm_is_left_alone() {
    let mut container = Container::java("limited", &Jdk::newest(), WARM);
    container.config["linux"]["resources"] = json!({"memory": {"limit": 64 << 20}});
    let mut workload = Workload::start(container.command());
    let summary = recompile(jvm_of(&workload)).summary;
    assert!(summary.contains("was not recompiled: its cgroup's memory has"), "{summary}");
    assert!(workload.finish());
}

#[test]
fn a_jvm_that_dies_while_recompiling_is_reported_with_status_1() {
    let workload = Jdk::newest().start("Crowded 1");
    let mut recording = Daemon::start(jprof(&format!("-p {} --recompile", workload.pid())));
    wait_until("JFR was loaded", || has_loaded_jfr(&workload));
    workload.signal(Signal::SIGKILL);
    assert_eq!(recording.wait().code(), Some(1));
    assert!(recording.log().contains("ended during --recompile"), "{}", recording.log());
}

#[test]
fn when_recompiling_cannot_reach_tmp_in_time_the_recording_goes_on_with_its_names() {
    let folder = tempfile::tempdir().unwrap();
    let (mount, server) = Mount::served(folder.path());
    let arguments = format!("-XX:-UsePerfData {WARM}");
    let mut container = Container::java("stalled", &Jdk::newest(), &arguments);
    container.mount(mount.path(), "/tmp");
    let workload = Workload::start(container.command());
    // Binding the server again makes it drop first. No process that uses the file system can exit
    // while the server is stopped.
    let server = server;
    server.signal(Signal::SIGSTOP);
    let Finished { profile, summary, .. } = recompile(jvm_of(&workload));
    assert!(summary.contains("/tmp does not answer"), "{summary}");
    assert!(!summary.contains("JDK and libraries"), "{summary}");
    profile.thread("worker").expect(90.0, "have their names", |it| it.has("Warm.briefly"));
}
