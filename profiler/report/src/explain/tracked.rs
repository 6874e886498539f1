//! What is kept of one request while its samples come in.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_model::{
    request::{Request, SpanId, precision},
    samples::TimeRange,
};
use smallvec::{SmallVec, smallvec};

use super::{
    SLACK_NANOS, length,
    responses::{Answer, Exchange, Meanwhile},
    tasks::entry_of,
    work::{Step, ThreadKey, Work},
};
use crate::filter::{Footprint, Identity, ShortId, route_or_name};

const MAX_IDENTITIES: usize = 1024;
const MAX_SPANS: usize = 64;

/// The samples of one request. The [`Explainer`](super::Explainer) that returned it can explain it.
#[derive(Clone)]
pub struct TrackedRequest {
    /// The first gives the request its id. The others are of the parts that have been joined to it.
    pub(super) identities: SmallVec<[Identity; 1]>,
    pub(super) service: Option<Arc<str>>,
    /// The earliest start and span that any sample had, with the fullest route and logging context.
    pub(super) labels: Request,
    /// The spans of its trace that samples had together with the call.
    pub(super) spans: SmallVec<[SpanId; 2]>,
    pub(super) work: Work,
    pub(super) allocated_bytes: u64,
    pub(super) answer: Option<Answer>,
    /// The request that its first thread worked for just before, with no idle wait in between.
    pub(super) follows: Option<Identity>,
    /// Whether it may be several tasks or calls, which one thread took without waiting in between.
    pub(super) may_be_many: bool,
    /// Whether its first thread had not been seen before its first sample.
    pub(super) has_unseen_start: bool,
    /// Whether it is all that a thread did between two idle waits, and is listed as one task.
    pub(super) is_whole_task: bool,
    /// Whether a sample had the trace or the context value that the user asked for.
    pub(super) is_wanted: bool,
    /// The time from its first evidence to its last, leaving out all after the end of its span.
    pub(super) seen: Option<TimeRange>,
    /// The time by which the request had certainly begun.
    first_end: u64,
    /// When a server's own thread was last seen in the call, or zero if none was.
    pub(super) served_until: u64,
    /// When any thread was last seen with the request.
    pub(super) last_sample: u64,
    /// The number of the last batch that had a sample of it.
    pub(super) last_batch: u64,
    /// Whether only the server's own threads can make it last longer, unless it has an answer.
    pub(super) ends_with_server: bool,
    /// Whether [`Live`](super::Live) has found it ended, and no sample has come since.
    pub(super) is_settled: bool,
}

impl TrackedRequest {
    pub(super) fn new(identity: Identity, service: Option<Arc<str>>) -> Self {
        Self {
            identities: smallvec![identity],
            service,
            labels: Request::default(),
            spans: SmallVec::new(),
            work: Work::default(),
            allocated_bytes: 0,
            answer: None,
            follows: None,
            may_be_many: false,
            has_unseen_start: false,
            is_whole_task: false,
            is_wanted: false,
            seen: None,
            first_end: u64::MAX,
            served_until: 0,
            last_sample: 0,
            last_batch: 0,
            ends_with_server: false,
            is_settled: false,
        }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.identities[0]
    }

    pub(super) fn has_id(&self, id: ShortId) -> bool {
        self.identities.iter().any(|identity| identity.id() == id)
    }

    /// Whether no sample of it has a call or a span.
    pub(super) fn is_unidentified(&self) -> bool {
        matches!(self.identity(), Identity::Work(..))
    }

    /// Whether nothing but its thread's idle waits shows that it is one piece of work.
    pub(super) fn is_task(&self) -> bool {
        self.is_unidentified() && self.answer.is_none() && self.labels == Request::default()
    }

    /// Returns the name under which it is listed. Work with no call or span has the application's
    /// method for that.
    pub(super) fn route(&self) -> Option<Arc<str>> {
        let route = Some(route_or_name(&self.labels)).filter(|it| !it.is_empty()).cloned();
        route.or_else(|| entry_of(&self.work.steps).filter(|_| self.is_unidentified()))
    }

    pub(super) fn add_labels(&mut self, request: &Request) {
        let own = &mut self.labels;
        let is_earlier = request.start != 0 && (own.start == 0 || request.start < own.start);
        if request.trace.is_known() && (!own.trace.is_known() || own.trace == request.trace) {
            // A server renames its span once it knows the route.
            if !own.trace.is_known() || own.span == request.span || is_earlier {
                (own.trace, own.span) = (request.trace, request.span);
                if precision(&request.name) >= precision(&own.name) {
                    own.name = request.name.clone();
                }
                own.end = own.end.max(request.end);
            }
            own.parent.is_unsampled |= request.parent.is_unsampled;
            own.parent.clock_origin = own.parent.clock_origin.max(request.parent.clock_origin);
            if !own.parent.span.is_known() {
                own.parent.span = request.parent.span;
            }
            if request.call != 0
                && self.spans.len() < MAX_SPANS
                && !self.spans.contains(&request.span)
            {
                self.spans.push(request.span);
            }
        }
        if is_earlier {
            own.start = request.start;
        }
        if precision(&request.route) > precision(&own.route) {
            own.route = request.route.clone();
        }
        if request.context.len() > own.context.len() {
            own.context = request.context.clone();
        }
        own.call = own.call.max(request.call);
    }

    /// Adds a step. What lies after `span_end`, unless that is zero, does not make the request slower.
    pub(super) fn add_step(&mut self, step: Step, span_end: u64) {
        let limit = if span_end == 0 || step.site.is_serving { u64::MAX } else { span_end };
        if step.seen.start < limit {
            self.note_seen(step.seen.start..step.seen.end.min(limit));
        }
        if step.site.is_serving {
            self.served_until = self.served_until.max(step.seen.end);
        }
        self.last_sample = self.last_sample.max(step.seen.end);
        self.work.add_step(step);
    }

    pub(super) fn add_work(&mut self, work: Work) {
        work.steps.into_iter().for_each(|step| self.add_step(step, 0));
        work.lock_waits.into_iter().for_each(|wait| self.work.add_lock_wait(wait));
    }

    pub(super) fn note_seen(&mut self, time: TimeRange) {
        self.first_end = self.first_end.min(time.end);
        self.last_sample = self.last_sample.max(time.end);
        let seen = self.seen.get_or_insert(time.clone());
        *seen = seen.start.min(time.start)..seen.end.max(time.end);
    }

    /// Forgets the work before `time`, which has turned out to be that of earlier calls.
    pub(super) fn restart_at(&mut self, time: u64) {
        let kept = self.work.split_off(time);
        (self.work, self.seen, self.first_end) = (Work::default(), None, u64::MAX);
        self.add_work(kept);
    }

    /// Joins another part of the same request to this one.
    pub(super) fn absorb(&mut self, part: Self) {
        let room = MAX_IDENTITIES.saturating_sub(self.identities.len());
        self.identities.extend(part.identities.into_iter().take(room));
        self.add_labels(&part.labels);
        if let Some(seen) = part.seen {
            self.note_seen(seen);
        }
        self.first_end = self.first_end.min(part.first_end);
        self.served_until = self.served_until.max(part.served_until);
        self.last_sample = self.last_sample.max(part.last_sample);
        self.allocated_bytes = self.allocated_bytes.saturating_add(part.allocated_bytes);
        self.answer = self.answer.take().or(part.answer);
        self.is_wanted |= part.is_wanted;
        self.work.append(part.work);
    }

    /// Takes the first write of a response as this request's, if its times fit. Returns whether they do.
    pub(super) fn try_answer(&mut self, exchange: &Exchange, meanwhile: Meanwhile) -> bool {
        if self.answer.is_some() {
            return false;
        }
        let begin = if self.seen.is_some() { self.begin() } else { exchange.written };
        self.answer = exchange.answer(begin, self.own_start().is_some(), meanwhile);
        if self.answer.is_some() {
            self.may_be_many = false;
            self.note_seen(exchange.written..exchange.written);
        }
        self.answer.is_some()
    }

    /// Returns the start that the server or the span gives. An application can give a span any
    /// start, so without a call, one after the first sample is not believed.
    pub(super) fn own_start(&self) -> Option<u64> {
        let Request { start, call, .. } = self.labels;
        let is_believed = call != 0 || start <= self.first_end.saturating_add(SLACK_NANOS);
        (start != 0 && is_believed).then_some(start)
    }

    /// Returns when the work on it began, as far as is known. Its time in a queue comes before that.
    pub(super) fn begin(&self) -> u64 {
        let seen = self.seen.clone().unwrap_or(self.last_sample..self.last_sample);
        self.own_start().unwrap_or(seen.start).min(seen.end)
    }

    /// Returns the time from its [`Self::begin`] to its last evidence.
    pub(super) fn extent(&self) -> TimeRange {
        self.begin()..self.seen.as_ref().map_or(self.last_sample, |it| it.end)
    }

    /// Returns the time from its arrival to its end. Threads that only helped with it can go on
    /// after the response, and the client does not wait for those.
    pub(super) fn range(&self) -> TimeRange {
        let extent = self.extent();
        let (start, end) = match &self.answer {
            Some(answer) => {
                let is_own = |step: &&Step| {
                    step.site.is_serving || Some(&step.worker.key) == answer.writer.as_ref()
                };
                let own = self.work.steps.iter().filter(is_own);
                let busy_until = own.map(|it| it.seen.end.saturating_sub(it.error)).max();
                let busy_until = busy_until.unwrap_or(0).min(extent.end);
                let goes_on = busy_until > answer.written.saturating_add(answer.slack);
                (
                    answer.arrived.min(extent.start),
                    if goes_on { busy_until } else { answer.written },
                )
            }
            None if self.ends_with_server && self.served_until != 0 => {
                (extent.start, self.served_until)
            }
            None => (extent.start, extent.end),
        };
        start.min(end)..end
    }

    pub(super) fn has_thread(&self, key: &ThreadKey) -> bool {
        self.work.steps.iter().any(|step| step.worker.key == *key)
    }

    /// Returns the time from its read to its response, if no thread was seen with it for most of that.
    pub(super) fn time_without_thread(&self) -> Option<TimeRange> {
        let range = self.answer.as_ref().map(|it| it.queue_end..it.written)?;
        (self.work.weight() < length(&range) / 2).then_some(range)
    }

    /// Whether its threads waited for others during most of `range`.
    pub(super) fn awaits_during(&self, range: &TimeRange) -> bool {
        let around = range.start..range.end.max(range.start.saturating_add(1));
        self.work.awaiting_within(&around) > length(&around) / 2
    }

    /// Says which samples are this request's, so that a filter can keep them.
    pub fn footprint(&self) -> Footprint {
        let mut threads = HashMap::<_, TimeRange>::default();
        for step in self.work.steps.iter().filter(|step| !step.has_identity) {
            let all = threads.entry(step.worker.thread.name.clone()).or_insert(step.range.clone());
            *all = all.start.min(step.range.start)..all.end.max(step.range.end);
        }
        // An estimate reaches into the idle waits around it, which are no part of the request.
        let extent = self.extent();
        let clamp = |time: u64| time.clamp(extent.start, extent.end);
        Footprint {
            process: self.identity().process(),
            identities: self.identities.iter().cloned().collect(),
            threads: threads
                .into_iter()
                .map(|(name, it)| (name, clamp(it.start)..clamp(it.end)))
                .collect(),
            context: self.labels.context.clone(),
        }
    }
}
