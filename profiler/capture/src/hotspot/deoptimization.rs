//! The JVM's list of the frames that a thread is rebuilding. While it does so, its stack has
//! neither the compiled frame nor the interpreted ones that take its place.

use jprof_common::{memory::Memory, unwind::Anchor};

use super::{LayoutError, Scope, scopes::MAX_INLINE_DEPTH, vm_structs::VmStructs};

/// HotSpot's `frame` has no more words than this in any JDK.
const MAX_FRAME_WORDS: usize = 12;

/// Offsets in a `vframeArray`, and in its elements.
#[derive(Clone, Copy, Default)]
pub struct DeoptimizationReader {
    /// The offset of the pointer to the list in a `JavaThread`.
    pub(super) in_thread: u32,
    /// The offset of `JavaThread::_exception_pc`.
    pub(super) exception_pc: u32,
    caller: u32,
    frame_words: usize,
    count: u32,
    elements: u32,
    element_bytes: u32,
    method: u32,
    bytecode_index: u32,
}

pub struct Deoptimized {
    /// The methods of the frames that are being rebuilt, innermost first.
    pub scopes: Vec<Scope>,
    pub caller: Anchor,
}

impl DeoptimizationReader {
    pub(super) fn new(structs: &VmStructs) -> Result<Self, LayoutError> {
        let element_bytes = structs.size(&["vframeArrayElement"])?;
        Ok(Self {
            in_thread: structs.offset(&["JavaThread::_vframe_array_head"])?,
            exception_pc: structs.offset(&["JavaThread::_exception_pc"])?,
            caller: structs.offset(&["vframeArray::_caller"])?,
            frame_words: (structs.size(&["frame"])? as usize / 8).min(MAX_FRAME_WORDS),
            count: structs.offset(&["vframeArray::_frames"])?,
            // The structure's last member is an array, declared with one element.
            elements: structs.size(&["vframeArray"])?.saturating_sub(element_bytes),
            element_bytes,
            method: structs.offset(&["vframeArrayElement::_method"])?,
            bytecode_index: structs.offset(&["vframeArrayElement::_bci"])?,
        })
    }

    pub fn read(&self, memory: &impl Memory, list: u64) -> Option<Deoptimized> {
        let count = memory.field(list, self.count);
        let count = count.filter(|it: &u32| (1..=MAX_INLINE_DEPTH).contains(&(*it as usize)))?;
        let scope = |index: u32| {
            let element = list.wrapping_add((self.elements + index * self.element_bytes).into());
            // An index of -1 stands for the method's entry.
            let bytecode_index = memory.field::<i32>(element, self.bytecode_index)?.max(0) as u32;
            Some(Scope { method: memory.field(element, self.method)?, bytecode_index })
        };
        let frame: [u64; MAX_FRAME_WORDS] = memory.field(list, self.caller)?;
        let caller = registers_in(&frame[..self.frame_words])?;
        Some(Deoptimized { scopes: (0..count).map(scope).collect::<Option<_>>()?, caller })
    }
}

/// No field of a `frame` is exported. It begins with sp and pc. Its frame pointer comes just before
/// `_unextended_sp`, which equals sp in the caller of a compiled frame.
fn registers_in(frame: &[u64]) -> Option<Anchor> {
    let ([sp, pc], others) = frame.split_first_chunk()?;
    let [fp, _] = others.array_windows().rfind(|[_, unextended]| unextended == sp)?;
    Some(Anchor { sp: *sp, pc: *pc, fp: *fp })
}
