//! Joins the sleeps of one wait for a monitor. HotSpot has one of a monitor's waiters wake by a
//! timer now and then, check the monitor, and sleep again, which the kernel sees as separate waits.

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;

use super::{Phase, WaitSegment};

/// Two sleeps are joined if no more than this is unaccounted for between them. A recheck takes far
/// less, even with its spinning.
const MAX_GAP_NANOS: u64 = 1_000_000;

/// A sleep that no other thread was seen to end, and the waits for a CPU that have followed it.
struct Recheck {
    monitor: Option<u64>,
    /// The indices of those segments in the joined list.
    parts: Vec<usize>,
    is_sleep_long: bool,
    /// When the last of them ended.
    end: u64,
    /// How much more time can be unaccounted for before the next sleep is a wait of its own.
    gap_left: u64,
}

impl Recheck {
    fn after(sleep: &WaitSegment, index: usize) -> Self {
        Self {
            monitor: monitor(sleep),
            parts: vec![index],
            is_sleep_long: sleep.weight >= LONG_WAIT_NANOS,
            end: sleep.range.end,
            gap_left: MAX_GAP_NANOS,
        }
    }

    /// Moves on to the thread's next segment, unless the recheck cannot have lasted until then.
    fn reach(self, next: &WaitSegment) -> Option<Self> {
        let gap_left = self.gap_left.checked_sub(next.range.start.checked_sub(self.end)?)?;
        Some(Self { gap_left, end: next.range.end, ..self })
    }
}

pub fn join(segments: &mut Vec<WaitSegment>) {
    let mut rechecking: HashMap<u32, Recheck> = HashMap::default();
    let mut joined: Vec<Option<WaitSegment>> = Vec::with_capacity(segments.len());
    for mut segment in segments.drain(..) {
        let thread = segment.named.thread;
        match (rechecking.remove(&thread).and_then(|it| it.reach(&segment)), segment.phase) {
            (Some(mut recheck), Phase::Woken | Phase::Preempted) => {
                // A wake-up that was seen proves that a timer ended the sleep, so the monitor is still
                // taken. On a busy machine the recheck can then hold a wait for a CPU that was too
                // short to be kept.
                if matches!(segment.phase, Phase::Woken) && recheck.is_sleep_long {
                    recheck.gap_left = LONG_WAIT_NANOS;
                }
                recheck.parts.push(joined.len());
                rechecking.insert(thread, recheck);
            }
            (earlier, Phase::Blocked(blocked)) if is_exact_at_monitor(&segment) => {
                let earlier = earlier.filter(|it| it.monitor == monitor(&segment));
                let parts = earlier.into_iter().flat_map(|it| it.parts).rev();
                for earlier in parts.filter_map(|index| joined[index].take()) {
                    segment.weight += earlier.weight;
                    (segment.range.start, segment.is_first) =
                        (earlier.range.start, earlier.is_first);
                }
                if !blocked.is_signalled {
                    rechecking.insert(thread, Recheck::after(&segment, joined.len()));
                }
            }
            _ => {}
        }
        joined.push(Some(segment));
    }
    segments.extend(joined.into_iter().flatten());
}

fn monitor(segment: &WaitSegment) -> Option<u64> {
    segment.lock().filter(|lock| lock.is_monitor).map(|lock| lock.id.address)
}

/// Returns whether a segment is at a monitor and weighs just what it lasted. A sampled wait stands
/// for others too, and so cannot be joined with any particular one.
fn is_exact_at_monitor(segment: &WaitSegment) -> bool {
    monitor(segment).is_some() && segment.weight == segment.range.end - segment.range.start
}
