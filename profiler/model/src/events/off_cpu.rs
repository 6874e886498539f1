//! Time that threads spend blocked.

use super::{Definition, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words};

pub static EVENT: Definition = Definition {
    name: "off-cpu",
    aliases: &["offcpu", "off_cpu"],
    help: "Time that threads spend blocked",
    // `--event all` leaves this event out, because `wall` already has every one of its samples.
    is_in_all: false,
    unit: Unit::ThreadTime,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: false,
    instants: None,
    continuous_substitute: None,
    waits: Waits::Blocked,
    words: Words {
        total: "blocked over all threads",
        leaves: "Top by self time",
        caveat: None,
        why_empty: "No thread was blocked",
        more_samples: None,
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "off_cpu_samples",
        weight: "off_cpu",
        period: "off_cpu",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "off_cpu", types: ["samples", "off_cpu"] },
    jfr: JfrTypes { own: "jprof.OffCpuSample", standard: Some(StandardType::WallClock) },
};
