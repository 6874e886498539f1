//! Divides a request's time among its causes.

use std::cmp::Reverse;

use foldhash::HashMap;
use jprof_model::{
    frames::UNNAMED_VIRTUAL_THREAD, request::Request, samples::TimeRange, state::State,
};

use super::{
    Cause, CauseKind, Culprit, Explainer, Explanation, LockTime, Resource, Stall, TrackedRequest,
    length, overlap, place, ranked,
    tracked::{LockWait, Step},
};

/// A request's steps, fitted to its duration, together with the stalls that hit it.
pub(super) struct Breakdown<'a> {
    explainer: &'a Explainer,
    tracked: &'a TrackedRequest,
    range: TimeRange,
    /// The steps are in order of their starts, and each weighs what it counts for in the request.
    pub steps: Vec<Step>,
    pub stalls: Vec<Stall>,
}

impl<'a> Breakdown<'a> {
    pub fn new(explainer: &'a Explainer, tracked: &'a TrackedRequest) -> Self {
        let range = explainer.range(tracked);
        let mut steps = tracked.steps.clone();
        steps.sort_by_key(|step| step.range.start);
        steps.iter_mut().for_each(|step| clip(step, &range));
        fit_threads(&mut steps, length(&range));
        let mut processes = Vec::from_iter(steps.iter().map(|step| step.thread.process));
        processes.sort_unstable();
        processes.dedup();
        let stalls = explainer.stalls.within(&range, &processes);
        Self { explainer, tracked, range, steps, stalls }
    }

    pub fn explanation(&self) -> Explanation {
        let tracked = self.tracked;
        let precision = tracked.precision();
        let start =
            if precision.has_exact_start { tracked.request.start } else { self.range.start };
        let last_recorded = self.explainer.coverage.ranges().next_back();
        Explanation {
            key: tracked.key.clone(),
            request: Request { context: tracked.context.clone(), ..tracked.request.clone() },
            has_several_traces: tracked.has_several_traces,
            range: self.range.clone(),
            nanos_before_recording: self.range.start.saturating_sub(start),
            outlasts_recording: last_recorded.is_some_and(|last| self.range.end >= last.end),
            causes: self.causes(),
            allocated_bytes: tracked.allocated_bytes,
            has_lock_wait: self.steps.iter().any(|step| step.state == State::Lock),
            precision,
        }
    }

    /// Adds up the wanted lock waits by class and holder, and returns the largest first.
    pub fn lock_times(&self, is_wanted: impl Fn(&LockWait) -> bool) -> Vec<LockTime> {
        let waits = self.tracked.lock_waits.iter().filter(|wait| is_wanted(wait));
        ranked(waits.map(|wait| ((&wait.class, &wait.holder), wait.nanos)))
            .into_iter()
            .map(|((class, holder), nanos)| LockTime {
                class: class.clone(),
                holder: holder.clone(),
                nanos,
            })
            .collect()
    }

    fn causes(&self) -> Vec<Cause> {
        let charged = self.charged();
        let totals = ranked(charged.iter().map(|(step, nanos)| (step.state, *nanos)));
        let mut causes = Vec::from_iter(
            totals.into_iter().map(|(state, nanos)| self.cause(state, nanos, &charged)),
        );
        let seen = causes.iter().map(|cause| cause.nanos).fold(0, u64::saturating_add);
        causes.push(Cause {
            kind: CauseKind::Unknown,
            nanos: length(&self.range).saturating_sub(seen),
            places: Vec::new(),
            resource: None,
            count: None,
            culprits: Vec::new(),
        });
        causes.retain(|cause| cause.nanos != 0);
        causes.sort_by_key(|cause| Reverse(cause.nanos));
        causes
    }

    /// Describes the `nanos` that the request spent in `state`.
    fn cause(&self, state: State, nanos: u64, charged: &[(&Step, u64)]) -> Cause {
        let steps = || charged.iter().filter(|(step, _)| step.state == state);
        let has_unmounted = steps().any(|(step, _)| step.thread.is_unmounted());
        let is_countable = state != State::Running && !has_unmounted;
        let (resource, culprits) = match state {
            State::Lock => self.main_lock(),
            State::Runnable => (has_unmounted.then_some(Resource::CarrierThread), Vec::new()),
            _ => (self.main_stall(state), Vec::new()),
        };
        Cause {
            kind: CauseKind::of(state),
            nanos,
            places: place::heaviest(steps().map(|(step, nanos)| (&step.place, *nanos))),
            resource,
            count: is_countable.then(|| steps().map(|(step, _)| u64::from(step.count)).sum()),
            culprits,
        }
    }

    /// Returns the lock at which one holder cost the request most, and that lock's holders.
    fn main_lock(&self) -> (Option<Resource>, Vec<Culprit>) {
        let times = self.lock_times(|_| true);
        let Some(class) = times.first().map(|it| it.class.clone()) else {
            return (None, Vec::new());
        };
        // If only some files have holders, one that cost less than the time with no recorded holder
        // is not named. It could pass for the main culprit.
        let culprits = times
            .into_iter()
            .filter(|time| time.class == class)
            .map_while(|time| Some(Culprit { holder: time.holder?, nanos: time.nanos }))
            .collect();
        (Some(Resource::Lock { class }), culprits)
    }

    /// Of the stalls that put threads in `state`, returns the reason that lasted longest in all.
    fn main_stall(&self, state: State) -> Option<Resource> {
        let stalls = self.stalls.iter().filter(|stall| stall.reason.state() == state);
        let reasons = ranked(stalls.map(|stall| (&stall.reason, length(&stall.range))));
        reasons.first().map(|(reason, _)| Resource::Stall((*reason).clone()))
    }

    /// Returns each step with the nanoseconds that it is charged. A thread that waits while another
    /// thread of the request is busy is taken to wait for that one, so it is not charged that time.
    fn charged(&self) -> Vec<(&Step, u64)> {
        let busy_steps = self.steps.iter().filter(|step| step.state != State::Waiting);
        let mut busy = Vec::from_iter(busy_steps.map(|step| step.range.clone()));
        busy.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        let charge = |step: &Step| {
            if step.state != State::Waiting {
                return step.weight;
            }
            let first = busy.partition_point(|it| it.end <= step.range.start);
            let meanwhile = busy[first..].iter().take_while(|it| it.start < step.range.end);
            let covered: u64 = meanwhile.map(|it| overlap(it, &step.range)).sum();
            part_of(step.weight, length(&step.range) - covered, length(&step.range))
        };
        self.steps.iter().map(|step| (step, charge(step))).collect()
    }
}

/// Returns `weight` times `part / whole`, or all of it if `whole` is zero.
fn part_of(weight: u64, part: u64, whole: u64) -> u64 {
    (u128::from(weight) * u128::from(part)).checked_div(whole.into()).map_or(weight, |it| it as u64)
}

/// Cuts a step to its part within `range`, and its weight in proportion.
fn clip(step: &mut Step, range: &TimeRange) {
    step.weight = part_of(step.weight, overlap(&step.range, range), length(&step.range));
    let clamp = |time: u64| time.clamp(range.start, range.end);
    step.range = clamp(step.range.start)..clamp(step.range.end);
}

/// Scales each thread's steps down to at most `duration`. A sample can stand for more time than its
/// request took, but no thread can have spent more than that on the request.
fn fit_threads(steps: &mut [Step], duration: u64) {
    // Virtual threads without names cannot be told apart and may be many, so each of their steps is
    // fitted on its own.
    let key = |Step { thread, .. }: &Step| {
        (*thread.name != *UNNAMED_VIRTUAL_THREAD).then(|| (thread.process, thread.name.clone()))
    };
    let totals = HashMap::from_iter(ranked(steps.iter().map(|it| (key(it), it.weight))));
    for step in steps {
        let total = key(step).map_or(step.weight, |it| totals[&Some(it)]);
        step.weight = part_of(step.weight, duration, total.max(duration));
    }
}
