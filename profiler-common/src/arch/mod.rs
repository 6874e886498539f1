//! What the unwinder must know of a processor, and of how HotSpot and Linux use it.

pub mod aarch64;
pub mod x86_64;

use crate::rule::Rule;

/// The architecture that this program runs on or, for BPF, that it is built for.
pub const NATIVE: &Arch = if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) {
    &aarch64::ARCH
} else {
    &x86_64::ARCH
};

pub const REGISTER_COUNT: usize = 32;
/// Each processor's registers are numbered so that `SP`, `FP` and `RESULT` have the same numbers on
/// all of them.
pub const SP: u8 = 4;
pub const FP: u8 = 5;
/// The register that holds the result of a system call.
pub const RESULT: u8 = 0;

/// Lists the register that each word of a structure holds. An entry can also be [`PC`], or
/// [`OTHER`] for a word that the unwinder does not need.
pub type Order = &'static [u8];
pub const PC: u8 = REGISTER_COUNT as u8;
pub const OTHER: u8 = PC + 1;
/// The length of the longest [`Order`].
pub const MAX_ORDER_WORDS: usize = 33;

/// This many bytes below sp are safe from signal handlers on x86-64, and nearly safe elsewhere.
pub const RED_ZONE: i32 = 128;

/// The `*_SLOT` values are positions in an interpreted or entry frame, in words from the frame
/// pointer.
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
    /// The rule that holds just after a call, before the callee has built a frame.
    pub frameless: Rule,
    /// The register in which a call leaves its return address, or `None` if calls push it on the
    /// stack.
    pub link_register: Option<u8>,
    /// A mask that removes the pointer authentication signature from a return address.
    pub address_mask: u64,
    pub instruction_alignment: u64,
    /// The registers that hold the first four arguments of a C function.
    pub arguments: [u8; 4],

    /// The register that holds the `JavaThread*` in generated code.
    pub thread: u8,
    /// The register that holds the `Method*` on entry to the interpreter.
    pub method: u8,
    /// The register that holds the caller's sp on entry to the interpreter. The first entry is for
    /// JDKs before 20, and the second for the others.
    pub sender_sp: [u8; 2],
    /// The register that holds the bytecode pointer while the interpreter runs.
    pub bytecode_pointer: u8,
    /// The register that holds the pc that threw, during the jump to an exception handler.
    pub exception_pc: u8,
    /// Where an interpreted frame saves its bytecode pointer from JDK 9 on, in words from the frame
    /// pointer. No JDK exports this.
    pub bytecode_pointer_slot: i32,
    /// Where an entry frame points to its `JavaCallWrapper`, in words from the frame pointer.
    pub call_wrapper_slot: i32,
    /// Whether the interpreter keeps sp below the top of its stack, so that a callee's frame can
    /// begin above its caller's sp.
    pub has_loose_interpreter_sp: bool,

    /// Where the registers of a signal's context are, in bytes from sp in the sigreturn trampoline.
    pub signal_context_offset: u64,
    pub signal_order: Order,
    /// The order of the kernel's `pt_regs`. The registers from ptrace and in core dumps begin in
    /// the same order.
    pub saved_order: Order,
}

impl Arch {
    /// Returns the index of the word in a `pt_regs` that holds `register`.
    pub const fn saved_word(&self, register: u8) -> usize {
        let mut index = 0;
        while self.saved_order[index] != register {
            index += 1;
        }
        index
    }
}
