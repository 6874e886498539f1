//! Tests the state of each wait, the JVM's pauses, and CPU limits.

use std::{fs, time::Duration};

use jprof_tests::{
    Jdk, Recording, Sample, Sandbox, Timed, Workload, classes, jprof, record, rig::Cgroup, wrapped,
};
use serde_json::Value;

use crate::bad_input::expect_refusal;

/// The share of a thread that stays in one wait for a whole recording of a second or more. The
/// drift is for the JVM, which can wake such a thread briefly after a collection.
const ONE_LONG_WAIT: Timed = Timed::steady(100.0, 3.0, Duration::from_millis(500));

/// Parses a duration in the JSON of `jfr print`, such as `PT0.012S`.
pub fn seconds(duration: &Value) -> f64 {
    duration.as_str().unwrap().trim_start_matches("PT").trim_end_matches('S').parse().unwrap()
}

/// Returns the start time of a JFR event, in seconds since 1970.
fn start(event: &Value) -> f64 {
    let time =
        jprof_tests::run(&format!("date +%s.%N --date {}", event["startTime"].as_str().unwrap()));
    time.trim().parse().unwrap()
}

fn is_in(state: &str) -> impl Fn(&Sample) -> bool {
    move |sample| sample.state == state
}

fn is_busy(sample: &Sample) -> bool {
    sample.thread_name.starts_with("busy-")
}

#[test]
fn sockets_disks_sleeps_and_idle_pools_are_told_apart() {
    for jdk in Jdk::long_term() {
        // The file must be on a disk, and the folder for temporary files may be in memory.
        let folder = tempfile::tempdir_in(classes()).unwrap();
        let workload = jdk.start(&format!("States io {}/synced", folder.path().display()));
        let (sandbox, summary) = Sandbox::with_recording(&workload, "-e wall,off-cpu -d 2");
        for event in ["wall", "off-cpu"] {
            let profile = sandbox.report(&format!("app.jfr -e {event}"));
            // The time that a thread waits for a CPU depends on the machine, so it is left out.
            let blocked = profile.only(|it| !it.state.starts_with("runn"));
            for (state, share) in [("io", 75.0), ("waiting", 25.0)] {
                // The wait for an answer includes the server's own waits for a CPU.
                let share = Timed::cyclic(share, 4.0, Duration::from_millis(40));
                blocked.thread("client").expect_share(share, is_in(state));
            }
            // The disk decides how long this thread is blocked, and collections stop it too.
            let always = Timed::steady(100.0, 5.0, Duration::from_millis(10));
            let blocked = blocked.thread("syncer");
            blocked.expect_share(always, |it| it.state == "io" && it.has_part("FileChannelImpl"));
            for thread in [
                "pool-1-thread-7",
                "acceptor",
                "Finalizer",
                "Reference Handler",
                "Signal Dispatcher",
            ] {
                profile.thread(thread).expect_share(ONE_LONG_WAIT, is_in("idle"));
            }
        }
        let [idle, _] = sandbox.run("report app.jfr -e wall --state IDLE");
        assert!(
            !summary.contains("Unsafe.park") && idle.contains("Unsafe.park"),
            "{summary}{idle}"
        );
        assert!(
            summary.contains("io         States.io")
                && idle.contains("pool-1-thread-* (20 threads)"),
            "{summary}{idle}"
        );
        sandbox
            .report("app.jfr -e wall --state io,waiting")
            .expect_weight(100.0..=100.0, |it| ["io", "waiting"].contains(&&*it.state));
        expect_refusal(
            sandbox.command("report app.jfr --state throttled"),
            1,
            &["throttled", "there is only", "idle"],
        );
    }
}

#[test]
fn native_waits_starts_of_threads_and_streams_have_their_true_states() {
    for jdk in Jdk::since(22) {
        let folder = tempfile::tempdir_in(classes()).unwrap();
        let workload = jdk.start(&format!("OtherWaits {}/synced", folder.path().display()));
        let profile =
            record(&workload, "-e off-cpu -d 1").profile.only(|it| it.state != "runnable");
        for thread in ["at-mutex", "in-usleep", "streamer"] {
            profile.thread(thread).expect_share(ONE_LONG_WAIT, is_in("waiting"));
        }
        // A real pause can come while a thread is being started.
        profile.only(|it| it.has("java.lang.Thread.start0")).expect(80.0, "wait", is_in("waiting"));
        let syncs = profile.only(|it| it.has_part("fsync") && it.java_names().is_empty());
        // There are over 100 calls of fsync, and even the fastest disk takes some microseconds for
        // each.
        let always = Timed::steady(100.0, 4.0, Duration::from_micros(500));
        syncs.expect_share(always, is_in("io"));
    }
}

#[test]
fn the_threads_of_real_libraries_are_idle_until_they_have_work() {
    let folder = jprof_tests::setting("JPROF_TEST_IDLE");
    let workload = Jdk::newest().start(&format!("-cp {folder}:{folder}/* IdleLibraries"));
    let (sandbox, _) = Sandbox::with_recording(&workload, "-e off-cpu,lock -d 2");
    // The time that a thread waits for a CPU or for the collector depends on the machine, so it is
    // left out.
    let profile = sandbox.report("app.jfr -e off-cpu");
    let profile = profile.only(|it| !["runnable", "safepoint"].contains(&&*it.state));
    let (stuck, others) = (
        profile.only(|it| it.has("IdleLibraries.hang")),
        profile.only(|it| !it.has("IdleLibraries.hang")),
    );
    assert_eq!(stuck.only(is_in("waiting")).count(), 2, "{stuck}");
    // The drift is for the libraries' own housekeeping, such as Kafka's attempts to connect.
    let always = Timed::steady(100.0, 5.0, Duration::from_millis(500));
    // With no broker, Kafka's newer consumer polls in a tight loop, and is seldom blocked.
    let while_blocked = Timed::steady(100.0, 5.0, Duration::from_millis(100));
    for threads in
        ["jetty-", "OkHttp", "kafka-classic", "kafka-consumer", "uring", "disruptor", "quartz_"]
    {
        println!("{threads}");
        let share = if threads == "kafka-consumer" { while_blocked } else { always };
        others.only(|it| it.thread_name.starts_with(threads)).expect_share(share, is_in("idle"));
    }
    others.only(|it| it.has_part("ReservedThread.waitForTask")).expect_share(always, is_in("idle"));
    assert!(sandbox.events("jprof.LockSample").iter().all(|it| seconds(&it["duration"]) < 0.1));
}

#[test]
fn totals_are_right_when_jprof_and_the_jvm_each_have_a_time_namespace() {
    let shifted = |seconds: u32, command| {
        wrapped(&format!("unshare --time --monotonic {seconds} --fork --kill-child"), "", &command)
    };
    let workload = Workload::start(shifted(5000, Jdk::newest().command("Locks stuck")));
    let recording = jprof(&format!("-p {} -e wall -d 1", workload.child_pid()));
    let profile = Recording::start(shifted(90_000, recording)).finish().profile;
    let seconds = profile.thread("waiter").only(is_in("lock")).weight() / 1e9;
    assert!((0.9..1.2).contains(&seconds), "{seconds} s:\n{profile}");
}

#[test]
fn more_busy_threads_than_cpus_are_runnable() {
    let workload =
        Workload::start(wrapped("taskset -c 0", "", &Jdk::newest().command("States busy 4")));
    let busy = record(&workload, "-e wall -d 2 -F 499").profile.only(is_busy);
    // Every tick of the CPU finds one of the four threads, so their total has no sampling error.
    // The drift is for other programs that run on that CPU.
    let share = |percent| Timed::steady(percent, 4.0, Duration::from_secs(4));
    busy.expect_share(share(25.0), is_in("running"));
    busy.expect_share(share(75.0), |it| it.state == "runnable" && it.has("Waits.lambda$repeat$0"));
}

#[test]
fn a_cpu_limit_is_named_and_its_time_is_throttled_on_any_kernel() {
    let limited = Cgroup::with_cpu_limit(30);
    for (has_child, whose) in [(false, "the cgroup"), (true, "the parent cgroup")] {
        let child = has_child.then(|| limited.child());
        // All three threads are throttled, although only the running one hits the limit.
        let workload = Workload::start(wrapped(
            "taskset -c 0",
            "",
            &Jdk::newest().command("-Xint States busy 3"),
        ));
        child.as_ref().unwrap_or(&limited).add(&workload);
        let recording = Recording::start(jprof(&format!("-p {} -e wall", workload.pid())));
        // Whatever else takes the CPU, such as a hypervisor, delays the moment at which the limit is
        // reached. So the truth is the kernel's own count, which is 70% only on a quiet machine.
        let truth = limited.percent_throttled_in(Duration::from_secs(3));
        let run = recording.stop();
        assert!(truth > 30.0, "the cgroup was throttled for only {truth}% of the time");
        // A period of the limit has 100 ms for each thread. The drift is for the two ends of the
        // recording, which reach beyond that count.
        let throttled = Timed::cyclic(truth, 3.0, Duration::from_millis(3 * 100));
        run.profile.only(is_busy).expect_share(throttled, is_in("throttled"));
        let limit =
            format!("of {whose} {:?}: 0.300 cores (30.0 ms in each 100 ms)", &limited.name()[1..]);
        assert!(run.summary.contains(&limit), "{}", run.summary);
    }
}

/// Returns the length and the time to safepoint of each pause in a JVM's log, in seconds.
fn logged_pauses(log: &str) -> Vec<[f64; 2]> {
    let number = |line: &str, before: &str| {
        line.split_once(before)?.1.split(' ').next()?.parse::<f64>().ok()
    };
    let pause = |line| {
        let in_nanos =
            || Some([number(line, "Total: ")? / 1e9, number(line, "Reaching safepoint: ")? / 1e9]);
        let in_seconds =
            || Some([number(line, "were stopped: ")?, number(line, "Stopping threads took: ")?]);
        in_nanos().or_else(in_seconds)
    };
    log.lines().filter_map(pause).collect()
}

#[test]
fn pauses_agree_with_the_jvms_log_and_stop_its_threads() {
    for jdk in Jdk::long_term() {
        let logging = match jdk.version {
            8 => "-XX:+PrintGCApplicationStoppedTime -Xloggc:pauses.log",
            _ => "-Xlog:safepoint:file=pauses.log",
        };
        let workload = jdk.start(&format!("-XX:+UseG1GC -Xmn32m {logging} States pauses"));
        let (sandbox, summary) = Sandbox::with_recording(&workload, "-e wall -d 2");
        let logged =
            logged_pauses(&fs::read_to_string(workload.folder().join("pauses.log")).unwrap());
        let events = sandbox.events("jprof.Pause");
        // Pauses that jprof merged into one event are covered only by the check of the total,
        // below.
        let single = Vec::from_iter(events.iter().filter(|it| it["count"] == 1));
        let is_logged = |event: &&&Value| {
            let own = [&event["duration"], &event["timeToSafepoint"]].map(seconds);
            logged.iter().any(|it| (it[0] - own[0]).abs() < 5e-5 && (it[1] - own[1]).abs() < 5e-5)
        };
        let agreeing = single.iter().filter(is_logged).count();
        println!("{agreeing} of {} pauses are as logged", events.len());
        assert!(agreeing >= 15 && agreeing * 10 >= events.len() * 9, "{events:?}\n{logged:?}");

        let paused: f64 = events.iter().map(|it| seconds(&it["duration"])).sum();
        // The thread stops a little after each pause begins, and the recording can end within a pause.
        let stopped = Timed::steady(100.0 * paused / 2.0, 5.0, Duration::from_secs(1));
        sandbox
            .report("app.jfr -e wall")
            .thread("victim")
            .expect_share(stopped, is_in("safepoint"));
        let full = events.iter().rfind(|it| it["cause"] == "System.gc()").expect(&summary);
        let (from, to) = (start(full), start(full) + seconds(&full["duration"]));
        let time = |seconds| jiff::Timestamp::UNIX_EPOCH + Duration::from_secs_f64(seconds);
        let during = sandbox.report(&format!(
            "app.jfr -e wall --thread victim --from {} --to {}",
            time(from),
            time(to)
        ));
        during.expect_weight(60.0..=100.0, is_in("safepoint"));
        assert!(
            summary.contains("(System.gc())")
                && (jdk.version < 17 || summary.contains("ThreadDump")),
            "{summary}"
        );
        assert!(!sandbox.events("jdk.GCPhasePause").is_empty());
    }
}

#[test]
fn a_jvm_without_pause_counters_gets_a_warning() {
    let (sandbox, summary) = Sandbox::with_recording(
        &Jdk::newest().start("-XX:-UsePerfData States busy 0"),
        "-e wall -d 0.2",
    );
    for text in [&summary, &sandbox.run("report app.jfr")[0]] {
        assert!(text.contains("start it without -XX:-UsePerfData"), "{text}");
    }
}

#[test]
fn every_long_wait_among_thousands_of_short_ones_has_its_start_length_and_stack() {
    let mut workload = Jdk::newest().start("States rare");
    let (sandbox, _) = Sandbox::with_recording(&workload, "-e off-cpu -d 3");
    let has_it = |event: &&Value| {
        event["state"] == "waiting" && event["stackTrace"].to_string().contains("\"rarely\"")
    };
    let events = sandbox.events("jprof.OffCpuSample");
    let found = Vec::from_iter(
        events.iter().filter(has_it).map(|it| (start(it), start(it) + seconds(&it["duration"]))),
    );
    assert!(found.len() >= 10 && events.len() < 3000, "{} of {}", found.len(), events.len());
    let mut next = || {
        let line = workload.wait_for("waited ");
        let (began, ended) = line.split_once(' ').unwrap();
        (began.parse::<f64>().unwrap() / 1e3, ended.parse::<f64>().unwrap() / 1e3 + 0.001)
    };
    // The ends of the recording can cut the first and the last wait short.
    let whole = &found[1..found.len() - 1];
    let planted = std::iter::repeat_with(&mut next).skip_while(|it| it.1 < whole[0].1);
    for (found, planted) in whole.iter().zip(planted) {
        let is_within = planted.0 <= found.0 && found.1 <= planted.1;
        assert!(is_within && found.1 - found.0 > 0.011, "{found:?} for {planted:?}");
    }
}

#[test]
fn a_kernel_with_no_hook_in_its_scheduler_still_gives_waits_and_says_what_it_lacks() {
    let workload = Jdk::newest().start("-Xmx64m Locks kinds");
    let mut command = jprof(&format!("-p {} -e lock,wall -d 2.4", workload.pid()));
    command.env("JPROF_TEST_SYSTEM_CALLS", "1");
    let run = Recording::start(command).finish();
    let sandbox = Sandbox::with_files(&[("app.pb.gz", &fs::read(&run.file).unwrap())]);
    crate::locks::expect_each_kind(&sandbox.report("app.pb.gz -e lock"));
    // The holder runs briefly between its sleeps, and each tick that finds it weighs 0.4 points.
    let always = Timed::steady(100.0, 4.5, Duration::from_millis(1200));
    sandbox.report("app.pb.gz -e wall").thread("holder").expect_share(always, is_in("waiting"));
    assert!(run.summary.contains("CONFIG_KPROBE_EVENTS"), "{}", run.summary);
}
