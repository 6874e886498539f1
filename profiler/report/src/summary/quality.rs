//! Accounts for every sample: what was cut, guessed or lost.

use std::fmt::Write;

use jprof_common::record::Outcome;
use jprof_model::{frames::FRAMES_LEFT_OUT, loss::LossKind, text::share};

use super::{offset, tally::Tally};
use crate::profile::Profile;

/// With fewer samples than this, chance alone moves a share by over ten percentage points in one
/// recording of twenty.
const ENOUGH_SAMPLES: u64 = 100;

fn too_few(profile: &Profile) -> Option<String> {
    let advice = profile.event.words.more_samples?;
    (1..ENOUGH_SAMPLES).contains(&profile.samples).then(|| {
        format!(
            "The shares of {} rest on too few samples to trust.\n{advice}\n",
            profile.event.name
        )
    })
}

/// Says how far an event's samples can be trusted. The counts are from before any filter.
pub fn quality(profile: &Profile, is_filtered: bool) -> String {
    let quality = &profile.quality;
    let mut text = describe_stacks(profile, is_filtered);
    if quality.untracked > 0 {
        let why =
            profile.event.words.why_untracked.map(|why| format!(": {why}")).unwrap_or_default();
        let share = share(quality.untracked.min(quality.samples()), quality.samples());
        let _ = writeln!(
            text,
            "{share} of what was sampled could not be followed, and is left out{why}."
        );
    }
    text.extend(profile.event.words.caveat.map(|caveat| format!("{caveat}\n")));
    text
}

/// Says what was lost, and when. Times are given as offsets from `origin`.
pub(super) fn describe_losses(profile: &Profile, origin: u64) -> String {
    let losses = profile.losses.describe(profile.taken());
    let mut text = String::from_iter(losses.map(|loss| format!("Warning: {loss}.\n")));
    let ranges = || profile.losses.iter().map(|loss| &loss.range).filter(|range| range.start != 0);
    if let Some((first, last)) =
        ranges().map(|it| it.start).min().zip(ranges().map(|it| it.end).max())
    {
        let [first, last] = [first, last].map(|time| offset(time, origin));
        let _ = writeln!(text, "The losses are between {first} and {last}.");
    }
    text
}

/// Says how much of the event is in stacks that lack their middle frames, if any is.
pub(super) fn describe_depth(tally: &Tally) -> String {
    if tally.too_deep == 0 {
        return String::new();
    }
    let share = share(tally.too_deep, tally.overview.total.weight);
    format!("{share} is in stacks so deep that they have {FRAMES_LEFT_OUT} in their middle.\n")
}

fn describe_stacks(profile: &Profile, is_filtered: bool) -> String {
    let quality = &profile.quality;
    let [gone, without_stacks] = LossKind::ALL.map(|kind| profile.losses.count(kind));
    let lost = gone.saturating_add(without_stacks);
    let taken = quality.samples().saturating_add(lost);
    let is_empty = profile.total.weight == 0 && profile.samples == 0;
    if is_empty && is_filtered {
        return "No sample of this event passes the filters.\n".into();
    }
    if is_empty && lost == 0 {
        return format!(
            "{}. Put load on the JVM, or record for longer.\n",
            profile.event.words.why_empty
        );
    }
    // Other tools' files can count lost samples, but do not say how their stack walks ended.
    if quality.samples() == 0 && (lost == 0 || profile.samples > without_stacks) {
        return too_few(profile).map(|text| format!("\n{text}")).unwrap_or_default();
    }
    let whole = quality.outcomes.get(&Outcome::Whole).copied().unwrap_or(0);
    let cuts = quality.outcomes.iter().filter(|(outcome, _)| **outcome != Outcome::Whole);
    let reasons: Vec<_> = cuts
        .map(|(outcome, count)| format!("{} {}", outcome.name(), share(*count, taken)))
        .collect();
    let mut text = format!(
        "\nStacks{}: {} whole, {} cut{}, {} lost\n",
        if is_filtered { ", before the filters" } else { "" },
        share(whole, taken),
        share(quality.samples() - whole, taken),
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        share(lost, taken),
    );
    text.extend(too_few(profile));
    if quality.stale > 0 {
        let _ = writeln!(
            text,
            "{} of the stacks have a frame whose code was freed before it could be named.",
            share(quality.stale, taken)
        );
    }
    if quality.guessed > 0 {
        let _ = writeln!(
            text,
            "{} of the stacks needed a guess to find a caller, and may lack a frame.",
            share(quality.guessed, taken)
        );
    }
    if quality.thinned > 0 {
        let _ = writeln!(
            text,
            "{} of the samples had a new stack after the memory for stacks was full. Some of those were kept at random, and weighted to stand for all.",
            share(quality.thinned.min(taken), taken)
        );
    }
    if quality.missed_contexts > 0 {
        let _ = writeln!(
            text,
            "{} of the samples may lack their request: the garbage collector was moving it, or it was of a kind that jprof does not know.",
            share(quality.missed_contexts.min(taken), taken)
        );
    }
    if profile.without_ids > 0 {
        let _ = writeln!(
            text,
            "{} of the samples have no trace id or context in a pprof file, which holds only a limited number. A .jfr file keeps all.",
            share(profile.without_ids, profile.total.weight)
        );
    }
    if quality.approximate > 0 {
        let _ = writeln!(
            text,
            "In {} of the samples the top frame's inlining and line are approximate or left out, so a small method can count as its caller.\n\
             For exact ones, record with --recompile, or start the JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints.",
            share(quality.approximate, taken),
        );
    }
    text
}
