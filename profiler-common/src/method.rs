//! Identifies interpreted methods. When a class unloads, another method can get the address of one
//! of its methods. So each `Method*` in a sample comes with a cookie, which is a hash that
//! userspace can check later.

use bytemuck::{Pod, Zeroable};

use crate::{layout::MethodLayout, memory::Memory, wrap};

/// How many bytes of a `ConstMethod` are read at once. The loader checks that the needed fields lie
/// within them.
pub const CONST_METHOD_BYTES: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct MethodIdentity {
    /// The address of the method's first bytecode.
    pub bytecode: u64,
    pub code_size: u32,
    /// A hash that is never zero for a method that could be read. It differs between methods that
    /// had the same address. That holds even for classes that differ only in their names, which
    /// metaspace lays out alike.
    pub cookie: u32,
}

impl MethodIdentity {
    /// Returns the bytecode index of a bytecode pointer, if that points into this method.
    #[inline(always)]
    pub fn index_of(&self, pointer: u64) -> Option<u32> {
        let index = pointer.wrapping_sub(self.bytecode);
        (index < u64::from(self.code_size)).then_some(index as u32)
    }

    /// Returns the bytecode index for the value that a frame has saved, or zero if it is out of
    /// range. The value is normally a pointer, but JDK 8 turns it into an index during a full
    /// collection.
    #[inline(always)]
    pub fn saved_index(&self, saved: u64) -> u32 {
        let pointer =
            if saved >> u16::BITS == 0 { saved.wrapping_add(self.bytecode) } else { saved };
        self.index_of(pointer).unwrap_or(0)
    }
}

/// A buffer for a `ConstMethod`, which would take too much of the small BPF stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ConstMethodBuffer([u64; CONST_METHOD_BYTES / 8]);

#[inline(always)]
pub fn identify(
    memory: &impl Memory,
    layout: &MethodLayout,
    method: u64,
    buffer: &mut ConstMethodBuffer,
) -> Option<MethodIdentity> {
    let const_method: u64 = memory.field(method, layout.const_method)?;
    let bytes = bytemuck::bytes_of_mut(buffer);
    let length = crate::opaque(layout.bytecode as usize);
    memory.read(const_method, bytes.get_mut(..length)?)?;
    let pool = buffer.0[wrap::<{ CONST_METHOD_BYTES / 8 }>(layout.constants as usize / 8)];
    let class: u64 = memory.field(pool, layout.pool_holder)?;
    let name: u64 = memory.field(class, layout.class_name)?;
    let name_hash = symbol_hash(memory, layout, name)?;

    let shorts: &[u16; CONST_METHOD_BYTES / 2] = bytemuck::cast_ref(&buffer.0);
    let short = |offset: u32| shorts[wrap::<{ CONST_METHOD_BYTES / 2 }>(offset as usize / 2)];
    let code_size = short(layout.code_size);
    let shape = u64::from(name_hash) << 32
        | u64::from(code_size) << 16
        | u64::from(short(layout.name_index));
    let hash = mix(mix(mix(const_method) ^ name) ^ shape);
    Some(MethodIdentity {
        bytecode: const_method.wrapping_add(u64::from(layout.bytecode)),
        code_size: u32::from(code_size),
        cookie: (hash >> 32) as u32 | 1,
    })
}

/// Returns the hash that distinguishes a `Symbol` from others that had its address.
#[inline(always)]
pub fn symbol_hash(memory: &impl Memory, layout: &MethodLayout, symbol: u64) -> Option<u32> {
    Some(memory.field::<u32>(symbol, layout.symbol_hash)? & layout.symbol_hash_mask)
}

/// Spreads a value's bits towards the top of the word.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Returns the index for `key` in a hash table of `LENGTH` entries. It uses the top bits of the
/// hash, which keep evenly spaced keys apart.
#[inline(always)]
pub fn slot_for<const LENGTH: usize>(key: u64) -> usize {
    wrap::<LENGTH>((mix(key) >> (u64::BITS - LENGTH.ilog2())) as usize)
}
