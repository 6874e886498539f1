//! Finds the server that a request waited for, where its thread was in no system call on a socket.
//!
//! A virtual thread reads its reply itself, so that reply has its request. A selector's reply has
//! none, and is known by being sent as the wait began and read as it ended.

use std::cell::LazyCell;

use jprof_model::{SaturatingSum, samples::TimeRange, state::State};

use super::Inquiry;
use crate::explain::{
    CauseKind, Resource, length, overlap,
    site::WaitKind,
    slice::Slice,
    surroundings::{SeenReply, Sighting, Topic, joined},
    tasks::MIN_TASK_NANOS,
    work::{Basis, Step},
};

/// A call passes from a request's thread to a selector, and its reply back, within this time.
const HANDOVER_NANOS: u64 = 20_000_000;
/// The ends of a polled wait are known to about this time.
const POLL_NANOS: u64 = 130_000_000;

pub fn identify(inquiry: &Inquiry<'_>, slices: Vec<Slice>) -> Vec<Slice> {
    // An asynchronous request that makes one call waits for it from its start to its end.
    let of_whole_request = LazyCell::new(|| unclaimed_reply(inquiry, &inquiry.range, 0));
    let has_thread = |it: &&Slice| it.step.as_ref().is_some_and(|it| !it.basis.is_unmounted());
    let with_thread = slices.iter().filter(has_thread).map(|it| it.nanos).sum::<u64>();
    let is_threadless = with_thread < length(&inquiry.range) / 2;
    let mut identified = Vec::new();
    for slice in slices {
        let whole = || is_threadless.then(|| *of_whole_request).flatten();
        let Some(step) = &slice.step else {
            let is_unseen = slice.kind == CauseKind::Unknown;
            let reply = is_unseen.then(|| own_reply(inquiry, &slice).or_else(whole)).flatten();
            match reply.filter(|_| !slice.range.is_empty()) {
                Some(reply) => {
                    let [before, during, after] = slice.split(&reply.range);
                    identified.extend([before, with_reply(during, reply), after]);
                }
                None => identified.push(slice),
            }
            continue;
        };
        let is_most_of_wait = step.may_await_thread() && slice.nanos >= length(&step.range) / 5 * 4;
        let reply = match slice.kind {
            CauseKind::Network if step.site.wait != WaitKind::Reply => own_reply(inquiry, &slice),
            CauseKind::Network => fitting_reply(inquiry, step).or_else(whole),
            CauseKind::Sleep if is_most_of_wait && step.basis != Basis::Estimated => {
                unclaimed_reply(inquiry, &step.range, error_of(step))
            }
            _ => None,
        };
        let is_for_waker = step.site.wait == WaitKind::Reply
            || (slice.kind == CauseKind::Sleep && is_most_of_wait);
        let of_waker = step.facts().waker_peer.clone().filter(|_| is_for_waker);
        let slice = match of_waker {
            Some(peer) => {
                Slice { kind: CauseKind::Network, resource: Some(Resource::Peer(peer)), ..slice }
            }
            None => slice,
        };
        let agrees = |reply: &&SeenReply| {
            slice.resource.as_ref().is_none_or(|it| *it == Resource::Peer(reply.peer.clone()))
        };
        identified.push(match reply.filter(agrees) {
            Some(reply) => with_reply(slice, reply),
            None => slice,
        });
    }
    identified
}

fn with_reply(slice: Slice, reply: &SeenReply) -> Slice {
    let resource = Some(Resource::Peer(reply.peer.clone()));
    Slice { kind: CauseKind::Network, resource, reply: Some(reply.clone()), ..slice }
}

fn error_of(step: &Step) -> u64 {
    step.error.min(POLL_NANOS)
}

/// Returns the reply that covers most of the slice, of those that its own thread or request has read.
fn own_reply<'a>(inquiry: &'a Inquiry<'_>, slice: &Slice) -> Option<&'a SeenReply> {
    let worker = slice.step.as_ref().map(|it| &it.worker);
    let is_own = |reply: &&SeenReply| match worker {
        Some(worker) if !worker.is_virtual => reply.reader.id == worker.thread.id,
        Some(worker) if !worker.is_anonymous => reply.reader.name == worker.thread.name,
        _ => inquiry.is_own(reply.request.as_ref()),
    };
    let window = slice.window();
    let own = Vec::from_iter(inquiry.around().replies(inquiry.process, window).filter(is_own));
    let best = *own.iter().max_by_key(|reply| (overlap(&reply.range, window), reply.arrived))?;
    // The reply to the call before can reach into a long wait for something else. Replies that stand
    // for several quick ones cover little, and must lie well within the wait.
    let margin = length(window) / 4;
    let middle = window.start + margin..window.end - margin;
    let of_peer = || own.iter().filter(|it| it.peer == best.peer);
    let covered = of_peer().map(|it| overlap(&it.range, window)).saturating_sum();
    let is_long =
        slice.step.as_ref().is_none_or(Step::is_timed) && length(window) >= MIN_TASK_NANOS;
    let fits =
        covered >= 2 * margin || of_peer().any(|it| it.count > 1 && middle.contains(&it.arrived));
    (fits || !is_long).then_some(best)
}

/// Returns how far a reply's ends are from those of `wait`, if it can be what that was for.
fn distance(reply: &TimeRange, wait: &TimeRange, error: u64) -> Option<u64> {
    let [start, end] = [reply.start.abs_diff(wait.start), reply.end.abs_diff(wait.end)];
    // A client may have to connect before it can send.
    let fits = start <= HANDOVER_NANOS + error + length(wait) / 10 && end <= HANDOVER_NANOS + error;
    (fits && overlap(reply, wait) >= length(wait) / 2).then_some(start + end)
}

/// Returns the replies that fit `wait` and that no other request has read, the closest first.
fn candidates<'a>(
    inquiry: &'a Inquiry<'_>,
    wait: &TimeRange,
    error: u64,
) -> Vec<(u64, &'a SeenReply)> {
    let middle = wait.start.midpoint(wait.end);
    let replies = inquiry.around().replies(inquiry.process, &(middle..middle));
    let free = replies.filter(|it| it.request.is_none() || inquiry.is_own(it.request.as_ref()));
    let mut found =
        Vec::from_iter(free.filter_map(|it| Some((distance(&it.range, wait, error)?, it))));
    found.sort_by_key(|(distance, _)| *distance);
    found
}

/// Returns the closest candidate, unless one of another peer is nearly as close.
fn clear_winner<'a>(candidates: &[(u64, &'a SeenReply)]) -> Option<&'a SeenReply> {
    let (distance, best) = *candidates.first()?;
    let other = candidates.iter().find(|(_, it)| it.peer != best.peer);
    other.is_none_or(|(other, _)| *other > 3 * distance.max(HANDOVER_NANOS / 4)).then_some(best)
}

/// Returns the reply for a wait that is known to be for some server.
fn fitting_reply<'a>(inquiry: &'a Inquiry<'_>, step: &Step) -> Option<&'a SeenReply> {
    clear_winner(&candidates(inquiry, &step.range, error_of(step)))
}

/// Returns the reply for a wait that may be for anything. A reply can fit that by chance, so there
/// must be more that fit than the network waits of other requests account for.
fn unclaimed_reply<'a>(
    inquiry: &'a Inquiry<'_>,
    wait: &TimeRange,
    error: u64,
) -> Option<&'a SeenReply> {
    let candidates = candidates(inquiry, wait, error);
    let best = clear_winner(&candidates)?;
    let is_foreign_io = |it: &&Sighting| {
        let has_own_reply = it.step.site.wait != WaitKind::Reply && it.request().is_some();
        let is_helper = it.step.worker.is_virtual && it.request().is_none();
        it.step.state == State::Io && !has_own_reply && !is_helper && !inquiry.is_own(it.request())
    };
    let near = wait.start.saturating_sub(POLL_NANOS)..wait.end.saturating_add(POLL_NANOS);
    let others = inquiry.around().sightings(&Topic::Working(inquiry.process), &near);
    let claims = joined(others.filter(is_foreign_io)).into_iter().filter(|it| {
        candidates
            .iter()
            .any(|(_, reply)| distance(&reply.range, &it.step.range, error_of(&it.step)).is_some())
    });
    (candidates.len() > claims.count()).then_some(best)
}
