//! When to scan for long waits, and for the holders of the locks that they are for.

use std::time::{Duration, Instant};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A scan looks at every task on the host, so it gets this share of time.
const TIME_SHARE: u32 = 100;
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// A younger wait will most likely end, and be walked more cheaply then, while its JVM is still there.
const LEAST_AGE_NANOS: u64 = 500_000_000;

pub struct ScanSchedule {
    next: Instant,
    has_new_jvm: bool,
}

impl ScanSchedule {
    pub fn new() -> Self {
        Self { next: Instant::now(), has_new_jvm: false }
    }

    /// A JVM is new, and its threads that sleep will not be seen otherwise.
    pub fn ask_for_one(&mut self) {
        (self.next, self.has_new_jvm) = (Instant::now(), true);
    }

    /// If one is due, the time before which a wait must have begun to be caught.
    pub fn cutoff(&self, now: u64) -> Option<u64> {
        let cutoff = if self.has_new_jvm { u64::MAX } else { now.saturating_sub(LEAST_AGE_NANOS) };
        (Instant::now() >= self.next).then_some(cutoff)
    }

    pub fn note(&mut self, took: Duration) {
        let interval = (took * TIME_SHARE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        (self.next, self.has_new_jvm) = (Instant::now() + interval, false);
    }
}
