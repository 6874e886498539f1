//! Chooses which of a thread's short waits are walked.
//!
//! They are laid end to end and cut into periods. Each period has one point at a random place, and
//! the wait that holds the point stands for the whole period. So every wait has a chance in
//! proportion to its length, and the thread's total is right to within a period.

use bytemuck::{Pod, Zeroable};

/// In the long run, a thread's short waits are walked at most once in this time.
pub const THREAD_WALK_NANOS: u64 = 10_000_000;

/// The choices for a new period.
pub trait Lots {
    /// In nanoseconds, and a power of two.
    fn period(&self) -> u32;
    fn random(&self) -> u32;
}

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

    /// The nanoseconds that the next wait stands for.
    #[inline(always)]
    pub fn weigh(&mut self, nanos: u32, lots: &impl Lots) -> u64 {
        let weight = if self.reaches_point(nanos.into()) { u64::from(self.period) } else { 0 };
        self.to_point = self.to_point.saturating_sub(nanos);
        let Some(beyond) = nanos.checked_sub(self.left_of_period) else {
            self.left_of_period -= nanos;
            return weight;
        };
        self.period = lots.period();
        let mask = self.period.wrapping_sub(1);
        let in_last = beyond & mask;
        self.left_of_period = self.period.wrapping_sub(in_last);
        self.to_point = ((lots.random() & mask) + 1).saturating_sub(in_last);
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

    /// For a thread that draws on both. With no debt it is one, so each wait stands for itself.
    #[inline(always)]
    pub fn period(self, other: Self, now: u64) -> u32 {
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

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;
    use crate::method::mix;

    #[derive(Default)]
    struct Thread {
        budget: Budget,
        now: u64,
        seed: Cell<u64>,
    }

    impl Lots for Thread {
        fn period(&self) -> u32 {
            self.budget.period(Budget::default(), self.now)
        }

        fn random(&self) -> u32 {
            self.seed.set(mix(self.seed.get() ^ self.seed.get() >> 29).wrapping_add(1));
            (self.seed.get() >> 32) as u32
        }
    }

    /// Waits of these lengths in turn, for a minute. Returns each one's error, and the walks.
    fn minute_of<const KINDS: usize>(lengths: [u32; KINDS], work: u64) -> ([f64; KINDS], u64) {
        let (mut thread, mut waits, mut walks) = (Thread::default(), ShortWaits::default(), 0);
        let mut sums = [(0, 0); KINDS];
        while thread.now < 60_000_000_000 {
            for (nanos, (truth, found)) in lengths.into_iter().zip(&mut sums) {
                thread.now += work + u64::from(nanos);
                let may_choose = waits.may_choose(nanos.into());
                let weight = waits.weigh(nanos, &thread);
                (*truth, *found) = (*truth + u64::from(nanos), *found + weight);
                if weight != 0 {
                    assert!(may_choose);
                    thread.budget.pay(thread.now, THREAD_WALK_NANOS);
                    walks += 1;
                }
            }
        }
        (sums.map(|(truth, found)| (found as f64 / truth as f64 - 1.0).abs()), walks)
    }

    #[test]
    fn a_few_waits_each_stand_for_themselves() {
        assert_eq!(minute_of([1_000, 4_999_000], 10_000_000), ([0.0; 2], 4800));
    }

    #[test]
    fn many_waits_keep_their_shares_within_the_budget() {
        for (lengths, work) in [([5_000, 15_000], 0), ([1 << 20, 3 << 20], 0), ([900, 300], 50_000)]
        {
            let (errors, walks) = minute_of(lengths, work);
            assert!(errors.iter().all(|error| *error < 0.07), "{lengths:?}: {errors:?}");
            assert!((5000..6400).contains(&walks), "{lengths:?}: {walks}");
        }
        assert!(minute_of([10_000], 0).0[0] < 0.001);
    }
}
