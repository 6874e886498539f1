//! Finds what kept the threads of a pool or an event loop busy while a request waited for one.

use std::sync::Arc;

use jprof_model::{SaturatingSum, samples::TimeRange};

use super::{Share, Windows, scaled, total};
use crate::explain::{
    QueueKind, Resource,
    inquiry::Inquiry,
    slice::Slice,
    surroundings::{Sighting, Topic},
    work::{ThreadKey, Worker},
};

/// With this many busy threads, a pool is one of workers and not of a few selectors.
const MANY_THREADS: u64 = 8;

/// Names the queue that a request was in during `range`, given the thread that then took it up.
/// Returns `None` if that thread's pool was not the reason, as when it had a thread to spare.
pub fn server_queue(
    inquiry: &Inquiry<'_>,
    thread: Option<&ThreadKey>,
    range: &TimeRange,
) -> Option<Resource> {
    let near = range.start..inquiry.range.end;
    let of_thread = thread.map(|it| inquiry.around().sightings(&Topic::Thread(it.clone()), &near));
    let sightings = Vec::from_iter(of_thread.into_iter().flatten());
    let Some(Worker { thread, pool, is_virtual: false, .. }) =
        sightings.first().map(|it| &*it.step.worker)
    else {
        return Some(Resource::CarrierThread).filter(|_| are_carriers_busy(inquiry, range));
    };
    let (kind, name) = match sightings.iter().any(|it| it.step.site.is_event_loop) {
        true => (QueueKind::EventLoop, thread.name.clone()),
        false => (QueueKind::Server, pool.clone()),
    };
    let windows = Windows::of([range]);
    let busy = sightings.iter().filter(|it| !it.is_idle).map(|it| windows.weight_of(&it.step));
    let is_busy = busy.saturating_sum() >= windows.length() / 2;
    // In Jetty, the pool's selector can take a request up itself once another thread has come free.
    let are_others_busy = || {
        let nanos = busy_nanos(inquiry, &windows, |it| it.step.worker.pool == *pool);
        nanos / MANY_THREADS >= windows.length()
    };
    let is_busy = is_busy || (kind == QueueKind::Server && are_others_busy());
    let is_full =
        kind == QueueKind::EventLoop || inquiry.around().is_pool_full(inquiry.process, pool, range);
    (is_busy && is_full).then_some(Resource::Queue { kind, name })
}

pub(super) fn occupants(
    inquiry: &Inquiry<'_>,
    kind: QueueKind,
    name: &Arc<str>,
    slices: &[&Slice],
) -> Vec<Share> {
    let sole_threads = Vec::from_iter(slices.iter().filter_map(|it| it.sole_thread.as_ref()));
    let is_member = |worker: &Worker| match kind {
        QueueKind::EventLoop => worker.thread.name == *name,
        QueueKind::Server | QueueKind::Executor => {
            worker.pool == *name && (sole_threads.is_empty() || sole_threads.contains(&&worker.key))
        }
    };
    let windows = Windows::of_slices(slices);
    scaled(
        windows.shares(others(inquiry, &windows).filter(|it| is_member(&it.step.worker))),
        total(slices),
        windows.length(),
    )
}

/// Returns the virtual threads that were on the platform threads which all of them share.
pub(super) fn carrier_users(inquiry: &Inquiry<'_>, slices: &[&Slice]) -> Vec<Share> {
    let windows = Windows::of_slices(slices);
    let mounted = others(inquiry, &windows).filter(|it| is_mounted(it));
    scaled(windows.shares(mounted), total(slices), windows.length())
}

fn are_carriers_busy(inquiry: &Inquiry<'_>, range: &TimeRange) -> bool {
    let windows = Windows::of([range]);
    busy_nanos(inquiry, &windows, is_mounted) >= windows.length() / 5 * 4
}

fn is_mounted(Sighting { step, .. }: &Sighting) -> bool {
    step.worker.is_virtual && !step.basis.is_unmounted()
}

/// Returns what the JVM's threads did for other requests, or for none, during the windows.
fn others<'a>(inquiry: &'a Inquiry<'_>, windows: &Windows) -> impl Iterator<Item = &'a Sighting> {
    let all = inquiry.around().sightings(&Topic::Working(inquiry.process), &windows.span());
    all.filter(|it| !inquiry.is_own(it.request()))
}

fn busy_nanos(
    inquiry: &Inquiry<'_>,
    windows: &Windows,
    is_wanted: impl Fn(&Sighting) -> bool,
) -> u64 {
    let wanted = others(inquiry, windows).filter(|it| is_wanted(it));
    wanted.map(|it| windows.weight_of(&it.step)).saturating_sum()
}
