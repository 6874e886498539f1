//! The header of a blob in the code cache, whose parts have moved in almost every JDK.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use jprof_common::{
    code_cache::{BLOB_STUB, Blob, is_block_start, kind_by_name},
    layout::JvmLayout,
    memory::Memory,
};

use super::{
    DebugInfo, Jvm, LayoutError,
    compressed::Encoding,
    layout::deopt_handlers,
    vm_structs::{IntField, VmStructs},
};
use crate::target::process::Remote;

/// Computes an address from a blob's header. It starts from a pointer in the header, or from the
/// blob's own address, and adds some of the header's offset fields.
struct Locator {
    pointer: Option<IntField>,
    offsets: Vec<IntField>,
}

impl Locator {
    fn of(&self, blob: u64, header: &[u8]) -> Option<u64> {
        let base = self.pointer.map_or(Some(blob as i64), |pointer| pointer.of(header))?;
        let add = |sum: i64, offset: &IntField| Some(sum.wrapping_add(offset.of(header)?));
        self.offsets.iter().try_fold(base, add).map(|address| address as u64)
    }
}

pub struct BlobReader {
    encoding: Encoding,
    header_size: u32,
    name: Locator,
    /// The address of the name string of the last nmethod that was checked. Nmethods share that
    /// string, so remembering it saves a read for the next one.
    nmethod_name: AtomicU64,
    code: [Locator; 2],
    frame_complete: IntField,
    method: Locator,
    tier: IntField,
    entries: [Locator; 3],
    handlers: [Locator; 3],
    trampolines: Locator,
    pc_descs: [Locator; 2],
    scopes: Locator,
    metadata: Locator,
    oop_maps: Locator,
    oop_map_count: u32,
}

/// A copy of one blob's header. Most of it has a meaning only for an nmethod.
pub struct BlobHeader<'a> {
    reader: &'a BlobReader,
    address: u64,
    bytes: Vec<u8>,
}

impl BlobReader {
    pub(super) fn new(
        structs: &VmStructs,
        layout: &JvmLayout,
        encoding: Encoding,
    ) -> Result<Self, LayoutError> {
        let sum = |pointer: Option<&str>, offsets: &[&str]| -> Result<Locator, LayoutError> {
            let wide = |offset| IntField { offset, bytes: 8, is_signed: false };
            Ok(Locator {
                pointer: pointer.map(|name| structs.offset(&[name]).map(wide)).transpose()?,
                offsets: offsets
                    .iter()
                    .map(|name| structs.int(&[name]))
                    .collect::<Result<_, _>>()?,
            })
        };
        let pointer = |name| sum(Some(name), &[]);
        let pointer_or = |name, offsets: &[&str]| pointer(name).or_else(|_| sum(None, offsets));
        let [handler, method_handle_handler] = deopt_handlers(structs)?.map(|name| {
            if layout.blob.handlers_are_pointers == 0 { sum(None, &[name]) } else { pointer(name) }
        });
        const CODE: &str = "CodeBlob::_code_offset";
        const DATA: &str = "CodeBlob::_data_offset";
        const SCOPES: &str = "nmethod::_scopes_data_offset";
        const METADATA: &str = "nmethod::_metadata_offset";
        // JDK 23 moved the debug information out of the blob, and JDK 25 the metadata.
        let immutable = Some("nmethod::_immutable_data").filter(|name| structs.has(name));
        let (pc_descs_end, metadata) = match immutable {
            None => (sum(None, &["nmethod::_dependencies_offset"]), sum(None, &[METADATA])),
            Some(_) => (
                sum(immutable, &[SCOPES]),
                sum(Some("CodeBlob::_mutable_data"), &["CodeBlob::_relocation_size"])
                    .or_else(|_| sum(None, &[DATA, METADATA])),
            ),
        };
        Ok(Self {
            encoding,
            header_size: structs.size(&["nmethod"])?,
            name: pointer("CodeBlob::_name")?,
            nmethod_name: AtomicU64::new(u64::MAX),
            code: [
                pointer_or("CodeBlob::_code_begin", &[CODE])?,
                pointer_or("CodeBlob::_code_end", &[DATA])?,
            ],
            frame_complete: structs.int(&["CodeBlob::_frame_complete_offset"])?,
            method: pointer("nmethod::_method").or_else(|_| pointer("CompiledMethod::_method"))?,
            tier: structs.int(&["nmethod::_comp_level"])?,
            entries: [
                pointer_or("nmethod::_entry_point", &[CODE, "nmethod::_entry_offset"])?,
                pointer_or(
                    "nmethod::_verified_entry_point",
                    &[CODE, "nmethod::_verified_entry_offset"],
                )?,
                pointer("nmethod::_osr_entry_point")?,
            ],
            handlers: [
                sum(None, &["nmethod::_exception_offset"])?,
                handler?,
                method_handle_handler?,
            ],
            trampolines: sum(None, &["nmethod::_stub_offset"])?,
            pc_descs: [sum(immutable, &["nmethod::_scopes_pcs_offset"])?, pc_descs_end?],
            scopes: pointer("CompiledMethod::_scopes_data_begin")
                .or_else(|_| sum(immutable, &[SCOPES]))?,
            metadata: metadata?,
            oop_maps: pointer("CodeBlob::_oop_maps")?,
            oop_map_count: structs
                .offset(&["ImmutableOopMapSet::_count", "OopMapSet::_om_count"])?,
        })
    }

    /// Whether `name` points to the name of an nmethod. The compile id alone does not prove that: a
    /// buffer that takes a freed nmethod's place has a shorter header, and leaves the old id in
    /// memory.
    fn names_an_nmethod(&self, memory: &Remote, name: u64) -> bool {
        let is_nmethod =
            name == self.nmethod_name.load(Relaxed) || kind_by_name(memory.get(name)) != BLOB_STUB;
        if is_nmethod {
            self.nmethod_name.store(name, Relaxed);
        }
        is_nmethod
    }

    pub fn header(&self, memory: &Remote, blob: &Blob) -> Option<BlobHeader<'_>> {
        let size =
            if blob.kind == BLOB_STUB { self.header_size.min(blob.size) } else { self.header_size };
        Some(BlobHeader {
            reader: self,
            address: blob.address,
            bytes: memory.bytes(blob.address, size.into())?,
        })
    }
}

impl Jvm {
    /// Returns the header of the nmethod at `address`, unless the nmethod with `compile_id` has
    /// been freed.
    pub fn live_nmethod(&self, address: u64, compile_id: u32) -> Option<BlobHeader<'_>> {
        let header = self.nmethod_header(&self.memory, address, compile_id)?;
        let block = address - u64::from(self.layout.blob.block_header_size);
        is_block_start(&self.memory, &self.layout, block).then_some(header)
    }

    /// Returns the header of the nmethod at `address`, which may be the remains of a freed one.
    /// Check it with [`Self::live_nmethod`] after use.
    pub fn nmethod_header(
        &self,
        memory: &Remote,
        address: u64,
        compile_id: u32,
    ) -> Option<BlobHeader<'_>> {
        let (fields, before) = (&self.layout.blob, self.layout.blob.block_header_size);
        let start = address.checked_sub(before.into())?;
        let mut block = memory.bytes(start, (before + self.blobs.header_size).into())?;
        let field = |offset, bytes| IntField { offset, bytes, is_signed: false }.of(&block);
        let is_live = field(fields.used, 1)? == 1
            && field(fields.compile_id, 4)? == i64::from(compile_id)
            && self.blobs.names_an_nmethod(memory, field(fields.name, 8)? as u64);
        is_live.then(|| BlobHeader {
            reader: &self.blobs,
            address,
            bytes: block.split_off(before as usize),
        })
    }
}

impl BlobHeader<'_> {
    fn locate(&self, locator: &Locator) -> Option<u64> {
        locator.of(self.address, &self.bytes)
    }

    fn range(&self, [start, end]: &[Locator; 2]) -> Option<Range<u64>> {
        Some(self.locate(start)?..self.locate(end)?).filter(|range| range.start <= range.end)
    }

    pub(super) fn int(&self, field: IntField) -> Option<i64> {
        field.of(&self.bytes)
    }

    pub fn name(&self, memory: &Remote) -> Option<String> {
        memory.c_string(self.locate(&self.reader.name)?)
    }

    pub fn code(&self) -> Option<Range<u64>> {
        self.range(&self.reader.code)
    }

    /// Returns the `Method*`, or `None` once its class is unloaded, after which the metadata can no
    /// longer be trusted.
    pub fn method(&self) -> Option<u64> {
        self.locate(&self.reader.method).filter(|method| *method != 0)
    }

    /// Returns the compilation tier: 0 for a native wrapper, 1 to 3 for C1, and 4 for C2.
    pub fn tier(&self) -> Option<i64> {
        self.reader.tier.of(&self.bytes)
    }

    /// The addresses at which the code is entered with no frame yet.
    pub fn entries(&self) -> impl Iterator<Item = u64> {
        self.reader.entries.iter().filter_map(|entry| self.locate(entry))
    }

    /// Some addresses at which the whole frame is on the stack.
    pub fn full_frame_points(&self) -> impl Iterator<Item = u64> {
        let offset = self.reader.frame_complete.of(&self.bytes).filter(|offset| *offset > 0);
        let complete =
            offset.zip(self.code()).map(|(offset, code)| code.start.wrapping_add_signed(offset));
        self.reader.handlers.iter().filter_map(|handler| self.locate(handler)).chain(complete)
    }

    /// Where the method's own code ends, and the trampolines and handlers begin.
    pub fn trampolines(&self) -> Option<u64> {
        self.locate(&self.reader.trampolines)
    }

    /// Whether the nmethod records its inlining at more places than its safepoints. The safepoints
    /// are its calls and polls, and each has an oop map.
    pub fn has_scopes_between_safepoints(&self, memory: &Remote) -> Option<bool> {
        let safepoints = match self.locate(&self.reader.oop_maps)? {
            0 => 0,
            maps => memory.field::<u32>(maps, self.reader.oop_map_count)?,
        };
        Some(self.debug_info()?.places(memory)?.len() > safepoints as usize)
    }

    pub fn debug_info(&self) -> Option<DebugInfo> {
        Some(DebugInfo {
            encoding: self.reader.encoding,
            code_start: self.code()?.start,
            pc_descs: self.range(&self.reader.pc_descs)?,
            scopes: self.locate(&self.reader.scopes)?,
            metadata: self.locate(&self.reader.metadata)?,
        })
    }
}
