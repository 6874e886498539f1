//! A time namespace shifts the monotonic clock of its processes, but not that of BPF programs.

use std::{fmt::Display, fs, os::unix::fs::MetadataExt};

/// The inode of the initial time namespace is a constant.
const INITIAL_TIME_NAMESPACE: u64 = 0xefff_fffa;

/// Returns by how many nanoseconds a process's monotonic clock is ahead of the host's. `process` is
/// its name in `/proc`.
pub fn monotonic_shift(process: impl Display) -> i64 {
    // `timens_offsets` describes the namespace of the process's children. After `unshare`, the
    // process itself can still be in the initial one, so that is checked first.
    let namespace = fs::metadata(format!("/proc/{process}/ns/time"));
    let is_shifted = namespace.is_ok_and(|it| it.ino() != INITIAL_TIME_NAMESPACE);
    let offsets = fs::read_to_string(format!("/proc/{process}/timens_offsets"));
    offsets.ok().filter(|_| is_shifted).and_then(|offsets| parse(&offsets)).unwrap_or(0)
}

/// Each line of `offsets` has a clock's name, seconds, and nanoseconds that are never negative.
fn parse(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shift_of_a_time_namespace_can_be_positive_or_negative() {
        let shift = super::parse;
        assert_eq!(
            shift("monotonic      86400         5\nboottime 7 0\n"),
            Some(86_400_000_000_005)
        );
        assert_eq!(shift("monotonic -2 500000000\nboottime 0 0\n"), Some(-1_500_000_000));
    }
}
