//! Follows sampled objects through young collections, by reading what the collector leaves at an
//! object's old address.
//!
//! A collector that copies an object writes the new address into the old copy's mark word. It
//! raises the age of the new copy by one, unless it has put that copy in the old generation.

use bytemuck::{Pod, Zeroable};

use crate::{layout::GenerationLayout, memory::Memory, method::mix, probe::MemoryStatus};

pub const SLOTS: usize = 16_384;
/// The most JVMs whose objects can be followed at once. Each has its own table.
pub const MAX_TABLES: u32 = 64;
/// The slot number of a sample whose object cannot be followed. Real slots are numbered from one.
pub const NO_SLOT: u32 = u32::MAX;

const LOCK_BITS: u64 = 3;
const UNLOCKED: u64 = 1;
const FORWARDED: u64 = 3;
const MAX_AGE: u64 = 15;
/// The offset of the four bytes after an array's mark word. They hold its class or its length, and
/// never change.
const CLASS_OR_LENGTH: u32 = 8;

/// One JVM's table of followed objects.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FollowedObjects {
    pub used_slots: u64,
    /// How many objects have survived in the part of the table that is being followed.
    pub survivors_in_part: u64,
    /// Non-zero if the current collection has had an evacuation failure.
    pub has_failed: u64,
    pub slots: [Followed; SLOTS],
}

impl GenerationLayout {
    /// Returns the size above which an object is humongous, which means that G1 gives it regions of
    /// its own.
    #[inline(always)]
    pub fn humongous_above(&self) -> u64 {
        if self.regions == 0 { u64::MAX } else { (1 << (self.region_shift & 63)) / 2 }
    }
}

/// One followed object, or zero for a free slot. From the lowest bit up, it holds the address, a
/// fingerprint of a humongous object's header, a flag for being humongous, and the age.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Followed(pub u64);

impl Followed {
    const AGE_SHIFT: u32 = 60;
    const HUMONGOUS: u64 = 1 << 59;
    const FINGERPRINT: u64 = Self::HUMONGOUS - (1 << 48);

    /// Returns `None` for an object that is allocated in the old generation, where its death would
    /// not show.
    #[inline(always)]
    pub fn new(layout: &GenerationLayout, address: u64, bytes: u64) -> Option<Self> {
        let flag = if bytes > layout.humongous_above() { Self::HUMONGOUS } else { 0 };
        layout.young.contains(address).then_some(Self(address | flag))
    }

    /// Finds out what a young collection did with the object. Call it once the collection is over,
    /// and before the program goes on. `has_failed` is whether the collection left some live
    /// objects where they were, which makes them look like dead ones.
    #[inline(always)]
    pub fn follow(
        &mut self,
        memory: &impl Memory,
        layout: &GenerationLayout,
        has_failed: bool,
    ) -> MemoryStatus {
        self.try_to_follow(memory, layout, has_failed).unwrap_or(MemoryStatus::LOST_TRACK)
    }

    #[inline(always)]
    fn try_to_follow(
        &mut self,
        memory: &impl Memory,
        layout: &GenerationLayout,
        has_failed: bool,
    ) -> Option<MemoryStatus> {
        let (address, age) =
            (self.0 & (Self::HUMONGOUS - 1) & !Self::FINGERPRINT, self.0 >> Self::AGE_SHIFT);
        if self.0 & Self::HUMONGOUS != 0 {
            // A humongous object never moves, and its region is emptied when the object is freed.
            let entry = layout.regions.wrapping_add((address >> (layout.region_shift & 63)) << 3);
            if memory.field::<u64>(memory.get(entry)?, layout.region_top)? == address {
                return Some(MemoryStatus::DIED);
            }
            // After the object's first collection, concurrent marking can free it, and another
            // object can take its region. The fingerprint detects that.
            let fingerprint =
                mix(memory.field::<u32>(address, CLASS_OR_LENGTH)?.into()) & Self::FINGERPRINT;
            if age != 0 && fingerprint != self.0 & Self::FINGERPRINT {
                return Some(MemoryStatus::DIED);
            }
            self.0 = (self.0 | fingerprint).wrapping_add(1 << Self::AGE_SHIFT);
            return Some(if age == MAX_AGE {
                MemoryStatus::TENURED
            } else {
                MemoryStatus::SURVIVED
            });
        }
        let mark: u64 = memory.get(address)?;
        if mark & LOCK_BITS != FORWARDED {
            return (!has_failed).then_some(MemoryStatus::DIED);
        }
        let copy = mark & !LOCK_BITS;
        // A locked object can keep its age outside its mark word, so it cannot be followed.
        let new_mark = memory.get::<u64>(copy).filter(|it| it & LOCK_BITS == UNLOCKED)?;
        let new_age = new_mark >> (layout.age_shift & 63) & MAX_AGE;
        self.0 = copy | new_age << Self::AGE_SHIFT;
        Some(if new_age == age { MemoryStatus::TENURED } else { MemoryStatus::SURVIVED })
    }
}
