//! What a person reads at the end of a recording.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fmt::Write,
};

use jprof_common::record::Outcome;

use super::printable;
use crate::profile::{Event, Kind, Line, Profile};

const TOP_ROWS: usize = 10;
const MAX_NAME_CHARACTERS: usize = 200;
/// With fewer, chance alone moves a share by over ten points in one recording of twenty.
const ENOUGH_SAMPLES: u64 = 100;

#[derive(Clone, Copy, Default)]
struct Time {
    own: u64,
    total: u64,
    is_java: bool,
}

pub fn heading(profile: &Profile) -> String {
    let weight = profile.samples.iter().map(|sample| sample.weight as f64).sum::<f64>();
    let (seconds, hertz) = (weight.abs() / 1e9, 1.0 / profile.period.as_secs_f64());
    let start =
        format!("{} samples in {:.1} s", profile.quality.samples(), profile.duration.as_secs_f64());
    match profile.event {
        Event::Cpu => format!("{start} at {hertz:.0} Hz, {seconds:.2} s of CPU time"),
        Event::Wall => format!("{start}, {seconds:.2} s of wall-clock time over all threads"),
        Event::OffCpu => format!("{start}, {seconds:.2} s blocked over all threads"),
        Event::Alloc => format!("{start}, {} allocated", bytesize::ByteSize(weight as u64)),
    }
}

pub fn summary(profile: &Profile) -> String {
    let mut text = heading(profile) + "\n";
    let all =
        profile.samples.iter().map(|sample| profile.amount(sample)).fold(0, u64::saturating_add);
    let [by_self, by_total] = match profile.event {
        Event::Alloc => ["Top classes by bytes", "Top Java methods by total bytes"],
        _ => ["Top by self time", "Top Java methods by total time"],
    };
    let mut rows: Vec<_> = times(profile).into_iter().collect();
    rows.sort_by_key(|(name, time)| (Reverse(time.own), *name));
    table(&mut text, by_self, rows.iter().filter(|(_, time)| time.own > 0), all);
    // Otherwise the frames that start every native thread would lead.
    rows.sort_by_key(|(name, time)| (Reverse((time.total, time.own)), *name));
    table(&mut text, by_total, rows.iter().filter(|(_, time)| time.is_java), all);
    text + &quality(profile)
}

fn times(profile: &Profile) -> HashMap<&str, Time> {
    let mut times: HashMap<&str, Time> = HashMap::new();
    let mut counted = HashSet::new();
    for sample in &profile.samples {
        counted.clear();
        // Every wait ends in the scheduler, which tells nobody anything.
        let find = |test: fn(&Line) -> bool| profile.lines(sample).position(test);
        let leaf = || find(|it| it.kind.is_java()).or_else(|| find(|it| it.kind != Kind::Kernel));
        let leaf = profile.event.has_waits().then(leaf).flatten().unwrap_or(0);
        let amount = profile.amount(sample);
        for (depth, line) in profile.lines(sample).skip(leaf).enumerate() {
            // A recursive method counts once.
            if (depth == 0 || line.kind != Kind::Marker) && counted.insert(&line.function.name) {
                let time = times.entry(&line.function.name).or_default();
                time.own = time.own.saturating_add(if depth == 0 { amount } else { 0 });
                time.total = time.total.saturating_add(amount);
                time.is_java |= line.kind.is_java();
            }
        }
    }
    times
}

fn table<'a>(
    text: &mut String,
    title: &str,
    rows: impl Iterator<Item = &'a (&'a str, Time)>,
    count: u64,
) {
    for (index, (name, time)) in rows.take(TOP_ROWS).enumerate() {
        if index == 0 {
            let _ = writeln!(text, "\n   self   total  {title}");
        }
        let _ = writeln!(
            text,
            "{:>7} {:>7}  {}",
            share(time.own, count),
            share(time.total, count),
            printable(&shortened(name))
        );
    }
}

/// Keeps both ends, which have the package and the method.
fn shortened(name: &str) -> String {
    let (length, kept) = (name.chars().count(), MAX_NAME_CHARACTERS / 2);
    if length <= MAX_NAME_CHARACTERS {
        return name.into();
    }
    name.chars().take(kept - 1).chain(['…']).chain(name.chars().skip(length - kept)).collect()
}

/// Waits are timed and not counted, so a few of those are as good as many.
fn too_few(profile: &Profile) -> Option<String> {
    let advice = match profile.event {
        Event::Cpu => "Record for longer, or raise --frequency.",
        Event::Alloc => {
            "There is at most one for each TLAB: record\nfor longer, or start the JVM with -XX:TLABSize=512k -XX:-ResizeTLAB."
        }
        Event::Wall | Event::OffCpu => return None,
    };
    (profile.quality.samples() < ENOUGH_SAMPLES)
        .then(|| format!("These are too few samples to trust. {advice}\n"))
}

pub fn quality(profile: &Profile) -> String {
    let quality = &profile.quality;
    let taken = quality.samples() + quality.lost;
    if taken == 0 {
        let cause = match profile.event {
            _ if !profile.samples.is_empty() => return String::new(),
            Event::Alloc => "No thread needed more memory",
            Event::OffCpu => "No thread was blocked",
            Event::Cpu | Event::Wall => "No thread was running at any sample",
        };
        return format!("{cause}. Put load on the JVM, or record for longer.\n");
    }
    let whole = quality.outcomes.get(&Outcome::Whole).copied().unwrap_or(0);
    let cuts = quality.outcomes.iter().filter(|(outcome, _)| **outcome != Outcome::Whole);
    let reasons: Vec<_> = cuts
        .map(|(outcome, count)| format!("{} {}", outcome.name(), share(*count, taken)))
        .collect();
    let mut text = format!(
        "\nStacks: {} whole, {} cut{}, {} lost\n",
        share(whole, taken),
        share(quality.samples() - whole, taken),
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        share(quality.lost, taken),
    );
    text.extend(too_few(profile));
    if quality.stale > 0 {
        let _ = writeln!(
            text,
            "{} have a frame whose code was freed before it could be named.",
            share(quality.stale, taken)
        );
    }
    if quality.guessed > 0 {
        let _ = writeln!(
            text,
            "{} are whole by a guess, and may lack a frame.",
            share(quality.guessed, taken)
        );
    }
    if quality.thinned > 0 {
        let _ = writeln!(
            text,
            "{} had a new stack after the room for stacks was full. A random part of those stands for all.",
            share(quality.thinned.min(taken), taken)
        );
    }
    if quality.approximate > 0 {
        let _ = writeln!(
            text,
            "In {} the top frame's inlining and line are approximate: its code was compiled without\n\
             DebugNonSafepoints, which --debug-non-safepoints sets for later compilations.",
            share(quality.approximate, taken),
        );
    }
    text
}

/// Never rounds a few to none, or nearly all to all.
fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        ..0.1 if part != 0 => "<0.1%".into(),
        percent if percent > 99.9 && part != whole => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}
