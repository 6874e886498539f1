//! Records `alloc`: the bytes that threads allocate in the heap.

use jprof_common::{
    probe::Role,
    record::{Frame, FrameKind, SampleHeader},
};
use jprof_model::events::Measure;

use super::{Installer, Instants, Source, Tick};
use crate::{
    bpf::Trigger,
    hotspot::{InlineAllocation, JvmFunctions, TLAB_FUNCTIONS},
    unwind::symbolize::WalkedStack,
};

pub const SOURCE: Source = Source {
    instants: Some(Instants { trigger: Trigger::Allocation, measure }),
    set_up: Some(|installer| set_probes(installer).map(|()| None)),
    counts_unsampled_objects: true,
    ..Source::NONE
};

/// Weighs an allocation, and makes the object's class the leaf of its stack.
pub fn measure(header: &SampleHeader, _: Tick, stack: &mut WalkedStack<'_>) -> Measure {
    // The stub that called the VM says nothing of the program.
    let frames = stack.frames.iter().skip_while(|frame| frame.kind() == FrameKind::Stub);
    let class = Frame::new(FrameKind::Class, header.class_name, header.class_hash, 0);
    stack.frames = [class].into_iter().chain(frames.copied()).collect();
    Measure::of_objects(header.weight, header.object_bytes)
}

/// Probes the functions that the JVM calls for a new TLAB, and for an object outside any TLAB.
pub fn set_probes(installer: &mut Installer<'_>) -> anyhow::Result<()> {
    let JvmFunctions { library, region, found: [new_tlab, outside] } =
        JvmFunctions::find(installer.process, installer.jvm.version, TLAB_FUNCTIONS)?;
    installer.jvm.layout.allocation.has_object_argument = new_tlab.1.contains("HeapWord").into();
    installer.probe(&library, &region, new_tlab.0, Role::NEW_TLAB)?;
    installer.probe(&library, &region, outside.0, Role::OUTSIDE_TLAB)?;
    watch_eden(installer)
}

/// Covers the memory that generated code takes from eden without calling the VM, by a watchpoint on
/// eden's top. Where that is not possible, adds a note on what is missed.
fn watch_eden(installer: &mut Installer<'_>) -> anyhow::Result<()> {
    let pid = installer.process.pid();
    let layout = &mut installer.jvm.layout;
    let note = |why: &str, flag: &str| {
        format!("the allocations of process {pid} lack {why}; start it with {flag}")
    };
    let failure = match installer.jvm.inline_allocation {
        InlineAllocation::None => return Ok(()),
        // Another event has set the watchpoints already.
        InlineAllocation::Refills(_) if layout.allocation.eden_top != 0 => return Ok(()),
        InlineAllocation::Objects => {
            let why = "nearly all objects, since it has no TLABs";
            installer.notes.push(note(why, "-XX:+UseTLAB"));
            return Ok(());
        }
        InlineAllocation::Refills(None) => "jprof cannot find its eden".to_owned(),
        InlineAllocation::Refills(Some(top)) => {
            layout.allocation.eden_top = top;
            installer.tables.add_jvm(pid, layout)?;
            match installer.sampler.watch_eden(pid, top) {
                Ok(Some(probe)) => {
                    installer.probes.push(probe);
                    return Ok(());
                }
                Ok(None) => "jprof has no watchpoints on this processor".to_owned(),
                Err(error) => error.to_string(),
            }
        }
    };
    let why = format!("those of C1's code, since {failure}");
    installer.notes.push(note(&why, "-XX:-FastTLABRefill"));
    Ok(())
}
