//! All samples of a stretch of time. Another thread can finish them while the next round goes on.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use jprof_model::{
    events::Event,
    loss::{Loss, LossKind},
    samples::{Batch, Labels, TimeRange},
};

use super::{batch::BatchBuilder, losses, monotonic_nanos};
use crate::unwind::symbolize::{KernelNames, NativeNames};

/// Where samples are stored as they come. This leaves a second for that, so that a crash loses at
/// most ten.
const STORED_ROUND_TIME: Duration = Duration::from_secs(9);
/// A round ends at this size, and gets a little more for each service in it.
const ROUND_BYTES: usize = 8 << 20;
const SERVICE_BYTES: usize = 128 << 10;
/// Two readings of the clocks never agree exactly. Past this, the time of day has been set.
const CLOCK_STEP_NANOS: u64 = 100_000_000;

type Builders = IndexMap<Arc<Labels>, BatchBuilder, RandomState>;

/// The round that is under way.
pub struct OpenRound {
    builders: Builders,
    /// By the address of the labels, which spares each sample a look at their texts. They are
    /// kept, so that no others get that address.
    places: HashMap<usize, (Arc<Labels>, usize)>,
    /// On the monotonic clock.
    start: u64,
    /// When that clock was at zero, in nanoseconds since 1970.
    epoch: u64,
    is_stored: bool,
    /// The records that were lost with no word of whose they were.
    lost: Vec<Loss>,
}

impl OpenRound {
    pub fn new(is_stored: bool) -> Self {
        Self {
            builders: Builders::default(),
            places: HashMap::default(),
            start: monotonic_nanos(),
            epoch: epoch(),
            is_stored,
            lost: Vec::new(),
        }
    }

    pub fn restart_clock(&mut self) {
        self.start = monotonic_nanos();
    }

    pub fn builder(&mut self, labels: &Arc<Labels>) -> &mut BatchBuilder {
        let (_, place) = self.places.entry(Arc::as_ptr(labels).addr()).or_insert_with(|| {
            let entry = self.builders.entry(labels.clone());
            let place = entry.index();
            entry.or_default();
            (labels.clone(), place)
        });
        &mut self.builders[*place]
    }

    pub fn add_lost_of_any_service(&mut self, range: TimeRange, samples: u64) {
        if samples != 0 {
            losses::add(
                &mut self.lost,
                Loss { range, event: None, samples, kind: LossKind::Samples },
            );
        }
    }

    pub fn is_due(&self) -> bool {
        let age = Duration::from_nanos(monotonic_nanos() - self.start);
        let bytes: usize = self.builders.values().map(BatchBuilder::bytes).sum();
        (self.is_stored && age >= STORED_ROUND_TIME)
            || bytes >= ROUND_BYTES + self.builders.len() * SERVICE_BYTES
    }

    pub fn cut_off_waits_at(&mut self, end: u64) {
        self.builders.values_mut().for_each(|it| it.waits.cut_off_at(end));
    }

    /// Begins the next at `end`.
    pub fn close(&mut self, end: u64, events: Vec<Event>, period: Duration) -> Round {
        let range = std::mem::replace(&mut self.start, end)..end;
        let builders = std::mem::take(&mut self.builders);
        self.places.clear();
        let lost = std::mem::take(&mut self.lost);
        let round = Round { builders, range, epoch: self.epoch, events, period, lost };
        if epoch().abs_diff(self.epoch) > CLOCK_STEP_NANOS {
            self.epoch = epoch();
        }
        round
    }
}

fn epoch() -> u64 {
    (UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(monotonic_nanos())
}

pub struct Round {
    builders: Builders,
    range: TimeRange,
    epoch: u64,
    events: Vec<Event>,
    period: Duration,
    lost: Vec<Loss>,
}

impl Round {
    /// For a recording, which says how long it ran even if it has no samples.
    pub fn never_empty(mut self) -> Self {
        self.builders.entry(Arc::default()).or_default();
        self
    }

    /// One for each service. This reads symbol tables, so it is slow.
    pub fn into_batches(self, kernel: &mut KernelNames) -> Vec<(Arc<Labels>, Batch)> {
        let names = NativeNames::read(self.builders.values().map(|it| &it.namer), kernel);
        let finish = |(labels, builder): (_, BatchBuilder)| {
            (labels, builder.finish(&names, &self.events, &self.range, self.epoch, self.period))
        };
        let mut batches: Vec<_> = self.builders.into_iter().map(finish).collect();
        for loss in &self.lost {
            let range =
                loss.range.start.wrapping_add(self.epoch)..loss.range.end.wrapping_add(self.epoch);
            share_out_lost(loss.samples, &range, &mut batches);
        }
        batches
    }
}

/// Nothing tells whose these samples were, so each event of each service gets a part in proportion
/// to its samples.
fn share_out_lost(mut lost: u64, range: &TimeRange, batches: &mut [(Arc<Labels>, Batch)]) {
    let all = batches.iter().flat_map(|(_, batch)| batch.events.values());
    let mut others: u64 = all.map(|sampling| sampling.quality.samples()).sum();
    for (_, batch) in batches {
        for (event, sampling) in &batch.events {
            let own = sampling.quality.samples();
            let share = (u128::from(lost) * u128::from(own)).checked_div(others.into());
            let samples = share.map_or(lost, |share| share as u64);
            (lost, others) = (lost - samples, others - own);
            if samples != 0 {
                let (range, event) = (range.clone(), Some(*event));
                batch.losses.push(Loss { range, event, samples, kind: LossKind::Samples });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_labels_share_a_batch_and_no_others_do_in_any_round() {
        let mut open = OpenRound::new(false);
        for services in [["a", "b", "a"], ["b", "b", "c"]] {
            for service in services {
                let labels = Arc::new(Labels::from([("service".into(), service.into())]));
                open.builder(&labels).notes.insert(service.into());
            }
            let round = open.close(monotonic_nanos(), Vec::new(), Duration::ZERO);
            assert_eq!(round.builders.len(), 2);
            assert!(round.builders.iter().all(|(labels, it)| labels.values().eq(&it.notes)));
        }
    }
}
