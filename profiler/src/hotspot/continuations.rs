//! Where a JVM keeps the frames of its virtual threads. It exports next to nothing about them.

use std::iter::successors;

use jprof_common::{
    code_cache::blob_containing,
    layout::{ContinuationLayout, Span},
    memory::{Memory, slot},
};

use super::{
    Jvm,
    java_fields::{declared_fields, well_known_class},
    vm_structs::VmStructs,
};

/// `mov rsp, [r15 + …]`. The return barrier begins by going to the thread's innermost entry, and
/// no stub before it does so.
const GO_TO_ENTRY: [u8; 3] = [0x49, 0x8b, 0xa7];
/// In JDKs that do not export its size.
const ENTRY_BYTES: u32 = 64;
/// These stubs are generated early, so few blocks come before them.
const MAX_BLOCKS: usize = 4096;
const MAX_WELL_KNOWN_CLASSES: i32 = 256;

/// `None` in a JVM without virtual threads.
pub fn layout(jvm: &Jvm, structs: &VmStructs) -> Option<ContinuationLayout> {
    let virtual_thread = structs.offset(&["JavaThread::_vthread"]).ok()?;
    let stubs = stubs(jvm)?;
    let code = jvm.memory.bytes(stubs.start, stubs.length)?;
    let barrier = code.windows(GO_TO_ENTRY.len()).position(|bytes| bytes == GO_TO_ENTRY)?;
    let entry_bytes = structs.size(&["ContinuationEntry"]).unwrap_or(ENTRY_BYTES);
    Some(ContinuationLayout {
        stubs,
        return_barrier: stubs.start.wrapping_add(barrier as u64),
        thread_entry: u32::from_le_bytes(*code.get(barrier + GO_TO_ENTRY.len()..)?.first_chunk()?),
        entry_bytes: entry_bytes.next_multiple_of(16),
        virtual_thread,
        // Without these, walks mark a gap and go on through the carrier.
        ..chunk_fields(jvm, structs).unwrap_or_default()
    })
}

fn stubs(jvm: &Jvm) -> Option<Span> {
    let Jvm { memory, layout, .. } = jvm;
    let heap = layout.heaps.iter().find(|heap| heap.memory.contains(layout.interpreter.start))?;
    let blob_in = |block: u64| {
        blob_containing(memory, layout, block.wrapping_add(layout.blob.block_header_size.into()))
    };
    let next_block = |block: &u64| {
        let bytes = blob_in(*block).map_or(0, |blob| blob.size);
        let bytes = u64::from(bytes) + u64::from(layout.blob.block_header_size);
        block.checked_add(bytes.next_multiple_of(1 << layout.blob.segment_shift))
    };
    successors(Some(heap.memory.start), next_block).take(MAX_BLOCKS).find_map(|block| {
        let header = jvm.blobs.header(memory, &blob_in(block)?)?;
        let code = header.code()?;
        let is_wanted = header.name(memory)?.starts_with("StubRoutines (continuation");
        is_wanted.then_some(Span { start: code.start, length: code.end - code.start })
    })
}

fn chunk_fields(jvm: &Jvm, structs: &VmStructs) -> Option<ContinuationLayout> {
    let Jvm { memory, methods, .. } = jvm;
    // Only some entries of this array are exported, but `Object` is its first.
    let classes = well_known_class(structs, "Object").ok()?;
    let class = |name: &str| {
        let mut all = (0..MAX_WELL_KNOWN_CLASSES).filter_map(|it| memory.get(slot(classes, it)));
        all.find(|class| methods.class_name(memory, *class).as_deref() == Some(name))
    };
    let chunk_class = class("jdk/internal/vm/StackChunk")?;
    let continuation =
        declared_fields(memory, structs, methods, class("jdk/internal/vm/Continuation")?).ok()?;
    let chunk = declared_fields(memory, structs, methods, chunk_class).ok()?;
    let (chunk_bottom, chunk_size) = match chunk.offset("bottom") {
        Some(bottom) => (bottom, 0),
        None => (chunk.offset("argsize")?, chunk.offset("size")?),
    };
    let layout_helper = structs.offset(&["Klass::_layout_helper"]).ok()?;
    Some(ContinuationLayout {
        tail: continuation.offset("tail")?,
        target: continuation.offset("target")?,
        chunk_owner: chunk.offset("cont")?,
        chunk_parent: chunk.offset("parent")?,
        chunk_sp: chunk.offset("sp")?,
        chunk_bottom,
        chunk_size,
        // The size of an instance, with flags in its lowest bits.
        chunk_stack: memory.field::<u32>(chunk_class, layout_helper)? & !7,
        ..ContinuationLayout::default()
    })
}
