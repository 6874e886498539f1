//! A summary of one event's samples that stays the same when they are converted to another format.
//! It shows when two files hold the same recording, which must then count only once.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, Hasher},
};

use foldhash::quality::FixedState;
use jprof_model::{
    Pid,
    events::{Event, Unit},
    frames::StackTable,
    samples::Batch,
};

/// Collapsed stacks round durations to whole microseconds.
const MICROSECOND: u128 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// The start of the earliest batch, or zero if it is unknown.
    pub start: u64,
    /// The sampled processes. The set is empty if the format does not name them.
    processes: BTreeSet<Pid>,
    samples: u64,
    /// The sum of the samples' amounts. For CPU time an amount is a count of samples, which every format
    /// keeps exactly. For other events it is a weight.
    total: u128,
    /// The sum of each amount times the hash of its stack. It is the same however the samples are
    /// grouped. Rounding an amount changes it by a bounded step, so a rounded copy can still be
    /// matched.
    total_by_stack: u128,
}

impl Fingerprint {
    /// Returns a fingerprint for each event that the batch lists.
    pub fn of_events(batch: &Batch) -> BTreeMap<Event, Self> {
        let empty = Self { start: batch.range.start, ..Self::default() };
        let mut all = BTreeMap::from_iter(batch.events.keys().map(|event| (*event, empty.clone())));
        let hashes = stack_hashes(&batch.table);
        for sample in &batch.samples {
            let Some(own) = all.get_mut(&sample.event) else { continue };
            let is_of_cpu = sample.event.unit == Unit::CpuTime;
            let amount = u128::from(if is_of_cpu { sample.count } else { sample.weight });
            let process = batch.table.threads[sample.thread as usize].process;
            own.processes.extend((process.0 != 0).then_some(process));
            own.samples += 1;
            own.total += amount;
            let by_stack = amount * u128::from(hashes[sample.stack as usize]);
            own.total_by_stack = own.total_by_stack.saturating_add(by_stack);
        }
        all
    }

    pub fn add(&mut self, more: &Self) {
        self.start = [self.start, more.start].into_iter().filter(|it| *it != 0).min().unwrap_or(0);
        self.processes.extend(&more.processes);
        self.samples += more.samples;
        self.total = self.total.saturating_add(more.total);
        self.total_by_stack = self.total_by_stack.saturating_add(more.total_by_stack);
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// Returns whether these are the samples of `original`, ignoring their times. `events[0]` is
    /// this fingerprint's event, and `events[1]` is the original's. A copy in another format may
    /// have rounded amounts.
    pub fn is_copy_of(&self, original: &Self, events: [Event; 2], may_be_rounded: bool) -> bool {
        let step = if events[1].unit == Unit::ThreadTime { MICROSECOND } else { 1 };
        let scale = match events {
            [own, other] if own == other => 1,
            // A copy with an unknown event has amounts in the unit that collapsed stacks are written in.
            [own, _] if own.is_unknown() => step,
            _ => return false,
        };
        let tolerance = if may_be_rounded { (step - 1) * u128::from(original.samples) } else { 0 };
        let is_near = |own: u128, other: u128, factor: u32| {
            own.saturating_mul(scale).abs_diff(other) <= tolerance * u128::from(factor)
        };
        (self.processes.is_empty() || self.processes == original.processes)
            && is_near(self.total, original.total, 1)
            && is_near(self.total_by_stack, original.total_by_stack, u32::MAX)
    }
}

/// Hashes each stack by just the letters and digits in its frames' names, and skips markers and thread
/// names in brackets, since the formats differ in everything else.
fn stack_hashes(table: &StackTable) -> Vec<u32> {
    let hash_name = |name: &str| {
        let mut hasher = FixedState::default().build_hasher();
        name.bytes().filter(u8::is_ascii_alphanumeric).for_each(|byte| hasher.write_u8(byte));
        hasher.finish()
    };
    let of_locations = Vec::from_iter(table.locations.iter().map(|location| {
        let names = location.lines.iter().map(|line| &line.function.name);
        Vec::from_iter(names.filter(|name| !name.starts_with('[')).map(|name| hash_name(name)))
    }));
    let hash_stack = |stack: &[u32]| {
        let mut hasher = FixedState::default().build_hasher();
        let frames = stack.iter().flat_map(|location| &of_locations[*location as usize]);
        frames.for_each(|name| hasher.write_u64(*name));
        hasher.finish() as u32
    };
    table.stacks.iter().map(|stack| hash_stack(stack)).collect()
}
