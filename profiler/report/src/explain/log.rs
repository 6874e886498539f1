//! Keeps things that have a range of time, and finds those that overlap another range.

use std::collections::VecDeque;

use jprof_model::samples::TimeRange;

use super::length;

/// Entries are kept apart by these lengths, so that long ones do not widen the search among short ones.
const CLASS_NANOS: [u64; 3] = [50_000_000, 1_000_000_000, 10_000_000_000];

pub(super) trait Timed {
    fn range(&self) -> &TimeRange;
}

/// It has the entries of each class of lengths.
pub(super) struct Log<T>([Entries<T>; CLASS_NANOS.len() + 1]);

struct Entries<T> {
    /// These are in order of their starts.
    all: VecDeque<T>,
    longest: u64,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Entries { all: VecDeque::new(), longest: 0 }))
    }
}

impl<T: Timed> Log<T> {
    /// This is quick if entries come nearly in order of their starts.
    pub fn add(&mut self, entry: T) {
        let range = entry.range().clone();
        let Entries { all, longest } =
            &mut self.0[CLASS_NANOS.partition_point(|it| *it < length(&range))];
        *longest = length(&range).max(*longest);
        match all.back().is_some_and(|last| last.range().start > range.start) {
            true => all.insert(all.partition_point(|it| it.range().start <= range.start), entry),
            false => all.push_back(entry),
        }
    }

    /// Returns the entries that overlap or touch `range`, in no particular order.
    pub fn within(&self, range: &TimeRange) -> impl Iterator<Item = &T> + use<'_, T> {
        let TimeRange { start, end } = *range;
        self.0.iter().flat_map(move |Entries { all, longest }| {
            let first = all.partition_point(|it| it.range().start < start.saturating_sub(*longest));
            let near = all.range(first..).take_while(move |it| it.range().start <= end);
            near.filter(move |it| it.range().end >= start)
        })
    }

    /// Forgets the entries that began before `time`, and returns how many are left.
    pub fn forget_before(&mut self, time: u64) -> usize {
        for Entries { all, .. } in &mut self.0 {
            all.drain(..all.partition_point(|it| it.range().start < time));
        }
        self.0.iter().map(|it| it.all.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Timed for TimeRange {
        fn range(&self) -> &TimeRange {
            self
        }
    }

    proptest::proptest! {
        #[test]
        fn a_search_finds_just_the_entries_that_reach_its_range(
            entries in proptest::collection::vec((0..1000_u64, 0..1200_u64), 0..50),
            start in 0..1000_u64,
            millis in 0..200_u64,
        ) {
            let nanos = |(start, millis): (u64, u64)| start * 1_000_000..(start + millis) * 1_000_000;
            let (mut log, range) = (Log::default(), nanos((start, millis)));
            let mut expected = Vec::from_iter(entries.into_iter().map(nanos));
            expected.iter().for_each(|it| log.add(it.clone()));
            expected.retain(|it| it.start <= range.end && it.end >= range.start);
            let mut found = Vec::from_iter(log.within(&range).cloned());
            for all in [&mut found, &mut expected] {
                all.sort_by_key(|it| (it.start, it.end));
            }
            proptest::prop_assert_eq!(found, expected);
        }
    }
}
