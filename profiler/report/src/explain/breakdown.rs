//! Divides a request's time among its causes.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jprof_model::{samples::TimeRange, state::State};

use super::{
    Cause, CauseKind, Culprit, Explainer, Explanation, Holder, Precision, Resource, Stall,
    TrackedRequest, length, overlap, part_of, place, ranked, tasks, timeline,
    work::{Basis, LockWait, Step},
};

/// The last poll of a recording's requests in flight comes at most this long before its end.
const POLL_GAP_NANOS: u64 = 500_000_000;

/// The class of a lock, and its holder if that was recorded.
type HeldLock<'a> = (&'a Arc<str>, &'a Option<Holder>);

/// A request's steps in order, together with the stalls that hit it.
pub(super) struct Breakdown<'a> {
    explainer: &'a Explainer,
    tracked: &'a TrackedRequest,
    pub range: TimeRange,
    /// These are in order of their starts, as are the waits for locks.
    pub steps: Vec<Step>,
    lock_waits: Vec<&'a LockWait>,
    pub stalls: Vec<Stall>,
}

impl<'a> Breakdown<'a> {
    pub fn new(explainer: &'a Explainer, tracked: &'a TrackedRequest) -> Self {
        let range = explainer.range(tracked);
        let mut steps = tracked.work.steps.clone();
        steps.sort_by_key(|step| step.range.start);
        let mut lock_waits = Vec::from_iter(&tracked.work.lock_waits);
        lock_waits.sort_by_key(|wait| wait.range.start);
        let stalls = explainer.stalls.within(tracked.identity().process(), &range);
        Self { explainer, tracked, range, steps, lock_waits, stalls }
    }

    pub fn explanation(&self) -> Explanation {
        let Self { tracked, explainer, range, .. } = self;
        let recorded = explainer.recorded_range();
        let answer = tracked.answer.as_ref();
        let polls = || self.steps.iter().filter(|step| step.basis.is_unmounted());
        let is_followed = polls().any(|step| step.basis == Basis::Followed);
        let first_thread = self.steps.first().map(|step| &step.worker.thread.name);
        Explanation {
            identities: tracked.identities.to_vec(),
            service: tracked.service.clone(),
            request: tracked.labels.clone(),
            route: tracked.route(),
            method: tasks::entry_of(&self.steps),
            thread: first_thread.or(answer.map(|it| &it.writer_name)).cloned(),
            is_task: tracked.is_task(),
            may_be_many: tracked.may_be_many,
            range: range.clone(),
            nanos_before_recording: recorded.start.saturating_sub(tracked.range().start),
            outlasts_recording: range.end.saturating_add(self.time_since_last_poll())
                >= recorded.end,
            nanos_after_response: answer.map_or(0, |it| range.end.saturating_sub(it.written)),
            causes: self.causes(),
            allocated_bytes: tracked.allocated_bytes,
            has_lock_wait: self.steps.iter().any(|step| step.state == State::Lock),
            precision: Precision {
                is_exact: answer
                    .map_or(tracked.is_whole_task, |it| it.has_arrival && it.written == range.end),
                error: polls().map(|step| step.error).max().unwrap_or(0),
                is_thinly_sampled: !is_followed
                    && polls().any(|step| step.weight / 2 > length(&step.range)),
                is_abridged: tracked.work.is_abridged(),
                lacks_stalls: explainer.stalls.has_forgotten(tracked.identity().process(), range),
            },
        }
    }

    /// Returns how long the request can have gone on unseen, if a poll was the last to see it.
    fn time_since_last_poll(&self) -> u64 {
        let is_last_poll = |step: &Step| step.site.is_in_flight && step.seen.end >= self.range.end;
        if self.tracked.answer.is_none() && self.steps.iter().any(is_last_poll) {
            POLL_GAP_NANOS
        } else {
            0
        }
    }

    /// Divides `nanos` of a wait for a lock among the lock's holders. The result has the lock's
    /// class with each part, and is empty if the lock was not recorded.
    pub fn lock_parts(&self, step: &Step, nanos: u64) -> Vec<(HeldLock<'a>, u64)> {
        let first = self.lock_waits.partition_point(|wait| wait.range.start < step.range.start);
        let meanwhile =
            self.lock_waits[first..].iter().take_while(|it| it.range.start < step.range.end);
        let own = |wait: &&&LockWait| {
            wait.waiter == step.worker.key && overlap(&wait.range, &step.range) != 0
        };
        let parts =
            ranked(meanwhile.filter(own).map(|&wait| ((&wait.class, &wait.holder), wait.nanos)));
        let total = parts.iter().map(|(_, nanos)| *nanos).fold(0, u64::saturating_add);
        let whole = total.max(step.weight);
        parts.into_iter().map(|(key, part)| (key, part_of(nanos, part, whole))).collect()
    }

    fn causes(&self) -> Vec<Cause> {
        let Self { range, tracked, .. } = self;
        let queue_end =
            tracked.answer.as_ref().map_or(0, |it| it.queue_end).clamp(range.start, range.end);
        let charges =
            timeline::charge(&self.steps, &(queue_end..range.end), self.explainer.recorded.period);
        let mut groups = BTreeMap::<_, Vec<(&Step, u64)>>::new();
        for (step, nanos) in self.steps.iter().zip(charges).filter(|(_, nanos)| *nanos != 0) {
            let is_lock = step.state == State::Lock;
            let class =
                is_lock.then(|| self.lock_parts(step, nanos).first().map(|((class, _), _)| *class));
            groups
                .entry((CauseKind::of(step.state, step.site.io), class.flatten()))
                .or_default()
                .push((step, nanos));
        }
        let mut causes = Vec::from_iter(
            groups.iter().map(|((kind, class), steps)| self.cause(*kind, *class, steps)),
        );
        causes.push(Cause::without_place(CauseKind::Queue, queue_end - range.start));
        let known: u64 = causes.iter().map(|cause| cause.nanos).sum();
        causes.push(Cause::without_place(CauseKind::Unknown, length(range) - known));
        causes.retain(|cause| cause.nanos != 0);
        causes.sort_by_key(|cause| Reverse(cause.nanos));
        causes
    }

    /// Describes the time that these steps are charged. For a lock, `class` is its class.
    fn cause(&self, kind: CauseKind, class: Option<&Arc<str>>, steps: &[(&Step, u64)]) -> Cause {
        let has_unmounted = steps.iter().any(|(step, _)| step.basis.is_unmounted());
        let is_countable = kind != CauseKind::Cpu && !has_unmounted;
        let resource = match kind {
            CauseKind::Lock => class.map(|class| Resource::Lock { class: class.clone() }),
            CauseKind::CpuWait => has_unmounted.then_some(Resource::CarrierThread),
            _ => kind.state().and_then(|state| self.main_stall(state)),
        };
        Cause {
            kind,
            nanos: steps.iter().map(|(_, nanos)| nanos).sum(),
            places: place::heaviest(steps.iter().map(|(step, nanos)| (&step.site.place, *nanos))),
            resource,
            count: is_countable.then(|| steps.iter().map(|(step, _)| u64::from(step.count)).sum()),
            culprits: if class.is_some() { self.holders(steps) } else { Vec::new() },
        }
    }

    fn holders(&self, steps: &[(&Step, u64)]) -> Vec<Culprit> {
        let parts = steps.iter().flat_map(|(step, nanos)| self.lock_parts(step, *nanos));
        // If only some files have holders, one that cost less than the time with no recorded holder
        // is not named. It could pass for the main culprit.
        ranked(parts.map(|((_, holder), nanos)| (holder, nanos)))
            .into_iter()
            .map_while(|(holder, nanos)| Some(Culprit { holder: holder.clone()?, nanos }))
            .collect()
    }

    /// Of the stalls that put threads in `state`, returns the reason that lasted longest in all.
    fn main_stall(&self, state: State) -> Option<Resource> {
        let stalls = self.stalls.iter().filter(|stall| stall.reason.state() == state);
        let reasons = ranked(stalls.map(|stall| (&stall.reason, length(&stall.range))));
        reasons.first().map(|(reason, _)| Resource::Stall((*reason).clone()))
    }
}
