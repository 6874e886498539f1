//! Chooses which of a thread's short waits are walked.
//!
//! The waits are laid end to end, and that line is cut into periods. Each period has one sampling
//! point at a random position, and the wait that contains the point stands for the whole period. So
//! every wait is sampled with a chance in proportion to its length, and the thread's total is right
//! to within one period.

use bytemuck::{Pod, Zeroable};

use crate::budget::Budget;

/// Returns the period that a budget allows. It is a power of two, from 65 µs up to a second. With
/// no debt it is one nanosecond, so that each wait stands for itself.
#[inline(always)]
pub fn period_for(budget: Budget, now: u64) -> u32 {
    const BASE_PERIOD: u32 = 1 << 15;
    match budget.doublings(now) {
        0 => 1,
        doublings => BASE_PERIOD << doublings,
    }
}

/// One thread's position in its current period. All three fields are nanoseconds of waiting.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ShortWaits {
    pub period: u32,
    left_of_period: u32,
    /// The distance to the period's sampling point, or zero once that has been passed.
    to_point: u32,
}

impl ShortWaits {
    /// Whether [`Self::weigh`] can give any weight to the next wait, if that lasts `nanos`.
    #[inline(always)]
    pub fn may_choose(&self, nanos: u64) -> bool {
        self.reaches_point(nanos) || nanos >= self.left_of_period.into()
    }

    #[inline(always)]
    fn reaches_point(&self, nanos: u64) -> bool {
        self.to_point != 0 && nanos >= self.to_point.into()
    }

    /// Moves past a wait for which [`Self::may_choose`] is false.
    #[inline(always)]
    pub fn pass(&mut self, nanos: u32) {
        self.to_point = self.to_point.saturating_sub(nanos);
        self.left_of_period = self.left_of_period.wrapping_sub(nanos);
    }

    /// Returns the nanoseconds that the next wait stands for, or zero if it is not sampled. The
    /// wait lasted `nanos`. If a period begins within it, that has the length `next_period`, which
    /// must be a power of two.
    #[inline(always)]
    pub fn weigh(&mut self, nanos: u32, next_period: u32, random: impl FnOnce() -> u32) -> u64 {
        let weight = if self.reaches_point(nanos.into()) { u64::from(self.period) } else { 0 };
        self.to_point = self.to_point.saturating_sub(nanos);
        let Some(beyond) = nanos.checked_sub(self.left_of_period) else {
            self.left_of_period -= nanos;
            return weight;
        };
        self.period = next_period;
        let mask = self.period.wrapping_sub(1);
        let in_new_period = beyond & mask;
        self.left_of_period = self.period.wrapping_sub(in_new_period);
        self.to_point = ((random() & mask) + 1).saturating_sub(in_new_period);
        let last = if self.to_point == 0 { self.period } else { 0 };
        weight + u64::from(beyond - in_new_period) + u64::from(last)
    }
}
