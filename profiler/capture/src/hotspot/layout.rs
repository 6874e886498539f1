//! Resolves the differences between JDKs into the one layout that the unwinder takes.

use jprof_common::{
    arch::NATIVE,
    code_cache::BLOCK_BYTES,
    layout::{
        AddressRange, BlobLayout, CodeHeap, JvmLayout, MAX_CODE_HEAPS, MethodLayout, ThreadLayout,
    },
    memory::{Memory, slot},
    method::CONST_METHOD_BYTES,
};

use super::{LayoutError, vm_structs::VmStructs};
use crate::target::process::Remote;

const DEOPT_HANDLERS: [&[&str]; 2] = [
    &[
        "nmethod::_deopt_handler_entry_offset",
        "nmethod::_deopt_handler_offset",
        "CompiledMethod::_deopt_handler_begin",
        "nmethod::_deoptimize_offset",
    ],
    &[
        "nmethod::_deopt_mh_handler_offset",
        "CompiledMethod::_deopt_mh_handler_begin",
        "nmethod::_deoptimize_mh_offset",
    ],
];

/// Returns the names of the fields for the usual deoptimization handler, and for the handler of
/// method-handle calls. JDK 26 merged the two.
pub fn deopt_handlers(structs: &VmStructs) -> Result<[&'static str; 2], LayoutError> {
    let [usual, other] =
        DEOPT_HANDLERS.map(|names| names.iter().copied().find(|it| structs.has(it)));
    let usual = usual.ok_or_else(|| LayoutError::Missing(DEOPT_HANDLERS[0][0].into()))?;
    Ok([usual, other.unwrap_or(usual)])
}

pub fn version(memory: &Remote, structs: &VmStructs) -> Result<u32, LayoutError> {
    // JDK 8 gives HotSpot's own version, 25, as its major version.
    let version = match structs.address(&["JDK_Version::_current"]) {
        Ok(address) => memory.get::<u8>(address).map(u32::from),
        Err(_) => memory.get(structs.address(&["Abstract_VM_Version::_vm_major_version"])?),
    };
    version.filter(|version| *version != 0).ok_or(LayoutError::NotReady("version"))
}

/// Reads the layout, except for the id, the thread-local slot and the Java heap, which need running
/// threads.
pub fn read(memory: &Remote, structs: &VmStructs, version: u32) -> Result<JvmLayout, LayoutError> {
    let (found, segment_shift) = code_heaps(memory, structs)?;
    let (Some(first), Some(last)) = (found.first(), found.last()) else {
        return Err(LayoutError::NotReady("code cache"));
    };
    let start = first.memory.start;
    let unused =
        CodeHeap { memory: AddressRange { start: i64::MAX as u64, length: 0 }, segment_map: 0 };
    Ok(JvmLayout {
        // JDK 9 put the class's mirror in the frame.
        bytecode_pointer_slot: if version <= 8 { -7 } else { NATIVE.bytecode_pointer_slot },
        interpreter: interpreter(memory, structs)?,
        call_stub_return: structs.pointer(
            memory,
            &["StubRoutines::_call_stub_return_address"],
            "stubs",
        )?,
        code_cache: AddressRange { start, length: last.memory.end().saturating_sub(start) },
        heaps: std::array::from_fn(|index| found.get(index).copied().unwrap_or(unused)),
        blob: blob(structs, segment_shift)?,
        method: method(structs)?,
        thread: thread(structs)?,
        ..JvmLayout::default()
    })
}

pub fn heap_addresses(memory: &Remote, structs: &VmStructs) -> Result<Vec<u64>, LayoutError> {
    let root = structs.pointer(memory, &["CodeCache::_heaps", "CodeCache::_heap"], "code cache")?;
    if !structs.has("CodeCache::_heaps") {
        return Ok(vec![root]);
    }
    let length = structs.offset(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
    let data = memory.field(root, structs.offset(&["GrowableArray<int>::_data"])?);
    let length =
        memory.field::<i32>(root, length).filter(|length| *length <= MAX_CODE_HEAPS as i32);
    let pointers =
        length.and_then(|length| (0..length).map(|index| memory.get(slot(data?, index))).collect());
    pointers.ok_or(LayoutError::Implausible("code cache"))
}

/// Returns the code heaps in order of address, and the logarithm of their segment size.
fn code_heaps(memory: &Remote, structs: &VmStructs) -> Result<(Vec<CodeHeap>, u32), LayoutError> {
    let unreadable = || LayoutError::Implausible("code cache");
    let addresses = heap_addresses(memory, structs)?;
    let (code, map) =
        (structs.offset(&["CodeHeap::_memory"])?, structs.offset(&["CodeHeap::_segmap"])?);
    let low = structs.offset(&["VirtualSpace::_low_boundary"])?;
    let high = structs.offset(&["VirtualSpace::_high_boundary"])?;
    let shift = structs.offset(&["CodeHeap::_log2_segment_size"])?;
    let read_heap = |heap: &u64| {
        let start = memory.field(*heap, code + low)?;
        let length = memory.field::<u64>(*heap, code + high)?.checked_sub(start)?;
        Some(CodeHeap {
            memory: AddressRange { start, length },
            segment_map: memory.field(*heap, map + low)?,
        })
    };
    let mut heaps: Vec<_> =
        addresses.iter().map(read_heap).collect::<Option<_>>().ok_or_else(unreadable)?;
    heaps.sort_by_key(|heap| heap.memory.start);
    let shift = addresses.first().and_then(|heap| memory.field(*heap, shift));
    Ok((heaps, shift.filter(|shift| (6..16).contains(shift)).ok_or_else(unreadable)?))
}

fn interpreter(memory: &Remote, structs: &VmStructs) -> Result<AddressRange, LayoutError> {
    let queue = structs.pointer(memory, &["AbstractInterpreter::_code"], "interpreter")?;
    let start = memory.field(queue, structs.offset(&["StubQueue::_stub_buffer"])?);
    let length = memory.field::<u32>(queue, structs.offset(&["StubQueue::_queue_end"])?);
    let (start, length) = start.zip(length).ok_or(LayoutError::Implausible("interpreter"))?;
    Ok(AddressRange { start, length: length.into() })
}

fn blob(structs: &VmStructs, segment_shift: u32) -> Result<BlobLayout, LayoutError> {
    let block_header_size = structs.size(&["HeapBlock"])?;
    let [handler, method_handle_handler] = deopt_handlers(structs)?;
    let mut fields_size = 0;
    let mut field = |names: &[&str], bytes: u32| {
        let offset = block_header_size + structs.offset(names)?;
        fields_size = fields_size.max(offset + bytes);
        let fits = offset % bytes == 0 && fields_size as usize <= BLOCK_BYTES;
        if fits { Ok(offset) } else { Err(LayoutError::Implausible("nmethod layout")) }
    };
    Ok(BlobLayout {
        name: field(&["CodeBlob::_name"], 8)?,
        size: field(&["CodeBlob::_size"], 4)?,
        frame_size: field(&["CodeBlob::_frame_size"], 4)?,
        compile_id: field(&["nmethod::_compile_id"], 4)?,
        original_pc_offset: field(&["nmethod::_orig_pc_offset"], 4)?,
        deopt_handler: field(&[handler], 4)?,
        method_handle_deopt_handler: field(&[method_handle_handler], 4)?,
        handlers_are_pointers: handler.ends_with("_begin").into(),
        used: structs.offset(&["HeapBlock::Header::_used"])?,
        segment_shift,
        block_header_size,
        fields_size,
    })
}

fn method(structs: &VmStructs) -> Result<MethodLayout, LayoutError> {
    // If a symbol begins with its length, its hash is a field of its own after the length and the
    // reference count. Otherwise the hash shares the first word with the count, and is its upper
    // half.
    let length_is_first = structs.offset(&["Symbol::_length"])? == 0;
    let (symbol_hash, symbol_hash_mask) = if length_is_first { (4, !0) } else { (0, 0xffff_0000) };
    let layout = MethodLayout {
        const_method: structs.offset(&["Method::_constMethod"])?,
        constants: structs.offset(&["ConstMethod::_constants"])?,
        code_size: structs.offset(&["ConstMethod::_code_size"])?,
        name_index: structs.offset(&["ConstMethod::_name_index"])?,
        bytecode: structs.size(&["ConstMethod"])?,
        pool_holder: structs.offset(&["ConstantPool::_pool_holder"])?,
        class_name: structs.offset(&["Klass::_name"])?,
        symbol_hash,
        symbol_hash_mask,
        padding: 0,
    };
    if layout.bytecode as usize > CONST_METHOD_BYTES {
        return Err(LayoutError::Implausible("ConstMethod layout"));
    }
    Ok(layout)
}

fn thread(structs: &VmStructs) -> Result<ThreadLayout, LayoutError> {
    Ok(ThreadLayout {
        stack_base: structs.offset(&["JavaThread::_stack_base", "Thread::_stack_base"])?,
        anchor: structs.offset(&["JavaThread::_anchor"])?,
        wrapper_anchor: structs.offset(&["JavaCallWrapper::_anchor"])?,
        anchor_sp: structs.offset(&["JavaFrameAnchor::_last_Java_sp"])?,
        anchor_pc: structs.offset(&["JavaFrameAnchor::_last_Java_pc"])?,
        anchor_fp: structs.offset(&["JavaFrameAnchor::_last_Java_fp"])?,
        ..ThreadLayout::default()
    })
}
