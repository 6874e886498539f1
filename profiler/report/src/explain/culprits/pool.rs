//! Finds who had the members of a pool. No pool records that, so there are two kinds of evidence: a
//! thread that wakes a waiting borrower has just given a member back, and some stacks show its use.

use foldhash::HashSet;
use jprof_model::libraries::pools::PoolKind;

use super::{LockWaits, Share, Windows, scaled, total};
use crate::explain::{
    Cause, Resource, SLACK_NANOS,
    inquiry::Inquiry,
    slice::Slice,
    surroundings::{Sighting, Topic},
    tasks::is_long_wait,
    work::ThreadKey,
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
    // A JVM can have several pools of a kind. Without a size to count against, a user of one is
    // taken to be this pool's only if it came through the same method as the request.
    let is_user = |Sighting { step, .. }: &Sighting| {
        let is_same_way = cause.places.iter().any(|it| step.site.own_methods.contains(&it.method));
        match (step.site.used_pools.contains(&kind), cause.pool_size) {
            (true, Some(_)) => true,
            (is_in_use, _) => is_same_way && (is_in_use || !kind.shows_use()),
        }
    };
    let others =
        || all.iter().copied().filter(|it| !is_waiting(it) && !inquiry.is_own(it.request()));
    // A thread that waits on the very same lines as a proven holder has a member too.
    let is_long = |it: &&Sighting| is_long_wait(&it.step) && it.step.site.has_java;
    let paths = HashSet::from_iter(
        others().filter(|it| has_returned(it)).filter(is_long).map(|it| it.step.site.path),
    );
    let is_holder =
        |it: &&Sighting| has_returned(it) || is_user(it) || paths.contains(&it.step.site.path);
    let mut shares = windows.shares(others().filter(is_holder));
    let capacity = windows.length().saturating_mul(cause.pool_size.unwrap_or(1).into());
    let held = shares.iter().map(|it| it.nanos).fold(0, u64::saturating_add);
    if cause.pool_size.is_some() && held > capacity.saturating_add(capacity / 2) {
        shares = windows.shares(others().filter(|it| has_returned(it)));
    }
    scaled(shares, total(slices), capacity)
}

/// Returns the request that a thread was working for at `time`, or the thread if it had none.
fn last_work(inquiry: &Inquiry<'_>, thread: ThreadKey, time: u64) -> Option<Topic> {
    let topic = Topic::Thread(thread);
    let recent = inquiry.around().sightings(&topic, &(time.saturating_sub(RETURN_NANOS)..time));
    let last = recent.filter(|it| it.step.seen.start < time).max_by_key(|it| it.step.seen.start)?;
    (!last.is_idle).then(|| last.request().cloned().map_or(topic, Topic::Request))
}
