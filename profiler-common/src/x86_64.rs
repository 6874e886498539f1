//! What the unwinder knows about x86-64.

/// Registers are numbered as instructions encode them.
pub const REGISTER_COUNT: usize = 16;
pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

pub const SP: u8 = RSP;
pub const FP: u8 = RBP;
/// Holds the result of a system call.
pub const RESULT: u8 = RAX;
/// Holds the `Method*` on entry to the interpreter.
pub const METHOD: u8 = RBX;
/// Holds the caller's sp on entry to the interpreter.
pub const SENDER_SP: u8 = 13;
/// Holds the bytecode pointer while the interpreter runs.
pub const BYTECODE_POINTER: u8 = 13;
/// Holds the `JavaThread*` in generated code.
pub const THREAD: u8 = 15;

/// So many bytes below sp are safe from signal handlers.
pub const RED_ZONE: i32 = 128;

/// Slots of an interpreted or entry frame, in words from the frame pointer.
pub const RETURN_ADDRESS_SLOT: i32 = 1;
pub const SAVED_FP_SLOT: i32 = 0;
pub const SENDER_SP_SLOT: i32 = -1;
pub const METHOD_SLOT: i32 = -3;
pub const CALL_WRAPPER_SLOT: i32 = -6;

/// Where the registers of a signal's `ucontext_t` are, from sp in the sigreturn trampoline.
pub const SIGNAL_CONTEXT_OFFSET: u64 = 40;
/// The registers in the order of that context, which the pc follows.
pub const SIGNAL_CONTEXT_ORDER: [u8; REGISTER_COUNT] =
    [8, 9, 10, 11, 12, 13, 14, 15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP];

/// The registers in the order of the kernel's `pt_regs`, which has sp and the pc further on.
pub const PT_REGS_ORDER: [u8; REGISTER_COUNT - 1] =
    [15, 14, 13, 12, RBP, RBX, 11, 10, 9, 8, RAX, RCX, RDX, RSI, RDI];
pub const PT_REGS_PC: usize = 16;
pub const PT_REGS_SP: usize = 19;
pub const PT_REGS_WORDS: usize = 21;

/// Whether a lazy-binding PLT entry has pushed its relocation index at `pc`.
#[inline(always)]
pub fn plt_has_pushed(pc: u64) -> bool {
    pc & 15 >= 11
}

/// Whether `sp` is as a call leaves it. A compiled frame keeps sp on a 16-byte boundary.
#[inline(always)]
pub fn is_entry_aligned(sp: u64) -> bool {
    sp & 15 == 8
}
