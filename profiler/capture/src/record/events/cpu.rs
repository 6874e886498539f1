//! Records `cpu`: the time that threads spend running.

use jprof_model::events::Measure;

use super::{Instants, Source};
use crate::bpf::Trigger;

pub const SOURCE: Source = Source {
    instants: Some(Instants {
        trigger: Trigger::Timer,
        measure: |_, tick, _| {
            // A late tick weighs more only while the kernel drops ticks. Otherwise it is late
            // because the CPU itself stood still, which is not CPU time.
            let weight = if tick.is_throttled { tick.elapsed } else { tick.period };
            Measure { count: 1, weight, ..Measure::default() }
        },
    }),
    ..Source::NONE
};
