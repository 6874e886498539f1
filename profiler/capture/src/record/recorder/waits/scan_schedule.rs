//! Decides when to scan for long waits, and for the holders of the locks that they are for.

use std::time::{Duration, Instant};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A scan visits every task on the host, so scans get only one part in this many of the time.
const TIME_SHARE: u32 = 100;
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// A scan leaves a younger wait alone. It will most likely end while its JVM is still there, and
/// can be walked more cheaply then.
const MIN_AGE_NANOS: u64 = 500_000_000;

pub struct ScanSchedule {
    next: Instant,
    has_new_jvm: bool,
}

impl ScanSchedule {
    pub fn new() -> Self {
        Self { next: Instant::now(), has_new_jvm: false }
    }

    /// Asks for a scan of all waits at once, since nothing else shows the threads of a new JVM that
    /// are already asleep.
    pub fn note_new_jvm(&mut self) {
        self.next = Instant::now();
        self.has_new_jvm = true;
    }

    /// If a scan is due, returns the time before which a wait must have begun for the scan to catch
    /// it.
    pub fn cutoff(&self, now: u64) -> Option<u64> {
        let cutoff = if self.has_new_jvm { u64::MAX } else { now.saturating_sub(MIN_AGE_NANOS) };
        (Instant::now() >= self.next).then_some(cutoff)
    }

    /// Schedules the next scan by how long the last one took.
    pub fn note_scan(&mut self, took: Duration) {
        let interval = (took * TIME_SHARE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next = Instant::now() + interval;
        self.has_new_jvm = false;
    }
}
