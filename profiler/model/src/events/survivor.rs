//! Allocated bytes that outlive young collections.

use super::{
    Definition, Instants, JfrTypes, PprofNames, PyroscopeNames, StandardType, Unit, Waits, Words,
};

pub static EVENT: Definition = Definition {
    name: "survivor",
    aliases: &["survivors"],
    help: "Bytes allocated that outlive young collections, under G1, Parallel or Serial. This is survival, not reachability",
    is_in_all: false,
    unit: Unit::Bytes,
    has_class_leaf: true,
    is_heap_allocation: false,
    is_known_late: true,
    instants: Some(Instants::Occurrences),
    continuous_substitute: None,
    waits: Waits::None,
    words: Words {
        total: "outlived young collections",
        leaves: "Top classes by bytes",
        caveat: Some(
            "This is survival, not reachability: what dies in the old generation still counts.",
        ),
        why_empty: "No sampled object outlived two young collections, or reached the old generation",
        more_samples: Some("Record for longer, or lower --alloc-interval."),
        why_untracked: Some(
            "it met a full collection or a failed evacuation, was born old or locked, or found the table full",
        ),
    },
    pprof: PprofNames {
        count: "survivor_objects",
        own_count: "survivor_objects",
        weight: "survivor_space",
        period: "space",
        foreign: &[],
    },
    pyroscope: PyroscopeNames { profile: "memory", types: ["survivor_objects", "survivor_bytes"] },
    jfr: JfrTypes { own: "jprof.SurvivorSample", standard: Some(StandardType::LiveObject) },
};
