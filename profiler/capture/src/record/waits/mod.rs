//! Turns the waits of one round into samples: each gets its state, and a wait for a lock gets the
//! threads that held it.
//!
//! This needs the names of native frames, and what happened after a wait as well as before it. So
//! the recorder only logs waits, and they become samples once the round is over.

mod blame;
mod classify;
mod identity;
mod kernel_wait;
mod missed_contexts;
mod polled;
mod rechecks;
mod stacks;
#[cfg(test)]
mod tests;
mod throttling;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use jprof_model::{
    Pid,
    attributes::AttributesId,
    events::{Event, Waits},
    frames::names,
    samples::{Batch, Counterpart, Sample, StallCause, TimeRange},
    state::State,
    wait_facts::WaitFacts,
};

use self::{
    blame::HolderHistory,
    classify::{Circumstances, Classifier},
    stacks::Stacks,
    throttling::Throttling,
};
pub use self::{
    blame::{Holder, LockHold},
    identity::{LockId, LockSighting},
    kernel_wait::KernelWait,
    polled::PolledWait,
    throttling::Throttle,
};
use crate::unwind::symbolize::NamedStack;

/// One part of a wait, in which the thread was either blocked or ready to run.
#[derive(Clone)]
pub struct WaitSegment {
    pub named: NamedStack,
    pub range: TimeRange,
    /// The nanoseconds that the segment stands for. This differs from its length where only some
    /// waits are sampled.
    pub weight: u64,
    /// Whether this segment counts its wait. Only one does, so that a wait in several parts is
    /// counted once.
    pub is_first: bool,
    pub phase: Phase,
    /// The index that [`WaitLog::add_facts`] has given.
    pub facts: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Blocked(Blocked),
    /// The thread has been woken, and waits for a CPU.
    Woken,
    /// The thread could have run on, and waits for a CPU.
    Preempted,
}

#[derive(Clone, Copy, Default)]
pub struct Blocked {
    pub lock: Option<AwaitedLock>,
    pub kernel: KernelWait,
    /// Whether another thread ended the wait, rather than a timer or a device.
    pub is_signalled: bool,
    /// Whether a virtual thread kept its carrier during the wait.
    pub is_carrier: bool,
}

#[derive(Clone, Copy)]
pub struct AwaitedLock {
    pub id: LockId,
    /// The index of the location that names the lock's class, if that could be read.
    pub class: Option<u32>,
    pub is_monitor: bool,
}

/// All that the recorder has learnt about the waits of one batch. Each thread's segments are in
/// order of time.
#[derive(Default)]
pub struct WaitLog {
    pub segments: Vec<WaitSegment>,
    /// The waits of unmounted virtual threads, which are not among the segments.
    pub polled: Vec<PolledWait>,
    /// The owners of locks, and the threads that have woken a lock's waiter. Most of those held the
    /// lock, but their stacks can show that they did not.
    pub holds: Vec<LockHold>,
    pub sightings: Vec<LockSighting>,
    /// The timer's samples, with their times.
    pub ticks: Vec<(u64, NamedStack)>,
    pub throttles: Vec<Throttle>,
    pub facts: IndexSet<WaitFacts, RandomState>,
}

impl WaitLog {
    /// Returns the index of these facts, unless they are empty.
    pub fn add_facts(&mut self, facts: WaitFacts) -> Option<u32> {
        (facts != WaitFacts::default()).then(|| self.facts.insert_full(facts).0 as u32)
    }

    pub fn bytes(&self) -> usize {
        // A segment becomes a sample for each of several events.
        3 * (size_of_val(&*self.segments) + size_of_val(&*self.polled))
            + size_of_val(&*self.holds)
            + size_of_val(&*self.sightings)
            + size_of_val(&*self.ticks)
            + 2 * self.facts.len() * size_of::<WaitFacts>()
    }

    /// Drops all waiting after `end`. This is for the end of a recording, since nobody looks for
    /// the holders of later waits.
    pub fn cut_off_at(&mut self, end: u64) {
        self.segments.retain(|it| it.range.start < end);
        self.polled.retain(|it| it.segment.range.start < end);
        let polled = self.polled.iter_mut().map(|it| &mut it.segment);
        for segment in self.segments.iter_mut().chain(polled).filter(|it| it.range.end > end) {
            *segment = segment.part(segment.range.start..end);
        }
    }

    /// Adds samples for the batch's events. The indices in the log must be those of the batch's
    /// table.
    pub fn explain(self, batch: &mut Batch) {
        let Self { mut segments, polled, mut holds, sightings, ticks, throttles, facts } = self;
        segments.extend(polled::combine(polled));
        let mut releases = HashMap::default();
        holds.retain(|hold| match hold.holder {
            Holder::Walked(named) if hold.is_release => *releases
                .entry(named.stack)
                .or_insert_with(|| classify::is_release(&batch.table, named.stack)),
            _ => true,
        });
        forget_other_blockers(&mut segments, batch);
        identity::unify(&mut segments, &mut holds, &sightings, &batch.table.threads);
        missed_contexts::fill_in(&mut segments, &batch.stalls, &batch.table.threads);
        rechecks::join(&mut segments);
        let throttling = Throttling::new(throttles, &segments, &batch.table.threads);
        let blame = HolderHistory::new(holds, &ticks, &segments, &batch.table.threads);
        batch.stalls.extend(throttling.stalls(&batch.range));
        let mut writer = SampleWriter {
            events: batch.events.keys().copied().collect(),
            classifier: Classifier::default(),
            pauses: pauses_by_process(batch),
            stacks: Stacks::default(),
            facts,
            attributes: HashMap::default(),
            batch,
        };
        for segment in &segments {
            match segment.phase {
                Phase::Blocked(blocked) => writer.add_blocked(segment, blocked, &blame),
                Phase::Woken | Phase::Preempted => writer.add_ready(segment, &throttling),
            }
        }
    }
}

/// Removes the lock from each park that was not for a lock after all. The kernel reports a park as
/// a wait for a lock if it cannot read the name of the blocker's class.
fn forget_other_blockers(segments: &mut [WaitSegment], batch: &Batch) {
    let name = |class: u32| &batch.table.locations[class as usize].lines[0].function.name;
    for segment in segments {
        if let Phase::Blocked(Blocked { lock, .. }) = &mut segment.phase {
            lock.take_if(|it| {
                !it.is_monitor
                    && !it.class.map(name).is_some_and(|it| names::is_concurrent_lock(it))
            });
        }
    }
}

/// Returns each process's pauses, in order of time.
fn pauses_by_process(batch: &Batch) -> HashMap<Pid, Vec<TimeRange>> {
    let mut pauses: HashMap<Pid, Vec<TimeRange>> = HashMap::default();
    for pause in batch.stalls.iter().filter(|it| matches!(it.cause, StallCause::Pause(_))) {
        pauses.entry(pause.process).or_default().push(pause.range.clone());
    }
    pauses
}

/// Adds the samples of each segment to a batch, for all events that the segment concerns.
struct SampleWriter<'a> {
    batch: &'a mut Batch,
    events: Vec<Event>,
    classifier: Classifier,
    pauses: HashMap<Pid, Vec<TimeRange>>,
    stacks: Stacks,
    facts: IndexSet<WaitFacts, RandomState>,
    /// Caches the attributes for each index of facts in each state.
    attributes: HashMap<(u32, State), Option<AttributesId>>,
}

impl SampleWriter<'_> {
    fn add_ready(&mut self, segment: &WaitSegment, throttling: &Throttling) {
        let process = self.batch.table.threads[segment.named.thread as usize].process;
        for (part, state) in throttling.split(process, segment) {
            self.add_with_state(&part, state);
        }
    }

    fn add_blocked(&mut self, segment: &WaitSegment, blocked: Blocked, blame: &HolderHistory) {
        let table = &mut self.batch.table;
        let pauses = self.pauses.get(&table.threads[segment.named.thread as usize].process);
        let next_pause =
            pauses.and_then(|all| all.get(all.partition_point(|it| it.end <= segment.range.start)));
        let circumstances = Circumstances {
            kernel: blocked.kernel,
            has_lock: blocked.lock.is_some(),
            meets_pause: next_pause.is_some_and(|pause| pause.start < segment.range.end),
        };
        let state = self.classifier.state(table, segment.named.stack, circumstances);
        let mut segment = segment.clone();
        if blocked.is_carrier && matches!(state, State::Lock | State::Waiting) {
            segment.named.stack = self.stacks.pinned(table, segment.named.stack);
        }
        self.add_with_state(&segment, state);
        if let Some(lock) = blocked.lock.filter(|_| state == State::Lock) {
            self.add_contention(&segment, lock, blame);
        }
    }

    fn add_with_state(&mut self, segment: &WaitSegment, state: State) {
        for index in 0..self.events.len() {
            let event = self.events[index];
            let is_preempted = matches!(segment.phase, Phase::Preempted);
            if event.has_states() && (event.waits == Waits::All || !is_preempted) {
                self.add(event, segment, state).state = Some(state);
            }
        }
    }

    fn add_contention(&mut self, segment: &WaitSegment, lock: AwaitedLock, blame: &HolderHistory) {
        if !self.events.iter().any(|event| event.is_of_locks()) {
            return;
        }
        let mut waiter = segment.clone();
        waiter.named.stack =
            self.stacks.under_lock(&mut self.batch.table, segment.named.stack, lock.class);
        let counterpart = |NamedStack { thread, stack, .. }, request| {
            Some(Counterpart { thread, stack, request })
        };
        let mut last_holder = None;
        if let Some(event) = self.event_with(Waits::LockHolders) {
            for (mut part, holder) in blame.share_out(segment, lock.id) {
                let table = &mut self.batch.table;
                part.named = self.stacks.of_holder(table, holder, lock);
                let request = std::mem::replace(&mut part.named.request, waiter.named.request);
                last_holder = holder.and(counterpart(part.named, request));
                self.add(event, &part, State::Lock).counterpart =
                    counterpart(waiter.named, request);
            }
        }
        if let Some(event) = self.event_with(Waits::Locks) {
            self.add(event, &waiter, State::Lock).counterpart = last_holder;
        }
    }

    fn event_with(&self, waits: Waits) -> Option<Event> {
        self.events.iter().copied().find(|event| event.waits == waits)
    }

    fn add(&mut self, event: Event, segment: &WaitSegment, state: State) -> &mut Sample {
        let WaitSegment { named, range, weight, is_first, facts, .. } = segment;
        let attributes = facts.and_then(|index| {
            *self.attributes.entry((index, state)).or_insert_with(|| {
                let facts = self.facts[index as usize].in_state(state);
                self.batch.table.attributes.intern(&facts.attributes())
            })
        });
        if let Some(sampling) =
            self.batch.events.get_mut(&event).filter(|_| *is_first && !named.is_lost)
        {
            named.count_in(&mut sampling.quality);
        }
        self.batch.samples.push_mut(Sample {
            time: range.start,
            duration: range.end - range.start,
            count: (*is_first).into(),
            weight: *weight,
            request: named.request,
            attributes,
            ..Sample::new(event, named.thread, named.stack)
        })
    }
}

impl WaitSegment {
    fn lock(&self) -> Option<AwaitedLock> {
        let Phase::Blocked(blocked) = self.phase else { return None };
        blocked.lock
    }

    /// Splits a wait for a notification at `start`, from when the thread was taking `lock` back.
    pub fn split_at_reentry(self, start: u64, lock: AwaitedLock) -> impl Iterator<Item = Self> {
        let parts = match self.phase {
            Phase::Blocked(blocked) if blocked.lock.is_none() => {
                let start = start.clamp(self.range.start, self.range.end);
                let phase = Phase::Blocked(Blocked { lock: Some(lock), ..blocked });
                // The wait for the lock is a wait of its own, unless an earlier round has counted it.
                let is_first = self.is_first || start > self.range.start;
                let reentry = Self { phase, is_first, ..self.part(start..self.range.end) };
                [Some(self.part(self.range.start..start)), Some(reentry)]
            }
            _ => [Some(self), None],
        };
        parts.into_iter().flatten().filter(|part| !part.range.is_empty())
    }

    /// Returns the part of the segment that lies in `range`. It gets a share of the weight such
    /// that the shares of all parts add up exactly.
    fn part(&self, range: TimeRange) -> Self {
        let TimeRange { start, end } = self.range;
        let length = u128::from(end - start).max(1);
        let up_to =
            |time: u64| (u128::from(self.weight) * u128::from(time - start) / length) as u64;
        let weight = up_to(range.end) - up_to(range.start);
        Self { weight, is_first: self.is_first && range.start == start, range, ..*self }
    }
}
