//! Holds a recurring chore to a share of one CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// How far ahead of its share a chore may get, so that a few in a row need not wait.
const CREDIT: Duration = Duration::from_secs(1);

pub struct CpuBudget {
    /// The chore gets one part in this many.
    parts: u32,
    credit: Duration,
    paid_until: Instant,
}

impl CpuBudget {
    pub fn one_in(parts: u32) -> Self {
        Self { parts, credit: CREDIT, paid_until: Instant::now() }
    }

    /// Lets the chore get ahead of its share by this much CPU time.
    pub fn with_burst(self, burst: Duration) -> Self {
        Self { credit: burst * self.parts, ..self }
    }

    /// Counts CPU time, as a busy machine would make any chore look slow.
    pub fn spend<T>(&mut self, chore: impl FnOnce() -> T) -> T {
        let (before, result) = (cpu_time(), chore());
        self.charge(cpu_time() - before);
        result
    }

    pub fn charge(&mut self, cost: Duration) {
        self.paid_until = self.paid_until.max(Instant::now()) + cost * self.parts;
    }

    /// How long until the chore may be done again.
    pub fn delay(&self) -> Duration {
        self.paid_until.saturating_duration_since(Instant::now() + self.credit)
    }

    /// The CPU time that the chore may take now.
    pub fn available(&self) -> Duration {
        let ahead = self.paid_until.saturating_duration_since(Instant::now());
        self.credit.saturating_sub(ahead) / self.parts
    }
}

/// The CPU time that the calling thread has used.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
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
        assert_eq!(budget.available(), Duration::ZERO);
    }
}
