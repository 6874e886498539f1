//! Ranges of time.

use std::ops::Range;

/// A range of time, in nanoseconds since 1970. If it starts at zero, only its length is known.
pub type TimeRange = Range<u64>;
