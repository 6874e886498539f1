//! For how long a check holds that code is still what it was.
//!
//! Nothing on a thread's stack can be freed, so any check lasts for its walk. Where only a pause can
//! free methods and their code, a check of those lasts until the JVM next pauses.

use bytemuck::{Pod, Zeroable};

use crate::{layout::JvmLayout, memory::Memory, method::mix};

/// A cache keeps the stamp of each entry's last check. That of a walk is even, and that of a time
/// between pauses is odd.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stamps {
    /// For stubs, which can be freed at any time.
    pub walk: u32,
    /// For methods and nmethods.
    pub java: u32,
}

impl Stamps {
    #[inline(always)]
    pub fn begin_walk(&mut self) {
        self.walk = self.walk.wrapping_add(2);
        self.last_for_this_walk();
    }

    #[inline(always)]
    pub fn last_for_this_walk(&mut self) {
        self.java = self.walk;
    }

    #[inline(always)]
    pub fn last_until_pause(&mut self, memory: &impl Memory, layout: &JvmLayout) {
        // The count rises as a pause begins, and the time as it ends.
        if layout.frees_only_in_pauses != 0
            && let Some(count) = memory.get::<u64>(layout.pause.pauses)
            && let Some(time) = memory.get::<u64>(layout.pause.paused)
        {
            self.java = (mix(mix(layout.id.into()) ^ count.wrapping_add(time)) >> 32) as u32 | 1;
        }
    }
}
