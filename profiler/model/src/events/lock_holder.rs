//! The time that threads wait for locks, on the stacks of the threads that held them.

use super::{Definition, JfrTypes, PprofNames, PyroscopeNames, Unit, Waits, Words};

pub static EVENT: Definition = Definition {
    name: "lock-holder",
    aliases: &["lock_holder", "lockholder"],
    help: "Time that threads wait for locks, on the stack of the thread that held the lock",
    is_in_all: true,
    unit: Unit::ThreadTime,
    has_class_leaf: true,
    is_heap_allocation: false,
    is_known_late: false,
    instants: None,
    continuous_substitute: None,
    waits: Waits::LockHolders,
    words: Words {
        total: "of waiting, on the holders of the locks",
        leaves: "Top locks by time",
        caveat: None,
        why_empty: "No thread had to wait for a lock",
        more_samples: None,
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "lock_holder_samples",
        weight: "lock_holder",
        period: "lock_holder",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "lock_holder", types: ["samples", "lock_holder"] },
    jfr: JfrTypes { own: "jprof.LockHolderSample", standard: None },
};
