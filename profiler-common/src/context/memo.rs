//! A memo caches what one section of a recipe last output for a thread. It stays valid for as long as
//! no collection has run, and the few fields that can change have kept their values.

use bytemuck::{Pod, Zeroable};

use crate::{memory::Memory, wrap};

const MAX_WATCHED: usize = 8;
pub const MEMO_WORDS: usize = 32;

/// A field that must keep its value for the memo to stay valid.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Watched {
    address: u64,
    /// The bits of the word at `address` that belong to the field.
    mask: u64,
    value: u64,
}

/// The thread and the section that a memo belongs to, and the count of collections at which it was made.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Owner {
    /// A `java.lang.Thread`, or zero while the memo is incomplete.
    pub thread: u64,
    /// A hash of the section's steps, so that no memo outlives a change of the recipe.
    pub section: u64,
    pub jvm: u32,
    pub collections: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Memo {
    pub owner: Owner,
    /// This field and the next are a copy of the section's output.
    pub length: u64,
    pub output: [u64; MEMO_WORDS],
    /// How many fields were to be watched, which can be more than `watched` holds.
    count: u64,
    watched: [Watched; MAX_WATCHED],
}

impl Memo {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.owner.thread, self.count) = (0, 0);
    }

    #[inline(always)]
    pub fn watch(&mut self, address: u64, mask: u64, value: u64) {
        self.watched[wrap::<MAX_WATCHED>(self.count as usize)] = Watched { address, mask, value };
        self.count += 1;
    }

    /// Whether a change would be noticed. That needs at least one watched field, and room for all
    /// of them.
    #[inline(always)]
    pub fn can_be_checked(&self) -> bool {
        (1..=MAX_WATCHED as u64).contains(&self.count)
    }

    #[inline(always)]
    pub fn is_valid_for(&self, memory: &impl Memory, owner: Owner) -> bool {
        if self.owner != owner {
            return false;
        }
        for index in 0..MAX_WATCHED {
            let Watched { address, mask, value } = self.watched[index];
            if (index as u64) < self.count
                && memory.get::<u64>(address).map(|it| it & mask) != Some(value)
            {
                return false;
            }
        }
        true
    }
}
