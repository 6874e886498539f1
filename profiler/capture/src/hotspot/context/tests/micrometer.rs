//! Spans of Micrometer Tracing over OpenTelemetry.

use super::{
    MISSED, Sampler, labelled,
    opentelemetry::{OTHER_SPAN, OTHER_TRACE, Otel, SPAN, SPAN_KEY, request, traced},
    readable,
};
use crate::hotspot::{
    context::Finding,
    fake::{FakeJvm, Mode, NULL},
};

const REGISTRY: &str = "io/micrometer/observation/SimpleObservationRegistry";
const SCOPE: &str = "io/micrometer/observation/SimpleObservation$SimpleScope";
const OBSERVATION: &str = "io/micrometer/observation/SimpleObservation";
const DISABLED: &str = "io/micrometer/observation/NoopButScopeHandlingObservation";
const CONTEXT: &str = "io/micrometer/observation/Observation$Context";
const RECEIVER_CONTEXT: &str = "io/micrometer/observation/transport/ReceiverContext";
const TRACING: &str = "io/micrometer/tracing/handler/TracingObservationHandler$TracingContext";
const OTEL_SPAN: &str = "io/micrometer/tracing/otel/bridge/OtelSpan";
const WRAPPER: &str = "io/micrometer/tracing/otel/bridge/SpanFromSpanContext";
const EVENT_STORE: &str = "io/micrometer/tracing/otel/bridge/EventPublishingContextWrapper$1";
const BOOT_STORE: &str = "org/springframework/boot/actuate/autoconfigure/tracing/OpenTelemetryEventPublisherBeansApplicationListener$Wrapper$Storage";
/// Micrometer names a span only as it ends. Until then the span has the SDK's placeholder.
const UNNAMED: &str = "<unspecified span name>";

struct Micrometer<'a> {
    jvm: &'a FakeJvm,
    otel: Otel<'a>,
    local: u64,
}

impl<'a> Micrometer<'a> {
    fn load(jvm: &'a FakeJvm) -> Self {
        jvm.class(REGISTRY, &["static localObservationScope"]);
        jvm.class(SCOPE, &["currentObservation", "previousObservationScope"]);
        jvm.class(OBSERVATION, &["context"]);
        jvm.class(DISABLED, &[]);
        jvm.class(CONTEXT, &["map", "parentObservation"]);
        jvm.subclass(CONTEXT, RECEIVER_CONTEXT, &["carrier"]);
        jvm.class(TRACING, &["span"]);
        jvm.class(OTEL_SPAN, &["delegate"]);
        jvm.class(WRAPPER, &["span"]);
        let local = jvm.thread_local();
        jvm.set_static(REGISTRY, "localObservationScope", local);
        Self { jvm, otel: Otel::load(jvm), local }
    }

    fn wrap(&self, span: u64) -> u64 {
        self.jvm.object(WRAPPER, &[("span", span)])
    }

    /// Returns the entries of the map of an observation that has this span, among those of meters.
    fn entries(&self, span: u64) -> [(&'static str, u64); 3] {
        let jvm = self.jvm;
        let tracing =
            jvm.object(TRACING, &[("span", jvm.object(OTEL_SPAN, &[("delegate", span)]))]);
        // The last two keys have the same hash, so the search must follow a bucket's chain.
        [("a", jvm.string("a timer")), ("Aa", tracing), ("BB", jvm.string("a long task timer"))]
    }

    fn observation_with(&self, map: u64, parent: u64) -> u64 {
        let fields = [("map", map), ("parentObservation", parent)];
        self.jvm.object(OBSERVATION, &[("context", self.jvm.object(RECEIVER_CONTEXT, &fields))])
    }

    fn observation(&self, span: u64, parent: u64) -> u64 {
        self.observation_with(self.jvm.concurrent_map(&self.entries(span)), parent)
    }

    fn scope(&self, observation: u64, previous: u64) -> u64 {
        let fields = [("currentObservation", observation), ("previousObservationScope", previous)];
        self.jvm.object(SCOPE, &fields)
    }

    fn thread(&self, span: u64, scope: u64) -> u64 {
        let thread = self.otel.thread(&[(SPAN_KEY, span)]);
        self.jvm.set_local(thread, self.local, scope);
        thread
    }

    /// Makes a thread that is in [`OTHER_SPAN`], two observations below `outermost`.
    fn thread_below(&self, outermost: u64) -> u64 {
        let span = self.otel.span(OTHER_SPAN, "child");
        let middle = self.observation(self.otel.span("1111111111111111", "middle"), outermost);
        self.thread(span, self.scope(self.observation(span, middle), NULL))
    }
}

#[test]
fn a_request_is_known_by_the_span_of_its_outermost_observation_in_every_heap_mode() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let micrometer = Micrometer::load(&jvm);
        let mut sampler = Sampler::new(&jvm, &[]);
        assert_eq!(
            *sampler.contexts.spans(),
            readable("OpenTelemetry's SDK under Micrometer Tracing")
        );
        for (root, expected) in [
            (micrometer.otel.span(SPAN, UNNAMED), request(SPAN, "")),
            (micrometer.otel.unsampled_span(SPAN), traced(SPAN)),
        ] {
            for held in [root, micrometer.wrap(root)] {
                let server = micrometer.observation(held, NULL);
                let in_server = micrometer.thread(held, micrometer.scope(server, NULL));
                for thread in [in_server, micrometer.thread_below(server)] {
                    assert_eq!(sampler.sample(thread), labelled(expected.clone()), "{mode:?}");
                }
            }
        }
    }
}

#[test]
fn the_root_is_found_in_a_plain_hash_map_and_is_kept_in_the_memo() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let micrometer = Micrometer::load(&jvm);
    let map = jvm.hash_map(&micrometer.entries(micrometer.otel.span(SPAN, "job")));
    let thread = micrometer.thread_below(micrometer.observation_with(map, NULL));
    let mut sampler = Sampler::new(&jvm, &[]);
    for uses_memo in [false, true] {
        assert_eq!(sampler.sample(thread), labelled(request(SPAN, "job")));
        assert_eq!(sampler.used_memo, uses_memo);
    }
}

#[test]
fn a_disabled_observation_does_not_hide_the_root() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let micrometer = Micrometer::load(&jvm);
    let server = micrometer.observation(micrometer.otel.span(SPAN, "job"), NULL);
    let disabled = jvm.object(DISABLED, &[]);
    let outer = micrometer.scope(disabled, micrometer.scope(server, NULL));
    let span = micrometer.otel.span(OTHER_SPAN, "child");
    let thread =
        micrometer.thread(span, micrometer.scope(micrometer.observation(span, disabled), outer));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(request(SPAN, "job")));
}

#[test]
fn the_current_span_serves_where_no_observation_has_its_root() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let micrometer = Micrometer::load(&jvm);
    let in_other_trace = micrometer.otel.span(SPAN, "poll");
    micrometer.otel.set_trace(in_other_trace, OTHER_TRACE);
    let mut sampler = Sampler::new(&jvm, &[]);
    for thread in [
        micrometer.thread(micrometer.otel.span(OTHER_SPAN, "child"), NULL),
        micrometer.thread_below(micrometer.observation(in_other_trace, NULL)),
        micrometer.thread_below(micrometer.observation_with(jvm.concurrent_map(&[]), NULL)),
        micrometer.thread_below(micrometer.observation_with(jvm.string("an unknown map"), NULL)),
    ] {
        assert_eq!(sampler.sample(thread), labelled(request(OTHER_SPAN, "child")));
    }
}

#[test]
fn an_observation_that_is_its_own_parent_ends_the_reading() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let micrometer = Micrometer::load(&jvm);
    let server = micrometer.observation(micrometer.otel.span(SPAN, "job"), NULL);
    jvm.set(jvm.get(server, "context"), "parentObservation", server);
    assert_eq!(Sampler::new(&jvm, &[]).sample(micrometer.thread_below(server)), MISSED);
}

#[test]
fn the_stores_that_only_publish_events_are_not_doubted() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let Micrometer { otel, .. } = Micrometer::load(&jvm);
    jvm.class(EVENT_STORE, &["val$contextStorage"]);
    jvm.class(BOOT_STORE, &["parent"]);
    let inner = jvm.object(EVENT_STORE, &[("val$contextStorage", otel.default_storage)]);
    otel.use_storage(jvm.object(BOOT_STORE, &[("parent", inner)]));
    assert_eq!(Sampler::new(&jvm, &[]).contexts.limitations(), []);

    jvm.class("vendor/Storage", &[]);
    jvm.set(inner, "val$contextStorage", jvm.object("vendor/Storage", &[]));
    let reasons = Sampler::new(&jvm, &[]).contexts.limitations();
    assert!(matches!(&reasons[..], [("spans", reason)] if reason.contains("vendor.Storage")));
}

#[test]
fn a_release_of_micrometer_that_lacks_a_needed_field_gives_the_current_span() {
    for (class, field) in [
        (REGISTRY, "localObservationScope"),
        (SCOPE, "currentObservation"),
        (OBSERVATION, "context"),
        (CONTEXT, "map"),
        (CONTEXT, "parentObservation"),
        (TRACING, "span"),
        (OTEL_SPAN, "delegate"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        let micrometer = Micrometer::load(&jvm);
        let server = micrometer.observation(micrometer.otel.span(SPAN, "job"), NULL);
        let thread = micrometer.thread_below(server);
        jvm.rename_field(class, field);
        let mut sampler = Sampler::new(&jvm, &[]);
        let Finding::Readable { doubt: Some(doubt), .. } = sampler.contexts.spans() else {
            panic!("there is no doubt without {class}.{field}");
        };
        assert!(doubt.contains("release of Micrometer has other fields"), "{doubt}");
        assert_eq!(
            sampler.sample(thread),
            labelled(request(OTHER_SPAN, "child")),
            "{class}.{field}"
        );
    }
}
