//! Records `perf:NAME`: any of the kernel's perf events.

use jprof_model::events::Measure;

use super::{Instants, Source};
use crate::bpf::Trigger;

/// Returns the source of a perf event. `name` is spelt as `perf list` does, such as `page-faults`.
pub fn source(name: &'static str) -> Source {
    let instants = Instants {
        trigger: Trigger::Perf(name),
        measure: |header, _, _| Measure { count: 1, weight: header.weight, ..Measure::default() },
    };
    Source { instants: Some(instants), ..Source::NONE }
}
