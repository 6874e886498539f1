//! Chooses which of a CPU's perf events are walked, so that totals stay exact at any rate.
//!
//! Events are grouped into blocks. One event of each block, chosen at random, is walked and stands
//! for the whole block. A block's length is fixed before the block begins, so no stack is favoured.

use bytemuck::{Pod, Zeroable};

/// Blocks are sized to last about this long, which limits a CPU to about one walk in this time.
const BLOCK_NANOS: u64 = 1_000_000;

/// One CPU's current block. A value of all zeroes is a valid start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Thinning {
    began: u64,
    /// The number of events in the block.
    length: u64,
    left: u64,
    /// The event that brings `left` down to this value is the one that is walked.
    chosen: u64,
}

impl Thinning {
    /// Counts one event, and returns how many events it stands for, or zero if it is not to be
    /// walked.
    #[inline(always)]
    pub fn next(&mut self, now: impl FnOnce() -> u64, random: impl FnOnce() -> u32) -> u64 {
        if self.left == 0 {
            let now = now();
            let took = now.wrapping_sub(core::mem::replace(&mut self.began, now));
            self.length = (self.length * BLOCK_NANOS / took.max(1)).min(2 * self.length).max(1);
            self.left = self.length;
            self.chosen = u64::from(random()).checked_rem(self.length).unwrap_or(0);
        }
        self.left -= 1;
        if self.left == self.chosen { self.length } else { 0 }
    }
}
