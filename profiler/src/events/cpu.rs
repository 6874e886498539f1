//! Time that threads spend running.

use super::{
    Definition, Instants, JfrTypes, Measure, PprofNames, PyroscopeNames, StandardType, Unit, Waits,
    Words,
};
use crate::sampler::Trigger;

pub static EVENT: Definition = Definition {
    name: "cpu",
    aliases: &[],
    help: "Time that threads spend running",
    is_in_all: true,
    unit: Unit::CpuTime,
    has_class_leaf: false,
    instants: Some(Instants {
        trigger: Trigger::Timer,
        measure: |_, tick, _| {
            // A tick can also be late because the CPU itself stood still, which is no CPU time.
            let weight = if tick.is_throttled { tick.elapsed } else { tick.period };
            Measure { count: 1, weight, ..Measure::default() }
        },
    }),
    waits: Waits::None,
    other_triggers: &[],
    set_up: None,
    words: Words {
        total: "of CPU time",
        leaves: "Top by self time",
        caveat: None,
        why_empty: "No thread was running at any sample",
        more_samples: Some("Record for longer, or raise --frequency."),
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "cpu_samples",
        weight: "cpu",
        period: "cpu",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "process_cpu", types: ["samples", "cpu"] },
    jfr: JfrTypes { own: "jprof.CpuSample", standard: Some(StandardType::Execution) },
};
