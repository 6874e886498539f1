//! Bytes that threads allocate in the heap.

use jprof_common::record::{Frame, FrameKind, SampleHeader};

use super::{
    Definition, Instants, JfrTypes, Measure, PprofNames, PyroscopeNames, StandardType, Tick, Unit,
    Waits, Words,
};
use crate::{
    hotspot::{AllocationPoints, Jvm},
    process::Process,
    sampler::{Probe, Sampler, Tables, Trigger},
    symbolize::WalkedStack,
};

pub static EVENT: Definition = Definition {
    name: "alloc",
    aliases: &[],
    help: "Bytes allocated. Sets two uprobes in the JVM, which go when jprof does",
    is_in_all: true,
    unit: Unit::Bytes,
    has_class_leaf: true,
    instants: Some(Instants { trigger: Trigger::Allocation, measure }),
    waits: Waits::None,
    set_up: Some(set_probes),
    words: Words {
        total: "allocated",
        leaves: "Top classes by bytes",
        why_empty: "No thread needed more memory",
        more_samples: Some(
            "There is at most one for each TLAB: record\nfor longer, or start the JVM with -XX:TLABSize=512k -XX:-ResizeTLAB.",
        ),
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

fn measure(header: &SampleHeader, _: Tick, stack: &mut WalkedStack<'_>) -> Measure {
    // The stub that called the VM says nothing of the program.
    let frames = stack.frames.iter().skip_while(|frame| frame.kind() == FrameKind::Stub);
    let class = Frame::new(FrameKind::Class, header.class_name, header.class_hash, 0);
    stack.frames = [class].into_iter().chain(frames.copied()).collect();
    Measure::of_objects(header.weight, header.object_bytes)
}

impl Measure {
    /// For `bytes` in objects like one that was seen.
    pub fn of_objects(bytes: u64, object_bytes: u32) -> Self {
        let count = bytes.checked_div(object_bytes.into()).unwrap_or(1).max(1);
        Self { count, weight: bytes, object_bytes }
    }
}

fn set_probes(
    process: &Process,
    jvm: &mut Jvm,
    sampler: &mut Sampler,
    tables: &mut Tables,
) -> anyhow::Result<Vec<Probe>> {
    let points = AllocationPoints::find(process, jvm.version)?;
    jvm.layout.allocation = points.layout;
    tables.add_jvm(process.pid(), &jvm.layout)?;
    let probe = |offset| sampler.probe(process.pid(), &points.library, offset);
    Ok(points.offsets.into_iter().map(probe).collect::<Result<_, _>>()?)
}
