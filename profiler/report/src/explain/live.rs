//! Reports slow requests while a recording goes on: within moments of their ends, and in parts while
//! they hang.
//!
//! The explainer gives a request back only once it has been quiet for half a minute. So this joins
//! copies of the open parts, and remembers how far each request has been reported.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use jprof_model::{
    Pid,
    request::{Request, SETTLING_NANOS},
    samples::{Batch, TimeRange},
};

use super::{
    Explainer, Explanation, Finding, Recorded, Selection, TrackedRequest,
    breakdown::Breakdown,
    join, length,
    progress::{Progress, ProgressLog},
    tracker::Tracker,
    triage,
};
use crate::filter::Identity;

/// A request that goes on is first reported at this age, well before a tail sampler decides. Each
/// further part is as long as all before it, up to the second limit.
const FIRST_PART_NANOS: u64 = 10_000_000_000;
const MAX_PART_NANOS: u64 = 60_000_000_000;

/// A slow request, or the next part of one.
pub struct SlowRequest {
    pub(super) tracked: TrackedRequest,
    /// The time that has not been reported before.
    pub range: TimeRange,
    /// When the whole request began.
    pub start: u64,
    /// Whether the request goes on after `range`.
    pub goes_on: bool,
    pub is_first_part: bool,
}

impl SlowRequest {
    pub fn process(&self) -> Pid {
        self.tracked.identity().process()
    }

    pub fn nanos(&self) -> u64 {
        length(&self.range)
    }
}

pub struct Live {
    explainer: Explainer,
    slow_nanos: u64,
    /// The end of the last batch of each process. The batches of some can end before those of others.
    seen_until: HashMap<Pid, u64>,
    progress: ProgressLog,
    unmatched: u64,
}

impl Live {
    pub fn new(slow_nanos: u64, keeps_stacks: bool) -> Self {
        let explainer = Explainer { keeps_stacks, ..Explainer::new(Selection::default()) };
        Self {
            explainer,
            slow_nanos,
            seen_until: HashMap::default(),
            progress: ProgressLog::default(),
            unmatched: 0,
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        self.explainer.take_in(batch);
        self.seen_until.extend(batch.table.threads.iter().map(|it| (it.process, batch.range.end)));
    }

    /// Returns what has become known of slow requests since the last call. Call it once all batches
    /// that end together have been added. If no batch will follow, `is_last` gives up waiting.
    pub fn take_slow(&mut self, is_last: bool) -> Vec<SlowRequest> {
        let mut slow = Vec::new();
        for request in join::join(self.unsettled_parts()) {
            slow.extend(self.review(request, is_last));
        }
        let settled = |process: Pid| self.seen_until.get(&process)?.checked_sub(2 * SETTLING_NANOS);
        let unclaimed = self.explainer.tracker.unclaimed.take_if(|response| {
            is_last || settled(response.process).is_none_or(|it| response.exchange.written < it)
        });
        for response in unclaimed {
            let tracked = match response.into_request() {
                Ok(tracked) => tracked,
                Err(nanos) => {
                    self.unmatched += u64::from(nanos > self.slow_nanos);
                    continue;
                }
            };
            let range = tracked.range();
            slow.push(SlowRequest {
                tracked,
                start: range.start,
                range,
                goes_on: false,
                is_first_part: true,
            });
        }
        slow.retain(|it| it.nanos() > self.slow_nanos);
        self.forget_old();
        slow
    }

    /// Returns how many late writes to clients have fitted no request since the last call. Each is a
    /// slow response of which nothing else was seen, or a push on a connection such as a WebSocket.
    pub fn take_unmatched(&mut self) -> u64 {
        std::mem::take(&mut self.unmatched)
    }

    /// Explains the requests of one service, and chooses at most `limit` of them to be sent.
    pub fn triage(&self, mut requests: Vec<SlowRequest>, limit: usize) -> Vec<Finding> {
        requests.sort_by_key(|it| Reverse(it.nanos()));
        triage::findings(&requests, limit, |it| self.explain(it))
    }

    /// Returns the labels of a request that has had a sample lately, such as a culprit.
    pub fn labels_of(&self, identity: &Identity) -> Option<&Request> {
        self.explainer.tracker.open.get(identity).map(|it| &it.labels)
    }

    pub fn recorded(&self) -> Recorded {
        self.explainer.recorded
    }

    fn explain(&self, request: &SlowRequest) -> Explanation {
        Breakdown::of_part(&self.explainer, &request.tracked, request.range.clone()).explanation()
    }

    /// Returns copies of the parts that may have changed, and of all others of their traces.
    fn unsettled_parts(&self) -> Vec<TrackedRequest> {
        let parts = self.explainer.tracker.open.values().filter(|it| it.last_sample != 0);
        let trace = |part: &TrackedRequest| {
            part.labels.trace.is_known().then_some((part.identity().process(), part.labels.trace))
        };
        let traces =
            HashSet::from_iter(parts.clone().filter(|it| !it.is_settled).filter_map(trace));
        let is_wanted = |part: &&TrackedRequest| {
            !part.is_settled || trace(part).is_some_and(|it| traces.contains(&it))
        };
        parts.filter(is_wanted).cloned().collect()
    }

    /// Returns the parts of a request that are due to be reported.
    fn review(&mut self, mut request: TrackedRequest, is_last: bool) -> Vec<SlowRequest> {
        let has_ended = self.settle(&mut request, is_last);
        let whole = self.explainer.range(&request);
        // A later request can have the identity of an earlier one, if its JVM has that one's pid.
        let earlier =
            self.progress.get(&request.identities).filter(|it| it.reported.end > whole.start);
        let reported = earlier.as_ref().map_or(whole.start..whole.start, |it| it.reported.clone());
        let part_nanos = length(&reported).clamp(FIRST_PART_NANOS, MAX_PART_NANOS);
        let rest = length(&(reported.end..whole.end));
        // Work in the background can be all that is seen of a request that was quick.
        let is_request = request.seen.is_some() && !request.is_task() && !request.may_be_many;
        let is_due = is_request
            && !earlier.as_ref().is_some_and(|it| it.is_closed)
            && rest > self.slow_nanos
            && (has_ended || is_last || rest >= part_nanos);
        if !is_due {
            earlier.iter().for_each(|it| self.progress.set(&request.identities, it));
            return Vec::new();
        }
        let progress = Progress { reported: whole.clone(), is_closed: request.answer.is_some() };
        self.progress.set(&request.identities, &progress);
        let goes_on = !has_ended && request.answer.as_ref().is_none_or(|it| it.written < whole.end);
        let part = |tracked, range| SlowRequest {
            tracked,
            range,
            start: whole.start,
            goes_on,
            is_first_part: earlier.is_none(),
        };
        // Only its response shows that a request which has hung was in a queue before that.
        let queued = (whole.start < reported.start)
            .then(|| part(request.clone(), whole.start..reported.start));
        queued.into_iter().chain([part(request, reported.end..whole.end)]).collect()
    }

    /// Returns whether a request has ended. If so it gets its response, and its parts are left alone
    /// until they have another sample.
    fn settle(&mut self, request: &mut TrackedRequest, is_last: bool) -> bool {
        self.explainer.decide_what_ends(request);
        let seen_until = self.seen_until.get(&request.identity().process()).unwrap_or(&u64::MAX);
        let has_ended = request.range().end.saturating_add(SETTLING_NANOS) <= *seen_until;
        let Tracker { open, unclaimed, .. } = &mut self.explainer.tracker;
        if has_ended || is_last {
            unclaimed.offer_to(request);
        }
        for identity in &request.identities {
            open.get_mut(identity).into_iter().for_each(|part| part.is_settled = has_ended);
        }
        // A response that has just been claimed is offered to no later copy.
        if let Some(first) = open.get_mut(request.identity()).filter(|it| it.is_settled) {
            first.answer = request.answer.clone();
        }
        has_ended
    }

    /// Forgets the requests and the processes that have been quiet for long.
    fn forget_old(&mut self) {
        let Some(now) = self.explainer.covered.as_ref().map(|it| it.end) else { return };
        drop(self.explainer.end_quiet_requests(now));
        self.seen_until.retain(|_, time| time.saturating_add(MAX_PART_NANOS) >= now);
    }
}
