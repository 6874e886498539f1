//! Rebuilds single requests from their samples, and works out where the time of each one went.
//!
//! A request is one call into one JVM, or one slow task of a thread. An [`Explainer`] takes batches,
//! and gives each request back once it has ended. It turns such a request into an [`Explanation`],
//! which has its causes, or into a [`History`], which has its threads in order of time. [`Slowest`]
//! keeps only the slowest requests of a stream, and [`Live`] reports slow ones while it goes on.
//!
//! ```text
//!                    threads (tasks, and work for a response)
//!                      ▲ │
//!                      │ ▼
//! batch ─> reader ─> tracker ─> join ─> request ─> timeline ─> inquiry ─> culprits ─> causes
//!             └────> surroundings (what all threads did) ─────────┴──────────┘
//! ```
//!
//! Everything here is data. The terminal and the page put it into words.

mod actor;
mod alike;
mod breakdown;
mod culprits;
#[cfg(test)]
pub(crate) mod examples;
mod explanation;
mod history;
mod incidents;
mod inquiry;
mod join;
mod live;
mod log;
mod method;
mod place;
mod placement;
mod progress;
mod reader;
mod responses;
mod short_stack;
mod site;
mod slice;
mod slowest;
mod stall;
mod surroundings;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod tracked;
mod tracker;
mod triage;
mod usual;
mod work;

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    events::Waits,
    samples::{Batch, TimeRange},
};

pub use self::{
    actor::Actor,
    explanation::{
        Cause, CauseKind, Culprit, Doing, Explanation, PauseBlame, Precision, QueueKind, Resource,
    },
    history::{Activity, History, LockTime},
    incidents::Incident,
    live::{Live, SlowRequest},
    method::Methods,
    place::{Place, place_of},
    placement::Placement,
    short_stack::ShortStack,
    slowest::{DEFAULT_SLOW_NANOS, Details, Ranking, Selection, Slowest},
    stall::{Stall, StallReason},
    tracked::TrackedRequest,
    triage::Finding,
};
use self::{
    breakdown::Breakdown,
    reader::BatchReader,
    stall::Stalls,
    surroundings::{Sighting, Surroundings, Topic},
    tracker::Tracker,
};
use crate::filter::Identity;

/// A request that has had no sample for this long is taken to have ended.
const QUIET_NANOS: u64 = 30_000_000_000;
/// The parts of one request end at slightly different times. So when one has ended, any others that
/// end up to this much later are taken to have ended too.
const STRAGGLER_NANOS: u64 = 10_000_000_000;
/// Two times that are no further apart than this can be those of one event. It allows for the
/// kernel's ticks, and for a thread that waits briefly for a CPU.
const SLACK_NANOS: u64 = 30_000_000;
/// Past either limit, the requests that have had no sample for longest are ended early.
const MAX_OPEN_REQUESTS: usize = 400_000;
const MAX_OPEN_STEPS: usize = 2_000_000;

/// The limits of the recording so far, such as its sampling period, which bound how well any
/// request can be explained.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recorded {
    /// The longest sampling period, in nanoseconds.
    pub period: u64,
    /// Whether any sample or response has said which request it belongs to.
    pub has_requests: bool,
    pub has_responses: bool,
    /// Whether an event covers all of each thread's time, both running and waiting.
    pub has_all_time: bool,
    pub has_lock_holders: bool,
    /// Whether so much went on at once that some requests were ended early, or tasks forgotten.
    pub has_overflowed: bool,
}

/// What may have been slow requests, but is too uncertain to be listed as such.
#[derive(Clone, Debug, Default)]
pub struct Unlisted {
    /// The number of slow responses that fit no request.
    pub responses: u64,
    pub longest_response: u64,
    /// How often a thread was busy for long with what may have been many quick tasks.
    pub busy_periods: u64,
    pub longest_busy_period: Option<BusyThread>,
}

#[derive(Clone, Debug)]
pub struct BusyThread {
    pub thread: Arc<str>,
    /// The application's method in which it spent most of that time.
    pub method: Arc<str>,
    pub start: u64,
    pub nanos: u64,
}

/// Follows the requests in a stream of batches.
pub struct Explainer {
    selection: Selection,
    /// Whether each cause gets its stack, which takes time and memory.
    keeps_stacks: bool,
    methods: Methods,
    tracker: Tracker,
    stalls: Stalls,
    surroundings: Surroundings,
    known_seconds: usual::KnownSeconds,
    /// The time from the start of the earliest batch to the end of the latest.
    covered: Option<TimeRange>,
    recorded: Recorded,
    unlisted: Unlisted,
}

impl Explainer {
    /// Only what fits `selection` is counted in [`Unlisted`]. Work that has the trace or the context
    /// value that it names is returned whole, even if it may be several calls.
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            keeps_stacks: false,
            methods: Methods::default(),
            tracker: Tracker::default(),
            stalls: Stalls::default(),
            surroundings: Surroundings::default(),
            known_seconds: usual::KnownSeconds::default(),
            covered: None,
            recorded: Recorded::default(),
            unlisted: Unlisted::default(),
        }
    }

    /// Takes in a batch, and returns the requests that have ended, in no particular order.
    #[must_use]
    pub fn add(&mut self, batch: &Batch) -> Vec<TrackedRequest> {
        if !batch.is_timed {
            return Vec::new();
        }
        self.take_in(batch);
        self.end_quiet_requests(batch.range.start)
    }

    fn take_in(&mut self, batch: &Batch) {
        self.note_events(batch);
        self.stalls.add(batch);
        let mut reader =
            BatchReader::new(batch, self.selection.request.as_ref(), &mut self.methods);
        reader.keeps_stacks = self.keeps_stacks;
        self.tracker.add(&mut reader);
        self.surroundings.add(&mut reader);
        self.known_seconds = usual::KnownSeconds::default();
    }

    /// Returns the requests that have had no sample for long before `time`, and forgets them.
    fn end_quiet_requests(&mut self, time: u64) -> Vec<TrackedRequest> {
        // One that has only allocations says nothing of its time.
        self.tracker.open.retain(|_, part| part.last_sample != 0);
        let quiet_since = time.saturating_sub(QUIET_NANOS);
        self.tracker.threads.end_batch(quiet_since);
        self.recorded.has_overflowed |= self.tracker.threads.limit_work(MAX_OPEN_STEPS);
        self.end_before(quiet_since)
    }

    /// Returns all the requests that are left after the last batch.
    #[must_use]
    pub fn finish(&mut self) -> Vec<TrackedRequest> {
        let parts = self.tracker.open.drain().map(|(_, part)| part).collect();
        self.complete(parts, u64::MAX)
    }

    /// Works out the causes of a request. This is a step of its own because it costs far more than
    /// [`Self::duration`], and most requests are too quick to be of interest.
    pub fn explain(&self, request: &TrackedRequest) -> Explanation {
        Breakdown::new(self, request).explanation()
    }

    /// Works out what each thread of a request did, in order of time. That includes work which goes
    /// on after the response.
    pub fn history(&self, request: &TrackedRequest) -> History {
        History::new(&Breakdown::new(self, request))
    }

    /// Returns the nanoseconds that a request is known to have taken.
    pub fn duration(&self, request: &TrackedRequest) -> u64 {
        length(&self.range(request))
    }

    pub fn recorded(&self) -> Recorded {
        self.recorded
    }

    /// Returns how many parts of requests have not ended yet.
    pub fn open_count(&self) -> usize {
        self.tracker.open.len()
    }

    pub fn is_open(&self, identity: &Identity) -> bool {
        self.tracker.open.contains_key(identity)
    }

    /// Whether it is a task for which another thread has waited. Its time is then a part of that
    /// thread's request or task.
    fn is_awaited_task(&self, task: &TrackedRequest) -> bool {
        let Some(first) = task.work.steps.first().filter(|_| task.is_task()) else { return false };
        let (thread, range) = (&first.worker.thread, task.range());
        let end = range.end.saturating_sub(SLACK_NANOS)..range.end.saturating_add(SLACK_NANOS);
        let mut waits = self.surroundings.sightings(&Topic::Working(thread.process), &end);
        waits.any(|Sighting { step, .. }| step.has_awaited(thread) && end.contains(&step.range.end))
    }

    fn recorded_range(&self) -> TimeRange {
        self.covered.clone().unwrap_or(0..u64::MAX)
    }

    /// Without a response or a server's own start, only the recorded part counts. A span that has
    /// been open for a day would otherwise be the slowest request of every recording.
    fn range(&self, request: &TrackedRequest) -> TimeRange {
        let range = request.range();
        if request.labels.call != 0 || request.answer.as_ref().is_some_and(|it| it.has_arrival) {
            return range;
        }
        range.start.max(self.recorded_range().start).min(range.end)..range.end
    }

    fn note_events(&mut self, batch: &Batch) {
        // On its way to a page, a batch has no time if only a response in it reaches into the range.
        if !batch.range.is_empty() {
            let all = self.covered.get_or_insert(batch.range.clone());
            *all = all.start.min(batch.range.start)..all.end.max(batch.range.end);
        }
        self.recorded.has_requests |= !batch.table.requests.is_empty();
        self.recorded.has_responses |= !batch.responses.is_empty();
        for (event, sampling) in &batch.events {
            self.recorded.period = self.recorded.period.max(sampling.period.as_nanos() as u64);
            self.tracker.threads.tick = self.recorded.period;
            self.recorded.has_all_time |= event.waits == Waits::All;
            self.recorded.has_lock_holders |= event.waits == Waits::LockHolders;
        }
    }

    /// Ends the requests that have had no sample since `time`.
    fn end_before(&mut self, time: u64) -> Vec<TrackedRequest> {
        let open = &mut self.tracker.open;
        let first_kept_batch = first_batch_that_fits(open.values());
        self.recorded.has_overflowed |= first_kept_batch != 0;
        let is_straggler = |part: &&TrackedRequest| {
            (time..time.saturating_add(STRAGGLER_NANOS)).contains(&part.last_sample)
        };
        let trace = |part: &TrackedRequest| {
            part.labels.trace.is_known().then_some((part.identity().process(), part.labels.trace))
        };
        let is_quiet =
            |part: &TrackedRequest| part.last_sample < time || part.last_batch < first_kept_batch;
        let ending = HashSet::from_iter(open.values().filter(|it| is_quiet(it)).filter_map(trace));
        let ends = |part: &TrackedRequest| {
            is_quiet(part)
                || (is_straggler(&part) && trace(part).is_some_and(|it| ending.contains(&it)))
        };
        let parts = open.extract_if(|_, part| ends(part)).map(|(_, part)| part).collect();
        self.complete(parts, time.saturating_sub(STRAGGLER_NANOS))
    }

    /// Turns parts that have ended into requests, and gives up on the responses from before `time`.
    fn complete(&mut self, parts: Vec<TrackedRequest>, time: u64) -> Vec<TrackedRequest> {
        let mut requests = Vec::new();
        for mut request in join::join(parts) {
            self.tracker.unclaimed.offer_to(&mut request);
            self.decide_what_ends(&mut request);
            let is_split = request.may_be_many && !request.is_wanted;
            let ranges = is_split.then(|| tasks::certain_ranges(&request));
            if let Some(ranges) = ranges.filter(|it| !request.is_whole_task || it.len() > 1) {
                requests.extend(tasks::take_parts(&mut request, ranges));
                self.note_busy_period(&request);
            } else if !request.is_task() || request.route().is_some() {
                requests.push(request);
            }
        }
        for response in self.tracker.unclaimed.take_before(time) {
            let is_selected =
                self.selection.overlaps(&(response.exchange.arrived..response.exchange.written));
            match response.into_request() {
                Ok(request) => requests.push(request),
                Err(nanos) if is_selected && nanos > self.selection.slow_nanos() => {
                    self.unlisted.responses += 1;
                    self.unlisted.longest_response = self.unlisted.longest_response.max(nanos);
                }
                Err(_) => {}
            }
        }
        requests
    }

    /// A span that has a name shows when it ends. Otherwise, or where a slow response would have been
    /// seen, work that goes on after the server's own is work in the background.
    fn decide_what_ends(&self, request: &mut TrackedRequest) {
        request.ends_with_server = self.recorded.has_responses || request.labels.name.is_empty();
    }

    fn note_busy_period(&mut self, rest: &TrackedRequest) {
        let nanos = rest.work.weight().min(length(&rest.extent()));
        let is_selected =
            nanos > self.selection.slow_nanos() && self.selection.overlaps(&rest.extent());
        let Some(first) = rest.work.steps.first().filter(|_| is_selected) else { return };
        let method = tasks::entry_of(&rest.work.steps).filter(|it| self.selection.has_route(it));
        let Some(method) = method else { return };
        self.unlisted.busy_periods += 1;
        let longest = &mut self.unlisted.longest_busy_period;
        if longest.as_ref().is_none_or(|it| nanos > it.nanos) {
            let thread = first.worker.thread.name.clone();
            *longest = Some(BusyThread { thread, method, start: first.seen.start, nanos });
        }
    }
}

/// Returns the number of the earliest batch whose parts can stay open within the limits, or zero if all can.
fn first_batch_that_fits<'a>(parts: impl Iterator<Item = &'a TrackedRequest>) -> u64 {
    let mut by_batch = BTreeMap::<u64, (usize, usize)>::new();
    for part in parts {
        let (count, steps) = by_batch.entry(part.last_batch).or_default();
        (*count, *steps) = (*count + 1, *steps + part.work.len());
    }
    let (mut count, mut steps) = (0, 0);
    let too_many = by_batch.into_iter().rev().find(|(_, more)| {
        (count, steps) = (count + more.0, steps + more.1);
        count > MAX_OPEN_REQUESTS || steps > MAX_OPEN_STEPS
    });
    too_many.map_or(0, |(batch, _)| batch + 1)
}

fn length(range: &TimeRange) -> u64 {
    range.end.saturating_sub(range.start)
}

fn overlap(a: &TimeRange, b: &TimeRange) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// Returns the part of `a` that lies in `b`. If there is none, it is an empty range within `a`.
fn intersection(a: &TimeRange, b: &TimeRange) -> TimeRange {
    let end = a.end.max(a.start);
    let start = b.start.clamp(a.start, end);
    start..b.end.clamp(start, end)
}

/// Returns the range from the earliest start to the latest end.
fn envelope(ranges: impl Iterator<Item = TimeRange>) -> Option<TimeRange> {
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Returns the item if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// Returns `amount` times `part / whole`, or all of it if `whole` is zero.
fn part_of(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part)).checked_div(whole.into()).map_or(amount, |it| it as u64)
}

/// Adds up the amounts of equal keys, and returns the sums with the largest first.
fn ranked<K: Ord + Hash>(amounts: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = HashMap::<K, u64>::default();
    for (key, amount) in amounts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(amount);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    sums
}
