//! A round holds the samples of all services for one period of time. Another thread can turn it
//! into batches while the next round goes on.

mod batch;
mod losses;
mod output;

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use jprof_model::{
    events::{Event, Waits},
    loss::{Loss, LossKind},
    samples::{Batch, Labels, TimeRange},
};

use self::output::{Builders, OpenBatches};
pub use self::{
    batch::BatchBuilder,
    losses::{RecordKind, add_loss},
    output::Output,
};
use super::clock::monotonic_nanos;
use crate::unwind::symbolize::{NativeNames, SymbolCache};

/// How long a round lasts where samples are stored or explained as they come. This leaves a second for storing
/// it, so that a crash loses at most ten seconds.
const SHORT_ROUND_TIME: Duration = Duration::from_secs(9);
/// A round ends once it takes this much memory, plus [`SERVICE_BYTES`] for each service in it.
const ROUND_BYTES: usize = 8 << 20;
const SERVICE_BYTES: usize = 128 << 10;
/// Two readings of the difference between the clocks never agree exactly. A change of more than
/// this means that the time of day has been set.
const CLOCK_STEP_NANOS: u64 = 100_000_000;

/// The round that is under way. Closing it begins the next.
pub struct OpenRound {
    batches: OpenBatches,
    events: Vec<Event>,
    wants_holders: bool,
    /// When the round began, on the monotonic clock.
    start: u64,
    /// When the monotonic clock was at zero, in nanoseconds since 1970.
    clock_origin: u64,
    is_short: bool,
    /// The lost records whose JVM and event are unknown.
    unattributed: Vec<Loss>,
    lost_stacks: u64,
}

impl OpenRound {
    pub fn new(events: Vec<Event>, is_short: bool) -> Self {
        Self {
            batches: OpenBatches::default(),
            wants_holders: events.iter().any(|event| event.waits == Waits::LockHolders),
            events,
            start: monotonic_nanos(),
            clock_origin: clock_origin(),
            is_short,
            unattributed: Vec::new(),
            lost_stacks: 0,
        }
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns when the monotonic clock was at zero, in nanoseconds since 1970.
    pub fn clock_origin(&self) -> u64 {
        self.clock_origin
    }

    /// Returns how many samples, in all rounds so far, came without their frames.
    pub fn lost_stacks(&self) -> u64 {
        self.lost_stacks
    }

    pub fn restart_clock(&mut self) {
        self.start = monotonic_nanos();
    }

    /// Returns the place where a JVM with these labels writes its samples.
    pub fn output<'a>(&'a mut self, labels: &'a Arc<Labels>) -> Output<'a> {
        Output {
            events: &self.events,
            wants_holders: self.wants_holders,
            labels,
            batches: &mut self.batches,
            lost_stacks: &mut self.lost_stacks,
        }
    }

    pub fn add_unattributed_loss(&mut self, range: TimeRange, samples: u64) {
        let loss = Loss { range, event: None, samples, kind: LossKind::Samples };
        add_loss(&mut self.unattributed, loss);
    }

    pub fn is_due(&self) -> bool {
        let age = Duration::from_nanos(monotonic_nanos() - self.start);
        let builders = &self.batches.builders;
        let bytes: usize = builders.values().map(BatchBuilder::bytes).sum();
        (self.is_short && age >= SHORT_ROUND_TIME)
            || bytes >= ROUND_BYTES + builders.len() * SERVICE_BYTES
    }

    pub fn cut_off_waits_at(&mut self, end: u64) {
        self.batches.builders.values_mut().for_each(|it| it.waits.cut_off_at(end));
    }

    /// Ends this round and begins the next at `end`. `period` is the timer's. The batches do not
    /// list the `unavailable` events.
    pub fn close(&mut self, end: u64, unavailable: &BTreeSet<Event>, period: Duration) -> Round {
        let builders = self.batches.take();
        let round = Round {
            unattributed: std::mem::take(&mut self.unattributed),
            ..self.round_of(builders, end, unavailable, period)
        };
        self.start = end;
        if clock_origin().abs_diff(self.clock_origin) > CLOCK_STEP_NANOS {
            self.clock_origin = clock_origin();
        }
        round
    }

    /// Ends the batches of some services at `end`, and begins their next ones within this round.
    pub fn close_early(
        &mut self,
        services: &HashSet<Arc<Labels>>,
        end: u64,
        unavailable: &BTreeSet<Event>,
        period: Duration,
    ) -> Round {
        let replace = |labels: &Arc<Labels>| {
            let next = BatchBuilder::starting_at(end);
            (labels.clone(), std::mem::replace(self.batches.get(labels), next))
        };
        let builders = services.iter().map(replace).collect();
        self.round_of(builders, end, unavailable, period)
    }

    fn round_of(
        &self,
        builders: Builders,
        end: u64,
        unavailable: &BTreeSet<Event>,
        period: Duration,
    ) -> Round {
        Round {
            range: self.start..end,
            builders,
            clock_origin: self.clock_origin,
            events: self.events.iter().copied().filter(|it| !unavailable.contains(it)).collect(),
            period,
            unattributed: Vec::new(),
        }
    }
}

fn clock_origin() -> u64 {
    (UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(monotonic_nanos())
}

/// A round that has ended. Its native frames have no names yet.
pub struct Round {
    builders: Builders,
    range: TimeRange,
    clock_origin: u64,
    events: Vec<Event>,
    period: Duration,
    unattributed: Vec<Loss>,
}

impl Round {
    /// Makes sure that there is a batch without labels, so that a recording says how long it ran
    /// even if it has no samples.
    pub fn never_empty(mut self) -> Self {
        self.builders.entry(Arc::default()).or_default();
        self
    }

    /// Returns one batch for each service. This reads symbol tables, so it is slow.
    pub fn into_batches(self, symbols: &mut SymbolCache) -> Vec<(Arc<Labels>, Batch)> {
        let Self { builders, range, clock_origin, events, period, unattributed } = self;
        let names = NativeNames::read(builders.values().map(|it| &it.namer), symbols);
        let finish = |(labels, builder): (_, BatchBuilder)| {
            (labels, builder.finish(&names, &events, &range, clock_origin, period))
        };
        let mut batches = Vec::from_iter(builders.into_iter().map(finish));
        for loss in &unattributed {
            let range = loss.range.start.wrapping_add(clock_origin)
                ..loss.range.end.wrapping_add(clock_origin);
            losses::share_out(loss.samples, &range, &mut batches);
        }
        batches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_labels_share_a_batch_and_different_labels_never_do() {
        let mut open = OpenRound::new(Vec::new(), false);
        for services in [["a", "b", "a"], ["b", "b", "c"]] {
            for service in services {
                let labels = Arc::new(Labels::from([("service".into(), service.into())]));
                open.output(&labels).batch().notes.insert(service.into());
            }
            let round = open.close(monotonic_nanos(), &BTreeSet::new(), Duration::ZERO);
            assert_eq!(round.builders.len(), 2);
            assert!(round.builders.iter().all(|(labels, it)| labels.values().eq(&it.notes)));
        }
    }
}
