use std::time::Duration;

use super::{Comparison, make_comparable, table};
use crate::{
    events::Event,
    examples::{SECOND, START, add, empty, profiles},
    profile::Profile,
};

/// Each stack comes with the cores that it takes, in percent.
fn profile(seconds: u64, hertz: u64, stacks: &[(&str, u64)]) -> Profile {
    let mut batch = empty(&[Event::CPU]);
    batch.span = START..START + seconds * SECOND;
    batch.events.get_mut(&Event::CPU).unwrap().period = Duration::from_nanos(SECOND / hertz);
    for (frames, percent) in stacks {
        for _ in 0..seconds * hertz * percent / 100 {
            add(&mut batch, Event::CPU, "main", frames, 0).weight = SECOND / hertz;
        }
    }
    make_comparable(&mut batch.table);
    profiles(&[batch]).remove(0)
}

fn rows(text: &str, title: &str) -> Vec<String> {
    let rows = text
        .lines()
        .skip_while(|line| !line.contains(title))
        .skip(1)
        .take_while(|line| !line.is_empty());
    rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

#[test]
fn other_lengths_rates_and_lambda_names_are_no_change() {
    let before = profile(10, 100, &[("a.M$$Lambda$7/0x0800.run a.M.one", 60), ("a.M.two", 40)]);
    let after = profile(3, 1000, &[("a.M$$Lambda.0x7f00.run a.M.one", 59), ("a.M.two", 41)]);
    let text = table(&Comparison::new(before, after));
    assert!(text.ends_with("Nothing changed by more than sampling noise (~).\n"), "{text}");
    assert!(
        rows(&text, "in total")
            .contains(&"-0.010~ 0.600 0.590 60.0% → 59.0% a.M$$Lambda.run".into()),
        "{text}"
    );
}

#[test]
fn a_regression_leads_although_a_busy_cpu_makes_another_fall_as_far() {
    let before = profile(
        10,
        100,
        &[("a.M.main a.M.fast", 70), ("a.M.main a.M.load a.M.slow", 28), ("a.M.rare", 2)],
    );
    let after = profile(
        20,
        100,
        &[("a.M.main a.M.fast", 39), ("a.M.main a.M.load a.M.slow", 58), ("a.M.rare", 3)],
    );
    let text = table(&Comparison::new(before, after));
    let expected = [
        "+0.300 0.280 0.580 28.0% → 58.0% a.M.slow",
        "-0.310 0.700 0.390 70.0% → 39.0% a.M.fast",
        "+0.010~ 0.020 0.030 2.0% → 3.0% a.M.rare",
    ];
    assert_eq!(rows(&text, "in self"), expected);
    assert!(
        rows(&text, "in total")[0].ends_with("slow")
            && rows(&text, "in total")[1].ends_with("load"),
        "{text}"
    );
}

#[test]
fn a_rare_function_that_a_short_profile_has_missed_is_noise() {
    let short = || profile(1, 100, &[("a.M.main", 100)]);
    let long = |percent| profile(30, 100, &[("a.M.main", 100), ("a.M.rare", percent)]);
    assert!(table(&Comparison::new(short(), long(1))).contains("Nothing changed"));
    assert!(table(&Comparison::new(long(1), short())).contains("Nothing changed"));
    assert!(rows(&table(&Comparison::new(short(), long(30))), "in self")[0].starts_with("+0.300 "));
}
