//! Tests the stacks of mounted virtual threads, which continue in frozen frames in the heap.

use jprof_tests::{Jdk, Profile, Sample, in_parallel, record};

const NAME: &str = "virtual-wörker";
/// The arguments that run `Virtual`. The heap is small, so there are many collections a second.
pub const VIRTUAL: &str = "-Xmx64m -Dwarmup=700 -XX:CompileCommand=dontinline,Virtual::* Virtual";

fn reaches_the_carriers_root(sample: &Sample) -> bool {
    sample.root() == "java.util.concurrent.ForkJoinWorkerThread.run"
}

fn expect_all_frames(profile: &Profile) {
    expect_all_frames_after(0, profile);
}

/// Checks that samples have all their frozen frames. Until the kernel has its first unwind rules, a
/// wrong guess can keep it from those frames, and userspace comes too late to read them. So up to
/// `before_rules` samples may lack them, as long as they are marked.
pub fn expect_all_frames_after(before_rules: u64, profile: &Profile) {
    let cycle = ["Virtual.a", "Virtual.b", "Virtual.c"].into_iter().cycle().take(200);
    let expected: Vec<_> =
        ["Virtual.lambda$main$0"].into_iter().chain(cycle).chain(["Virtual.parkAndSpin"]).collect();
    let is_exact = |sample: &Sample| {
        let names = sample.java_names();
        names.iter().filter(|name| name.starts_with("Virtual.")).take(202).eq(&expected)
    };
    let spinning = profile.only(|sample| sample.has("Virtual.spin"));
    println!("{:.2}% of {} have all frames", spinning.percent(is_exact), spinning.count());
    let share_with_rules = 1.0 - before_rules as f64 / spinning.count() as f64;
    assert!(
        share_with_rules > 0.9,
        "{before_rules} of {} samples came before the rules",
        spinning.count()
    );
    spinning.expect(99.0 * share_with_rules, "have all frames, in order", |sample| {
        let path =
            ["Continuation.run", "Continuation.enterSpecial", "Continuation.enter0", "Virtual.a"];
        is_exact(sample) && reaches_the_carriers_root(sample) && sample.has_in_order(&path)
    });
    spinning.expect(100.0, "are right, or say what they lack", |sample| {
        is_exact(sample) || sample.has("[unknown frozen frames]") || sample.is_cut()
    });
    spinning.expect(99.0, "have the virtual thread's name", |sample| sample.thread_name == NAME);
}

#[test]
fn a_resumed_virtual_thread_has_its_frozen_frames_on_any_kernel() {
    let workload = Jdk::since(21)[0].start(&format!("-Xint {VIRTUAL}"));
    expect_all_frames(&record(&workload, "-d 5 -F 79").profile);
}

#[test]
fn frozen_frames_are_read_under_each_collector_and_shape_of_objects() {
    let mut cases = Vec::new();
    for jdk in Jdk::since(21) {
        let mut shapes = vec![
            "-XX:+UseG1GC",
            "-XX:+UseParallelGC",
            "-XX:+UseZGC",
            "-XX:+UseG1GC -XX:-UseCompressedOops",
        ];
        shapes.push(if jdk.version < 24 {
            "-XX:+UseZGC -XX:+ZGenerational"
        } else {
            "-XX:+UseG1GC -XX:+UseCompactObjectHeaders"
        });
        cases.extend(
            shapes
                .into_iter()
                .flat_map(|shape| ["-Xmixed", "-Xint"].map(|mode| (jdk.clone(), shape, mode))),
        );
    }
    in_parallel(cases, |(jdk, shape, mode)| {
        let workload = jdk.start(&format!("{shape} {mode} {VIRTUAL}"));
        expect_all_frames(&record(&workload, "-d 1 -F 1499").profile);
    });
}

/// With the archive paged out, the kernel cannot identify the carrier's methods, so userspace walks
/// the stack again.
#[test]
fn frozen_frames_are_read_when_the_class_archive_is_not_resident() {
    let workload = Jdk::since(21)[0].start(&format!("-XX:+UseSerialGC -Xint {VIRTUAL}"));
    workload.page_out(".jsa");
    expect_all_frames(&record(&workload, "-d 0.1 -F 4999").profile);
}

#[test]
fn freezing_and_thawing_invents_no_frames() {
    in_parallel(Jdk::since(21), |jdk| {
        let mut check = jdk.bytecode_check();
        for mode in ["-XX:-Inline", "-Xint", "-XX:CompileCommand=exclude,Yielding::further"] {
            let workload = jdk.start(&format!("{mode} -Xmx64m -Dwarmup=700 Yielding"));
            let profile = record(&workload, "-d 2 -F 9973").profile;
            let carriers = profile.only(|sample| sample.thread_name.starts_with("ForkJoinPool"));
            let impossible = check.impossible(&carriers);
            let (whole, gaps) = (
                carriers.percent(reaches_the_carriers_root),
                carriers.percent(|it| it.has("[unknown frozen frames]")),
            );
            println!(
                "{jdk} {mode}: {whole:.2}% whole, {gaps:.2}% with a gap, {} of {} impossible",
                impossible.count(),
                carriers.count()
            );
            carriers.expect(99.0, "reach the root", reaches_the_carriers_root);
            carriers.expect(100.0, "yield only from a virtual thread", |it| {
                !it.has_part(".doYield") || it.has_part(".enterSpecial") || it.is_cut()
            });
            assert!(impossible.count() * 2000 <= carriers.count(), "{impossible}");
        }
    });
}
