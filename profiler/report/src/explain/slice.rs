//! A part of a request's time that has one cause.

use std::sync::Arc;

use jprof_model::{samples::TimeRange, state::State, wait_facts::CLIENT};

use super::{
    Actor, CauseKind, Resource, intersection, length,
    site::WaitKind,
    surroundings::SeenReply,
    work::{Basis, Step, ThreadKey},
};

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub kind: CauseKind,
    pub resource: Option<Resource>,
    /// It is empty for time that is only estimated, and so has no exact place on the timeline.
    pub range: TimeRange,
    pub nanos: u64,
    /// The step whose time it is. Time in a queue and time that was not seen have none.
    pub step: Option<Step>,
    /// The thread that did the step, if that was found by following a wait to its waker.
    pub helper: Option<Arc<Actor>>,
    /// The wait whose waker can tell more of this time.
    pub lead: Option<Step>,
    /// The reply that ended a wait for another server.
    pub reply: Option<SeenReply>,
    /// In an executor's queue, the only thread whose work is certain to have been in the way.
    pub sole_thread: Option<ThreadKey>,
}

impl Slice {
    pub fn without_step(kind: CauseKind, range: TimeRange) -> Self {
        let nanos = length(&range);
        Self {
            kind,
            resource: None,
            range,
            nanos,
            step: None,
            helper: None,
            lead: None,
            reply: None,
            sole_thread: None,
        }
    }

    pub fn of_step(step: &Step, range: TimeRange, nanos: u64) -> Self {
        let (kind, resource) = classify(step);
        let has_lead =
            kind == CauseKind::Sleep && step.may_await_thread() && step.basis != Basis::Estimated;
        Self {
            resource,
            nanos,
            step: Some(step.clone()),
            lead: has_lead.then(|| step.clone()),
            ..Self::without_step(kind, range)
        }
    }

    /// Returns the part of an exact slice that lies in `range`, which may be empty.
    pub fn part(&self, range: &TimeRange) -> Self {
        let range = intersection(&self.range, range);
        Self { nanos: length(&range), range, ..self.clone() }
    }

    /// Returns the parts of an exact slice before `range`, within it and after it.
    pub fn split(&self, range: &TimeRange) -> [Self; 3] {
        let end = range.end.max(range.start);
        [0..range.start, range.start..end, end..u64::MAX].map(|it| self.part(&it))
    }

    /// Returns the time in which to look for its culprits.
    pub fn window(&self) -> &TimeRange {
        match &self.step {
            Some(step) if self.range.is_empty() => &step.range,
            _ => &self.range,
        }
    }
}

/// Returns what a step waited for, as far as the step itself says.
pub(super) fn classify(step: &Step) -> (CauseKind, Option<Resource>) {
    let (site, facts) = (&step.site, step.facts());
    match (step.state, site.awaited_pool) {
        (State::Running, _) => (CauseKind::Cpu, None),
        (State::Runnable, _) => {
            (CauseKind::CpuWait, step.basis.is_unmounted().then_some(Resource::CarrierThread))
        }
        (State::Throttled, _) => (CauseKind::Throttled, None),
        (State::Safepoint, _) => (CauseKind::Pause, None),
        (State::Io, _) => match (&facts.peer, &facts.file) {
            (Some(peer), _) => (CauseKind::Network, Some(Resource::Peer(peer.clone()))),
            (_, Some(file)) => (CauseKind::File, Some(Resource::File(file.clone()))),
            _ if site.wait == WaitKind::Client => {
                (CauseKind::Network, Some(Resource::Peer(CLIENT.into())))
            }
            _ => (site.io, None),
        },
        (_, Some(kind)) => {
            (CauseKind::Pool, Some(Resource::Pool { kind, name: facts.pool.clone() }))
        }
        _ if site.wait == WaitKind::Initializer => {
            (CauseKind::Lock, Some(Resource::Initializer { class: None }))
        }
        (State::Lock, _) => (CauseKind::Lock, None),
        _ if site.wait == WaitKind::NotSampled => (CauseKind::Unknown, None),
        (State::Waiting | State::Idle, _) => {
            (CauseKind::Sleep, (site.wait == WaitKind::Time).then_some(Resource::Time))
        }
    }
}
