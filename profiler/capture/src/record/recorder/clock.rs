//! The clock that samples carry, which is the host's monotonic one.

use std::{sync::LazyLock, time::Duration};

use rustix::time::{ClockId, clock_gettime};

use crate::target::process::monotonic_shift;

/// A time namespace shifts jprof's own clock by this many nanoseconds.
static SHIFT: LazyLock<i64> = LazyLock::new(|| monotonic_shift("self"));

pub fn monotonic_nanos() -> u64 {
    let own = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    (own.as_nanos() as u64).wrapping_sub(*SHIFT as u64)
}

/// Returns how long it is until `time`, or zero if that has passed.
pub fn time_until(time: u64) -> Duration {
    Duration::from_nanos(time.saturating_sub(monotonic_nanos()))
}
