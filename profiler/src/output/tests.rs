use std::time::{Duration, UNIX_EPOCH};

use jprof_common::record::Outcome;

use super::{collapsed, summary};
use crate::{
    process::Pid,
    profile::{Event, Kind, Location, Profile, Quality, Sample, Thread},
};

fn profile() -> Profile {
    let frames = [
        ("Main.main", Kind::Interpreted),
        ("Main.odd;name\n\x1b[2J", Kind::C2),
        ("G1CMTask::do_marking_step", Kind::Native),
        ("[truncated]", Kind::Marker),
    ];
    let thread = |name: &str| Thread { process: Pid(1), id: Pid(2), name: name.into() };
    let sample = |thread, stack: &[u32], count| Sample {
        thread,
        stack: stack.into(),
        count,
        weight: count * 10_000_000,
    };
    Profile {
        event: Event::Cpu,
        start: UNIX_EPOCH,
        duration: Duration::from_secs(2),
        period: Duration::from_millis(10),
        threads: vec![thread("main"), thread("G1 Conc#0")],
        locations: frames.map(|(name, kind)| Location::named(name, kind)).into(),
        samples: vec![sample(0, &[1, 1, 0], 6), sample(1, &[2], 2), sample(0, &[1, 3], 1)],
        quality: Quality {
            outcomes: [(Outcome::Whole, 8), (Outcome::Truncated, 1)].into(),
            lost: 1,
            ..Quality::default()
        },
    }
}

#[test]
fn collapsed_stacks_keep_names_on_one_line_and_in_one_frame() {
    let mut text = Vec::new();
    collapsed::write(&profile(), &mut text).unwrap();
    let expected = "\
Main.main;Main.odd:name��[2J;Main.odd:name��[2J 6
[G1 Conc#0];G1CMTask::do_marking_step 2
[truncated];Main.odd:name��[2J 1
";
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}

#[test]
fn the_summary_counts_recursion_once_and_accounts_for_every_sample() {
    let expected = "\
9 samples in 2.0 s at 100 Hz, 0.09 s of CPU time

   self   total  Top by self time
  77.8%   77.8%  Main.odd;name��[2J
  22.2%   22.2%  G1CMTask::do_marking_step

   self   total  Top Java methods by total time
  77.8%   77.8%  Main.odd;name��[2J
   0.0%   66.7%  Main.main

Stacks: 80.0% whole, 10.0% cut (truncated 10.0%), 10.0% lost
These are too few samples to trust. Record for longer, or raise --frequency.
";
    assert_eq!(summary(&profile()), expected);
}

#[test]
fn time_is_collapsed_in_microseconds_and_allocation_in_bytes() {
    for (event, ending) in [(Event::Wall, " 10000\n"), (Event::Alloc, " 10000000\n")] {
        let mut text = Vec::new();
        collapsed::write(&Profile { event, ..profile() }, &mut text).unwrap();
        assert!(text.ends_with(ending.as_bytes()));
    }
}

#[test]
fn the_summary_shortens_huge_names_and_does_not_round_tiny_shares_up() {
    let mut profile = profile();
    profile.locations[2] = Location::named(format!("a.{}.run", "é".repeat(65_000)), Kind::C2);
    profile.samples[0].count = 100_000;
    profile.quality.outcomes.insert(Outcome::Whole, 100_002);
    let text = summary(&profile);
    let row = format!("  <0.1%   <0.1%  a.{}…{}.run\n", "é".repeat(97), "é".repeat(96));
    assert!(text.contains(&row) && text.contains("Stacks: >99.9% whole, <0.1% cut"), "{text}");
    assert!(!text.contains("too few"), "{text}");
}
