//! One JVM's addresses and offsets, with the differences between JDKs already resolved.

use bytemuck::{Pod, Zeroable};

use crate::{probe::Probes, rule::Mapping};

pub const MAX_CODE_HEAPS: usize = 4;
/// A JVM counts at most this many kinds of collection.
pub const COLLECTORS: usize = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct JvmLayout {
    /// Never reused within a run of jprof, unlike a pid. Libraries draw from the same sequence.
    pub id: u32,
    /// Where an interpreted frame saves its bytecode pointer, in words from the frame pointer.
    pub bytecode_pointer_slot: i32,
    /// The kernel's note of where the process's first stack begins, which an `exec` changes.
    /// Zero if unknown.
    pub stack_start: u64,
    pub interpreter: Span,
    /// The return address of every call from the VM into Java.
    pub call_stub_return: u64,
    /// Encloses all of `heaps`.
    pub code_cache: Span,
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
    /// Non-zero once there is a recipe for its threads' contexts.
    pub has_recipe: u64,
    /// Non-zero if it counts its pauses, and frees methods and their code at no other time.
    pub frees_only_in_pauses: u64,
    /// Most native frames are in these, which are far quicker to check than the trie of all mappings.
    pub common_libraries: [PermanentMapping; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PermanentMapping {
    pub span: Span,
    pub mapping: Mapping,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Span {
    pub start: u64,
    pub length: u64,
}

impl Span {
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
    pub memory: Span,
    pub segment_map: u64,
}

/// Offsets from the start of a heap block, whose header precedes the `CodeBlob`.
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
    /// Non-zero where the handlers are pointers, and not offsets from the blob.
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
    /// Where in a `Symbol` to find four bytes that hold its random hash and never change.
    pub symbol_hash: u32,
    pub symbol_hash_mask: u32,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadLayout {
    /// Where a thread keeps its `Thread*`, in words from the thread pointer. Zero if unknown.
    pub local_slot: i32,
    pub stack_base: u32,
    /// The `JavaFrameAnchor` in a `JavaThread`.
    pub anchor: u32,
    /// The `JavaFrameAnchor` in a `JavaCallWrapper`.
    pub wrapper_anchor: u32,
    pub anchor_sp: u32,
    pub anchor_pc: u32,
    pub anchor_fp: u32,
    /// Where one of the VM's own threads points to its name. Zero if unknown.
    pub vm_name: u32,
    /// Where a `JavaThread` points to the frames that it is deoptimizing. Zero if unknown.
    pub deoptimized: u32,
    /// Where it notes the pc at which an exception has reached compiled code. Zero if unknown.
    pub exception_pc: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HeapLayout {
    pub narrow_base: u64,
    /// These two decode a compressed class pointer.
    pub class_base: u64,
    pub class_shift: u64,
    pub narrow_shift: u32,
    /// One of the `heap::REFERENCES_*` values.
    pub references: u32,
    /// `JavaThread::_threadObj`. Zero when thread names cannot be read.
    pub thread_object: u32,
    /// Non-zero where that field points to the reference, and does not hold it.
    pub thread_object_is_handle: u32,
    /// `java.lang.Thread.eetop`, which points back to the `JavaThread`.
    pub thread_back_pointer: u32,
    pub thread_name: u32,
    pub string_value: u32,
    /// Zero where strings are always UTF-16.
    pub string_coder: u32,
    pub array_length: u32,
    pub array_data: u32,
    pub forwarding: ForwardingLayout,
}

/// All zeroes but under ZGC.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ForwardingLayout {
    /// The address of the bits by which a reference shows that it may be out of date.
    pub bad_colours: u64,
    /// The bits of an address that are its offset in the heap.
    pub offset_mask: u64,
    /// Those of the young and the old generation. Without generations, the second is zero.
    pub tables: [u64; 2],
    /// Fields of a page's `ZForwarding`, and its size, after which its entries begin.
    pub page_start: u32,
    pub page_shift: u32,
    pub page_length: u32,
    pub page_bytes: u32,
}

/// All zeroes in a JVM without virtual threads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ContinuationLayout {
    /// The stubs that thaw frames.
    pub stubs: Span,
    /// The return address of the oldest thawed frame, while its callers are frozen.
    pub return_barrier: u64,
    /// The innermost `ContinuationEntry*` in a `JavaThread`, and an entry's size.
    pub thread_entry: u32,
    pub entry_bytes: u32,
    /// The handle of the mounted virtual thread in a `JavaThread`.
    pub virtual_thread: u32,
    /// Fields of a `Continuation`: its newest chunk, and its task. Zero if chunks cannot be read.
    pub tail: u32,
    pub target: u32,
    /// Fields of a `StackChunk`.
    pub chunk_owner: u32,
    pub chunk_parent: u32,
    pub chunk_sp: u32,
    pub chunk_bottom: u32,
    /// Non-zero where the bottom is not stored, but is this field less the one above.
    pub chunk_size: u32,
    /// Where the words of a chunk's stack begin.
    pub chunk_stack: u32,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AllocationLayout {
    /// All that is reserved for the Java heap.
    pub java_heap: Span,
    /// Non-zero where HotSpot's functions for TLABs take the object between the class and the sizes.
    pub has_object_argument: u64,
    /// The address of eden's top, where generated code moves that without calling the VM. Else zero.
    pub eden_top: u64,
    /// `Klass::_layout_helper`, which gives the size of an object. Zero if unknown.
    pub layout_helper: u32,
    pub object_alignment: u32,
}

/// What following an object through collections takes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct GenerationLayout {
    /// Under G1, the whole heap.
    pub young: Span,
    /// G1's table of regions, which a shifted address is an index in. Zero under other collectors.
    pub regions: u64,
    pub region_shift: u32,
    pub region_top: u32,
    /// Where a mark word has the age.
    pub age_shift: u32,
    /// The number of the JVM's table of followed objects, from one. Zero if none are followed.
    pub table: u32,
}

/// All zeroes where locks cannot be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct LockLayout {
    /// The `ObjectMonitor*` that a `JavaThread` is entering.
    pub pending_monitor: u32,
    pub monitor_object: u32,
    /// Non-zero where that field points to the reference, and does not hold it.
    pub monitor_object_is_handle: u32,
    /// `java.lang.Thread.parkBlocker`.
    pub park_blocker: u32,
    /// Where the text of a `Symbol` begins.
    pub symbol_text: u32,
    pub padding: u32,
}

/// The addresses of what a `PauseRecord` holds. Each is zero where the JVM has no such value.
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

/// The addresses of what tells that objects are being moved. Each is zero where the JVM has none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CollectionLayout {
    /// A flag that is set while a collector has stopped all threads.
    pub is_active: u64,
    pub count: u64,
    /// A count that changes before any object moves.
    pub epoch_count: u64,
    /// When a full collection last began and ended.
    pub full_times: [u64; 2],
}
