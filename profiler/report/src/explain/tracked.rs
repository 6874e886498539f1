//! What is kept of one request while its samples come in.

use std::sync::Arc;

use jprof_model::{
    frames::Thread,
    request::{ContextValues, Request, TraceId},
    samples::{Sample, TimeRange},
    state::State,
};

use super::{Place, Precision, RequestKey, reader::BatchReader};

/// Past this many steps, a sample only adds its weight to an earlier step in the same state.
const MAX_STEPS: usize = 20_000;
const MAX_LOCK_WAITS: usize = 20_000;

/// One sample of a request's time.
#[derive(Clone)]
pub(super) struct Step {
    pub range: TimeRange,
    /// The nanoseconds that it stands for. A short wait can weigh more than its length, since only
    /// some short waits are recorded.
    pub weight: u64,
    /// How many samples it is. It is zero for the later parts of a wait.
    pub count: u32,
    pub state: State,
    pub thread: Thread,
    pub place: Place,
}

/// A thread that held a lock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder {
    /// The application's method that it was in, if its stack is known.
    pub method: Option<Arc<str>>,
    pub thread: Arc<str>,
    /// The trace that it was working for.
    pub trace: Option<TraceId>,
}

/// A part of a wait for a lock, during which the lock had one holder.
#[derive(Clone, Debug)]
pub(super) struct LockWait {
    pub range: TimeRange,
    pub nanos: u64,
    /// The name of the thread that waited.
    pub waiter: Arc<str>,
    pub class: Arc<str>,
    /// It is `None` if holders were not recorded.
    pub holder: Option<Holder>,
}

/// The samples of one request. The [`Explainer`](super::Explainer) that returned it can explain it.
pub struct TrackedRequest {
    pub(super) key: RequestKey,
    /// The request's earliest span, under the name that it had last.
    pub(super) request: Request,
    /// The fullest logging context that any sample had.
    pub(super) context: ContextValues,
    pub(super) steps: Vec<Step>,
    pub(super) lock_waits: Vec<LockWait>,
    pub(super) allocated_bytes: u64,
    pub(super) has_several_traces: bool,
    unmounted_period: u64,
    is_thinly_sampled: bool,
    /// The time from the start of the first step to the end of the last.
    seen: Option<TimeRange>,
}

impl TrackedRequest {
    pub(super) fn new(key: &RequestKey) -> Self {
        Self {
            key: key.clone(),
            request: Request::default(),
            context: ContextValues::default(),
            steps: Vec::new(),
            lock_waits: Vec::new(),
            allocated_bytes: 0,
            has_several_traces: false,
            unmounted_period: 0,
            is_thinly_sampled: false,
            seen: None,
        }
    }

    pub(super) fn add(&mut self, sample: &Sample, request: &Request, reader: &mut BatchReader<'_>) {
        self.update_names(request);
        if sample.event.is_heap_allocation {
            self.allocated_bytes = self.allocated_bytes.saturating_add(sample.weight);
        }
        if reader.is_lock_wait(sample) && self.lock_waits.len() < MAX_LOCK_WAITS {
            self.lock_waits.push(reader.lock_wait(sample));
        }
        if reader.is_step(sample) {
            let step = reader.step(sample);
            if step.thread.is_unmounted() {
                self.unmounted_period = self.unmounted_period.max(sample.duration);
                self.is_thinly_sampled |= sample.weight / 2 > sample.duration;
            }
            self.add_step(step);
        }
    }

    fn update_names(&mut self, request: &Request) {
        let traces = [self.request.trace, request.trace];
        self.has_several_traces |= traces[0] != traces[1] && traces.iter().all(|it| it.is_known());
        let is_same_span = (request.span, request.start) == (self.request.span, self.request.start);
        let is_earlier =
            request.start != 0 && (self.request.start == 0 || request.start < self.request.start);
        // A server renames its span once it knows the route.
        let is_renamed = is_same_span && request.name != self.request.name;
        if !self.request.trace.is_known() || is_earlier || is_renamed {
            self.request = request.clone();
        }
        if request.context.len() > self.context.len() {
            self.context = request.context.clone();
        }
    }

    fn add_step(&mut self, step: Step) {
        let seen = self.seen.get_or_insert(step.range.clone());
        *seen = seen.start.min(step.range.start)..seen.end.max(step.range.end);
        if self.is_abridged()
            && let Some(earlier) = self.steps.iter_mut().rfind(|it| it.state == step.state)
        {
            earlier.weight = earlier.weight.saturating_add(step.weight);
            earlier.count = earlier.count.saturating_add(step.count);
        } else {
            self.steps.push(step);
        }
    }

    /// Whether any sample says something of its time. One that has only allocations has none.
    pub(super) fn has_time(&self) -> bool {
        self.seen.is_some()
    }

    /// Returns the end of its last step.
    pub(super) fn end(&self) -> u64 {
        self.seen.as_ref().map_or(0, |seen| seen.end)
    }

    /// Returns the part of the request from `recording_start` on.
    pub(super) fn range_from(&self, recording_start: u64) -> TimeRange {
        let seen = self.seen.clone().unwrap_or_default();
        let start = if self.has_exact_start() { self.request.start } else { seen.start };
        start.max(recording_start).min(seen.end)..seen.end
    }

    pub(super) fn precision(&self) -> Precision {
        Precision {
            has_exact_start: self.has_exact_start(),
            unmounted_period: self.unmounted_period,
            is_thinly_sampled: self.is_thinly_sampled,
            is_abridged: self.is_abridged(),
        }
    }

    fn is_abridged(&self) -> bool {
        self.steps.len() >= MAX_STEPS
    }

    /// An application can give a span any start, so a start after the first sample is not believed.
    fn has_exact_start(&self) -> bool {
        let first_end = || self.steps.iter().map(|step| step.range.end).min();
        self.request.start != 0
            && self.seen.as_ref().is_some_and(|seen| {
                self.request.start <= seen.start
                    || first_end().is_some_and(|end| self.request.start <= end)
            })
    }
}
