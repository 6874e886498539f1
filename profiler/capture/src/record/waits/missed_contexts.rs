//! Fills in the requests that could not be read because of a full collection.
//!
//! A wait that ends during a full collection has no request, since the heap cannot be read then.
//! But its thread runs no Java code before the pause is over, so its next wait has the same
//! request.

use foldhash::HashMap;
use jprof_model::{
    frames::Thread,
    samples::{Stall, StallCause, TimeRange},
};

use super::WaitSegment;

pub fn fill_in(segments: &mut [WaitSegment], stalls: &[Stall], threads: &[Thread]) {
    if !segments.iter().any(|it| it.named.is_context_missed) {
        return;
    }
    let pauses =
        Vec::from_iter(stalls.iter().filter(|it| matches!(it.cause, StallCause::Pause(_))));
    // For each thread, this has the start and the request of its next segment, and whether that
    // request was itself filled in.
    let mut next: HashMap<u32, (u64, Option<u32>, bool)> = HashMap::default();
    for WaitSegment { named, range, .. } in segments.iter_mut().rev() {
        let thread = &threads[named.thread as usize];
        let was_missed = named.is_context_missed;
        let is_paused = |gap: TimeRange| {
            pauses.iter().any(|it| {
                it.process == thread.process
                    && it.range.start <= gap.start
                    && gap.end < it.range.end
            })
        };
        if let Some((start, request, is_filled_in)) =
            next.remove(&named.thread).filter(|_| was_missed && !thread.is_unmounted())
            && ((is_filled_in && start == range.end) || is_paused(range.end..start))
        {
            (named.request, named.is_context_missed) = (request, false);
        }
        if !named.is_context_missed {
            next.insert(named.thread, (range.start, named.request, was_missed));
        }
    }
}
