//! Tests that other tools read jprof's JFR files, and that jprof reads theirs.

use std::{collections::BTreeMap, fs, path::Path, sync::LazyLock};

use jprof_tests::{
    Jdk, Planted, Profile, Recording, Sample, Sandbox, Workload, jprof, output,
    rig::{Mount, wait_until},
};
use serde_json::Value;

use crate::main_job::{DEBUG_NON_SAFEPOINTS, SPLIT_THREAD};

/// Returns a sandbox with `app.jfr` and `app.pb.gz` from one recording of every event. The JFR file
/// has two chunks, with different code in each.
fn recorded() -> Sandbox {
    static FILES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let (sandbox, mut workload) = (Sandbox::create(), Jdk::newest().start("Spiking"));
        let file = sandbox.path("app.jfr");
        let mut recording = Recording::start(jprof(&format!(
            "-p {} -e all,off-cpu -o {}",
            workload.pid(),
            file.display()
        )));
        wait_until("jprof had stored a chunk", || file.exists());
        workload.send_line();
        workload.wait_for("spiked");
        let samples = recording.catch_up().samples;
        recording.wait_for_samples(samples + 100);
        let run = recording.stop();
        [&file, &run.file].map(|path| fs::read(path).unwrap())
    });
    Sandbox::with_files(&[("app.jfr", &FILES[0]), ("app.pb.gz", &FILES[1])])
}

/// The number of samples for each thread and stack. A stack is its methods and lines, leaf first.
type Counts = BTreeMap<(String, String), u64>;

fn counts_of(profile: &Profile) -> Counts {
    let mut counts = Counts::new();
    for sample in &profile.samples {
        let frames = sample.frames.iter().rev().map(|frame| {
            let name = if frame.file.is_empty() && !frame.name.contains("$$") {
                &frame.name
            } else {
                frame.name.rsplit('.').next().unwrap()
            };
            format!("{name}:{}", frame.line)
        });
        *counts
            .entry((sample.thread_name.clone(), Vec::from_iter(frames).join(";")))
            .or_default() += sample.count;
    }
    counts
}

pub fn sum_of_collapsed(text: &str) -> f64 {
    text.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

pub fn jfrconv(sandbox: &Sandbox, arguments: &str) -> String {
    let mut command =
        Jdk::newest().with_peers(&format!("one.convert.Main {arguments} converted.collapsed"));
    command.current_dir(sandbox.path(""));
    output(command);
    fs::read_to_string(sandbox.path("converted.collapsed")).unwrap()
}

fn count_in_summary(summary: &str, name: &str) -> u64 {
    let row = summary.lines().find_map(|line| line.trim_start().strip_prefix(name)).expect(summary);
    row.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_jfr_file_and_a_pprof_file_of_one_recording_have_the_same_totals() {
    let sandbox = recorded();
    for event in ["cpu", "wall", "off-cpu", "alloc"] {
        let [stored, direct] =
            ["jfr", "pb.gz"].map(|ending| sandbox.report(&format!("app.{ending} -e {event}")));
        assert!(
            stored.count() > 100 && stored.totals() == direct.totals(),
            "{event}:\n{stored}\n{direct}"
        );
    }
    assert!(
        sandbox.report("app.jfr -e cpu").totals()
            == Profile::read(&sandbox.path("app.pb.gz")).only(|it| it.count > 0).totals()
    );
    sandbox.run("report app.jfr -o again.jfr");
    assert_eq!(sandbox.run("report again.jfr"), sandbox.run("report app.jfr"));
}

#[test]
fn the_jfr_tool_of_each_jdk_prints_the_same_samples_as_jprof() {
    let sandbox = recorded();
    let (file, cpu) =
        (sandbox.path("app.jfr").display().to_string(), sandbox.report("app.jfr -e cpu"));
    for jdk in Jdk::since(11) {
        let summary = jdk.jfr(&format!("summary {file}"));
        assert_eq!(
            [
                count_in_summary(&summary, "Chunks:"),
                count_in_summary(&summary, "jdk.ExecutionSample")
            ],
            [2, cpu.count()]
        );
        let text = jdk.jfr(&format!("print --stack-depth 20 {file}"));
        for part in [
            "Spiking.spike(int)",
            "objectClass = byte[]",
            "jprof.WallSample {",
            "jprof.OffCpuSample {",
            "jdk.ActiveSetting {",
        ] {
            assert!(text.contains(part), "{jdk} prints no {part}");
        }
        let json =
            jdk.jfr(&format!("print --json --stack-depth 999 --events jdk.ExecutionSample {file}"));
        let (json, mut counts): (Value, _) = (serde_json::from_str(&json).unwrap(), Counts::new());
        for event in json["recording"]["events"].as_array().unwrap() {
            let frames = event["values"]["stackTrace"]["frames"].as_array().unwrap().iter();
            let frames = frames.map(|it| {
                format!("{}:{}", it["method"]["name"].as_str().unwrap(), it["lineNumber"])
            });
            let thread = event["values"]["sampledThread"]["javaName"].as_str().unwrap();
            *counts.entry((thread.into(), Vec::from_iter(frames).join(";"))).or_default() += 1;
        }
        assert_eq!(counts, counts_of(&cpu), "{jdk}");
    }
}

#[test]
fn mission_control_reads_the_same_samples() {
    let sandbox = recorded();
    let text = output(
        Jdk::newest().with_peers(&format!("MissionControl {}", sandbox.path("app.jfr").display())),
    );
    let mut counts = Counts::new();
    for (thread, frames) in
        text.lines().filter_map(|line| line.strip_prefix("jdk.ExecutionSample\t")?.split_once('\t'))
    {
        *counts.entry((thread.into(), frames.into())).or_default() += 1;
    }
    assert_eq!(counts, counts_of(&sandbox.report("app.jfr -e cpu")));
    let allocations =
        format!("{} samples in", text.matches("jdk.ObjectAllocationInNewTLAB\t").count());
    assert!(sandbox.run("report app.jfr -e alloc")[0].starts_with(&allocations), "{allocations}");
}

#[test]
fn jfrconv_gives_the_same_amounts() {
    let sandbox = recorded();
    let [cpu, wall, alloc] =
        ["cpu", "wall", "alloc"].map(|event| sandbox.report(&format!("app.jfr -e {event}")));
    let stacks = jfrconv(&sandbox, "--cpu app.jfr");
    assert_eq!(sum_of_collapsed(&stacks), cpu.count() as f64);
    let spike = Vec::from_iter(stacks.lines().filter(|line| line.contains(";Spiking.spike")));
    assert_eq!(
        sum_of_collapsed(&spike.join("\n")),
        cpu.only(|it| it.has("Spiking.spike")).count() as f64
    );
    assert_eq!(sum_of_collapsed(&jfrconv(&sandbox, "--alloc --total app.jfr")), alloc.weight());
    // Each thread's time is rounded to a whole period in each chunk.
    let threads = std::collections::BTreeSet::from_iter(
        wall.samples.iter().map(|it| (&it.thread_name, it.thread_id)),
    )
    .len();
    let periods = sum_of_collapsed(&jfrconv(&sandbox, "--wall app.jfr"));
    assert!(
        (periods - wall.weight() * 99e-9).abs() <= threads as f64,
        "{periods} for {} ns",
        wall.weight()
    );
    // jfrconv's heatmap spreads a wait over time by the sampling period, which it reads from the
    // file's settings.
    assert!(jfrconv(&sandbox, "--wall -o heatmap app.jfr").contains("<canvas"));
}

#[test]
fn killing_jprof_leaves_every_whole_chunk() {
    let (sandbox, workload) =
        (Sandbox::with_files(&[("app.jfr", b"earlier")]), Jdk::newest().start("Trickle"));
    let file = sandbox.path("app.jfr");
    let recording =
        Recording::start(jprof(&format!("-p {} -e wall -o {}", workload.pid(), file.display())));
    assert_eq!(fs::read(&file).unwrap(), b"earlier");
    wait_until("jprof had stored a chunk", || fs::read(&file).unwrap().starts_with(b"FLR"));
    recording.kill();
    let [summary, warnings] = sandbox.run("report app.jfr --thread ^worker$");
    let seconds: f64 = summary.split(' ').nth(3).unwrap().parse().unwrap();
    assert!((9.0..=10.0).contains(&seconds) && warnings.is_empty(), "{summary}{warnings}");
    assert_eq!(
        count_in_summary(&Jdk::newest().jfr(&format!("summary {}", file.display())), "Chunks:"),
        1
    );
}

#[test]
fn a_disk_that_fills_costs_only_the_chunks_that_do_not_fit() {
    let (sandbox, disk, workload) =
        (Sandbox::create(), Mount::tmpfs("1m"), Jdk::newest().start("Trickle"));
    let file = disk.path().join("app.jfr");
    let mut daemon = jprof_tests::rig::Daemon::start(jprof(&format!(
        "-p {} -e wall -o {}",
        workload.pid(),
        file.display()
    )));
    wait_until("jprof had stored a chunk", || file.exists());
    assert!(fs::write(disk.path().join("filler"), vec![0; 1 << 20]).is_err());
    daemon.signal(nix::sys::signal::SIGINT);
    assert_eq!(daemon.wait().code(), Some(1));
    assert!(daemon.log().contains("s that could not be written: No space"), "{}", daemon.log());
    fs::copy(file, sandbox.path("app.jfr")).unwrap();
    assert_eq!(sandbox.run("report app.jfr")[1], "");
}

/// The share of `Split.sixty` as the other profilers measure it. They sample less exactly than
/// jprof, and share the CPUs with other tests here.
const SIXTY: Planted = Planted { share: 60.0, drift: 5.0, resolution: 18.0 };

#[track_caller]
fn expect_split(profile: &Profile) {
    let worker = profile.thread(SPLIT_THREAD);
    SIXTY.expect(
        worker
            .percent(|it| it.has_in_order(&["java.lang.Thread.run", "Split.round", "Split.sixty"])),
        worker.count(),
        &worker,
    );
}

/// Returns the bytes of each allocation event of the main thread, in order of time, as the JDK's
/// `jfr` reads them. The flag is true if they are sample weights, and false if they are TLAB sizes,
/// as in older JDKs.
fn allocations_of_main(file: &Path) -> (Vec<f64>, bool) {
    let arguments = "print --json --stack-depth 1 --events jdk.ObjectAllocation*";
    let json = Jdk::newest().jfr(&format!("{arguments} {}", file.display()));
    let json: Value = serde_json::from_str(&json).unwrap();
    let events = json["recording"]["events"].as_array().unwrap().iter().map(|it| &it["values"]);
    let events = Vec::from_iter(events.filter(|it| it["eventThread"]["javaName"] == "main"));
    let bytes = |event: &&Value| {
        ["weight", "tlabSize", "allocationSize"].iter().find_map(|it| event[it].as_f64()).unwrap()
    };
    (events.iter().map(bytes).collect(), events[0]["weight"].is_number())
}

#[test]
fn a_flight_recording_that_starts_late_has_no_allocation_from_before() {
    let (sandbox, jdk) = (Sandbox::create(), Jdk::newest());
    // The workload allocates a quarter of this total before it is ready.
    let mut workload = jdk.start("-Xmx64m -Dtotal=1000000000 Allocating 1024");
    let (pid, file) = (workload.pid(), sandbox.path("late.jfr"));
    let jcmd = |arguments: &str| {
        output(jdk.command(&format!("-m jdk.jcmd/sun.tools.jcmd.JCmd {pid} {arguments}")))
    };
    jcmd("JFR.start name=late settings=profile");
    let counted = crate::allocation::allocate(&mut workload);
    jcmd(&format!("JFR.stop name=late filename={}", file.display()));
    let stored: f64 = allocations_of_main(&file).0.iter().sum();
    let read = sandbox.report("late.jfr -e alloc").thread("main").weight();
    assert!(read > 0.0 && read <= 1.01 * counted && stored - read >= 250e6, "{read} of {stored}");
    assert!(sandbox.run("report late.jfr -e alloc")[0].contains("first allocation sample"));
}

#[test]
fn async_profilers_native_memory_is_read_with_its_leaks() {
    let sandbox = Sandbox::create();
    let options = format!("start,jfr,nativemem,file={}", sandbox.path("peer.jfr").display());
    let arguments =
        format!("-Dleaks=100 -Dbytes=40000 -DasyncProfiler={options} NativeLeaks malloc");
    let mut workload = Workload::start(Jdk::newest().with_peers(&arguments));
    workload.send_line();
    workload.wait_for("leaked ");
    assert!(workload.finish());
    let [all, left] =
        ["alloc", "leak"].map(|it| sandbox.report(&format!("peer.jfr -e native-{it}")));
    assert_eq!(all.weight(), sum_of_collapsed(&jfrconv(&sandbox, "--nativemem --total peer.jfr")));
    // The JVM also allocates under the Java method when it links the call, so only the C function
    // counts.
    let planted = |profile: &Profile| {
        let is_planted = |it: &Sample| it.has_part("Java_NativeLeaks_get");
        profile.only(is_planted).weight()
    };
    assert_eq!([planted(&all), planted(&left)], [40e6, 4e6]);
}

#[test]
fn the_jdks_own_files_are_read() {
    for jdk in Jdk::long_term() {
        let sandbox = Sandbox::create();
        let file = sandbox.path("jdk.jfr").display().to_string();
        let settings = "<configuration version='2.0'><event name='jdk.ActiveSetting'><setting name='enabled'>true</setting></event>\
            <event name='jdk.ExecutionSample'><setting name='enabled'>true</setting><setting name='period'>2 ms</setting></event></configuration>";
        fs::write(sandbox.path("fast.jfc"), settings).unwrap();
        let recording = |name: &str, settings: &str| {
            format!(
                "-XX:StartFlightRecording=settings={settings},filename={}",
                sandbox.path(name).display()
            )
        };
        let flags = format!(
            "{DEBUG_NON_SAFEPOINTS} -Dwarmup=3000 -DexitNormally=true {}",
            recording("jdk.jfr", sandbox.path("fast.jfc").to_str().unwrap())
        );
        let mut split = jdk.start(&format!("{flags} Split"));
        let mut allocating = jdk.start(&format!(
            "-Dtotal=400000000 {} Allocating 1024",
            recording("alloc.jfr", "profile")
        ));
        // JDK 8 records only a few of the TLABs from just after its start.
        crate::allocation::allocate(&mut allocating);
        assert!(split.finish() && allocating.finish());

        let profile = sandbox.report("jdk.jfr -e cpu");
        assert_eq!(
            profile.count(),
            count_in_summary(&Jdk::newest().jfr(&format!("summary {file}")), "jdk.ExecutionSample")
        );
        assert_eq!(profile.weight(), profile.count() as f64 * 2e6);
        expect_split(&profile);
        assert!(sandbox.run("report jdk.jfr")[0].contains("at most five threads"), "{jdk}");
        // The JDK can drop events, so the reference is the content of its file.
        let (weights, has_weights) = allocations_of_main(&sandbox.path("alloc.jfr"));
        let allocated = sandbox.report("alloc.jfr -e alloc").thread("main");
        // The first sample's weight counts from the start of the thread, so jprof leaves it out.
        assert_eq!(allocated.weight(), weights[has_weights.into()..].iter().sum::<f64>(), "{jdk}");
        assert!(
            allocated.percent(|it| it.has_in_order(&["Allocating.threeQuarters", "byte[]"])) > 0.0,
            "{allocated}"
        );
    }
}

#[test]
fn async_profilers_files_are_read() {
    let sandbox = Sandbox::create();
    let options = format!(
        "start,jfr,event=cpu,interval=2ms,wall=20ms,alloc=1k,chunktime=5s,file={}",
        sandbox.path("peer.jfr").display()
    );
    let mut workload = Workload::start(
        Jdk::newest()
            .with_peers(&format!("{DEBUG_NON_SAFEPOINTS} -DasyncProfiler={options} Split")),
    );
    wait_until("async-profiler had begun a second chunk", || {
        fs::read(sandbox.path("peer.jfr"))
            .unwrap()
            .windows(6)
            .filter(|it| it == b"FLR\0\0\x02")
            .count()
            > 1
    });
    assert!(sandbox.run("report peer.jfr")[1].contains("is cut short in chunk 2"));
    assert!(workload.finish());
    for (event, nanos) in [("cpu", 2e6), ("wall", 20e6)] {
        let profile = sandbox.report(&format!("peer.jfr -e {event}"));
        assert_eq!(
            profile.count() as f64,
            sum_of_collapsed(&jfrconv(&sandbox, &format!("--{event} peer.jfr")))
        );
        assert_eq!(profile.weight(), profile.count() as f64 * nanos);
    }
    expect_split(&sandbox.report("peer.jfr -e cpu"));
}
