//! Bytes of native memory that are not freed by the end of the recording.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "native-leak",
    aliases: &["native_leak"],
    help: "Bytes from malloc, its relatives and anonymous mmap that are not freed by the end. Each allocation costs the JVM about 3 µs more, and each free about 1.5 µs",
    is_in_all: false,
    unit: Unit::Bytes,
    has_class_leaf: false,
    is_heap_allocation: false,
    is_known_late: true,
    instants: Some(Instants::Occurrences),
    continuous_substitute: Some("native-alloc"),
    waits: Waits::None,
    words: Words {
        total: "of native memory not freed",
        leaves: "Top functions by bytes",
        caveat: Some(
            "Memory that is still in use, or that waits for a collection to clean it up, counts too.",
        ),
        why_empty: "All native memory that was sampled has been freed",
        more_samples: Some("Record for longer, or lower --alloc-interval."),
        why_untracked: Some("the table of blocks was full. Raise --alloc-interval"),
    },
    pprof: PprofNames {
        count: "native_leak_objects",
        own_count: "native_leak_objects",
        weight: "native_leak_space",
        period: "space",
        foreign: &[],
    },
    pyroscope: PyroscopeNames {
        profile: "memory",
        types: ["native_leak_objects", "native_leak_bytes"],
    },
    jfr: JfrTypes { own: "jprof.NativeLeakSample", standard: Some(StandardType::Malloc) },
};
