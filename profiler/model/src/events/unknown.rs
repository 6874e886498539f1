//! The amounts of a stored profile that does not say what it measures. jprof cannot record this.

use super::{Definition, JfrTypes, PprofNames, PyroscopeNames, Unit, Waits, Words};

pub static EVENT: Definition = Definition {
    name: "unknown",
    aliases: &[],
    help: "Amounts from a file that does not say what it measures",
    is_in_all: false,
    unit: Unit::Count,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: false,
    instants: None,
    continuous_substitute: None,
    waits: Waits::None,
    words: Words {
        total: "samples, or amounts in another unit",
        leaves: "Top by self count",
        caveat: None,
        why_empty: "The file has no stacks",
        more_samples: None,
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "unknown_samples",
        own_count: "unknown_samples",
        weight: "unknown",
        period: "unknown",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "unknown", types: ["unknown_samples", "unknown"] },
    jfr: JfrTypes { own: "jprof.UnknownSample", standard: None },
};
