//! The named pieces of the interpreter and of the blobs that hold many stubs.

use std::{iter::successors, ops::Range};

use jprof_common::{layout::Span, memory::Memory};

use super::{LayoutError, vm_structs::VmStructs};
use crate::process::Remote;

/// Each list has a few hundred.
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
    interpreter: Span,
) -> Result<Vec<Codelet>, LayoutError> {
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
}

impl StubList {
    pub(super) fn new(head: Option<u64>) -> Self {
        Self { head }
    }

    /// Walks the list afresh, since some stubs are generated late.
    pub fn find(&self, memory: &Remote, pc: u64) -> Option<NamedCode> {
        let mut next: u64 = memory.get(self.head?)?;
        for _ in 0..MAX_ENTRIES {
            let [link, _group, name, rest @ ..] = memory.get::<[u64; 6]>(next)?;
            // JDK 8 has an index before the bounds. It is an int, and the padding can be anything.
            let mut candidates = [rest[0]..rest[1], rest[1]..rest[2]].into_iter();
            if let Some(code) =
                candidates.find(|code| code.contains(&pc) && code.end - code.start < 1 << 20)
            {
                return Some(NamedCode { name: memory.c_string(name)?, code });
            }
            next = link;
        }
        None
    }
}
