//! What OpenTelemetry's source must know of Micrometer Tracing, which Spring Boot uses.
//!
//! Micrometer keeps the current span in OpenTelemetry's own store, but does not mark the local root.
//! Each of its observations knows its parent and its span, though, and a thread-local leads to the
//! current one. So the root is the span of the outermost observation.

use crate::hotspot::context::{
    jdk::ThreadLocal,
    maps::MapKind,
    recipe::{
        Label,
        Register::{self, H as Observation, Store},
        Writer,
    },
    view::{Collecting, HeapView, JvmView},
};

pub const NAME: &str = "OpenTelemetry's SDK under Micrometer Tracing";
pub const UNKNOWN_RELEASE: &str = "this release of Micrometer has other fields than jprof knows, so a child span is taken for a request of its own; report this, with its version";
const REGISTRY: &str = "io/micrometer/observation/SimpleObservationRegistry";
const SCOPE: &str = "io/micrometer/observation/SimpleObservation$SimpleScope";
const OBSERVATION: &str = "io/micrometer/observation/SimpleObservation";
const CONTEXT: &str = "io/micrometer/observation/Observation$Context";
const TRACING_CONTEXT: &str =
    "io/micrometer/tracing/handler/TracingObservationHandler$TracingContext";
const SPAN: &str = "io/micrometer/tracing/otel/bridge/OtelSpan";
/// Before Micrometer Tracing 1.8, this class wraps a span that was given its parent.
const SPAN_WRAPPER: &str = "io/micrometer/tracing/otel/bridge/SpanFromSpanContext";
/// These stores publish an event for each context, and pass it on to the store in a field. Spring
/// Boot has moved its class between packages, so only the ends of the names are given.
const STORE_WRAPPERS: [(&str, &str); 2] = [
    ("/tracing/otel/bridge/EventPublishingContextWrapper$1", "val$contextStorage"),
    ("/OpenTelemetryEventPublisherBeansApplicationListener$Wrapper$Storage", "parent"),
];
const MAX_STORE_WRAPPERS: usize = 8;

pub fn needs_class(name: &str) -> bool {
    [REGISTRY, SCOPE, OBSERVATION, CONTEXT, TRACING_CONTEXT, SPAN, SPAN_WRAPPER].contains(&name)
}

/// Whether an observation has had a span of OpenTelemetry's, and has been current.
pub fn is_used(jvm: &JvmView<'_>) -> bool {
    [SCOPE, TRACING_CONTEXT, SPAN].iter().all(|it| jvm.class(it).is_some())
}

/// Returns the store that really has the contexts which are given to `store`.
pub fn unwrap_store(heap: &HeapView<'_>, store: u64) -> u64 {
    let inner = |store: &u64| {
        let class = heap.class_name_of(*store)?;
        let (_, field) = STORE_WRAPPERS.iter().find(|(ending, _)| class.ends_with(ending))?;
        heap.reference(*store, field)
    };
    std::iter::successors(Some(store), inner).take(MAX_STORE_WRAPPERS).last().unwrap_or(store)
}

/// Replaces a wrapper in `span` with the span that it wraps.
pub fn unwrap_span(writer: &mut Writer<'_>, span: Register) {
    writer.all_or_nothing(|writer, end| {
        let wrapper = writer.jvm.class(SPAN_WRAPPER)?;
        let again = writer.here();
        writer.check_class(span, wrapper, end);
        writer.load_field([span, span], (wrapper, "span"), end)?;
        writer.jump(again);
        Some(())
    });
}

/// The thread-local that holds the scope of a thread's current observation.
#[derive(Clone, Copy)]
pub struct Observations(ThreadLocal);

impl Observations {
    pub fn find(jvm: &JvmView<'_>) -> Result<Option<Self>, Collecting> {
        jvm.read_heap(|heap| {
            let local = heap.static_reference(jvm.class(REGISTRY)?, "localObservationScope")?;
            ThreadLocal::read(heap, local).map(Self)
        })
    }

    /// Loads the span of the thread's outermost observation into `into`. The caller must check that
    /// it belongs to the current trace. This overwrites `Store`.
    pub fn load_root(self, writer: &mut Writer<'_>, into: Register, if_none: Label) -> Option<()> {
        let jvm = writer.jvm;
        let (context, tracing, span) =
            (jvm.class(CONTEXT)?, jvm.class(TRACING_CONTEXT)?, jvm.class(SPAN)?);
        self.load_outermost_context(writer, if_none)?;
        writer.load_field([Observation, Observation], (context, "map"), if_none)?;
        // The map's key is a `Class`, whose hash is not known, so the search goes by the value.
        let found = writer.label();
        for kind in [MapKind::Concurrent, MapKind::Hash] {
            let other = writer.label();
            writer.check_map(Observation, kind, other)?;
            writer.search_map_values(kind, [Observation, into], tracing, None, if_none)?;
            writer.jump(found);
            writer.place(other);
        }
        writer.jump(if_none);
        writer.place(found);
        writer.load_field([into, into], (tracing, "span"), if_none)?;
        writer.check_class(into, span, if_none);
        writer.load_field([into, into], (span, "delegate"), if_none)?;
        unwrap_span(writer, into);
        Some(())
    }

    /// Loads the `Observation.Context` of the outermost observation into `Observation`.
    fn load_outermost_context(self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        let jvm = writer.jvm;
        let (scope, observation, context) =
            (jvm.class(SCOPE)?, jvm.class(OBSERVATION)?, jvm.class(CONTEXT)?);
        let (disabled, found) = (writer.label(), writer.label());
        writer.load_thread_local(self.0, if_none)?;
        let enter = writer.here();
        writer.check_kind(Store, scope, if_none)?;
        writer.load_field([Store, Observation], (scope, "currentObservation"), disabled)?;
        let climb = writer.here();
        writer.check_kind(Observation, observation, disabled)?;
        writer.load_field([Observation, Observation], (observation, "context"), if_none)?;
        writer.check_kind(Observation, context, if_none)?;
        writer.load_field([Observation, Observation], (context, "parentObservation"), found)?;
        writer.jump(climb);
        // An observation that the application has turned off knows no parent. The scope that was
        // current before its own leads on.
        writer.place(disabled);
        writer.load_field([Store, Store], (scope, "previousObservationScope"), if_none)?;
        writer.jump(enter);
        writer.place(found);
        Some(())
    }
}
