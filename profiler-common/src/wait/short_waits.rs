//! Chooses which of a thread's short waits are walked.
//!
//! The waits are laid end to end, and that line is cut into periods. Each period has one sampling
//! point at a random position, and the wait that contains the point stands for the whole period. So
//! every wait is sampled with a chance in proportion to its length, and the thread's total is right
//! to within one period.

use bytemuck::{Pod, Zeroable};

use super::Cpu;

/// In the long run, a thread's short waits are walked at most once in this time.
pub const THREAD_WALK_NANOS: u64 = 10_000_000;

/// One thread's position in its current period. All three fields are nanoseconds of waiting.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ShortWaits {
    period: u32,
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

    /// Returns the nanoseconds that the next wait stands for, or zero if it is not sampled. The
    /// wait lasted `nanos`, and `budget` is the thread's own budget.
    #[inline(always)]
    pub fn weigh(&mut self, nanos: u32, budget: Budget, now: u64, cpu: &mut impl Cpu) -> u64 {
        let weight = if self.reaches_point(nanos.into()) { u64::from(self.period) } else { 0 };
        self.to_point = self.to_point.saturating_sub(nanos);
        let Some(beyond) = nanos.checked_sub(self.left_of_period) else {
            self.left_of_period -= nanos;
            return weight;
        };
        self.period = budget.period(cpu.budget(), now);
        let mask = self.period.wrapping_sub(1);
        let in_new_period = beyond & mask;
        self.left_of_period = self.period.wrapping_sub(in_new_period);
        self.to_point = ((cpu.random() & mask) + 1).saturating_sub(in_new_period);
        let last = if self.to_point == 0 { self.period } else { 0 };
        weight + u64::from(beyond - in_new_period) + u64::from(last)
    }
}

/// Limits the rate of walks. It holds the time at which all past walks will be paid for. The
/// further that lies in the future, the greater the debt, and the rarer walks get.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Budget(u64);

impl Budget {
    /// Each quarter of a second of debt doubles the period, from 65 µs up to a second.
    const DOUBLING_SHIFT: u32 = 28;
    const MAX_DOUBLINGS: u64 = 15;
    const BASE_PERIOD: u32 = 1 << 15;

    /// Returns the sampling period for a thread that spends from both budgets. It is in
    /// nanoseconds, and is a power of two. With no debt the period is one, so each wait stands for
    /// itself.
    #[inline(always)]
    fn period(self, other: Self, now: u64) -> u32 {
        let debt = self.0.max(other.0).saturating_sub(now);
        match (debt >> Self::DOUBLING_SHIFT).min(Self::MAX_DOUBLINGS) {
            0 => 1,
            doublings => Self::BASE_PERIOD << doublings,
        }
    }

    #[inline(always)]
    pub fn pay(&mut self, now: u64, nanos: u64) {
        self.0 = self.0.max(now).wrapping_add(nanos);
    }
}
