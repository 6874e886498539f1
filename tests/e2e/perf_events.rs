//! Tests `--event perf:NAME`.

use std::{fs, process::Command};

use jprof_tests::{Finished, Jdk, Planted, Recording, Sandbox, jprof, rig::Daemon, run, wrapped};

use crate::bad_input::expect_refusal;

/// Wraps `command` so that it sees tracefs. If tracefs must be mounted, that happens in a new mount
/// namespace, which leaves the machine's mounts unchanged.
pub fn with_tracefs(command: &Command) -> Command {
    match fs::exists("/sys/kernel/tracing/events").unwrap() {
        true => wrapped("env", "", command),
        false => wrapped("unshare --mount", "mount -t tracefs nodev /sys/kernel/tracing", command),
    }
}

/// Records `event` in `Counting`. Also returns the total that `perf stat` counted at the same time.
fn record_beside_perf(event: &str, options: &str) -> (Finished, f64) {
    let mut workload = Jdk::newest().start("-Xmx512m Counting");
    let pid = workload.pid().to_string();
    let recording =
        Recording::start(with_tracefs(&jprof(&format!("-p {pid} -e perf:{event} {options}"))));
    let mut stat = Command::new("perf");
    stat.args([
        "stat",
        "-x,",
        "--no-scale",
        "-e",
        event,
        "-p",
        &pid,
        "--",
        "sh",
        "-c",
        "echo counting $$; exec cat",
    ]);
    let mut stat = Daemon::start(with_tracefs(&stat));
    let waiting = stat.wait_for("counting ");
    workload.send_line();
    workload.wait_for("done ");
    run(&format!("kill {waiting}"));
    let finished = recording.stop();
    stat.wait_for(&format!(",{event},"));
    let log = stat.log();
    let line = log.lines().find(|line| line.contains(&format!(",{event},"))).unwrap();
    let count: f64 = line.split(',').next().unwrap().parse().unwrap();
    (finished, if line.contains("msec") { count * 1e6 } else { count })
}

fn expect_total(event: &str, options: &str, tolerance: f64) -> Finished {
    let (finished, counted) = record_beside_perf(event, options);
    let ratio = finished.profile.weight() / counted;
    println!("{event}: {ratio:.4} of {counted}");
    assert!((ratio - 1.0).abs() <= tolerance, "{ratio} of {counted}: {}", finished.summary);
    finished.profile.thread("main").expect_weight(99.0..=100.0, |it| it.root() == "Counting.main");
    finished
}

#[test]
fn a_software_event_and_a_tracepoint_agree_with_perf_stat_and_with_a_known_split() {
    for event in ["page-faults", "syscalls:sys_enter_write"] {
        let profile = expect_total(event, "", 0.01).profile.only(|it| it.has("Counting.work"));
        let share = profile.percent_of_weight(|it| it.has("Counting.threeQuarters"));
        // The samples have unequal weights, so they are worth about half as many independent ones.
        Planted { share: 75.0, drift: 1.0, resolution: 12.0 }.expect(
            share,
            profile.count() / 2,
            &profile,
        );
    }
}

#[test]
fn context_switches_and_the_task_clock_agree_with_perf_stat() {
    expect_total("context-switches", "", 0.05);
    expect_total("task-clock", "-F 999", 0.1);
}

#[test]
fn a_perf_event_is_sampled_on_any_kernel_and_kept_in_each_format() {
    let (sandbox, workload) = (Sandbox::create(), Jdk::newest().start("Trickle"));
    let file = sandbox.path("app.jfr");
    let mut recording = Recording::start(jprof(&format!(
        "-p {} -e cpu,PERF:CS -o {}",
        workload.pid(),
        file.display()
    )));
    recording.wait_for_samples(50);
    assert!(recording.stop().summary.contains("== perf:context-switches: "));
    let profile = sandbox.report("app.jfr -e perf:cs");
    assert!(profile.weight() >= 10.0);
    sandbox.run("report app.jfr -o both.pb.gz -o app.html");
    for file in ["both.pb.gz", "app.html"] {
        assert_eq!(
            sandbox.report(&format!("{file} -e perf:context-switches")).weight(),
            profile.weight()
        );
    }
    assert!(sandbox.run("diff app.jfr both.pb.gz")[0].contains("== perf:context-switches"));
}

#[test]
fn an_event_that_cannot_be_sampled_is_refused_with_the_fix() {
    let workload = Jdk::newest().start("Trickle");
    let command = |events: &str| jprof(&format!("-p {} -d 200ms -e {events}", workload.pid()));
    for (events, part) in [
        ("perf:page-fault", "nearest are page-faults, "),
        ("perf:sys_enter_write", "nearest are syscalls:sys_enter_write, "),
        ("perf:cs,perf:faults", "one perf event at a time"),
    ] {
        expect_refusal(with_tracefs(&command(events)), 1, &[part]);
    }
    let hidden =
        "mount -t tmpfs none /sys/kernel/tracing; mount -t tmpfs none /sys/kernel/debug || true";
    expect_refusal(
        wrapped("unshare --mount", hidden, &command("perf:sched:sched_switch")),
        1,
        &["mount -t tracefs"],
    );
    let devices = fs::read_dir("/sys/bus/event_source/devices").unwrap();
    if devices.flatten().any(|it| {
        it.path().join("events/instructions").exists()
            || it.path().join("events/inst_retired").exists()
    }) {
        expect_total("instructions", "-F 999", 0.1);
    } else {
        expect_refusal(command("perf:instructions"), 1, &["no counter", "perf:page-faults"]);
    }
}
