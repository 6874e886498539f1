//! Reads the server's span of a reactive request, which no thread-local holds while it waits.

use std::iter::successors;

use jprof_model::request::{Id, SpanId, TraceId};

use crate::hotspot::heap::Heap;

/// The end of the name of the agent's queue of contexts. Its package differs between releases.
const AGENT_CONTEXTS: &str = "/internal/ServerContexts";
const SPAN_KEY: &str = "opentelemetry-trace-span-key";
const MAX_CONTEXT_ENTRIES: u32 = 32;
const OBSERVATION: &str =
    "org.springframework.http.server.reactive.observation.ServerRequestObservationContext";
const TRACING_CONTEXT: &str =
    "io/micrometer/tracing/handler/TracingObservationHandler$TracingContext";
const BRAVE_IDS: &str = "brave/propagation/TraceContext";
/// The fields that lead from Micrometer's wrappers to the tracer's span, and from there to its ids.
const TOWARDS_IDS: [&str; 4] = ["delegate", "span", "context", "spanContext"];
const MAX_WRAPPERS: usize = 6;
const BRAVE_SAMPLED: u32 = 1 << 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PolledSpan {
    pub trace: TraceId,
    pub span: SpanId,
    pub is_unsampled: bool,
}

/// Returns the span that OpenTelemetry's Java agent keeps in this attribute of a channel, if any.
pub fn of_agent(heap: &Heap<'_>, attribute: u64) -> Option<PolledSpan> {
    heap.class_name(attribute).filter(|it| it.ends_with(AGENT_CONTEXTS))?;
    let queued = heap.elements(heap.follow(attribute, &["serverContexts", "elements"])?)?;
    // A client that pipelines its requests has several, and any could be the one in flight.
    let [only] = queued[..] else { return None };
    of_context(heap, heap.get(only, "context")?)
}

/// Returns the span of the object that Vert.x's or Quarkus's tracer has given to a request.
pub fn of_vertx(heap: &Heap<'_>, operation: u64) -> Option<PolledSpan> {
    match heap.get(operation, "span") {
        Some(span) => ids(heap, span),
        None => of_context(heap, heap.get(operation, "spanContext")?),
    }
}

/// Returns the span in one of OpenTelemetry's contexts.
fn of_context(heap: &Heap<'_>, context: u64) -> Option<PolledSpan> {
    let entries = heap.get(context, "entries")?;
    let is_span_key = |index: &u32| {
        let name = heap.element(entries, *index).and_then(|key| heap.text_of(key, "name"));
        name.as_deref() == Some(SPAN_KEY)
    };
    let index = (0..2 * MAX_CONTEXT_ENTRIES).step_by(2).find(is_span_key)?;
    ids(heap, heap.element(entries, index + 1)?)
}

/// Returns the span of Micrometer's observation, which is among the attributes of an exchange.
pub fn of_micrometer(heap: &Heap<'_>, attributes: u64) -> Option<PolledSpan> {
    let map = heap.get(heap.look_up(attributes, OBSERVATION)?, "map")?;
    let values = heap.nodes(map).take(MAX_CONTEXT_ENTRIES as usize);
    let tracing =
        values.filter_map(|it| heap.node_value(it)).find(|it| heap.is(*it, TRACING_CONTEXT));
    ids(heap, heap.get(tracing?, "span")?)
}

/// Returns the ids of a span of OpenTelemetry or Brave, whether it is sampled or not.
fn ids(heap: &Heap<'_>, span: u64) -> Option<PolledSpan> {
    let wrapped = successors(Some(span), |it| heap.any_of(*it, &TOWARDS_IDS));
    let ids = wrapped.take(MAX_WRAPPERS).find(|it| heap.has_field(*it, "traceId"))?;
    let (trace, span) = if heap.is(ids, BRAVE_IDS) {
        let number = |field| heap.value::<u64>(ids, field);
        let trace = u128::from(number("traceIdHigh")?) << 64 | u128::from(number("traceId")?);
        (Id(trace.to_be_bytes()), Id(number("spanId")?.to_be_bytes()))
    } else {
        let text = |field| heap.text_of(ids, field);
        (TraceId::parse(&text("traceId")?)?, SpanId::parse(&text("spanId")?)?)
    };
    // The caller's span is left out, as in the recipe.
    let span = if heap.value::<u8>(ids, "remote") == Some(1) { SpanId::default() } else { span };
    let is_sampled = match heap.get(ids, "traceFlags") {
        Some(flags) => heap.value::<u8>(flags, "byteRep").map(|it| it & 1 != 0),
        None => heap.value::<u32>(ids, "flags").map(|it| it & BRAVE_SAMPLED != 0),
    };
    trace.is_known().then_some(PolledSpan { trace, span, is_unsampled: is_sampled == Some(false) })
}
