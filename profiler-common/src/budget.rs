//! Limits the rate of samples, by making them rarer the more of them have been taken lately.

use bytemuck::{Pod, Zeroable};

/// Each quarter of a second of debt halves the rate of samples, up to this many times.
const MAX_DOUBLINGS: u64 = 15;
const DOUBLING_SHIFT: u32 = 28;

/// It holds the time at which all past samples will be paid for. The further that lies in the
/// future, the greater the debt.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Budget(u64);

impl Budget {
    /// Returns how often the distance between samples should be doubled.
    #[inline(always)]
    pub fn doublings(self, now: u64) -> u32 {
        (self.0.saturating_sub(now) >> DOUBLING_SHIFT).min(MAX_DOUBLINGS) as u32
    }

    /// Charges for a sample. In the long run there is at most one sample in each `nanos`.
    #[inline(always)]
    pub fn pay(&mut self, now: u64, nanos: u32) {
        self.0 = self.0.max(now).wrapping_add(nanos.into());
    }
}
