//! Turns the samples of one batch into steps and lock waits, which have names in place of the
//! batch's indices and so can outlive it.

use foldhash::HashMap;
use jprof_model::{
    events::{Event, Unit, Waits},
    frames::{Thread, UNKNOWN_HOLDER},
    libraries::idle::is_between_tasks,
    request::Request,
    samples::{Batch, Sample, TimeRange},
    state::State,
    text::short_name,
};

use super::{
    Holder, Place,
    tracked::{LockWait, Step},
};

pub(super) struct BatchReader<'a> {
    batch: &'a Batch,
    /// The events that together cover as much of a thread's time as possible, and none of it twice.
    time_events: Vec<Event>,
    /// The event that says most about waits for locks.
    lock_event: Option<Event>,
    /// The place of each stack that has been looked up.
    places: HashMap<u32, Place>,
    /// Whether each stack that has been looked up is that of a pool which looks for work.
    are_between_tasks: HashMap<u32, bool>,
}

impl<'a> BatchReader<'a> {
    pub fn new(batch: &'a Batch) -> Self {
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
        Self {
            batch,
            time_events,
            lock_event: with(Waits::LockHolders).or_else(|| with(Waits::Locks)),
            places: HashMap::default(),
            are_between_tasks: HashMap::default(),
        }
    }

    /// Whether the sample's thread is not really working for `request`. A thread can keep the
    /// context of its last task, or of the request that happened to start it.
    pub fn has_stale_context(&mut self, sample: &Sample, request: &Request) -> bool {
        let is_surely_open = request.start != 0 && request.end == 0;
        let look_up = || is_between_tasks(&self.batch.table, sample.stack);
        (sample.state == Some(State::Idle) && !is_surely_open)
            || *self.are_between_tasks.entry(sample.stack).or_insert_with(look_up)
    }

    /// Whether the sample counts towards its request's time, and so makes a [`Step`].
    pub fn is_step(&self, sample: &Sample) -> bool {
        self.time_events.contains(&sample.event)
    }

    pub fn is_lock_wait(&self, sample: &Sample) -> bool {
        Some(sample.event) == self.lock_event
    }

    pub fn step(&mut self, sample: &Sample) -> Step {
        let thread = self.thread(sample.thread);
        Step {
            range: self.range(sample, thread),
            weight: sample.weight,
            count: sample.count.try_into().unwrap_or(u32::MAX),
            state: state_of(sample),
            thread: thread.clone(),
            place: self.place(sample.stack).clone(),
        }
    }

    pub fn lock_wait(&mut self, sample: &Sample) -> LockWait {
        let table = &self.batch.table;
        // A holder's sample has the holder's thread and stack, and the waiter as its counterpart.
        let is_holder = sample.event.waits == Waits::LockHolders;
        let counterpart = sample.counterpart.filter(|_| is_holder);
        let waiter = self.thread(counterpart.map_or(sample.thread, |it| it.thread));
        let holder = is_holder.then(|| Holder {
            method: Some(self.place(sample.stack).method.clone())
                .filter(|method| &**method != UNKNOWN_HOLDER),
            thread: self.thread(sample.thread).name.clone(),
            trace: table
                .request(counterpart.and_then(|it| it.request))
                .map(|request| request.trace)
                .filter(|trace| trace.is_known()),
        });
        let class = table.lines(sample.stack).next().map_or("", |leaf| &leaf.function.name);
        LockWait {
            range: self.range(sample, waiter),
            nanos: sample.weight,
            waiter: waiter.name.clone(),
            class: short_name(class).into(),
            holder,
        }
    }

    fn place(&mut self, stack: u32) -> &Place {
        self.places.entry(stack).or_insert_with(|| Place::of_stack(self.batch, stack))
    }

    fn thread(&self, index: u32) -> &'a Thread {
        &self.batch.table.threads[index as usize]
    }

    /// Returns the time that a sample stands for. A measured wait has its own start and end. Any
    /// other sample shows one moment, and stands for the time around that moment.
    fn range(&self, sample: &Sample, thread: &Thread) -> TimeRange {
        let end = sample.time.saturating_add(sample.duration);
        let period = match sample.duration {
            0 => self.batch.events.get(&sample.event).map_or(0, |it| it.period.as_nanos() as u64),
            since_last_sample if thread.is_unmounted() => since_last_sample,
            _ => return sample.time..end,
        };
        end.saturating_sub(period / 2)..end.saturating_add(period / 2)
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
