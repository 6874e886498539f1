//! Explains the waits of one round: the state of each, and for a lock, who held it up.
//!
//! This needs the names of native frames, and what happened after a wait as well as before. So the
//! recorder only logs waits, and they become samples once the round is over.

mod blame;
mod classify;
mod contexts;
mod identity;
mod kernel_wait;
mod rechecks;
mod stacks;
#[cfg(test)]
mod tests;
mod throttling;

use foldhash::HashMap;
use jprof_model::{
    Pid,
    events::{Event, Waits},
    frames::names,
    samples::{Batch, Counterpart, Sample, StallCause, TimeRange},
    state::State,
};

use self::{
    blame::Blame,
    classify::{Circumstances, Classifier},
    stacks::Stacks,
    throttling::Throttling,
};
pub use self::{
    blame::{Hold, Holder},
    identity::{LockId, LockSighting},
    kernel_wait::KernelWait,
    throttling::Throttle,
};
use crate::unwind::symbolize::NamedStack;

/// One part of a wait.
#[derive(Clone)]
pub struct Stretch {
    pub named: NamedStack,
    pub range: TimeRange,
    pub weight: u64,
    /// Whether its wait is counted here.
    pub is_first: bool,
    pub phase: Phase,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Blocked(Blocked),
    /// It had been blocked, and now waits for a CPU.
    Woken,
    Preempted,
}

#[derive(Clone, Copy, Default)]
pub struct Blocked {
    pub lock: Option<AwaitedLock>,
    pub kernel: KernelWait,
    /// Whether another thread ended it.
    pub is_signalled: bool,
    /// Whether a virtual thread kept its carrier for it.
    pub is_carrier: bool,
}

#[derive(Clone, Copy)]
pub struct AwaitedLock {
    pub id: LockId,
    /// An index of a location.
    pub class: Option<u32>,
    pub is_monitor: bool,
}

/// Each thread's stretches are in order of time.
#[derive(Default)]
pub struct WaitLog {
    pub stretches: Vec<Stretch>,
    pub holds: Vec<Hold>,
    /// Each is of a thread that has woken a waiter, which not only a holder does.
    pub wakers: Vec<Hold>,
    pub sightings: Vec<LockSighting>,
    /// The timer's samples, with their times.
    pub ticks: Vec<(u64, NamedStack)>,
    pub throttles: Vec<Throttle>,
}

impl WaitLog {
    pub fn bytes(&self) -> usize {
        // A stretch becomes a sample for each of several events.
        3 * size_of_val(&*self.stretches)
            + size_of_val(&*self.holds)
            + size_of_val(&*self.wakers)
            + size_of_val(&*self.sightings)
            + size_of_val(&*self.ticks)
    }

    /// For the end of a recording. Nobody looks for the holders of later waits.
    pub fn cut_off_at(&mut self, end: u64) {
        self.stretches.retain(|it| it.range.start < end);
        for stretch in self.stretches.iter_mut().filter(|it| it.range.end > end) {
            *stretch = stretch.part(stretch.range.start..end);
        }
    }

    /// Adds samples for the batch's events. The log's indices must be those of its table.
    pub fn explain(self, batch: &mut Batch) {
        let Self { mut stretches, mut holds, wakers, sightings, ticks, throttles } = self;
        let mut releases = HashMap::default();
        holds.extend(wakers.into_iter().filter(|hold| {
            let Holder::Walked(named) = hold.holder else { return true };
            *releases
                .entry(named.stack)
                .or_insert_with(|| classify::is_release(&batch.table, named.stack))
        }));
        forget_other_blockers(&mut stretches, batch);
        identity::unify(&mut stretches, &mut holds, &sightings, &batch.table.threads);
        contexts::fill_in(&mut stretches, &batch.stalls, &batch.table.threads);
        rechecks::join(&mut stretches);
        let throttling = Throttling::new(throttles, &stretches, &batch.table.threads);
        let blame = Blame::new(holds, &ticks, &stretches, &batch.table.threads);
        batch.stalls.extend(throttling.stalls(&batch.range));
        let mut explainer = Explainer {
            events: batch.events.keys().copied().collect(),
            classifier: Classifier::default(),
            pauses: pauses_by_process(batch),
            stacks: Stacks::default(),
            batch,
        };
        for stretch in &stretches {
            match stretch.phase {
                Phase::Blocked(blocked) => explainer.add_blocked(stretch, blocked, &blame),
                Phase::Woken | Phase::Preempted => explainer.add_ready(stretch, &throttling),
            }
        }
    }
}

/// The kernel passes on a park whose blocker's name it could not read.
fn forget_other_blockers(stretches: &mut [Stretch], batch: &Batch) {
    let name = |class: u32| &batch.table.locations[class as usize].lines[0].function.name;
    for stretch in stretches {
        if let Phase::Blocked(Blocked { lock, .. }) = &mut stretch.phase {
            lock.take_if(|it| {
                !it.is_monitor
                    && !it.class.map(name).is_some_and(|it| names::is_concurrent_lock(it))
            });
        }
    }
}

/// Each process's pauses are in order of time.
fn pauses_by_process(batch: &Batch) -> HashMap<Pid, Vec<TimeRange>> {
    let mut pauses: HashMap<Pid, Vec<TimeRange>> = HashMap::default();
    for pause in batch.stalls.iter().filter(|it| matches!(it.cause, StallCause::Pause(_))) {
        pauses.entry(pause.process).or_default().push(pause.range.clone());
    }
    pauses
}

struct Explainer<'a> {
    batch: &'a mut Batch,
    events: Vec<Event>,
    classifier: Classifier,
    pauses: HashMap<Pid, Vec<TimeRange>>,
    stacks: Stacks,
}

impl Explainer<'_> {
    fn add_ready(&mut self, stretch: &Stretch, throttling: &Throttling) {
        let process = self.batch.table.threads[stretch.named.thread as usize].process;
        for (part, state) in throttling.split(process, stretch) {
            self.add_with_state(&part, state);
        }
    }

    fn add_blocked(&mut self, stretch: &Stretch, blocked: Blocked, blame: &Blame) {
        let table = &mut self.batch.table;
        let pauses = self.pauses.get(&table.threads[stretch.named.thread as usize].process);
        let next_pause =
            pauses.and_then(|all| all.get(all.partition_point(|it| it.end <= stretch.range.start)));
        let circumstances = Circumstances {
            kernel: blocked.kernel,
            has_lock: blocked.lock.is_some(),
            meets_pause: next_pause.is_some_and(|pause| pause.start < stretch.range.end),
        };
        let state = self.classifier.state(table, stretch.named.stack, circumstances);
        let mut stretch = stretch.clone();
        if blocked.is_carrier && matches!(state, State::Lock | State::Waiting) {
            stretch.named.stack = self.stacks.pinned(table, stretch.named.stack);
        }
        self.add_with_state(&stretch, state);
        if let Some(lock) = blocked.lock.filter(|_| state == State::Lock) {
            self.add_contention(&stretch, lock, blame);
        }
    }

    fn add_with_state(&mut self, stretch: &Stretch, state: State) {
        for index in 0..self.events.len() {
            let event = self.events[index];
            let is_preempted = matches!(stretch.phase, Phase::Preempted);
            if event.has_states() && (event.waits == Waits::All || !is_preempted) {
                self.add(event, stretch).state = Some(state);
            }
        }
    }

    fn add_contention(&mut self, stretch: &Stretch, lock: AwaitedLock, blame: &Blame) {
        if !self.events.iter().any(|event| event.is_of_locks()) {
            return;
        }
        let mut waiter = stretch.clone();
        waiter.named.stack =
            self.stacks.under_lock(&mut self.batch.table, stretch.named.stack, lock.class);
        let counterpart = |NamedStack { thread, stack, .. }, request| {
            Some(Counterpart { thread, stack, request })
        };
        let mut last_holder = None;
        if self.events.contains(&Event::LOCK_HOLDER) {
            for (mut part, holder) in blame.share_out(stretch, lock.id) {
                let table = &mut self.batch.table;
                part.named = self.stacks.of_holder(table, holder, lock);
                let request = std::mem::replace(&mut part.named.request, waiter.named.request);
                last_holder = holder.and(counterpart(part.named, request));
                self.add(Event::LOCK_HOLDER, &part).counterpart =
                    counterpart(waiter.named, request);
            }
        }
        if self.events.contains(&Event::LOCK) {
            self.add(Event::LOCK, &waiter).counterpart = last_holder;
        }
    }

    fn add(&mut self, event: Event, stretch: &Stretch) -> &mut Sample {
        let Stretch { named, range, weight, is_first, .. } = stretch;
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
            ..Sample::new(event, named.thread, named.stack)
        })
    }
}

impl Stretch {
    fn lock(&self) -> Option<AwaitedLock> {
        let Phase::Blocked(blocked) = self.phase else { return None };
        blocked.lock
    }

    /// Splits a wait for a notification at `start`, from when the thread was taking `lock` back.
    pub fn reentering(self, start: u64, lock: AwaitedLock) -> impl Iterator<Item = Self> {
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

    /// What lies in `range` of it, with a share of its weight such that all shares add up.
    fn part(&self, range: TimeRange) -> Self {
        let TimeRange { start, end } = self.range;
        let length = u128::from(end - start).max(1);
        let up_to =
            |time: u64| (u128::from(self.weight) * u128::from(time - start) / length) as u64;
        let weight = up_to(range.end) - up_to(range.start);
        Self { weight, is_first: self.is_first && range.start == start, range, ..*self }
    }
}
