//! Chooses which of a CPU's perf events are walked, so that totals stay exact at any rate.
//!
//! Events come in blocks. One of each, at a random place, stands for the whole block. A block's
//! length is settled before it begins, so no stack is favoured.

use bytemuck::{Pod, Zeroable};

/// A CPU walks about one stack in this time, at most.
const BLOCK_NANOS: u64 = 1_000_000;

/// All zeroes is a valid start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Thinning {
    began: u64,
    length: u64,
    left: u64,
    chosen: u64,
}

impl Thinning {
    /// How many events the next one stands for. Zero if it is not to be walked.
    #[inline(always)]
    pub fn next(&mut self, now: impl FnOnce() -> u64, random: impl FnOnce() -> u32) -> u64 {
        if self.left == 0 {
            let now = now();
            let took = now.wrapping_sub(core::mem::replace(&mut self.began, now));
            self.length = (self.length * BLOCK_NANOS / took.max(1)).min(2 * self.length).max(1);
            (self.left, self.chosen) = (self.length, u64::from(random()) % self.length);
        }
        self.left -= 1;
        if self.left == self.chosen { self.length } else { 0 }
    }
}
