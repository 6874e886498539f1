//! Tests `--event lock` and `--event lock-holder`.

use std::time::Duration;

use jprof_tests::{
    Jdk, Planted, Profile, Recording, Sandbox, Timed, Workload, in_parallel, jprof, record,
    record_samples, rig::slowdown,
};

use crate::main_job::reaches_thread_run;

const KINDS: &str = "-Xmx64m Locks kinds";
const MONITOR: &str = "Locks$Inventory";
/// Each lock class of `Locks kinds`, with its percentage of all the lock waits.
const CLASSES: [(&str, f64); 5] = [
    (MONITOR, 40.0),
    ("java.util.concurrent.locks.ReentrantLock$NonfairSync", 25.0),
    ("java.util.concurrent.locks.ReentrantReadWriteLock$NonfairSync", 15.0),
    ("java.util.concurrent.locks.StampedLock", 12.5),
    ("java.util.concurrent.Semaphore$NonfairSync", 7.5),
];

/// Describes a share of the lock waits of `Locks kinds`, whose cycle has 200 ms of them. The drift
/// is for the waiter, which begins each wait only once it has been woken and has a CPU.
pub fn share_of_kinds(share: f64) -> Timed {
    Timed::cyclic(share, 2.5, Duration::from_millis(200))
}

pub fn expect_each_kind(profile: &Profile) {
    for (class, share) in CLASSES {
        profile.expect_share(share_of_kinds(share), |sample| sample.leaf() == class);
    }
}

pub fn expect_waiters_and_holders(jdk: &Jdk, options: &str) -> Sandbox {
    let (sandbox, summary) = Sandbox::with_recording(
        &jdk.start(&format!("{options} {KINDS}")),
        "-e lock,lock-holder -d 2.4",
    );
    let [waiters, holders] =
        ["lock", "lock-holder"].map(|it| sandbox.report(&format!("app.jfr -e {it}")));
    assert_eq!((waiters.weight(), waiters.count()), (holders.weight(), holders.count()));
    for (profile, thread) in [(&waiters, "waiter"), (&holders, "holder")] {
        expect_each_kind(profile);
        // The other threads wait too, but for no lock.
        profile
            .expect_weight(95.0..=100.0, |it| it.thread_name == thread && reaches_thread_run(it));
    }
    waiters.expect_share(share_of_kinds(40.0), |it| it.names().ends_with(&["Locks.buy", MONITOR]));
    holders.expect_share(share_of_kinds(30.0), |it| it.has("Locks.restock"));
    holders.expect_share(share_of_kinds(10.0), |it| it.has("Locks.recount"));
    assert!(summary.contains("Locks.buy waited for Locks$Inventory\n                    held by Locks.restock (holder)"), "{summary}");
    sandbox
}

#[test]
fn each_lock_has_its_holder_on_any_kernel() {
    // A release wakes nobody if the waiter is just checking the monitor. Emulation makes that check
    // long, so a guest needs enough cycles that one such wait does not decide the share.
    let options = format!("-e lock-holder -d {}", 2 * slowdown());
    let holders = record(&Jdk::newest().start(KINDS), &options).profile;
    let methods = ["Locks.re", "Locks.hold", "Locks.hold", "Locks.hold", "Locks.ration"];
    for ((class, _), method) in CLASSES.into_iter().zip(methods) {
        holders.only(|it| it.leaf() == class).expect_weight(90.0..=100.0, |it| it.has_part(method));
    }
}

#[test]
fn each_kind_of_lock_has_its_share_for_waiters_and_holders() {
    Jdk::each_in_parallel(|jdk| drop(expect_waiters_and_holders(jdk, "")));
}

#[test]
fn locks_are_read_under_each_collector_and_shape_of_objects() {
    let mut cases = Vec::new();
    for jdk in Jdk::all() {
        let mut shapes = Vec::from_iter(jdk.collectors().into_iter().map(|it| it.1));
        shapes.push("-XX:-UseCompressedOops -XX:-UseCompressedClassPointers");
        shapes.extend(jdk.other_headers());
        shapes.truncate(if (22..=24).contains(&jdk.version) { 1 } else { usize::MAX });
        cases.extend(shapes.into_iter().map(|shape| (jdk.clone(), shape)));
    }
    in_parallel(cases, |(jdk, shape)| drop(expect_waiters_and_holders(jdk, shape)));
}

#[test]
fn taking_a_lock_back_after_a_notification_is_a_wait_for_that_lock() {
    // Two threads each wait for a lock for 240 ms of every 300. jprof dates the start of such a wait
    // by polling, to within about 5 ms, and that error is mostly the same for both threads.
    let half = Timed::cyclic(50.0, 1.5, Duration::from_millis(2 * 240));
    let notified = Timed::cyclic(80.0, 2.75, Duration::from_millis(300));
    let never = Timed::steady(0.0, 3.0, Duration::from_millis(1200));
    let cases = Jdk::long_term()
        .into_iter()
        .flat_map(|it| [(it.clone(), "lock"), (it, "wall,lock-holder")]);
    in_parallel(cases, |(jdk, events)| {
        let (sandbox, _) =
            Sandbox::with_recording(&jdk.start("Locks notified"), &format!("-e {events} -d 2.4"));
        if *events == "lock" {
            let waits = sandbox.report("app.jfr");
            for (thread, (class, _)) in ["notified", "signalled"].into_iter().zip(CLASSES) {
                waits.expect_share(half, |it| it.thread_name == thread && it.leaf() == class);
            }
            let share = waits.weight() / (2.0 * 2.4e9);
            return assert!((0.73..0.87).contains(&share), "{share} of the time:\n{waits}");
        }
        let (wall, holders) =
            (sandbox.report("app.jfr -e wall"), sandbox.report("app.jfr -e lock-holder"));
        for (thread, share) in [("notified", notified), ("signalled", notified), ("rung", never)] {
            wall.thread(thread).expect_share(share, |it| it.state == "lock");
        }
        holders.expect_share(half, |it| it.thread_name == "notifier" && it.has("Locks.announce"));
        holders.expect_share(half, |it| it.thread_name == "signaller" && it.has("Locks.slowly"));
    });
}

#[test]
fn a_lock_that_collections_move_is_never_blamed_on_the_holder_of_another() {
    let jdk = Jdk::newest();
    let collectors =
        ["Serial", "Z", "Shenandoah"].map(|it| format!("-XX:+Use{it}GC -Xmx64m Locks moving"));
    in_parallel(collectors, |arguments| {
        let (sandbox, _) =
            Sandbox::with_recording(&jdk.start(arguments), "-e lock,lock-holder -d 2");
        let (mut right, mut all) = (0.0, 0.0);
        for event in sandbox.events("jprof.LockHolderSample") {
            let [holder, waiter] =
                ["eventThread", "peerThread"].map(|it| event[it]["javaName"].as_str().unwrap());
            let is_right = holder.strip_prefix("holder") == waiter.strip_prefix("waiter");
            assert!(
                is_right || holder == "unknown holder",
                "{arguments}: {holder} never held up {waiter}"
            );
            let seconds = crate::states::seconds(&event["duration"]);
            (right, all) = (right + if is_right { seconds } else { 0.0 }, all + seconds);
        }
        assert!(
            right > 0.9 * all && all > 12.0,
            "{arguments}: {right} s of {all} have their holder"
        );
    });
}

#[test]
fn a_wait_in_a_queue_is_shared_among_all_that_held_the_lock_meanwhile() {
    // Each wait outlasts seven holders, and jprof samples four of them. A JVM has about 100 waits a
    // second, and mostly sleeps, so four JVMs give the samples that are needed in a short time.
    const HOLDERS_PER_WAIT: u64 = 4;
    const WAITING_THREADS: f64 = 4.0 * 7.0;
    const SECONDS: f64 = 2.6;
    let mut workloads = [(); 4].map(|()| Workload::spawn(Jdk::newest().command("Locks queue")));
    for workload in &mut workloads {
        workload.wait_for("ready");
    }
    let pids = String::from_iter(workloads.iter().map(|it| format!("-p {} ", it.pid())));
    let command = jprof(&format!("{pids} -e lock-holder -d {SECONDS}"));
    let holders = Recording::start(command).finish().profile;
    for (method, share) in [("Locks.slowly", 75.0), ("Locks.quickly", 25.0)] {
        // Handing the lock over adds the same time to a slow turn and to a quick one.
        let planted = Planted { share, drift: 1.5, resolution: 5.0 };
        let found = holders.percent_of_weight(|it| it.has(method));
        planted.expect(found, HOLDERS_PER_WAIT * holders.count(), &holders);
    }
    let waited = holders.weight() / 1e9;
    assert!((waited / (WAITING_THREADS * SECONDS) - 1.0).abs() < 0.05, "{waited} s");
}

#[test]
fn waits_that_time_out_go_to_the_holder_and_not_to_others_that_gave_up() {
    Jdk::each_in_parallel(|jdk| {
        let holders = record(&jdk.start("Locks impatient"), "-e lock-holder -d 2").profile;
        // Three threads wait all the time. The drift is for the moments in which they have the lock.
        let always = Timed::steady(100.0, 4.0, Duration::from_secs(3));
        holders.expect_share(always, |it| it.thread_name == "holder" && it.has("Locks.slowly"));
    });
}

#[test]
fn brief_waits_that_are_too_many_to_walk_keep_their_shares() {
    let planted = Planted { share: 75.0, drift: 2.0, resolution: 5.0 };
    // The recording's count of samples also includes a walk of each holder, and of the running
    // threads.
    let samples = 5 * planted.samples_needed();
    let holders =
        record_samples(&Jdk::newest().start("Locks brief"), "-e lock-holder", samples).profile;
    planted.expect(
        holders.percent_of_weight(|it| it.has("Locks.slowly")),
        holders.count(),
        &holders,
    );
}

#[test]
fn a_holder_that_never_lets_go_is_shown_whether_it_is_blocked_or_runs() {
    Jdk::each_in_parallel(|jdk| {
        let holders = record(&jdk.start("Hung"), "-e lock-holder -d 1").profile;
        // Seven threads wait: three for `holder`, and one for each of the others.
        for (thread, waiters, method) in [
            ("holder", 3.0, "Hung.hold"),
            ("left-first", 1.0, "Hung.tangle"),
            ("right-first", 1.0, "Hung.tangle"),
            ("monitor-first", 1.0, "Hung.tangle"),
            ("lock-first", 1.0, "Hung.tangle"),
        ] {
            let share = Timed::steady(100.0 * waiters / 7.0, 3.0, Duration::from_millis(3500));
            holders.expect_share(share, |it| it.thread_name == thread && it.has(method));
        }
        let holders = record(&jdk.start("Locks stuck"), "-e lock-holder -d 1").profile;
        let always = Timed::steady(100.0, 4.0, Duration::from_millis(500));
        holders.expect_share(always, |it| it.has("Locks.hog") && it.leaf() == MONITOR);
    });
}

#[test]
fn the_jdks_event_types_have_each_wait_whole_with_its_last_holder() {
    // On the oldest JDK, a timer also wakes a monitor's waiters, and jprof must join those sleeps
    // into one wait.
    let sandbox = expect_waiters_and_holders(&Jdk::long_term()[0], "");
    let entered = sandbox.events("jdk.JavaMonitorEnter");
    let millis =
        Vec::from_iter(entered.iter().map(|it| crate::states::seconds(&it["duration"]) * 1e3));
    let slow = entered.iter().zip(&millis).filter(|(_, millis)| **millis > 50.0).map(|it| it.0);
    assert!(slow.clone().count() >= 9 && entered.len() <= 26, "{millis:?}");
    for event in slow {
        assert_eq!(event["monitorClass"]["name"], MONITOR);
        assert_eq!(event["previousOwner"]["javaName"], "holder");
    }
    let parks = sandbox.events("jdk.ThreadPark");
    assert!(
        parks
            .iter()
            .any(|it| it["parkedClass"]["name"] == "java/util/concurrent/locks/StampedLock")
    );
}

#[test]
fn a_flight_recording_gives_the_same_lock_shares_and_is_read_only_on_request() {
    let sandbox = Sandbox::create();
    let options = format!(
        "-XX:StartFlightRecording:filename={},locking-threshold=1ms",
        sandbox.path("jdk.jfr").display()
    );
    assert!(
        Jdk::newest()
            .start(&format!("{options} -DexitNormally=true -Dwarmup=2400 {KINDS}"))
            .finish()
    );
    expect_each_kind(&sandbox.report("jdk.jfr -e lock"));
    let [summary, notices] = sandbox.run("report jdk.jfr");
    assert!(
        !summary.contains("== lock") && notices.contains("-e lock reads"),
        "{summary}{notices}"
    );
}
