//! Records `wall`: all of each thread's time. The timer gives the running time, and waits give the
//! rest. Slow responses give the time that a request spends on no thread.

use jprof_model::events::Measure;

use super::{Instants, Source};
use crate::bpf::Trigger;

pub const SOURCE: Source = Source {
    instants: Some(Instants {
        trigger: Trigger::Timer,
        measure: |_, tick, _| Measure { count: 1, weight: tick.elapsed, ..Measure::default() },
    }),
    other_triggers: &[Trigger::Response],
    ..Source::NONE
};
