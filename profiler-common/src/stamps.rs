//! Decides how long a cached method or blob stays valid once it has been checked.
//!
//! No code can be freed while it is on a thread's stack, so every check lasts until the end of its
//! walk. In a JVM that frees methods and their code only in pauses, a check of those lasts until
//! the next pause.

use bytemuck::{Pod, Zeroable};

use crate::{layout::JvmLayout, memory::Memory, method::mix};

/// The current stamps. A cache entry keeps the stamp of its last check, and needs no new check
/// while that stamp is current. The stamp of a walk is even, and the stamp of a time between pauses
/// is odd, so the two kinds never match.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stamps {
    /// The stamp for stubs, which can be freed at any time. It changes with each walk.
    pub walk: u32,
    /// The stamp for methods and nmethods.
    pub java: u32,
}

impl Stamps {
    #[inline(always)]
    pub fn begin_walk(&mut self) {
        self.walk = self.walk.wrapping_add(2);
        self.expire_with_walk();
    }

    /// Makes the checks of methods and nmethods last only for the current walk.
    #[inline(always)]
    pub fn expire_with_walk(&mut self) {
        self.java = self.walk;
    }

    /// Makes the checks of methods and nmethods last until the next pause, if the JVM allows that.
    #[inline(always)]
    pub fn expire_at_pause(&mut self, memory: &impl Memory, layout: &JvmLayout) {
        // The count rises as a pause begins and the time rises as it ends, so both moments change
        // the stamp.
        if layout.frees_only_in_pauses != 0
            && let Some(count) = memory.get::<u64>(layout.pause.pauses)
            && let Some(time) = memory.get::<u64>(layout.pause.paused)
        {
            self.java = (mix(mix(layout.id.into()) ^ count.wrapping_add(time)) >> 32) as u32 | 1;
        }
    }
}
