//! Requests as JSON, for `--json`. What is unknown is `null`.

use jiff::Timestamp;
use jprof_model::text::short_name;
use serde::Serialize;

use crate::{
    explain::{Cause, CauseKind, Culprit, Explanation, Resource},
    summary::stalls,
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
    resource: Option<String>,
    count: Option<u64>,
    culprits: Vec<CulpritJson<'a>>,
}

#[derive(Serialize)]
struct CulpritJson<'a> {
    method: Option<&'a str>,
    thread: &'a str,
    route: Option<&'a str>,
    request: Option<String>,
    trace_id: Option<String>,
    /// This names a culprit outside the request's JVM. The holder of a lock is never one.
    process: Option<&'a str>,
    ms: f64,
}

pub fn write(requests: &[Explanation], notes: &[String]) -> String {
    let document = Document { requests: requests.iter().map(request).collect(), notes };
    serde_json::to_string_pretty(&document).expect("all keys are strings") + "\n"
}

fn request(request: &Explanation) -> RequestJson<'_> {
    let labels = &request.request;
    let start = Timestamp::from_nanosecond(request.range.start.into());
    RequestJson {
        id: request.id().to_string(),
        service: request.service.as_deref(),
        route: request.route.as_deref(),
        trace_id: labels.trace.is_known().then(|| labels.trace.to_string()),
        start: start.ok().map(|it| format!("{it:.6}")),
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
    let kind = match cause.kind {
        CauseKind::Cpu => "cpu",
        CauseKind::CpuWait => "cpu-wait",
        CauseKind::Throttled => "throttled",
        CauseKind::Pause => "pause",
        CauseKind::Lock => "lock",
        CauseKind::Network => "network",
        CauseKind::File => "file",
        CauseKind::Queue => "queue",
        CauseKind::Sleep => "sleep",
        CauseKind::OtherIo | CauseKind::Unknown => "unknown",
    };
    CauseJson {
        kind,
        ms: millis(cause.nanos),
        // A marker, which is in brackets, is no method.
        method: cause
            .places
            .iter()
            .map(|it| &*it.method)
            .find(|it| !it.is_empty() && !it.starts_with('[')),
        resource: match &cause.resource {
            Some(Resource::Lock { class }) => Some(short_name(class)),
            Some(Resource::Stall(reason)) => Some(stalls::title(reason)),
            Some(Resource::CarrierThread) | None => None,
        },
        count: cause.count,
        culprits: cause.culprits.iter().map(culprit).collect(),
    }
}

fn culprit(Culprit { holder, nanos }: &Culprit) -> CulpritJson<'_> {
    CulpritJson {
        method: holder.method.as_deref(),
        thread: &holder.thread,
        route: holder.route.as_deref(),
        request: holder.request.as_ref().map(|it| it.id().to_string()),
        trace_id: holder.trace.map(|it| it.to_string()),
        process: None,
        ms: millis(*nanos),
    }
}

/// The result is not rounded, so that the causes add up to the duration.
fn millis(nanos: u64) -> f64 {
    nanos as f64 / 1e6
}
