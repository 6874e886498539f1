//! Bytes that threads allocate in the heap.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "alloc",
    aliases: &[],
    help: "Bytes allocated. Sets two uprobes in the JVM, which go when jprof does",
    is_in_all: true,
    unit: Unit::Bytes,
    has_class_leaf: true,
    is_heap_allocation: true,
    is_known_late: false,
    instants: Some(Instants::Occurrences),
    continuous_substitute: None,
    waits: Waits::None,
    words: Words {
        total: "allocated",
        leaves: "Top classes by bytes",
        caveat: None,
        why_empty: "No thread needed more memory",
        more_samples: Some(
            "There is at most one for each TLAB: record for longer, or start the JVM with -XX:TLABSize=512k -XX:-ResizeTLAB.",
        ),
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "alloc_objects",
        own_count: "alloc_objects",
        weight: "alloc_space",
        period: "space",
        foreign: &["allocations"],
    },
    pyroscope: PyroscopeNames {
        profile: "memory",
        types: ["alloc_in_new_tlab_objects", "alloc_in_new_tlab_bytes"],
    },
    jfr: JfrTypes { own: "jprof.AllocationSample", standard: Some(StandardType::Allocation) },
};
