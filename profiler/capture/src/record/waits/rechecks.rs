//! Joins the sleeps of one wait for a monitor. HotSpot has one of a monitor's waiters wake by a
//! timer now and then, check the monitor, and sleep again, which the kernel sees as separate waits.

use foldhash::HashMap;

use super::{Phase, WaitSegment};

/// Two sleeps are joined if no more than this lies between them. A recheck takes far less, even
/// with its spinning.
const MAX_GAP_NANOS: u64 = 1_000_000;

pub fn join(segments: &mut Vec<WaitSegment>) {
    // For each thread whose last sleep was ended by a timer, this has the index in `joined` of that
    // sleep, and of the wait for a CPU that followed it.
    let mut rechecking: HashMap<u32, (usize, Option<usize>)> = HashMap::default();
    let mut joined: Vec<Option<WaitSegment>> = Vec::with_capacity(segments.len());
    for mut segment in segments.drain(..) {
        let thread = segment.named.thread;
        match (rechecking.remove(&thread), segment.phase) {
            (Some((sleep, None)), Phase::Woken) => {
                _ = rechecking.insert(thread, (sleep, Some(joined.len())))
            }
            (earlier, Phase::Blocked(blocked)) if is_exact_at_monitor(&segment) => {
                if let Some((sleep, woken)) = earlier
                    && continues(&segment, &joined[sleep], &joined[woken.unwrap_or(sleep)])
                {
                    let parts = [Some(sleep), woken].map(|it| joined[it?].take());
                    for earlier in parts.into_iter().flatten().rev() {
                        segment.weight += earlier.weight;
                        (segment.range.start, segment.is_first) =
                            (earlier.range.start, earlier.is_first);
                    }
                }
                if !blocked.is_signalled {
                    rechecking.insert(thread, (joined.len(), None));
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

/// Returns whether `next` is at the same monitor as `sleep`, and begins right after `last`.
fn continues(next: &WaitSegment, sleep: &Option<WaitSegment>, last: &Option<WaitSegment>) -> bool {
    let gap = last.as_ref().and_then(|last| next.range.start.checked_sub(last.range.end));
    sleep.as_ref().and_then(monitor) == monitor(next) && gap.is_some_and(|gap| gap <= MAX_GAP_NANOS)
}
