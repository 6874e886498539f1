//! Finds who had the members of a pool. No pool records that, so there are two kinds of evidence: a
//! thread that wakes a waiting borrower has just given a member back, and some stacks show its use.

use foldhash::HashSet;
use jprof_model::{libraries::pools::PoolKind, samples::TimeRange};

use super::{LockWaits, Share, Windows, scaled, total};
use crate::explain::{
    Cause, Resource, SLACK_NANOS,
    inquiry::Inquiry,
    length, only,
    slice::Slice,
    surroundings::{Sighting, Topic},
    tasks::MIN_TASK_NANOS,
    work::{Basis, Step, ThreadKey},
};

/// A thread gives a member back within this time of its last sample with it.
const RETURN_NANOS: u64 = 100_000_000;

pub(super) fn holders(
    inquiry: &Inquiry<'_>,
    locks: &LockWaits<'_>,
    kind: &'static PoolKind,
    slices: &[&Slice],
    cause: &Cause,
) -> Vec<Share> {
    // A semaphore counts as a lock, so its releases have been recorded with their stacks.
    let releasers = locks.holders(inquiry, slices);
    if !releasers.is_empty() {
        return releasers;
    }
    let windows = Windows::of_slices(slices);
    let span = windows.span();
    let topic = Topic::Working(inquiry.process);
    let all = Vec::from_iter(
        inquiry.around().sightings(&topic, &(span.start..span.end.saturating_add(SLACK_NANOS))),
    );
    let is_waiting = |it: &Sighting| it.step.site.awaited_pool == Some(kind);
    let name = match &cause.resource {
        Some(Resource::Pool { name, .. }) => name.as_ref(),
        _ => None,
    };
    let borrowers = all.iter().filter(|it| is_waiting(it) && it.step.facts().pool.as_ref() == name);
    let waits = borrowers
        .map(|it| &it.step)
        .filter(|it| it.range.end <= span.end.saturating_add(SLACK_NANOS));
    let returns = waits.filter_map(|it| Some((it.facts().waker_id?, it.range.end)));
    let returners = HashSet::from_iter(returns.filter_map(|(waker, time)| {
        last_work(inquiry, ThreadKey::Id(inquiry.process, waker), time)
    }));
    let has_returned = |it: &Sighting| match it.request() {
        Some(request) => returners.contains(&Topic::Request(request.clone())),
        None => returners.contains(&Topic::Thread(it.step.worker.key.clone())),
    };
    // Unless the JVM is known to have only one pool of the kind, a user of one is taken to be this
    // pool's only if it came through the same method as the request.
    let is_only_pool =
        slices.iter().filter_map(|it| it.step.as_ref()).any(|it| it.facts().pools == Some(1));
    let is_user = |Sighting { step, .. }: &Sighting| {
        let is_same_way = cause.places.iter().any(|it| step.site.own_methods.contains(&it.method));
        let is_in_use = step.site.used_pools.contains(&kind);
        (is_in_use && is_only_pool) || (is_same_way && (is_in_use || !kind.shows_use()))
    };
    let others =
        || all.iter().copied().filter(|it| !is_waiting(it) && !inquiry.is_own(it.request()));
    // A thread that waits on the very same lines as a proven holder has a member too.
    let paths = HashSet::from_iter(
        others()
            .filter(|it| has_returned(it))
            .filter(|it| is_long_wait(it))
            .map(|it| it.step.site.path),
    );
    let is_holder =
        |it: &&Sighting| has_returned(it) || is_user(it) || paths.contains(&it.step.site.path);
    let mut shares = windows.shares(others().filter(is_holder));
    let capacity = windows.length().saturating_mul(cause.pool_size.unwrap_or(1).into());
    let held = shares.iter().map(|it| it.nanos).fold(0, u64::saturating_add);
    if cause.pool_size.is_some() && held > capacity.saturating_add(capacity / 2) {
        shares = windows.shares(others().filter(|it| has_returned(it)));
    }
    // Those that had no single member for half of the time do not explain the wait.
    if shares.iter().map(|it| it.nanos).fold(0, u64::saturating_add) < windows.length() / 2 {
        shares = windows.shares(ending_with_wait(inquiry, slices, others()));
    }
    scaled(shares, total(slices), capacity)
}

/// Returns the waits that lasted through a virtual thread's wait for the pool and ended with it,
/// since the kernel does not see who wakes such a thread. They must all be in one place, in which no
/// other wait has ended meanwhile. A place where waits end all the time would fit any borrower.
fn ending_with_wait<'a>(
    inquiry: &Inquiry<'_>,
    slices: &[&Slice],
    others: impl Iterator<Item = &'a Sighting>,
) -> Vec<&'a Sighting> {
    let longest = slices.iter().max_by_key(|it| it.nanos).and_then(|it| it.step.as_ref());
    let Some(wait) = longest.filter(|it| it.basis == Basis::Followed) else { return Vec::new() };
    let TimeRange { start, end } = wait.range;
    let tolerance = SLACK_NANOS + wait.error.min(RETURN_NANOS);
    if length(&wait.range) < 2 * tolerance {
        return Vec::new();
    }
    let all = inquiry
        .around()
        .trail(&Topic::Working(inquiry.process), &(start..end.saturating_add(2 * tolerance)));
    let is_rival = |it: &&Sighting| {
        is_long_wait(it) && it.step.site.awaited_pool.is_none() && !inquiry.is_own(it.request())
    };
    let waits = || all.iter().filter(is_rival).map(|it| &it.step);
    let fits = |it: &&Step| {
        it.range.start <= start.saturating_add(tolerance) && it.range.end.abs_diff(end) <= tolerance
    };
    let paths = HashSet::from_iter(waits().filter(fits).map(|it| it.site.path));
    let has_ended_earlier = |it: &Step| it.range.end.saturating_add(tolerance) < end;
    let path = only(paths.into_iter())
        .filter(|path| !waits().any(|it| it.site.path == *path && has_ended_earlier(it)));
    others.filter(|it| Some(it.step.site.path) == path).collect()
}

fn is_long_wait(Sighting { step, .. }: &Sighting) -> bool {
    matches!(step.basis, Basis::Measured | Basis::Followed)
        && length(&step.range) >= MIN_TASK_NANOS
        && step.site.has_java
}

/// Returns the request that a thread was working for at `time`, or the thread if it had none.
fn last_work(inquiry: &Inquiry<'_>, thread: ThreadKey, time: u64) -> Option<Topic> {
    let topic = Topic::Thread(thread);
    let recent = inquiry.around().sightings(&topic, &(time.saturating_sub(RETURN_NANOS)..time));
    let last = recent.filter(|it| it.step.seen.start < time).max_by_key(|it| it.step.seen.start)?;
    (!last.is_idle).then(|| last.request().cloned().map_or(topic, Topic::Request))
}
