//! What the unwinder must know of a processor, and of how HotSpot and Linux use it.

pub mod aarch64;
pub mod x86_64;

use crate::rule::Rule;

/// The one that this program runs on, or for BPF, that it is built for.
pub const NATIVE: &Arch = if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) {
    &aarch64::ARCH
} else {
    &x86_64::ARCH
};

pub const REGISTER_COUNT: usize = 32;
/// Each processor's registers are numbered so that these three are the same on all.
pub const SP: u8 = 4;
pub const FP: u8 = 5;
/// Holds the result of a system call.
pub const RESULT: u8 = 0;

/// The register that each word of a structure holds, or one of the two values below.
pub type Order = &'static [u8];
pub const PC: u8 = REGISTER_COUNT as u8;
pub const OTHER: u8 = PC + 1;
/// No order is longer.
pub const MAX_ORDER_WORDS: usize = 33;

/// So many bytes below sp are safe from signal handlers on x86-64, and nearly so elsewhere.
pub const RED_ZONE: i32 = 128;

/// Slots of an interpreted or entry frame, in words from the frame pointer.
pub const RETURN_ADDRESS_SLOT: i32 = 1;
pub const SAVED_FP_SLOT: i32 = 0;
pub const SENDER_SP_SLOT: i32 = -1;
pub const METHOD_SLOT: i32 = -3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Aarch64,
}

#[derive(Debug)]
pub struct Arch {
    pub processor: Processor,
    /// The rule just after a call.
    pub frameless: Rule,
    /// Where a call leaves its return address, unless that is on the stack.
    pub link_register: Option<u8>,
    /// Takes the signature off a return address.
    pub address_mask: u64,
    pub instruction_alignment: u64,
    pub arguments: [u8; 4],

    /// Holds the `JavaThread*` in generated code.
    pub thread: u8,
    /// Holds the `Method*` on entry to the interpreter.
    pub method: u8,
    /// Holds the caller's sp there: before JDK 20, and since.
    pub sender_sp: [u8; 2],
    /// Holds the bytecode pointer while the interpreter runs.
    pub bytecode_pointer: u8,
    /// Holds the pc that threw, in the jump to an exception handler.
    pub exception_pc: u8,
    /// From JDK 9. No JDK exports it.
    pub bytecode_pointer_slot: i32,
    pub call_wrapper_slot: i32,
    /// Whether the interpreter keeps sp below the top of its stack, so that a callee's frame can
    /// begin above its caller's sp.
    pub has_loose_interpreter_sp: bool,

    /// Where the registers of a signal's context are, from sp in the sigreturn trampoline.
    pub signal_context_offset: u64,
    pub signal_order: Order,
    /// That of the kernel's `pt_regs`, with which those of ptrace and of core dumps begin.
    pub saved_order: Order,
}

impl Arch {
    /// The word of a `pt_regs` that holds `register`.
    pub const fn saved_word(&self, register: u8) -> usize {
        let mut index = 0;
        while self.saved_order[index] != register {
            index += 1;
        }
        index
    }
}
