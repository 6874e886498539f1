//! Follows a culprit one step further, to what it was doing while it held a request up.

use jprof_model::{
    SaturatingSum,
    samples::{TimeRange, merge_ranges},
};

use super::{LockWaits, Share};
use crate::explain::{
    Actor, CauseKind, Doing, Resource, inquiry::Inquiry, length, ranked, slice::Slice,
    surroundings::Topic, timeline,
};

/// A culprit's own wait can have begun this long before the time in question, or end as late.
const MARGIN_NANOS: u64 = 30_000_000_000;
/// A thread that waits for a CPU counts as computing if it had one for one part in this many.
const COMPUTING_DIVISOR: u64 = 10;

/// Returns what took most of the actor's own time during its `shares`.
pub(super) fn of(inquiry: &Inquiry<'_>, actor: &Actor, shares: &[Share]) -> Option<Doing> {
    let period = inquiry.explainer.recorded.period;
    let (topic, ref range) = main_stretch(actor, shares, period)?;
    let identities = Vec::from_iter(actor.request.clone());
    let process = identities.first().map_or(inquiry.process, |it| it.process());
    let wide = range.start.saturating_sub(MARGIN_NANOS)..range.end.saturating_add(MARGIN_NANOS);
    let margin = if matches!(topic, Topic::Request(_)) { &wide } else { range };
    let trail = inquiry.around().trail(topic, margin);
    let steps = Vec::from_iter(trail.into_iter().filter(|it| !it.is_idle).map(|it| it.step));
    let division = timeline::divide(&steps, range, period);
    let slices =
        division.charges.into_iter().map(|it| Slice::of_step(&steps[it.step], it.range, it.nanos));
    let own = Inquiry { process, identities: &identities, range: 0..0, ..*inquiry };
    let locks = LockWaits::new(&[], inquiry.around());
    let slices = own.resolve(slices.collect(), &locks);

    // A thread that computes on a crowded machine waits for a CPU too, but its code is the cause.
    let time_in =
        |kind| slices.iter().filter(|it| it.kind == kind).map(|it| it.nanos).saturating_sum();
    let (running, runnable) = (time_in(CauseKind::Cpu), time_in(CauseKind::CpuWait));
    let busy = running.saturating_add(runnable);
    if busy > length(range) / 2 && running >= busy / COMPUTING_DIVISOR {
        let is_short_of_cpu = runnable > running;
        return Some(Doing { kind: CauseKind::Cpu, resource: None, is_short_of_cpu, holder: None });
    }

    let kinds = ranked(slices.iter().map(|it| ((it.kind, it.resource.as_ref()), it.nanos)));
    let ((kind, resource), nanos) = *kinds.first().filter(|it| it.1 >= length(range) / 2)?;
    // An actor does not say which JVM it is in, so a holder in another would pass for one in this.
    let has_holder = matches!(resource, Some(Resource::Lock { .. })) && process == inquiry.process;
    let waits = slices.iter().filter(|it| has_holder && it.resource.as_ref() == resource);
    let holder = main_holder(&locks.holders(&own, &Vec::from_iter(waits)), nanos);
    Some(Doing { kind, resource: resource.cloned(), is_short_of_cpu: false, holder })
}

/// Returns where to look the actor up, and the longest time for which it was to blame with hardly a
/// break. One share would not do, since a tick of running is shorter than almost any wait.
fn main_stretch<'a>(
    actor: &Actor,
    shares: &'a [Share],
    period: u64,
) -> Option<(&'a Topic, TimeRange)> {
    let own = || shares.iter().filter(|it| it.actor == *actor);
    let (topic, largest) = own().max_by_key(|it| it.nanos)?.evidence.as_ref()?;
    let evidence = own().filter_map(|it| it.evidence.as_ref()).filter(|it| it.0 == *topic);
    let mut parts = Vec::from_iter(evidence.map(|it| it.1.clone()));
    merge_ranges(&mut parts, 0);
    let gap = period.saturating_mul(timeline::GAP_PERIODS);
    // In the gaps the actor may have done something else, such as sleep outside the lock.
    let stretches = parts.chunk_by(|a, b| b.start - a.end <= gap).filter_map(|parts| {
        let whole = parts.first()?.start..parts.last()?.end;
        (parts.iter().map(length).saturating_sum() > length(&whole) / 2).then_some(whole)
    });
    Some((topic, stretches.chain([largest.clone()]).max_by_key(length)?))
}

/// Returns the one who held a lock for over half of a wait of `nanos`.
fn main_holder(shares: &[Share], nanos: u64) -> Option<Actor> {
    let actors = ranked(shares.iter().map(|it| (&it.actor, it.nanos)));
    actors.first().filter(|it| it.1 > nanos / 2).map(|it| it.0.clone())
}
