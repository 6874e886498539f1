//! Tests virtual threads that are not mounted on a carrier.

use std::time::Duration;

use jprof_tests::{Jdk, Profile, Sample, Sandbox, Timed, in_parallel, jprof, output, record};
use serde_json::Value;

const LOCKS: &str = "-Djdk.virtualThreadScheduler.parallelism=6 Unmounted locks";

fn is_unmounted(sample: &Sample) -> bool {
    sample.thread_id == 0
}

#[track_caller]
fn expect_seconds(profile: &Profile, seconds: f64) {
    let found = profile.weight() / 1e9;
    println!("{found:.1} s of {seconds} s");
    assert!((found / seconds - 1.0).abs() < 0.05, "{found} s, and not {seconds} s:\n{profile}");
}

fn expect_parked(jdk: &Jdk, options: &str, count: u32) {
    let run = record(&jdk.start(&format!("{options} Unmounted {count}")), "-e wall -d 2");
    let parked = run.profile.only(is_unmounted);
    expect_seconds(&parked, 2.0 * f64::from(count));
    let is_whole =
        |it: &Sample| it.root().ends_with("Continuation.enterSpecial") && it.state == "waiting";
    let depth = |it: &Sample| it.names().iter().filter(|name| **name == "Unmounted.many").count();
    // jprof samples the executor's threads and the others separately, and weighs each group by its
    // size, so the shares have no sampling error. The drift is for stacks that a collection moves.
    let share = |percent| Timed::steady(percent, 4.0, Duration::from_secs(count.into()));
    parked.expect_share(share(75.0), |it| {
        is_whole(it) && depth(it) == 5 && it.has_part("LockSupport.park")
    });
    parked.expect_share(share(25.0), |it| {
        is_whole(it) && it.has("Unmounted.few") && it.thread_name.starts_with("alone-")
    });
    assert!(parked.count() < 3000, "{} were walked", parked.count());
    assert!(run.summary.contains("Unmounted virtual threads have"), "{}", run.summary);
}

#[test]
fn parked_virtual_threads_give_their_number_times_the_recordings_length() {
    let cases = Jdk::since(21).into_iter().flat_map(|jdk| [(jdk.clone(), 12), (jdk, 200_000)]);
    in_parallel(cases, |(jdk, count)| expect_parked(jdk, "", *count));
}

#[test]
fn virtual_threads_are_found_under_each_collector_and_shape_of_objects() {
    let mut cases = Vec::new();
    for jdk in Jdk::all().into_iter().filter(|jdk| jdk.version >= 21) {
        let mut shapes = Vec::from_iter(jdk.collectors().into_iter().map(|it| it.1));
        shapes.extend(["-XX:-UseCompressedOops", "-Xint"]);
        shapes.extend(jdk.other_headers());
        shapes.truncate(if (22..=24).contains(&jdk.version) { 1 } else { usize::MAX });
        cases.extend(shapes.into_iter().map(|shape| (jdk.clone(), shape)));
    }
    in_parallel(cases, |(jdk, shape)| expect_parked(jdk, &format!("-Xmx64m {shape}"), 1000));
}

#[test]
fn virtual_threads_have_their_locks_and_holders_and_say_when_they_are_pinned() {
    in_parallel(Jdk::since(21), |jdk| {
        let (sandbox, summary) =
            Sandbox::with_recording(&jdk.start(LOCKS), "-e wall,lock,lock-holder -d 2");
        let [wall, waiters, holders] =
            ["wall", "lock", "lock-holder"].map(|it| sandbox.report(&format!("app.jfr -e {it}")));
        expect_seconds(&waiters, 8.0 * 2.0);
        // There are so few threads that each poll sees them all. A collection can hide one briefly.
        let share = |percent| Timed::steady(percent, 4.0, Duration::from_secs(8));
        waiters.expect_share(share(75.0), |it| {
            it.has("Unmounted.read") && it.leaf().contains("ReentrantLock")
        });
        waiters.expect_share(share(25.0), |it| {
            it.has("Unmounted.book") && it.leaf() == "Unmounted$Ledger"
        });
        holders.expect_share(share(75.0), |it| {
            it.has("Unmounted.load") && it.thread_name == "importer"
        });
        holders.expect_share(share(25.0), |it| {
            it.has("Unmounted.audit") && it.thread_name == "auditor"
        });
        let pinned = wall.only(|it| it.has("[pinned virtual thread]"));
        expect_seconds(&pinned, if jdk.version < 24 { 4.0 * 2.0 } else { 2.0 });
        assert!(summary.contains("pinned to their carriers"), "{summary}");
    });
}

#[test]
fn a_virtual_threads_time_is_split_between_its_socket_and_its_sleep() {
    let client =
        record(&Jdk::newest().start("Unmounted socket"), "-e wall -d 8").profile.thread("client");
    expect_seconds(&client, 8.0);
    // jprof polls the thread about 400 times, and 4.5 standard errors of those samples are ten
    // points.
    client.expect_weight(65.0..=85.0, |it| it.state == "io");
    client.expect_weight(15.0..=35.0, |it| it.state == "waiting");
}

#[test]
fn virtual_threads_in_structured_scopes_are_found() {
    in_parallel(Jdk::since(21), |jdk| {
        let profile =
            record(&jdk.start("--enable-preview Unmounted scopes"), "-e off-cpu -d 1").profile;
        expect_seconds(&profile.only(|it| it.has("Unmounted.few")), 20.0);
    });
}

#[test]
fn virtual_threads_that_cannot_be_found_are_reported_as_missing() {
    let workload = Jdk::newest().start("-Djdk.trackAllThreads=false Unmounted 12");
    let run = record(&workload, "-e wall -d 1");
    expect_seconds(&run.profile.only(is_unmounted), 9.0);
    let dump = output(jprof(&format!("stack --json -p {}", workload.pid())));
    for text in [run.summary, dump] {
        assert!(text.contains("without -Djdk.trackAllThreads=false"), "{text}");
    }
}

#[test]
fn a_dump_lists_virtual_threads_with_their_stacks_and_locks() {
    for jdk in Jdk::since(21) {
        let workload = jdk.start(LOCKS);
        let dump: Value =
            serde_json::from_str(&output(jprof(&format!("stack --json -p {}", workload.pid()))))
                .unwrap();
        let unmounted = Vec::from_iter(
            dump["threads"].as_array().unwrap().iter().filter(|it| it["unmounted"] == true),
        );
        assert_eq!(unmounted.len(), if jdk.version < 24 { 7 } else { 10 }, "{dump}");
        let waiters =
            [("reader-5", "Unmounted.read", "importer"), ("booker-1", "Unmounted.book", "auditor")];
        for (name, method, owner) in waiters.into_iter().take(if jdk.version < 24 { 1 } else { 2 })
        {
            let thread = unmounted.iter().find(|it| it["name"] == name).unwrap();
            assert_eq!(thread["waits_for"]["owner"]["name"], owner);
            let frames = thread["frames"].as_array().unwrap();
            assert!(frames.iter().any(|it| it["name"] == method), "{thread}");
            assert_eq!(frames.last().unwrap()["name"], "jdk.internal.vm.Continuation.enterSpecial");
        }
    }
}
