//! Time that threads spend running.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "cpu",
    aliases: &[],
    help: "Time that threads spend running",
    is_in_all: true,
    unit: Unit::CpuTime,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: false,
    instants: Some(Instants::Periodic),
    continuous_substitute: None,
    waits: Waits::None,
    words: Words {
        total: "of CPU time",
        leaves: "Top by self time",
        caveat: None,
        why_empty: "No thread was running at any sample",
        more_samples: Some("Record for longer, or raise --frequency."),
        why_untracked: None,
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
