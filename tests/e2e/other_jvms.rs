//! Tests the JDKs after the last long-term release, the Graal JIT, and a runtime made with jlink.

use std::{thread::sleep, time::Duration};

use jprof_tests::{
    Jdk, Recording, in_parallel, jprof, output, record, record_samples, rig::wait_until, run,
};

use crate::{
    allocation::expect_split_and_total,
    hard_cases::{expect_every_case, expect_whole_and_valid},
    locks::expect_waiters_and_holders,
    main_job::{DEBUG_NON_SAFEPOINTS, expect_split, samples_for_split},
    native_memory::expect_leak,
    recompile::{WARM, recompile},
    survivors::{COLLECTORS, expect_small_leak},
    waiting::expect_each_way_to_wait,
};

const GRAAL: &str = "-XX:+UnlockExperimentalVMOptions -XX:+EnableJVMCI -XX:+UseJVMCICompiler";

fn later_jdks() -> Vec<Jdk> {
    let later =
        Vec::from_iter(Jdk::all().into_iter().filter(|jdk| jdk.version > Jdk::newest().version));
    assert!(!later.is_empty());
    later
}

#[test]
fn the_later_jdks_give_every_event_with_both_layouts_of_headers() {
    let both =
        |jdk: Jdk| ["", jdk.other_headers().unwrap()].map(|flags| Jdk { flags, ..jdk.clone() });
    let jdks = Vec::from_iter(later_jdks().into_iter().flat_map(both));
    // The checks of waits need the CPUs to themselves, so they do not run in parallel.
    jdks.iter().for_each(expect_each_way_to_wait);
    in_parallel(jdks.into_iter().zip(COLLECTORS.into_iter().cycle()), |(jdk, collector)| {
        let workload = jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} -Dwarmup=1000 Split"));
        let run = record_samples(&workload, "-F 4999", samples_for_split());
        assert!(!run.summary.contains("jprof: "), "{}", run.summary);
        expect_split(&run.profile);
        let wall = record(&workload, "-e wall -d 1 -F 499").profile.thread("main");
        assert!((wall.weight() / 1e9 - 1.0).abs() < 0.05, "{wall}");
        drop(workload);
        expect_waiters_and_holders(jdk, "");
        expect_split_and_total(jdk, "Allocating 1024");
        expect_small_leak(jdk, collector);
        expect_leak(jdk, "inflater", "");

        let mut workload = jdk.start("-Xmx512m Counting");
        let recording =
            Recording::start(jprof(&format!("-p {} -e perf:page-faults", workload.pid())));
        workload.send_line();
        workload.wait_for("done ");
        let faults = recording.stop().profile.only(|it| it.has("Counting.work"));
        faults.expect_weight(60.0..=90.0, |it| it.has("Counting.threeQuarters"));
    });
}

#[test]
fn hard_cases_on_the_later_jdks_give_whole_stacks_that_match_the_bytecode() {
    in_parallel(later_jdks(), expect_every_case);
}

#[test]
fn code_from_graal_gives_whole_stacks_that_match_the_bytecode() {
    let jdk = Jdk { flags: GRAAL, ..Jdk::since(11).remove(0) };
    let sources = tempfile::tempdir().unwrap();
    let javac = jdk.javac_arguments(sources.path());
    let small = ["Calls", "Megamorphic", "Handles", "Intrinsics", "Throwing"]
        .map(|it| format!("Hard Hard${it}"));
    let cases = small.iter().map(|it| (it, "worker")).chain([(&javac, "javac")]);
    for (arguments, thread) in cases {
        let workload = jdk.start(arguments);
        let (class, least) =
            if thread == "javac" { ("com.sun.tools.javac", 30) } else { ("Hard$", 1) };
        wait_until("Graal had compiled the program", || {
            // Graal is written in Java, and needs CPU time to warm up, so this polls seldom.
            sleep(Duration::from_secs(1));
            let code = output(jprof(&format!("codecache -p {}", workload.pid())));
            let is_graals =
                |line: &&str| line.contains(class) && line.split_whitespace().any(|it| it == "4");
            code.lines().filter(is_graals).count() >= least
        });
        let profile = record(&workload, "-d 2 -F 4999").profile.thread(thread);
        expect_whole_and_valid(&mut jdk.bytecode_check(), &profile, thread);
    }
}

#[test]
fn frames_that_value_objects_extend_get_a_warning() {
    let workload = later_jdks().pop().unwrap().start("--enable-preview Trickle");
    let summary = record(&workload, "-d 100ms").summary;
    assert!(summary.contains("-XX:-ValueTypePassFieldsAsArgs"), "{summary}");
}

#[test]
fn a_runtime_without_jfr_is_recorded_and_says_why_it_was_not_recompiled() {
    // Some later JDKs come without the modules that jlink takes.
    let (jdk, folder) = (Jdk::since(21).remove(0), tempfile::tempdir().unwrap());
    let bare = Jdk { home: folder.path().join("bare"), ..jdk.clone() };
    let [whole_home, bare_home] = [&jdk, &bare].map(|it| it.home.display());
    run(&format!("{whole_home}/bin/jlink --add-modules java.base --output {bare_home}"));
    let mut workload = bare.start(WARM);
    let summary = recompile(workload.pid()).summary;
    assert!(summary.contains("the module jdk.jfr") && workload.finish(), "{summary}");
}
