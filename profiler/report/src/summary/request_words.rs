//! Puts an [`Explanation`] into English. The terminal and the page share these sentences.

use std::{cmp::Reverse, fmt::Write};

use jprof_model::{state::State, text::short_name};

use super::{cause_words, millis};
use crate::{
    explain::{CauseKind, Explanation, Incident, Recorded, Unlisted},
    filter::local_with_millis,
};

const MAX_ROUTES: usize = 3;

/// Names a request by its id, its trace, its route and its logging context.
pub(super) fn title(request: &Explanation) -> String {
    let context =
        request.request.context.iter().map(|(key, value)| short_name(&format!("{key}={value}")));
    let parts = [request.id.to_string(), request.request.trace.text(), name(request)]
        .into_iter()
        .chain(context);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("  ")
}

/// Names a request by its route, or else by its method and its thread.
pub fn name(request: &Explanation) -> String {
    let thread = short_name(request.thread.as_deref().unwrap_or_default());
    match (&request.route, &request.method) {
        (Some(route), method) if Some(route) != method.as_ref() => short_name(route),
        (_, Some(method)) if request.is_task => format!("{method}, a task of [{thread}]"),
        (_, Some(method)) => format!("{method} on [{thread}]"),
        (_, None) => format!("an unidentified request on [{thread}]"),
    }
}

/// Lists the routes that a group of requests has hit most.
pub fn routes(incident: &Incident) -> String {
    let routes = incident.routes();
    let named = routes.iter().take(MAX_ROUTES).map(|(route, count)| {
        let name = route.map_or_else(|| "unidentified requests".into(), short_name);
        if routes.len() > 1 { format!("{name} ({count})") } else { name }
    });
    let more =
        (routes.len() > MAX_ROUTES).then(|| format!("and {} more", routes.len() - MAX_ROUTES));
    Vec::from_iter(named.chain(more)).join(", ")
}

/// Splits a request's time by state, as in "io 950 ms, running 48.2 ms.", and says whether the
/// request may have taken longer.
pub fn split(request: &Explanation) -> String {
    let mut parts = Vec::<(&str, u64)>::new();
    for cause in &request.causes {
        let name = match cause.kind {
            CauseKind::Queue => "queue",
            CauseKind::Pool => "pool",
            kind => kind.state().map_or("not seen", State::name),
        };
        match parts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, nanos)) => *nanos += cause.nanos,
            None => parts.push((name, cause.nanos)),
        }
    }
    parts.sort_by_key(|(_, nanos)| Reverse(*nanos));
    let mut text = if parts.is_empty() { "seen only for a moment".into() } else { times(&parts) };
    text += ".";
    if request.may_be_many && request.is_task {
        text += " It can be one slow task, or many quick ones in a row.";
    } else if request.may_be_many {
        text += " It may be several calls in a row.";
    } else if !request.precision.is_exact && request.nanos_after_response == 0 {
        text += " It took at least this long, since its start or its end was not seen.";
    }
    if request.nanos_after_response != 0 {
        let late = millis(request.nanos_after_response);
        let _ = write!(
            text,
            " Its last {late} ms came after the last write to the client that was seen."
        );
    }
    if request.nanos_before_recording != 0 {
        let early = millis(request.nanos_before_recording);
        let _ = write!(text, " It began {early} ms before the samples do.");
    }
    if request.outlasts_recording {
        text += " It goes on after the samples end.";
    }
    text
}

/// Describes the largest cause and its culprit. If most of the request was not seen, it says that.
pub fn main_cause(request: &Explanation) -> String {
    request
        .main_cause()
        .map_or_else(|| "It was too quick for its cause to be seen.".into(), cause_words::sentences)
}

/// Returns sentences that say how far the figures of these requests can be trusted.
pub fn caveats(requests: &[Explanation], recorded: &Recorded) -> Vec<String> {
    let any = |test: fn(&Explanation) -> bool| requests.iter().any(test);
    let error = requests.iter().map(|it| it.precision.error).max().unwrap_or(0);
    let of_polls = format!(
        "The waits of virtual threads are found by looking at intervals, so each can be off by {} ms at either end, and so can a duration that is given as \"at least\".",
        millis(error)
    );
    let sentences = [
        (
            any(|it| it.precision.is_exact && !it.is_task),
            "A request's duration runs from its arrival at the server to the last write of its response, and can be off by about 10 ms.",
        ),
        (
            any(|it| !it.is_task && it.method.is_some() && it.route == it.method),
            "Where jprof could not read a request's route, it names the request by its Java method; `jprof doctor --pid PID` says what it can read from a JVM.",
        ),
        (
            any(|it| !it.is_task && it.method.is_none() && it.route.is_none()),
            "An unidentified request ran too briefly for jprof to see its code, however long it had waited for a thread. If the server has TLS, it can be a handshake.",
        ),
        (
            any(|it| it.is_task),
            "A task is background work: what a thread did between two idle waits, for no request that jprof knows of.",
        ),
        (
            any(|it| !it.precision.is_exact && !it.is_task && !it.may_be_many),
            "Where it says \"at least\", the arrival or the response was not seen. The duration then runs from the request's own start, or else its first sample, to its last sample, and has no time in a queue.",
        ),
        (error != 0, &of_polls),
        (
            !recorded.has_all_time,
            "These samples have only a part of each request's time, so it can be far longer; -e all records all of it.",
        ),
        (
            recorded.has_all_time && !recorded.has_lock_holders && any(|it| it.has_lock_wait),
            "The holders of locks are not in these samples; -e all records them.",
        ),
        (
            any(|it| it.precision.is_thinly_sampled),
            "There were too many unmounted virtual threads to look at each, so some of their time is not seen, and some requests are missed.",
        ),
        (
            any(|it| it.precision.lacks_stalls),
            "There were too many pauses to keep them all, so a long request lacks its earlier ones; narrow the time with --from and --to.",
        ),
        (
            any(|it| it.precision.lacks_surroundings),
            "Too much went on at once to keep what every thread did, so some waits lack their culprits; narrow the search with --service.",
        ),
        (
            recorded.has_overflowed,
            "Too much went on at once to follow it all, so some requests are cut short or missing; narrow the search with --service or --thread.",
        ),
    ];
    sentences.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
}

/// Returns sentences about what may have been slow requests, and is not listed.
pub fn unlisted(unlisted: &Unlisted) -> Vec<String> {
    let responses = (unlisted.responses != 0).then(|| {
        let count = match unlisted.responses {
            1 => "1 write to a client".into(),
            count => format!("{count} writes to clients"),
        };
        format!(
            "Not listed: {count} came up to {} ms after the client's last data, and fit no request. Such a write is a slow response, or a push on a connection such as a WebSocket.",
            millis(unlisted.longest_response)
        )
    });
    let busy = unlisted.longest_busy_period.as_ref().map(|busy| {
        let others = match unlisted.busy_periods - 1 {
            0 => String::new(),
            1 => " There was one more such time.".into(),
            more => format!(" There were {more} more such times."),
        };
        format!(
            "Not listed: [{}] was busy for {} ms from {}, mainly in {}. That can be one slow task, or many quick ones in a row.{others}",
            short_name(&busy.thread),
            millis(busy.nanos),
            local_with_millis(busy.start),
            busy.method,
        )
    });
    responses.into_iter().chain(busy).collect()
}

/// Lists states with their times, leaving out the negligible ones. The largest must come first.
pub(super) fn states(states: &[(State, u64)]) -> String {
    times(&Vec::from_iter(states.iter().map(|(state, nanos)| (state.name(), *nanos))))
}

fn times(parts: &[(&str, u64)]) -> String {
    let shown = parts.iter().filter(|(_, nanos)| !is_negligible(*nanos, parts[0].1));
    Vec::from_iter(shown.map(|(name, nanos)| format!("{name} {} ms", millis(*nanos)))).join(", ")
}

/// Whether a time is both under a millisecond and under a hundredth of `whole`.
pub(super) fn is_negligible(nanos: u64, whole: u64) -> bool {
    nanos < (whole / 100).min(1_000_000)
}
