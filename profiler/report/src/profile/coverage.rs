//! The time that a profile covers. Merged files can overlap, and can leave gaps.

use std::{collections::BTreeMap, time::Duration};

use jprof_model::samples::TimeRange;

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Maps the start of each range to its end. No range touches another.
    ranges: BTreeMap<u64, u64>,
    /// The total length, in nanoseconds, of the ranges whose start is unknown.
    undated: u64,
    has_unknown_length: bool,
}

impl Coverage {
    pub fn add(&mut self, TimeRange { mut start, mut end }: TimeRange) {
        if start == 0 {
            self.undated = self.undated.saturating_add(end);
            self.has_unknown_length |= end == 0;
            return;
        }
        end = end.max(start);
        while let Some((&from, &to)) =
            self.ranges.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            self.ranges.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.ranges.insert(start, end);
    }

    pub fn append(&mut self, other: &Self) {
        let undated = self.undated.saturating_add(other.undated);
        self.include(other);
        self.undated = undated;
    }

    /// Adds the coverage of a profile of the same time, such as that of another event. Unlike in
    /// [`Self::append`], undated time is taken to overlap, and does not add up.
    pub fn include(&mut self, other: &Self) {
        other.ranges().for_each(|range| self.add(range));
        self.undated = self.undated.max(other.undated);
        self.has_unknown_length |= other.has_unknown_length;
    }

    /// Whether the middle of `range` is covered.
    pub fn overlaps(&self, range: &TimeRange) -> bool {
        let middle = range.start.midpoint(range.end);
        range.start != 0
            && self.ranges.range(..=middle).next_back().is_some_and(|(_, end)| middle < *end)
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = TimeRange> {
        self.ranges.iter().map(|(start, end)| *start..*end)
    }

    pub fn start(&self) -> Option<u64> {
        self.ranges().next().map(|first| first.start)
    }

    /// Returns the time that is covered, or zero if the length of any part is unknown.
    pub fn duration(&self) -> Duration {
        let nanos = self
            .ranges()
            .map(|range| range.end - range.start)
            .fold(self.undated, u64::saturating_add);
        Duration::from_nanos(if self.has_unknown_length { 0 } else { nanos })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_and_gaps_not_at_all() {
        let mut coverage = Coverage::default();
        [50..60, 10..20, 15..30, 30..35, 10..20, 0..7].into_iter().for_each(|it| coverage.add(it));
        assert_eq!(Vec::from_iter(coverage.ranges()), [10..35, 50..60]);
        assert_eq!(coverage.duration().as_nanos(), 42);
        coverage.add(0..0);
        assert_eq!(coverage.duration(), Duration::ZERO);
    }
}
