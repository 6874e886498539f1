//! Turns the samples of one batch into steps and lock waits, which have names in place of the
//! batch's indices and so can outlive it.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{
    Pid,
    attributes::AttributesId,
    events::{Event, Unit, Waits},
    frames::{UNKNOWN_HOLDER, UNNAMED_VIRTUAL_THREAD, names},
    request::SpanId,
    samples::{Batch, Sample},
    state::State,
    text::short_name,
    wait_facts::WaitFacts,
};

use super::{
    Actor, Place, ShortStack,
    method::Methods,
    site::{Site, WaitKind},
    work::{Basis, LockWait, Step, ThreadKey, Worker},
};
use crate::filter::{RequestId, services, worker_of};

/// A mounted virtual thread with no name has that of its carrier, which begins with this.
const CARRIER_PREFIX: &str = "ForkJoinPool-";

pub(super) struct BatchReader<'a> {
    pub batch: &'a Batch,
    methods: &'a mut Methods,
    /// Whether each site gets its [`ShortStack`].
    pub keeps_stacks: bool,
    /// The events that together cover as much of a thread's time as possible, and none of it twice.
    time_events: Vec<Event>,
    /// The event that says most about waits for locks.
    lock_event: Option<Event>,
    sites: Vec<Option<Arc<Site>>>,
    /// The sites of allocations, which have only their places.
    places: HashMap<u32, Arc<Site>>,
    facts: HashMap<AttributesId, Arc<WaitFacts>>,
    requesters: HashMap<(Pid, u32), Arc<Actor>>,
    /// The key is an index of a thread, and whether a virtual thread ran on it.
    workers: HashMap<(u32, bool), Arc<Worker>>,
    services: HashMap<Pid, Arc<str>>,
    /// Whether each request has the trace or the context value that the user asked for.
    are_wanted: Vec<bool>,
}

impl<'a> BatchReader<'a> {
    pub fn new(batch: &'a Batch, wanted: Option<&RequestId>, methods: &'a mut Methods) -> Self {
        methods.begin_batch(batch);
        let events = || batch.events.keys().copied();
        let with = |waits: Waits| events().find(|event| event.waits == waits);
        let time_events = match with(Waits::All) {
            Some(event) => vec![event],
            None => {
                let running = events().find(|event| event.unit == Unit::CpuTime);
                let waiting = with(Waits::Blocked).or_else(|| with(Waits::Locks));
                running.into_iter().chain(waiting).collect()
            }
        };
        let is_wanted = |request| wanted.is_some_and(|id| id.is_of(request));
        Self {
            batch,
            methods,
            keeps_stacks: false,
            time_events,
            lock_event: with(Waits::LockHolders).or_else(|| with(Waits::Locks)),
            sites: vec![None; batch.table.stacks.len()],
            places: HashMap::default(),
            facts: HashMap::default(),
            requesters: HashMap::default(),
            workers: HashMap::default(),
            services: services(batch).into_iter().map(|(pid, name)| (pid, name.into())).collect(),
            are_wanted: batch.table.requests.iter().map(is_wanted).collect(),
        }
    }

    /// Whether the sample counts towards its request's time, and so makes a [`Step`].
    pub fn is_step(&self, sample: &Sample) -> bool {
        self.time_events.contains(&sample.event)
    }

    pub fn is_lock_wait(&self, sample: &Sample) -> bool {
        Some(sample.event) == self.lock_event
    }

    pub fn is_wanted(&self, request: Option<u32>) -> bool {
        request.is_some_and(|it| self.are_wanted[it as usize])
    }

    pub fn service(&self, process: Pid) -> Option<Arc<str>> {
        self.services.get(&process).cloned()
    }

    /// Whether the sample's thread had no work. `step` must be that sample's.
    pub fn is_idle(&self, sample: &Sample, step: &Step) -> bool {
        // A thread can keep the context of its last task, or of the request that happened to start it.
        let request = self.batch.table.request(sample.request);
        let is_surely_open =
            request.is_some_and(|it| (it.start != 0 || it.call != 0) && it.end == 0);
        step.site.is_between_tasks || (sample.state == Some(State::Idle) && !is_surely_open)
    }

    /// Returns what is known of the request with this index.
    pub fn requester(&mut self, process: Pid, index: Option<u32>) -> Option<Arc<Actor>> {
        let request = self.batch.table.request(index)?;
        let new = || Actor::of_request(process, request).into();
        Some(self.requesters.entry((process, index?)).or_insert_with(new).clone())
    }

    /// Returns a step of an instant, whose weight is in bytes.
    pub fn allocation(&mut self, sample: &Sample) -> Step {
        let new = || {
            Site {
                place: Place::of_stack(
                    self.batch,
                    sample.stack,
                    &self.methods.of_stack(self.batch, sample.stack),
                ),
                has_java: true,
                ..Site::default()
            }
            .into()
        };
        Step {
            range: sample.time..sample.time,
            seen: sample.time..sample.time,
            error: 0,
            weight: sample.weight,
            count: 1,
            state: State::Running,
            basis: Basis::Estimated,
            has_identity: false,
            span: SpanId::default(),
            site: self.places.entry(sample.stack).or_insert_with(new).clone(),
            worker: self.worker_at(sample.thread, false),
            facts: None,
        }
    }

    pub fn step(&mut self, sample: &Sample) -> Step {
        let (worker, request) = (self.worker(sample), self.batch.table.request(sample.request));
        let (start, end) = (sample.time, sample.time.saturating_add(sample.duration));
        let attributes = self.batch.table.attributes.get(sample.attributes);
        let facts = sample.attributes.zip(attributes).map(|(id, attributes)| {
            self.facts.entry(id).or_insert_with(|| WaitFacts::of(attributes).into()).clone()
        });
        let followed_error = facts.as_ref().and_then(|it| it.error);
        let (basis, seen) = if followed_error.is_some() {
            (Basis::Followed, start..end)
        } else if worker.thread.is_unmounted() {
            (Basis::Polled, end..end)
        } else if sample.duration >= LONG_WAIT_NANOS.min(sample.weight.max(1)) {
            (Basis::Measured, start..end)
        } else {
            (Basis::Estimated, start..end)
        };
        // An estimate stands for the time around it.
        let is_estimate = basis == Basis::Estimated;
        let margin = u64::from(is_estimate) * sample.weight.saturating_sub(sample.duration) / 2;
        let site = self.site(sample.stack).clone();
        let state = match state_of(sample) {
            State::Waiting if matches!(site.wait, WaitKind::Client | WaitKind::Reply) => State::Io,
            state => state,
        };
        Step {
            range: start.saturating_sub(margin)..end.saturating_add(margin),
            seen,
            error: if basis == Basis::Polled {
                sample.duration
            } else {
                followed_error.unwrap_or(0)
            },
            weight: sample.weight,
            count: sample.count.try_into().unwrap_or(u32::MAX),
            state,
            basis,
            has_identity: false,
            span: request.map(|it| it.parent.span).unwrap_or_default(),
            worker,
            site,
            facts,
        }
    }

    pub fn lock_wait(&mut self, sample: &Sample) -> LockWait {
        let table = &self.batch.table;
        let waiter = self.worker(sample);
        // A holder's sample has the holder's thread and stack, and the waiter as its counterpart.
        let holder = (sample.event.waits == Waits::LockHolders).then(|| {
            let request = table.request(sample.counterpart.and_then(|it| it.request));
            Actor {
                method: Some(self.site(sample.stack).place.method.clone())
                    .filter(|method| &**method != UNKNOWN_HOLDER),
                thread: Some(table.threads[sample.thread as usize].name.clone()),
                ..request.map(|it| Actor::of_request(waiter.thread.process, it)).unwrap_or_default()
            }
        });
        // Where the holder was not seen, its thread is a placeholder with no id.
        let holder = holder
            .filter(|it| it.method.is_some() || table.threads[sample.thread as usize].id.0 != 0);
        let holding = holder.as_ref().map(|_| self.worker_in(sample.thread, sample.stack));
        let class = table.lines(sample.stack).next().map_or("", |leaf| &leaf.function.name);
        LockWait {
            range: sample.time..sample.time.saturating_add(sample.duration),
            nanos: sample.weight,
            waiter: waiter.key.clone(),
            class: short_name(class).into(),
            holder,
            holding_thread: holding.filter(|it| !it.is_anonymous).map(|it| it.key.clone()),
        }
    }

    /// Returns the thread whose time the sample measures.
    pub fn worker(&mut self, sample: &Sample) -> Arc<Worker> {
        let (index, stack) = worker_of(sample);
        self.worker_in(index, stack)
    }

    fn worker_in(&mut self, index: u32, stack: u32) -> Arc<Worker> {
        let is_unmounted = self.batch.table.threads[index as usize].is_unmounted();
        let is_virtual = is_unmounted || self.site(stack).is_virtual;
        self.worker_at(index, is_virtual)
    }

    fn worker_at(&mut self, index: u32, is_virtual: bool) -> Arc<Worker> {
        let thread = &self.batch.table.threads[index as usize];
        let new = || {
            let is_anonymous = is_virtual
                && (*thread.name == *UNNAMED_VIRTUAL_THREAD
                    || thread.name.starts_with(CARRIER_PREFIX));
            let key = if is_anonymous {
                ThreadKey::Name(thread.process, UNNAMED_VIRTUAL_THREAD.into())
            } else if is_virtual || thread.id.0 == 0 {
                ThreadKey::Name(thread.process, thread.name.clone())
            } else {
                ThreadKey::Id(thread.process, thread.id)
            };
            let pool = names::pool(&thread.name).into();
            Arc::new(Worker { thread: thread.clone(), key, pool, is_virtual, is_anonymous })
        };
        self.workers.entry((index, is_virtual)).or_insert_with(new).clone()
    }

    fn site(&mut self, stack: u32) -> &Arc<Site> {
        self.sites[stack as usize].get_or_insert_with(|| {
            let methods = self.methods.of_stack(self.batch, stack);
            let short = self.keeps_stacks.then(|| ShortStack::of(self.batch, stack, &methods));
            Site { stack: short.unwrap_or_default(), ..Site::of_stack(self.batch, stack, &methods) }
                .into()
        })
    }
}

fn state_of(sample: &Sample) -> State {
    match sample.state {
        // A thread that works for a request is waiting for something, however idle it looks.
        Some(State::Idle) => State::Waiting,
        Some(state) => state,
        None if sample.event.waits == Waits::Locks => State::Lock,
        None if sample.duration == 0 => State::Running,
        None => State::Waiting,
    }
}
