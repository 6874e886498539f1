//! Finds who held a lock, or ran the static initialiser that a request waited for.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_model::{SaturatingSum, samples::TimeRange};

use super::{Share, Windows, scaled, sum, total};
use crate::explain::{
    Actor, Cause, Resource, SLACK_NANOS,
    inquiry::Inquiry,
    only, overlap, part_of, ranked,
    slice::Slice,
    surroundings::{Sighting, Surroundings, Topic},
    work::{LockWait, Step},
};

/// The class of a lock, and its holder if that was recorded.
type HeldLock<'a> = (&'a Arc<str>, &'a Option<Actor>);

/// Finds the recorded parts of a step's wait for a lock.
pub struct LockWaits<'a> {
    /// The request's own, in order of their starts. They are the only way to tell the waits of
    /// virtual threads with no names apart.
    own: Vec<&'a LockWait>,
    around: &'a Surroundings,
}

impl<'a> LockWaits<'a> {
    pub fn new(own: &'a [LockWait], around: &'a Surroundings) -> Self {
        let mut own = Vec::from_iter(own);
        own.sort_by_key(|wait| wait.range.start);
        Self { own, around }
    }

    fn of_step(&self, step: &Step) -> Vec<&'a LockWait> {
        let is_part = |wait: &&LockWait| {
            wait.waiter == step.worker.key && overlap(&wait.range, &step.range) != 0
        };
        let first = self.own.partition_point(|wait| wait.range.start < step.range.start);
        let meanwhile =
            self.own[first..].iter().copied().take_while(|it| it.range.start < step.range.end);
        let own = Vec::from_iter(meanwhile.filter(is_part));
        if own.is_empty() && !step.worker.is_anonymous {
            return self.around.lock_waits(&step.worker.key, &step.range).filter(is_part).collect();
        }
        own
    }

    /// Divides `nanos` of a wait for a lock among the lock's holders. The result has the lock's
    /// class with each part, and is empty if the lock was not recorded.
    pub fn parts(&self, step: &Step, nanos: u64) -> Vec<(HeldLock<'a>, u64)> {
        let waits = self.of_step(step).into_iter();
        let parts = ranked(waits.map(|wait| ((&wait.class, &wait.holder), wait.nanos)));
        let total = parts.iter().map(|(_, nanos)| *nanos).saturating_sum();
        let whole = total.max(step.weight);
        parts.into_iter().map(|(key, part)| (key, part_of(nanos, part, whole))).collect()
    }

    /// Returns the lock that a slice of a wait was for, if that was recorded.
    pub fn lock_of(&self, slice: &Slice) -> Option<Resource> {
        let ((class, _), _) = *self.parts(slice.step.as_ref()?, slice.nanos).first()?;
        Some(Resource::Lock { class: class.clone() })
    }

    /// Returns the parts of a step's wait in which one thread held the lock.
    pub fn times(&self, step: &Step, held: HeldLock<'_>) -> Vec<TimeRange> {
        let waits = self.of_step(step).into_iter().filter(|it| (&it.class, &it.holder) == held);
        waits.map(|it| it.range.clone()).collect()
    }

    /// Returns no holder if most of the time has none, since that one could pass for the main culprit.
    pub(super) fn holders(&self, inquiry: &Inquiry<'_>, slices: &[&Slice]) -> Vec<Share> {
        let mut shares = Vec::new();
        for (slice, step) in slices.iter().filter_map(|it| Some((it, it.step.as_ref()?))) {
            let share = |wait: &LockWait| {
                let actor = wait.holder.clone()?;
                let of_thread = || wait.holding_thread.clone().map(Topic::Thread);
                let request = actor.request.clone().filter(|it| it.process() == inquiry.process);
                let topic = request.map(Topic::Request).or_else(of_thread);
                Some(Share {
                    actor,
                    nanos: wait.nanos,
                    evidence: topic.map(|it| (it, wait.range.clone())),
                })
            };
            let own = self.of_step(step).into_iter().filter_map(share).collect();
            shares.extend(scaled(own, slice.nanos, step.weight));
        }
        let known = sum(&shares);
        if known >= total(slices) / 3 { shares } else { Vec::new() }
    }
}

/// Returns the thread that was in a static initialiser until the wait ended, and names its class.
pub(super) fn initializer(
    inquiry: &Inquiry<'_>,
    slices: &[&Slice],
    cause: &mut Cause,
) -> Vec<Share> {
    let windows = Windows::of_slices(slices);
    let is_candidate = |it: &&Sighting| {
        it.step.site.initialized_class.is_some()
            && slices
                .iter()
                .filter_map(|slice| slice.step.as_ref())
                .all(|own| own.worker.key != it.step.worker.key)
    };
    let mut by_thread = HashMap::<_, Vec<_>>::default();
    let all = inquiry.around().sightings(&Topic::Working(inquiry.process), &windows.span());
    for sighting in all.filter(is_candidate) {
        by_thread.entry(&sighting.step.worker.key).or_default().push(sighting);
    }
    let slack = inquiry.explainer.recorded.period.saturating_mul(2).saturating_add(SLACK_NANOS);
    let fits = |steps: &Vec<&Sighting>| {
        let end = steps.iter().map(|it| it.step.range.end).max().unwrap_or(0);
        let weight = steps.iter().map(|it| windows.weight_of(&it.step)).saturating_sum();
        end.saturating_add(slack) >= windows.span().end && weight >= windows.length() / 2
    };
    let Some(steps) = only(by_thread.into_values().filter(fits)) else { return Vec::new() };
    let classes = ranked(steps.iter().map(|it| (&it.step.site.initialized_class, it.step.weight)));
    cause.resource =
        classes.first().map(|(class, _)| Resource::Initializer { class: (*class).clone() });
    scaled(windows.shares(steps), total(slices), windows.length())
}
