//! Tests time ranges, simultaneous events and diffs on workloads with known behaviour. These tests
//! need a quiet machine.

use std::time::Duration;

use jprof_tests::{Jdk, Profile, Recording, Sandbox, jprof, record};

use crate::main_job::DEBUG_NON_SAFEPOINTS;

#[test]
fn a_time_range_isolates_exactly_the_samples_of_a_planted_spike() {
    // The young generation is small, because first touching the pages of a large one would cause
    // bursts of its own.
    let (sandbox, mut workload) = (Sandbox::create(), Jdk::newest().start("-Xmn16m Spiking"));
    let file = sandbox.path("app.jfr");
    let mut recording =
        Recording::start(jprof(&format!("-p {} -F 999 -o {}", workload.pid(), file.display())));
    let before = recording.wait_for_samples(300).samples;
    workload.send_line();
    let times = workload.wait_for("spiked ");
    recording.wait_for_samples(2 * before + 200);
    let run = recording.stop();

    let rfc_3339 = |millis: &str| {
        format!("{:.3}", jiff::Timestamp::from_millisecond(millis.parse().unwrap()).unwrap())
    };
    let (start, end) = times.split_once(' ').unwrap();
    let [start, end] = [start, end].map(rfc_3339);
    let spike = |profile: &Profile| profile.only(|sample| sample.has("Spiking.spike")).count();
    let parts =
        [format!("--to {start}"), format!("--from {start} --to {end}"), format!("--from {end}")];
    let parts = parts.map(|range| sandbox.report(&format!("app.jfr {range}")));
    assert!((150..=202).contains(&spike(&run.profile)), "{}", run.profile);
    assert_eq!(parts.each_ref().map(spike), [0, spike(&run.profile), 0]);
    assert_eq!(parts.iter().map(Profile::count).sum::<u64>(), run.profile.count());
    // The same range can also be given as times of day.
    let [from, to] = [&start, &end].map(|time| &time[11..23]);
    assert_eq!(
        sandbox.report(&format!("app.jfr --from {from} --to {to}")).totals(),
        parts[1].totals()
    );

    let pasted = run
        .summary
        .lines()
        .find_map(|line| Some(&line[line.find("--from ")?..]))
        .expect(&run.summary);
    let burst = sandbox.report(&format!("app.jfr {pasted}"));
    assert_eq!(spike(&burst), spike(&run.profile), "{}", run.summary);
    burst.expect(50.0, "are of the spike", |sample| sample.has("Spiking.spike"));
}

#[test]
fn several_events_at_once_have_the_totals_of_separate_recordings() {
    let (sandbox, workload) = (Sandbox::create(), Jdk::newest().start("-Xmn16m Spiking"));
    let start =
        |options: &str| Recording::start(jprof(&format!("-p {} -F 999 {options}", workload.pid())));
    let together =
        start(&format!("-e cpu,wall -e ALL,off-cpu -o {}", sandbox.path("all.jfr").display()));
    // All the recordings run at the same time, so that they see the same work.
    let events = ["cpu", "wall", "off-cpu", "alloc"];
    let alone = events.map(|event| {
        start(&format!("-e {event} -o {}", sandbox.path(&format!("{event}.jfr")).display()))
    });
    let now = || format!("{:.3}", jiff::Timestamp::now());
    let from = now();
    std::thread::sleep(Duration::from_secs(3));
    let range = format!("--from {from} --to {} --thread pool-", now());
    alone.into_iter().chain([together]).for_each(|recording| drop(recording.stop()));
    for event in events {
        let [one, all] =
            [event, "all"].map(|file| sandbox.report(&format!("{file}.jfr -e {event} {range}")));
        let samples = match event {
            "cpu" => one.count() as f64,
            "alloc" => one.weight() / f64::from(512 << 10),
            // Waits are timed, so only the running time has a sampling error, as for `cpu`.
            _ => one.weight() / 1e6,
        };
        let (found, tolerance) =
            (all.weight() / one.weight() - 1.0, 4.5 * (2.0_f64 / samples).sqrt());
        assert!(
            samples > 400.0 && found.abs() < tolerance,
            "{event}: {found:.3} for ±{tolerance:.3} with {samples}"
        );
    }
    let wall = sandbox.report(&format!("all.jfr -e wall {range}")).weight() / 2e9;
    assert!((2.85..3.2).contains(&wall), "each thread has {wall} s of 3");
}

#[test]
fn a_planted_regression_tops_the_diff_whatever_the_durations_and_frequencies() {
    let sandbox = Sandbox::create();
    for (factor, options) in
        [(1, "-d 1 -F 1999 -o {}/before.jfr"), (3, "-d 2 -F 499 -o {}/after.pb.gz")]
    {
        let workload = Jdk::newest().start(&format!("{DEBUG_NON_SAFEPOINTS} Regressing {factor}"));
        record(&workload, &options.replace("{}", sandbox.path("").to_str().unwrap()));
    }
    let [table, _] = sandbox.run("diff before.jfr after.pb.gz");
    for title in ["changes in self", "changes in total"] {
        let top = table.lines().skip_while(|line| !line.contains(title)).nth(1).expect(&table);
        let change: f64 = top.split_whitespace().next().unwrap().parse().expect(&table);
        // Parsing grows from a tenth of a core to a quarter. The tolerance of 0.07 is 4.5 standard
        // errors.
        assert!(top.ends_with("  Regressing.parse") && (change - 0.15).abs() < 0.07, "{table}");
    }
    assert!(
        table.lines().filter(|line| line.contains("$$Lambda")).all(|line| line.contains('~')),
        "{table}"
    );
    assert!(sandbox.run("diff before.jfr before.jfr")[0].contains("Nothing changed"));

    sandbox.run("diff before.jfr after.pb.gz -o diff.pb.gz");
    let top =
        jprof_tests::run(&format!("go tool pprof -top {}", sandbox.path("diff.pb.gz").display()));
    let row = top.lines().find(|line| line.contains("Regressing.parse")).expect(&top);
    let percent: f64 =
        row.split_whitespace().nth(1).unwrap().trim_end_matches('%').parse().unwrap();
    assert!((percent - 15.0).abs() < 7.0, "{top}");
}
