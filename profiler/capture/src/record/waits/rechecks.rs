//! One of a monitor's waiters wakes by a timer now and then, looks, and sleeps again. Those sleeps are
//! one wait.

use foldhash::HashMap;

use super::{Phase, Stretch};

/// A look takes far less, with its spinning.
const MAX_GAP_NANOS: u64 = 1_000_000;

pub fn join(stretches: &mut Vec<Stretch>) {
    // For each thread whose last wait was such a sleep, its place in `joined`, and that of its wait for a CPU.
    let mut looking: HashMap<u32, (usize, Option<usize>)> = HashMap::default();
    let mut joined: Vec<Option<Stretch>> = Vec::with_capacity(stretches.len());
    for mut stretch in stretches.drain(..) {
        let thread = stretch.named.thread;
        match (looking.remove(&thread), stretch.phase) {
            (Some((sleep, None)), Phase::Woken) => {
                _ = looking.insert(thread, (sleep, Some(joined.len())))
            }
            (earlier, Phase::Blocked(blocked)) if is_exact_at_monitor(&stretch) => {
                if let Some((sleep, woken)) = earlier
                    && goes_on(&stretch, &joined[sleep], &joined[woken.unwrap_or(sleep)])
                {
                    let parts = [Some(sleep), woken].map(|it| joined[it?].take());
                    for earlier in parts.into_iter().flatten().rev() {
                        stretch.weight += earlier.weight;
                        (stretch.range.start, stretch.is_first) =
                            (earlier.range.start, earlier.is_first);
                    }
                }
                if !blocked.is_signalled {
                    looking.insert(thread, (joined.len(), None));
                }
            }
            _ => {}
        }
        joined.push(Some(stretch));
    }
    stretches.extend(joined.into_iter().flatten());
}

fn monitor(stretch: &Stretch) -> Option<u64> {
    stretch.lock().filter(|lock| lock.is_monitor).map(|lock| lock.id.address)
}

/// One that stands for others cannot be joined with a particular one.
fn is_exact_at_monitor(stretch: &Stretch) -> bool {
    monitor(stretch).is_some() && stretch.weight == stretch.range.end - stretch.range.start
}

fn goes_on(next: &Stretch, sleep: &Option<Stretch>, last: &Option<Stretch>) -> bool {
    let gap = last.as_ref().and_then(|last| next.range.start.checked_sub(last.range.end));
    sleep.as_ref().and_then(monitor) == monitor(next) && gap.is_some_and(|gap| gap <= MAX_GAP_NANOS)
}
