//! Turns the explanations of slow requests into OTLP spans, which go into those requests' traces.
//!
//! Each main cause is an `INTERNAL` leaf with one of a few fixed names, so that span metrics and
//! service graphs stay true. A request whose trace is not exported gets a root of jprof's own.

mod attributes;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use jprof_model::{
    request::{Id, Request, SpanId, TraceId},
    samples::{Labels, TimeRange},
};
use jprof_proto::{
    otlp::KeyValue,
    traces::{ExportRequest, FLAG_SAMPLED, KIND_INTERNAL, Link, ResourceSpans, ScopeSpans, Span},
};

use crate::{
    explain::{Cause, CauseKind, Culprit, Explanation, Finding, Live},
    filter::Identity,
    formats::{otlp, pprof::write::gzipped},
};

const ROOT_NAME: &str = "jprof slow request";
const MAX_CAUSES: usize = 4;
/// A cause gets a span if it has taken one part in this many of its request.
const MAIN_CAUSE_DIVISOR: u64 = 10;
const MAX_LINKS: usize = 3;
/// A root of jprof's own is remembered for this long, since its request can be another's culprit.
const ROOT_MEMORY_NANOS: u64 = 60_000_000_000;

/// Where the requests of one export have run.
pub struct Source<'a> {
    /// These become the attributes of the spans' resource.
    pub labels: &'a Labels,
    pub node: &'a str,
    /// The start of the command that reads the service's recordings, if the agent keeps any.
    pub report_command: Option<String>,
    /// When the host's monotonic clock was at zero, in nanoseconds since 1970.
    pub clock_origin: u64,
    /// The end of the last time in which samples of the service were lost, or zero.
    pub lost_until: u64,
}

#[derive(Default)]
pub struct SpanWriter {
    /// Its random keys make the ids of traces differ from those of any other agent.
    hasher: RandomState,
    /// The roots of jprof's own that have been sent lately, each with the end of its request.
    roots: HashMap<Identity, (TraceId, SpanId, u64)>,
}

impl SpanWriter {
    /// Returns the trace in which the spans of a request are found. A trace that is not sampled keeps
    /// its id, since the application's logs have that.
    pub fn trace_of(&self, request: &Explanation) -> TraceId {
        let half = |index: u8| u128::from(self.hasher.hash_one((request.id, index)));
        let own = || Id((half(0) << 64 | half(1)).to_be_bytes());
        Some(request.request.trace).filter(|it| it.is_known()).unwrap_or_else(own)
    }

    /// Returns the gzipped body of an export.
    pub fn encode(&mut self, findings: &[&Finding], source: &Source<'_>, live: &Live) -> Vec<u8> {
        gzipped(&self.export(findings, source, live))
    }

    fn export(&mut self, findings: &[&Finding], source: &Source<'_>, live: &Live) -> ExportRequest {
        let roots = Vec::from_iter(findings.iter().map(|it| self.add_root(&it.explanation)));
        let spans =
            findings.iter().zip(roots).flat_map(|(it, root)| self.spans(it, root, source, live));
        let scope_spans = vec![ScopeSpans { scope: Some(otlp::scope()), spans: spans.collect() }];
        let resource = Some(otlp::resource(source.labels));
        ExportRequest { resource_spans: vec![ResourceSpans { resource, scope_spans }] }
    }

    /// Returns the id for a root of jprof's own, if the request needs one.
    fn add_root(&mut self, request: &Explanation) -> Option<SpanId> {
        if exported_span(&request.request).is_some() {
            return None;
        }
        let root =
            (self.trace_of(request), self.new_span_id(request, usize::MAX), request.range.end);
        self.roots.extend(request.footprint.identities.iter().map(|it| (it.clone(), root)));
        Some(root.1)
    }

    /// Forgets the roots whose requests are too old at `time` to be the culprits of others.
    pub fn forget_old_roots(&mut self, time: u64) {
        self.roots.retain(|_, (.., end)| end.saturating_add(ROOT_MEMORY_NANOS) >= time);
    }

    fn new_span_id(&self, request: &Explanation, index: usize) -> SpanId {
        Id(self.hasher.hash_one((request.id, request.range.start, index)).max(1).to_be_bytes())
    }

    fn spans(
        &self,
        finding: &Finding,
        own_root: Option<SpanId>,
        source: &Source<'_>,
        live: &Live,
    ) -> Vec<Span> {
        let request = &finding.explanation;
        // A tracer reads the time of day once for each trace, so its clock can be a little off.
        let shift = match request.request.parent.clock_origin {
            0 => 0,
            origin => origin.wrapping_sub(source.clock_origin),
        };
        let span = |id: SpanId,
                    parent: Option<SpanId>,
                    range: &TimeRange,
                    attributes: Vec<KeyValue>| Span {
            trace_id: self.trace_of(request).0.into(),
            span_id: id.0.into(),
            parent_span_id: parent.map(|it| it.0.into()).unwrap_or_default(),
            kind: KIND_INTERNAL,
            start_time_unix_nano: range.start.wrapping_add(shift),
            end_time_unix_nano: range.end.wrapping_add(shift),
            attributes,
            flags: FLAG_SAMPLED,
            ..Span::default()
        };
        let root =
            |id| Span { name: ROOT_NAME.into(), ..span(id, None, &request.range, Vec::new()) };
        let mut spans = Vec::from_iter(own_root.map(root));
        for (index, cause) in main_causes(request).enumerate() {
            let parent = own_root.or(cause.placement.span).or(exported_span(&request.request));
            let (id, attributes) = (self.new_span_id(request, index), attributes::of_cause(cause));
            let links = cause.culprits.iter().filter_map(|it| self.link(it, live));
            spans.push(Span {
                name: format!("jprof {}", cause.kind.name()),
                links: links.take(MAX_LINKS).collect(),
                ..span(id, parent, &cause.placement.range, attributes)
            });
        }
        if let Some(first) = spans.first_mut() {
            first.attributes.extend(attributes::of_request(finding, source, &live.recorded()));
        }
        spans
    }

    /// Returns a link to the request of a culprit, if the trace store has that.
    fn link(&self, culprit: &Culprit, live: &Live) -> Option<Link> {
        let identity = culprit.actor.request.as_ref().filter(|_| !culprit.is_self)?;
        let exported = live.labels_of(identity).and_then(|it| Some((it.trace, exported_span(it)?)));
        let (trace, span) = exported.or_else(|| self.roots.get(identity).map(|it| (it.0, it.1)))?;
        Some(Link { trace_id: trace.0.into(), span_id: span.0.into() })
    }
}

/// Returns the span under which the tracer exports a request, if it does. A JVM that makes no spans
/// of its own has only its caller's.
pub fn exported_span(request: &Request) -> Option<SpanId> {
    let span = [request.span, request.parent.span].into_iter().find(|it| it.is_known());
    span.filter(|_| request.trace.is_known() && !request.parent.is_unsampled)
}

/// Returns the causes that get spans, the main one first.
fn main_causes(request: &Explanation) -> impl Iterator<Item = &Cause> {
    let main = request.main_cause();
    let others = request.causes.iter().filter(move |cause| {
        main.is_none_or(|it| !std::ptr::eq(it, *cause))
            && cause.kind != CauseKind::Unknown
            && cause.nanos >= request.duration() / MAIN_CAUSE_DIVISOR
    });
    main.into_iter().chain(others).take(MAX_CAUSES)
}
