//! Time that threads wait for locks.

use super::{Definition, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words};

pub static EVENT: Definition = Definition {
    name: "lock",
    aliases: &["locks"],
    help: "Time that threads wait for monitors and java.util.concurrent locks",
    is_in_all: true,
    unit: Unit::ThreadTime,
    has_class_leaf: true,
    is_heap_allocation: false,
    is_known_late: false,
    instants: None,
    continuous_substitute: None,
    waits: Waits::Locks,
    words: Words {
        total: "of waiting for locks",
        leaves: "Top locks by time",
        caveat: None,
        why_empty: "No thread had to wait for a lock",
        more_samples: None,
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "lock_samples",
        weight: "lock",
        period: "lock",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "mutex", types: ["contentions", "delay"] },
    jfr: JfrTypes { own: "jprof.LockSample", standard: Some(StandardType::Lock) },
};
