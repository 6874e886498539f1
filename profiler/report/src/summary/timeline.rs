//! The sink that notes how much weight each event has at each time, in bounded memory.

use std::collections::BTreeMap;

use jprof_model::{
    events::{Event, Waits},
    samples::{Batch, Sample, Sink},
};

use crate::profile::Coverage;

const NARROWEST_NANOS: u64 = 50_000_000;
const MAX_BINS: u64 = 1 << 16;

#[derive(Default)]
pub struct Timelines(pub(super) BTreeMap<Event, Timeline>);

impl Sink for Timelines {
    fn add(&mut self, batch: &Batch) {
        let has_locks = batch.events.keys().any(|event| event.waits == Waits::Locks);
        let is_shown = |sample: &&Sample| {
            // The holders of locks have exactly the bursts that the locks have.
            let is_repeat = has_locks && sample.event.waits == Waits::LockHolders;
            // Running and waiting together add up to the same at all times, so an event that has
            // both shows only its running time.
            let is_wait_beside_running = sample.duration != 0 && sample.event.instants.is_some();
            batch.is_timed && !is_repeat && !is_wait_beside_running
        };
        for event in batch.events.keys() {
            let samples = batch.samples.iter().filter(|it| it.event == *event);
            let mut samples = samples.filter(is_shown).peekable();
            if samples.peek().is_some() {
                let timeline = self.0.entry(*event).or_insert_with(Timeline::new);
                samples.for_each(|sample| timeline.add(sample));
            }
        }
    }
}

#[derive(Clone)]
pub struct Timeline {
    /// The width of each bin, in nanoseconds.
    pub width: u64,
    bins: BTreeMap<u64, Bin>,
    /// The number of the samples that show one instant, as opposed to a wait.
    instant_count: u64,
    /// The weight of the samples that show one instant.
    instant_weight: f64,
}

/// A wait is added only to the bins in which it begins and ends, however many lie between. The bins
/// between get their part of it through `step`.
#[derive(Clone, Copy, Default)]
struct Bin {
    weight: f64,
    /// How much the weight per nanosecond changes from this bin to all later ones.
    step: f64,
}

impl Timeline {
    fn new() -> Self {
        Self {
            width: NARROWEST_NANOS,
            bins: BTreeMap::new(),
            instant_count: 0,
            instant_weight: 0.0,
        }
    }

    fn add(&mut self, &Sample { time, duration, weight, count, .. }: &Sample) {
        if duration == 0 {
            self.bins.entry(time / self.width).or_default().weight += weight as f64;
            self.instant_count += u64::from(count != 0);
            self.instant_weight += weight as f64;
        } else {
            let rate = weight as f64 / duration as f64;
            for (time, step) in [(time, rate), (time.saturating_add(duration), -rate)] {
                let bin = self.bins.entry(time / self.width).or_default();
                bin.weight += step * (self.width - time % self.width) as f64;
                bin.step += step;
            }
        }
        while self.bins.len() as u64 > MAX_BINS {
            self.widen();
        }
    }

    /// Doubles the width of the bins, by merging each pair.
    pub fn widen(&mut self) {
        for (index, Bin { weight, step }) in std::mem::take(&mut self.bins) {
            let wider = self.bins.entry(index / 2).or_default();
            wider.weight += if index % 2 == 0 { weight + step * self.width as f64 } else { weight };
            wider.step += step;
        }
        self.width *= 2;
    }

    /// Returns the mean weight of the samples that show one instant, if there are any.
    pub fn mean_instant(&self) -> Option<f64> {
        (self.instant_count != 0).then(|| self.instant_weight / self.instant_count as f64)
    }

    /// Returns the index and the weight of each bin that the recording covers in full.
    pub fn weights(&mut self, coverage: &Coverage) -> Vec<(u64, f64)> {
        while coverage.ranges().map(|range| (range.end - range.start) / self.width).sum::<u64>()
            > MAX_BINS
        {
            self.widen();
        }
        let mut bins = self.bins.iter().peekable();
        let mut rate = 0.0;
        let covered =
            coverage.ranges().flat_map(|it| it.start.div_ceil(self.width)..it.end / self.width);
        let weight_of = |index: u64| {
            while let Some((_, earlier)) = bins.next_if(|(at, _)| **at < index) {
                rate += earlier.step;
            }
            let own =
                bins.peek().filter(|(at, _)| **at == index).map_or(0.0, |(_, bin)| bin.weight);
            (index, own + rate * self.width as f64)
        };
        covered.map(weight_of).collect()
    }
}
