//! Measures the size of JFR files, and the time and memory that reading them takes.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use jprof_tests::{Jdk, LIBRARY_YEARS, Recording, Sandbox, Workload, jprof, wrapped};

use crate::figures::{header, rounds};

const RECORDING_TIME: Duration = Duration::from_secs(27);
const HERTZ: u32 = 100;

fn samples(sandbox: &Sandbox, file: &str) -> f64 {
    sandbox.report(&format!("{file} -e cpu")).count() as f64
}

/// Runs jprof beside async-profiler twice: once with async-profiler's chunks as short as jprof's,
/// and once with its default.
pub fn size(jdk: &Jdk) {
    header(&[
        "Bytes for each CPU sample",
        "jprof",
        "async-profiler, 9 s chunks",
        "async-profiler, one chunk",
    ]);
    let sources = tempfile::tempdir().unwrap();
    let programs = [
        ("javac", jdk.javac_arguments(sources.path())),
        ("Spring Boot", "service.Service".into()),
        ("One hot loop", "Split".into()),
    ];
    for (name, program) in programs {
        let (sandbox, mut workload) = (
            Sandbox::create(),
            Workload::start(jdk.command(&format!("-Dwarmup=10000 Controlled {program}"))),
        );
        let path = |name: &str| sandbox.path(name).display().to_string();
        for (file, chunks) in [("short.jfr", ",chunktime=9s"), ("long.jfr", "")] {
            let own = Recording::start(jprof(&format!(
                "-p {} -F {HERTZ} -o {}",
                workload.pid(),
                path(&format!("own-{file}"))
            )));
            workload.ask(&format!(
                "async start,jfr,event=cpu,interval={}{chunks},file={}",
                1_000_000_000 / HERTZ,
                path(file)
            ));
            sleep(RECORDING_TIME - Duration::from_millis(500));
            workload.ask("async stop");
            own.stop();
        }
        let [own, short, long] = ["own-short.jfr", "short.jfr", "long.jfr"].map(|file| {
            sandbox.path(file).metadata().unwrap().len() as f64 / samples(&sandbox, file)
        });
        println!("| {name} | {own:.0} | {short:.0} | {long:.0} |");
    }
}

/// A file that is ten times as long should take ten times as long to read, and no more memory.
pub fn reading(jdk: &Jdk) {
    let (sandbox, sources) = (Sandbox::create(), tempfile::tempdir().unwrap());
    let workload = Workload::start(
        jdk.command(&format!("-Dwarmup=3000 {}", jdk.javac_arguments(sources.path()))),
    );
    let names = ["one.jfr", "one.pb.gz", "one.collapsed"];
    let outputs = names.map(|name| format!("-o {}", sandbox.path(name).display())).join(" ");
    Recording::start(jprof(&format!("-p {} -d 5 -F 1999 {outputs}", workload.pid()))).finish();
    drop(workload);
    header(&[
        "`report` on copies of one recording",
        "MB of one",
        "Seconds, 10 ÷ 1",
        "Peak memory, 10 ÷ 1",
    ]);
    for name in names {
        let [one, ten] = [1, 10].map(|copies| {
            // A pprof file cannot be joined to another.
            let files =
                if name.ends_with("gz") { [name].repeat(copies).join(" ") } else { "many".into() };
            fs::write(sandbox.path("many"), fs::read(sandbox.path(name)).unwrap().repeat(copies))
                .unwrap();
            seconds_and_megabytes(&sandbox, &sandbox.command(&format!("report {files}")))
        });
        let megabytes = sandbox.path(name).metadata().unwrap().len() as f64 / 1e6;
        println!(
            "| {} | {megabytes:.1} | {:.1} | {:.1} |",
            &name[4..],
            ten[0] / one[0],
            ten[1] / one[1]
        );
    }
}

fn seconds_and_megabytes(sandbox: &Sandbox, command: &Command) -> [f64; 2] {
    let mut command = wrapped("time -f %M -o peak", "", command);
    command.current_dir(sandbox.path(""));
    let began = Instant::now();
    jprof_tests::output(command);
    let kibibytes: f64 = fs::read_to_string(sandbox.path("peak")).unwrap().trim().parse().unwrap();
    [began.elapsed().as_secs_f64(), kibibytes * 1024.0 / 1e6]
}

/// Compares jprof and jfrconv as they turn one event of the same file into collapsed stacks.
pub fn beside_jfrconv(jdk: &Jdk) {
    const BYTES: usize = 200_000_000;
    let orders = "-Xmx256m -Dwork=200000 Orders 200 2000";
    let orders = Workload::start(jdk.with_libraries(LIBRARY_YEARS[2], orders));
    let (sandbox, _) = Sandbox::with_recording(&orders, "-e all --context tenant -d 27");
    drop(orders);
    let part = fs::read(sandbox.path("app.jfr")).unwrap();
    fs::write(sandbox.path("long.jfr"), part.repeat(BYTES.div_ceil(part.len()))).unwrap();
    header(&[
        "200 MB of JFR",
        "jprof, s",
        "jfrconv, s",
        "jfrconv ÷ jprof",
        "jprof, MB",
        "jfrconv, MB",
    ]);
    for event in ["cpu", "wall", "alloc", "lock"] {
        let own = sandbox.command(&format!("report long.jfr -e {event} -o own.collapsed"));
        let peer = jdk.with_peers(&format!("one.convert.Main --{event} long.jfr peer.collapsed"));
        let [ours, theirs, ratio, our_peak, their_peak] = rounds(3, || {
            let [[ours, our_peak], [theirs, their_peak]] =
                [&own, &peer].map(|it| seconds_and_megabytes(&sandbox, it));
            [ours, theirs, theirs / ours, our_peak, their_peak]
        });
        let [our_peak, their_peak] = [our_peak, their_peak].map(|it| it.median());
        println!(
            "| {event} | {ours:.2} | {theirs:.2} | {ratio} | {our_peak:.0} | {their_peak:.0} |"
        );
    }
}
