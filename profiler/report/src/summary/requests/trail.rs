//! What is kept of one request: each sample as a step in time, by name.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_model::{
    events::Event,
    frames::Thread,
    libraries::idle::is_between_tasks,
    request::{ContextValues, Request, TraceId},
    samples::{Batch, Sample, TimeRange},
    state::State,
    text::short_name,
};

use crate::summary::application::{callee, place};

/// Past this, a sample only adds its weight to an earlier step.
const MAX_STEPS: usize = 20_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub method: Arc<str>,
    /// What that calls. Empty if nothing.
    pub callee: Arc<str>,
}

#[derive(Clone)]
pub struct Step {
    pub range: TimeRange,
    pub weight: u64,
    pub state: State,
    pub thread: Thread,
    pub place: Place,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder {
    pub method: Arc<str>,
    pub thread: Arc<str>,
    pub trace: TraceId,
}

/// Part of a wait for a lock.
pub struct Contention {
    pub range: TimeRange,
    pub weight: u64,
    pub waiter: Arc<str>,
    pub class: Arc<str>,
    /// `None` if holders were not recorded.
    pub holder: Option<Holder>,
}

/// Reads the samples of one batch.
pub struct Doings<'a> {
    batch: &'a Batch,
    /// The events that together have each moment once.
    of_time: Vec<Event>,
    /// The one that tells most of locks.
    of_locks: Option<Event>,
    places: HashMap<u32, Place>,
    are_between_tasks: HashMap<u32, bool>,
}

impl<'a> Doings<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let first =
            |events: &[Event]| events.iter().copied().find(|it| batch.events.contains_key(it));
        let of_time = match first(&[Event::WALL]) {
            Some(wall) => vec![wall],
            None => [Event::CPU].into_iter().chain(first(&[Event::OFF_CPU, Event::LOCK])).collect(),
        };
        Self {
            batch,
            of_time,
            of_locks: first(&[Event::LOCK_HOLDER, Event::LOCK]),
            places: HashMap::default(),
            are_between_tasks: HashMap::default(),
        }
    }

    /// A thread can keep the context of its last task, or of the request that happened to start it.
    pub fn is_left_over(&mut self, sample: &Sample, request: &Request) -> bool {
        let is_surely_open = request.start != 0 && request.end == 0;
        let find = || is_between_tasks(&self.batch.table, sample.stack);
        (sample.state == Some(State::Idle) && !is_surely_open)
            || *self.are_between_tasks.entry(sample.stack).or_insert_with(find)
    }

    fn place(&mut self, stack: u32) -> Place {
        let batch = self.batch;
        let new = || {
            let [method, callee] =
                [place(batch, stack), callee(batch, stack)].map(|it| short_name(it).into());
            Place { method, callee }
        };
        self.places.entry(stack).or_insert_with(new).clone()
    }

    fn thread(&self, index: u32) -> &'a Thread {
        &self.batch.table.threads[index as usize]
    }

    /// A sample that is no measured wait shows one moment, and stands for the time around that.
    fn range(&self, sample: &Sample, thread: &Thread) -> TimeRange {
        let end = sample.time.saturating_add(sample.duration);
        let reach = match sample.duration {
            0 => {
                self.batch.events.get(&sample.event).map_or(0, |it| it.period.as_nanos() as u64) / 2
            }
            since_last_look if thread.is_unmounted() => since_last_look / 2,
            _ => return sample.time..end,
        };
        end.saturating_sub(reach)..end.saturating_add(reach)
    }

    fn contention(&mut self, sample: &Sample) -> Contention {
        let (table, is_holder) = (&self.batch.table, sample.event == Event::LOCK_HOLDER);
        let waiter = self
            .thread(sample.counterpart.filter(|_| is_holder).map_or(sample.thread, |it| it.thread));
        let holder = is_holder.then(|| Holder {
            method: self.place(sample.stack).method,
            thread: self.thread(sample.thread).name.clone(),
            trace: table
                .request(sample.counterpart.and_then(|it| it.request))
                .map(|it| it.trace)
                .unwrap_or_default(),
        });
        Contention {
            range: self.range(sample, waiter),
            weight: sample.weight,
            waiter: waiter.name.clone(),
            class: short_name(table.lines(sample.stack).next().map_or("", |it| &it.function.name))
                .into(),
            holder,
        }
    }
}

#[derive(Default)]
pub struct Trail {
    /// That of its earliest span, as it was last seen.
    pub request: Request,
    pub context: ContextValues,
    pub steps: Vec<Step>,
    pub contentions: Vec<Contention>,
    pub allocated: u64,
    /// The longest time that one look at an unmounted thread stands for.
    pub coarsest: u64,
    pub is_thinly_sampled: bool,
    /// As when a value of the logging context has been asked for.
    pub has_several_traces: bool,
    seen: Option<TimeRange>,
}

impl Trail {
    pub fn add(&mut self, sample: &Sample, request: &Request, doings: &mut Doings<'_>) {
        let traces = [self.request.trace, request.trace];
        self.has_several_traces |= traces[0] != traces[1] && traces.iter().all(|it| it.is_known());
        let is_same_span = (request.span, request.start) == (self.request.span, self.request.start);
        let is_earlier =
            request.start != 0 && (self.request.start == 0 || request.start < self.request.start);
        if !self.request.trace.is_known()
            || is_earlier
            || (is_same_span && request.name != self.request.name)
        {
            self.request = request.clone();
        }
        if request.context.len() > self.context.len() {
            self.context = request.context.clone();
        }
        if sample.event == Event::ALLOC {
            self.allocated = self.allocated.saturating_add(sample.weight);
        }
        if Some(sample.event) == doings.of_locks && self.contentions.len() < MAX_STEPS {
            self.contentions.push(doings.contention(sample));
        }
        if doings.of_time.contains(&sample.event) {
            self.add_step(sample, doings);
        }
    }

    fn add_step(&mut self, sample: &Sample, doings: &mut Doings<'_>) {
        let thread = doings.thread(sample.thread);
        let range = doings.range(sample, thread);
        let seen = self.seen.get_or_insert(range.clone());
        *seen = seen.start.min(range.start)..seen.end.max(range.end);
        if thread.is_unmounted() {
            self.coarsest = self.coarsest.max(sample.duration);
            self.is_thinly_sampled |= sample.weight / 2 > sample.duration;
        }
        let state = match sample.state {
            // Whatever it looks like, a request waits for something.
            Some(State::Idle) => State::Waiting,
            Some(state) => state,
            None if sample.event == Event::LOCK => State::Lock,
            None if sample.duration == 0 => State::Running,
            None => State::Waiting,
        };
        let is_full = self.steps.len() >= MAX_STEPS;
        match is_full.then(|| self.steps.iter_mut().rfind(|it| it.state == state)).flatten() {
            Some(like) => like.weight = like.weight.saturating_add(sample.weight),
            None => self.steps.push(Step {
                range,
                weight: sample.weight,
                state,
                thread: thread.clone(),
                place: doings.place(sample.stack),
            }),
        }
    }

    pub fn has_steps(&self) -> bool {
        self.seen.is_some()
    }

    pub fn is_abridged(&self) -> bool {
        self.steps.len() >= MAX_STEPS
    }

    pub fn has_state(&self, state: State) -> bool {
        self.steps.iter().any(|step| step.state == state)
    }

    /// An application can give a span any start, so one that lies after its first sample is not believed.
    pub fn has_exact_start(&self) -> bool {
        let first_end = || self.steps.iter().map(|step| step.range.end).min();
        self.request.start != 0
            && self.seen.as_ref().is_some_and(|seen| {
                self.request.start <= seen.start
                    || first_end().is_some_and(|end| self.request.start <= end)
            })
    }

    /// Its part from `recording_start` on.
    pub fn range(&self, recording_start: u64) -> TimeRange {
        let seen = self.seen.clone().unwrap_or_default();
        let start = if self.has_exact_start() { self.request.start } else { seen.start };
        start.max(recording_start).min(seen.end)..seen.end
    }

    pub fn duration(&self, recording_start: u64) -> u64 {
        let range = self.range(recording_start);
        range.end - range.start
    }
}
