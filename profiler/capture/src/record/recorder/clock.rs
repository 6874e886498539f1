//! The clock that samples carry, which is the host's monotonic one.

use std::{fs, os::unix::fs::MetadataExt, sync::LazyLock, time::Duration};

use rustix::time::{ClockId, clock_gettime};

/// The inode of the initial time namespace is a constant.
const INITIAL_TIME_NAMESPACE: u64 = 0xefff_fffa;

/// A time namespace shifts jprof's own clock by this many nanoseconds, but not that of BPF programs.
static SHIFT: LazyLock<i64> = LazyLock::new(|| {
    // `timens_offsets` describes the namespace of jprof's children. After `unshare`, jprof itself
    // can still be in the initial one, so that is checked first.
    let is_shifted =
        fs::metadata("/proc/self/ns/time").is_ok_and(|it| it.ino() != INITIAL_TIME_NAMESPACE);
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok().filter(|_| is_shifted);
    offsets.and_then(|offsets| monotonic_shift(&offsets)).unwrap_or(0)
});

pub fn monotonic_nanos() -> u64 {
    let own = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    (own.as_nanos() as u64).wrapping_sub(*SHIFT as u64)
}

/// Returns how long it is until `time`, or zero if that has passed.
pub fn time_until(time: u64) -> Duration {
    Duration::from_nanos(time.saturating_sub(monotonic_nanos()))
}

/// Returns the monotonic clock's shift in nanoseconds. Each line of `offsets` has a clock's name,
/// seconds, and nanoseconds that are never negative.
fn monotonic_shift(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shift_of_a_time_namespace_can_be_positive_or_negative() {
        let shift = super::monotonic_shift;
        assert_eq!(
            shift("monotonic      86400         5\nboottime 7 0\n"),
            Some(86_400_000_000_005)
        );
        assert_eq!(shift("monotonic -2 500000000\nboottime 0 0\n"), Some(-1_500_000_000));
    }
}
