//! Follows sampled objects through young collections, by what those leave where an object was.
//!
//! A collector that copies an object writes the new address into the old copy's mark word. It makes
//! the new copy older by one, unless it has put it in the old generation.

use bytemuck::{Pod, Zeroable};

use crate::{layout::GenerationLayout, memory::Memory, method::mix, probe::Fate};

pub const SLOTS: usize = 16_384;
/// Of JVMs whose objects are followed at once.
pub const MAX_TABLES: u32 = 64;
/// The slot of a sample that cannot be followed. Those of the table count from one.
pub const NO_SLOT: u32 = u32::MAX;

const LOCK_BITS: u64 = 3;
const UNLOCKED: u64 = 1;
const FORWARDED: u64 = 3;
const MAX_AGE: u64 = 15;
/// What follows the mark word of an array, which never changes.
const CLASS_OR_LENGTH: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FollowedObjects {
    pub taken: u64,
    /// How many objects have survived in the part of the table that is being followed.
    pub survivors_in_part: u64,
    pub has_failed: u64,
    pub slots: [Followed; SLOTS],
}

impl GenerationLayout {
    /// The bytes past which G1 gives an object regions of its own.
    #[inline(always)]
    pub fn humongous_above(&self) -> u64 {
        if self.regions == 0 { u64::MAX } else { (1 << (self.region_shift & 63)) / 2 }
    }
}

/// An address, and above it the age, a flag, and a print of a humongous object's header. Zero is a free slot.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Followed(pub u64);

impl Followed {
    const AGE_SHIFT: u32 = 60;
    const HUMONGOUS: u64 = 1 << 59;
    const PRINT: u64 = Self::HUMONGOUS - (1 << 48);

    /// `None` for one that is born in the old generation, where no death shows.
    #[inline(always)]
    pub fn new(layout: &GenerationLayout, address: u64, bytes: u64) -> Option<Self> {
        let flag = if bytes > layout.humongous_above() { Self::HUMONGOUS } else { 0 };
        layout.young.contains(address).then_some(Self(address | flag))
    }

    /// Call it once a young collection is over, and before the program goes on. `has_failed` is
    /// whether that left some live objects where they were, which then look like dead ones.
    #[inline(always)]
    pub fn follow(
        &mut self,
        memory: &impl Memory,
        layout: &GenerationLayout,
        has_failed: bool,
    ) -> Fate {
        self.try_to_follow(memory, layout, has_failed).unwrap_or(Fate::LOST_TRACK)
    }

    #[inline(always)]
    fn try_to_follow(
        &mut self,
        memory: &impl Memory,
        layout: &GenerationLayout,
        has_failed: bool,
    ) -> Option<Fate> {
        let (address, age) =
            (self.0 & (Self::HUMONGOUS - 1) & !Self::PRINT, self.0 >> Self::AGE_SHIFT);
        if self.0 & Self::HUMONGOUS != 0 {
            // It never moves, and its region is emptied when it is freed.
            let entry = layout.regions.wrapping_add((address >> (layout.region_shift & 63)) << 3);
            if memory.field::<u64>(memory.get(entry)?, layout.region_top)? == address {
                return Some(Fate::DIED);
            }
            // From its first collection on, marking can free it, and its region can be filled again.
            let print = mix(memory.field::<u32>(address, CLASS_OR_LENGTH)?.into()) & Self::PRINT;
            if age != 0 && print != self.0 & Self::PRINT {
                return Some(Fate::DIED);
            }
            self.0 = (self.0 | print).wrapping_add(1 << Self::AGE_SHIFT);
            return Some(if age == MAX_AGE { Fate::TENURED } else { Fate::SURVIVED });
        }
        let mark: u64 = memory.get(address)?;
        if mark & LOCK_BITS != FORWARDED {
            return (!has_failed).then_some(Fate::DIED);
        }
        let copy = mark & !LOCK_BITS;
        // A locked object can have its age elsewhere.
        let new_mark = memory.get::<u64>(copy).filter(|it| it & LOCK_BITS == UNLOCKED)?;
        let new_age = new_mark >> (layout.age_shift & 63) & MAX_AGE;
        self.0 = copy | new_age << Self::AGE_SHIFT;
        Some(if new_age == age { Fate::TENURED } else { Fate::SURVIVED })
    }
}
