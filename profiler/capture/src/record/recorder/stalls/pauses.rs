//! Works out the start and length of each pause from the JVM's running totals.
//!
//! The time in pauses and the time between them add up to a clock, the "JVM's clock", which stands
//! at the last start or end of a pause. So the totals place each pause exactly, once that clock is
//! tied to the kernel's.

use jprof_common::{
    layout::COLLECTORS,
    memory::Memory,
    stall::{PauseCounters, PauseRecord},
};
use jprof_model::samples::{Pause, TimeRange};

use crate::hotspot::Jvm;

/// Before JDK 13 the JVM's clock loses up to this much at each pause.
const MAX_DRIFT_NANOS: i128 = 20_000;
/// The VM thread goes from one pause to the next within this time, unless it sleeps in between.
const BACK_TO_BACK_NANOS: u64 = 2_000_000;
const NO_CAUSE: &str = "No GC";
/// The index of the collector that counts the pauses of concurrent cycles, which set no cause of
/// their own.
const CONCURRENT_COLLECTOR: usize = 2;

#[derive(Default)]
pub struct PauseTracker {
    /// The counters of pauses and of collections, as they were last read.
    last: Option<(PauseCounters, [u64; COLLECTORS])>,
    /// A pause that has begun and not ended, with its start on the JVM's clock.
    open: Option<(u64, Pause)>,
    /// Whether the open pause may have ended already, right after the pause before it.
    may_be_over: bool,
    /// When the counters were first read, on the kernel's clock.
    since: u64,
    /// The kernel's clock minus the JVM's. Each record is made after the events that it reports,
    /// and so gives an upper bound for this.
    clock_offset: Option<i128>,
}

/// What is needed from a JVM to make sense of one of its records of a pause.
pub struct PauseDetails<'a> {
    /// From JDK 13, the time in pauses begins only once all threads have stopped.
    pub counts_stopping_apart: bool,
    pub operation: String,
    pub collectors: &'a [String; COLLECTORS],
}

impl PauseTracker {
    /// Takes the first reading of the counters, unless there has been one.
    pub fn begin(&mut self, jvm: &Jvm, time: u64) {
        if self.last.is_none() {
            self.since = time;
            let collections =
                jvm.layout.pause.collections.map(|it| jvm.memory.get(it).unwrap_or(0));
            self.last =
                PauseCounters::read(&jvm.memory, &jvm.layout.pause).map(|it| (it, collections));
        }
    }

    /// Returns the pause that has ended, if one has.
    pub fn take(
        &mut self,
        record: &PauseRecord,
        details: PauseDetails<'_>,
    ) -> Option<(TimeRange, Pause)> {
        let now = record.counters;
        let (last, collections) = *self.last.get_or_insert((now, record.collections));
        let begun = now.pauses.checked_sub(last.pauses)?;
        let paused = now.paused.checked_sub(last.paused)?;
        self.last = Some((now, record.collections));
        // This gives the part of the time to stop all threads that the total of the pauses leaves
        // out.
        let left_out = |stopping: u64| if details.counts_stopping_apart { stopping } else { 0 };
        let clock =
            now.between_pauses.wrapping_add(now.paused).wrapping_add(left_out(now.stopping));
        let bound = i128::from(record.time) - i128::from(clock);
        self.clock_offset =
            Some(self.clock_offset.map_or(bound, |it| bound.min(it + MAX_DRIFT_NANOS)));

        let stopping = now.stopping.saturating_sub(last.stopping);
        let new = Pause {
            operation: details.operation,
            count: begun,
            time_to_safepoint: stopping,
            ..Pause::default()
        };
        let new_start = clock.wrapping_sub(left_out(stopping));
        let has_slept = now.between_pauses.saturating_sub(last.between_pauses) > BACK_TO_BACK_NANOS;
        // In these cases the open pause was indeed over, and its time was counted with the pause
        // before it.
        self.open.take_if(|_| self.may_be_over && begun != 0 && (paused == 0 || has_slept));
        let (start, mut pause, next) = match self.open.take() {
            Some((start, open)) if begun != 0 => (start, open, Some((new_start, new))),
            Some((start, open)) => (
                start,
                Pause {
                    time_to_safepoint: open.time_to_safepoint.saturating_add(stopping),
                    ..open
                },
                None,
            ),
            None => (new_start.wrapping_sub(paused), new, None),
        };
        if let Some(index) = (0..COLLECTORS).rfind(|it| record.collections[*it] != collections[*it])
        {
            pause.collector.clone_from(&details.collectors[index]);
            pause.reason.clear();
        }
        if let Some(index) =
            details.collectors.iter().position(|it| *it == pause.collector && !it.is_empty())
        {
            let causes =
                record.causes.iter().take(if index == CONCURRENT_COLLECTOR { 1 } else { 2 });
            let cause =
                causes.map(|it| text_before_nul(it)).find(|it| !it.is_empty() && it != NO_CAUSE);
            if pause.reason.is_empty() {
                pause.reason = cause.unwrap_or_default();
            }
        }
        if paused == 0 {
            self.may_be_over = false;
            self.open = (pause.count != 0).then_some((start, pause));
            return None;
        }
        self.open = next;
        self.may_be_over = true;
        let length = paused.checked_add(left_out(pause.time_to_safepoint))?;
        Some((self.range(start, length)?, pause))
    }

    /// Returns the part up to `end` of a pause that still goes on.
    pub fn cut_short(&mut self, end: u64) -> Option<(TimeRange, Pause)> {
        let (start, pause) = self.open.take().filter(|_| !self.may_be_over)?;
        let start = u64::try_from(i128::from(start) + self.clock_offset?).ok()?.max(self.since);
        (start < end).then_some((start..end, pause))
    }

    /// Moves a pause from the JVM's clock to the kernel's, and cuts off what came before the
    /// recording.
    fn range(&self, start: u64, length: u64) -> Option<TimeRange> {
        let start = u64::try_from(i128::from(start) + self.clock_offset?).ok()?;
        Some(start.max(self.since)..start.checked_add(length)?).filter(|range| !range.is_empty())
    }
}

pub fn text_before_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_has_its_true_time_whether_or_not_it_was_seen_under_way() {
        for counts_stopping_apart in [false, true] {
            let mut tracker = PauseTracker::default();
            let collectors = ["young", "full", ""].map(String::from);
            let mut take = |time, [pauses, between_pauses, stopping, paused]: [u64; 4], young| {
                let mut record = PauseRecord {
                    time,
                    counters: PauseCounters { pauses, between_pauses, stopping, paused },
                    collections: [young, 0, 0],
                    ..bytemuck::Zeroable::zeroed()
                };
                record.causes[1][..4].copy_from_slice(b"Full");
                let details = PauseDetails {
                    counts_stopping_apart,
                    operation: "Op".into(),
                    collectors: &collectors,
                };
                tracker
                    .take(&record, details)
                    .map(|(range, it)| (range, it.time_to_safepoint, it.reason))
            };
            let less =
                |paused, stopping| if counts_stopping_apart { paused - stopping } else { paused };
            // The JVM's clock is a million behind.
            assert_eq!(take(1_900_000, [5, 500, 10, less(100, 10)], 1), None);
            assert_eq!(take(2_000_400, [6, 999_900, 40, less(100, 10)], 2), None);
            let ended = take(2_005_000, [6, 999_900, 40, less(5100, 40)], 2);
            assert_eq!(ended, Some((2_000_000..2_005_000, 30, "Full".into())));
            let unseen = take(3_002_000, [7, 1_994_900, 47, less(7100, 47)], 2);
            assert_eq!(unseen, Some((3_000_000..3_002_000, 7, String::new())));
            // Two pauses end together. The pause after them is neither late nor mistaken for the
            // second.
            assert_eq!(take(4_000_001, [8, 2_992_900, 47, less(7100, 47)], 2), None);
            assert_eq!(
                take(4_003_000, [9, 2_992_900, 47, less(10_100, 47)], 2).unwrap().0,
                4_000_000..4_003_000
            );
            assert_eq!(
                take(9_001_000, [10, 7_989_900, 47, less(11_100, 47)], 2).unwrap().0,
                9_000_000..9_001_000
            );
            assert_eq!(take(9_500_000, [11, 8_488_900, 47, less(11_100, 47)], 2), None);
            assert_eq!(tracker.cut_short(9_600_000).unwrap().0, 9_500_000..9_600_000);
        }
    }
}
