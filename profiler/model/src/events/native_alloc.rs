//! Bytes that threads get from `malloc`, its relatives and anonymous `mmap`.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "native-alloc",
    aliases: &["native_alloc", "nativemem", "malloc"],
    help: "Bytes from malloc, its relatives and anonymous mmap. Each such call costs the JVM about 3 µs more",
    is_in_all: false,
    unit: Unit::Bytes,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: false,
    instants: Some(Instants::Occurrences),
    continuous_substitute: None,
    waits: Waits::None,
    words: Words {
        total: "of native memory allocated",
        leaves: "Top functions by bytes",
        caveat: None,
        why_empty: "No thread asked for enough native memory to be sampled",
        more_samples: Some("Record for longer, or lower --alloc-interval."),
        why_untracked: None,
    },
    pprof: PprofNames {
        count: "native_alloc_objects",
        own_count: "native_alloc_objects",
        weight: "native_alloc_space",
        period: "space",
        foreign: &[],
    },
    pyroscope: PyroscopeNames {
        profile: "memory",
        types: ["native_alloc_objects", "native_alloc_bytes"],
    },
    jfr: JfrTypes { own: "jprof.NativeAllocationSample", standard: Some(StandardType::Malloc) },
};
