//! Combines the two ways in which the waits of unmounted virtual threads are seen.
//!
//! Random samples stand for the time of all threads. A thread that works for a request is also
//! followed. Its followed time replaces the random samples of that thread at that time, so no time
//! counts twice, and totals stay unbiased however many threads could be followed.

use foldhash::HashMap;
use jprof_model::{Pid, samples::TimeRange};

use super::WaitSegment;

/// A wait of an unmounted virtual thread.
pub struct PolledWait {
    /// The thread's process, and its Java id.
    pub thread: (Pid, i64),
    pub segment: WaitSegment,
    /// Whether it is a followed wait, and not a random sample.
    pub is_followed: bool,
}

/// Returns the followed waits, and the parts of the random samples that those do not cover. The
/// followed waits of each thread must be in order of time.
pub fn combine(waits: Vec<PolledWait>) -> Vec<WaitSegment> {
    let mut followed: HashMap<(Pid, i64), Vec<TimeRange>> = HashMap::default();
    for wait in waits.iter().filter(|it| it.is_followed) {
        followed.entry(wait.thread).or_default().push(wait.segment.range.clone());
    }
    let mut segments = Vec::with_capacity(waits.len());
    for PolledWait { thread, segment, is_followed } in waits {
        if is_followed {
            segments.push(segment);
            continue;
        }
        let TimeRange { mut start, end } = segment.range;
        let covered = followed.get(&thread).map_or(&[][..], Vec::as_slice);
        let later = &covered[covered.partition_point(|it| it.end <= start)..];
        for range in later.iter().take_while(|it| it.start < end) {
            segments.extend((start < range.start).then(|| segment.part(start..range.start)));
            start = start.max(range.end);
        }
        segments.extend((start < end).then(|| segment.part(start..end)));
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{record::waits::Phase, unwind::symbolize::NamedStack};

    fn wait(id: i64, range: TimeRange, stands_for: u64, facts: Option<u32>) -> PolledWait {
        let segment = WaitSegment {
            named: NamedStack::plain(0, 0),
            weight: (range.end - range.start) * stands_for,
            range,
            is_first: true,
            phase: Phase::Preempted,
            facts,
        };
        PolledWait { thread: (Pid(1), id), segment, is_followed: facts.is_some() }
    }

    #[test]
    fn a_random_sample_keeps_only_the_time_in_which_its_own_thread_was_not_followed() {
        let waits = vec![
            wait(7, 0..100, 50, None),
            wait(7, 100..200, 50, None),
            wait(8, 100..200, 50, None),
            wait(7, 20..30, 1, Some(5)),
            wait(7, 60..300, 1, Some(5)),
        ];
        let segments = combine(waits);
        let parts = segments.into_iter().map(|it| (it.range, it.weight, it.facts.is_some()));
        let expected = [
            (0..20, 1000, false),
            (30..60, 1500, false),
            (100..200, 5000, false),
            (20..30, 10, true),
            (60..300, 240, true),
        ];
        assert_eq!(Vec::from_iter(parts), expected);
    }
}
