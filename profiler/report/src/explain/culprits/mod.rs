//! Finds who is behind each cause. Each kind has a module that says who had the resource, as
//! [`Share`]s of the wait. This one groups those, and `doing` tells what the largest was doing.

mod cpu;
mod doing;
mod lock;
mod pause;
mod pool;
mod queue;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    SaturatingSum,
    samples::{TimeRange, merge_ranges},
};

pub(super) use self::{lock::LockWaits, queue::server_queue};
use super::{
    Actor, Cause, CauseKind, Culprit, Resource, SLACK_NANOS,
    inquiry::Inquiry,
    intersection, length, overlap, part_of, ranked,
    slice::Slice,
    surroundings::{Sighting, Topic},
    work::Step,
};

const MAX_CULPRITS: usize = 5;
const MAX_LISTED_REQUESTS: usize = 10;

/// The part of a wait that one thread or request is to blame for.
#[derive(Clone)]
struct Share {
    actor: Actor,
    nanos: u64,
    /// Where to look up what it was doing, if that adds anything.
    evidence: Option<(Topic, TimeRange)>,
}

impl Share {
    /// Returns what the shares have in common that make one culprit.
    fn group(&self) -> [Option<Arc<str>>; 5] {
        let Actor { method, process, pod, .. } = &self.actor;
        let [route, pool] = self.actor.origin();
        [route, method.clone(), pool, process.clone(), pod.clone()]
    }
}

/// Gives a cause its culprits. `slices` are the cause's time.
pub(super) fn find(
    inquiry: &Inquiry<'_>,
    locks: &LockWaits<'_>,
    slices: &[&Slice],
    cause: &mut Cause,
) {
    let shares = match (cause.kind, &cause.resource) {
        (_, Some(Resource::Initializer { .. })) => lock::initializer(inquiry, slices, cause),
        (CauseKind::Lock, _) => locks.holders(inquiry, slices),
        (_, Some(Resource::Pool { kind, .. })) => {
            pool::holders(inquiry, locks, kind, slices, cause)
        }
        (_, Some(Resource::Queue { kind, name })) => queue::occupants(inquiry, *kind, name, slices),
        (_, Some(Resource::CarrierThread)) => queue::carrier_users(inquiry, slices),
        (CauseKind::CpuWait, _) => cpu::rivals(inquiry, slices),
        (CauseKind::Throttled, Some(Resource::Stall(limit))) => {
            cpu::quota_users(inquiry, limit, slices)
        }
        (CauseKind::Pause, Some(_)) => pause::causers(inquiry, slices, cause),
        (CauseKind::Network, _) => callees(inquiry, slices),
        _ => Vec::new(),
    };
    let shares = if shares.is_empty() { other_requests(inquiry, slices) } else { shares };
    let mut groups = BTreeMap::<_, Vec<Share>>::new();
    for share in shares.into_iter().filter(|it| it.nanos != 0) {
        groups.entry(share.group()).or_default().push(share);
    }
    let mut culprits =
        Vec::from_iter(groups.values().filter_map(|it| Some((merge(inquiry, it)?, it))));
    culprits.sort_by_key(|(culprit, _)| Reverse(culprit.nanos));
    culprits.truncate(MAX_CULPRITS);
    if let Some((culprit, shares)) = culprits.first_mut() {
        culprit.doing = doing::of(inquiry, &culprit.actor, shares);
    }
    cause.culprits = culprits.into_iter().map(|(culprit, _)| culprit).collect();
}

/// Makes one culprit of shares that are alike.
fn merge(inquiry: &Inquiry<'_>, shares: &[Share]) -> Option<Culprit> {
    let actors = ranked(shares.iter().map(|it| (&it.actor, it.nanos)));
    let (actor, _) = *actors.first()?;
    let requests =
        ranked(actors.iter().filter_map(|(it, nanos)| Some((it.request.as_ref()?, *nanos))));
    Some(Culprit {
        actor: actor.clone(),
        nanos: actors.iter().map(|(_, nanos)| *nanos).saturating_sum(),
        requests: requests.iter().take(MAX_LISTED_REQUESTS).map(|(it, _)| (*it).clone()).collect(),
        request_count: requests.len(),
        thread_count: HashSet::from_iter(actors.iter().flat_map(|(it, _)| &it.thread)).len(),
        is_self: requests.len() == 1 && inquiry.is_own(actor.request.as_ref()),
        doing: None,
    })
}

/// Returns the requests in other recorded JVMs that answered the slices' calls.
fn callees(inquiry: &Inquiry<'_>, slices: &[&Slice]) -> Vec<Share> {
    let callee = |slice: &&Slice| {
        let reply = slice.reply.as_ref()?;
        let call = inquiry.around().calls(&reply.range).find(|it| {
            it.client_port == reply.local_port
                && it.range.end.abs_diff(reply.arrived) <= SLACK_NANOS
        })?;
        let evidence =
            call.actor.request.clone().map(|it| (Topic::Request(it), call.range.clone()));
        Some(Share {
            actor: call.actor.clone(),
            nanos: slice.nanos.min(length(&call.range)),
            evidence,
        })
    };
    slices.iter().filter_map(callee).collect()
}

/// Returns the other requests whose work this one has waited for, as when both need one result.
fn other_requests(inquiry: &Inquiry<'_>, slices: &[&Slice]) -> Vec<Share> {
    let share = |slice: &&Slice| {
        let helper = slice.helper.as_deref()?;
        let is_other = helper.request.is_some() && !inquiry.is_own(helper.request.as_ref());
        is_other.then(|| Share { actor: helper.clone(), nanos: slice.nanos, evidence: None })
    };
    slices.iter().filter_map(share).collect()
}

fn sum<'a>(shares: impl IntoIterator<Item = &'a Share>) -> u64 {
    shares.into_iter().map(|it| it.nanos).saturating_sum()
}

fn total(slices: &[&Slice]) -> u64 {
    slices.iter().map(|it| it.nanos).saturating_sum()
}

/// The times in which slices lie, in order and without overlaps.
struct Windows(Vec<TimeRange>);

impl Windows {
    fn of<'a>(ranges: impl IntoIterator<Item = &'a TimeRange>) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().cloned());
        merge_ranges(&mut ranges, 0);
        Self(ranges)
    }

    fn of_slices(slices: &[&Slice]) -> Self {
        Self::of(slices.iter().map(|it| it.window()))
    }

    fn span(&self) -> TimeRange {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    fn length(&self) -> u64 {
        self.0.iter().map(length).sum()
    }

    /// Returns how much of a step's weight lies in the windows.
    fn weight_of(&self, step: &Step) -> u64 {
        let later = &self.0[self.0.partition_point(|it| it.end < step.range.start)..];
        let near = later.iter().take_while(|it| it.start <= step.range.end);
        let inside = near.map(|it| overlap(it, &step.range)).sum();
        part_of(step.weight, inside, length(&step.range).max(1))
    }

    /// Returns a share for each sighting, of the time that it has in the windows. The sightings of
    /// one route all get the method in which that route spent most, so that they make one culprit.
    fn shares<'a>(&self, sightings: impl IntoIterator<Item = &'a Sighting>) -> Vec<Share> {
        let share = |sighting: &Sighting| {
            let range = intersection(&sighting.step.range, &self.span());
            let nanos = self.weight_of(&sighting.step);
            (nanos != 0).then(|| Share {
                actor: sighting.actor(),
                nanos,
                evidence: Some((sighting.topic(), range)),
            })
        };
        with_main_methods(sightings.into_iter().filter_map(share).collect())
    }
}

fn with_main_methods(mut shares: Vec<Share>) -> Vec<Share> {
    let routed = shares
        .iter()
        .filter_map(|it| Some(((it.actor.route.clone()?, it.actor.method.clone()), it.nanos)));
    let main = HashMap::from_iter(ranked(routed).into_iter().rev().map(|(pair, _)| pair));
    for Share { actor, .. } in &mut shares {
        if let Some(method) = actor.route.as_ref().and_then(|it| main.get(it)) {
            actor.method.clone_from(method);
        }
    }
    shares
}

/// Turns amounts of any unit into parts of `nanos`. They stand for all of that only if they reach `whole`.
fn scaled(mut shares: Vec<Share>, nanos: u64, whole: u64) -> Vec<Share> {
    let whole = sum(&shares).max(whole);
    shares.iter_mut().for_each(|it| it.nanos = part_of(nanos, it.nanos, whole));
    shares
}

/// Removes what would be looked up of shares for which it is plain what they did.
fn without_evidence(mut shares: Vec<Share>) -> Vec<Share> {
    shares.iter_mut().for_each(|it| it.evidence = None);
    shares
}
