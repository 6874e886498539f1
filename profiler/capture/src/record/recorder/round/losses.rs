//! Keeps a round's list of what the ring buffer had no room for, by event and time.

use std::sync::Arc;

use jprof_common::record::{EVENT_RELEASE, EVENT_SWITCH};
use jprof_model::{
    events::{Event, Waits},
    loss::{Loss, LossKind},
    samples::{Batch, Labels, TimeRange},
};

use crate::record::events::source;

/// Losses that are no further apart than this are reported as one.
const MAX_GAP_NANOS: u64 = 250_000_000;

/// The facts about a record that decide which events it is a sample of.
#[derive(Clone, Copy)]
pub struct RecordKind {
    /// One of the `EVENT_*` values.
    pub code: u8,
    pub is_preempted: bool,
    pub has_lock: bool,
}

impl RecordKind {
    pub fn is_sample_of(self, event: Event) -> bool {
        match (self.code, event.waits) {
            (EVENT_SWITCH, Waits::All) | (EVENT_RELEASE, Waits::LockHolders) => true,
            (EVENT_SWITCH, Waits::Blocked) => !self.is_preempted,
            (EVENT_SWITCH, Waits::Locks | Waits::LockHolders) => self.has_lock,
            _ => source(event).instants.is_some_and(|it| it.trigger.code() == Some(self.code)),
        }
    }
}

/// Adds a loss to a list. It is joined with the last loss of the same event and kind if that is
/// near in time.
pub fn add_loss(losses: &mut Vec<Loss>, loss: Loss) {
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

/// Divides lost samples of unknown origin among the events of all services, in proportion to the
/// samples that each has.
pub fn share_out(mut lost: u64, range: &TimeRange, batches: &mut [(Arc<Labels>, Batch)]) {
    let all = batches.iter().flat_map(|(_, batch)| batch.events.values());
    let mut remaining: u64 = all.map(|sampling| sampling.quality.samples()).sum();
    for (_, batch) in batches {
        for (event, sampling) in &batch.events {
            let own = sampling.quality.samples();
            let share = (u128::from(lost) * u128::from(own)).checked_div(remaining.into());
            let samples = share.map_or(lost, |share| share as u64);
            lost -= samples;
            remaining -= own;
            if samples != 0 {
                let kind = LossKind::Samples;
                batch.losses.push(Loss {
                    range: range.clone(),
                    event: Some(*event),
                    samples,
                    kind,
                });
            }
        }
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
            add_loss(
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
