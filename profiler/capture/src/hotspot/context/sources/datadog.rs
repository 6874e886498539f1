//! Reads a thread's trace from Datadog's Java agent.
//!
//! The agent can export a native thread-context record (OTEP 4947) from its profiler's library, but
//! does not load that with its default settings. The heap always has the ids, and also the start,
//! and the traces of unmounted virtual threads. So this source reads the heap.
//!
//! A thread-local leads to the current context, which is a span or holds one. All spans of a request
//! in this JVM share a collector, which knows their root.
//!
//! The root's resource name is not read. It can be a raw path or a query, and the agent marks it as
//! a route just before it becomes one, so a sample could take the path for the route.

use crate::hotspot::context::{
    jdk::ThreadLocal,
    output::slot,
    recipe::{
        Label,
        Register::{A as Span, B as Ids, C as Item, Store, Text},
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, HeapView, JvmView},
};

const AGENT_TRACER: &str = "datadog/trace/bootstrap/instrumentation/api/AgentTracer";
const TRACER: &str = "datadog/trace/agent/core/CoreTracer";
const STACK: &str = "datadog/trace/agent/core/scopemanager/ScopeStack";
const SCOPE: &str = "datadog/trace/agent/core/scopemanager/ContinuableScope";
const PROVIDERS: &str = "datadog/context/ContextProviders";
const MANAGER: &str = "datadog/context/ThreadLocalContextManager";
const HOLDER: &str = "datadog/context/ThreadLocalContextManager$ContextHolder";
const KEYS: &str = "datadog/trace/bootstrap/instrumentation/api/InternalContextKeys";
const INDEXED_CONTEXT: &str = "datadog/context/IndexedContext";
const SINGLETON_CONTEXT: &str = "datadog/context/SingletonContext";
const SPAN: &str = "datadog/trace/agent/core/DDSpan";
const IDS: &str = "datadog/trace/agent/core/DDSpanContext";
const COLLECTOR: &str = "datadog/trace/agent/core/TraceCollector";
const COLLECTORS: [&str; 2] =
    ["datadog/trace/agent/core/PendingTrace", "datadog/trace/agent/core/StreamingTraceCollector"];
const TRACE_ID: &str = "datadog/trace/api/DDTraceId";
const LONG_TRACE_ID: &str = "datadog/trace/api/DD128bTraceId";
const SHORT_TRACE_ID: &str = "datadog/trace/api/DD64bTraceId";
const NAME: &str = "datadog/trace/bootstrap/instrumentation/api/UTF8BytesString";
/// These classes and their subclasses stand for the absence of a span in this JVM.
const NO_SPANS: [&str; 3] = [
    "datadog/context/EmptyContext",
    "datadog/trace/bootstrap/instrumentation/api/ImmutableSpan",
    "datadog/trace/bootstrap/instrumentation/api/AgentTracer$NoopAgentSpan",
];

pub struct Datadog;

impl Source for Datadog {
    fn subject(&self) -> Subject {
        Subject::Spans
    }

    fn library(&self) -> &'static str {
        "Datadog's Java agent"
    }

    fn gives(&self) -> &'static str {
        "trace and span ids, and the span's name and start"
    }

    fn needs_class(&self, name: &str) -> bool {
        let stores = [AGENT_TRACER, STACK, SCOPE, PROVIDERS, MANAGER, HOLDER];
        let contexts = [KEYS, INDEXED_CONTEXT, SINGLETON_CONTEXT];
        let spans = [SPAN, IDS, COLLECTOR, TRACE_ID, NAME];
        [&stores[..], &contexts, &spans, &NO_SPANS].iter().any(|it| it.contains(&name))
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        let Some(agent) = jvm.class(AGENT_TRACER) else { return Ok(Finding::Absent) };
        let unknown_release = Finding::unknown_release(self.library());
        if jvm.offset(agent, "provider").is_none() {
            return Ok(unknown_release);
        }
        let read_store = |heap: &HeapView<'_>| {
            let provider = heap.static_reference(agent, "provider");
            // Until the agent has started, and if tracing is off, the provider is a dummy.
            let tracer = provider.filter(|it| heap.is_kind_of(*it, TRACER))?;
            Some((ContextStore::read(jvm, heap, tracer), span_index(jvm, heap)))
        };
        let (store, span_index) = match jvm.read_heap(read_store)? {
            None => return Ok(Finding::NotReady),
            Some((None, _)) => return Ok(unknown_release),
            Some((Some(store), span_index)) => (store, span_index),
        };
        let are_loaded = |classes: &[&str]| classes.iter().all(|it| jvm.class(it).is_some());
        if !are_loaded(store.classes()) || !are_loaded(&[SPAN, IDS, TRACE_ID]) {
            return Ok(Finding::NotReady);
        }
        let is_written = writer.memoized(|writer, end| {
            let unknown = writer.label();
            store.load_context(writer, unknown, end)?;
            load_span(writer, span_index, unknown, end)?;
            load_root(writer, unknown)?;
            put_trace_id(writer, unknown)?;
            put_span(writer, end)?;
            writer.place(unknown);
            writer.miss(end);
            Some(())
        });
        Ok(match is_written {
            true => Finding::Readable { source: self.library(), doubt: None },
            false => unknown_release,
        })
    }
}

/// The thread-local that leads to a thread's context.
#[derive(Clone, Copy)]
enum ContextStore {
    /// The thread-local holds a stack of scopes. This is the default.
    Scopes(ThreadLocal),
    /// With `dd.legacy.context-manager.enabled=false`, it holds a box with the context.
    Holder(ThreadLocal),
}

impl ContextStore {
    fn read(jvm: &JvmView<'_>, heap: &HeapView<'_>, tracer: u64) -> Option<Self> {
        let get = |class, field| heap.static_reference(jvm.class(class)?, field);
        if get(PROVIDERS, "customManager").is_none()
            && let Some(local) = get(MANAGER, "CONTEXT_HOLDER")
        {
            return ThreadLocal::read(heap, local).map(Self::Holder);
        }
        let local = heap.reference(heap.reference(tracer, "scopeManager")?, "tlsScopeStack")?;
        ThreadLocal::read(heap, local).map(Self::Scopes)
    }

    fn classes(self) -> &'static [&'static str] {
        match self {
            Self::Scopes(_) => &[STACK, SCOPE],
            Self::Holder(_) => &[HOLDER],
        }
    }

    /// Loads the thread's context into `Span`.
    fn load_context(self, writer: &mut Writer<'_>, unknown: Label, end: Label) -> Option<()> {
        let (local, class, field) = match self {
            Self::Scopes(local) => (local, writer.jvm.class(STACK)?, "top"),
            Self::Holder(local) => (local, writer.jvm.class(HOLDER)?, "current"),
        };
        writer.load_thread_local(local, end)?;
        writer.check_class(Store, class, unknown);
        writer.watch(Store, (class, field), None)?;
        writer.load_field([Store, Span], (class, field), end)?;
        if let Self::Scopes(_) = self {
            let scope = writer.jvm.class(SCOPE)?;
            // In earlier releases a scope has the span itself.
            let field =
                ["context", "span"].into_iter().find(|it| writer.offset(scope, it).is_some())?;
            writer.check_kind(Span, scope, unknown)?;
            writer.load_field([Span, Span], (scope, field), end)?;
        }
        Some(())
    }
}

/// Returns the place of the span among the values of a context. Keys are numbered as they are made.
fn span_index(jvm: &JvmView<'_>, heap: &HeapView<'_>) -> Option<u16> {
    let key = heap.static_reference(jvm.class(KEYS)?, "SPAN_KEY")?;
    heap.value::<i32>(key, "index")?.try_into().ok()
}

/// Replaces the context in `Span` with its span.
fn load_span(
    writer: &mut Writer<'_>,
    index: Option<u16>,
    unknown: Label,
    end: Label,
) -> Option<()> {
    let jvm = writer.jvm;
    if let Some((class, index)) = jvm.class(INDEXED_CONTEXT).zip(index) {
        let other = writer.label();
        writer.check_class(Span, class, other);
        writer.load_field([Span, Item], (class, "store"), unknown)?;
        writer.rewind(Item);
        writer.load_element([Item, Span], index, end);
        writer.place(other);
    }
    if let Some((class, index)) = jvm.class(SINGLETON_CONTEXT).zip(index) {
        let other = writer.label();
        writer.check_class(Span, class, other);
        writer.check_value(Span, (class, "index"), 4, index.into(), end)?;
        writer.load_field([Span, Span], (class, "value"), end)?;
        writer.place(other);
    }
    let (other, loaded) = (writer.label(), writer.label());
    writer.check_class(Span, jvm.class(SPAN)?, other);
    writer.jump(loaded);
    writer.place(other);
    for class in NO_SPANS.into_iter().filter_map(|it| jvm.class(it)) {
        let other = writer.label();
        writer.check_kind(Span, class, other)?;
        writer.jump(end);
        writer.place(other);
    }
    writer.jump(unknown);
    writer.place(loaded);
    Some(())
}

/// Replaces the span in `Span` with its local root, and loads the root's ids into `Ids`.
fn load_root(writer: &mut Writer<'_>, unknown: Label) -> Option<()> {
    let jvm = writer.jvm;
    let (span, ids, collector) = (jvm.class(SPAN)?, jvm.class(IDS)?, jvm.class(COLLECTOR)?);
    let loaded = writer.label();
    writer.load_field_of_class(ids, [Span, Ids], (span, "context"), unknown)?;
    writer.load_field([Ids, Item], (ids, "traceCollector"), loaded)?;
    for class in COLLECTORS.into_iter().filter_map(|it| jvm.subclass(collector, it)) {
        let other = writer.label();
        writer.check_class(Item, class, other);
        writer.load_field_of_class(span, [Item, Span], (class, "rootSpan"), loaded)?;
        writer.load_field_of_class(ids, [Span, Ids], (span, "context"), unknown)?;
        writer.place(other);
    }
    writer.place(loaded);
    Some(())
}

fn put_trace_id(writer: &mut Writer<'_>, unknown: Label) -> Option<()> {
    let jvm = writer.jvm;
    let layouts: [(_, &[_]); 2] = [
        (
            LONG_TRACE_ID,
            &[("highOrderBits", slot::TRACE_ID_HIGH), ("lowOrderBits", slot::TRACE_ID_LOW)],
        ),
        (SHORT_TRACE_ID, &[("id", slot::TRACE_ID_LOW)]),
    ];
    let done = writer.label();
    writer.load_field([Ids, Item], (jvm.class(IDS)?, "traceId"), unknown)?;
    for (name, fields) in layouts {
        let Some(class) = jvm.subclass(jvm.class(TRACE_ID)?, name) else { continue };
        let other = writer.label();
        writer.check_class(Item, class, other);
        for &(field, slot) in fields {
            writer.put_long(Item, (class, field), slot)?;
        }
        writer.jump(done);
        writer.place(other);
    }
    writer.jump(unknown);
    writer.place(done);
    Some(())
}

/// Outputs the id, times and operation name of the span in `Span`, and goes to `end`.
fn put_span(writer: &mut Writer<'_>, end: Label) -> Option<()> {
    let jvm = writer.jvm;
    let (span, ids) = (jvm.class(SPAN)?, jvm.class(IDS)?);
    writer.put_long(Ids, (ids, "spanId"), slot::SPAN_ID_NUMBER)?;
    writer.put_long(Span, (span, "startTimeNano"), slot::START)?;
    writer.watch(Span, (span, "durationNano"), Some(8))?;
    writer.put_long(Span, (span, "durationNano"), slot::DURATION)?;
    writer.watch(Ids, (ids, "operationName"), None)?;
    writer.load_field([Ids, Text], (ids, "operationName"), end)?;
    if let Some(name) = jvm.class(NAME) {
        let other = writer.label();
        writer.check_class(Text, name, other);
        writer.load_string([Text, Text], (name, "string"), end)?;
        writer.place(other);
    }
    writer.check_string(Text, end)?;
    writer.put_text(Text, slot::NAME, end)?;
    writer.jump(end);
    Some(())
}
