//! Some samples count only once their fate is known: whether the object survives, or the block is
//! freed. This passes one JVM's samples of that kind to their events' trackers, and adds the
//! samples that turn out to count to the round.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashSet;
use jprof_common::{
    probe::MemoryStatusRecord,
    record::{Frame, SampleHeader},
};
use jprof_model::events::{Event, Measure};

use crate::{
    record::{
        events::{PendingSample, Tracker, Verdicts},
        kernel::KernelMaps,
        recorder::{round::Output, stacks::JvmReader},
    },
    unwind::symbolize::WalkedStack,
};

/// Stacks that no pending sample uses are dropped once the number of stacks has doubled and grown
/// by this many more.
const STACKS_BETWEEN_SWEEPS: usize = 4096;

#[derive(Default)]
pub struct Trackers {
    all: Vec<(Event, Box<dyn Tracker>)>,
    /// The frames of the pending samples, each distinct stack once.
    stacks: HashSet<Arc<[Frame]>>,
    stacks_after_sweep: usize,
}

impl Trackers {
    pub fn add(&mut self, event: Event, tracker: Box<dyn Tracker>) {
        self.all.push((event, tracker));
    }

    pub fn has(&self, event: Event) -> bool {
        self.all.iter().any(|(tracked, _)| *tracked == event)
    }

    /// Gives a sample to the tracker of its event. The sample's frames must have been named once,
    /// so that their names are cached even if their code is freed before the verdict.
    pub fn hold(
        &mut self,
        event: Event,
        header: &SampleHeader,
        stack: WalkedStack<'_>,
        measure: Measure,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        let frames = self.intern(&stack.frames);
        let stack = WalkedStack { frames: Cow::default(), ..stack }.into_owned();
        let mut verdicts = Verdicts::default();
        if let Some((_, tracker)) = self.all.iter_mut().find(|(tracked, _)| *tracked == event) {
            tracker.hold(header, PendingSample { stack, frames, measure }, &mut verdicts);
        }
        add_verdicts(event, verdicts, reader, output);
    }

    pub fn take_status(
        &mut self,
        status: &MemoryStatusRecord,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        for (event, tracker) in &mut self.all {
            let mut verdicts = Verdicts::default();
            tracker.take_status(status, &mut verdicts);
            add_verdicts(*event, verdicts, reader, output);
        }
    }

    pub fn prune(&mut self, maps: &mut dyn KernelMaps) {
        for (_, tracker) in &mut self.all {
            tracker.prune(maps);
        }
    }

    pub fn finish(
        self,
        maps: &mut dyn KernelMaps,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        for (event, tracker) in self.all {
            let mut verdicts = Verdicts::default();
            tracker.finish(maps, &mut verdicts);
            add_verdicts(event, verdicts, reader, output);
        }
    }

    fn intern(&mut self, frames: &[Frame]) -> Arc<[Frame]> {
        if self.stacks.len() > 2 * self.stacks_after_sweep + STACKS_BETWEEN_SWEEPS {
            self.stacks.retain(|frames| Arc::strong_count(frames) > 1);
            self.stacks_after_sweep = self.stacks.len();
        }
        let frames = self.stacks.get(frames).cloned().unwrap_or_else(|| frames.into());
        self.stacks.insert(frames.clone());
        frames
    }
}

/// Adds the samples that count to the round. Each keeps the time of its allocation, which can lie
/// before the round.
fn add_verdicts(event: Event, verdicts: Verdicts, reader: &mut JvmReader, output: &mut Output<'_>) {
    if verdicts.untracked != 0 {
        output.batch().quality(event).untracked += verdicts.untracked;
    }
    for PendingSample { stack, frames, measure } in verdicts.kept {
        let stack = WalkedStack { frames: Cow::from(&*frames), ..stack };
        let batch = output.batch();
        let named = reader.name_stack(&stack, batch);
        batch.add(event, named, stack.time, measure);
    }
}
