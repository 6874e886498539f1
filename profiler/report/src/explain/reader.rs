//! Turns the samples of one batch into steps and lock waits, which have names in place of the
//! batch's indices and so can outlive it.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{
    Pid,
    events::{Event, Unit, Waits},
    frames::{UNKNOWN_HOLDER, UNNAMED_VIRTUAL_THREAD},
    samples::{Batch, Sample},
    state::State,
    text::short_name,
};

use super::{
    Holder,
    site::{Site, WaitKind},
    work::{Basis, LockWait, Step, ThreadKey, Worker},
};
use crate::filter::{Identity, RequestId, route_or_name, services, worker_of};

/// A mounted virtual thread with no name has that of its carrier, which begins with this.
const CARRIER_PREFIX: &str = "ForkJoinPool-";

pub(super) struct BatchReader<'a> {
    pub batch: &'a Batch,
    /// The events that together cover as much of a thread's time as possible, and none of it twice.
    time_events: Vec<Event>,
    /// The event that says most about waits for locks.
    lock_event: Option<Event>,
    sites: Vec<Option<Arc<Site>>>,
    /// The key is an index of a thread, and whether a virtual thread ran on it.
    workers: HashMap<(u32, bool), Arc<Worker>>,
    services: HashMap<Pid, Arc<str>>,
    /// Whether each request has the trace or the context value that the user asked for.
    are_wanted: Vec<bool>,
}

impl<'a> BatchReader<'a> {
    pub fn new(batch: &'a Batch, wanted: Option<&RequestId>) -> Self {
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
            time_events,
            lock_event: with(Waits::LockHolders).or_else(|| with(Waits::Locks)),
            sites: vec![None; batch.table.stacks.len()],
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

    pub fn step(&mut self, sample: &Sample) -> Step {
        let worker = self.worker(sample);
        let (start, end) = (sample.time, sample.time.saturating_add(sample.duration));
        let attributes = self.batch.table.attributes.get(sample.attributes);
        let followed_error = attributes.and_then(|it| it.followed_error());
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
            State::Waiting if site.wait == WaitKind::Socket => State::Io,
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
            worker,
            site,
        }
    }

    pub fn lock_wait(&mut self, sample: &Sample) -> LockWait {
        let table = &self.batch.table;
        let waiter = self.worker(sample);
        // A holder's sample has the holder's thread and stack, and the waiter as its counterpart.
        let holder = (sample.event.waits == Waits::LockHolders).then(|| {
            let request = table.request(sample.counterpart.and_then(|it| it.request));
            Holder {
                method: Some(self.site(sample.stack).place.method.clone())
                    .filter(|method| &**method != UNKNOWN_HOLDER),
                thread: table.threads[sample.thread as usize].name.clone(),
                request: request.and_then(|it| Identity::of(waiter.thread.process, it)),
                trace: request.map(|it| it.trace).filter(|trace| trace.is_known()),
                route: request.map(route_or_name).filter(|it| !it.is_empty()).cloned(),
            }
        });
        let class = table.lines(sample.stack).next().map_or("", |leaf| &leaf.function.name);
        LockWait {
            range: sample.time..sample.time.saturating_add(sample.duration),
            nanos: sample.weight,
            waiter: waiter.key.clone(),
            class: short_name(class).into(),
            holder,
        }
    }

    /// Returns the thread whose time the sample measures.
    pub fn worker(&mut self, sample: &Sample) -> Arc<Worker> {
        let (index, stack) = worker_of(sample);
        let thread = &self.batch.table.threads[index as usize];
        let is_virtual = thread.is_unmounted() || self.site(stack).is_virtual;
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
            Arc::new(Worker { thread: thread.clone(), key, is_virtual, is_anonymous })
        };
        self.workers.entry((index, is_virtual)).or_insert_with(new).clone()
    }

    fn site(&mut self, stack: u32) -> &Arc<Site> {
        self.sites[stack as usize].get_or_insert_with(|| Site::of_stack(self.batch, stack).into())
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
