//! Finds who had the CPU that a request waited for, or used up its cgroup's quota.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_model::wait_facts::SAME_JVM;

use super::{Share, Windows, scaled, sum, total, without_evidence};
use crate::explain::{
    Actor, StallReason,
    actor::Origin,
    inquiry::Inquiry,
    part_of, ranked,
    slice::Slice,
    surroundings::{Sighting, Topic},
    usual::{USUAL_NANOS, Usual},
};

/// A small quota has few ticks in a period. So the periods count that were throttled up to this long
/// before or after the request, and they must have this many ticks together.
const EPISODE_NANOS: u64 = 1_000_000_000;
const MIN_TICKS: usize = 8;
/// At the agent's rate a few ticks can fall anywhere, so a culprit needs this many of its own. One that
/// had the CPU needs fewer, since the waits themselves show that it was in the JVM.
const MIN_TICKS_OF_QUOTA_USER: usize = 3;
const MIN_TICKS_OF_RIVAL: usize = 2;
/// Work is usual if it has had more than one part in this many of the JVM's earlier ticks.
const USUAL_PARTS: usize = 5;
/// Another process is usual if this many waits have named it before the episode.
const MIN_WAITS_OF_USUAL_RIVAL: usize = 3;

/// Each wait names one rival at most, which stands for all who ran meanwhile. The JVM's own part
/// goes to the threads that its ticks show.
pub(super) fn rivals(inquiry: &Inquiry<'_>, slices: &[&Slice]) -> Vec<Share> {
    let mut shares = Vec::new();
    let mut at_home = Vec::new();
    for (slice, step) in slices.iter().filter_map(|it| Some((*it, it.step.as_ref()?))) {
        let facts = step.facts();
        match facts.rival.as_deref() {
            Some(SAME_JVM) => at_home.push(slice),
            Some(_) => {
                let actor = Actor {
                    process: facts.rival.clone(),
                    pod: facts.rival_pod.clone(),
                    ..Actor::default()
                };
                shares.push(Share { actor, nanos: slice.nanos, evidence: None });
            }
            None => {}
        }
    }
    let known = sum(&shares).saturating_add(total(&at_home));
    // Too few waits with a rival would be no fair sample of them all.
    if known < total(slices) / 4 {
        return Vec::new();
    }
    let windows = Windows::of_slices(slices);
    let start = windows.span().start;
    let mut own = own_rivals(inquiry, slices, &windows, total(&at_home));
    let has_new_work = drop_chance_lead(inquiry, &mut own, start);

    // A few waits can name a process by chance. So one that always takes some of the CPU must not
    // get the blame for the JVM's new work, or in place of threads that the ticks do not show.
    let unnamed = total(&at_home).saturating_sub(sum(&own));
    let processes = ranked(shares.iter().filter_map(|it| Some((it.actor.process.clone()?, 1))));
    for (process, waits) in processes {
        let is_it = |it: &Share| it.actor.process.as_ref() == Some(&process);
        let is_doubtful = sum(shares.iter().filter(|it| is_it(it))) < unnamed
            || (has_new_work && !leads_clearly(waits, at_home.len() as u64));
        if is_doubtful && is_usual_rival(inquiry, &process, start) {
            shares.retain(|it| !is_it(it));
        }
    }
    shares.append(&mut own);
    without_chance_ticks(scaled(shares, total(slices), known), MIN_TICKS_OF_RIVAL)
}

/// Divides `nanos` among the JVM's other threads that ran during the waits.
fn own_rivals(
    inquiry: &Inquiry<'_>,
    slices: &[&Slice],
    windows: &Windows,
    nanos: u64,
) -> Vec<Share> {
    if nanos == 0 {
        return Vec::new();
    }
    let is_waiter = |it: &Sighting| {
        let worker = &it.step.worker;
        let has_waited =
            |slice: &&Slice| slice.step.as_ref().is_some_and(|it| it.worker.key == worker.key);
        !worker.is_anonymous && slices.iter().take(8).any(has_waited)
    };
    let ticks = inquiry.around().sightings(&Topic::Running(inquiry.process), &windows.span());
    let shares = windows.shares(ticks.filter(|it| !inquiry.is_own(it.request()) && !is_waiter(it)));
    let mut shares = scaled(without_evidence(shares), nanos, 0);
    shares.retain(|it| it.nanos != 0);
    shares
}

fn is_usual_rival(inquiry: &Inquiry<'_>, process: &Arc<str>, time: u64) -> bool {
    let earlier = time.saturating_sub(USUAL_NANOS)..time.saturating_sub(EPISODE_NANOS);
    let waits =
        inquiry.around().sightings(&Topic::Rival(inquiry.process, process.clone()), &earlier);
    waits.take(MIN_WAITS_OF_USUAL_RIVAL).count() == MIN_WAITS_OF_USUAL_RIVAL
}

/// Returns those that ran in the periods that ended with throttling. If the JVM has used
/// little of the quota, other processes in the cgroup have, and those are not known.
pub(super) fn quota_users(
    inquiry: &Inquiry<'_>,
    reason: &StallReason,
    slices: &[&Slice],
) -> Vec<Share> {
    let StallReason::Throttle(limit) = reason else { return Vec::new() };
    let span = Windows::of_slices(slices).span();
    let around = span.start.saturating_sub(EPISODE_NANOS)..span.end.saturating_add(EPISODE_NANOS);
    let mut stalls = inquiry.explainer.stalls.within(inquiry.process, &around);
    stalls.retain(|it| *it.reason == *reason);
    let periods = Vec::from_iter(
        stalls.iter().map(|it| it.whole.end.saturating_sub(limit.period)..it.whole.end),
    );
    let periods = Windows::of(&periods);
    let ticks = inquiry.around().sightings(&Topic::Running(inquiry.process), &periods.span());
    let shares = without_evidence(periods.shares(ticks));
    let used = sum(&shares);
    let quota = part_of(limit.quota, periods.length(), limit.period);
    let has_evidence = used >= quota / 2 && shares.len() >= MIN_TICKS;
    if !has_evidence {
        return Vec::new();
    }
    let mut shares = scaled(shares, total(slices), quota);
    drop_chance_lead(inquiry, &mut shares, periods.span().start);
    without_chance_ticks(shares, MIN_TICKS_OF_QUOTA_USER)
}

/// Drops the ticks of the load that was usual before `time`, where that leads new work by no more than
/// chance can explain. With few ticks, what has changed is the better guess. Returns whether new work
/// then leads.
fn drop_chance_lead(inquiry: &Inquiry<'_>, shares: &mut Vec<Share>, time: u64) -> bool {
    if shares.is_empty() {
        return false;
    }
    let before = Usual::before(inquiry.explainer, &Topic::Running(inquiry.process), time);
    let all: usize = before.totals.values().map(|it| it.count).sum();
    let is_usual = |origin: &Origin| before.of(origin).count > all / USUAL_PARTS;
    let counts = ranked(shares.iter().map(|it| (it.actor.origin(), 1)));
    let Some((new, new_count)) = counts.iter().find(|(origin, _)| !is_usual(origin)) else {
        return false;
    };
    // A tick at the edge of a wait counts only in part, so fewer ticks can make more time.
    let times = HashMap::from_iter(ranked(shares.iter().map(|it| (it.actor.origin(), it.nanos))));
    for (origin, count) in counts.iter().filter(|(origin, _)| is_usual(origin)) {
        if times[origin] >= times[new] && !leads_clearly(*count, *new_count) {
            shares.retain(|it| it.actor.origin() != *origin);
        }
    }
    !leads_clearly(counts[0].1, *new_count)
}

/// Whether a count is two standard deviations above another. The variance of their difference is their sum.
fn leads_clearly(count: u64, other: u64) -> bool {
    count.saturating_sub(other).pow(2) > 4 * (count + other)
}

/// Drops the ticks of each culprit that has fewer than `least`. Another process's share is no tick.
/// If the largest culprit is dropped, so are all, since a lesser one would seem to be the main one.
fn without_chance_ticks(mut shares: Vec<Share>, least: usize) -> Vec<Share> {
    let mut counts = HashMap::<_, usize>::default();
    shares.iter().for_each(|it| *counts.entry(it.group()).or_default() += 1);
    let is_certain = |it: &Share| it.actor.process.is_some() || counts[&it.group()] >= least;
    let groups = ranked(shares.iter().map(|it| ((!is_certain(it), it.group()), it.nanos)));
    let has_certain_lead = groups.first().is_some_and(|((is_doubtful, _), _)| !is_doubtful);
    shares.retain(|it| has_certain_lead && is_certain(it));
    shares
}
