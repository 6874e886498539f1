//! Chooses which of a thread's short waits are walked.
//!
//! They are laid end to end and cut into periods. Each period has one point at a random place, and
//! the wait that holds the point stands for the whole period. So every wait has a chance in
//! proportion to its length, and the thread's total is right to within a period.

use bytemuck::{Pod, Zeroable};

use super::Cpu;

/// In the long run, a thread's short waits are walked at most once in this time.
pub const THREAD_WALK_NANOS: u64 = 10_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ShortWaits {
    period: u32,
    left_of_period: u32,
    /// Zero once the point has been passed.
    to_point: u32,
}

impl ShortWaits {
    /// Whether [`Self::weigh`] can give the next wait any weight.
    #[inline(always)]
    pub fn may_choose(&self, nanos: u64) -> bool {
        self.reaches_point(nanos) || nanos >= self.left_of_period.into()
    }

    #[inline(always)]
    fn reaches_point(&self, nanos: u64) -> bool {
        self.to_point != 0 && nanos >= self.to_point.into()
    }

    /// Returns the nanoseconds that the next wait stands for. `budget` is that of the thread.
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
        let in_last = beyond & mask;
        self.left_of_period = self.period.wrapping_sub(in_last);
        self.to_point = ((cpu.random() & mask) + 1).saturating_sub(in_last);
        let last = if self.to_point == 0 { self.period } else { 0 };
        weight + u64::from(beyond - in_last) + u64::from(last)
    }
}

/// The time until which past walks are paid for. The further ahead it is, the rarer walks get.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Budget(u64);

impl Budget {
    /// Each quarter of a second of debt doubles the period, from 65 µs up to a second.
    const DOUBLING_SHIFT: u32 = 28;
    const MAX_DOUBLINGS: u64 = 15;
    const BASE_PERIOD: u32 = 1 << 15;

    /// Returns the period, a power of two of nanoseconds, for a thread that spends from both
    /// budgets. With no debt the period is one, so each wait stands for itself.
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
