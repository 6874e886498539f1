//! Reads a thread's span from OpenTelemetry's SDK or Java agent.
//!
//! A thread-local holds a context, which is an array of keys and values. One value is the current
//! span. Instrumented servers add the request's first span in this JVM, which is its local root.

use jprof_model::text::short_name;

use crate::hotspot::context::{
    jdk::{ENUM, ThreadLocal},
    output::slot,
    recipe::{
        Label,
        Register::{
            self, A as Array, B as Item, C as Span, D as Ids, E as TraceId, F as Root,
            G as RootIds, Store, Text,
        },
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, HeapView},
};

const PACKAGE: &str = "io/opentelemetry/";
/// The Java agent has its own copy of the API, and passes the application's calls on to that.
const AGENT_PACKAGE: &str = "io/opentelemetry/javaagent/shaded/io/opentelemetry/";
const CONTEXT: &str = "context/ArrayBasedContext";
const KEY: &str = "context/DefaultContextKey";
const STORAGE: &str = "context/LazyStorage";
const DEFAULT_STORAGE: &str = "context/ThreadLocalContextStorage";
const IDS: &str = "api/internal/ImmutableSpanContext";
const IDS_CLASS: &str = "api/internal/AutoValue_ImmutableSpanContext";
/// The class of the spans of a request that is not sampled.
const UNRECORDED_SPAN: &str = "api/trace/PropagatedSpan";
/// The agent leaves the SDK's names as they are.
const RECORDED_SPAN: &str = "io/opentelemetry/sdk/trace/SdkSpan";
/// The class that holds a request's route, as the instrumentation library and the agent name it.
const ROUTES: [&str; 2] = [
    "io/opentelemetry/instrumentation/api/internal/HttpRouteState",
    "io/opentelemetry/javaagent/shaded/instrumentation/api/internal/HttpRouteState",
];
const SPAN_KEY: &str = "opentelemetry-trace-span-key";
const ROOT_KEY: &str = "opentelemetry-traces-local-root-span";
/// Under the agent, the application can have an SDK of its own too.
const MAX_SDKS: usize = 2;

pub struct OpenTelemetry;

impl Source for OpenTelemetry {
    fn subject(&self) -> Subject {
        Subject::Spans
    }

    fn library(&self) -> &'static str {
        "OpenTelemetry"
    }

    fn gives(&self) -> &'static str {
        "trace and span ids, and the span's name and start"
    }

    fn needs_class(&self, name: &str) -> bool {
        let endings =
            [CONTEXT, KEY, STORAGE, IDS, UNRECORDED_SPAN, RECORDED_SPAN, ROUTES[0], ROUTES[1]];
        name.starts_with(PACKAGE) && endings.iter().any(|it| name.ends_with(it))
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        let is_loaded = |package: &&str| jvm.class(&format!("{package}{STORAGE}")).is_some();
        let Some(package) = [AGENT_PACKAGE, PACKAGE].into_iter().find(is_loaded) else {
            return Ok(Finding::Absent);
        };
        // Several loaders can each have a copy of the API. Only the newest copy is read.
        let all = |name| jvm.classes(&format!("{package}{name}"));
        let storages = all(STORAGE);
        let in_newest_copy =
            |all: Vec<u64>| all.into_iter().find(|it| jvm.have_same_loader([*it, storages[0]]));

        let default_name = format!("{package}{DEFAULT_STORAGE}");
        let default =
            jvm.class(ENUM).and_then(|it| in_newest_copy(jvm.subclasses(it, &default_name)));
        let read_storage = |heap: &HeapView<'_>| {
            let in_use = heap.class_name_of(heap.static_reference(storages[0], "storage")?)?;
            let local = default.and_then(|it| heap.static_reference(it, "THREAD_LOCAL_STORAGE"));
            Some((in_use, local.and_then(|it| ThreadLocal::read(heap, it))))
        };
        let Some((in_use, local)) = jvm.read_heap(read_storage)? else {
            return Ok(Finding::NotReady);
        };
        let name = short_name(&in_use.replace('/', "."));
        let other_store = format!(
            "it keeps them in {name}, which may not pass them on to OpenTelemetry's own store; use that store, or name a logging key with --context"
        );
        let Some(local) = local else { return Ok(Finding::Unreadable(other_store)) };

        let Some(context) = in_newest_copy(all(CONTEXT)) else { return Ok(Finding::NotReady) };
        let classes = Classes {
            context,
            key: in_newest_copy(all(KEY)),
            ids: in_newest_copy(all(IDS))
                .and_then(|it| jvm.subclass(it, &format!("{package}{IDS_CLASS}"))),
            recorded: jvm.classes(RECORDED_SPAN).into_iter().take(MAX_SDKS).collect(),
            unrecorded: in_newest_copy(all(UNRECORDED_SPAN)),
            route: jvm.class(if package == PACKAGE { ROUTES[0] } else { ROUTES[1] }),
        };
        if classes.key.and(classes.ids).is_none() {
            return Ok(Finding::NotReady);
        }
        if !writer.memoized(|writer, end| classes.write(writer, local, end)) {
            return Ok(Finding::unknown_release("OpenTelemetry"));
        }
        let source =
            if package == PACKAGE { "OpenTelemetry's SDK" } else { "OpenTelemetry's Java agent" };
        let doubt = if storages.len() > 1 {
            Some("it has loaded OpenTelemetry several times, and only the newest copy is read; use the Java agent, which serves all".into())
        } else {
            (in_use != default_name).then_some(other_store)
        };
        Ok(Finding::Readable { source, doubt })
    }
}

/// The classes of one copy of OpenTelemetry. Most are loaded only with its first span.
struct Classes {
    context: u64,
    key: Option<u64>,
    ids: Option<u64>,
    recorded: Vec<u64>,
    unrecorded: Option<u64>,
    route: Option<u64>,
}

impl Classes {
    fn write(&self, writer: &mut Writer<'_>, local: ThreadLocal, end: Label) -> Option<()> {
        let (unknown, describe) = (writer.label(), writer.label());
        writer.load_thread_local(local, end)?;
        writer.check_class(Store, self.context, unknown);
        writer.load_field([Store, Array], (self.context, "entries"), end)?;
        writer.rewind(Array);
        self.find_value(writer, SPAN_KEY, Span, end)?;
        self.load_ids(writer, [Span, Ids], unknown)?;
        writer.load_string([Ids, TraceId], (self.ids?, "traceId"), unknown)?;

        // The root's key is added later than the span's, so the search goes on from here. Code that
        // starts a new trace leaves the old root in its context. Spans of one trace share the very
        // string of the trace's id, so comparing those strings' addresses shows whether the root is
        // stale.
        let (from_here, compare) = (writer.label(), writer.label());
        // Until a root is found, `Root` holds the array, which can never be the same as `Span`.
        writer.copy([Array, Root]);
        writer.advance(Array, 2, from_here);
        writer.jump(describe);
        writer.place(from_here);
        self.find_value(writer, ROOT_KEY, Root, describe)?;
        writer.check_same([Root, Span], compare);
        writer.jump(describe);
        writer.place(compare);
        self.load_ids(writer, [Root, RootIds], describe)?;
        writer.load_string([RootIds, Text], (self.ids?, "traceId"), describe)?;
        writer.check_same([Text, TraceId], describe);
        writer.copy([Root, Span]);
        writer.copy([RootIds, Ids]);

        writer.place(describe);
        writer.put_text(TraceId, slot::TRACE_ID, unknown)?;
        writer.put_string(Ids, (self.ids?, "spanId"), slot::SPAN_ID)?;
        self.put_name(writer, end)?;
        writer.place(unknown);
        writer.miss(end);
        Some(())
    }

    /// Loads the value of `key` from the context's array, searching from the index on.
    fn find_value(
        &self,
        writer: &mut Writer<'_>,
        key: &str,
        into: Register,
        if_absent: Label,
    ) -> Option<()> {
        let (search, next, found) = (writer.here(), writer.label(), writer.label());
        writer.load_element([Array, Item], 0, if_absent);
        writer.check_class(Item, self.key?, next);
        writer.load_string([Item, Text], (self.key?, "name"), next)?;
        writer.check_text(key, next)?;
        writer.jump(found);
        writer.place(next);
        writer.advance(Array, 2, search);
        writer.jump(if_absent);
        writer.place(found);
        writer.load_element([Array, into], 1, if_absent);
        Some(())
    }

    /// Loads the `SpanContext` of the span in the first register into the second.
    fn load_ids(
        &self,
        writer: &mut Writer<'_>,
        registers: [Register; 2],
        if_unknown: Label,
    ) -> Option<()> {
        let recorded = self.recorded.iter().map(|class| (*class, "context"));
        let loaded = writer.label();
        for field in recorded.chain(self.unrecorded.map(|class| (class, "spanContext"))) {
            let other = writer.label();
            writer.check_class(registers[0], field.0, other);
            writer.load_field(registers, field, if_unknown)?;
            writer.jump(loaded);
            writer.place(other);
        }
        writer.jump(if_unknown);
        writer.place(loaded);
        writer.check_class(registers[1], self.ids?, if_unknown);
        Some(())
    }

    /// Outputs the span's name and times. A server's span is named after its route. A span that is
    /// not recorded has no name, but its context has the route.
    fn put_name(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        for class in self.recorded.iter().copied() {
            let other = writer.label();
            writer.check_class(Span, class, other);
            writer.watch(Span, (class, "name"), None)?;
            writer.watch(Span, (class, "endEpochNanos"), Some(8))?;
            writer.put_long(Span, (class, "startEpochNanos"), slot::START)?;
            writer.put_long(Span, (class, "endEpochNanos"), slot::END)?;
            writer.put_string(Span, (class, "name"), slot::NAME)?;
            writer.jump(end);
            writer.place(other);
        }
        if let Some(route) = self.route {
            writer.check_same([Span, Root], end);
            writer.rewind(Array);
            let (search, next) = (writer.here(), writer.label());
            writer.load_element([Array, Item], 1, next);
            writer.check_class(Item, route, next);
            writer.watch(Item, (route, "route"), None)?;
            // Early releases do not keep the HTTP method.
            writer.all_or_nothing(|writer, _| {
                writer.put_string(Item, (route, "method"), slot::METHOD)
            });
            writer.put_string(Item, (route, "route"), slot::ROUTE)?;
            writer.jump(end);
            writer.place(next);
            writer.advance(Array, 2, search);
        }
        writer.jump(end);
        Some(())
    }
}
