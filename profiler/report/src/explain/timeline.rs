//! Lays the steps of a request's threads on one timeline, so that each moment has one cause.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use jprof_model::{
    SaturatingSum,
    samples::{TimeRange, merge_ranges},
};

use super::{
    length, part_of,
    work::{Basis, Step},
};

/// A gap between two steps of a thread that is shorter than this many sampling periods is time in
/// which the thread ran without being sampled.
pub(super) const GAP_PERIODS: u64 = 2;

/// The parts of a request that have no cause yet. It maps the start of each to its end.
struct FreeTime(BTreeMap<u64, u64>);

impl FreeTime {
    fn contains(&self, time: u64) -> bool {
        self.0.range(..=time).next_back().is_some_and(|(_, end)| time <= *end)
    }

    /// Takes what is still free of `range`, and returns those parts.
    fn claim(&mut self, range: &TimeRange) -> Vec<TimeRange> {
        let mut claimed = Vec::new();
        while let Some((&start, &end)) = self
            .0
            .range(..range.end)
            .next_back()
            .filter(|(_, end)| **end > range.start && !range.is_empty())
        {
            self.0.remove(&start);
            let rests = [(start, range.start), (range.end, end)];
            self.0.extend(rests.into_iter().filter(|(start, end)| start < end));
            claimed.push(start.max(range.start)..end.min(range.end));
        }
        claimed
    }
}

/// How a range of time is divided among steps. All three parts together have its length.
#[derive(Default)]
pub(super) struct Division {
    pub charges: Vec<Charge>,
    /// The times that no step covers.
    pub gaps: Vec<TimeRange>,
    /// The nanoseconds between estimates that their weights do not account for.
    pub unplaced: u64,
}

pub(super) struct Charge {
    /// An index into the steps.
    pub step: usize,
    /// It is empty for an estimate, which has no exact place.
    pub range: TimeRange,
    pub nanos: u64,
}

impl Division {
    fn charge(&mut self, step: usize, ranges: Vec<TimeRange>) {
        self.charges.extend(ranges.into_iter().map(|range| Charge {
            step,
            nanos: length(&range),
            range,
        }));
    }
}

/// Divides `range` among the steps, which must be in order of their starts.
///
/// Where threads work at once, the time goes to the one that finishes last, since the request would
/// have been no quicker without the others. A wait for another thread gets only what is left.
pub(super) fn divide(steps: &[Step], range: &TimeRange, period: u64) -> Division {
    let mut by_thread = HashMap::<_, Vec<usize>>::default();
    for (index, step) in steps.iter().enumerate() {
        by_thread.entry(&step.worker.key).or_default().push(index);
    }
    let mut threads = Vec::from_iter(by_thread.into_values());
    threads.sort_by_cached_key(|indices| {
        let own = || indices.iter().map(|index| &steps[*index]);
        let end = own().map(|step| step.seen.end).max().unwrap_or(0);
        // A thread that goes on after the request is not one that the request has waited for.
        let is_serving = own().any(|step| step.site.is_serving);
        (!is_serving, end > range.end, Reverse(end), indices[0])
    });

    let mut free = FreeTime([(range.start, range.end)].into());
    let mut division = Division::default();
    for indices in &threads {
        for basis in [Basis::Measured, Basis::Followed, Basis::Polled] {
            for &index in indices
                .iter()
                .filter(|it| steps[**it].basis == basis && !steps[**it].may_await_thread())
            {
                division.charge(index, free.claim(&steps[index].range));
            }
        }
        charge_estimates(steps, indices, period, &mut free, &mut division);
    }
    for awaits_result in [false, true] {
        for &index in threads.iter().rev().flatten() {
            let step = &steps[index];
            if step.basis != Basis::Estimated
                && step.may_await_thread()
                && step.awaits_result() == awaits_result
            {
                division.charge(index, free.claim(&step.range));
            }
        }
    }
    division.gaps = free.0.into_iter().map(|(start, end)| start..end).collect();
    division
}

/// Shares the time between one thread's waits among its estimates, by their weights. A tick is not
/// cut to the gap that it fell in, since it also stands for the gaps that no tick fell in.
fn charge_estimates(
    steps: &[Step],
    indices: &[usize],
    period: u64,
    free: &mut FreeTime,
    division: &mut Division,
) {
    let is_estimate = |index: &&usize| steps[**index].basis == Basis::Estimated;
    let is_free =
        |index: &&usize| free.contains(steps[**index].seen.start.midpoint(steps[**index].seen.end));
    let estimates = Vec::from_iter(indices.iter().filter(is_estimate).filter(is_free).copied());
    if estimates.is_empty() {
        return;
    }
    let mut active = Vec::from_iter(indices.iter().map(|index| steps[*index].range.clone()));
    merge_ranges(&mut active, period.saturating_mul(GAP_PERIODS));
    let mut between_waits = FreeTime(active.into_iter().map(|it| (it.start, it.end)).collect());
    for index in indices.iter().filter(|index| !is_estimate(index)) {
        between_waits.claim(&steps[*index].range);
    }
    let room = between_waits.0.into_iter().flat_map(|(start, end)| free.claim(&(start..end)));
    let room: u64 = room.map(|it| length(&it)).sum();
    let total = estimates.iter().map(|index| steps[*index].weight).saturating_sum();
    let (mut weight_left, mut room_left) = (total, room.min(total));
    for index in estimates {
        let weight = steps[index].weight.min(weight_left);
        let (nanos, time) = (part_of(room_left, weight, weight_left), steps[index].seen.start);
        division.charges.push(Charge { step: index, range: time..time, nanos });
        (weight_left, room_left) = (weight_left - weight, room_left - nanos);
    }
    division.unplaced += room.saturating_sub(total);
}
