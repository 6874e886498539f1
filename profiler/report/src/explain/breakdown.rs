//! Divides a request's time among its causes.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_common::reply::QUICK_READS_PER_REPORT;
use jprof_model::{SaturatingSum, samples::TimeRange, state::State};

use super::{
    Cause, CauseKind, Explainer, Explanation, Placement, Precision, Resource, Stall,
    TrackedRequest,
    culprits::{self, LockWaits},
    inquiry::Inquiry,
    intersection, length, place, ranked,
    slice::Slice,
    tasks, timeline,
    work::{self, Basis, Step},
};

/// The last poll of a recording's requests in flight comes at most this long before its end.
const POLL_GAP_NANOS: u64 = 500_000_000;
/// Finding culprits takes searches, so a cause that is under one part in this many gets none.
const CULPRIT_DIVISOR: u64 = 50;

/// A request's steps in order, together with the stalls that hit it.
pub(super) struct Breakdown<'a> {
    inquiry: Inquiry<'a>,
    tracked: &'a TrackedRequest,
    pub range: TimeRange,
    /// These are in order of their starts.
    pub steps: Vec<Step>,
    pub locks: LockWaits<'a>,
    pub stalls: Vec<Stall>,
}

impl<'a> Breakdown<'a> {
    pub fn new(explainer: &'a Explainer, tracked: &'a TrackedRequest) -> Self {
        Self::of_part(explainer, tracked, explainer.range(tracked))
    }

    /// Takes only the part of the request that lies in `range`.
    pub fn of_part(
        explainer: &'a Explainer,
        tracked: &'a TrackedRequest,
        range: TimeRange,
    ) -> Self {
        let process = tracked.identity().process();
        let queue_end =
            tracked.answer.as_ref().map_or(0, |it| it.queue_end).clamp(range.start, range.end);
        let mut steps = tracked.work.steps_in_order();
        work::limit_early_estimate(&mut steps, tracked.begin());
        Self {
            inquiry: Inquiry {
                explainer,
                process,
                identities: &tracked.identities,
                range: queue_end..range.end,
            },
            locks: LockWaits::new(&tracked.work.lock_waits, &explainer.surroundings),
            stalls: explainer.stalls.within(process, &range),
            tracked,
            range,
            steps,
        }
    }

    pub fn explanation(&self) -> Explanation {
        let Self { tracked, inquiry: Inquiry { explainer, process, .. }, range, .. } = self;
        let recorded = explainer.recorded_range();
        let answer = tracked.answer.as_ref();
        let polls = || self.steps.iter().filter(|step| step.basis.is_unmounted());
        let is_followed = polls().any(|step| step.basis == Basis::Followed);
        let first_thread = self.steps.first().map(|step| &step.worker.thread.name);
        Explanation {
            id: tracked.identity().id(),
            footprint: tracked.footprint(),
            service: tracked.service.clone(),
            request: tracked.labels.clone(),
            route: tracked.route(),
            method: tasks::entry_of(&self.steps),
            thread: first_thread.or(answer.map(|it| &it.writer_name)).cloned(),
            is_task: tracked.is_task(),
            may_be_many: tracked.may_be_many,
            range: range.clone(),
            nanos_in_server_queue: self.inquiry.range.start - range.start,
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
                lacks_stalls: explainer.stalls.has_forgotten(*process, range),
                lacks_surroundings: explainer.surroundings.has_forgotten(range),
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

    /// Cuts the request's time into slices that add up to its duration.
    pub fn slices(&self) -> Vec<Slice> {
        let Self { inquiry, steps, .. } = self;
        let division = timeline::divide(steps, &inquiry.range, inquiry.explainer.recorded.period);
        let charged = division
            .charges
            .into_iter()
            .map(|it| Slice::of_step(&steps[it.step], it.range, it.nanos));
        let unseen = |range| Slice::without_step(CauseKind::Unknown, range);
        let rest = [self.time_in_queue(), Slice { nanos: division.unplaced, ..unseen(0..0) }];
        let all = charged.chain(division.gaps.into_iter().map(unseen)).chain(rest);
        let mut slices = inquiry.resolve(all.filter(|it| it.nanos != 0).collect(), &self.locks);
        let lacks_limit =
            |it: &&mut Slice| it.kind == CauseKind::Throttled && it.resource.is_none();
        slices.iter_mut().filter(lacks_limit).for_each(|it| it.resource = self.main_limit());
        share_names(&mut slices);
        slices
    }

    fn time_in_queue(&self) -> Slice {
        let range = self.range.start..self.inquiry.range.start;
        let is_at_start = |step: &&Step| step.site.is_serving || step.site.is_event_loop;
        let first = self.steps.iter().find(is_at_start).filter(|it| !it.site.is_in_flight);
        let writer = self.tracked.answer.as_ref().and_then(|it| it.writer.as_ref());
        let thread = first.map(|it| &it.worker.key).or(writer);
        let is_long = length(&range) > length(&self.range) / CULPRIT_DIVISOR;
        let resource =
            is_long.then(|| culprits::server_queue(&self.inquiry, thread, &range)).flatten();
        Slice { resource, ..Slice::without_step(CauseKind::Queue, range) }
    }

    /// Returns the limit that throttled the JVM most.
    fn main_limit(&self) -> Option<Resource> {
        let limits = self.stalls.iter().filter(|it| it.reason.state() == State::Throttled);
        limits.max_by_key(|it| length(&it.range)).map(|it| Resource::Stall(it.reason.clone()))
    }

    fn causes(&self) -> Vec<Cause> {
        let slices = self.slices();
        let mut groups = BTreeMap::<_, Vec<&Slice>>::new();
        for slice in &slices {
            groups.entry((slice.kind, &slice.resource)).or_default().push(slice);
        }
        let mut causes = Vec::from_iter(groups.values().map(|slices| self.cause(slices)));
        causes.sort_by_key(|cause| Reverse(cause.nanos));
        causes
    }

    /// Describes slices that have the same kind and resource. There is at least one.
    fn cause(&self, slices: &[&Slice]) -> Cause {
        let Slice { kind, resource, .. } = slices[0];
        let steps = || slices.iter().filter_map(|it| Some((it.step.as_ref()?, it.nanos)));
        let nanos = slices.iter().map(|it| it.nanos).sum();
        // Where a thread stood during a pause says nothing of the pause, and an unknown wait has no stack.
        let has_place =
            *kind != CauseKind::Unknown && (*kind != CauseKind::Pause || resource.is_none());
        let places = steps().filter(|_| has_place).map(|(step, nanos)| (&step.site.place, nanos));
        let spans =
            steps().filter_map(|(step, nanos)| Some((step.facts().client_span.as_ref()?, nanos)));
        let helpers =
            slices.iter().filter_map(|it| Some((it.helper.as_ref()?.thread.as_ref()?, it.nanos)));
        let of_most = |parts: Vec<(&Arc<str>, u64)>| {
            parts.first().filter(|it| it.1 > nanos / 2).map(|it| it.0.clone())
        };
        let mut cause = Cause {
            placement: Placement::of(slices, &self.bounds_of(slices)),
            places: place::heaviest(places),
            resource: resource.clone(),
            client_span: of_most(ranked(spans)).filter(|_| *kind == CauseKind::Network),
            pool_size: steps().filter_map(|(step, _)| step.facts().pool_size).max(),
            helper: of_most(ranked(helpers)),
            count: self.count(slices),
            ..Cause::new(*kind, nanos)
        };
        if nanos >= length(&self.range) / CULPRIT_DIVISOR {
            culprits::find(&self.inquiry, &self.locks, slices, &mut cause);
        }
        cause
    }

    /// Returns the time in which the slices must lie. An estimate can reach beyond it, but no thread
    /// works for a request before the request has begun.
    fn bounds_of(&self, slices: &[&Slice]) -> TimeRange {
        let has_steps = slices.iter().all(|it| it.step.is_some());
        let start = self.tracked.own_start().unwrap_or(0).max(self.inquiry.range.start);
        if has_steps { intersection(&self.range, &(start..u64::MAX)) } else { self.range.clone() }
    }

    /// Returns about how many waits the slices stand for, if their samples show that.
    fn count(&self, slices: &[&Slice]) -> Option<u64> {
        let Slice { kind, resource, .. } = slices[0];
        if matches!(kind, CauseKind::Cpu | CauseKind::Pause | CauseKind::Queue | CauseKind::Unknown)
        {
            return None;
        }
        if slices.iter().any(|it| it.step.as_ref().is_none_or(|it| it.basis.is_unmounted())) {
            let Some(Resource::Peer(peer)) = resource else { return None };
            return self.round_trips(peer, slices);
        }
        let mut seen = HashSet::default();
        let steps = slices.iter().filter_map(|it| it.step.as_ref());
        // A short wait is sampled with a chance in proportion to its length. Where a long wait has
        // taken the time, though, a short one's weight is mostly that of other requests.
        let nanos_of = |is_wanted: fn(Basis) -> bool| {
            let wanted =
                slices.iter().filter(|it| it.step.as_ref().is_some_and(|it| is_wanted(it.basis)));
            wanted.map(|it| it.nanos).saturating_sum()
        };
        let are_many = nanos_of(|it| it == Basis::Estimated) >= nanos_of(|_| true) / 10;
        let waits =
            steps.filter(|it| seen.insert((&it.worker.key, it.range.start))).map(|step| match step
                .basis
            {
                Basis::Estimated if step.count == 1 && are_many => {
                    step.weight as f64 / length(&step.seen).max(1) as f64
                }
                _ => step.count.into(),
            });
        Some(waits.sum::<f64>().round() as u64)
    }

    /// Counts the replies of a peer, for a request whose waits the kernel has not seen.
    fn round_trips(&self, peer: &str, slices: &[&Slice]) -> Option<u64> {
        let all = self.inquiry.around().replies(self.inquiry.process, &self.range);
        let own = all.filter(|it| *it.peer == *peer && self.inquiry.is_own(it.request.as_ref()));
        let matched = slices.iter().filter_map(|it| it.reply.as_ref());
        let counts = HashMap::from_iter(
            own.chain(matched).map(|it| ((it.local_port, it.range.end), it.count)),
        );
        // The first quick read that the kernel chooses only tells it of the thread.
        let unreported = u32::from(counts.values().any(|it| *it > 1)) * QUICK_READS_PER_REPORT;
        Some(counts.into_values().chain([unreported]).map(u64::from).sum()).filter(|it| *it != 0)
    }
}

/// Gives a slice that lacks its peer, file or pool the one that all others in the same method have.
fn share_names(slices: &mut [Slice]) {
    let place = |slice: &Slice| Some((slice.kind, slice.step.as_ref()?.site.place.method.clone()));
    let is_named = |resource: &&Resource| {
        matches!(
            resource,
            Resource::Peer(_) | Resource::File(_) | Resource::Pool { name: Some(_), .. }
        )
    };
    let mut names = HashMap::<_, Option<Resource>>::default();
    for slice in slices.iter() {
        if let Some((place, name)) = place(slice).zip(slice.resource.as_ref().filter(is_named)) {
            let known = names.entry(place).or_insert_with(|| Some(name.clone()));
            known.take_if(|it| it != name);
        }
    }
    // A long wait that has no name may well be for something else than the short ones beside it.
    let is_sampled = |slice: &Slice| {
        slice
            .step
            .as_ref()
            .is_some_and(|it| !it.is_timed() || length(&it.range) < tasks::MIN_TASK_NANOS)
    };
    for slice in slices
        .iter_mut()
        .filter(|it| it.resource.as_ref().filter(is_named).is_none() && is_sampled(it))
    {
        if let Some(Some(name)) = place(slice).and_then(|it| names.get(&it)) {
            slice.resource = Some(name.clone());
        }
    }
}
