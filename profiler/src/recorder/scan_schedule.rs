//! When to scan for threads that are away from their CPU and have not been walked.

use std::time::{Duration, Instant};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A scan looks at every task on the host, so it gets this share of time.
const TIME_SHARE: u32 = 100;
const MAX_INTERVAL: Duration = Duration::from_secs(2);

pub struct ScanSchedule {
    pub interval: Duration,
    next: Instant,
    /// The kernel's count of switches that it did not walk, at the last scan.
    unwalked: Option<u64>,
}

impl ScanSchedule {
    pub fn new() -> Self {
        Self { interval: MIN_INTERVAL, next: Instant::now(), unwalked: None }
    }

    /// A JVM is new, and its threads that sleep will not be seen otherwise.
    pub fn ask_for_one(&mut self) {
        (self.next, self.unwalked) = (Instant::now(), None);
    }

    pub fn is_due(&self, unwalked: impl FnOnce() -> u64) -> bool {
        Instant::now() >= self.next && self.unwalked != Some(unwalked())
    }

    pub fn note(&mut self, began: Instant, unwalked: u64) {
        self.interval = (began.elapsed() * TIME_SHARE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        (self.next, self.unwalked) = (Instant::now() + self.interval, Some(unwalked));
    }
}
