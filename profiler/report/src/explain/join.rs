//! Joins the parts of a request once they have ended. Its threads do not all know the same of it:
//! one has the call, another only a child span, and a third nothing at all.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;
use jprof_model::{frames::names, samples::TimeRange};

use super::{SLACK_NANOS, TrackedRequest, length, only, tasks::MIN_TASK_NANOS, work::Step};
use crate::filter::{is_route, route_or_name};

/// A part is compared with at most this many of those that began before it.
const MAX_HOSTS: usize = 64;
/// A span can open in a filter up to this long before the server's call can be seen.
const LINK_NANOS: u64 = 10_000_000_000;
/// A thread is woken by the end of the task that it waits for, within this time.
const WAKING_NANOS: u64 = 10_000_000;
/// An asynchronous request passes from one thread to the next within this time.
const HANDOVER_NANOS: u64 = 20_000_000;
/// On a crowded machine, the thread that writes the response can wait up to this much longer for a CPU.
const MAX_WRITER_DELAY_NANOS: u64 = 200_000_000;

/// Splits `parts` by their keys, and has `join` work on each group in order of the starts.
fn in_groups<K: Eq + Hash>(
    parts: Vec<TrackedRequest>,
    key: impl Fn(&TrackedRequest) -> Option<K>,
    join: fn(Vec<TrackedRequest>) -> Vec<TrackedRequest>,
) -> Vec<TrackedRequest> {
    let mut groups = HashMap::<_, Vec<_>>::default();
    let mut requests = Vec::new();
    for part in parts {
        match key(&part) {
            Some(key) => groups.entry((part.identity().process(), key)).or_default().push(part),
            None => requests.push(part),
        }
    }
    for mut group in groups.into_values() {
        group
            .sort_by_cached_key(|it| (it.begin(), Reverse(it.extent().end), it.identity().clone()));
        requests.extend(join(group));
    }
    requests
}

/// Joins the parts that are one call into one JVM, and keeps the other calls of a trace apart.
pub(super) fn join(parts: Vec<TrackedRequest>) -> Vec<TrackedRequest> {
    let trace = |it: &TrackedRequest| Some(it.labels.trace).filter(|trace| trace.is_known());
    let context = |it: &TrackedRequest| {
        (it.is_unidentified() && !it.labels.context.is_empty()).then(|| it.labels.context.clone())
    };
    let mut requests = in_groups(in_groups(parts, trace, join_trace), context, join_context);
    let awaited = awaited_tasks(&requests);
    absorb_pairs(&mut requests, awaited);
    let handed_on = work_of_asynchronous_requests(&requests);
    absorb_pairs(&mut requests, handed_on);
    requests
}

fn join_trace(parts: Vec<TrackedRequest>) -> Vec<TrackedRequest> {
    if parts.len() == 1 {
        return parts;
    }
    let (mut calls, spans): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|it| it.labels.call != 0);
    // A JVM that only passes its caller's span on has the same span in several calls.
    let mut call_of_span = HashMap::default();
    for (index, call) in calls.iter().enumerate() {
        for span in &call.spans {
            call_of_span.entry(*span).and_modify(|it| *it = None).or_insert(Some(index));
        }
    }
    let mut unlinked = Vec::new();
    for part in spans {
        match call_of_span.get(&part.labels.span).filter(|_| part.labels.span.is_known()) {
            Some(Some(index))
                if part.begin().saturating_add(LINK_NANOS) >= calls[*index].begin() =>
            {
                calls[*index].absorb(part);
            }
            // These samples are of several calls, and nothing says which is of which.
            Some(_) => {}
            None => unlinked.push(part),
        }
    }
    calls.append(&mut unlinked);
    calls.sort_by_cached_key(|it| (it.begin(), it.labels.call == 0));
    let mut requests = Vec::<TrackedRequest>::new();
    for part in calls {
        let first = requests.len().saturating_sub(MAX_HOSTS);
        match host_of(&part, &requests[first..]) {
            Some(index) if part.labels.call != 0 => {
                let earlier = std::mem::replace(&mut requests[first + index], part);
                requests[first + index].absorb(earlier);
            }
            Some(index) => requests[first + index].absorb(part),
            None => requests.push(part),
        }
    }
    requests
}

/// Returns the index of the earlier request of the same trace that `part` belongs to, if any.
fn host_of(part: &TrackedRequest, earlier: &[TrackedRequest]) -> Option<usize> {
    let extent = part.extent();
    let is_call = |it: &TrackedRequest| {
        it.labels.call != 0 || it.answer.is_some() || is_route(route_or_name(&it.labels))
    };
    // Spans with the same name are alike, so one of them is not the other's child.
    let is_sibling = |host: &TrackedRequest| {
        let name = &part.labels.name;
        (is_call(part) && is_call(host)) || (!name.is_empty() && *name == host.labels.name)
    };
    let hosts = || earlier.iter().enumerate().filter(|(_, host)| !is_sibling(host));
    let is_open = |host: &TrackedRequest| host.extent().end >= extent.start;
    let thread = part.work.steps.first().map(|it| &it.worker).filter(|it| !it.is_anonymous);
    let on_same_thread = hosts().rfind(|(_, host)| {
        let is_next = part.follows.as_ref().is_some_and(|it| host.identities.contains(it));
        is_next || (is_open(host) && thread.is_some_and(|it| host.has_thread(&it.key)))
    });
    if let Some((index, _)) = on_same_thread {
        return Some(index);
    }
    // A server's thread does not help another thread with a call. It has a call of its own.
    if is_call(part) || part.served_until != 0 {
        return None;
    }
    let is_parent = |host: &TrackedRequest| {
        let has_just_left = host.extent().end.saturating_add(SLACK_NANOS) >= extent.start;
        (is_call(host) && has_just_left) || host.awaits_during(&extent)
    };
    only(hosts().filter(|(_, host)| is_parent(host)).map(|(index, _)| index))
}

/// Joins parts that have nothing but the same logging context. That can be the id of one request,
/// or a value such as a tenant, which many calls share.
fn join_context(mut parts: Vec<TrackedRequest>) -> Vec<TrackedRequest> {
    let pool =
        |it: &TrackedRequest| it.work.steps.first().map(|it| names::pool(&it.worker.thread.name));
    let pools = Vec::from_iter(parts.iter().map(pool));
    // One request comes to the server's pool once, and keeps no more than one virtual thread with no
    // name busy unless it has spread its work.
    let has_many_threads =
        |it: &TrackedRequest| it.work.weight() / 3 * 2 > length(&it.extent()).max(MIN_TASK_NANOS);
    let is_shared = pools[1..].contains(&pools[0]) || parts.iter().any(has_many_threads);
    if !is_shared {
        // A value that a thread has kept since before it was first seen can still be a shared one.
        parts.iter_mut().for_each(|it| it.may_be_many &= it.has_unseen_start);
    }
    let mut requests = Vec::<(TrackedRequest, Option<String>)>::new();
    for (part, pool) in parts.into_iter().zip(pools) {
        let extent = part.extent();
        let first = requests.len().saturating_sub(MAX_HOSTS);
        let is_host = |(host, host_pool): &(TrackedRequest, Option<String>)| {
            let touches = host.extent().end.saturating_add(MIN_TASK_NANOS) >= extent.start;
            let is_awaited = !host.may_be_many && host.awaits_during(&extent);
            *host_pool != pool
                && if is_shared { is_awaited && part.answer.is_none() } else { touches }
        };
        match only((first..requests.len()).filter(|index| is_host(&requests[*index]))) {
            Some(index) => requests[index].0.absorb(part),
            None => requests.push((part, pool)),
        }
    }
    requests.into_iter().map(|(request, _)| request).collect()
}

/// A wait that may be for a task, with the index of its request, and whether it is surely for a result.
type ResultWait = (TimeRange, (usize, bool));

/// Pairs the index of each task with that of the request that waited for its result. No context
/// says so, but that wait ends when the task does.
fn awaited_tasks(requests: &[TrackedRequest]) -> Vec<(usize, usize)> {
    if !requests.iter().any(TrackedRequest::is_task) {
        return Vec::new();
    }
    let mut waits = Vec::<ResultWait>::new();
    for (index, request) in requests.iter().enumerate() {
        // The kernel names the thread that ends a platform thread's wait for a condition.
        let is_for_task =
            |it: &&Step| it.awaits_result() || (it.basis.is_unmounted() && it.may_await_thread());
        let steps = request.work.steps.iter().filter(is_for_task);
        let long = steps.filter(|it| length(&it.range) >= MIN_TASK_NANOS / 2);
        waits.extend(
            long.map(|it| (request.work.start_of(it)..it.range.end, (index, it.awaits_result()))),
        );
    }
    waits.sort_by_key(|(range, _)| range.end);
    let waiter_of = |(index, task): (usize, &TrackedRequest)| {
        let extent = task.extent();
        // A poll finds an unmounted virtual thread still waiting some time before it wakes.
        let first =
            waits.partition_point(|(it, _)| it.end.saturating_add(SLACK_NANOS) < extent.end);
        let ends_with_it =
            |(it, _): &&ResultWait| it.end <= extent.end.saturating_add(WAKING_NANOS);
        let candidates = waits[first..].iter().take_while(ends_with_it).take(MAX_HOSTS).filter(
            |(_, (waiter, _))| {
                let host = &requests[*waiter];
                *waiter != index
                    && host.identity().process() == task.identity().process()
                    && host.begin() <= extent.start.saturating_add(SLACK_NANOS)
            },
        );
        let begins_with_it =
            candidates.clone().filter(|(it, _)| it.start.abs_diff(extent.start) <= SLACK_NANOS);
        let is_woken = |(it, (_, is_for_result)): &&ResultWait| {
            *is_for_result && it.end.abs_diff(extent.end) <= WAKING_NANOS
        };
        let found = only(begins_with_it)
            .or_else(|| only(candidates).filter(|it| is_woken(it) && !task.may_be_many));
        found.map(|(_, (waiter, _))| (index, *waiter))
    };
    let tasks = requests.iter().enumerate().filter(|(_, it)| it.is_task());
    tasks.filter_map(waiter_of).collect()
}

/// Pairs work that has no call with the request that handed it on and gave its own thread back. The
/// work must begin at the request's read and end at its response, and neither may fit another.
fn work_of_asynchronous_requests(requests: &[TrackedRequest]) -> Vec<(usize, usize)> {
    let gap_of = |(index, it): (usize, &TrackedRequest)| Some((it.time_without_thread()?, index));
    let mut gaps = Vec::from_iter(requests.iter().enumerate().filter_map(gap_of));
    gaps.retain(|(gap, _)| length(gap) >= MIN_TASK_NANOS);
    gaps.sort_by_key(|(gap, _)| gap.end);
    let is_soon_after = |earlier: u64, later: u64| {
        (earlier.saturating_sub(WAKING_NANOS)..=earlier.saturating_add(HANDOVER_NANOS))
            .contains(&later)
    };
    let request_of = |(index, work): (usize, &TrackedRequest)| {
        let extent = work.extent();
        let first =
            gaps.partition_point(|(it, _)| it.end.saturating_add(WAKING_NANOS) < extent.end);
        let due = extent.end.saturating_add(HANDOVER_NANOS);
        let near = gaps[first..]
            .iter()
            .take_while(|(gap, _)| gap.end.saturating_sub(due) <= MAX_WRITER_DELAY_NANOS);
        let fitting = near.take(MAX_HOSTS).filter(|(gap, host)| {
            let host = &requests[*host];
            let writer_delay = host.answer.as_ref().map_or(0, |it| it.writer_delay);
            is_soon_after(gap.start, extent.start)
                && gap.end.saturating_sub(due) <= writer_delay
                && host.identity().process() == work.identity().process()
                && !(host.labels.trace.is_known() && work.labels.trace.is_known())
        });
        only(fitting).map(|(_, host)| (index, *host))
    };
    let is_loose = |(_, it): &(usize, &TrackedRequest)| it.labels.call == 0 && it.answer.is_none();
    let mut pairs =
        Vec::from_iter(requests.iter().enumerate().filter(is_loose).filter_map(request_of));
    pairs.sort_by_key(|(_, host)| *host);
    // The work can have helpers that begin and end with it, such as the JDK's thread that waits for
    // a child process.
    let without_helpers = |same: &[(usize, usize)]| {
        let is_helper = |work: &TrackedRequest| {
            work.route().is_none()
                || same.iter().any(|it| requests[it.0].work.has_awaited(&work.work))
        };
        only(same.iter().copied().filter(|it| same.len() == 1 || !is_helper(&requests[it.0])))
    };
    pairs
        .chunk_by(|a, b| a.1 == b.1)
        .filter(|it| it.len() <= MAX_HOSTS)
        .filter_map(without_helpers)
        .collect()
}

/// Joins the first request of each pair of indices to the second.
fn absorb_pairs(requests: &mut Vec<TrackedRequest>, mut pairs: Vec<(usize, usize)>) {
    if pairs.is_empty() {
        return;
    }
    // A task can itself wait for a shorter one, which must be joined to it first.
    pairs.sort_by_key(|(task, _)| length(&requests[*task].extent()));
    let mut slots = Vec::from_iter(requests.drain(..).map(Some));
    for (task, waiter) in pairs {
        if let Ok([task, Some(waiter)]) = slots.get_disjoint_mut([task, waiter])
            && !waiter.may_be_many
            && let Some(task) = task.take()
        {
            waiter.absorb(task);
        }
    }
    requests.extend(slots.into_iter().flatten());
}
