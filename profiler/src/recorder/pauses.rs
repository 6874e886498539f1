//! Makes timed pauses of the JVM's running totals.
//!
//! The time in pauses and the time between them add up to a clock that stands at the last start or
//! end of one. So the totals place each pause exactly, once that clock is tied to the kernel's.

use jprof_common::{
    layout::COLLECTORS,
    memory::Memory,
    stall::{PauseCounters, PauseRecord},
};

use crate::{
    hotspot::Jvm,
    samples::{Pause, Span},
};

/// Before JDK 13 that clock loses a little at each pause.
const MAX_DRIFT_NANOS: i128 = 20_000;
const NO_CAUSE: &str = "No GC";
/// This one counts the pauses of concurrent cycles, which set no cause of their own.
const CONCURRENT_COLLECTOR: usize = 2;

#[derive(Default)]
pub struct PauseTracker {
    last: Option<(PauseCounters, [u64; COLLECTORS])>,
    /// One that has begun, with its start on the JVM's clock.
    open: Option<(u64, Pause)>,
    /// The kernel's clock less the JVM's. Each record comes after what it tells, and so bounds this.
    offset: Option<i128>,
}

/// What the JVM calls the things in a record.
pub struct Names<'a> {
    pub operation: String,
    pub collectors: &'a [String; COLLECTORS],
}

impl PauseTracker {
    /// Once switches are traced, so that no pause comes between this and the first record.
    pub fn begin(&mut self, jvm: &Jvm) {
        if self.last.is_none() {
            let collections =
                jvm.layout.pause.collections.map(|it| jvm.memory.get(it).unwrap_or(0));
            self.last =
                PauseCounters::read(&jvm.memory, &jvm.layout.pause).map(|it| (it, collections));
        }
    }

    /// Returns the pause that has ended, if one has.
    pub fn take(&mut self, record: &PauseRecord, names: Names<'_>) -> Option<(Span, Pause)> {
        let now = record.counters;
        let (last, collections) = *self.last.get_or_insert((now, record.collections));
        let (begun, paused) =
            (now.pauses.checked_sub(last.pauses)?, now.paused.checked_sub(last.paused)?);
        self.last = Some((now, record.collections));
        let clock = now.between_pauses.wrapping_add(now.paused);
        let bound = i128::from(record.time) - i128::from(clock);
        let offset =
            *self.offset.insert(self.offset.map_or(bound, |it| bound.min(it + MAX_DRIFT_NANOS)));

        let new = Pause { operation: names.operation, count: begun, ..Pause::default() };
        let (start, mut pause, next) = match self.open.take() {
            Some((start, open)) => (start, open, (begun != 0).then_some(new)),
            None => (clock.wrapping_sub(paused), new, None),
        };
        pause.time_to_safepoint += now.stopping.saturating_sub(last.stopping);
        if let Some(index) = (0..COLLECTORS).rfind(|it| record.collections[*it] != collections[*it])
        {
            pause.collector.clone_from(&names.collectors[index]);
            pause.reason.clear();
        }
        if let Some(index) =
            names.collectors.iter().position(|it| *it == pause.collector && !it.is_empty())
        {
            let causes =
                record.causes.iter().take(if index == CONCURRENT_COLLECTOR { 1 } else { 2 });
            let cause = causes.map(|it| text(it)).find(|it| !it.is_empty() && it != NO_CAUSE);
            if pause.reason.is_empty() {
                pause.reason = cause.unwrap_or_default();
            }
        }
        if paused == 0 {
            self.open = (pause.count != 0).then_some((start, pause));
            return None;
        }
        self.open = next.map(|next| (clock, next));
        let start = u64::try_from(i128::from(start) + offset).ok()?;
        Some((start..start.checked_add(paused)?, pause))
    }
}

/// Up to the first zero.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_has_its_true_time_whether_or_not_it_was_seen_under_way() {
        let (mut tracker, collectors) =
            (PauseTracker::default(), ["young", "full", ""].map(String::from));
        let mut take = |time, [pauses, between_pauses, stopping, paused]: [u64; 4], young| {
            let mut record = PauseRecord {
                time,
                counters: PauseCounters { pauses, between_pauses, stopping, paused },
                collections: [young, 0, 0],
                ..bytemuck::Zeroable::zeroed()
            };
            record.causes[1][..4].copy_from_slice(b"Full");
            let found =
                tracker.take(&record, Names { operation: "Op".into(), collectors: &collectors });
            found.map(|(span, it)| (span, it.time_to_safepoint, it.reason, it.count))
        };
        // The JVM's clock is a million behind.
        assert_eq!(take(1_900_000, [5, 500, 10, 100], 1), None);
        assert_eq!(take(2_000_400, [6, 999_900, 40, 100], 2), None);
        assert_eq!(
            take(2_005_000, [6, 999_900, 40, 5100], 2),
            Some((2_000_000..2_005_000, 30, "Full".into(), 1))
        );
        assert_eq!(
            take(3_002_000, [7, 1_994_900, 47, 7100], 2),
            Some((3_000_000..3_002_000, 7, String::new(), 1))
        );
    }
}
