//! Gives a pause all the time that it cost a request, whichever state the request was in, and a CPU
//! limit the time for which it kept a request from getting a thread, or from going on between short waits.

use foldhash::HashSet;
use jprof_model::{
    SaturatingSum,
    samples::{TimeRange, merge_ranges},
    state::State,
};

use super::Inquiry;
use crate::explain::{
    CauseKind, Resource, SLACK_NANOS, Stall, length, site::WaitKind, slice::Slice, work::Step,
};

/// Waits in a row are short if each has had no more than this much time in which the JVM could run.
const SHORT_WAIT_NANOS: u64 = 2 * SLACK_NANOS;

pub fn take_out(inquiry: &Inquiry<'_>, slices: Vec<Slice>) -> Vec<Slice> {
    let mut parts = Vec::new();
    let steps = slices.iter().filter_map(|it| it.step.as_ref());
    let loops = HashSet::from_iter(
        steps.filter(|it| is_many_short_waits(inquiry, it)).map(|it| it.site.path),
    );
    for mut slice in slices {
        let window = slice.step.as_ref().map_or(&slice.range, |it| &it.range);
        let mut pauses = inquiry.explainer.stalls.within(inquiry.process, window);
        // A thread's own steps show when it was throttled, which can differ from CPU to CPU.
        let is_threadless = slice.step.is_none() && slice.kind != CauseKind::Network;
        // A virtual thread has no such steps while it is unmounted. Where it takes one short wait
        // after another, every stall has kept it from the next.
        let is_loop = slice
            .step
            .as_ref()
            .is_some_and(|it| it.basis.is_unmounted() && loops.contains(&it.site.path));
        pauses.retain(|it| it.reason.state() == State::Safepoint || is_threadless || is_loop);
        // A thread also waits in the JVM just before a pause and just after it.
        if let Some(pause) = pauses.last().filter(|_| slice.kind == CauseKind::Pause) {
            slice.resource = Some(Resource::Stall(pause.reason.clone()));
        }
        let since = if is_loop { Some(0) } else { held_up_since(&slice, &pauses) };
        let since = since.filter(|_| !slice.range.is_empty());
        for pause in pauses.iter().filter(|it| since.is_some_and(|since| it.range.end > since)) {
            let range = pause.range.start.max(since.unwrap_or(0))..pause.range.end;
            slice = split_off_stall(slice, &range, pause, &mut parts);
        }
        parts.push(slice);
    }
    parts.into_iter().flat_map(|slice| without_throttling(inquiry, slice)).collect()
}

/// Whether a virtual thread's followed wait is in truth a loop of waits that only stalls have made long.
fn is_many_short_waits(inquiry: &Inquiry<'_>, step: &Step) -> bool {
    step.facts().waits.is_some_and(|count| {
        let stalls = inquiry.explainer.stalls.within(inquiry.process, &step.range);
        // A pause can overlap with throttling, and that time must count once.
        let mut times = Vec::from_iter(stalls.into_iter().map(|it| it.range));
        merge_ranges(&mut times, 0);
        let stalled = times.iter().map(length).saturating_sum();
        length(&step.range).saturating_sub(stalled) <= u64::from(count) * SHORT_WAIT_NANOS
    })
}

/// A CPU limit stops the collector's threads too. That part of a pause is due to the limit, and not to
/// whoever brought the pause about.
fn without_throttling(inquiry: &Inquiry<'_>, mut slice: Slice) -> Vec<Slice> {
    let mut parts = Vec::new();
    if slice.kind == CauseKind::Pause && !slice.range.is_empty() {
        let stalls = inquiry.explainer.stalls.within(inquiry.process, &slice.range);
        for stall in stalls.iter().filter(|it| it.reason.state() == State::Throttled) {
            slice = split_off_stall(slice, &stall.range, stall, &mut parts);
        }
    }
    parts.push(slice);
    parts
}

/// Adds a slice's part before `range` to `parts`, and then the part in it as due to `stall`. Returns
/// the rest.
fn split_off_stall(
    slice: Slice,
    range: &TimeRange,
    stall: &Stall,
    parts: &mut Vec<Slice>,
) -> Slice {
    let [before, during, after] = slice.split(range);
    let is_pause = stall.reason.state() == State::Safepoint;
    let kind = if is_pause { CauseKind::Pause } else { CauseKind::Throttled };
    let resource = Some(Resource::Stall(stall.reason.clone()));
    parts.extend([before, Slice { resource, ..Slice::without_step(kind, during.range) }]);
    after
}

/// Returns the time from which the slice needed the JVM to run. A pause costs nothing while the
/// request waits for a server, a disk or the clock.
fn held_up_since(slice: &Slice, pauses: &[Stall]) -> Option<u64> {
    let is_outside =
        matches!(slice.kind, CauseKind::Network | CauseKind::File | CauseKind::OtherIo)
            || slice.resource == Some(Resource::Time);
    if !is_outside {
        return Some(0);
    }
    // The kernel has seen the true end of such a wait, and a pause after that is a step of its own.
    let is_woken_by_kernel = slice.step.as_ref().is_some_and(|step| {
        !step.basis.is_unmounted() && !matches!(step.site.wait, WaitKind::Reply | WaitKind::Client)
    });
    if is_woken_by_kernel {
        return None;
    }
    if let Some(reply) = slice.reply.as_ref().filter(|it| it.count <= 1) {
        return Some(reply.arrived);
    }
    // Any other wait that ends just after a pause was most likely over long before that.
    let step = slice.step.as_ref()?;
    let mut end = step.range.end.saturating_sub(step.error.min(2 * SLACK_NANOS));
    let mut since = None;
    for pause in pauses.iter().rev() {
        if pause.range.end.saturating_add(SLACK_NANOS) < end {
            break;
        }
        end = pause.range.start;
        since = Some(end);
    }
    since
}
