//! Reads a thread's span from OpenTelemetry's SDK or Java agent.
//!
//! A thread-local holds a context, which is an array of keys and values. One value is the current
//! span. Instrumented servers add the request's first span in this JVM, which is its local root.
//! [`micrometer`] finds the root in another way, and [`vertx`] the context.

use jprof_model::text::short_name;

use super::{
    micrometer::{self, Observations},
    opentelemetry_parent::{self, ParentClasses},
    vertx::{self, Vertx},
};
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
/// This class is loaded when the default store is first used, which under Vert.x can be late.
const DEFAULT_SCOPE: &str = "context/ThreadLocalContextStorage$ScopeImpl";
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
/// The SDK gives this name to a span that has none yet. Micrometer names a span only as it ends.
const NO_NAME: &str = "<unspecified span name>";
/// The position of `CLIENT` in the enum `SpanKind`.
const CLIENT_KIND: u64 = 2;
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
        let endings = [
            CONTEXT,
            KEY,
            STORAGE,
            DEFAULT_SCOPE,
            IDS,
            UNRECORDED_SPAN,
            RECORDED_SPAN,
            ROUTES[0],
            ROUTES[1],
        ];
        let mut endings = endings.iter().chain(&opentelemetry_parent::CLASSES);
        (name.starts_with(PACKAGE) && endings.any(|it| name.ends_with(it)))
            || micrometer::needs_class(name)
            || vertx::needs_class(name)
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
            let in_use =
                micrometer::unwrap_store(heap, heap.static_reference(storages[0], "storage")?);
            let local = default.and_then(|it| heap.static_reference(it, "THREAD_LOCAL_STORAGE"));
            let local = local.and_then(|it| ThreadLocal::read(heap, it));
            Some((heap.class_name_of(in_use)?, heap.class_of(in_use)?, local))
        };
        let Some((in_use, store_class, local)) = jvm.read_heap(read_storage)? else {
            return Ok(Finding::NotReady);
        };
        let vertx = Vertx::find(jvm, &in_use, store_class)?;
        let name = short_name(&in_use.replace('/', "."));
        let other_store = format!(
            "it keeps them in {name}, which may not pass them on to OpenTelemetry's own store; use that store, or name a logging key with --context"
        );
        if local.is_none() && vertx.is_none() {
            return Ok(match vertx::is_store(&in_use) {
                true => Finding::NotReady,
                false => Finding::Unreadable(other_store),
            });
        }

        let Some(context) = in_newest_copy(all(CONTEXT)) else { return Ok(Finding::NotReady) };
        // Under the agent, Micrometer has only proxies of the spans, and the agent marks the root.
        let has_micrometer = package == PACKAGE && micrometer::is_used(jvm);
        let classes = Classes {
            package,
            local,
            vertx,
            observations: if has_micrometer { Observations::find(jvm)? } else { None },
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
        let mut reads_observations = false;
        let write = |writer: &mut Writer<'_>, end| {
            classes.write(writer, end).map(|it| reads_observations = it)
        };
        // A memo would not notice that a key has been added to a Vert.x context's locals.
        let framework = classes.vertx.as_ref().map(Vertx::name);
        if !if framework.is_some() { writer.all_or_nothing(write) } else { writer.memoized(write) }
        {
            return Ok(Finding::unknown_release(framework.unwrap_or(self.library())));
        }
        let source = framework.unwrap_or(match package {
            AGENT_PACKAGE => "OpenTelemetry's Java agent",
            _ if has_micrometer => micrometer::NAME,
            _ => "OpenTelemetry's SDK",
        });
        let doubt = if storages.len() > 1 {
            Some("it has loaded OpenTelemetry several times, and only the newest copy is read; use the Java agent, which serves all".into())
        } else if in_use != default_name && framework.is_none() {
            Some(other_store)
        } else {
            (has_micrometer && !reads_observations).then(|| micrometer::UNKNOWN_RELEASE.into())
        };
        Ok(Finding::Readable { source, doubt })
    }
}

/// The stores and classes of one copy of OpenTelemetry. Most are loaded only with its first span.
struct Classes {
    package: &'static str,
    /// The thread-local of the default store.
    local: Option<ThreadLocal>,
    vertx: Option<Vertx>,
    observations: Option<Observations>,
    context: u64,
    key: Option<u64>,
    ids: Option<u64>,
    recorded: Vec<u64>,
    unrecorded: Option<u64>,
    route: Option<u64>,
}

impl Classes {
    /// Returns whether the steps look for the root among Micrometer's observations.
    fn write(&self, writer: &mut Writer<'_>, end: Label) -> Option<bool> {
        let [unknown, from_here, unmarked, describe] = [(); 4].map(|()| writer.label());
        self.load_context(writer, end)?;
        writer.check_class(Store, self.context, unknown);
        writer.load_field([Store, Array], (self.context, "entries"), end)?;
        writer.rewind(Array);
        self.find_value(writer, SPAN_KEY, Span, end)?;
        micrometer::unwrap_span(writer, Span);
        self.load_ids(writer, [Span, Ids], unknown)?;
        writer.load_string([Ids, TraceId], (self.ids?, "traceId"), unknown)?;

        writer.all_or_nothing(|writer, end| self.put_client_span(writer, end));
        let parent =
            ParentClasses { package: self.package, ids: self.ids?, recorded: &self.recorded };
        if writer.wants_parent {
            parent.put_parent(writer);
        }

        // The root's key is added later than the span's, so the search goes on from here.
        writer.advance(Array, 2, from_here);
        writer.jump(unmarked);
        writer.place(from_here);
        self.find_value(writer, ROOT_KEY, Root, unmarked)?;
        self.adopt_root(writer, describe)?;
        self.put_route(writer, describe)?;
        writer.jump(describe);
        writer.place(unmarked);
        let reads_observations = writer.all_or_nothing(|writer, _| {
            self.observations?.load_root(writer, Root, describe)?;
            self.adopt_root(writer, describe)
        });

        writer.place(describe);
        if writer.wants_service_name {
            parent.put_service_name(writer);
        }
        writer.put_text(TraceId, slot::TRACE_ID, unknown)?;
        // A JVM that makes no spans passes its caller's on, and many calls can share that one.
        writer.check_value(Ids, (self.ids?, "remote"), 1, 0, end)?;
        writer.put_string(Ids, (self.ids?, "spanId"), slot::SPAN_ID)?;
        self.put_name(writer, end)?;
        writer.place(unknown);
        writer.miss(end);
        Some(reads_observations)
    }

    /// Outputs the name of the span in `Span`, if that is a recorded span of an outgoing call.
    fn put_client_span(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        let kinds = writer.jvm.class(ENUM)?;
        for class in self.recorded.iter().copied() {
            let (other, named) = (writer.label(), writer.label());
            writer.check_class(Span, class, other);
            writer.load_field([Span, Item], (class, "kind"), end)?;
            writer.check_value(Item, (kinds, "ordinal"), 4, CLIENT_KIND, end)?;
            writer.load_string([Span, Text], (class, "name"), end)?;
            writer.check_text(NO_NAME, named)?;
            writer.jump(end);
            writer.place(named);
            writer.put_text(Text, slot::CLIENT_SPAN, end)?;
            writer.place(other);
        }
        Some(())
    }

    /// Loads the thread's current context into `Store`.
    fn load_context(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        let (outside, loaded) = (writer.label(), writer.label());
        if let Some(vertx) = &self.vertx {
            vertx.load_context(writer, self.context, outside, if_none)?;
            writer.jump(loaded);
        }
        writer.place(outside);
        match self.local {
            Some(local) => writer.load_thread_local(local, if_none)?,
            None => writer.jump(if_none),
        }
        writer.place(loaded);
        Some(())
    }

    /// Replaces the span in `Span` and its ids with those of the span in `Root`. Code that starts a
    /// new trace leaves the old root in its context. The spans of one request share the very string
    /// of the trace's id, so comparing those strings' addresses shows whether the root is stale.
    fn adopt_root(&self, writer: &mut Writer<'_>, if_stale: Label) -> Option<()> {
        let (compare, done) = (writer.label(), writer.label());
        writer.check_same([Root, Span], compare);
        writer.jump(done);
        writer.place(compare);
        self.load_ids(writer, [Root, RootIds], if_stale)?;
        writer.load_string([RootIds, Text], (self.ids?, "traceId"), if_stale)?;
        writer.check_same([Text, TraceId], if_stale);
        writer.copy([Root, Span]);
        writer.copy([RootIds, Ids]);
        writer.place(done);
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

    /// Outputs the method and the route, if the root in `Root` is the span of an HTTP server.
    fn put_route(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        let Some(state) = self.route else { return Some(()) };
        let (next, found) = (writer.label(), writer.label());
        writer.rewind(Array);
        let search = writer.here();
        writer.load_element([Array, Item], 1, next);
        writer.check_class(Item, state, next);
        writer.jump(found);
        writer.place(next);
        writer.advance(Array, 2, search);
        writer.jump(if_none);
        writer.place(found);
        // A consumer's root can begin within a request, and leaves that one's route in the context.
        // Later releases show this, since the route knows its span.
        writer.all_or_nothing(|writer, end| {
            writer.load_field([Item, Text], (state, "span"), end)?;
            writer.check_same([Text, Root], if_none);
            Some(())
        });
        // Early releases do not keep the HTTP method.
        writer.all_or_nothing(|writer, _| writer.put_string(Item, (state, "method"), slot::METHOD));
        writer.watch(Item, (state, "route"), None)?;
        writer.put_string(Item, (state, "route"), slot::ROUTE)?;
        self.vertx.as_ref().map_or(Some(()), |vertx| vertx.put_route(writer))
    }

    /// Outputs the name and the times of a recorded span, and goes to `end`. Others have neither.
    fn put_name(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        for class in self.recorded.iter().copied() {
            let (other, named) = (writer.label(), writer.label());
            writer.check_class(Span, class, other);
            writer.watch(Span, (class, "name"), None)?;
            writer.watch(Span, (class, "endEpochNanos"), Some(8))?;
            writer.put_long(Span, (class, "startEpochNanos"), slot::START)?;
            writer.put_long(Span, (class, "endEpochNanos"), slot::END)?;
            writer.load_string([Span, Text], (class, "name"), end)?;
            writer.check_text(NO_NAME, named)?;
            writer.jump(end);
            writer.place(named);
            writer.put_text(Text, slot::NAME, end)?;
            writer.jump(end);
            writer.place(other);
        }
        writer.jump(end);
        Some(())
    }
}
