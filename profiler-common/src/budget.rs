//! Limits the rate of samples, by making them rarer the more of them have been taken lately.

use bytemuck::{Pod, Zeroable};

/// Each quarter of a second of debt halves the rate of samples, up to this many times.
const MAX_DOUBLINGS: u64 = 15;
const DOUBLING_SHIFT: u32 = 28;
const MAX_DEBT_NANOS: u64 = (MAX_DOUBLINGS + 2) << DOUBLING_SHIFT;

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

    /// Charges for a sample. In the long run there is at most one sample in each `nanos`, unless
    /// even the lowest rate gives more. That debt is forgiven, or it would outlast a peak by hours.
    #[inline(always)]
    pub fn pay(&mut self, now: u64, nanos: u32) {
        self.0 = self.0.max(now).wrapping_add(nanos.into()).min(now.wrapping_add(MAX_DEBT_NANOS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_full_rate_is_back_within_seconds_of_any_peak() {
        const SECOND: u64 = 1_000_000_000;
        let mut budget = Budget::default();
        (0..10_000).for_each(|_| budget.pay(SECOND, SECOND as u32));
        assert_eq!([1, 3, 6].map(|it| budget.doublings(it * SECOND)), [15, 9, 0]);
    }
}
