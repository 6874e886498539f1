use std::time::Duration;

use jprof_common::record::Outcome;
use jprof_model::{
    application::{Application, Basis},
    events::Event,
    examples::{SECOND, START, add, empty},
    loss::{Loss, LossKind, STACK_LOST},
    samples::Batch,
    state::State,
};

use super::comparison::table;
use crate::{
    diff::{Comparison, make_comparable},
    examples::profiles,
    profile::Profile,
};

/// Returns a CPU profile. Each stack comes with the percentage of a core that it takes.
fn profile(seconds: u64, hertz: u64, stacks: &[(&str, u64)]) -> Profile {
    let mut batch = empty(&[Event::CPU]);
    batch.range = START..START + seconds * SECOND;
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
fn different_lengths_sampling_rates_and_lambda_names_do_not_count_as_changes() {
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
fn a_rise_is_listed_before_an_equal_fall() {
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

#[test]
fn a_change_within_a_library_is_charged_to_the_application_that_calls_it() {
    let side = |percent| profile(10, 100, &[("shop.Cart.load org.vendor.Driver.query", percent)]);
    let after = Profile { application: Application::new(Basis::Found, ["shop"]), ..side(80) };
    let text = table(&Comparison::new(side(20), after));
    let expected = ["+0.600 0.200 0.800 100.0% → 100.0% shop.Cart.load"];
    assert_eq!(rows(&text, "in application methods"), expected);
}

const MILLI: u64 = SECOND / 1000;

/// Returns a batch of waits, each given by its thread, its frames, its state and its nanoseconds.
fn waits(event: Event, seconds: u64, waits: &[(&str, &str, State, u64)]) -> Batch {
    let mut batch = Batch { range: START..START + seconds * SECOND, ..empty(&[event]) };
    for (thread, frames, state, nanos) in waits {
        let wait = add(&mut batch, event, thread, frames, 0);
        (wait.duration, wait.weight) = (*nanos, *nanos);
        wait.state = event.has_states().then_some(*state);
    }
    batch
}

fn compared(before: Batch, after: Batch) -> Comparison {
    Comparison::new(profiles(&[before]).remove(0), profiles(&[after]).remove(0))
}

#[test]
fn a_few_waits_are_noise_however_long_and_whatever_the_lengths_of_the_recordings() {
    let wait = |millis| ("exec-1", "a.M.pay", State::Lock, millis * MILLI);
    for event in [Event::WALL, Event::LOCK] {
        for seconds in [[10, 10], [300, 3], [3, 300]] {
            let one = waits(event, seconds[0], &[wait(12)]);
            let three = waits(event, seconds[1], &[wait(400), wait(300), wait(300)]);
            let text = table(&compared(one, three));
            assert!(text.contains("Nothing changed"), "{text}");
        }
    }
}

/// Returns a batch in which 40 methods wait at random, from a millisecond to seconds, with a heavy
/// tail. The waits of `a.M.m0` last `slowdown` times as long.
fn random_waits(random: &mut fastrand::Rng, seconds: u64, slowdown: u64) -> Batch {
    let names = Vec::from_iter((0..40).map(|number| format!("a.M.m{number}")));
    let mut all = Vec::new();
    for (number, name) in names.iter().enumerate() {
        let per_second = 60.0 * 0.8_f64.powi(number as i32);
        let mut time = 0.0;
        while {
            time -= (1.0 - random.f64()).ln() / per_second;
            time < seconds as f64
        } {
            let nanos = (1e6 / (1.0 - random.f64()).powf(0.7)).min(2e9) as u64;
            let nanos = if number == 0 { nanos * slowdown } else { nanos };
            all.push(("exec-1", &**name, State::Io, nanos));
        }
    }
    waits(Event::WALL, seconds, &all)
}

#[test]
fn waits_of_very_unequal_lengths_show_a_planted_change_and_no_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut false_alarms = 0;
    let mut found = 0;
    for seconds in [[10, 10], [40, 5], [5, 40]].repeat(10) {
        let mut diff = |slowdown| {
            let before = random_waits(&mut random, seconds[0], 1);
            table(&compared(before, random_waits(&mut random, seconds[1], slowdown)))
        };
        false_alarms += u32::from(!diff(1).contains("Nothing changed"));
        let first = rows(&diff(8), "in self").remove(0);
        found +=
            u32::from(first.starts_with('+') && !first.contains('~') && first.ends_with(".m0"));
    }
    assert!(false_alarms <= 1 && found >= 24, "{false_alarms} and {found} of 30");
}

#[test]
fn idle_time_is_left_out_unless_it_is_asked_for() {
    let service = |idle_threads, query_millis| {
        let mut all = vec![("exec-1", "a.M.query", State::Io, query_millis * MILLI); 100];
        all.extend(vec![("exec-2", "a.Pool.take", State::Idle, 10 * SECOND); idle_threads]);
        waits(Event::WALL, 10, &all)
    };
    let comparison = compared(service(10, 20), service(200, 50));
    let text = table(&comparison);
    assert!(text.contains("--state idle shows it.\nChange: +0.300 threads\n"), "{text}");
    assert_eq!(rows(&text, "in self"), ["+0.300 0.200 0.500 100.0% → 100.0% a.M.query"]);
    let text = table(&Comparison { shows_idle: true, ..comparison });
    assert!(rows(&text, "in self")[0].starts_with("+190 "), "{text}");

    // Collapsed stacks include idle time, and do not say which stacks are idle.
    let mut without_states = service(200, 50);
    without_states.samples.iter_mut().for_each(|sample| sample.state = None);
    let text = table(&compared(service(200, 50), without_states));
    assert!(text.contains("Change: +0~ threads"), "{text}");
}

#[test]
fn a_thread_that_sleeps_throughout_both_recordings_hides_no_change() {
    let service = |millis| {
        let mut all = vec![("worker", "a.M.work a.T.sleep", State::Waiting, millis * MILLI); 100];
        all.push(("main", "a.M.main a.T.sleep", State::Waiting, 10 * SECOND - millis * MILLI / 2));
        waits(Event::WALL, 10, &all)
    };
    let text = table(&compared(service(20), service(80)));
    assert!(rows(&text, "in self")[0].starts_with("+0.597 "), "{text}");
    assert!(rows(&text, "in total")[2].starts_with("-0.0030~ "), "{text}");
}

#[test]
fn lost_samples_are_reported_and_do_not_count_as_a_change() {
    let wait = |frames| ("exec-1", frames, State::Waiting, 200 * MILLI);
    let whole = || waits(Event::WALL, 2, &[wait("a.M.sleep"); 2000]);
    let lossy = |kind| {
        let mut kept = vec![wait("a.M.sleep"); 40];
        kept.extend(vec![wait(STACK_LOST); if kind == LossKind::Stacks { 1960 } else { 0 }]);
        let mut batch = waits(Event::WALL, 2, &kept);
        batch.events.get_mut(&Event::WALL).unwrap().quality.outcomes =
            [(Outcome::Whole, 40)].into();
        let range = batch.range.clone();
        Batch {
            losses: vec![Loss { range, event: Some(Event::WALL), samples: 1960, kind }],
            ..batch
        }
    };
    for kind in [LossKind::Samples, LossKind::Stacks] {
        let texts = [compared(whole(), lossy(kind)), compared(lossy(kind), whole())];
        for (text, side) in texts.iter().map(table).zip(["After", "Before"]) {
            assert!(text.contains(&format!("{side}, 98.0% of the samples")), "{text}");
            assert!(rows(&text, "in self").iter().all(|row| row.starts_with("? ")), "{text}");
            let change = if kind == LossKind::Stacks { "+0~ threads" } else { "unknown" };
            assert!(text.contains(&format!("Change: {change}")), "{text}");
        }
    }
}

#[test]
fn a_change_that_is_larger_than_what_was_lost_still_shows() {
    let mut after = profile(10, 100, &[("a.M.run", 30)]);
    after.losses.extend([&Loss { range: 0..0, event: None, samples: 20, kind: LossKind::Samples }]);
    let text = table(&Comparison::new(profile(10, 100, &[("a.M.run", 90)]), after));
    assert!(text.contains("Change: -0.600 cores") && text.contains("were lost"), "{text}");
}
