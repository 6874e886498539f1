//! The named pieces of the interpreter and of the blobs that hold many stubs.

use std::{iter::successors, ops::Range};

use jprof_common::{arch::NATIVE, layout::AddressRange, memory::Memory};

use super::{LayoutError, vm_structs::VmStructs};
use crate::target::process::Remote;

/// The lists of codelets and of stubs each have a few hundred entries.
const MAX_ENTRIES: usize = 4096;
/// A codelet's code follows its header and some zeroes, which align it to at most this.
const MAX_CODE_ALIGNMENT: u64 = 64;

#[derive(Clone, Debug)]
pub struct NamedCode {
    pub name: String,
    pub code: Range<u64>,
}

/// A piece of the interpreter.
#[derive(Clone, Debug)]
pub struct Codelet {
    pub code: Range<u64>,
    /// Whether calls arrive here, before the method has a frame.
    pub is_method_entry: bool,
}

pub fn codelets(
    memory: &Remote,
    structs: &VmStructs,
    interpreter: AddressRange,
) -> Result<Vec<Codelet>, LayoutError> {
    let memory = memory.cached();
    let size = structs.offset(&["InterpreterCodelet::_size"])?;
    let description = structs.offset(&["InterpreterCodelet::_description"])?;
    let header_size = u64::from(structs.size(&["InterpreterCodelet"])?);
    let end_of = |start: u64| {
        let size = memory.field::<u32>(start, size).filter(|size| *size != 0)?;
        start.checked_add(size.into()).filter(|end| *end <= interpreter.end())
    };
    let codelets = successors(Some(interpreter.start), |start| end_of(*start)).map_while(|start| {
        let end = end_of(start)?;
        let after_header = start.checked_add(header_size)?;
        let padding = memory.bytes(after_header, MAX_CODE_ALIGNMENT)?;
        let zeroes = padding.iter().take_while(|byte| **byte == 0).count() as u64;
        let zeroes = zeroes - zeroes % NATIVE.instruction_alignment;
        let description = memory.c_string(memory.field(start, description)?).unwrap_or_default();
        Some(Codelet {
            code: after_header.saturating_add(zeroes).min(end)..end,
            is_method_entry: description.contains("method entry point"),
        })
    });
    Ok(codelets.take(MAX_ENTRIES).collect())
}

/// Whether a blob of this name holds many stubs, with data among them.
pub fn is_stub_collection(blob_name: &str) -> bool {
    ["StubRoutines", "MethodHandles", "native signature"].iter().any(|it| blob_name.starts_with(it))
}

/// HotSpot's `StubCodeDesc` list. Only `.symtab` tells where it is, and no table has its layout.
pub struct StubList {
    head: Option<u64>,
    /// Whether an entry has an index before the stub's bounds, as in JDK 8.
    has_index: bool,
}

impl StubList {
    pub(super) fn new(head: Option<u64>, version: u32) -> Self {
        Self { head, has_index: version <= 8 }
    }

    pub fn is_known(&self) -> bool {
        self.head.is_some()
    }

    /// Finds the stub around `pc`. The list is walked each time, since some stubs are generated
    /// late.
    pub fn find(&self, memory: &Remote, pc: u64) -> Option<NamedCode> {
        let (name, code) = self.entries(memory).find(|(_, code)| code.contains(&pc))?;
        Some(NamedCode { name: memory.c_string(name)?, code })
    }

    pub(super) fn all(&self, memory: &Remote) -> impl Iterator<Item = NamedCode> {
        self.entries(memory)
            .filter_map(|(name, code)| Some(NamedCode { name: memory.c_string(name)?, code }))
    }

    fn entries(&self, memory: &Remote) -> impl Iterator<Item = (u64, Range<u64>)> {
        const MAX_STUB_BYTES: u64 = 1 << 20;
        let entry = |address| memory.get::<[u64; 6]>(address);
        let first = self.head.and_then(|head| entry(memory.get(head)?));
        let entries = successors(first, move |[link, ..]| entry(*link)).take(MAX_ENTRIES);
        let bounds = usize::from(self.has_index);
        let stubs = entries
            .map(move |[_link, _group, name, rest @ ..]| (name, rest[bounds]..rest[bounds + 1]));
        stubs.filter(|(_, code)| !code.is_empty() && code.end - code.start < MAX_STUB_BYTES)
    }
}
