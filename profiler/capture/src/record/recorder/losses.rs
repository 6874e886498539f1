//! Accounts for what the ring buffer had no room for.
//!
//! When it is nearly full, samples come without their frames. When it is full, the kernel adds them
//! up in a map, and they come back here as totals. Whatever is left is only counted.

use jprof_common::{
    loss::{Unsent, UnsentKey},
    record::{EVENT_RELEASE, EVENT_SWITCH, SampleHeader},
};
use jprof_model::{
    events::{Event, Measure, Waits},
    frames::{Thread, UNKNOWN_THREAD},
    loss::{Loss, LossKind, STACK_LOST},
    samples::TimeRange,
};

use super::{JvmId, Recorder, Shared, monotonic_nanos, profiled::Profiled};
use crate::{
    record::{
        events::source,
        waits::{AwaitedLock, Blocked, LockId, Phase, Stretch},
    },
    unwind::symbolize::{NamedStack, WalkedStack},
};

/// Losses that are less than this far apart are told as one.
const MAX_GAP_NANOS: u64 = 250_000_000;

/// How much of the kernel's count of unsent records has been told.
#[derive(Default)]
pub struct LossCounts {
    accounted: u64,
    pub checked_at: u64,
}

/// What decides which events a record of the kernel is a sample of.
#[derive(Clone, Copy)]
pub struct RecordKind {
    /// One of the `EVENT_*` values.
    pub code: u8,
    pub is_preempted: bool,
    pub has_lock: bool,
}

impl RecordKind {
    fn is_sample_of(self, event: Event) -> bool {
        match (self.code, event.waits) {
            (EVENT_SWITCH, Waits::All) | (EVENT_RELEASE, Waits::LockHolders) => true,
            (EVENT_SWITCH, Waits::Blocked) => !self.is_preempted,
            (EVENT_SWITCH, Waits::Locks | Waits::LockHolders) => self.has_lock,
            _ => source(event).instants.is_some_and(|it| it.trigger.code() == Some(self.code)),
        }
    }
}

/// Adds a loss to those of a round, as part of the last one like it if that is near.
pub fn add(losses: &mut Vec<Loss>, loss: Loss) {
    let last = losses.iter_mut().rfind(|it| (it.event, it.kind) == (loss.event, loss.kind));
    let is_near = |last: &&mut Loss| {
        last.range.start.max(loss.range.start) <= last.range.end.min(loss.range.end) + MAX_GAP_NANOS
    };
    match last.filter(is_near) {
        Some(last) => {
            last.range = last.range.start.min(loss.range.start)..last.range.end.max(loss.range.end);
            last.samples += loss.samples;
        }
        None => losses.push(loss),
    }
}

impl Recorder {
    pub(super) fn take_losses(&mut self) {
        let (lost, now) = (self.sampler.lost(), monotonic_nanos());
        let since = std::mem::replace(&mut self.losses.checked_at, now);
        if lost <= self.losses.accounted {
            return;
        }
        for (key, total) in self.shared.tables.take_unsent() {
            self.losses.accounted += total.count;
            if let Some(jvm) = self.jvms.get_mut(&JvmId(key.jvm)) {
                jvm.restore(key, &total, &mut self.shared);
            }
        }
        let rest = lost.saturating_sub(self.losses.accounted);
        self.losses.accounted += rest;
        self.shared.round.add_lost_of_any_service(since..now, rest);
    }
}

impl Profiled {
    /// Notes that a record has come without its frames.
    pub fn note_lost_stack(&self, kind: RecordKind, range: TimeRange, shared: &mut Shared) {
        shared.without_stacks += 1;
        let losses = &mut shared.round.builder(&self.labels).losses;
        for event in shared.events.iter().filter(|it| kind.is_sample_of(**it)) {
            let (range, event) = (range.clone(), Some(*event));
            add(losses, Loss { range, event, samples: 1, kind: LossKind::Stacks });
        }
    }

    /// Makes samples of a total, with no thread and no stack.
    fn restore(&mut self, key: UnsentKey, total: &Unsent, shared: &mut Shared) {
        let kind = RecordKind {
            code: key.event as u8,
            is_preempted: key.is_preempted != 0,
            has_lock: key.has_lock != 0,
        };
        let range = total.start..total.end.max(total.start) + 1;
        let thread = Thread { process: self.process.pid(), ..Thread::named(UNKNOWN_THREAD) };
        let builder = shared.round.builder(&self.labels);
        let named = builder.namer.marker_stack(&thread, STACK_LOST);
        if kind.code == EVENT_SWITCH {
            builder.waits.stretches.extend(self.restored_waits(kind, total, named, &range));
        }
        let mean = SampleHeader {
            time: total.end,
            weight: total.weights[0] / total.count.max(1),
            ..SampleHeader::default()
        };
        let tick = shared.ticks.tick(&mean);
        for event in shared.events.iter().copied().filter(|it| kind.is_sample_of(*it)) {
            // A sample that was never sent cannot be followed until its fate is known.
            let is_gone = self.trackers.has(event);
            if let Some(instants) = source(event).instants
                && kind.code != EVENT_SWITCH
                && !is_gone
            {
                let one = (instants.measure)(&mean, tick, &mut WalkedStack::empty());
                let all = Measure { count: total.count, weight: one.weight * total.count, ..one };
                builder.add(event, named, range.start.midpoint(range.end), all);
            }
            let kind = if is_gone { LossKind::Samples } else { LossKind::Stacks };
            let loss =
                Loss { range: range.clone(), event: Some(event), samples: total.count, kind };
            add(&mut builder.losses, loss);
        }
    }

    fn restored_waits(
        &self,
        kind: RecordKind,
        total: &Unsent,
        named: NamedStack,
        range: &TimeRange,
    ) -> impl Iterator<Item = Stretch> {
        let id = LockId { process: self.process.pid(), address: 0, epoch: 0 };
        let lock = kind.has_lock.then_some(AwaitedLock { id, class: None, is_monitor: true });
        let blocked = Phase::Blocked(Blocked { lock, is_signalled: true, ..Blocked::default() });
        let ready = if kind.is_preempted { Phase::Preempted } else { Phase::Woken };
        let parts = [blocked, ready].into_iter().zip(total.weights).filter(|part| part.1 != 0);
        parts.enumerate().map(move |(index, (phase, weight))| Stretch {
            named,
            range: range.clone(),
            weight,
            is_first: index == 0,
            phase,
        })
    }
}

#[cfg(test)]
mod tests {
    use jprof_common::record::EVENT_TIMER;

    use super::*;

    #[test]
    fn near_losses_of_one_event_are_joined_and_far_ones_keep_their_own_ranges() {
        let mut losses = Vec::new();
        for (event, millis) in
            [(Event::CPU, 0), (Event::WALL, 5), (Event::CPU, 200), (Event::CPU, 900)]
        {
            let range = millis * 1_000_000..millis * 1_000_000 + 1;
            add(
                &mut losses,
                Loss { range, event: Some(event), samples: 2, kind: LossKind::Stacks },
            );
        }
        let told = losses
            .iter()
            .map(|it| (it.range.start / 1_000_000, it.range.end / 1_000_000, it.samples));
        assert_eq!(Vec::from_iter(told), [(0, 200, 4), (5, 5, 2), (900, 900, 2)]);
    }

    #[test]
    fn a_lost_record_concerns_only_the_events_that_it_is_a_sample_of() {
        let events = |code, is_preempted, has_lock| {
            let kind = RecordKind { code, is_preempted, has_lock };
            jprof_model::events::listed(Event::ALL.into_iter().filter(|it| kind.is_sample_of(*it)))
        };
        assert_eq!(events(EVENT_TIMER, false, false), "cpu, wall");
        assert_eq!(events(EVENT_SWITCH, true, false), "wall");
        assert_eq!(events(EVENT_SWITCH, false, true), "wall, off-cpu, lock, lock-holder");
        assert_eq!(events(EVENT_RELEASE, false, true), "lock-holder");
    }
}
