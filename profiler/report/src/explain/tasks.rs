//! Tells one slow task from a run of quick ones. A thread can take its next task without waiting,
//! and samples do not show that moment.

use std::sync::Arc;

use foldhash::HashSet;
use jprof_model::{SaturatingSum, samples::TimeRange};

use super::{
    TrackedRequest, length, ranked,
    work::{Basis, Step},
};
use crate::filter::Identity;

/// Shorter work that has no request is never listed.
pub const MIN_TASK_NANOS: u64 = 100_000_000;

/// The JVM starts these threads itself, although they can run the application's code.
const THREADS_WITHOUT_TASKS: [&str; 5] =
    ["main", "DestroyJavaVM", "Finalizer", "Reference Handler", "Common-Cleaner"];

pub(super) fn can_have_tasks(thread: &str) -> bool {
    !THREADS_WITHOUT_TASKS.contains(&thread)
}

pub(super) fn is_long_wait(step: &Step) -> bool {
    step.basis == Basis::Measured && length(&step.range) >= MIN_TASK_NANOS
}

/// Returns the heaviest of the steps' entries of one level, and whether nearly all that have an
/// entry have that one.
fn heaviest_entry(steps: &[Step], level: usize) -> Option<(&Arc<str>, bool)> {
    let entries =
        steps.iter().filter_map(|it| Some((&it.site.entries.as_ref()?[level], it.weight)));
    let entries = ranked(entries);
    let total = entries.iter().map(|(_, weight)| *weight).saturating_sum();
    entries.first().map(|(entry, weight)| (*entry, *weight >= total / 5 * 4))
}

/// Returns the application's method under which the steps are listed, if they have any.
pub(super) fn entry_of(steps: &[Step]) -> Option<Arc<str>> {
    let [telling, outermost] = [heaviest_entry(steps, 0)?, heaviest_entry(steps, 1)?];
    Some(if telling.1 || !outermost.1 { telling.0 } else { outermost.0 }.clone())
}

pub(super) fn has_one_entry(steps: &[Step]) -> bool {
    (0..2).any(|level| heaviest_entry(steps, level).is_some_and(|(_, is_only)| is_only))
}

/// Whether the thread was seen to return from the application to its pool, and to enter it again.
pub(super) fn reenters_application(steps: &[Step]) -> bool {
    let has_entry = |step: &Step| step.site.entries.is_some();
    let inner = steps.iter().position(has_entry).zip(steps.iter().rposition(has_entry));
    inner.is_some_and(|(first, last)| {
        steps[first..last].iter().any(|it| it.site.is_in_task && !has_entry(it))
    })
}

/// Returns the parts of work that may be many tasks which are each one task.
///
/// One wait always lies within one task. Long waits that follow each other closely, under one of
/// the application's methods, are taken to be one task until the same call comes again.
pub(super) fn certain_ranges(many: &TrackedRequest) -> Vec<TimeRange> {
    let mut ranges = Vec::<TimeRange>::new();
    let mut paths = HashSet::default();
    let mut last: Option<&Step> = None;
    for wait in many.work.steps.iter().filter(|it| is_long_wait(it) && it.site.entries.is_some()) {
        let continues = last.is_some_and(|last| {
            let gap = wait.range.start.saturating_sub(last.range.end);
            let entry = |step: &Step| step.site.entries.as_ref().map(|it| it[0].clone());
            gap <= length(&last.range)
                && entry(last) == entry(wait)
                && !paths.contains(&wait.site.path)
        });
        match ranges.last_mut().filter(|_| continues) {
            Some(range) => range.end = range.end.max(wait.range.end),
            None => {
                paths.clear();
                ranges.push(wait.range.clone());
            }
        }
        paths.insert(wait.site.path);
        last = Some(wait);
    }
    ranges
}

/// Takes the work in each of `ranges` out as a task, and leaves the rest.
pub(super) fn take_parts(many: &mut TrackedRequest, ranges: Vec<TimeRange>) -> Vec<TrackedRequest> {
    let mut parts = Vec::new();
    let mut rest = Vec::new();
    for range in ranges.into_iter().rev() {
        rest.push(many.work.split_off(range.end));
        let work = many.work.split_off(range.start);
        let Some(first) = work.steps.first() else { continue };
        let thread = &first.worker.thread;
        let identity = Identity::Work(thread.process, thread.name.clone(), range.start);
        let mut part = TrackedRequest::new(identity, many.service.clone());
        part.add_labels(&many.labels);
        part.add_work(work);
        parts.push(part);
    }
    rest.into_iter().rev().for_each(|work| many.work.append(work));
    parts
}
