//! One JVM's addresses and offsets, with the differences between JDKs already resolved.
//!
//! In the nested layouts, a `u32` is the offset in bytes of the field that it is named after,
//! unless its name or its comment says otherwise.

use bytemuck::{Pod, Zeroable};

use crate::{
    memory::{Memory, slot},
    probe::Probes,
    rule::Mapping,
};

pub const MAX_CODE_HEAPS: usize = 4;
/// A JVM has counters for at most this many kinds of collection.
pub const COLLECTORS: usize = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct JvmLayout {
    /// The JVM's id. Unlike a pid, it is never reused within a run of jprof. Libraries get their
    /// ids from the same sequence.
    pub id: u32,
    /// Where an interpreted frame saves its bytecode pointer, in words from the frame pointer.
    pub bytecode_pointer_slot: i32,
    /// The kernel's note of where the process's first stack begins, or zero if that is unknown. An
    /// `exec` changes it, which shows that the process is no longer this JVM.
    pub stack_start: u64,
    pub interpreter: AddressRange,
    /// The return address of every call from the VM into Java.
    pub call_stub_return: u64,
    /// A range that encloses all of `heaps`.
    pub code_cache: AddressRange,
    pub heaps: [CodeHeap; MAX_CODE_HEAPS],
    pub blob: BlobLayout,
    pub method: MethodLayout,
    pub thread: ThreadLayout,
    pub heap: HeapLayout,
    pub continuation: ContinuationLayout,
    pub allocation: AllocationLayout,
    pub generations: GenerationLayout,
    pub probes: Probes,
    pub lock: LockLayout,
    pub pause: PauseLayout,
    pub collection: CollectionLayout,
    /// Non-zero once userspace has written a recipe for reading the contexts of this JVM's threads.
    pub has_recipe: u64,
    /// Non-zero if the JVM counts its pauses, and frees methods and their code only during a pause.
    pub frees_only_in_pauses: u64,
    /// The libraries that most native frames are in. Checking these is far quicker than a search in
    /// the trie of all mappings.
    pub common_libraries: [PermanentMapping; 4],
}

/// The mapping of a library that stays loaded for as long as the JVM runs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PermanentMapping {
    pub range: AddressRange,
    pub mapping: Mapping,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct AddressRange {
    pub start: u64,
    pub length: u64,
}

impl AddressRange {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CodeHeap {
    /// The reserved range, which never changes as the heap grows.
    pub memory: AddressRange,
    /// The address of HotSpot's segment map. It has a byte for each segment of the heap, which says
    /// how many segments to go back towards the start of the block.
    pub segment_map: u64,
}

/// The fields of a `CodeBlob`. The offsets count from the start of its heap block, whose header
/// precedes the blob.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BlobLayout {
    pub segment_shift: u32,
    pub block_header_size: u32,
    /// How many bytes from the start of the block hold all the fields below.
    pub fields_size: u32,
    pub used: u32,
    pub name: u32,
    pub size: u32,
    pub frame_size: u32,
    pub compile_id: u32,
    pub original_pc_offset: u32,
    pub deopt_handler: u32,
    pub method_handle_deopt_handler: u32,
    /// Non-zero where the two handler fields hold pointers, and not offsets from the blob.
    pub handlers_are_pointers: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct MethodLayout {
    pub const_method: u32,
    pub constants: u32,
    pub code_size: u32,
    pub name_index: u32,
    /// The size of a `ConstMethod`, after which its bytecode begins.
    pub bytecode: u32,
    pub pool_holder: u32,
    pub class_name: u32,
    /// The offset in a `Symbol` of four bytes that hold its random hash. The bits in
    /// `symbol_hash_mask` never change.
    pub symbol_hash: u32,
    pub symbol_hash_mask: u32,
    pub padding: u32,
}

/// Where a thread keeps its `Thread*`, which is the value of one of HotSpot's pthread keys.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct LocalSlot {
    /// A distance in words from the thread pointer. It is zero if the slot is unknown.
    pub word: i16,
    /// If this is zero, that word has the `Thread*`. Otherwise it points to a table, and this is one
    /// more than the index there.
    pub entry: u16,
}

impl LocalSlot {
    #[inline(always)]
    pub fn is_known(self) -> bool {
        self.word != 0
    }

    /// Returns the `Thread*` of the thread that has this thread pointer.
    #[inline(always)]
    pub fn read(self, memory: &impl Memory, thread_pointer: u64) -> Option<u64> {
        if !self.is_known() {
            return None;
        }
        let value = memory.get(slot(thread_pointer, self.word.into()))?;
        match self.entry {
            0 => Some(value),
            entry => memory.get(slot(value, i32::from(entry) - 1)),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadLayout {
    pub local_slot: LocalSlot,
    pub stack_base: u32,
    /// The `JavaFrameAnchor` in a `JavaThread`.
    pub anchor: u32,
    /// The `JavaFrameAnchor` in a `JavaCallWrapper`.
    pub wrapper_anchor: u32,
    pub anchor_sp: u32,
    pub anchor_pc: u32,
    pub anchor_fp: u32,
    /// Where one of the VM's own threads points to its name. It is zero if unknown.
    pub vm_name: u32,
    /// Where a `JavaThread` points to the frames that it is deoptimizing. It is zero if unknown.
    pub deoptimized: u32,
    /// Where a `JavaThread` notes the pc at which an exception has reached compiled code. It is
    /// zero if unknown.
    pub exception_pc: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HeapLayout {
    /// The base of compressed references, which `narrow_shift` helps to decode.
    pub narrow_base: u64,
    /// This base and the shift after it decode a compressed class pointer.
    pub class_base: u64,
    pub class_shift: u64,
    pub narrow_shift: u32,
    /// One of the `heap::REFERENCES_*` values.
    pub references: u32,
    /// The offset of `JavaThread::_threadObj`, or zero when thread names cannot be read.
    pub thread_object: u32,
    /// Non-zero where `_threadObj` is a handle, which points to the reference.
    pub thread_object_is_handle: u32,
    /// The offset of `java.lang.Thread.eetop`, which points back to the `JavaThread`.
    pub thread_back_pointer: u32,
    pub thread_name: u32,
    pub string_value: u32,
    /// The offset of `String.coder`, or zero where strings are always UTF-16.
    pub string_coder: u32,
    pub array_length: u32,
    pub array_data: u32,
    pub forwarding: ForwardingLayout,
}

/// Describes ZGC's forwarding tables. It is all zeroes under other collectors.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ForwardingLayout {
    /// The address of ZGC's mask of bad colours. A reference with any of those bits may be out of
    /// date.
    pub bad_colours: u64,
    /// The bits of an address that are its offset in the heap.
    pub offset_mask: u64,
    /// The addresses of the forwarding tables of the young and the old generation. Without
    /// generations, the second is zero.
    pub tables: [u64; 2],
    /// This offset and the next two are those of fields in a page's `ZForwarding`.
    pub page_start: u32,
    pub page_shift: u32,
    pub page_length: u32,
    /// The size of a `ZForwarding`, after which its entries begin.
    pub page_bytes: u32,
}

/// Describes the continuations of virtual threads. It is all zeroes in a JVM that has no such
/// threads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ContinuationLayout {
    /// The stubs that thaw frames.
    pub stubs: AddressRange,
    /// The return address of the oldest thawed frame, while its callers are frozen.
    pub return_barrier: u64,
    /// Where a `JavaThread` points to its innermost `ContinuationEntry`.
    pub thread_entry: u32,
    /// The size of a `ContinuationEntry`.
    pub entry_bytes: u32,
    /// The handle of the mounted virtual thread in a `JavaThread`.
    pub virtual_thread: u32,
    /// Where a `Continuation` refers to its newest chunk. It is zero if chunks cannot be read.
    pub tail: u32,
    /// Where a `Continuation` refers to its task.
    pub target: u32,
    /// The `chunk_*` offsets are those of fields in a `StackChunk`. This one refers to the chunk's
    /// continuation.
    pub chunk_owner: u32,
    pub chunk_parent: u32,
    pub chunk_sp: u32,
    pub chunk_bottom: u32,
    /// Non-zero only where a chunk does not store its bottom. The bottom is then the value of this
    /// field, less the value of the field at `chunk_bottom`.
    pub chunk_size: u32,
    /// Where the words of a chunk's stack begin.
    pub chunk_stack: u32,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AllocationLayout {
    /// The whole range that is reserved for the Java heap.
    pub java_heap: AddressRange,
    /// Non-zero where HotSpot's probed functions take the object as an argument, between the class
    /// and the sizes.
    pub has_object_argument: u64,
    /// The address of eden's top, in a JVM whose generated code moves the top without calling the
    /// VM. It is zero in other JVMs.
    pub eden_top: u64,
    /// The offset of `Klass::_layout_helper`, which gives the size of an object. It is zero if
    /// unknown.
    pub layout_helper: u32,
    pub object_alignment: u32,
}

/// What the kernel needs to follow an object through collections.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct GenerationLayout {
    /// The young generation or, under G1, the whole heap.
    pub young: AddressRange,
    /// The address of G1's table of regions, or zero under other collectors. An object's address,
    /// shifted by `region_shift`, is an index in that table.
    pub regions: u64,
    pub region_shift: u32,
    pub region_top: u32,
    /// The position of the age's lowest bit in a mark word.
    pub age_shift: u32,
    /// The number of the JVM's table of followed objects, counted from one. It is zero if no
    /// objects are followed.
    pub table: u32,
}

/// Describes where a thread notes the lock that it waits for. It is all zeroes where locks cannot
/// be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct LockLayout {
    /// Where a `JavaThread` points to the `ObjectMonitor` that it is entering.
    pub pending_monitor: u32,
    pub monitor_object: u32,
    /// Non-zero where the field at `monitor_object` is a handle, which points to the reference.
    pub monitor_object_is_handle: u32,
    /// The offset of `java.lang.Thread.parkBlocker`.
    pub park_blocker: u32,
    /// Where the text of a `Symbol` begins.
    pub symbol_text: u32,
    pub padding: u32,
}

/// The addresses of the values that a `PauseRecord` holds. Each is zero where the JVM has no such
/// value.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PauseLayout {
    pub pauses: u64,
    pub between_pauses: u64,
    pub stopping: u64,
    pub paused: u64,
    pub operation: u64,
    pub collections: [u64; COLLECTORS],
    pub causes: [u64; 2],
}

/// The addresses of the values which show that objects are being moved. Each is zero where the JVM
/// has no such value.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CollectionLayout {
    /// A flag that is set while a collector has stopped all threads.
    pub is_active: u64,
    /// The number of collections, which rises as each one begins.
    pub count: u64,
    /// A count that changes before any object moves.
    pub epoch_count: u64,
    /// When a full collection last began and ended.
    pub full_times: [u64; 2],
}
