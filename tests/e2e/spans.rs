//! Tests that samples are labelled with their tracing span and their logging context.

use std::{collections::HashSet, fs};

use jprof_tests::{
    Finished, Jdk, LIBRARY_YEARS, Profile, Recording, Sample, Sandbox, Workload, in_parallel,
    jprof, launch, output, record,
};

use crate::{
    bad_input::expect_refusal,
    jfr::{jfrconv, sum_of_collapsed},
};

const NAMES: [&str; 4] = ["computes", "sleeps", "locks", "delegates"];
/// The arguments that run `Spans` with the SDK. The heap is small, so there are many collections a
/// second.
pub const SPANS: &str = "-Xmx96m -Xmn8m Spans sdk";
/// Keeps the workload's methods from being inlined, because between two calls compiled code does
/// not record which inlined method it is in.
const DONT_INLINE: &str = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Spans::*";
const KEYS: &str = "--context tenant,x-id,absent";

fn start(jdk: &Jdk, year: &str, arguments: &str) -> Workload {
    println!("{jdk}, libraries of {year}: {arguments}");
    Workload::start(jdk.with_libraries(year, &format!("{DONT_INLINE} {arguments}")))
}

/// Returns the year of the newest libraries that `jdk` can run. The newest Logback needs JDK 11.
fn newest_year(jdk: &Jdk) -> &'static str {
    LIBRARY_YEARS[if jdk.version > 8 { 2 } else { 1 }]
}

/// Returns the name that a sample's span must have. Each span runs a method of its own name.
pub fn expected_name(sample: &Sample) -> Option<&'static str> {
    NAMES.into_iter().find(|name| sample.has_part(&format!("Spans.{name}")))
}

/// Returns the workload's own log of its spans. Each line has a trace id, a span id and a name.
pub fn true_spans(workload: &Workload) -> HashSet<String> {
    fs::read_to_string(workload.folder().join("spans")).unwrap().lines().map(Into::into).collect()
}

/// Checks that the samples in spans have the right labels, and that the others have none. Returns
/// the samples in spans.
#[track_caller]
fn expect_spans(profile: &Profile, truth: &HashSet<String>, case: &str) -> Profile {
    let labelled = |it: &Sample| !it.label("trace_id").is_empty();
    let inside = profile.only(|it| expected_name(it).is_some());
    println!("{case}: {:.2}% of {} labelled", inside.percent(labelled), inside.count());
    inside.expect(99.0, &format!("are labelled ({case})"), labelled);
    inside.only(labelled).expect(100.0, &format!("have their own span ({case})"), |it| {
        let line = ["trace_id", "span_id", "span_name"].map(|name| it.label(name)).join(" ");
        truth.contains(&line) && Some(it.label("span_name")) == expected_name(it)
    });
    let outside = profile.only(|it| it.has("Spans.outside") || it.thread_name == "collector");
    assert_eq!(outside.only(labelled).count(), 0, "{case}:\n{}", outside.only(labelled));
    inside
}

#[track_caller]
fn expect_logging_context(profile: &Profile, case: &str) {
    // A pool's thread inherits the span, but not the logging context.
    let inside = profile.only(|it| expected_name(it).is_some() && !it.has("Spans.delegatesOn"));
    let inside = inside.only(|it| !it.label("trace_id").is_empty());
    inside.expect(100.0, &format!("have their logging context ({case})"), |it| {
        let id = it.label("x-id");
        Some(it.label("tenant")) == expected_name(it)
            && id.starts_with(&format!("größe 😀 {}.", it.label("trace_id")))
            && (120..=128).contains(&id.chars().count())
    });
    let outside = profile.only(|it| {
        it.has("Spans.outside") || (it.has("Spans.delegatesOn") && !case.contains("Inheritable"))
    });
    outside.expect(100.0, &format!("have no logging context ({case})"), |it| {
        it.label("tenant").is_empty()
    });
    profile.expect(100.0, "have only the named keys", |it| {
        it.labels.values().all(|it| it != "password")
    });
}

fn expect_all(jdk: &Jdk, year: &str, arguments: &str) {
    let (workload, case) = (start(jdk, year, arguments), format!("{jdk} {year} {arguments}"));
    let Finished { profile, summary, .. } =
        record(&workload, &format!("-e wall -F 999 -d 2 {KEYS}"));
    summary.lines().filter(|line| line.contains("lack their")).for_each(|line| println!("{line}"));
    let inside = expect_spans(&profile, &true_spans(&workload), &case);
    assert!(
        NAMES.iter().all(|name| inside.only(|it| it.label("span_name") == *name).count() > 0),
        "{case}"
    );
    expect_logging_context(&profile, &case);
}

#[test]
fn each_span_labels_its_own_method() {
    let cases = Jdk::long_term().into_iter().zip(["log4j", "logback"].into_iter().cycle());
    in_parallel(cases, |(jdk, logging)| {
        expect_all(jdk, newest_year(jdk), &format!("{SPANS} {logging}"))
    });
}

#[test]
fn spans_label_their_own_methods_on_virtual_threads() {
    in_parallel(Jdk::since(21), |jdk| {
        expect_all(jdk, LIBRARY_YEARS[2], &format!("-Dvirtual=true {SPANS} log4j"))
    });
}

#[test]
fn a_span_that_is_renamed_has_its_last_name_throughout() {
    let workload = start(&Jdk::newest(), LIBRARY_YEARS[2], "-Drename=true -Xmn256m Spans sdk");
    let inside = record(&workload, "-F 999 -d 1").profile.only(|it| it.has("Spans.first"));
    // The recording can end while a span still has its first name.
    inside.expect(95.0, "have the later name", |it| it.label("span_name") == "second");
    assert!(
        HashSet::<&str>::from_iter(inside.samples.iter().map(|it| it.label("span_id"))).len() >= 14
    );
}

#[test]
fn spans_are_read_on_any_kernel() {
    let workload = start(&Jdk::newest(), LIBRARY_YEARS[0], SPANS);
    let command = jprof(&format!("-p {} -e wall -F 199", workload.pid()));
    let mut recording = Recording::start(command);
    recording.wait_for_samples(2000);
    expect_spans(&recording.stop().profile, &true_spans(&workload), "wall");
}

#[test]
fn each_collector_and_object_layout_gives_the_right_spans() {
    let mut cases = Vec::new();
    for jdk in Jdk::all() {
        let mut shapes = Vec::from_iter(jdk.collectors().into_iter().map(|it| it.1));
        shapes.push("-XX:-UseCompressedOops -XX:-UseCompressedClassPointers");
        shapes.extend(
            (jdk.version >= 11).then_some("-XX:-CompactStrings -XX:ObjectAlignmentInBytes=16"),
        );
        shapes.extend(jdk.other_headers());
        shapes.truncate(if (22..=24).contains(&jdk.version) { 1 } else { usize::MAX });
        cases.extend(shapes.iter().map(|shape| (jdk.clone(), (*shape).to_owned())));
        let concurrent =
            shapes.iter().filter(|it| jdk.version >= 21 && it.contains("Experimental"));
        cases.extend(concurrent.map(|shape| (jdk.clone(), format!("-Dvirtual=true {shape}"))));
    }
    for (jdk, shape) in
        cases.extract_if(.., |(jdk, shape)| jdk.version == 11 && shape.contains("ZGC"))
    {
        let refused =
            record(&start(&jdk, LIBRARY_YEARS[2], &format!("{shape} {SPANS}")), "-e wall -d 500ms");
        refused.profile.expect(100.0, "have no span", |it| it.label("span_id").is_empty());
        assert!(refused.summary.contains("lack their spans: its early ZGC"), "{}", refused.summary);
    }
    in_parallel(cases, |(jdk, shape)| {
        expect_all(jdk, newest_year(jdk), &format!("{shape} {SPANS} logback"))
    });
}

#[test]
fn each_release_of_opentelemetry_logback_and_log4j_gives_the_right_labels() {
    let jdks = Jdk::long_term();
    let (oldest, middle) = (&jdks[0], &jdks[jdks.len() / 2]);
    let mut cases = Vec::new();
    for year in LIBRARY_YEARS {
        cases.push((middle, year, format!("{SPANS} logback")));
        cases.push((middle, year, "$AGENT -Xmx128m -Xmn16m Spans agent log4j".into()));
        cases.push((
            oldest,
            year,
            "$AGENT -Xmx128m -Xmn16m -Dlog4j2.enableThreadlocals=false Spans agent log4j".into(),
        ));
    }
    let others = [
        "-Dlog4j2.garbagefreeThreadContextMap=true",
        "-Dlog4j2.isThreadContextMapInheritable=true",
    ];
    cases.extend(
        others.map(|setting| (middle, LIBRARY_YEARS[1], format!("{setting} {SPANS} log4j"))),
    );
    in_parallel(cases, |(jdk, year, arguments)| expect_all(jdk, year, arguments));
}

#[test]
fn a_jvm_that_starts_under_jprof_is_read_from_its_first_spans_on() {
    let java = Jdk::newest().with_libraries(LIBRARY_YEARS[2], SPANS);
    let profile = launch(
        "-e wall -F 499",
        &jprof_tests::wrapped("env", "mkfifo input; sleep 6 > input & exec < input", &java),
    )
    .profile;
    let inside = profile.only(|it| expected_name(it).is_some());
    inside.expect(90.0, "are labelled", |it| Some(it.label("span_name")) == expected_name(it));
}

#[test]
fn every_event_has_spans_and_other_tools_count_the_same_samples() {
    let workload = start(&Jdk::newest(), LIBRARY_YEARS[2], &format!("{SPANS} logback"));
    let (sandbox, summary) =
        Sandbox::with_recording(&workload, &format!("-e all,off-cpu -F 999 -d 3 {KEYS}"));
    let truth = true_spans(&workload);
    for event in ["cpu", "wall", "off-cpu", "alloc", "lock", "lock-holder"] {
        let mut profile = sandbox.report(&format!("app.jfr -e {event}"));
        // A lock-holder sample has the holder's stack, but the span of the request that waited.
        profile.samples.retain(|it| event != "lock-holder" || expected_name(it) == Some("locks"));
        expect_spans(&profile, &truth, event);
    }
    assert!(
        summary.contains("Routes and other spans") && summary.contains("Values of tenant"),
        "{summary}"
    );
    let cpu = sandbox.report("app.jfr -e cpu");
    assert_eq!(sandbox.events("jdk.ExecutionSample").len() as u64, cpu.count());
    assert_eq!(sum_of_collapsed(&jfrconv(&sandbox, "--cpu app.jfr")), cpu.count() as f64);
    assert_eq!(
        sum_of_collapsed(&jfrconv(&sandbox, "--alloc --total app.jfr")),
        sandbox.report("app.jfr -e alloc").weight()
    );
    let labelled = cpu.only(|it| !it.label("trace_id").is_empty());
    let stored = sandbox.events("jprof.CpuSample");
    let has_trace = |it: &&serde_json::Value| {
        it["request"]["traceId"].as_str().is_some_and(|id| id.len() == 32)
    };
    assert_eq!(stored.iter().filter(has_trace).count() as u64, labelled.count());

    sandbox.run("report app.jfr -e cpu -o first.pb.gz");
    assert_eq!(sandbox.report("first.pb.gz").totals(), cpu.totals());
    let trace = labelled.samples[0].label("trace_id");
    for file in ["app.jfr", "first.pb.gz"] {
        let own = sandbox.report(&format!("{file} -e cpu --trace {}", trace.to_uppercase()));
        assert_eq!(own.totals(), cpu.only(|it| it.label("trace_id") == trace).totals());
    }
    assert_eq!(
        sandbox.report("app.jfr -e cpu --trace computes").totals(),
        cpu.only(|it| it.label("tenant") == "computes").totals()
    );
    expect_refusal(
        sandbox.command("report app.jfr --trace abc"),
        1,
        &["no sample has the trace", "--slowest"],
    );
    expect_refusal(sandbox.command("report first.pb.gz --slowest 3"), 1, &["no times", ".jfr"]);
    expect_refusal(sandbox.command("report app.jfr --slowest 0"), 2, &["from 1 to"]);
    expect_refusal(jprof("-p 1 --context a,b,c,d,e"), 2, &["at most 4"]);
    let doctor = output(jprof(&format!("doctor --pid {}", workload.pid())));
    assert!(
        doctor.contains("can be read from OpenTelemetry's SDK")
            && doctor.contains("can be read from Logback"),
        "{doctor}"
    );
}

#[test]
fn an_unknown_context_storage_gives_no_label_and_is_named() {
    let own_store = "-Dio.opentelemetry.context.contextStorageProvider=Spans$OwnStore";
    let workload = start(&Jdk::newest(), LIBRARY_YEARS[2], &format!("{own_store} {SPANS}"));
    let (sandbox, summary) =
        Sandbox::with_recording(&workload, "-e wall -d 500ms --context tenant");
    sandbox.report("app.jfr").expect(100.0, "have no request", |it| it.label("span_id").is_empty());
    let doctor = output(jprof(&format!("doctor --pid {}", workload.pid())));
    assert!(summary.contains("lack their spans: it keeps them in Spans$OwnStore"), "{summary}");
    assert!(summary.contains("lack their logging context: it has not used"), "{summary}");
    assert!(doctor.contains("Spans$OwnStore"), "{doctor}");
    expect_refusal(
        sandbox.command("report app.jfr --slowest 3"),
        1,
        &["no sample knows its request", "doctor"],
    );
}
