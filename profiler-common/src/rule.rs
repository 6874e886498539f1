//! Unwind rules. Userspace derives them from machine code or `.eh_frame`, and the kernel looks them
//! up.

use core::hash::{Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use crate::{arch, wrap};

/// How to compute one value: `base + offset`, or with `load` set, `[base + offset] + addend`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Place {
    /// A register, or [`Place::CALLER_SP`].
    pub base: u8,
    pub load: u8,
    pub addend: i16,
    pub offset: i32,
}

impl Place {
    /// This base is no register, but stands for the caller's sp, as the rule's own `sp` gives it.
    pub const CALLER_SP: u8 = arch::REGISTER_COUNT as u8;
    pub const SAME_FP: Self = Self::value(arch::FP, 0);

    #[inline(always)]
    pub const fn value(base: u8, offset: i32) -> Self {
        Self { base, load: 0, addend: 0, offset }
    }

    #[inline(always)]
    pub const fn stored(base: u8, offset: i32) -> Self {
        Self { base, load: 1, addend: 0, offset }
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleKind(pub u64);

impl RuleKind {
    /// No rule has been derived for this instruction.
    pub const UNKNOWN: Self = Self(0);
    /// The places give the caller's registers.
    pub const PLACES: Self = Self(1);
    /// The places give the caller's registers, and the code gets no frame of its own, because it is
    /// a trampoline inside the caller's nmethod.
    pub const TRAMPOLINE: Self = Self(2);
    /// The places give the caller's registers, while the interpreter builds the frame of the method
    /// that the rule's `method` gives.
    pub const ENTERING: Self = Self(3);
    /// The frame pointer points to a complete interpreted frame.
    pub const INTERPRETED: Self = Self(4);
    /// The whole of the nmethod's frame is on the stack.
    pub const COMPILED: Self = Self(5);
    /// A signal's saved context is on the stack.
    pub const SIGNAL: Self = Self(6);
    /// The code is a PLT entry. The places give the caller's registers, but in the second half of
    /// the entry the caller's sp is one word further up.
    pub const PLT: Self = Self(7);
    /// The thread began here.
    pub const ROOT: Self = Self(8);
    /// The instruction comes just after `clone`. The rule acts as `ROOT` in the new thread, and as
    /// `PLACES` in its parent.
    pub const CLONING: Self = Self(9);
}

/// How to get from one instruction to its caller's sp, pc and frame pointer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Rule {
    pub kind: RuleKind,
    pub sp: Place,
    pub pc: Place,
    pub fp: Place,
    pub method: Place,
}

/// A rule is hashed as one run of bytes, which is many times faster than hashing each field.
impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(bytemuck::bytes_of(self));
    }
}

impl Rule {
    pub const UNKNOWN: Self = Self::of_kind(RuleKind::UNKNOWN);

    /// The rule for a frame that keeps a frame pointer: `sp' = fp + 16`, `pc' = [fp + 8]` and
    /// `fp' = [fp]`.
    pub const FRAME_POINTER: Self = Self::frame(Place::value(arch::FP, 16));

    #[inline(always)]
    pub const fn of_kind(kind: RuleKind) -> Self {
        let unused = Place::value(0, 0);
        Self { kind, sp: unused, pc: unused, fp: unused, method: unused }
    }

    #[inline(always)]
    pub const fn places(sp: Place, pc: Place, fp: Place) -> Self {
        Self { sp, pc, fp, ..Self::of_kind(RuleKind::PLACES) }
    }

    /// Returns the rule for a frame that ends at `sp`, and whose last two words are the saved frame
    /// pointer and the return address.
    #[inline(always)]
    pub const fn frame(sp: Place) -> Self {
        Self::places(sp, Place::stored(Place::CALLER_SP, -8), Place::stored(Place::CALLER_SP, -16))
    }
}

/// A body of code that has its own rules: a library, a blob or the interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CodeId {
    /// The id of a JVM or of a library.
    pub owner: u32,
    /// Distinguishes a blob from others that had its address. It is zero for the interpreter and
    /// for libraries.
    pub identity: u32,
    /// The address that offsets in the code count from. It is zero for a library, whose offsets are
    /// those of its file.
    pub address: u64,
}

pub const CHUNK_BYTES: u64 = 2048;
pub const CHUNK_ROWS: usize = 128;
/// How many different rules the kernel can hold. Number zero is [`Rule::UNKNOWN`].
pub const MAX_RULES: u32 = 16_384;

/// The key of the [`Chunk`] that has the rules for [`CHUNK_BYTES`] of code.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ChunkKey(CodeId);

impl ChunkKey {
    #[inline(always)]
    pub fn new(code: CodeId, offset: u64) -> Self {
        let address = code.address.wrapping_add(offset & !(CHUNK_BYTES - 1));
        Self(CodeId { address, ..code })
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    /// The rule holds from this offset in the chunk until the next row.
    pub start: u16,
    pub rule: u16,
}

/// The rules for [`CHUNK_BYTES`] of code, as rows in order of their start. The first row starts at
/// zero, and unused rows start past the end of the chunk.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Chunk(pub [Row; CHUNK_ROWS]);

impl Chunk {
    /// Returns the number of the rule at `offset`. This is a binary search without branches,
    /// because each branch would double the verifier's work.
    #[inline(always)]
    pub fn rule_at(&self, offset: u64) -> u16 {
        let offset = (offset & (CHUNK_BYTES - 1)) as usize;
        let mut found = 0;
        for stride in [64, 32, 16, 8, 4, 2, 1] {
            let start = usize::from(self.0[wrap::<CHUNK_ROWS>(found + stride)].start);
            let is_after = crate::opaque(offset.wrapping_sub(start)) >> (usize::BITS - 1);
            found += crate::opaque(is_after ^ 1) * stride;
        }
        self.0[wrap::<CHUNK_ROWS>(found)].rule
    }
}

/// The key of the trie of mappings: a JVM's id, and then an address. The trie matches prefixes, so
/// both are big-endian.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct MappingKey([u32; 3]);

impl MappingKey {
    pub const BITS: u32 = 96;

    #[inline(always)]
    pub fn new(jvm: u32, address: u64) -> Self {
        Self([jvm.to_be(), ((address >> 32) as u32).to_be(), (address as u32).to_be()])
    }
}

/// The library that is mapped at an address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Mapping {
    /// Subtracting this from an address gives the offset in the library's file.
    pub bias: u64,
    pub library: u32,
    pub padding: u32,
}
