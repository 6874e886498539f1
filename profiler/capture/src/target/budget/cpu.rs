//! Limits a recurring task to a share of one CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// How far ahead of its share a task may get, so that a few runs in a row need not wait.
const CREDIT: Duration = Duration::from_secs(1);

pub struct CpuBudget {
    /// The task gets one part in this many of a CPU.
    parts: u32,
    credit: Duration,
    /// The time until which the runs so far have used up the task's share.
    paid_until: Instant,
}

impl CpuBudget {
    pub fn one_in(parts: u32) -> Self {
        Self { parts, credit: CREDIT, paid_until: Instant::now() }
    }

    /// Lets the task get ahead of its share by this much CPU time.
    pub fn with_burst(self, burst: Duration) -> Self {
        Self { credit: burst * self.parts, ..self }
    }

    /// Runs `task`, and charges its CPU time. By wall-clock time, a busy machine would make any
    /// task look costly.
    pub fn spend<T>(&mut self, task: impl FnOnce() -> T) -> T {
        let before = cpu_time();
        let result = task();
        self.charge(cpu_time() - before);
        result
    }

    pub fn charge(&mut self, cost: Duration) {
        self.paid_until = self.paid_until.max(Instant::now()) + cost * self.parts;
    }

    /// Returns how long the task must wait before it may run again.
    pub fn delay(&self) -> Duration {
        self.paid_until.saturating_duration_since(Instant::now() + self.credit)
    }

    /// The CPU time that the task may take now.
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
