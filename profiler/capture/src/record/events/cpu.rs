//! Time that threads spend running.

use jprof_model::events::Measure;

use super::{Instants, Source};
use crate::bpf::Trigger;

pub const SOURCE: Source = Source {
    instants: Some(Instants {
        trigger: Trigger::Timer,
        measure: |_, tick, _| {
            // A tick can also be late because the CPU itself stood still, which is no CPU time.
            let weight = if tick.is_throttled { tick.elapsed } else { tick.period };
            Measure { count: 1, weight, ..Measure::default() }
        },
    }),
    other_triggers: &[],
    set_up: None,
};
