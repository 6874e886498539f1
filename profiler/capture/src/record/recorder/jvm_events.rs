//! What the events have installed in one JVM, and how one record becomes a sample of each.

use jprof_common::record::SampleHeader;
use jprof_model::events::Event;

use super::{memory::Trackers, round::Output, stacks::JvmReader};
use crate::{
    bpf::{Probe, Sampler, Tables},
    record::{
        events::{Installer, SetUp, Tick, Tracker, source},
        kernel::KernelMaps,
    },
    unwind::symbolize::WalkedStack,
};

#[derive(Default)]
pub struct JvmEvents {
    probes: Vec<Probe>,
    /// The events that need setting up in a JVM, and have been set up in this one.
    installed: Vec<Event>,
    pub trackers: Trackers,
    /// What the events cannot see in this JVM, each with the fix.
    notes: Vec<String>,
}

impl JvmEvents {
    /// Runs an event's set-up. If that fails, the probes that it has set are removed again.
    pub fn install(
        &mut self,
        event: Event,
        set_up: SetUp,
        reader: &mut JvmReader,
        sampler: &mut Sampler,
        tables: &mut Tables,
    ) -> anyhow::Result<()> {
        let jvm = &mut reader.code.jvm;
        let earlier_probes = self.probes.len();
        let earlier_roles = jvm.layout.probes;
        let result = set_up(&mut Installer {
            process: &reader.process,
            jvm,
            sampler,
            tables,
            probes: &mut self.probes,
            notes: &mut self.notes,
        });
        if result.is_err() {
            self.probes.truncate(earlier_probes);
            jvm.layout.probes = earlier_roles;
        }
        result.map(|tracker| self.enable(event, tracker))
    }

    /// Starts taking samples for an event whose set-up has succeeded.
    pub fn enable(&mut self, event: Event, tracker: Option<Box<dyn Tracker>>) {
        self.installed.push(event);
        if let Some(tracker) = tracker {
            self.trackers.add(event, tracker);
        }
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    pub fn remove_probes(&mut self) {
        self.probes.clear();
    }

    /// Gives a sample to every event whose trigger produced this record.
    pub fn take_sample(
        &mut self,
        header: &SampleHeader,
        stack: &WalkedStack<'_>,
        tick: Tick,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        for &event in output.events {
            let source = source(event);
            let Some(instants) = source.instants else { continue };
            // The probes of another event can send records for one that this JVM cannot give.
            if instants.trigger.code() != Some(header.event)
                || (source.set_up.is_some() && !self.installed.contains(&event))
            {
                continue;
            }
            let mut stack = stack.borrowed();
            let measure = (instants.measure)(header, tick, &mut stack);
            let batch = output.batch();
            let named = reader.name_stack(&stack, batch);
            if !named.is_lost {
                named.count_in(batch.quality(event));
            }
            if self.trackers.has(event) {
                self.trackers.hold(event, header, stack, measure, reader, output);
            } else {
                batch.add(event, named, header.time, measure);
            }
        }
    }

    /// Decides on all pending samples. The tracked events take no samples after this.
    pub fn finish_tracking(
        &mut self,
        maps: &mut dyn KernelMaps,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        let trackers = std::mem::take(&mut self.trackers);
        self.installed.retain(|event| !trackers.has(*event));
        trackers.finish(maps, reader, output);
    }
}
