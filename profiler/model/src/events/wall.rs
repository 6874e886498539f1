//! Wall-clock time: all of each thread's time, whether it runs or waits.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "wall",
    aliases: &[],
    help: "All of each thread's time: running, blocked, and waiting for a CPU",
    is_in_all: true,
    unit: Unit::ThreadTime,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: false,
    instants: Some(Instants::Periodic),
    continuous_substitute: None,
    waits: Waits::All,
    words: Words {
        total: "of wall-clock time over all threads",
        leaves: "Top by self time",
        caveat: None,
        why_empty: "No thread was running at any sample",
        more_samples: None,
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "samples",
        own_count: "wall_samples",
        weight: "wall",
        period: "wall",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "wall", types: ["samples", "wall"] },
    jfr: JfrTypes { own: "jprof.WallSample", standard: Some(StandardType::WallClock) },
};
