//! Accounts for the records that found the ring buffer full.
//!
//! The kernel adds their weights up in a map, by JVM, trigger and quarter of a second. Those totals
//! become samples with no thread and no stack, so that time and bytes still add up. A record that
//! is in no total can only be counted.

use jprof_common::{
    loss::{Unsent, UnsentKey},
    record::{EVENT_REPLY, EVENT_RESPONSE, EVENT_SWITCH, SampleHeader},
};
use jprof_model::{
    Pid,
    events::Measure,
    frames::{Thread, UNKNOWN_THREAD},
    loss::{Loss, LossKind, STACK_LOST},
    samples::TimeRange,
};

use super::{
    clock::monotonic_nanos,
    memory::Trackers,
    replies, responses,
    round::{Output, RecordKind, add_loss},
    ticks::Ticks,
};
use crate::{
    record::{
        events::source,
        kernel::KernelMaps,
        waits::{AwaitedLock, Blocked, LockId, Phase, WaitSegment},
    },
    unwind::symbolize::{NamedStack, WalkedStack},
};

#[derive(Default)]
pub struct UnsentCounts {
    /// How much of the kernel's count of unsent records has been accounted for.
    accounted: u64,
    /// When that count was last read, on the monotonic clock.
    pub checked_at: u64,
}

impl UnsentCounts {
    /// Passes the kernel's totals to `restore` if `lost`, its count of unsent records, has grown.
    /// Returns when the records that are in no total were lost, and how many they are.
    pub fn take(
        &mut self,
        lost: u64,
        maps: &mut dyn KernelMaps,
        mut restore: impl FnMut(UnsentKey, &Unsent),
    ) -> Option<(TimeRange, u64)> {
        let now = monotonic_nanos();
        let since = std::mem::replace(&mut self.checked_at, now);
        if lost <= self.accounted {
            return None;
        }
        for (key, total) in maps.take_unsent() {
            self.accounted += total.count;
            restore(key, &total);
        }
        let rest = lost.saturating_sub(self.accounted);
        self.accounted += rest;
        (rest != 0).then_some((since..now, rest))
    }
}

/// Turns one of the kernel's totals into samples and losses of the events that it concerns.
pub fn restore(
    key: UnsentKey,
    total: &Unsent,
    process: Pid,
    trackers: &Trackers,
    ticks: &Ticks,
    output: &mut Output<'_>,
) {
    let kind = RecordKind {
        code: key.event as u8,
        is_preempted: key.is_preempted != 0,
        has_lock: key.has_lock != 0,
    };
    if kind.code == EVENT_RESPONSE {
        output.batch().notes.insert(responses::loss_note(process));
        return;
    }
    if kind.code == EVENT_REPLY {
        output.batch().notes.insert(replies::loss_note(process));
        return;
    }
    let range = total.start..total.end.max(total.start) + 1;
    let thread = Thread { process, ..Thread::named(UNKNOWN_THREAD) };
    let events = output.events;
    let batch = output.batch();
    let named = batch.namer.marker_stack(&thread, STACK_LOST);
    if kind.code == EVENT_SWITCH {
        batch.waits.segments.extend(wait_segments(kind, total, process, named, &range));
    }
    let mean = SampleHeader {
        time: total.end,
        weight: total.weights[0] / total.count.max(1),
        ..SampleHeader::default()
    };
    let tick = ticks.tick(&mean);
    for event in events.iter().copied().filter(|it| kind.is_sample_of(*it)) {
        // A sample that was never sent cannot be tracked, so nothing tells whether it counts.
        let is_gone = trackers.has(event);
        if let Some(instants) = source(event).instants
            && kind.code != EVENT_SWITCH
            && !is_gone
        {
            let one = (instants.measure)(&mean, tick, &mut WalkedStack::empty());
            let all = Measure { count: total.count, weight: one.weight * total.count, ..one };
            batch.add(event, named, range.start.midpoint(range.end), all);
        }
        let kind = if is_gone { LossKind::Samples } else { LossKind::Stacks };
        let loss = Loss { range: range.clone(), event: Some(event), samples: total.count, kind };
        add_loss(&mut batch.losses, loss);
    }
}

/// Returns a segment for the blocked time of a total of waits, and one for their wait for a CPU.
fn wait_segments(
    kind: RecordKind,
    total: &Unsent,
    process: Pid,
    named: NamedStack,
    range: &TimeRange,
) -> impl Iterator<Item = WaitSegment> {
    let id = LockId { process, address: 0, epoch: 0 };
    let lock = kind.has_lock.then_some(AwaitedLock { id, class: None, is_monitor: true });
    let blocked = Phase::Blocked(Blocked { lock, is_signalled: true, ..Blocked::default() });
    let ready = if kind.is_preempted { Phase::Preempted } else { Phase::Woken };
    let parts = [blocked, ready].into_iter().zip(total.weights).filter(|(_, weight)| *weight != 0);
    parts.enumerate().map(move |(index, (phase, weight))| WaitSegment {
        named,
        range: range.clone(),
        facts: None,
        weight,
        is_first: index == 0,
        phase,
    })
}
