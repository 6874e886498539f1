//! Holds the samples of one JVM whose fate is open, and adds those that turn out to count.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashSet;
use jprof_common::{
    probe::FateRecord,
    record::{Frame, SampleHeader},
};
use jprof_model::events::{Event, Measure};

use super::{Shared, profiled::Profiled};
use crate::{
    record::events::{Held, Tracker, Verdicts},
    unwind::symbolize::WalkedStack,
};

/// Stacks that no sample has any more are dropped once there are so many more.
const STACKS_BETWEEN_SWEEPS: usize = 4096;

#[derive(Default)]
pub struct Trackers {
    pub all: Vec<(Event, Box<dyn Tracker>)>,
    stacks: HashSet<Arc<[Frame]>>,
    stacks_after_sweep: usize,
}

impl Trackers {
    pub fn has(&self, event: Event) -> bool {
        self.all.iter().any(|(tracked, _)| *tracked == event)
    }

    fn share(&mut self, frames: &[Frame]) -> Arc<[Frame]> {
        if self.stacks.len() > 2 * self.stacks_after_sweep + STACKS_BETWEEN_SWEEPS {
            self.stacks.retain(|frames| Arc::strong_count(frames) > 1);
            self.stacks_after_sweep = self.stacks.len();
        }
        let frames = self.stacks.get(frames).cloned().unwrap_or_else(|| frames.into());
        self.stacks.insert(frames.clone());
        frames
    }
}

impl Profiled {
    /// Its frames must have been named once, so that their names outlast their code.
    pub fn hold(
        &mut self,
        event: Event,
        header: &SampleHeader,
        stack: WalkedStack<'_>,
        measure: Measure,
        shared: &mut Shared,
    ) {
        let frames = self.trackers.share(&stack.frames);
        let stack = WalkedStack { frames: Cow::default(), ..stack }.into_owned();
        let mut verdicts = Verdicts::default();
        if let Some((_, tracker)) = self.trackers.all.iter_mut().find(|it| it.0 == event) {
            tracker.hold(header, Held { stack, frames, measure }, &mut verdicts);
        }
        self.add_verdicts(event, verdicts, shared);
    }

    pub fn take_fate(&mut self, record: &FateRecord, shared: &mut Shared) {
        for index in 0..self.trackers.all.len() {
            let ((event, tracker), mut verdicts) =
                (&mut self.trackers.all[index], Verdicts::default());
            tracker.learn(record, &mut verdicts);
            let event = *event;
            self.add_verdicts(event, verdicts, shared);
        }
    }

    pub fn finish_tracking(&mut self, shared: &mut Shared) {
        for (event, tracker) in std::mem::take(&mut self.trackers).all {
            let mut verdicts = Verdicts::default();
            tracker.finish(&mut shared.tables, &mut verdicts);
            self.add_verdicts(event, verdicts, shared);
            self.set_up.retain(|it| *it != event);
        }
    }

    /// A sample keeps the time of its allocation, which can lie before its round.
    fn add_verdicts(
        &mut self,
        event: Event,
        Verdicts { kept, untracked }: Verdicts,
        shared: &mut Shared,
    ) {
        if untracked != 0 {
            shared.round.builder(&self.labels).quality(event).untracked += untracked;
        }
        for Held { stack, frames, measure } in kept {
            let stack = WalkedStack { frames: Cow::from(&*frames), ..stack };
            let named = self.name(&stack, shared);
            shared.round.builder(&self.labels).add(event, named, stack.time, measure);
        }
    }
}
