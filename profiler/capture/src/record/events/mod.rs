//! How each event is recorded: its trigger in the kernel, what it sets up in a JVM, and what one
//! of its records weighs. The model describes the events themselves.

mod alloc;
mod cpu;
mod lock;
mod lock_holder;
mod native_alloc;
mod native_leak;
mod perf;
mod set_up;
mod survivor;
mod wall;

use jprof_common::record::SampleHeader;
use jprof_model::events::{Event, Measure, PERF_PREFIX, Waits};

pub use self::set_up::{Installer, PendingSample, SetUp, Tracker, Verdicts};
#[cfg(test)]
pub use self::{native_leak::tracker as leak_tracker, survivor::tracker as survivor_tracker};
use crate::{
    bpf::{Interest, Trigger},
    unwind::symbolize::WalkedStack,
};

/// The source of each event. Beside perf events, an event that is not listed has only waits, and
/// needs nothing in a JVM.
static SOURCES: [(Event, Source); 8] = [
    (Event::CPU, cpu::SOURCE),
    (Event::WALL, wall::SOURCE),
    (Event::ALLOC, alloc::SOURCE),
    (Event::LOCK, lock::SOURCE),
    (Event::LOCK_HOLDER, lock_holder::SOURCE),
    (Event::SURVIVOR, survivor::SOURCE),
    (Event::NATIVE_ALLOC, native_alloc::SOURCE),
    (Event::NATIVE_LEAK, native_leak::SOURCE),
];

/// Where an event's samples come from, beside the waits that its definition names.
#[derive(Clone, Copy)]
pub struct Source {
    pub instants: Option<Instants>,
    /// The triggers that the event needs beside those of its instants and its waits.
    pub other_triggers: &'static [Trigger],
    /// Installs what the event needs in each JVM.
    pub set_up: Option<SetUp>,
    /// Whether the event gets the bytes of objects that a census of TLABs finds but no sample has
    /// seen. An event that depends on an object's fate cannot, since nothing tells their fate.
    pub counts_unsampled_objects: bool,
}

impl Source {
    const NONE: Self =
        Self { instants: None, other_triggers: &[], set_up: None, counts_unsampled_objects: false };
}

/// Describes the samples that the kernel takes of one moment, as against those of a wait.
#[derive(Clone, Copy)]
pub struct Instants {
    pub trigger: Trigger,
    /// Weighs a record, and may change its stack.
    pub measure: fn(&SampleHeader, Tick, &mut WalkedStack<'_>) -> Measure,
}

/// The timing of a sample from the timer, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    pub period: u64,
    /// The time since the last tick on the same CPU.
    pub elapsed: u64,
    /// Whether the kernel's limit on the sampling rate may be dropping ticks.
    pub is_throttled: bool,
}

pub fn source(event: Event) -> Source {
    match SOURCES.iter().find(|(listed, _)| *listed == event) {
        Some((_, source)) => *source,
        None => event.name.strip_prefix(PERF_PREFIX).map_or(Source::NONE, perf::source),
    }
}

/// Returns which waits the kernel must walk for an event.
pub fn interest(event: Event) -> Option<Interest> {
    match event.waits {
        Waits::None => None,
        Waits::Locks => Some(Interest::Locks),
        // A lock's holder can itself be in any kind of wait, whose stack is then needed.
        Waits::Blocked | Waits::LockHolders => Some(Interest::Blocked),
        Waits::All => Some(Interest::All),
    }
}

/// Returns every trigger that must be attached in the kernel for an event.
pub fn triggers(event: Event) -> impl Iterator<Item = Trigger> {
    let Source { instants, other_triggers, .. } = source(event);
    let switch = event.has_waits().then_some(Trigger::Switch);
    // The timer shows a holder that runs and never lets go.
    let holders = (event.waits == Waits::LockHolders).then_some([Trigger::Release, Trigger::Timer]);
    (instants.map(|it| it.trigger).into_iter())
        .chain(other_triggers.iter().copied())
        .chain(switch)
        .chain(holders.into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_is_recorded_as_its_definition_says() {
        for event in Event::ALL.into_iter().chain(Event::named("perf:page-faults")) {
            let trigger = source(event).instants.map(|it| it.trigger);
            assert_eq!(trigger.is_some(), event.instants.is_some(), "{event:?}");
            assert_eq!(trigger == Some(Trigger::Timer), event.is_periodic(), "{event:?}");
        }
    }
}
