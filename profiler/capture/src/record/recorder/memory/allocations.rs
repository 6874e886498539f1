//! Keeps one round's allocation samples and census, by group of threads.
//!
//! The threads of a pool do the same work, so they share a census. A correction moves weight only
//! within a group, so each group keeps its total.

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use jprof_common::{
    record::{FLAG_CARRIER, SampleHeader},
    tlab::{FullTlab, UNCOUNTABLE},
};
use jprof_model::{
    Pid,
    events::{Event, Measure},
    frames::{Kind, Location, NOT_SAMPLED, StackTable, Thread},
    samples::{Batch, Sample},
};

use super::reweighting::{Correction, ObjectKind, Tally};
use crate::{bpf::Trigger, record::events::source};

#[derive(Default)]
pub struct Allocations {
    /// A group is known by its process, and by its threads' name without digits. Carriers form one
    /// group with no name, since all virtual threads share their TLABs.
    groups: IndexMap<(Pid, Option<String>), Tally, RandomState>,
    /// A thread stays in its first group, since a TLAB can outlast a name.
    group_of_thread: HashMap<Pid, usize>,
    windows: HashMap<Pid, Window>,
}

/// The samples and full TLABs that have come from one JVM since its last census and its last
/// collection.
#[derive(Default)]
pub struct Window {
    pub epoch: u64,
    /// Each TLAB has the index of its group.
    pub tlabs: Vec<(usize, FullTlab)>,
    pub samples: Vec<WindowSample>,
}

pub struct WindowSample {
    pub group: usize,
    pub kind: ObjectKind,
    pub weight: f64,
    pub outside: f64,
}

impl Allocations {
    /// Adds a sample of an object. `class` is the index of the location that names its class.
    pub fn add_sample(&mut self, thread: &Thread, class: u32, header: &SampleHeader) {
        let group = *self.group_of_thread.entry(thread.id).or_insert_with(|| {
            let name = || thread.name.replace(|it: char| it.is_ascii_digit(), "");
            let entry =
                self.groups.entry((thread.process, (header.flags & FLAG_CARRIER == 0).then(name)));
            let index = entry.index();
            entry.or_default();
            index
        });
        let kind = ObjectKind::new(class, header.object_bytes);
        let weight = header.weight as f64;
        self.groups[group].add_sample(kind, weight);
        if header.tlab_epoch != UNCOUNTABLE {
            let sample = WindowSample { group, kind, weight, outside: header.outside_bytes as f64 };
            self.window(thread.process, header.tlab_epoch).samples.push(sample);
        }
    }

    pub fn add_tlab(&mut self, process: Pid, tlab: &FullTlab) {
        if let Some(group) = self.group_of_thread.get(&Pid(tlab.thread_id)).copied() {
            self.window(process, tlab.epoch).tlabs.push((group, *tlab));
        }
    }

    fn window(&mut self, process: Pid, epoch: u64) -> &mut Window {
        let window = self.windows.entry(process).or_default();
        if window.epoch != epoch {
            *window = Window { epoch, ..Window::default() };
        }
        window
    }

    /// Removes a JVM's window, and returns it if it has any TLABs to count.
    pub fn take_window(&mut self, process: Pid) -> Option<Window> {
        self.windows.remove(&process).filter(|window| !window.tlabs.is_empty())
    }

    pub fn tally(&mut self, group: usize) -> &mut Tally {
        &mut self.groups[group]
    }

    /// Corrects the weights of the samples that stand for TLABs.
    pub fn correct(&self, batch: &mut Batch) {
        let corrections = Vec::from_iter(self.groups.values().map(Tally::correction));
        if corrections.iter().all(Option::is_none) {
            return;
        }
        let Batch { samples, table, .. } = batch;
        let is_of_heap = |event: Event| {
            source(event).instants.is_some_and(|it| it.trigger == Trigger::Allocation)
        };
        let mut added = Vec::new();
        let mut stacks = HashMap::default();
        for sample in samples.iter_mut().filter(|it| is_of_heap(it.event)) {
            let group = self.group_of_thread.get(&table.threads[sample.thread as usize].id);
            let Some(correction) = group.and_then(|it| corrections[*it].as_ref()) else { continue };
            let kind = ObjectKind::new(table.stacks[sample.stack as usize][0], sample.object_bytes);
            let weight = sample.weight as f64;
            let factor = correction.factor(kind);
            *sample = with_bytes(sample, weight * factor, sample.object_bytes);
            // The bytes that this sample gives up go to a kind that has no samples, if any.
            if let Some((kind, part)) = choose_unsampled(correction)
                && factor < 1.0
                && source(sample.event).counts_unsampled_objects
            {
                let class = kind.map(|kind| kind.class);
                let stack =
                    *stacks.entry(class).or_insert_with(|| add_unsampled_stack(table, class));
                let bytes = weight * (1.0 - factor) * part;
                added.push(Sample {
                    stack,
                    ..with_bytes(sample, bytes, kind.map_or(0, |it| it.bytes))
                });
            }
        }
        samples.extend(added);
    }
}

fn with_bytes(sample: &Sample, bytes: f64, object_bytes: u32) -> Sample {
    let Measure { count, weight, .. } = Measure::of_objects(bytes as u64, object_bytes);
    Sample { count, weight, object_bytes, ..*sample }
}

/// Chooses one of the kinds without samples at random, in proportion to its part. Returns it with
/// the sum of all their parts.
fn choose_unsampled(correction: &Correction) -> Option<(Option<ObjectKind>, f64)> {
    let all: f64 = correction.unsampled.iter().map(|(_, part)| part).sum();
    let mut left = fastrand::f64() * all;
    let chosen = correction.unsampled.iter().find(|(_, part)| {
        left -= part;
        left < 0.0
    });
    chosen.map(|(kind, _)| (*kind, all))
}

fn add_unsampled_stack(table: &mut StackTable, class: Option<u32>) -> u32 {
    table.stacks.push(class.into_iter().chain([table.locations.len() as u32]).collect());
    table.locations.push(Location::named(NOT_SAMPLED, Kind::Marker));
    table.stacks.len() as u32 - 1
}
