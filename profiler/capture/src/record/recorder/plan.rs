//! The settings of a recording, and what they require of the kernel.

use std::collections::BTreeSet;

use jprof_model::events::Event;

use super::notices::Notices;
use crate::{
    bpf::{Effort, SamplerOptions, Trigger},
    hotspot::context::Wanted,
    record::events::{interest, triggers},
};

pub struct Plan {
    pub events: BTreeSet<Event>,
    /// The members of `events` that are left out, with a notice, where they cannot be recorded.
    pub optional: BTreeSet<Event>,
    pub effort: Effort,
    /// The timer's ticks in a second, on each CPU.
    pub frequency: u32,
    /// The bytes allocated between two samples of memory. `None` gives each event its default.
    pub interval: Option<u32>,
    /// Whether each sample is stored as it comes, rather than only totals at the end.
    pub is_stored: bool,
    /// Whether rounds are short although they are not stored, since their requests are explained.
    pub is_explained: bool,
    /// A service's batch ends early if it has a request that is slower than this many nanoseconds.
    pub ends_early_after: Option<u64>,
    /// The parts of each thread's context that samples are labelled with.
    pub context: Wanted,
    /// How many JVMs will be added, if that is known. The kernel's maps are sized by it.
    pub jvms: Option<u32>,
}

impl Plan {
    /// Removes the optional events whose triggers this kernel lacks.
    pub(super) fn drop_unsupported_events(&mut self, notices: &mut Notices) {
        for event in &self.optional {
            if let Err(error) = triggers(*event).try_for_each(Trigger::check) {
                notices.add(format!("{} is left out: {error}", event.name));
                self.events.remove(event);
            }
        }
    }

    pub(super) fn sampler_options(&self) -> SamplerOptions {
        let events = self.events.iter().copied();
        SamplerOptions {
            triggers: events.clone().flat_map(triggers).collect(),
            interest: events.filter_map(interest).max().unwrap_or_default(),
            effort: self.effort,
            frequency: self.frequency,
            interval: self.interval,
            jvms: self.jvms,
        }
    }
}
