//! The functions in a JVM's process that jprof sets uprobes on.

use bytemuck::{Pod, Zeroable};

use crate::{record::Tag, unwind::Anchor};

pub const MAX_PROBES: usize = 48;
/// The most sampled blocks of native memory that can be followed at once, for all JVMs together.
pub const MAX_BLOCKS: u32 = 65_536;

/// What a probed function does, and so what its arguments mean.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role(pub u8);

impl Role {
    pub const NONE: Self = Self(0);
    pub const NEW_TLAB: Self = Self(1);
    pub const OUTSIDE_TLAB: Self = Self(2);
    pub const MALLOC: Self = Self(3);
    pub const CALLOC: Self = Self(4);
    pub const REALLOC: Self = Self(5);
    pub const MEMALIGN: Self = Self(6);
    pub const POSIX_MEMALIGN: Self = Self(7);
    pub const MMAP: Self = Self(8);
    pub const MREMAP: Self = Self(9);
    /// musl maps a thread's stack like any other memory, so only its caller shows what it is.
    pub const CREATE_THREAD: Self = Self(10);
    pub const FREE: Self = Self(11);
    pub const MUNMAP: Self = Self(12);
    pub const YOUNG_COLLECTION_END: Self = Self(13);
    pub const EVACUATION_FAILURE: Self = Self(14);
    pub const FULL_COLLECTION_START: Self = Self(15);

    #[inline(always)]
    pub fn gives_native_memory(self) -> bool {
        (Self::MALLOC.0..=Self::CREATE_THREAD.0).contains(&self.0)
    }
}

/// A JVM's probed functions. Each entry is an address, with the function's role in the top byte.
/// The first zero ends the list.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probes([u64; MAX_PROBES]);

impl Default for Probes {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Probes {
    const ROLE_SHIFT: u32 = 56;

    #[inline(always)]
    pub fn role_at(&self, address: u64) -> Role {
        for entry in &self.0 {
            if *entry == 0 || (*entry ^ address) << (64 - Self::ROLE_SHIFT) == 0 {
                return Role((*entry >> Self::ROLE_SHIFT) as u8);
            }
        }
        Role::NONE
    }

    /// Adds a probed function. Fails if the list is full.
    pub fn add(&mut self, address: u64, role: Role) -> Option<()> {
        let free = self.0.iter_mut().find(|entry| **entry == 0)?;
        *free = address | u64::from(role.0) << Self::ROLE_SHIFT;
        Some(())
    }
}

/// A thread's latest call of a function that allocates native memory. Calls that such a function
/// makes itself do not count.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct NativeCall {
    /// The frame that the call returns to. The return probe replaces the return address in the
    /// stack with an address of the kernel's, so a walk needs this copy.
    pub caller: Anchor,
    pub began: u64,
    /// When the call returned, or zero until then.
    pub ended: u64,
    /// The number of bytes that were asked for, or zero if the call was not sampled.
    pub bytes: u64,
    pub first_argument: u64,
    pub role: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct BlockKey {
    pub jvm: u64,
    pub address: u64,
}

/// What has become of sampled memory.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct MemoryStatus(u32);

impl MemoryStatus {
    /// This status and the next three say what a collection did with an object.
    pub const DIED: Self = Self(0);
    pub const SURVIVED: Self = Self(1);
    pub const TENURED: Self = Self(2);
    pub const LOST_TRACK: Self = Self(3);
    /// This status and the next two are about native memory.
    pub const MAPPED: Self = Self(4);
    pub const UNMAPPED: Self = Self(5);
    /// The table of blocks was full, so the sampled block cannot be followed.
    pub const NO_ROOM: Self = Self(6);
}

/// Tells userspace what has become of sampled memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemoryStatusRecord {
    pub tag: Tag,
    pub time: u64,
    pub jvm: u32,
    pub status: MemoryStatus,
    /// Identifies the sample. For an object, this is its slot. For native memory, it is the time of
    /// the sample, or zero if the record is about no particular sample.
    pub subject: u64,
    /// This field and the next give the range that was mapped or unmapped.
    pub address: u64,
    pub length: u64,
}
