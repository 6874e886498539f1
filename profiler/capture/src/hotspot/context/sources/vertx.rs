//! What OpenTelemetry's source must know of Vert.x, and of Quarkus, which is built on it.
//!
//! An event loop serves many requests, so Vert.x gives each a context of its own, and both frameworks
//! keep OpenTelemetry's context among that one's locals. Vert.x's own threads have the current
//! Vert.x context in a field, and others have it in a thread-local. A thread that has none uses
//! OpenTelemetry's default store.

use crate::hotspot::context::{
    jdk::{STRING, THREAD, ThreadLocal},
    maps::MapKind::Concurrent,
    output::slot,
    recipe::{
        Label,
        Register::{I as Locals, Store, Text, Thread},
        Writer,
    },
    view::{Collecting, HeapView, JvmView},
};

const VERTX: &str = "io/vertx/core/impl/VertxImpl";
const DISPATCH: &str = "io/vertx/core/impl/VertxImpl$ContextDispatch";
const NETTY_THREAD: &str = "io/netty/util/concurrent/FastThreadLocalThread";
const VERTX_THREAD: &str = "io/vertx/core/impl/VertxThread";
const CONTEXT: &str = "io/vertx/core/impl/ContextBase";
const DUPLICATED_CONTEXT: &str = "io/vertx/core/impl/DuplicatedContext";
const ATOMIC_ARRAY: &str = "java/util/concurrent/atomic/AtomicReferenceArray";
const PROVIDER: &str = "io/vertx/tracing/opentelemetry/VertxContextStorageProvider";
const FACTORY: &str = "io/vertx/tracing/opentelemetry/OpenTelemetryTracingFactory";
const VERTX_STORE: &str =
    "io/vertx/tracing/opentelemetry/VertxContextStorageProvider$VertxContextStorage";
const QUARKUS_STORE: &str = "io/quarkus/opentelemetry/runtime/QuarkusContextStorage";
/// jprof does not notice when a subclass of one of the JDK's classes is loaded, as Vert.x's thread
/// and context are. One of these is loaded after both, with the first request.
const OPERATIONS: [&str; 2] = [
    "io/vertx/tracing/opentelemetry/Operation",
    "io/quarkus/opentelemetry/runtime/tracing/instrumentation/vertx/OpenTelemetryVertxTracer$SpanOperation",
];
/// Vert.x has used this key up to 4.4.
const VERTX_KEY: &str = "tracing.context";
const QUARKUS_KEY: &str = "io.quarkus.opentelemetry.runtime.QuarkusContextStorage.otelContext";
/// Quarkus keeps the pattern of a REST resource, or else that of a Vert.x route, under these keys.
pub const QUARKUS_ROUTE_KEYS: [&str; 2] = ["UrlPathTemplate", "VertxRoute"];

pub fn needs_class(name: &str) -> bool {
    [VERTX, DISPATCH, CONTEXT, DUPLICATED_CONTEXT, ATOMIC_ARRAY, PROVIDER, FACTORY].contains(&name)
        || OPERATIONS.contains(&name)
}

/// Whether OpenTelemetry's store of this class keeps its contexts in Vert.x's.
pub fn is_store(class: &str) -> bool {
    class == VERTX_STORE || class == QUARKUS_STORE
}

/// Where a Vert.x context has its locals.
#[derive(Clone, Copy)]
enum Layout {
    /// Later releases have an array in this field. Its first element is a map, for keys of any kind.
    Array(&'static str),
    /// In the first releases of Vert.x 4.5 and before, there is only the map.
    Map,
}

/// Which of the locals is OpenTelemetry's context.
#[derive(Clone, Copy)]
enum Key {
    /// Vert.x 5 has an element of the array for it.
    Index(u16),
    /// Vert.x 4.5 uses a bare object of this class as its key in the map.
    OfClass(u64),
    Text(&'static str),
}

pub struct Vertx {
    is_quarkus: bool,
    /// The class that all contexts with these locals extend.
    context: u64,
    layout: Layout,
    /// This is `None` in a release that jprof does not know.
    key: Option<Key>,
    /// The thread-local by which other threads than Vert.x's own have a context.
    dispatch: Option<ThreadLocal>,
}

impl Vertx {
    /// `store` is the name of `class`, which is that of OpenTelemetry's store. Returns `None` unless
    /// that store is Vert.x's or Quarkus's, and Vert.x has made a context.
    pub fn find(jvm: &JvmView<'_>, store: &str, class: u64) -> Result<Option<Self>, Collecting> {
        let Some((context, layout)) = is_store(store).then(|| find_layout(jvm)).flatten() else {
            return Ok(None);
        };
        let is_quarkus = store == QUARKUS_STORE;
        jvm.read_heap(|heap| {
            let key = match is_quarkus {
                true => heap
                    .static_reference(class, "OTEL_CONTEXT")
                    .filter(|it| heap.is_kind_of(*it, STRING))
                    .map(|_| Key::Text(QUARKUS_KEY)),
                false => read_vertx_key(jvm, heap),
            };
            let dispatch = jvm
                .class(VERTX)
                .and_then(|it| heap.static_reference(it, "nonVertxContextDispatch"))
                .and_then(|it| ThreadLocal::read(heap, it));
            Some(Self { is_quarkus, context, layout, key, dispatch })
        })
    }

    /// Returns the name of the source, as users see it.
    pub fn name(&self) -> &'static str {
        if self.is_quarkus {
            "OpenTelemetry's SDK under Quarkus"
        } else {
            "OpenTelemetry's SDK under Vert.x"
        }
    }

    /// Loads OpenTelemetry's context, which is of `class`, into `Store`. The steps go to `outside` if
    /// the thread has no Vert.x context, and to `if_unset` if that has none of OpenTelemetry's.
    pub fn load_context(
        &self,
        writer: &mut Writer<'_>,
        class: u64,
        outside: Label,
        if_unset: Label,
    ) -> Option<()> {
        let inside = writer.label();
        self.load_vertx_context(writer, inside, if_unset)?;
        // This keeps `put_route` from finding the map of an earlier reading.
        writer.copy([Thread, Locals]);
        writer.jump(outside);
        writer.place(inside);
        writer.check_kind(Locals, self.context, if_unset)?;
        let key = self.key?;
        match self.layout {
            Layout::Array(field) => {
                writer.load_field([Locals, Locals], (self.context, field), if_unset)?;
                writer.rewind(Locals);
                if let Key::Index(index) = key {
                    writer.load_element([Locals, Store], index, if_unset);
                    return Some(());
                }
                writer.load_element([Locals, Locals], 0, if_unset);
            }
            Layout::Map => {
                writer.load_field([Locals, Locals], (self.context, "localData"), if_unset)?;
            }
        }
        writer.check_map(Locals, Concurrent, if_unset)?;
        match key {
            Key::Index(_) => None,
            Key::OfClass(key) => {
                writer.search_map_values(Concurrent, [Locals, Store], class, Some(key), if_unset)
            }
            Key::Text(key) => writer.load_map_value(Concurrent, [Locals, Store], key, if_unset),
        }
    }

    /// Loads the thread's Vert.x context into `Locals` and goes to `found`, or goes on if it has none.
    fn load_vertx_context(&self, writer: &mut Writer<'_>, found: Label, end: Label) -> Option<()> {
        let jvm = writer.jvm;
        let (other, none) = (writer.label(), writer.label());
        let netty_thread = jvm.subclass(jvm.class(THREAD)?, NETTY_THREAD)?;
        let thread = jvm.subclass(netty_thread, VERTX_THREAD)?;
        writer.load_thread(end)?;
        writer.check_kind(Thread, thread, other)?;
        writer.load_field([Thread, Locals], (thread, "context"), none)?;
        writer.jump(found);
        writer.place(other);
        if let Some((local, dispatch)) = self.dispatch.zip(jvm.class(DISPATCH)) {
            writer.load_thread_local(local, none)?;
            writer.check_class(Store, dispatch, none);
            writer.load_field([Store, Locals], (dispatch, "context"), none)?;
            writer.jump(found);
        }
        writer.place(none);
        Some(())
    }

    /// Outputs the route's pattern under Quarkus, which tells OpenTelemetry only as a request ends.
    /// Vert.x alone keeps the route where no thread leads.
    pub fn put_route(&self, writer: &mut Writer<'_>) -> Option<()> {
        if !self.is_quarkus {
            return Some(());
        }
        let end = writer.label();
        writer.check_map(Locals, Concurrent, end)?;
        for key in QUARKUS_ROUTE_KEYS {
            let next = writer.label();
            writer.load_map_value(Concurrent, [Locals, Text], key, next)?;
            writer.check_string(Text, next)?;
            writer.put_text(Text, slot::ROUTE, next)?;
            writer.jump(end);
            writer.place(next);
        }
        writer.place(end);
        Some(())
    }
}

fn find_layout(jvm: &JvmView<'_>) -> Option<(u64, Layout)> {
    // Vert.x 4.3 and 4.4 have another class of the same name, which no request's context extends.
    if let Some(class) = jvm.class(CONTEXT).filter(|it| jvm.offset(*it, "locals").is_some()) {
        return Some((class, Layout::Array("locals")));
    }
    if let Some(class) = jvm.class(ATOMIC_ARRAY).and_then(|it| jvm.subclass(it, CONTEXT)) {
        return Some((class, Layout::Array("array")));
    }
    jvm.class(DUPLICATED_CONTEXT).map(|class| (class, Layout::Map))
}

fn read_vertx_key(jvm: &JvmView<'_>, heap: &HeapView<'_>) -> Option<Key> {
    let key_in = |class| heap.static_reference(jvm.class(class)?, "ACTIVE_CONTEXT");
    if let Some(local) = key_in(FACTORY) {
        return heap.value::<i32>(local, "index")?.try_into().ok().map(Key::Index);
    }
    match key_in(PROVIDER)? {
        key if heap.is_kind_of(key, STRING) => Some(Key::Text(VERTX_KEY)),
        key => heap.class_of(key).map(Key::OfClass),
    }
}
