//! Finds who made the JVM pause: by asking for it, by allocating, or by being slow to stop.

use std::collections::BTreeMap;

use jprof_model::{samples::TimeRange, state::State};

use super::{Share, Windows, scaled, sum, total, with_main_methods, without_evidence};
use crate::explain::{
    Cause, PauseBlame, Resource, Stall, StallReason,
    actor::Origin,
    inquiry::Inquiry,
    length, overlap, part_of, ranked,
    slice::Slice,
    surroundings::{Sighting, Topic},
    usual::Usual,
};

/// The allocations before a collection count from the one before it, but for no longer than this,
/// and for no less than the second time. A collection can follow another at once.
const MAX_FILLING_NANOS: u64 = 30_000_000_000;
const MIN_FILLING_NANOS: u64 = 1_000_000_000;
/// A route allocates far more than usual if its rate has grown by this factor, it has at least one part
/// in so many of all bytes, and this many samples show that.
const SURGE_FACTOR: u64 = 3;
const SURGE_PARTS: u64 = 8;
const SURGE_SAMPLES: usize = 3;
/// Only this many of the longest pauses are looked into.
const MAX_PAUSES: usize = 8;
/// These causes of a collection say that no allocation has brought it about.
const ASKED_FOR: [&str; 5] = ["System.gc", "Diagnostic Command", "Heap ", "JvmtiEnv", "Periodic"];

pub(super) fn causers(inquiry: &Inquiry<'_>, slices: &[&Slice], cause: &mut Cause) -> Vec<Share> {
    let windows = Windows::of_slices(slices);
    let mut pauses = inquiry.explainer.stalls.within(inquiry.process, &windows.span());
    pauses.retain(|it| Some(Resource::Stall(it.reason.clone())) == cause.resource);
    let suffered =
        |pause: &Stall| windows.0.iter().map(|it| overlap(it, &pause.range)).sum::<u64>();
    pauses.sort_by_cached_key(|it| std::cmp::Reverse(suffered(it)));
    let found = Vec::from_iter(pauses.iter().take(MAX_PAUSES).filter_map(|pause| {
        let (blame, shares) = causers_of(inquiry, pause)?;
        Some((blame, scaled(shares, suffered(pause), 0), suffered(pause)))
    }));
    cause.pause_blame = ranked(found.iter().map(|it| (it.0, it.2))).first().map(|it| it.0);
    let main = found.into_iter().filter(|it| Some(it.0) == cause.pause_blame);
    let shares = with_main_methods(without_evidence(main.flat_map(|it| it.1).collect()));
    scaled(shares, total(slices), total(slices))
}

fn causers_of(inquiry: &Inquiry<'_>, pause: &Stall) -> Option<(PauseBlame, Vec<Share>)> {
    let StallReason::Pause { gc_cause, .. } = &*pause.reason else { return None };
    let working = |range: &TimeRange, is_wanted: fn(&Sighting) -> bool| {
        let all = inquiry.around().sightings(&Topic::Working(inquiry.process), range);
        Windows::of([range]).shares(all.filter(|it| is_wanted(it)))
    };
    let TimeRange { start, end } = pause.whole;
    let stopped = start.saturating_add(pause.time_to_safepoint).min(end);
    let (blame, shares) = if stopped - start > length(&pause.whole) / 2 {
        // By the second half, every thread that was quick to stop has done so. A thread in native
        // code runs on, and delays nothing.
        let is_late = |Sighting { step, .. }: &Sighting| {
            step.state.can_run() && step.site.delays_pause && !step.basis.is_unmounted()
        };
        let ticks = working(&(start.midpoint(stopped)..stopped), |it| {
            it.step.state == State::Running && it.step.site.delays_pause
        });
        let late = if ticks.is_empty() {
            working(&(start.midpoint(stopped)..stopped), is_late)
        } else {
            ticks
        };
        (PauseBlame::SlowToStop, late)
    } else if gc_cause.as_ref().is_none_or(|cause| ASKED_FOR.iter().any(|it| cause.contains(it))) {
        (PauseBlame::Request, working(&pause.whole, |it| it.step.site.asks_for_pause))
    } else {
        allocators(inquiry, start)
    };
    (!shares.is_empty()).then_some((blame, shares))
}

/// Returns shares in bytes, for what was allocated before the collection that began at `start`.
///
/// A steady load can allocate most and yet cause only short pauses, since its objects die young. So
/// the blame goes to what has changed, if anything has.
fn allocators(inquiry: &Inquiry<'_>, start: u64) -> (PauseBlame, Vec<Share>) {
    let longest = start.saturating_sub(MAX_FILLING_NANOS)..start.saturating_sub(MIN_FILLING_NANOS);
    let is_collection =
        |it: &&Stall| matches!(&*it.reason, StallReason::Pause { gc_cause: Some(_), .. });
    let earlier = inquiry.explainer.stalls.within(inquiry.process, &longest);
    let since = earlier.iter().rfind(is_collection).map_or(longest.start, |it| it.range.end);
    let (topic, filling) = (Topic::Allocations(inquiry.process), since..start);
    let before = Usual::before(inquiry.explainer, &topic, since);
    let mut recent = BTreeMap::<Origin, Vec<Share>>::new();
    for sighting in inquiry.around().sightings(&topic, &filling) {
        let share = Share { actor: sighting.actor(), nanos: sighting.step.weight, evidence: None };
        recent.entry(share.actor.origin()).or_default().push(share);
    }
    let all = sum(recent.values().flatten());
    let is_surge = |(origin, shares): &(&Origin, &Vec<Share>)| {
        let usual = part_of(before.of(origin).weight, length(&filling), length(&before.range));
        length(&before.range) >= length(&filling)
            && shares.len() >= SURGE_SAMPLES
            && sum(*shares) >= usual.saturating_mul(SURGE_FACTOR).max(all / SURGE_PARTS)
    };
    let surges = Vec::from_iter(recent.iter().filter(is_surge).flat_map(|it| it.1).cloned());
    match surges.is_empty() {
        true => (PauseBlame::Allocation, recent.into_values().flatten().collect()),
        false => (PauseBlame::Surge, surges),
    }
}
