//! Tests that stacks are whole and correct in code that is hard to unwind, and in code that is
//! freed or replaced.

use std::{collections::HashSet, thread::sleep, time::Duration};

use jprof_tests::{
    BytecodeCheck, Jdk, Profile, Recording, Workload, cases, classes, in_parallel, jprof, record,
};
use nix::sys::signal::Signal;

use crate::main_job::{DEBUG_NON_SAFEPOINTS, SPLIT, reaches_thread_run};

/// `Churn.live` stays interpreted. If compiled, it would inline or cache one class, whose code
/// would then really run for a few instructions of the next class's turn.
const CHURN: &str = "-XX:CompileCommand=exclude,Churn::live Churn";

pub const DEBUGGER: &str =
    "-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0";

#[track_caller]
pub fn expect_whole_and_valid(check: &mut BytecodeCheck, profile: &Profile, thread: &str) {
    profile.thread(thread).expect(99.9, "reach the root", reaches_thread_run);
    let impossible = check.impossible(profile);
    let percent = 100.0 * impossible.count() as f64 / profile.count() as f64;
    assert!(
        percent <= 0.05,
        "{percent:.3}% of {} samples have a call that the bytecode cannot make:\n{impossible}",
        profile.count()
    );
}

#[test]
fn every_hard_case_gives_whole_stacks_that_match_the_bytecode() {
    Jdk::each_in_parallel(expect_every_case);
}

pub fn expect_every_case(jdk: &Jdk) {
    let mut check = jdk.bytecode_check();
    for case in cases::on(jdk) {
        let profile = record(&jdk.start(case.arguments), "-d 1 -F 9973").profile;
        expect_whole_and_valid(&mut check, &profile, "worker");
        assert!(
            profile.percent(|sample| sample.has_part(case.expected_frame)) > 0.0,
            "no {}:\n{profile}",
            case.expected_frame
        );
    }
}

#[test]
fn under_a_debugger_frames_that_are_being_deoptimized_have_their_names() {
    for jdk in Jdk::long_term() {
        let sources = tempfile::tempdir().unwrap();
        let workload =
            jdk.start(&format!("{DEBUGGER} -Dwarmup=0 {}", jdk.javac_arguments(sources.path())));
        let javac = record(&workload, "-d 6 -F 1999").profile.thread("javac");
        expect_whole_and_valid(&mut jdk.bytecode_check(), &javac, "javac");
        javac.expect(99.9, "are whole and named", |it| {
            reaches_thread_run(it) && !it.has("[stale code]")
        });
        let unpacking = javac.only(|it| it.has("Deoptimization::unpack_frames"));
        println!(
            "{:.2}% of {} unpack frames",
            100.0 * unpacking.count() as f64 / javac.count() as f64,
            javac.count()
        );
        unpacking.expect(95.0, "are named", |it| reaches_thread_run(it) && !it.has("[stale code]"));
        let impossible = jdk.bytecode_check().impossible(&unpacking);
        assert!(impossible.count() == 0, "{impossible}");
    }
}

#[test]
fn a_stub_is_under_its_true_caller_or_under_the_method_that_has_inlined_that() {
    let apart = ["both", "apart"]
        .map(|it| format!("-XX:CompileCommand=dontinline,LeafCalls::{it}"))
        .join(" ");
    Jdk::each_in_parallel(|jdk| {
        let known =
            if (9..21).contains(&jdk.version) { "LeafCalls.both" } else { "LeafCalls.copy" };
        for (flags, caller) in [("", "LeafCalls.both"), (DEBUG_NON_SAFEPOINTS, known)] {
            let arguments =
                format!("{flags} {apart} -XX:-TieredCompilation -Xbatch -Dwarmup=500 LeafCalls");
            let run = record(&jdk.start(&arguments), "-d 300ms -F 1999");
            let copying = run.profile.thread("worker").only(|it| it.leaf().contains("arraycopy"));
            copying.expect(100.0, "have the expected caller", |it| {
                it.java_names().last() == Some(&caller)
            });
            assert_eq!(run.summary.contains("--recompile"), flags.is_empty(), "{}", run.summary);
        }
    });
}

#[test]
fn a_very_deep_stack_keeps_both_ends_and_says_what_it_leaves_out() {
    const LEFT_OUT: &str = "[frames left out]";
    let cases = [("-XX:-Inline", 5000), ("-Xint", 16_000), ("-XX:-Inline", 17_000)];
    in_parallel(cases, |(mode, depth)| {
        let workload = Jdk::newest().start(&format!("{mode} Deep {depth}"));
        let run = record(&workload, "-d 700ms");
        let cycle = Vec::from_iter(["Deep.a", "Deep.b", "Deep.c"].into_iter().cycle().take(*depth));
        let spinning = run.profile.only(|sample| sample.leaf() == "Deep.spin");
        spinning.expect(100.0, "have each end frame for frame", |sample| {
            let names = sample.names();
            let [root_end, leaf_end] = Vec::from_iter(names.split(|it| *it == LEFT_OUT))[..] else {
                return false;
            };
            let own = root_end.iter().position(|it| *it == "Deep.a").unwrap();
            let has_root = match depth {
                ..16_384 => reaches_thread_run(sample) && cycle.starts_with(&root_end[own..]),
                _ => sample.root() == "[truncated]",
            };
            let leaf_end = &leaf_end[..leaf_end.len() - 1];
            has_root && cycle.ends_with(leaf_end) && root_end.len().min(leaf_end.len()) > 1000
        });
        assert!(run.summary.contains(&format!("{LEFT_OUT} in their middle")), "{}", run.summary);
        assert_eq!(run.summary.contains("cut (truncated "), *depth > 16_384, "{}", run.summary);
    });
}

#[test]
fn javac_warming_up_is_whole_and_names_its_own_methods() {
    for jdk in Jdk::long_term() {
        let sources = tempfile::tempdir().unwrap();
        let workload = jdk.start(&format!("-Dwarmup=0 {}", jdk.javac_arguments(sources.path())));
        let run = record(&workload, "-d 6 -F 1999");
        expect_whole_and_valid(&mut jdk.bytecode_check(), &run.profile, "javac");
        run.profile.expect(99.9, "are whole", |sample| !sample.is_cut());
        assert!(
            run.summary.contains("com.sun.tools.javac.main.JavaCompiler.compile"),
            "{}",
            run.summary
        );
        for phase in
            ["comp.Attr.attribTree", "parser.JavacParser.parseCompilationUnit", "jvm.Gen.genClass"]
        {
            let name = format!("com.sun.tools.javac.{phase}");
            assert!(
                run.profile.thread("javac").percent(|sample| sample.has(&name)) > 1.0,
                "no {phase}"
            );
        }
    }
}

#[test]
fn the_bytecode_check_catches_a_dropped_frame_and_a_wrong_line() {
    let jdk = Jdk::newest();
    let mut check = jdk.bytecode_check();
    let real =
        record(&jdk.start(SPLIT), "-d 300ms").profile.only(|sample| sample.has("Split.work"));
    assert!(real.count() > 0 && check.impossible(&real).count() == 0);

    let (mut dropped, mut shifted) = (real.clone(), real.clone());
    dropped
        .samples
        .iter_mut()
        .for_each(|sample| sample.frames.retain(|frame| frame.name != "Split.round"));
    assert_eq!(check.impossible(&dropped).count(), real.count());
    let frames = shifted.samples.iter_mut().flat_map(|sample| &mut sample.frames);
    frames.filter(|frame| frame.name == "Split.round").for_each(|frame| frame.line += 1);
    assert_eq!(check.impossible(&shifted).count(), real.count());
}

#[test]
fn the_top_interpreted_frame_has_its_live_line() {
    for jdk in Jdk::long_term() {
        // The loop makes no call, so the bytecode pointer that is saved in the frame stays at the
        // method's start.
        let profile = record(&jdk.start("-Xint Deep 3"), "-d 300ms -F 1999").profile;
        let source = include_str!("../java/Deep.java");
        let body = source.lines().position(|line| line.contains("x = x * 31")).unwrap() as i64 + 1;
        let spinning = profile.only(|sample| sample.has("Deep.spin"));
        for line in [body - 1, body] {
            spinning.expect(10.0, "are on each line of the loop", |sample| {
                sample.frames.iter().any(|frame| frame.name == "Deep.spin" && frame.line == line)
            });
        }
    }
}

#[test]
fn classes_that_live_100_ms_are_named_and_never_confused() {
    for jdk in Jdk::long_term() {
        for mode in ["-Xint", "-XX:ReservedCodeCacheSize=4m"] {
            let workload = jdk.start(&format!("{mode} {DEBUG_NON_SAFEPOINTS} {CHURN}"));
            let profile = record(&workload, "-d 2 -F 999").profile;
            let living = profile.only(|sample| sample.has("Churn.live"));
            living.expect(95.0, "are named", |sample| !sample.has("[stale code]"));
            living.expect(100.0, "name only the class that the thread was running", |sample| {
                let mut classes =
                    sample.frames.iter().filter_map(|frame| frame.name.split('.').next());
                classes.all(|class| !class.starts_with("Copy0") || class == sample.thread_name)
            });
            let named = living.only(|sample| sample.has_part("Copy0"));
            let classes: HashSet<_> =
                named.samples.iter().map(|sample| &sample.thread_name).collect();
            assert!(classes.len() >= 10 && named.count() > living.count() / 2, "{living}");
        }
    }
}

#[test]
fn a_late_reader_gives_no_name_rather_than_a_wrong_one() {
    for mode in ["-Xint", "-Xmixed"] {
        let workload = Jdk::newest().start(&format!("{mode} {CHURN}"));
        let command = jprof(&format!("-p {} -d 2 -F 499", workload.pid()));
        let recording = Recording::start(command);
        recording.signal(Signal::SIGSTOP);
        sleep(Duration::from_millis(1500));
        recording.signal(Signal::SIGCONT);
        let living =
            recording.finish().profile.only(|sample| sample.thread_name.starts_with("Copy0"));
        living.expect(30.0, "are stale", |sample| sample.has("[stale code]"));
        living.only(|sample| sample.has_part("Copy0")).expect(
            100.0,
            "name their own class",
            |sample| sample.has_part(&sample.thread_name),
        );
    }
}

fn redefining(jdk: &Jdk) -> Workload {
    let agent = classes().join("agent.jar");
    let options = format!("-javaagent:{} -XX:ReservedCodeCacheSize=4m", agent.display());
    jdk.start(&format!("{options} Hard Redefined"))
}

#[test]
fn code_that_is_freed_after_it_was_named_shows_its_inlined_frames_as_stale() {
    let workload = redefining(&Jdk::newest());
    let recording = Recording::start(jprof(&format!("-p {} -F 499", workload.pid())));
    for _ in 0..12 {
        sleep(Duration::from_millis(90));
        recording.signal(Signal::SIGSTOP);
        sleep(Duration::from_millis(300));
        recording.signal(Signal::SIGCONT);
    }
    recording.signal(Signal::SIGTERM);
    let profile = recording.finish().profile;
    let calls = || profile.samples.iter().flat_map(|sample| sample.frames.array_windows());
    let from_no_line = || calls().filter(|[caller, _]| caller.is_java() && caller.line == 0);
    let of_freed_code =
        || from_no_line().filter(|[caller, _]| caller.name.starts_with("Hard$Calls"));
    assert!(of_freed_code().any(|[_, callee]| callee.name == "[stale code]"), "{profile}");
    assert!(!of_freed_code().any(|[_, callee]| callee.is_java()), "{profile}");
}

#[test]
fn redefined_and_deoptimized_methods_keep_their_names() {
    for jdk in Jdk::long_term() {
        let profile = record(&redefining(&jdk), "-d 4 -F 4999").profile;
        expect_whole_and_valid(&mut jdk.bytecode_check(), &profile, "worker");
        profile.thread("worker").expect(95.0, "are named", |sample| !sample.has("[stale code]"));
    }
}
