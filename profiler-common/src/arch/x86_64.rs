//! The facts about x86-64. Registers are numbered as instructions encode them.

use super::{Arch, FP, OTHER, PC, Processor, SP};
use crate::rule::{Place, Rule};

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

pub const ARCH: Arch = Arch {
    processor: Processor::X86_64,
    frameless: Rule::places(
        Place::value(SP, 8),
        Place::stored(Place::CALLER_SP, -8),
        Place::SAME_FP,
    ),
    link_register: None,
    address_mask: u64::MAX,
    instruction_alignment: 1,
    arguments: [RDI, RSI, RDX, RCX],
    thread: 15,
    method: RBX,
    sender_sp: [13, 13],
    bytecode_pointer: 13,
    exception_pc: RDX,
    bytecode_pointer_slot: -8,
    call_wrapper_slot: -6,
    has_loose_interpreter_sp: false,
    signal_context_offset: 40,
    signal_order: &[8, 9, 10, 11, 12, 13, 14, 15, RDI, RSI, FP, RBX, RDX, RAX, RCX, SP, PC],
    saved_order: &[
        15, 14, 13, 12, FP, RBX, 11, 10, 9, 8, RAX, RCX, RDX, RSI, RDI, OTHER, PC, OTHER, OTHER, SP,
    ],
};

/// Whether a lazy-binding PLT entry has pushed its relocation index at `pc`.
#[inline(always)]
pub fn plt_has_pushed(pc: u64) -> bool {
    pc & 15 >= 11
}

/// Whether a compiled method has nothing but rbp in its frame, judged by `code`, the first bytes of
/// its next instruction. That is so before `pop rbp`, `mov rbp, rsp` and both forms of `sub rsp`.
#[inline(always)]
pub fn has_only_saved_fp(code: u32) -> bool {
    code & 0xff == 0x5d || code & 0xff_ffff == 0xec_8b48 || code & 0xff_fdff == 0xec_8148
}
