//! Rebuilds single requests from their samples, and works out where the time of each one went.
//!
//! An [`Explainer`] takes batches, and gives each request back once it has ended. It turns such a
//! request into an [`Explanation`], which has its causes, or into a [`History`], which has its
//! threads in order of time. [`Slowest`] keeps only the slowest requests of a stream.
//!
//! Everything here is data. The terminal and the page put it into words.

mod breakdown;
#[cfg(test)]
pub(crate) mod examples;
mod explanation;
mod history;
mod place;
mod reader;
mod slowest;
mod stall;
#[cfg(test)]
mod tests;
mod tracked;

use std::hash::Hash;

use foldhash::HashMap;
use jprof_model::{
    events::Waits,
    request::{ContextValues, Request, TraceId},
    samples::{Batch, TimeRange},
};

use self::{breakdown::Breakdown, reader::BatchReader, stall::Stalls};
pub use self::{
    explanation::{Cause, CauseKind, Culprit, Explanation, Precision, Resource},
    history::{Activity, History, LockTime},
    place::{Place, place_of},
    slowest::{Ranking, Slowest},
    stall::{Stall, StallReason},
    tracked::{Holder, TrackedRequest},
};
use crate::profile::Coverage;

/// A request that has had no sample for this long is taken to have ended.
const QUIET_NANOS: u64 = 30_000_000_000;

/// What the samples of one request have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RequestKey {
    Trace(TraceId),
    /// Where a recording has no traces, samples with the same logging context are one request.
    Context(ContextValues),
    /// All samples are one request. See [`Explainer::of_one_request`].
    All,
}

/// The limits of the recording so far, such as its sampling period, which bound how well any
/// request can be explained.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recorded {
    /// The longest sampling period, in nanoseconds.
    pub period: u64,
    pub has_traces: bool,
    /// Whether an event covers all of each thread's time, both running and waiting.
    pub has_all_time: bool,
    pub has_lock_holders: bool,
}

/// Follows the requests in a stream of batches.
#[derive(Default)]
pub struct Explainer {
    is_one_request: bool,
    open: HashMap<RequestKey, TrackedRequest>,
    stalls: Stalls,
    coverage: Coverage,
    recorded: Recorded,
}

impl Explainer {
    /// Returns an explainer for batches in which a filter has left the samples of only one request.
    /// It keeps that request open until the last batch, and includes samples that still carry the
    /// request's ids after its span has ended.
    pub fn of_one_request() -> Self {
        Self { is_one_request: true, ..Self::default() }
    }

    /// Takes in a batch, and returns the requests that have ended, in no particular order.
    #[must_use]
    pub fn add(&mut self, batch: &Batch) -> Vec<TrackedRequest> {
        if !batch.is_timed {
            return Vec::new();
        }
        self.note_events(batch);
        if batch.table.requests.is_empty() {
            return Vec::new();
        }
        self.stalls.add(batch);
        if !self.recorded.has_traces && batch.table.requests.iter().any(|it| it.trace.is_known()) {
            self.recorded.has_traces = true;
            self.open.retain(|key, _| !matches!(key, RequestKey::Context(_)));
        }
        self.add_samples(batch);
        if self.is_one_request {
            return Vec::new();
        }
        self.open.retain(|_, request| request.has_time());
        let quiet_since = batch.range.start.saturating_sub(QUIET_NANOS);
        let ended = self.open.extract_if(|_, request| request.end() < quiet_since);
        ended.map(|(_, request)| request).collect()
    }

    /// Returns the requests that have not ended. After the last batch, these are all the rest.
    pub fn remaining(&self) -> impl Iterator<Item = &TrackedRequest> {
        self.open.values().filter(|request| request.has_time())
    }

    /// Takes back a request that [`Self::add`] has just returned, so that later samples are added to
    /// it. Files are read one after another, so another JVM's part of a trace can come much later.
    pub fn reopen(&mut self, request: TrackedRequest) {
        self.open.insert(request.key.clone(), request);
    }

    /// Works out the causes of a request. This is a step of its own because it costs far more than
    /// [`Self::duration`], and most requests are too quick to be of interest.
    pub fn explain(&self, request: &TrackedRequest) -> Explanation {
        Breakdown::new(self, request).explanation()
    }

    /// Works out what each thread of a request did, in order of time.
    pub fn history(&self, request: &TrackedRequest) -> History {
        History::new(&Breakdown::new(self, request))
    }

    /// Returns the nanoseconds of a request that lie within the recording.
    pub fn duration(&self, request: &TrackedRequest) -> u64 {
        length(&self.range(request))
    }

    pub fn recorded(&self) -> Recorded {
        self.recorded
    }

    /// Returns the key under which the samples of `request` are followed, if they are.
    pub fn key(&self, request: &Request) -> Option<RequestKey> {
        if self.is_one_request {
            Some(RequestKey::All)
        } else if self.recorded.has_traces {
            request.trace.is_known().then_some(RequestKey::Trace(request.trace))
        } else {
            (!request.context.is_empty()).then(|| RequestKey::Context(request.context.clone()))
        }
    }

    fn range(&self, request: &TrackedRequest) -> TimeRange {
        request.range_from(self.coverage.start().unwrap_or(0))
    }

    fn note_events(&mut self, batch: &Batch) {
        self.coverage.add(batch.range.clone());
        for (event, sampling) in &batch.events {
            self.recorded.period = self.recorded.period.max(sampling.period.as_nanos() as u64);
            self.recorded.has_all_time |= event.waits == Waits::All;
            self.recorded.has_lock_holders |= event.waits == Waits::LockHolders;
        }
    }

    fn add_samples(&mut self, batch: &Batch) {
        let mut reader = BatchReader::new(batch);
        for mut sample in batch.samples.iter().copied() {
            let Some(request) = batch.table.request(sample.request) else { continue };
            // What goes on after a span has ended does not make its request slower.
            let ends_with_span = request.end != 0 && !self.is_one_request;
            if (!ends_with_span || sample.clip(&(0..request.end)))
                && !reader.has_stale_context(&sample, request)
                && let Some(key) = self.key(request)
            {
                let tracked = self.open.entry(key).or_insert_with_key(TrackedRequest::new);
                tracked.add(&sample, request, &mut reader);
            }
        }
    }
}

fn length(range: &TimeRange) -> u64 {
    range.end - range.start
}

fn overlap(a: &TimeRange, b: &TimeRange) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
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
