//! Where OpenTelemetry keeps a thread's span.
//!
//! A thread-local holds a context, which is an array of keys and values. One value is the current
//! span. Instrumented servers add the request's first span in this JVM, its local root.

use jprof_model::text::short_name;

use super::{
    Finding,
    recipe::{
        ENUM, Label,
        Register::{self, Array, Ids, Item, Root, RootIds, Span, Store, Text, TraceId},
        ThreadLocal, Writer, slot,
    },
};
use crate::hotspot::Objects;

const PACKAGE: &str = "io/opentelemetry/";
/// The Java agent has its own copy of the API, and passes the application's calls on to that.
const AGENT_PACKAGE: &str = "io/opentelemetry/javaagent/shaded/io/opentelemetry/";
const CONTEXT: &str = "context/ArrayBasedContext";
const KEY: &str = "context/DefaultContextKey";
const STORAGE: &str = "context/LazyStorage";
const USUAL_STORAGE: &str = "context/ThreadLocalContextStorage";
const IDS: &str = "api/internal/ImmutableSpanContext";
const IDS_CLASS: &str = "api/internal/AutoValue_ImmutableSpanContext";
/// That of a request which is not sampled.
const UNRECORDED_SPAN: &str = "api/trace/PropagatedSpan";
/// The agent leaves the SDK's names as they are.
const RECORDED_SPAN: &str = "io/opentelemetry/sdk/trace/SdkSpan";
/// In a library, and in the agent.
const ROUTES: [&str; 2] = [
    "io/opentelemetry/instrumentation/api/internal/HttpRouteState",
    "io/opentelemetry/javaagent/shaded/instrumentation/api/internal/HttpRouteState",
];
const SPAN_KEY: &str = "opentelemetry-trace-span-key";
const ROOT_KEY: &str = "opentelemetry-traces-local-root-span";
/// Under the agent, the application can have an SDK of its own too.
const MAX_SDKS: usize = 2;

pub fn is_wanted(class: &str) -> bool {
    let endings =
        [CONTEXT, KEY, STORAGE, IDS, UNRECORDED_SPAN, RECORDED_SPAN, ROUTES[0], ROUTES[1]];
    class.starts_with(PACKAGE) && endings.iter().any(|it| class.ends_with(it))
}

/// The classes of one copy of OpenTelemetry. Most are loaded only with its first span.
struct Library {
    context: u64,
    key: Option<u64>,
    ids: Option<u64>,
    recorded: Vec<u64>,
    unrecorded: Option<u64>,
    route: Option<u64>,
}

/// `None` if a collection is in the way.
pub fn write(writer: &mut Writer<'_>) -> Option<Finding> {
    let (objects, classes) = (writer.objects, writer.classes);
    let has = |package: &&str| classes.get(&format!("{package}{STORAGE}")).is_some();
    let Some(package) = [AGENT_PACKAGE, PACKAGE].into_iter().find(has) else {
        return Some(Finding::Absent);
    };
    let all = |name| classes.all(&format!("{package}{name}"));
    let storages = all(STORAGE);
    let own =
        |all: Vec<u64>| all.into_iter().find(|it| objects.have_same_loader([*it, storages[0]]));
    let usual_name = format!("{package}{USUAL_STORAGE}");
    let usual = classes.get(ENUM).and_then(|it| own(objects.subclasses_named(it, &usual_name)));
    let read = |objects: &Objects<'_>| {
        let in_use = objects
            .class_name(objects.class_of(objects.static_reference(storages[0], "storage")?)?)?;
        let local = usual.and_then(|it| objects.static_reference(it, "THREAD_LOCAL_STORAGE"));
        Some((in_use, local.and_then(|it| ThreadLocal::read(objects, it))))
    };
    let Some((in_use, local)) = Objects::between_collections(objects.jvm, read)? else {
        return Some(Finding::NotReady);
    };
    let name = short_name(&in_use.replace('/', "."));
    let other_store = format!(
        "it keeps them in {name}, which may not pass them on to OpenTelemetry's own store; use that store, or name a logging key with --context"
    );
    let Some(local) = local else { return Some(Finding::Unreadable(other_store)) };
    let Some(context) = own(all(CONTEXT)) else { return Some(Finding::NotReady) };
    let library = Library {
        context,
        key: own(all(KEY)),
        ids: own(all(IDS)).and_then(|it| writer.subclass(it, &format!("{package}{IDS_CLASS}"))),
        recorded: classes.all(RECORDED_SPAN).into_iter().take(MAX_SDKS).collect(),
        unrecorded: own(all(UNRECORDED_SPAN)),
        route: classes.get(if package == PACKAGE { ROUTES[0] } else { ROUTES[1] }),
    };
    if library.key.and(library.ids).is_none() {
        return Some(Finding::NotReady);
    }
    if !writer.remembered_part(|writer, end| library.write(writer, local, end)) {
        return Some(Finding::Unreadable("this release of OpenTelemetry has other fields than jprof knows; report this, with its version".into()));
    }
    let source =
        if package == PACKAGE { "OpenTelemetry's SDK" } else { "OpenTelemetry's Java agent" };
    let doubt = if storages.len() > 1 {
        Some("it has loaded OpenTelemetry several times, and only the newest copy is read; use the Java agent, which serves all".into())
    } else {
        (in_use != usual_name).then_some(other_store)
    };
    Some(Finding::Readable { source, doubt })
}

impl Library {
    fn write(&self, writer: &mut Writer<'_>, local: ThreadLocal, end: Label) -> Option<()> {
        let (unknown, describe) = (writer.label(), writer.label());
        writer.thread_local(local, end)?;
        writer.is_class(Store, self.context, unknown);
        writer.field([Store, Array], (self.context, "entries"), end)?;
        writer.rewind(Array);
        self.find_value(writer, SPAN_KEY, Span, end)?;
        self.load_ids(writer, [Span, Ids], unknown)?;
        writer.string([Ids, TraceId], (self.ids?, "traceId"), unknown)?;

        // The root's key is added later than the span's. Code that starts a new trace leaves the
        // old root in its context, but a span shares the very string of its trace's id.
        let (from_here, compare) = (writer.label(), writer.label());
        // Until a root is found, it is no span.
        writer.copy([Array, Root]);
        writer.advance(Array, 2, from_here);
        writer.jump(describe);
        writer.place(from_here);
        self.find_value(writer, ROOT_KEY, Root, describe)?;
        writer.are_same([Root, Span], compare);
        writer.jump(describe);
        writer.place(compare);
        self.load_ids(writer, [Root, RootIds], describe)?;
        writer.string([RootIds, Text], (self.ids?, "traceId"), describe)?;
        writer.are_same([Text, TraceId], describe);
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

    /// Searches the context from the index on.
    fn find_value(
        &self,
        writer: &mut Writer<'_>,
        key: &str,
        into: Register,
        if_absent: Label,
    ) -> Option<()> {
        let (search, next, found) = (writer.here(), writer.label(), writer.label());
        writer.element([Array, Item], 0, if_absent);
        writer.is_class(Item, self.key?, next);
        writer.string([Item, Text], (self.key?, "name"), next)?;
        writer.is_text(key, next)?;
        writer.jump(found);
        writer.place(next);
        writer.advance(Array, 2, search);
        writer.jump(if_absent);
        writer.place(found);
        writer.element([Array, into], 1, if_absent);
        Some(())
    }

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
            writer.is_class(registers[0], field.0, other);
            writer.field(registers, field, if_unknown)?;
            writer.jump(loaded);
            writer.place(other);
        }
        writer.jump(if_unknown);
        writer.place(loaded);
        writer.is_class(registers[1], self.ids?, if_unknown);
        Some(())
    }

    /// A server's span is named after its route. One that is not recorded has no name, but its context has the route.
    fn put_name(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        for class in self.recorded.iter().copied() {
            let other = writer.label();
            writer.is_class(Span, class, other);
            writer.watch(Span, (class, "name"), None)?;
            writer.watch(Span, (class, "endEpochNanos"), Some(8))?;
            writer.put_long(Span, (class, "startEpochNanos"), slot::START)?;
            writer.put_long(Span, (class, "endEpochNanos"), slot::END)?;
            writer.put_string(Span, (class, "name"), slot::NAME)?;
            writer.jump(end);
            writer.place(other);
        }
        if let Some(route) = self.route {
            writer.are_same([Span, Root], end);
            writer.rewind(Array);
            let (search, next) = (writer.here(), writer.label());
            writer.element([Array, Item], 1, next);
            writer.is_class(Item, route, next);
            writer.watch(Item, (route, "route"), None)?;
            // Early releases do not keep it.
            writer.part(|writer, _| writer.put_string(Item, (route, "method"), slot::METHOD));
            writer.put_string(Item, (route, "route"), slot::NAME)?;
            writer.jump(end);
            writer.place(next);
            writer.advance(Array, 2, search);
        }
        writer.jump(end);
        Some(())
    }
}
