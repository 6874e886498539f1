//! Ranges of time.

use std::ops::Range;

/// A range of time, in nanoseconds since 1970. If it starts at zero, only its length is known.
pub type TimeRange = Range<u64>;

/// Sorts ranges, and joins those that are no further apart than `widest_gap`.
pub fn merge_ranges(ranges: &mut Vec<TimeRange>, widest_gap: u64) {
    ranges.sort_by_key(|it| it.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start.saturating_sub(last.end) <= widest_gap;
        last.end = if is_near { last.end.max(next.end) } else { last.end };
        is_near
    });
}
