//! All of each thread's time.

use jprof_model::events::Measure;

use super::{Instants, Source};
use crate::bpf::Trigger;

pub const SOURCE: Source = Source {
    instants: Some(Instants {
        trigger: Trigger::Timer,
        measure: |_, tick, _| Measure { count: 1, weight: tick.elapsed, ..Measure::default() },
    }),
    other_triggers: &[],
    set_up: None,
};
