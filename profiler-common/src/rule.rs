//! Unwind rules: userspace derives them from machine code or `.eh_frame`, the kernel looks them up.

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
    /// As a base: the value of the rule's own `sp`.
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
    /// Nobody has worked this instruction out.
    pub const UNKNOWN: Self = Self(0);
    /// The places give the caller's registers.
    pub const PLACES: Self = Self(1);
    /// The same, in code that is no frame of its own: a trampoline inside the caller's nmethod.
    pub const TRAMPOLINE: Self = Self(2);
    /// The same, while the interpreter builds the frame of the method in `method`.
    pub const ENTERING: Self = Self(3);
    /// The frame pointer holds a complete interpreted frame.
    pub const INTERPRETED: Self = Self(4);
    /// The whole of the nmethod's frame is on the stack.
    pub const COMPILED: Self = Self(5);
    /// A signal's saved context is on the stack.
    pub const SIGNAL: Self = Self(6);
    /// As `PLACES`, but one word further up in the second half of a PLT entry.
    pub const PLT: Self = Self(7);
    /// The thread began here.
    pub const ROOT: Self = Self(8);
    /// Just after `clone`: `ROOT` in the new thread, and `PLACES` in the old.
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

/// In one piece, which is many times faster than field by field.
impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(bytemuck::bytes_of(self));
    }
}

impl Rule {
    pub const UNKNOWN: Self = Self::of_kind(RuleKind::UNKNOWN);

    /// sp' = fp + 16, pc' = [fp + 8], fp' = [fp].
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

    /// A frame that ends at `sp` with the saved frame pointer and the return address.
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
    /// Tells this blob from others that had its address. Zero for the interpreter and libraries.
    pub identity: u32,
    /// Zero for a library, whose offsets are those of its file.
    pub address: u64,
}

pub const CHUNK_BYTES: u64 = 2048;
pub const CHUNK_ROWS: usize = 128;
/// How many different rules the kernel can hold. Number zero is [`Rule::UNKNOWN`].
pub const MAX_RULES: u32 = 16_384;

/// Names the rules for `CHUNK_BYTES` of code.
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

/// Rows in order. The first starts at zero, and unused ones start past the end.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Chunk(pub [Row; CHUNK_ROWS]);

impl Chunk {
    /// The number of the rule at `offset`. A binary search without branches, each of which would
    /// double the verifier's work.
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

/// The key of a prefix trie, hence big-endian.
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
    /// The address less this is an offset in the library's file.
    pub bias: u64,
    pub library: u32,
    pub padding: u32,
}
