//! Keeps things that have a range of time, and finds those that overlap another range.

use std::collections::VecDeque;

use jprof_model::samples::TimeRange;

use super::length;

/// Entries are kept apart by these lengths, so that long ones do not widen the search among short ones.
const CLASS_NANOS: [u64; 3] = [50_000_000, 1_000_000_000, 10_000_000_000];
/// To make room for a late entry, at most this many others are moved.
const MAX_MOVED: usize = 1024;

pub(super) trait Timed {
    fn range(&self) -> &TimeRange;
}

pub(super) struct Log<T>(Vec<Run<T>>);

/// Entries of one class of lengths, in order of their starts.
struct Run<T> {
    class: usize,
    all: VecDeque<T>,
    longest: u64,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Timed> Log<T> {
    /// An entry that is far out of order begins a new run, as where recordings overlap in time.
    pub fn add(&mut self, entry: T) {
        let (start, longest) = (entry.range().start, length(entry.range()));
        let class = CLASS_NANOS.partition_point(|it| *it < longest);
        let latest = self.0.iter_mut().rfind(|it| it.class == class);
        let is_later = |it: Option<&T>| it.is_some_and(|it| it.range().start > start);
        let Some(run) = latest.filter(|it| !is_later(it.all.iter().nth_back(MAX_MOVED))) else {
            // Most logs have one run, and very many logs are kept at a time.
            self.0.reserve_exact(1);
            return self.0.push(Run { class, all: [entry].into(), longest });
        };
        run.longest = run.longest.max(longest);
        match is_later(run.all.back()) {
            true => run.all.insert(run.all.partition_point(|it| it.range().start <= start), entry),
            false => run.all.push_back(entry),
        }
    }

    /// Returns the entries that overlap or touch `range`, in no particular order.
    pub fn within(&self, range: &TimeRange) -> impl Iterator<Item = &T> + use<'_, T> {
        let TimeRange { start, end } = *range;
        self.0.iter().flat_map(move |Run { all, longest, .. }| {
            let first = all.partition_point(|it| it.range().start < start.saturating_sub(*longest));
            let near = all.range(first..).take_while(move |it| it.range().start <= end);
            near.filter(move |it| it.range().end >= start)
        })
    }

    /// Forgets the entries that began before `time`, and returns how many are left.
    pub fn forget_before(&mut self, time: u64) -> usize {
        self.0.retain_mut(|Run { all, .. }| {
            all.drain(..all.partition_point(|it| it.range().start < time));
            !all.is_empty()
        });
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

    #[test]
    fn recordings_that_overlap_in_time_get_a_run_each_and_are_searched_and_forgotten_together() {
        let mut log = Log::default();
        (0..3).flat_map(|_| 0..5000).for_each(|start| log.add(start..start));
        assert_eq!((log.0.len(), log.within(&(10..11)).count()), (3, 6));
        assert_eq!(log.forget_before(4000), 3000);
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
