//! The sink that adds samples up.

use std::{collections::BTreeMap, time::Duration};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jprof_model::{
    application::Application,
    events::{Event, Unit},
    frames::{Location, Thread, intern},
    loss::Losses,
    samples::{Batch, Quality, Sample, Sampling, Services, Sink},
    state::State,
};

use super::{
    Coverage, Notes, Profile, Stack, Sum, assumed_effective_count, parts::Parts, stacks::Stacks,
    usual_weight,
};

#[derive(Default)]
pub struct Totals {
    events: BTreeMap<Event, EventTotals>,
    /// Whether each stack is split by request and by attributes.
    keeps_parts: bool,
}

#[derive(Default)]
struct EventTotals {
    coverage: Coverage,
    period: Option<Duration>,
    has_mixed_periods: bool,
    threads: IndexSet<Thread, RandomState>,
    locations: IndexSet<Location, RandomState>,
    /// The key of a stack is the index of its thread, its state, and then the indices of its
    /// locations.
    stacks: Stacks,
    parts: Parts,
    total: Sum,
    samples: u64,
    quality: Quality,
    losses: Losses,
    notes: Notes,
    services: Services,
    application: Application,
}

impl Sink for Totals {
    fn add(&mut self, batch: &Batch) {
        for (event, sampling) in &batch.events {
            self.events.entry(*event).or_default().add(batch, *event, sampling, self.keeps_parts);
        }
    }
}

impl Totals {
    /// Makes totals that keep samples apart by their request and by their attributes, for the formats
    /// that hold those. The default totals merge such samples.
    pub fn with_requests() -> Self {
        Self { keeps_parts: true, ..Self::default() }
    }

    pub fn finish(self) -> Vec<Profile> {
        self.events.into_iter().map(|(event, totals)| totals.finish(event)).collect()
    }
}

impl EventTotals {
    fn add(&mut self, batch: &Batch, event: Event, sampling: &Sampling, keeps_parts: bool) {
        self.coverage.add(batch.range.clone());
        self.quality.add(&sampling.quality);
        self.losses.extend(batch.losses.iter().filter(|loss| loss.concerns(event)));
        self.notes.extend(&batch.notes);
        self.services.extend(&batch.services);
        self.application.merge(&batch.application);
        let period = self.period.get_or_insert(sampling.period);
        self.has_mixed_periods |= *period != sampling.period;
        *period = sampling.period.min(*period);
        let usual = usual_weight(event.unit, sampling.period);
        let mut sums: IndexMap<_, Sum, RandomState> = IndexMap::default();
        for sample in batch.samples.iter().filter(|sample| sample.event == event) {
            self.samples = self.samples.saturating_add(sample.samples_taken(batch.is_timed));
            let variance = variance(sample, batch.is_timed, usual);
            let request = sample.request.filter(|_| keeps_parts);
            let attributes = sample.attributes.filter(|_| keeps_parts);
            *sums
                .entry((sample.thread, sample.state, sample.stack, request, attributes))
                .or_default() += Sum { count: sample.count, weight: sample.weight, variance };
        }

        let table = &batch.table;
        let mut key = Vec::new();
        let mut own_locations = vec![None; table.locations.len()];
        for ((thread, state, stack, request, attributes), sum) in sums {
            self.total += sum;
            let known_threads = self.threads.len();
            key.clear();
            key.push(intern(&mut self.threads, &table.threads[thread as usize]));
            key.push(state.map_or(u32::MAX, |state| state as u32));
            key.extend(table.stacks[stack as usize].iter().map(|index| {
                let location = &table.locations[*index as usize];
                *own_locations[*index as usize]
                    .get_or_insert_with(|| intern(&mut self.locations, location))
            }));
            match self.stacks.add(&key, sum) {
                Some((index, added)) => {
                    let attributes = table.attributes.get(attributes);
                    self.parts.add(index, table.request(request), attributes, added);
                }
                None => self.threads.truncate(known_threads),
            }
        }
    }

    fn finish(self, event: Event) -> Profile {
        let quality = Quality {
            thinned: self.quality.thinned.saturating_add(self.stacks.thinned),
            ..self.quality
        };
        let stack = |(key, sum): (Box<[u32]>, Sum)| Stack {
            thread: key[0],
            state: State::ALL.get(key[1] as usize).copied(),
            locations: key[2..].into(),
            sum,
            parts: Vec::new(),
        };
        let mut profile = Profile {
            coverage: self.coverage,
            has_mixed_periods: self.has_mixed_periods,
            threads: self.threads.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            stacks: self.stacks.into_sums().map(stack).collect(),
            total: self.total,
            samples: self.samples,
            quality,
            losses: self.losses,
            notes: self.notes,
            services: self.services,
            application: self.application,
            ..Profile::empty(event, self.period.unwrap_or_default())
        };
        self.parts.finish(&mut profile);
        profile.stacks.retain(|stack| !stack.sum.is_zero());
        profile
    }
}

/// Returns the sum of the squared weights of the samples that `sample` stands for. If a file has
/// only their total, the result is an estimate.
fn variance(sample: &Sample, is_timed: bool, usual_weight: u64) -> f64 {
    let Sample { weight, count, .. } = *sample;
    let is_wait = sample.event.unit == Unit::ThreadTime && sample.state != Some(State::Running);
    let weight_of_each = match sample.event.unit {
        _ if sample.effective_count != 0 => weight / u64::from(sample.effective_count),
        Unit::Bytes if is_timed => weight,
        // The count is of objects, and a sample stands for many small ones or for one large one.
        Unit::Bytes => weight.checked_div(count).unwrap_or(0).max(usual_weight),
        _ if is_wait && !is_timed => weight / assumed_effective_count(count),
        Unit::ThreadTime => weight / count.max(1),
        Unit::CpuTime | Unit::Count => weight.checked_div(count).unwrap_or(usual_weight),
    };
    weight as f64 * weight_of_each.min(weight) as f64
}
