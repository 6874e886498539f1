//! Puts an [`Explanation`] into English. The terminal and the page share these sentences.

use std::fmt::Write;

use jprof_model::{state::State, text::short_name};

use super::{millis, stalls};
use crate::explain::{CauseKind, Explanation, Holder, Place, Recorded, RequestKey, Resource};

/// A difference between a request's duration and the time that was seen of it is mentioned only if
/// it is more than the duration divided by this.
const NOTICEABLE_PART: u64 = 10;

/// Names a request by its trace, its route and its logging context.
pub(super) fn title(explanation: &Explanation) -> String {
    if explanation.has_several_traces {
        return "Several traces together".into();
    }
    let request = &explanation.request;
    let context = request.context.iter().map(|(key, value)| short_name(&format!("{key}={value}")));
    let parts = [request.trace.text(), short_name(&request.name)].into_iter().chain(context);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("  ")
}

/// Splits a request's time by state, as in "io 950 ms, running 48.2 ms.", and says whether some of
/// the request lies outside the recording.
pub fn split(request: &Explanation, recorded: &Recorded) -> String {
    let by_state = Vec::from_iter(request.states());
    let seen = by_state.iter().map(|(_, nanos)| *nanos).fold(0, u64::saturating_add);
    let duration = request.duration();
    let mut text = states(&by_state);
    if duration.saturating_sub(seen) > (duration / NOTICEABLE_PART).max(recorded.period) {
        let _ = write!(text, ", not seen {} ms", millis(duration - seen));
    } else if seen.saturating_sub(duration) > duration / NOTICEABLE_PART {
        text += ", on several threads at once";
    }
    text += ".";
    if request.nanos_before_recording != 0 {
        let early = millis(request.nanos_before_recording);
        let _ = write!(text, " It began {early} ms before the samples do.");
    }
    if request.outlasts_recording {
        text += " It goes on after the samples end.";
    }
    text
}

/// Describes the largest cause that was seen, in one sentence.
pub fn main_cause(request: &Explanation) -> String {
    const NOTHING_SEEN: &str = "Nothing was seen of it.";
    let Some(cause) = request.causes.iter().find(|cause| cause.kind != CauseKind::Unknown) else {
        return NOTHING_SEEN.into();
    };
    let time = millis(cause.nanos);
    let mainly = if cause.places.len() > 1 { "mainly " } else { "" };
    let at = format!("{mainly}in {}", cause.places.first().map(place).unwrap_or_default());
    let resource = match &cause.resource {
        Some(Resource::Lock { class }) => {
            format!(": {}", lock(class, cause.culprits.first().map(|it| &it.holder)))
        }
        Some(Resource::Stall(reason)) => format!(": {}", stalls::title(reason)),
        Some(Resource::CarrierThread) => {
            " or for a platform thread to run its virtual thread".into()
        }
        None => String::new(),
    };
    match cause.kind {
        CauseKind::Cpu => format!("Ran for {time} ms, {at}."),
        CauseKind::CpuWait => format!("Waited {time} ms for a CPU{resource}, {at}."),
        CauseKind::Throttled => format!("Was throttled for {time} ms{resource}."),
        CauseKind::Pause => format!("Was stopped by the JVM for {time} ms{resource}."),
        CauseKind::Lock => format!("Waited {time} ms for a lock, {at}{resource}."),
        CauseKind::Io => format!("Waited {time} ms for I/O, {at}."),
        CauseKind::Sleep => format!("Slept or waited for a result for {time} ms, {at}."),
        CauseKind::Unknown => NOTHING_SEEN.into(),
    }
}

/// Returns sentences that say how far the figures of these requests can be trusted.
pub fn caveats(requests: &[Explanation], recorded: &Recorded) -> Vec<String> {
    let precisions = || requests.iter().map(|request| request.precision);
    let error = millis(precisions().map(|it| it.unmounted_period).fold(recorded.period, u64::max));
    let mut caveats = vec![if precisions().all(|it| it.has_exact_start) {
        format!(
            "A duration runs from its span's own start to its last sample or wait, and can be off by about {error} ms."
        )
    } else {
        format!(
            "A duration runs from its span's own start, or else its first sample, to its last sample or wait. Each end that comes from a sample can be off by about {error} ms."
        )
    }];
    if !recorded.has_all_time {
        caveats.push("These samples have only a part of each request's time, so it can be far longer; -e all records all of it.".into());
    } else if !recorded.has_lock_holders && requests.iter().any(|it| it.has_lock_wait) {
        caveats.push("The holders of locks are not in these samples; -e all records them.".into());
    }
    if precisions().any(|it| it.is_thinly_sampled) {
        caveats.push("There were too many unmounted virtual threads to look at each, so their waits are rough, and some requests are missed.".into());
    }
    if !recorded.has_traces && requests.iter().all(|it| it.key != RequestKey::All) {
        caveats.push(
            "There are no traces, so samples with the same logging context count as one request."
                .into(),
        );
    }
    caveats
}

/// Lists states with their times, leaving out the negligible ones. The largest must come first.
pub(super) fn states(states: &[(State, u64)]) -> String {
    let shown = states.iter().filter(|(_, nanos)| !is_negligible(*nanos, states[0].1));
    Vec::from_iter(shown.map(|(state, nanos)| format!("{} {} ms", state.name(), millis(*nanos))))
        .join(", ")
}

pub(super) fn place(Place { method, callee }: &Place) -> String {
    match callee {
        Some(callee) => format!("{method} > {callee}"),
        None => method.to_string(),
    }
}

/// Names a lock by its class, with as much as is known of its holder.
pub(super) fn lock(class: &str, holder: Option<&Holder>) -> String {
    let Some(Holder { method, thread, trace }) = holder else { return class.into() };
    let thread = short_name(thread);
    match (method, trace) {
        (Some(method), Some(trace)) => {
            format!("{class}, held by {method} ({thread}, trace {trace})")
        }
        (Some(method), None) => format!("{class}, held by {method} ({thread})"),
        (None, _) => format!("{class}, held by {thread}"),
    }
}

/// Whether a time is both under a millisecond and under a hundredth of `whole`.
pub(super) fn is_negligible(nanos: u64, whole: u64) -> bool {
    nanos < (whole / 100).min(1_000_000)
}
