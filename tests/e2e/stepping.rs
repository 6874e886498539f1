//! Checks the unwinder at every instruction, by single-stepping a JVM thread.

use jprof_tests::{Jdk, cases, stepper::step};

fn expect_right_everywhere(instructions: usize) {
    Jdk::each_in_parallel(|jdk| {
        let (mut checked, mut failures) = (0, Vec::new());
        let plain = cases::on(jdk).map(|case| case.arguments.to_owned());
        let barriers = jdk
            .collectors()
            .into_iter()
            .map(|(_, flags)| format!("{flags} -Xmx256m Hard Hard$Barriers"));
        for arguments in plain.chain(barriers) {
            let report = step(jdk, &format!("-Dwarmup=400 {arguments}"), instructions, |_| {});
            checked += report.checked;
            if report.wrong_count() > 0 {
                failures.push(format!("{jdk}, {arguments}: {report}"));
            }
        }
        println!("{jdk}: checked {checked} instructions");
        assert!(failures.is_empty(), "{}", failures.concat());
    });
}

#[test]
fn a_short_run_unwinds_correctly_at_every_instruction() {
    expect_right_everywhere(3_000);
}

#[test]
#[ignore = "takes some minutes; run it with `cargo xtask step`"]
fn a_long_run_unwinds_correctly_at_every_instruction() {
    expect_right_everywhere(25_000);
}

#[test]
fn a_dropped_or_misplaced_frame_is_noticed() {
    let arguments = "-XX:-Inline Hard Hard$Calls";
    let dropped = step(&Jdk::newest(), arguments, 500, |frames| _ = frames.remove(1));
    assert_eq!(dropped.wrong_count(), 500);
    let swapped = step(&Jdk::newest(), arguments, 500, |frames| frames.swap(1, 2));
    assert!(swapped.wrong_count() > 250, "{swapped}");
}
