//! What an analysis asks of a processor's instructions.

use std::ops::Range;

use jprof_common::{
    arch::{Arch, Processor},
    rule::Rule,
};

use super::{aarch64, symbolic::State, x86_64};

/// Where control goes after an instruction. Targets are offsets, which may lie outside the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Branch(usize),
    Jump(usize),
    IndirectJump,
    Return,
    Stop,
}

pub trait Machine {
    /// Runs the instruction at `offset`. Returns the offset after it, and where control goes.
    fn run(&mut self, offset: usize, state: &mut State) -> (usize, Flow);

    /// Returns the table that the indirect jump at `offset` goes by, if that lies among the code and
    /// could pass for instructions.
    fn jump_table(&self, _offset: usize) -> Option<Range<usize>> {
        None
    }
}

/// `is_caller_aligned` says that the caller's sp is on a 16-byte boundary, as in compiled code.
pub fn machine<'a>(arch: &Arch, code: &'a [u8], is_caller_aligned: bool) -> Box<dyn Machine + 'a> {
    match arch.processor {
        Processor::X86_64 => Box::new(x86_64::Code::new(code, is_caller_aligned)),
        Processor::Aarch64 => Box::new(aarch64::Code(code)),
    }
}

/// How an instruction refers to code. Each holds an offset, which may lie outside the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Call(usize),
    Address(usize),
}

/// Lists the direct calls and the addresses that `code` takes, with the offset of each instruction.
/// The code begins at `address` in its file, and must hold no data.
pub fn references(arch: &Arch, code: &[u8], address: u64) -> Vec<(usize, Reference)> {
    match arch.processor {
        Processor::X86_64 => x86_64::references(code),
        Processor::Aarch64 => aarch64::references(code, address),
    }
}

/// Returns the bytes with which HotSpot's stubs build a frame.
pub fn frame_setup(arch: &Arch) -> [u8; 4] {
    match arch.processor {
        Processor::X86_64 => x86_64::FRAME_SETUP,
        Processor::Aarch64 => aarch64::FRAME_SETUP,
    }
}

/// HotSpot retires a method by writing a jump over its first instruction. This undoes that, since
/// a sample may have come from the rest of the prologue.
pub fn unpatch_entry(arch: &Arch, entry: &mut [u8], frame_bytes: i32) {
    match arch.processor {
        Processor::X86_64 => x86_64::unpatch_entry(entry, frame_bytes),
        Processor::Aarch64 => aarch64::unpatch_entry(entry),
    }
}

/// Returns the rule at a system call that changes the stack, if `offset` is at one.
pub fn system_call_rule(arch: &Arch, code: &[u8], offset: usize) -> Option<Rule> {
    match arch.processor {
        Processor::X86_64 => x86_64::system_call_rule(code, offset),
        Processor::Aarch64 => aarch64::system_call_rule(code, offset),
    }
}

/// Returns whether `bytes` begin at one of `distances` before `offset`.
pub fn is_within(
    code: &[u8],
    offset: usize,
    bytes: &[u8],
    distances: impl Iterator<Item = usize>,
) -> bool {
    distances
        .filter_map(|distance| code.get(offset.checked_sub(distance)?..))
        .any(|it| it.starts_with(bytes))
}
