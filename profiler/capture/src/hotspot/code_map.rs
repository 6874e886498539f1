//! Lists the contents of the code cache.

use std::ops::Range;

use jprof_common::{
    code_cache::{BLOB_JAVA_METHOD, BLOB_STUB, Blob, blob_containing},
    memory::Memory,
};

use super::{
    Attached, JavaMethod, Jvm, LayoutError, NamedCode, is_stub_collection, layout::heap_addresses,
    vm_structs::IntField,
};

/// HotSpot limits its code cache to this size.
const MAX_HEAP_BYTES: u64 = 2 << 30;
const SEGMENTS_PER_READ: u64 = 1 << 20;

pub struct HeapMap {
    pub reserved: Range<u64>,
    pub committed: u64,
    pub used: u64,
    /// The heap's blobs, in order of address.
    pub blobs: Vec<BlobEntry>,
}

pub struct BlobEntry {
    pub blob: Blob,
    pub code: Range<u64>,
    pub content: Content,
}

pub enum Content {
    Nmethod(Nmethod),
    /// Any other blob. `stubs` are the parts of it that have names of their own.
    Other {
        name: String,
        stubs: Vec<NamedCode>,
    },
}

pub struct Nmethod {
    /// The method and its signature, or `None` once its class is unloaded.
    pub method: Option<(JavaMethod, String)>,
    pub tier: i64,
    pub is_osr: bool,
    /// Whether new calls may still enter it.
    pub is_entrant: bool,
}

pub struct CodeMap<'a> {
    attached: &'a Attached,
    stubs: Vec<NamedCode>,
    state: IntField,
    entry_bci: IntField,
}

impl<'a> CodeMap<'a> {
    pub fn new(attached: &'a Attached) -> Result<Self, LayoutError> {
        let Attached { jvm, structs, .. } = attached;
        let mut stubs: Vec<_> = jvm.stubs.all(&jvm.memory).collect();
        stubs.sort_by_key(|stub| stub.code.start);
        Ok(Self {
            attached,
            stubs,
            // This field's type has had several names, and its low byte is enough in all JDKs.
            state: IntField {
                offset: structs.offset(&["nmethod::_state"])?,
                bytes: 1,
                is_signed: true,
            },
            entry_bci: structs.int(&["nmethod::_entry_bci"])?,
        })
    }

    /// Returns the code heaps in order of address. The JVM keeps running meanwhile, so blobs that
    /// are added or freed may be missed.
    pub fn heaps(&self) -> Result<Vec<HeapMap>, LayoutError> {
        let Attached { jvm, structs, .. } = self.attached;
        let space = structs.offset(&["CodeHeap::_memory"])?;
        let committed_end = space + structs.offset(&["VirtualSpace::_high"])?;
        let ends = heap_addresses(&jvm.memory, structs)?;
        let ends: Vec<u64> =
            ends.iter().filter_map(|it| jvm.memory.field(*it, committed_end)).collect();
        let heaps = jvm.layout.heaps.iter().filter(|heap| heap.memory.length > 0).map(|heap| {
            let reserved = heap.memory.start..heap.memory.end();
            let end = ends.iter().find(|end| heap.memory.contains(end.wrapping_sub(1)));
            let committed =
                end.map_or(0, |end| end.wrapping_sub(reserved.start)).min(MAX_HEAP_BYTES);
            let blobs = self.blobs(reserved.start, committed, heap.segment_map);
            let layout = &jvm.layout.blob;
            let taken = |entry: &BlobEntry| {
                let bytes = u64::from(entry.blob.size) + u64::from(layout.block_header_size);
                bytes.next_multiple_of(1 << layout.segment_shift)
            };
            HeapMap { reserved, committed, used: blobs.iter().map(taken).sum(), blobs }
        });
        Ok(heaps.collect())
    }

    /// Finds the blobs of one heap. Each block begins at a zero in the segment map.
    fn blobs(&self, start: u64, length: u64, segment_map: u64) -> Vec<BlobEntry> {
        let Jvm { memory, layout, .. } = &self.attached.jvm;
        let (shift, header) = (layout.blob.segment_shift, layout.blob.block_header_size);
        let segments = length >> shift;
        let mut entries = Vec::new();
        let mut taken_to = 0;
        for first in (0..segments).step_by(SEGMENTS_PER_READ as usize) {
            let map = memory
                .bytes(segment_map.wrapping_add(first), SEGMENTS_PER_READ.min(segments - first));
            for (segment, _) in (first..).zip(map.unwrap_or_default()).filter(|it| it.1 == 0) {
                let address = start.wrapping_add((segment << shift) + u64::from(header));
                if let Some(entry) = (address >= taken_to).then(|| self.entry_at(address)).flatten()
                {
                    taken_to = address.saturating_add(entry.blob.size.into());
                    entries.push(entry);
                }
            }
        }
        entries
    }

    pub fn entry_at(&self, address: u64) -> Option<BlobEntry> {
        let jvm = &self.attached.jvm;
        let blob = blob_containing(&jvm.memory, &jvm.layout, address)?;
        let header = jvm.blobs.header(&jvm.memory, &blob)?;
        let code = header.code()?;
        if blob.kind == BLOB_STUB {
            let name = header.name(&jvm.memory)?;
            let is_part =
                |stub: &&NamedCode| is_stub_collection(&name) && code.contains(&stub.code.start);
            let stubs = self.stubs.iter().filter(is_part).cloned().collect();
            return Some(BlobEntry { blob, code, content: Content::Other { name, stubs } });
        }
        let nmethod = Nmethod {
            method: header.method().and_then(|method| self.method(method)),
            tier: header.tier()?,
            is_osr: blob.kind == BLOB_JAVA_METHOD && header.int(self.entry_bci)? >= 0,
            is_entrant: header.int(self.state)? <= 0,
        };
        jvm.live_nmethod(blob.address, blob.identity)?;
        Some(BlobEntry { blob, code, content: Content::Nmethod(nmethod) })
    }

    /// The methods and bytecode indices that the instruction at `pc` stands for, innermost first.
    pub fn inline_chain(&self, blob: &Blob, pc: u64) -> Option<Vec<(JavaMethod, u32)>> {
        let jvm = &self.attached.jvm;
        let live = || jvm.live_nmethod(blob.address, blob.identity);
        let scopes = live().filter(|_| blob.kind == BLOB_JAVA_METHOD)?.debug_info()?;
        let scopes = scopes.scopes_at(&jvm.memory, pc, true)?.into_iter();
        let chain =
            scopes.map(|it| Some((jvm.methods.read(&jvm.memory, it.method)?, it.bytecode_index)));
        chain.collect::<Option<_>>().filter(|_| live().is_some())
    }

    fn method(&self, method: u64) -> Option<(JavaMethod, String)> {
        let Jvm { memory, methods, .. } = &self.attached.jvm;
        methods.read(memory, method).zip(methods.descriptor(memory, method))
    }
}
