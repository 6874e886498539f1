//! Finds the blob that holds a pc, through a cache that checks each answer before it gives it.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{BlobLayout, JvmLayout},
    memory::Memory,
    method::{mix, slot_for},
    opaque,
    seen_code::SeenCode,
    stamps::Stamps,
    wrap,
};

/// The most bytes of a heap block that are read at once. The loader checks that the needed fields
/// lie within them.
pub const BLOCK_BYTES: usize = 512;
const CACHE_ENTRIES: usize = 1024;
/// The cache's key is a line, which is a pc shifted by this much. No JDK has segments smaller than
/// a line, so no two blobs share one.
const LINE_SHIFT: u32 = 6;
/// One hop in the segment map covers up to 254 segments. A longer chain of hops goes on in the
/// walk's next step.
const HOPS_PER_STEP: usize = 2;
const FREE_SEGMENT: u8 = 0xff;

pub const BLOB_STUB: u32 = 0;
pub const BLOB_JAVA_METHOD: u32 = 1;
/// The blob is the wrapper of a JNI method, or a method-handle intrinsic.
pub const BLOB_NATIVE_METHOD: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Blob {
    pub address: u64,
    pub size: u32,
    /// For an nmethod, this is its compile id. For other blobs, it is a hash of the header.
    pub identity: u32,
    /// The size of the blob's frame, including the return address. It is zero if the blob has no
    /// fixed frame size.
    pub frame_bytes: u32,
    /// One of the `BLOB_*` values.
    pub kind: u32,
    /// This field and the next are offsets from `address`, and are valid only for an nmethod.
    pub deopt_handler: u32,
    pub method_handle_deopt_handler: u32,
    /// Where a deoptimized frame keeps its real pc, in bytes from its sp.
    pub original_pc_offset: i32,
    /// Non-zero if the name could not be read, which leaves `kind` in doubt. The kernel cannot
    /// read a page that is not resident.
    pub is_unnamed: u32,
}

impl Blob {
    /// Whether a frame that returns to this offset has been deoptimized.
    #[inline(always)]
    pub fn is_deopt_handler(&self, offset: u32) -> bool {
        offset == self.deopt_handler || offset == self.method_handle_deopt_handler
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Entry {
    line: u64,
    jvm: u32,
    /// The stamp of the last check that the blob is still alive.
    stamp: u32,
    block_length: u64,
    blob: Blob,
}

impl Entry {
    #[inline(always)]
    fn holds(&self, layout: &JvmLayout, line: u64) -> bool {
        self.line == line && self.jvm == layout.id
    }

    #[inline(always)]
    fn current_stamp(&self, stamps: &Stamps) -> u32 {
        if self.blob.kind == BLOB_STUB { stamps.walk } else { stamps.java }
    }

    #[inline(always)]
    fn is_alive(
        &mut self,
        block: &mut Block,
        memory: &impl Memory,
        layout: &JvmLayout,
        stamp: u32,
    ) -> bool {
        if self.stamp != stamp {
            core::hint::cold_path();
            let address = self.blob.address.wrapping_sub(layout.blob.block_header_size.into());
            // The compile id alone proves too little. A buffer that takes an nmethod's place has a
            // shorter header, and so leaves the old id in memory. And a blob that ends on a freed
            // header can make that header look used, while the rest of it stays intact.
            if block.load(memory, &layout.blob, address).is_none()
                || block.length() != self.block_length
                || block.u32_at(layout.blob.size) != self.blob.size
                || block.identity(&layout.blob, self.blob.kind) != self.blob.identity
            {
                return false;
            }
            self.stamp = stamp;
        }
        true
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlobCache {
    entries: [Entry; CACHE_ENTRIES],
    block: Block,
    /// One more than the segment where an unfinished search goes on, or zero.
    resume_at: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Block([u64; BLOCK_BYTES / 8]);

pub enum Search<T> {
    Found(T),
    /// The search has done its share of work for one step. Call again with the same pc.
    Unfinished,
    Missing,
}

impl BlobCache {
    /// Forgets a search that an earlier walk left unfinished.
    #[inline(always)]
    pub fn begin_walk(&mut self) {
        self.resume_at = 0;
    }

    /// Returns the nmethod of a Java method that holds `pc`, but only if it is in the cache.
    #[inline(always)]
    pub fn cached_method(
        &mut self,
        memory: &impl Memory,
        layout: &JvmLayout,
        pc: u64,
        stamps: &Stamps,
    ) -> Option<&Blob> {
        let line = pc >> LINE_SHIFT;
        let entry = &mut self.entries[slot_for::<CACHE_ENTRIES>(line)];
        let is_known = entry.holds(layout, line) && entry.blob.kind == BLOB_JAVA_METHOD;
        (is_known && entry.is_alive(&mut self.block, memory, layout, stamps.java))
            .then_some(&entry.blob)
    }

    #[inline(always)]
    pub fn find(
        &mut self,
        memory: &impl Memory,
        layout: &JvmLayout,
        pc: u64,
        stamps: &Stamps,
        seen_code: &mut SeenCode,
    ) -> Search<&Blob> {
        let line = pc >> LINE_SHIFT;
        let entry = &mut self.entries[slot_for::<CACHE_ENTRIES>(line)];
        if entry.holds(layout, line) {
            if !entry.is_alive(&mut self.block, memory, layout, entry.current_stamp(stamps)) {
                entry.jvm = 0;
                return Search::Unfinished;
            }
            return Search::Found(&entry.blob);
        }
        let block = match find_block(memory, layout, pc, &mut self.resume_at) {
            Search::Found(block) => block,
            Search::Unfinished => return Search::Unfinished,
            Search::Missing => return Search::Missing,
        };
        entry.jvm = 0;
        if self.block.describe(memory, &layout.blob, block, &mut entry.blob).is_none()
            || pc.wrapping_sub(entry.blob.address) >= u64::from(entry.blob.size)
        {
            return Search::Missing;
        }
        if entry.blob.is_unnamed == 0 {
            (entry.line, entry.jvm, entry.stamp) = (line, layout.id, entry.current_stamp(stamps));
            entry.block_length = self.block.length();
        }
        seen_code.note(layout.id, line, entry.blob.identity);
        Search::Found(&entry.blob)
    }
}

/// Returns one of the `BLOB_*` values. `name` is the first eight bytes of the blob's name, if they
/// could be read.
#[inline(always)]
pub fn kind_by_name(name: Option<u64>) -> u32 {
    const JAVA_METHOD: u64 = u64::from_le_bytes(*b"nmethod\0");
    const NATIVE_METHOD: u64 = u64::from_le_bytes(*b"native n");
    match name {
        Some(JAVA_METHOD) => BLOB_JAVA_METHOD,
        Some(NATIVE_METHOD) => BLOB_NATIVE_METHOD,
        _ => BLOB_STUB,
    }
}

/// Follows the segment map back from `pc` to the start of its block.
#[inline(always)]
fn find_block(
    memory: &impl Memory,
    layout: &JvmLayout,
    pc: u64,
    resume_at: &mut u64,
) -> Search<u64> {
    // The heaps are in order of address, and unused ones start at the top of the address space.
    let mut index = 0;
    for heap in &layout.heaps[1..] {
        index += opaque(pc.wrapping_sub(heap.memory.start) as usize) >> (usize::BITS - 1) ^ 1;
    }
    let heap = &layout.heaps[wrap::<{ crate::layout::MAX_CODE_HEAPS }>(index)];
    let shift = layout.blob.segment_shift & 15;
    let mut segment = match core::mem::take(resume_at) {
        0 => pc.wrapping_sub(heap.memory.start) >> shift,
        next => next - 1,
    };
    for _ in 0..HOPS_PER_STEP {
        match memory.get::<u8>(heap.segment_map.wrapping_add(segment)) {
            Some(0) => return Search::Found(heap.memory.start.wrapping_add(segment << shift)),
            None | Some(FREE_SEGMENT) => return Search::Missing,
            Some(hop) if u64::from(hop) > segment => return Search::Missing,
            Some(hop) => segment -= u64::from(hop),
        }
    }
    *resume_at = segment + 1;
    Search::Unfinished
}

/// Whether a block begins at `address`. This asks the segment map, because what looks like a header
/// may be the remains of a freed one.
pub fn is_block_start(memory: &impl Memory, layout: &JvmLayout, address: u64) -> bool {
    matches!(find_block(memory, layout, address, &mut 0), Search::Found(block) if block == address)
}

/// Finds a blob without a cache, for callers that need not bound each step.
pub fn blob_containing(memory: &impl Memory, layout: &JvmLayout, pc: u64) -> Option<Blob> {
    const MAX_STEPS: usize = 4096;
    if !layout.code_cache.contains(pc) {
        return None;
    }
    let mut resume_at = 0;
    for _ in 0..MAX_STEPS {
        match find_block(memory, layout, pc, &mut resume_at) {
            Search::Found(block) => {
                let mut blob = Blob::default();
                Block::zeroed().describe(memory, &layout.blob, block, &mut blob)?;
                return (pc.wrapping_sub(blob.address) < u64::from(blob.size)).then_some(blob);
            }
            Search::Unfinished => {}
            Search::Missing => break,
        }
    }
    None
}

impl Block {
    /// Copies the start of the block at `address`. Fails for a freed block, which keeps its
    /// contents and its place in the segment map.
    #[inline(always)]
    fn load(&mut self, memory: &impl Memory, layout: &BlobLayout, address: u64) -> Option<()> {
        let bytes = bytemuck::bytes_of_mut(self);
        memory.read(address, bytes.get_mut(..opaque(layout.fields_size as usize))?)?;
        let bytes: &[u8; BLOCK_BYTES] = bytemuck::cast_ref(&self.0);
        (bytes[wrap::<BLOCK_BYTES>(layout.used as usize)] == 1).then_some(())
    }

    /// Returns the word that holds the block's length. It is only ever compared, so it needs no
    /// decoding.
    #[inline(always)]
    fn length(&self) -> u64 {
        self.0[0]
    }

    #[inline(always)]
    fn u32_at(&self, offset: u32) -> u32 {
        let ints: &[u32; BLOCK_BYTES / 4] = bytemuck::cast_ref(&self.0);
        ints[wrap::<{ BLOCK_BYTES / 4 }>(offset as usize / 4)]
    }

    #[inline(always)]
    fn name(&self, layout: &BlobLayout) -> u64 {
        self.0[wrap::<{ BLOCK_BYTES / 8 }>(layout.name as usize / 8)]
    }

    #[inline(always)]
    fn identity(&self, layout: &BlobLayout, kind: u32) -> u32 {
        if kind != BLOB_STUB {
            return self.u32_at(layout.compile_id);
        }
        let shape =
            u64::from(self.u32_at(layout.size)) << 32 | u64::from(self.u32_at(layout.frame_size));
        // Compile ids are positive, so the top bit keeps this hash apart from them.
        (mix(mix(self.name(layout)) ^ shape) >> 32) as u32 | 1 << 31
    }

    #[inline(always)]
    fn describe(
        &mut self,
        memory: &impl Memory,
        layout: &BlobLayout,
        block: u64,
        blob: &mut Blob,
    ) -> Option<()> {
        self.load(memory, layout, block)?;
        blob.address = block.wrapping_add(u64::from(layout.block_header_size));
        blob.size = self.u32_at(layout.size);
        // The size is -1 for some stubs.
        let words = self.u32_at(layout.frame_size) as i32;
        blob.frame_bytes = ((words & !(words >> 31)) as u32).wrapping_mul(8);
        // Blobs are far smaller than 4 GiB, so the low half of a pointer is enough.
        let base = (blob.address as u32).wrapping_mul(layout.handlers_are_pointers);
        blob.deopt_handler = self.u32_at(layout.deopt_handler).wrapping_sub(base);
        blob.method_handle_deopt_handler =
            self.u32_at(layout.method_handle_deopt_handler).wrapping_sub(base);
        blob.original_pc_offset = self.u32_at(layout.original_pc_offset) as i32;
        let name = memory.get::<u64>(self.name(layout));
        blob.is_unnamed = name.is_none().into();
        blob.kind = kind_by_name(name);
        blob.identity = self.identity(layout, blob.kind);
        Some(())
    }
}
