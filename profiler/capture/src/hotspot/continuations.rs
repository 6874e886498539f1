//! Where a JVM keeps the frames of its virtual threads. It exports next to nothing about them.

use std::iter::successors;

use jprof_common::{
    arch::{NATIVE, Processor},
    code_cache::blob_containing,
    layout::{AddressRange, ContinuationLayout},
    memory::{Memory, slot},
};

use super::{
    Jvm,
    java_fields::{declared_fields, well_known_class},
    vm_structs::VmStructs,
};

/// The size of a `ContinuationEntry` in the JDKs that do not export it.
const ENTRY_BYTES: u32 = 64;
/// The stubs for continuations are generated early, so few blocks come before them.
const MAX_BLOCKS: usize = 4096;
const MAX_WELL_KNOWN_CLASSES: i32 = 256;

/// Returns `None` for a JVM without virtual threads.
pub fn layout(jvm: &Jvm, structs: &VmStructs) -> Option<ContinuationLayout> {
    let virtual_thread = structs.offset(&["JavaThread::_vthread"]).ok()?;
    let stubs = stubs(jvm)?;
    let code = jvm.memory.bytes(stubs.start, stubs.length)?;
    // The return barrier begins by going to the thread's innermost entry. No stub before it does.
    let mut places = code.array_windows().enumerate();
    let (barrier, thread_entry) =
        places.find_map(|(at, code)| Some((at, sp_from_thread(*code)?)))?;
    let entry_bytes = structs.size(&["ContinuationEntry"]).unwrap_or(ENTRY_BYTES);
    Some(ContinuationLayout {
        stubs,
        return_barrier: stubs.start.wrapping_add(barrier as u64),
        thread_entry,
        entry_bytes: entry_bytes.next_multiple_of(16),
        virtual_thread,
        // Without the fields of chunks, a walk marks a gap and goes on through the carrier.
        ..chunk_fields(jvm, structs).unwrap_or_default()
    })
}

/// If `code` loads sp from a field of the thread, returns that field's offset.
fn sp_from_thread(code: [u8; 8]) -> Option<u32> {
    let code = u64::from_le_bytes(code);
    match NATIVE.processor {
        // mov rsp, [r15 + …]
        Processor::X86_64 => (code & 0xff_ffff == 0xa7_8b49).then_some((code >> 24) as u32),
        // ldr x8, [x28, …]; mov sp, x8
        Processor::Aarch64 => {
            (code & !0x3f_fc00 == 0x9100_011f_f940_0388).then_some((code as u32 >> 10 & 0xfff) * 8)
        }
    }
}

fn stubs(jvm: &Jvm) -> Option<AddressRange> {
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
        is_wanted.then_some(AddressRange { start: code.start, length: code.end - code.start })
    })
}

/// Finds a class by name among the well-known classes, which the VM itself needs.
pub fn well_known(jvm: &Jvm, structs: &VmStructs, name: &str) -> Option<u64> {
    let (memory, methods) = (&jvm.memory.cached(), &jvm.methods);
    // Only some entries of this array are exported, but `Object` is its first.
    let classes = well_known_class(structs, "Object").ok()?;
    let mut all = (0..MAX_WELL_KNOWN_CLASSES).filter_map(|it| memory.get(slot(classes, it)));
    all.find(|class| methods.class_name(memory, *class).as_deref() == Some(name))
}

fn chunk_fields(jvm: &Jvm, structs: &VmStructs) -> Option<ContinuationLayout> {
    let Jvm { memory, methods, .. } = jvm;
    let class = |name| well_known(jvm, structs, name);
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
        // The frames follow the chunk's fields. The layout helper is the size of an instance, with
        // flags in its lowest bits.
        chunk_stack: memory.field::<u32>(chunk_class, layout_helper)? & !7,
        ..ContinuationLayout::default()
    })
}
