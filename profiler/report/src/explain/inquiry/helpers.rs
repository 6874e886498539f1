//! Replaces a wait for another thread with what that thread did. No context need have been passed
//! on, since the kernel says which thread ended the wait.

use std::sync::Arc;

use foldhash::HashMap;
use jprof_model::{SaturatingSum, samples::TimeRange, state::State};

use super::Inquiry;
use crate::explain::{
    CauseKind, QueueKind, Resource, SLACK_NANOS, intersection, length, only,
    slice::Slice,
    surroundings::{Sighting, Topic, joined},
    tasks::is_long_wait,
    timeline,
    work::{Step, ThreadKey},
};

/// Samples of an unmounted thread come at random, so its first and last can be this far from its
/// start and its end.
const SAMPLING_GAP_NANOS: u64 = 60_000_000;

/// Returns the parts that take the place of `slice`, if the thread that ended `wait` is known.
pub fn follow(inquiry: &Inquiry<'_>, slice: &Slice, wait: &Step) -> Option<Vec<Slice>> {
    let trail = match wait.facts().waker_id {
        Some(waker) => trail_of_waker(inquiry, ThreadKey::Id(inquiry.process, waker), wait),
        None => Vec::new(),
    };
    // An event loop's work is for anyone, and a thread does not wait for itself.
    let is_waiter =
        |it: &Sighting| slice.step.as_ref().is_some_and(|own| own.worker.key == it.step.worker.key);
    if trail.iter().any(|it| it.step.site.is_event_loop || is_waiter(it)) {
        return None;
    }
    let (earlier, busy) =
        trail.split_at(trail.iter().rposition(|it| it.is_idle).map_or(0, |it| it + 1));
    if busy.is_empty()
        && wait.awaits_result()
        && let Some(work) = work_of_virtual_thread(inquiry, wait)
    {
        return Some(charge(inquiry, slice, &work));
    }
    let last = trail.last()?;
    let queue_end = end_of_queue(inquiry, busy, wait);
    let start = queue_end.max(start_of_last_work(inquiry, earlier, busy, wait)).unwrap_or(0);
    let [mut before, during, _] = slice.split(&(start..u64::MAX));
    if queue_end.is_some() {
        before.kind = CauseKind::Queue;
        let name = last.step.worker.pool.clone();
        before.resource = Some(Resource::Queue { kind: QueueKind::Executor, name });
        // If the waker was not seen with a task of the request's own, the request may have shared the
        // result of the other task. Then the pool's other threads had no part in its wait.
        let has_own_task =
            busy.iter().any(|it| it.step.seen.start >= start && it.step.state != State::Runnable);
        before.sole_thread = (!has_own_task).then(|| last.step.worker.key.clone());
    } else if earlier.last().is_some_and(|it| it.step.seen.end == start) {
        // Whoever gave the thread its task was at work before that.
        let idle = earlier.iter().rev().take_while(|it| it.is_idle);
        before.lead = idle.map(|it| &it.step).find(|it| it.facts().waker_id.is_some()).cloned();
    }
    Some([before].into_iter().chain(charge(inquiry, &during, busy)).collect())
}

fn trail_of_waker(inquiry: &Inquiry<'_>, waker: ThreadKey, wait: &Step) -> Vec<Sighting> {
    let mut trail = inquiry.around().trail(&Topic::Thread(waker), &wait.range);
    trail.retain(|it| it.step.seen.start < wait.range.end);
    trail
}

/// Returns when the waker began the work that ended the wait: at the end of its last idle wait, or
/// of its work for the request before.
fn start_of_last_work(
    inquiry: &Inquiry<'_>,
    earlier: &[Sighting],
    busy: &[Sighting],
    wait: &Step,
) -> Option<u64> {
    let is_at_end =
        |it: &&Sighting| it.step.range.end.saturating_add(SLACK_NANOS) >= wait.range.end;
    let last_request = busy.iter().rev().take_while(is_at_end).find_map(Sighting::request);
    let is_other = |it: &&Sighting| {
        it.request().is_some() && it.request() != last_request && !inquiry.is_own(it.request())
    };
    busy.iter().rfind(is_other).or(earlier.last()).map(|it| it.step.seen.end)
}

/// Returns until when the task that was waited for lay in an executor's queue, if it did. That is
/// the end of the last task that the waker is known to have run for someone else.
fn end_of_queue(inquiry: &Inquiry<'_>, busy: &[Sighting], wait: &Step) -> Option<u64> {
    let waker = &busy.last()?.step.worker;
    let sites = || busy.iter().map(|it| &it.step.site);
    if !sites().any(|it| it.is_in_task) || sites().any(|it| it.is_serving) {
        return None;
    }
    let entry = |step: &Step| step.site.entries.as_ref().map(|it| it[0].clone());
    let last_entry = busy.iter().rev().find_map(|it| entry(&it.step));
    let is_foreign = |Sighting { step, .. }: &Sighting| {
        let began_earlier = step.seen.start.saturating_add(SLACK_NANOS) < inquiry.range.start;
        let is_other_work =
            is_long_wait(step) && entry(step).is_some_and(|it| Some(it) != last_entry);
        began_earlier || is_other_work
    };
    let foreign = busy.iter().filter(|it| match it.request() {
        Some(request) => !inquiry.is_own(Some(request)),
        None => is_foreign(it),
    });
    // A task's end also shows where it wakes the request that has waited for it.
    let is_woken_before = |it: &&Sighting| {
        it.step.facts().waker_id == Some(waker.thread.id)
            && it.step.awaits_result()
            && it.step.range.end < wait.range.end
            && it.step.worker.key != wait.worker.key
            && !inquiry.is_own(it.request())
    };
    let others = inquiry.around().sightings(&Topic::Working(inquiry.process), &wait.range);
    let ends = foreign.chain(others.filter(is_woken_before)).map(|it| it.step.seen.end);
    let queued = intersection(&wait.range, &(0..ends.max()?));
    let was_busy = busy[0].step.range.start <= queued.start + length(&queued) / 4 + SLACK_NANOS;
    let is_full = inquiry.around().is_pool_full(inquiry.process, &waker.pool, &queued);
    (!queued.is_empty() && was_busy && is_full).then_some(queued.end)
}

/// Returns the steps of the only virtual thread with no request that began and ended with the wait.
/// The kernel does not see one virtual thread wake another.
fn work_of_virtual_thread(inquiry: &Inquiry<'_>, wait: &Step) -> Option<Vec<Sighting>> {
    let tolerance = SAMPLING_GAP_NANOS + wait.error.min(length(&wait.range) / 3);
    let TimeRange { start, end } = wait.range;
    let near = start.saturating_sub(2 * tolerance)..end.saturating_add(2 * tolerance);
    let mut by_thread = HashMap::<_, Vec<_>>::default();
    for sighting in inquiry.around().sightings(&Topic::Working(inquiry.process), &near) {
        if sighting.step.worker.is_virtual && sighting.requester.is_none() {
            by_thread.entry(&sighting.step.worker.key).or_default().push(sighting);
        }
    }
    let fits = |(key, steps): &(&ThreadKey, Vec<&Sighting>)| {
        let first = steps.iter().map(|it| it.step.range.start).min().unwrap_or(0);
        let last = steps.iter().map(|it| it.step.range.end).max().unwrap_or(0);
        // A periodic job can have a run at each end of the wait, and nothing in between.
        let weight = steps.iter().map(|it| it.step.weight).saturating_sum();
        **key != wait.worker.key
            && weight >= (end - start) / 2
            && first.abs_diff(start) <= tolerance
            && last.abs_diff(end) <= tolerance
    };
    let (_, steps) = only(by_thread.into_iter().filter(fits))
        .filter(|_| end - start > 2 * SAMPLING_GAP_NANOS)?;
    Some(joined(steps.into_iter()))
}

/// Divides the time of `slice` among the steps of the helper. The rest stays as it was.
fn charge(inquiry: &Inquiry<'_>, slice: &Slice, work: &[Sighting]) -> Vec<Slice> {
    let steps = Vec::from_iter(work.iter().map(|it| it.step.clone()));
    let division = timeline::divide(&steps, &slice.range, inquiry.explainer.recorded.period);
    let charged = division.charges.into_iter().map(|it| Slice {
        helper: Some(Arc::new(work[it.step].actor())),
        ..Slice::of_step(&steps[it.step], it.range, it.nanos)
    });
    let rest = Slice { nanos: division.unplaced, ..slice.part(&(0..0)) };
    charged.chain(division.gaps.iter().map(|gap| slice.part(gap))).chain([rest]).collect()
}
