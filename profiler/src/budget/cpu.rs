//! Holds a recurring chore to a share of one CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// How far ahead of its share a chore may get, so that a few in a row need not wait.
const CREDIT: Duration = Duration::from_secs(1);

pub struct CpuBudget {
    /// The chore gets one part in this many.
    parts: u32,
    paid_until: Instant,
}

impl CpuBudget {
    pub fn one_in(parts: u32) -> Self {
        Self { parts, paid_until: Instant::now() }
    }

    /// Counts CPU time, as a busy machine would make any chore look slow.
    pub fn spend<T>(&mut self, chore: impl FnOnce() -> T) -> T {
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (before, result) = (used(), chore());
        self.charge(used() - before);
        result
    }

    fn charge(&mut self, cost: Duration) {
        self.paid_until = self.paid_until.max(Instant::now()) + cost * self.parts;
    }

    /// How long until the chore may be done again.
    pub fn delay(&self) -> Duration {
        self.paid_until.saturating_duration_since(Instant::now() + CREDIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sleep_is_free_and_work_beyond_the_credit_waits() {
        let mut budget = CpuBudget::one_in(100);
        budget.spend(|| std::thread::sleep(Duration::from_millis(50)));
        assert_eq!(budget.delay(), Duration::ZERO);
        budget.charge(Duration::from_secs(10));
        assert!((900..=1000).contains(&budget.delay().as_secs()));
    }
}
