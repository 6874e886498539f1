//! The facts about aarch64.
//!
//! Registers are numbered as instructions encode them, except that sp and x29 swap numbers with x4
//! and x5. That gives [`SP`] and [`FP`] the same numbers as on x86-64.

use super::{Arch, FP, PC, Processor, SP};
use crate::rule::{Place, Rule};

pub const LINK: u8 = 30;

/// Returns jprof's number for the register that instructions and DWARF call `encoded`, where 31 is
/// sp.
pub const fn number(encoded: u8) -> u8 {
    match encoded {
        31 => SP,
        29 => FP,
        SP => 31,
        FP => 29,
        other => other,
    }
}

const ORDER: [u8; 33] = {
    let mut order = [PC; _];
    let mut encoded = 0;
    while encoded < 32 {
        order[encoded] = number(encoded as u8);
        encoded += 1;
    }
    order
};

pub const ARCH: Arch = Arch {
    processor: Processor::Aarch64,
    frameless: Rule::places(Place::value(SP, 0), Place::value(LINK, 0), Place::SAME_FP),
    link_register: Some(LINK),
    // Linux maps nothing above 48 bits unless a program asks it to.
    address_mask: (1 << 48) - 1,
    instruction_alignment: 4,
    arguments: [0, 1, 2, 3],
    thread: 28,
    method: 12,
    sender_sp: [13, 19],
    bytecode_pointer: 22,
    exception_pc: 3,
    bytecode_pointer_slot: -9,
    call_wrapper_slot: -8,
    has_loose_interpreter_sp: true,
    // The registers come after a `siginfo_t`, the start of a `ucontext_t`, and the address of the
    // fault.
    signal_context_offset: 128 + 176 + 8,
    signal_order: &ORDER,
    saved_order: &ORDER,
};
