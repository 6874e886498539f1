//! Requests as JSON, for `--json`. What is unknown is `null`.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    explain::{Cause, Culprit, Explanation, Incident},
    summary::cause_words,
};

#[derive(Serialize)]
struct Document<'a> {
    requests: Vec<RequestJson<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct RequestJson<'a> {
    id: String,
    service: Option<&'a str>,
    route: Option<&'a str>,
    trace_id: Option<String>,
    start: Option<String>,
    duration_ms: f64,
    is_exact: bool,
    outlasts_recording: bool,
    is_task: bool,
    may_be_many: bool,
    method: Option<&'a str>,
    thread: Option<&'a str>,
    context: serde_json::Map<String, serde_json::Value>,
    causes: Vec<CauseJson<'a>>,
}

#[derive(Serialize)]
struct CauseJson<'a> {
    kind: &'static str,
    ms: f64,
    method: Option<&'a str>,
    caller: Option<&'a str>,
    resource: Option<String>,
    count: Option<u64>,
    culprits: Vec<CulpritJson<'a>>,
    text: String,
}

#[derive(Serialize)]
struct CulpritJson<'a> {
    method: Option<&'a str>,
    thread: Option<&'a str>,
    route: Option<&'a str>,
    request: Option<String>,
    trace_id: Option<String>,
    process: Option<&'a str>,
    pod: Option<&'a str>,
    ms: f64,
    requests: Vec<String>,
    doing: Option<DoingJson>,
}

#[derive(Serialize)]
struct DoingJson {
    kind: &'static str,
    resource: Option<String>,
}

#[derive(Serialize)]
struct CausesDocument<'a> {
    causes: Vec<IncidentJson<'a>>,
    notes: &'a [String],
}

/// A group has the fields of a cause, with the time and the count of all its requests.
#[derive(Serialize)]
struct IncidentJson<'a> {
    #[serde(flatten)]
    cause: CauseJson<'a>,
    service: Option<&'a str>,
    routes: Vec<RouteJson<'a>>,
    start: Option<String>,
    end: Option<String>,
    example: RequestJson<'a>,
}

#[derive(Serialize)]
struct RouteJson<'a> {
    route: Option<&'a str>,
    count: u64,
}

pub fn write_causes(incidents: &[Incident], notes: &[String]) -> String {
    let document =
        CausesDocument { causes: incidents.iter().filter_map(incident).collect(), notes };
    serde_json::to_string_pretty(&document).expect("all keys are strings") + "\n"
}

fn incident(incident: &Incident) -> Option<IncidentJson<'_>> {
    let (Incident { example, nanos, count, .. }, range) = (incident, incident.range());
    let main = example.main_cause()?;
    let text = cause_words::without_times(main);
    Some(IncidentJson {
        cause: CauseJson { ms: millis(*nanos), count: Some(*count), text, ..cause(main) },
        service: example.service.as_deref(),
        routes: incident
            .routes()
            .into_iter()
            .map(|(route, count)| RouteJson { route, count })
            .collect(),
        start: timestamp(range.start),
        end: timestamp(range.end),
        example: request(example),
    })
}

fn timestamp(nanos: u64) -> Option<String> {
    Timestamp::from_nanosecond(nanos.into()).ok().map(|it| format!("{it:.6}"))
}

pub fn write(requests: &[Explanation], notes: &[String]) -> String {
    let document = Document { requests: requests.iter().map(request).collect(), notes };
    serde_json::to_string_pretty(&document).expect("all keys are strings") + "\n"
}

fn request(request: &Explanation) -> RequestJson<'_> {
    let labels = &request.request;
    RequestJson {
        id: request.id.to_string(),
        service: request.service.as_deref(),
        route: request.route.as_deref(),
        trace_id: labels.trace.is_known().then(|| labels.trace.to_string()),
        start: timestamp(request.range.start),
        duration_ms: millis(request.duration()),
        is_exact: request.precision.is_exact,
        outlasts_recording: request.outlasts_recording,
        is_task: request.is_task,
        may_be_many: request.may_be_many,
        method: request.method.as_deref(),
        thread: request.thread.as_deref(),
        context: labels
            .context
            .iter()
            .map(|(key, value)| (key.to_string(), (**value).into()))
            .collect(),
        causes: request.causes.iter().map(cause).collect(),
    }
}

fn cause(cause: &Cause) -> CauseJson<'_> {
    let place = cause_words::main_place(cause);
    CauseJson {
        kind: cause.kind.name(),
        ms: millis(cause.nanos),
        method: place.map(|it| &*it.method),
        caller: place.and_then(|it| it.caller.as_deref()),
        resource: cause_words::resource_of(cause),
        count: cause.count,
        culprits: cause.culprits.iter().map(culprit).collect(),
        text: cause_words::sentences(cause),
    }
}

fn culprit(Culprit { actor, nanos, requests, doing, .. }: &Culprit) -> CulpritJson<'_> {
    CulpritJson {
        method: actor.method.as_deref(),
        thread: actor.thread.as_deref(),
        route: actor.route.as_deref(),
        request: actor.request.as_ref().map(|it| it.id().to_string()),
        trace_id: actor.trace.map(|it| it.to_string()),
        process: actor.process.as_deref(),
        pod: actor.pod.as_deref(),
        ms: millis(*nanos),
        requests: requests.iter().map(|it| it.id().to_string()).collect(),
        doing: doing.as_ref().map(|it| DoingJson {
            kind: it.kind.name(),
            resource: cause_words::resource_name(it.resource.as_ref()),
        }),
    }
}

/// The result is not rounded, so that the causes add up to the duration.
fn millis(nanos: u64) -> f64 {
    nanos as f64 / 1e6
}
