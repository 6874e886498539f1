//! `cargo xtask accuracy` measures the shares of whole stacks, and of stacks that the bytecode
//! makes impossible, for jprof and for async-profiler.

use std::{
    collections::BTreeMap,
    fs,
    sync::Mutex,
    thread::{self, sleep},
    time::Duration,
};

use jprof_tests::{BytecodeCheck, Frame, Jdk, Profile, Sample, cases, record};

/// The frequencies are primes, so that no workload's own cycle is in step with them.
const SMALL: Sampling = Sampling { hertz: 4999, time: Duration::from_millis(500) };
const REAL: Sampling = Sampling { hertz: 1999, time: Duration::from_secs(2) };

const MAX_PARALLEL_RUNS: usize = 4;

/// The name and main class of each real program, and the oldest JDK that it runs on.
const PROGRAMS: [(&str, &str, u32); 3] =
    [("H2", "Database", 8), ("Lucene", "Search", 11), ("Spring Boot", "service.Service", 17)];
/// These prefixes match the threads that run the program, and not the JVM's own threads.
const THREADS: [&str; 3] = ["worker", "javac", "http-nio"];
const ROOTS: [&str; 2] =
    ["java.lang.Thread.run", "org.apache.tomcat.util.threads.TaskThread$WrappingRunnable.run"];

#[derive(Clone, Copy)]
struct Sampling {
    hertz: u32,
    time: Duration,
}

#[derive(Clone, Copy, Default)]
struct Score {
    samples: u64,
    whole: u64,
    impossible: u64,
}

impl Score {
    fn of(profile: &Profile, check: &mut BytecodeCheck, prints_failures: bool) -> Self {
        let own =
            profile.only(|sample| THREADS.iter().any(|name| sample.thread_name.starts_with(name)));
        let (cut, impossible) =
            (own.only(|sample| !ROOTS.contains(&sample.root())), check.impossible(&own));
        if prints_failures {
            eprint!("{cut}{impossible}");
        }
        Self {
            samples: own.count(),
            whole: own.count() - cut.count(),
            impossible: impossible.count(),
        }
    }

    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.whole += other.whole;
        self.impossible += other.impossible;
    }

    fn cells(self) -> String {
        let percent = |count| 100.0 * count as f64 / self.samples as f64;
        format!("{:.3}% | {:.3}%", percent(self.whole), percent(self.impossible))
    }
}

/// The scores of jprof and async-profiler for one workload, JDK and collector.
struct Run {
    workload: &'static str,
    jdk: u32,
    collector: &'static str,
    scores: [Score; 2],
}

fn main() {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    let with_collectors = |jdk: Jdk| jdk.collectors().into_iter().map(move |it| (jdk.clone(), it));
    let waiting = Mutex::new(Jdk::long_term().into_iter().flat_map(with_collectors));
    let runs = Mutex::new(Vec::new());
    header("Run");
    // Shares do not depend on speed, so the runs may compete for the CPUs.
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get().min(MAX_PARALLEL_RUNS) {
            scope.spawn(|| {
                for (jdk, collector) in std::iter::from_fn(|| waiting.lock().unwrap().next()) {
                    let finished = run_all(&jdk, collector, &filters);
                    runs.lock().unwrap().extend(finished);
                }
            });
        }
    });
    let runs = runs.into_inner().unwrap();
    totals("Workload", &runs, |run| run.workload.into());
    totals("JDK", &runs, |run| format!("{:2}", run.jdk));
    totals("Collector", &runs, |run| run.collector.into());
}

fn run_all(jdk: &Jdk, (collector, flags): (&'static str, &str), filters: &[String]) -> Vec<Run> {
    let mut check = jdk.bytecode_check();
    let sources = tempfile::tempdir().unwrap();
    let small = cases::on(jdk).map(|case| (case.name, case.arguments.to_owned(), SMALL));
    let javac =
        ("javac, warming up", format!("-Dwarmup=0 {}", jdk.javac_arguments(sources.path())), REAL);
    let real =
        PROGRAMS.iter().filter(|it| jdk.version >= it.2).map(|it| (it.0, it.1.to_owned(), REAL));
    let runs = small.chain([javac]).chain(real).filter_map(|(workload, arguments, sampling)| {
        let title = format!("{jdk}, {collector}, {workload}");
        filters.iter().all(|filter| title.contains(filter)).then(|| {
            let arguments = format!("{flags} {arguments}");
            let ours = Score::of(&with_jprof(jdk, &arguments, sampling), &mut check, true);
            let scores = [
                ours,
                Score::of(&with_async_profiler(jdk, &arguments, sampling), &mut check, false),
            ];
            row(&title, &scores);
            Run { workload, jdk: jdk.version, collector, scores }
        })
    });
    runs.collect()
}

fn totals(title: &str, runs: &[Run], key: impl Fn(&Run) -> String) {
    let mut totals: BTreeMap<String, [Score; 2]> = BTreeMap::new();
    for run in runs {
        totals
            .entry(key(run))
            .or_default()
            .iter_mut()
            .zip(run.scores)
            .for_each(|(sum, score)| sum.add(score));
    }
    header(title);
    totals.iter().for_each(|(name, scores)| row(name, scores));
}

fn header(title: &str) {
    println!(
        "\n| {title} | Samples | jprof whole | jprof impossible | async-profiler whole | async-profiler impossible |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
}

fn row(title: &str, [ours, theirs]: &[Score; 2]) {
    println!("| {title} | {} | {} | {} |", ours.samples, ours.cells(), theirs.cells());
}

fn with_jprof(jdk: &Jdk, arguments: &str, sampling: Sampling) -> Profile {
    let workload = jprof_tests::Workload::start(jdk.command(arguments));
    record(&workload, &format!("-d {}ms -F {}", sampling.time.as_millis(), sampling.hertz)).profile
}

/// Profiles a new JVM with async-profiler's defaults. It starts at the moment at which jprof would
/// attach.
fn with_async_profiler(jdk: &Jdk, arguments: &str, sampling: Sampling) -> Profile {
    let interval = 1_000_000_000 / sampling.hertz;
    let options = format!("-DasyncProfiler=start,event=cpu,threads,interval={interval}");
    let mut workload = jprof_tests::Workload::start(jdk.command(&format!("{options} {arguments}")));
    sleep(sampling.time);
    workload.finish();
    // A JVM that crashes leaves no file, and then no samples.
    let text = fs::read_to_string(workload.folder().join("peer.collapsed")).unwrap_or_default();
    Profile { samples: text.lines().map(peer_sample).collect() }
}

/// Parses a line of async-profiler's collapsed stacks, such as
/// `[thread tid=1];java/lang/Thread.run_[0];write 7`. A suffix with a digit, i or j marks a Java
/// frame.
fn peer_sample(line: &str) -> Sample {
    let (stack, count) = line.rsplit_once(' ').unwrap();
    let (thread, stack) = stack.split_once("];").unwrap_or((stack, "[no frames]"));
    let frame = |text: &str| match text.rsplit_once("_[").filter(|(_, mark)| *mark != "k]") {
        Some((name, _)) => {
            Frame { name: name.replace('/', "."), line: Frame::NO_LINES, ..Frame::default() }
        }
        None => Frame { name: text.into(), library: Some(String::new()), ..Frame::default() },
    };
    let frames = stack.split(';').map(frame).collect();
    Sample {
        frames,
        count: count.parse().unwrap(),
        thread_name: thread[1..].into(),
        ..Sample::default()
    }
}
