//! Finds who had the members of a pool. No pool records that, so there are two kinds of evidence: a
//! thread that wakes a waiting borrower has just given a member back, and some stacks show its use.

use foldhash::{HashMap, HashSet};
use jprof_model::{libraries::pools::PoolKind, samples::TimeRange};

use super::{LockWaits, Share, Windows, scaled, sum, total};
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
    let is_same_way = |it: &Sighting| {
        cause.places.iter().any(|place| it.step.site.own_methods.contains(&place.method))
    };
    // A JVM can have several pools of a kind. One that has no name is known by its borrower's method.
    let is_borrower = |it: &&Sighting| match &cause.resource {
        Some(Resource::Pool { name: Some(name), .. }) => {
            is_waiting(it) && it.step.facts().pool.as_ref() == Some(name)
        }
        _ => is_waiting(it) && is_same_way(it),
    };
    let waits = all.iter().copied().filter(is_borrower).map(|it| &it.step);
    let mut loans = HashMap::<Topic, TimeRange>::default();
    for wait in waits.filter(|it| it.range.end <= span.end.saturating_add(SLACK_NANOS)) {
        let waker = wait.facts().waker_id.map(|it| ThreadKey::Id(inquiry.process, it));
        if let Some(returner) = waker.and_then(|it| last_work(inquiry, it, wait.range.end)) {
            let loan = loans.entry(returner).or_insert(0..0);
            loan.end = loan.end.max(wait.range.end);
        }
    }
    // A returner that has itself waited for the pool had no member before that.
    for waiter in all.iter().filter(|it| is_waiting(it)) {
        if let Some(loan) =
            loans.get_mut(&waiter.topic()).filter(|it| waiter.step.range.end <= it.end)
        {
            loan.start = loan.start.max(waiter.step.range.end);
        }
    }
    let has_returned = |it: &Sighting| {
        loans.get(&it.topic()).is_some_and(|loan| loan.contains(&it.step.seen.start))
    };
    let is_only_pool =
        slices.iter().filter_map(|it| it.step.as_ref()).any(|it| it.facts().pools == Some(1));
    let is_user = |it: &Sighting| {
        it.step.site.used_pools.contains(&kind) && (is_only_pool || is_same_way(it))
    };
    let others =
        || all.iter().copied().filter(|it| !is_waiting(it) && !inquiry.is_own(it.request()));
    // A thread that waits on the very same lines as a proven holder has a member too.
    let proven = others().filter(|it| has_returned(it) && is_long_wait(it));
    let paths = HashSet::from_iter(proven.map(|it| it.step.site.path));
    let is_holder =
        |it: &&Sighting| has_returned(it) || is_user(it) || paths.contains(&it.step.site.path);
    let mut shares = windows.shares(others().filter(is_holder));
    let capacity = windows.length().saturating_mul(cause.pool_size.unwrap_or(1).into());
    let held = sum(&shares);
    if cause.pool_size.is_some() && held > capacity.saturating_add(capacity / 2) {
        shares = windows.shares(others().filter(|it| has_returned(it)));
    }
    // Those that had no single member for half of the time do not explain the wait.
    if sum(&shares) < windows.length() / 2 {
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
    step.is_timed() && length(&step.range) >= MIN_TASK_NANOS && step.site.has_java
}

/// Returns the request that a thread was working for at `time`, or the thread if it had none.
fn last_work(inquiry: &Inquiry<'_>, thread: ThreadKey, time: u64) -> Option<Topic> {
    let recent = inquiry
        .around()
        .sightings(&Topic::Thread(thread), &(time.saturating_sub(RETURN_NANOS)..time));
    let last = recent.filter(|it| it.step.seen.start < time).max_by_key(|it| it.step.seen.start)?;
    (!last.is_idle).then(|| last.topic())
}
