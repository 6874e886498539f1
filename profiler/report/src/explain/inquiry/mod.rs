//! Finds out more of a request's waits from what went on around it. `helpers` follows a wait to
//! the thread that ended it, `replies` finds the server that it was for, and `pauses` takes out the
//! time for which the JVM stood still.

mod helpers;
mod pauses;
mod replies;

use jprof_model::{Pid, samples::TimeRange};

use super::{CauseKind, Explainer, culprits::LockWaits, slice::Slice, surroundings::Surroundings};
use crate::filter::Identity;

/// At most this many waits of one request are followed. A latch wakes its waiters one by one, so a
/// chain can be as long as the server has threads.
const MAX_FOLLOWED_WAITS: usize = 512;
/// Shorter parts of waits are not worth following.
const MIN_FOLLOWED_NANOS: u64 = 1_000_000;

pub(super) struct Inquiry<'a> {
    pub explainer: &'a Explainer,
    pub process: Pid,
    /// The identities of the request that is being explained.
    pub identities: &'a [Identity],
    /// The time from the server's read of the request to its end.
    pub range: TimeRange,
}

impl Inquiry<'_> {
    pub fn around(&self) -> &Surroundings {
        &self.explainer.surroundings
    }

    pub fn is_own(&self, request: Option<&Identity>) -> bool {
        request.is_some_and(|it| self.identities.contains(it))
    }

    /// Returns slices that have the same time in all, each with its deepest cause that is known.
    pub fn resolve(&self, mut pending: Vec<Slice>, locks: &LockWaits<'_>) -> Vec<Slice> {
        // The longest wait is followed first, in case not all can be.
        pending.sort_by_key(|slice| slice.nanos);
        let mut followed = Vec::new();
        let mut budget = MAX_FOLLOWED_WAITS;
        while let Some(mut slice) = pending.pop() {
            let lead =
                slice.lead.take().filter(|_| budget > 0 && slice.nanos >= MIN_FOLLOWED_NANOS);
            budget -= usize::from(lead.is_some());
            match lead.and_then(|lead| helpers::follow(self, &slice, &lead)) {
                Some(parts) => pending.extend(parts.into_iter().filter(|it| it.nanos != 0)),
                None => followed.push(slice),
            }
        }
        let mut slices = pauses::take_out(self, replies::identify(self, followed));
        slices.retain(|slice| slice.nanos != 0);
        let lacks_lock = |it: &&mut Slice| it.kind == CauseKind::Lock && it.resource.is_none();
        slices.iter_mut().filter(lacks_lock).for_each(|it| it.resource = locks.lock_of(it));
        slices
    }
}
