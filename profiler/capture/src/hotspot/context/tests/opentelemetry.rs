//! Spans of OpenTelemetry's SDK and Java agent.

use jprof_model::request::{Parent, Request, SpanId, TraceId};

use super::{MISSED, NO_CONTEXT, Sampler, assert_unreadable, labelled, readable};
use crate::hotspot::{
    context::{Finding, Wanted},
    fake::{FakeJvm, Mode, NULL},
};

const SDK: &str = "io/opentelemetry/";
const AGENT: &str = "io/opentelemetry/javaagent/shaded/io/opentelemetry/";
const SDK_SPAN: &str = "io/opentelemetry/sdk/trace/SdkSpan";
const STORAGE: &str = "context/LazyStorage";
const DEFAULT_STORAGE: &str = "context/ThreadLocalContextStorage";
const CONTEXT: &str = "context/ArrayBasedContext";
const KEY: &str = "context/DefaultContextKey";
const IDS: &str = "api/internal/AutoValue_ImmutableSpanContext";
const PROPAGATED_SPAN: &str = "api/trace/PropagatedSpan";
pub const SPAN_KEY: &str = "opentelemetry-trace-span-key";
pub const ROOT_KEY: &str = "opentelemetry-traces-local-root-span";
pub const ROUTE_KEY: &str = "opentelemetry-http-server-route-key";

pub const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
pub const SPAN: &str = "00f067aa0ba902b7";
pub const OTHER_TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
pub const OTHER_SPAN: &str = "b7ad6b7169203331";
pub const START: u64 = 1_700_000_000_000_000_000;

/// One copy of OpenTelemetry's API in a fake JVM.
pub struct Otel<'a> {
    jvm: &'a FakeJvm,
    package: &'static str,
    pub local: u64,
    pub default_storage: u64,
    /// The string of [`TRACE`], which all spans of that trace share.
    trace_id: u64,
}

impl<'a> Otel<'a> {
    /// Loads the API and the SDK, as an application without the agent does.
    pub fn load(jvm: &'a FakeJvm) -> Self {
        Self::load_in(jvm, SDK)
    }

    fn load_in(jvm: &'a FakeJvm, package: &'static str) -> Self {
        let otel = Self::load_storage(jvm, package);
        otel.load_span_classes();
        otel
    }

    /// Loads only the classes that come before the first span.
    fn load_storage(jvm: &'a FakeJvm, package: &'static str) -> Self {
        let (default, local) = (format!("{package}{DEFAULT_STORAGE}"), jvm.thread_local());
        jvm.class(&format!("{package}{STORAGE}"), &["static storage"]);
        jvm.subclass("java/lang/Enum", &default, &["static THREAD_LOCAL_STORAGE"]);
        jvm.set_static(&default, "THREAD_LOCAL_STORAGE", local);
        let default_storage = jvm.object(&default, &[]);
        let otel = Self { jvm, package, local, default_storage, trace_id: jvm.string(TRACE) };
        otel.use_storage(default_storage);
        otel
    }

    fn load_span_classes(&self) {
        let jvm = self.jvm;
        let abstract_ids = self.name("api/internal/ImmutableSpanContext");
        jvm.class(&self.name(CONTEXT), &["entries"]);
        jvm.class(&self.name(KEY), &["name"]);
        jvm.class(&abstract_ids, &[]);
        jvm.subclass(
            &abstract_ids,
            &self.name(IDS),
            &["traceId", "spanId", "traceFlags", "byte remote"],
        );
        jvm.class(&self.name(PROPAGATED_SPAN), &["spanContext"]);
        jvm.class(
            SDK_SPAN,
            &[
                "long startEpochNanos",
                "long endEpochNanos",
                "context",
                "name",
                "kind",
                "clock",
                "resource",
            ],
        );
        jvm.class(self.route_class(), &["method", "route", "span"]);
    }

    fn name(&self, class: &str) -> String {
        format!("{}{class}", self.package)
    }

    fn route_class(&self) -> &'static str {
        match self.package {
            SDK => "io/opentelemetry/instrumentation/api/internal/HttpRouteState",
            _ => "io/opentelemetry/javaagent/shaded/instrumentation/api/internal/HttpRouteState",
        }
    }

    pub fn use_storage(&self, storage: u64) {
        self.jvm.set_static(&self.name(STORAGE), "storage", storage);
    }

    fn ids(&self, span_id: &str) -> u64 {
        let fields = [("traceId", self.trace_id), ("spanId", self.jvm.string(span_id))];
        self.jvm.object(&self.name(IDS), &fields)
    }

    /// Makes a recorded span of [`TRACE`], which began at [`START`].
    pub fn span(&self, id: &str, name: &str) -> u64 {
        let name = self.jvm.string(name);
        let fields = [("context", self.ids(id)), ("name", name), ("startEpochNanos", START)];
        self.jvm.object(SDK_SPAN, &fields)
    }

    pub fn unsampled_span(&self, id: &str) -> u64 {
        self.jvm.object(&self.name(PROPAGATED_SPAN), &[("spanContext", self.ids(id))])
    }

    pub fn set_trace(&self, recorded_span: u64, id: &str) {
        self.jvm.set(self.jvm.get(recorded_span, "context"), "traceId", self.jvm.string(id));
    }

    pub fn route(&self, method: &str, route: &str) -> u64 {
        let fields = [("method", self.jvm.string(method)), ("route", self.jvm.string(route))];
        self.jvm.object(self.route_class(), &fields)
    }

    pub fn context(&self, entries: &[(&str, u64)]) -> u64 {
        let jvm = self.jvm;
        let key = |name| jvm.object(&self.name(KEY), &[("name", jvm.string(name))]);
        let entries: Vec<_> = entries.iter().flat_map(|&(name, it)| [key(name), it]).collect();
        jvm.object(&self.name(CONTEXT), &[("entries", jvm.array(&entries))])
    }

    /// Makes a context with these entries current in `thread`.
    pub fn make_current(&self, thread: u64, entries: &[(&str, u64)]) {
        self.jvm.set_local(thread, self.local, self.context(entries));
    }

    /// Makes a thread whose current context has these entries.
    pub fn thread(&self, entries: &[(&str, u64)]) -> u64 {
        let thread = self.jvm.thread();
        self.make_current(thread, entries);
        thread
    }

    /// Makes a thread whose current span is [`SPAN`], with this name.
    pub fn thread_in_span(&self, name: &str) -> u64 {
        self.thread(&[(SPAN_KEY, self.span(SPAN, name))])
    }
}

/// The request that [`Otel::span`] stands for.
pub fn request(span_id: &str, name: &str) -> Request {
    Request { start: START, route: "".into(), ..unsampled_request(span_id, name) }
}

/// The request of a span that is not recorded, and so is named after its route.
pub fn unsampled_request(span_id: &str, route: &str) -> Request {
    Request {
        trace: TraceId::parse(TRACE).unwrap(),
        span: SpanId::parse(span_id).unwrap(),
        name: route.into(),
        route: route.into(),
        ..Request::default()
    }
}

/// A request of which only the ids are known.
pub fn traced(span_id: &str) -> Request {
    unsampled_request(span_id, "")
}

/// Returns an id as the number by which some tracers know it.
pub fn number(id: &str) -> u64 {
    u64::from_str_radix(id, 16).unwrap()
}

#[test]
fn a_span_of_the_sdk_or_the_agent_is_read_in_every_heap_mode() {
    for mode in Mode::all() {
        for (package, source) in
            [(SDK, "OpenTelemetry's SDK"), (AGENT, "OpenTelemetry's Java agent")]
        {
            let jvm = FakeJvm::new(mode);
            let otel = Otel::load_in(&jvm, package);
            let mut sampler = Sampler::new(&jvm, &[]);
            assert_eq!(*sampler.contexts.spans(), readable(source), "{mode:?}");
            assert_eq!(sampler.contexts.limitations(), []);
            for name in ["GET /pay", "GET /café", "GET /支付"] {
                let context = sampler.sample(otel.thread_in_span(name));
                assert_eq!(context, labelled(request(SPAN, name)), "{mode:?}");
            }
        }
    }
}

#[test]
fn the_agents_copy_of_the_api_wins_over_the_applications() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let agent = Otel::load_in(&jvm, AGENT);
    let thread = agent.thread_in_span("the agent's");
    jvm.use_new_loader();
    let application = Otel::load(&jvm);
    application.make_current(thread, &[(SPAN_KEY, application.span(OTHER_SPAN, "the other"))]);
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(request(SPAN, "the agent's")));
}

#[test]
fn a_request_is_known_by_its_local_root_and_not_by_the_current_child() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let otel = Otel::load(&jvm);
        let root = otel.span(SPAN, "GET /pay");
        let mut sampler = Sampler::new(&jvm, &[]);
        for current in [root, otel.span(OTHER_SPAN, "SELECT orders")] {
            let baggage = ("baggage", jvm.string("x"));
            let thread = otel.thread(&[baggage, (SPAN_KEY, current), baggage, (ROOT_KEY, root)]);
            assert_eq!(sampler.sample(thread), labelled(request(SPAN, "GET /pay")), "{mode:?}");
        }
    }
}

#[test]
fn a_root_that_is_left_over_from_another_trace_is_ignored() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let old_root = otel.span(OTHER_SPAN, "GET /pay");
    otel.set_trace(old_root, OTHER_TRACE);
    let thread = otel.thread(&[(SPAN_KEY, otel.span(SPAN, "job")), (ROOT_KEY, old_root)]);
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(request(SPAN, "job")));
}

#[test]
fn a_recorded_root_has_its_route_whatever_its_name() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let (root, route) = (otel.span(SPAN, "checkout"), otel.route("GET", "/pay"));
    jvm.set(route, "span", root);
    let child = otel.span(OTHER_SPAN, "SELECT orders");
    let thread = otel.thread(&[(ROUTE_KEY, route), (SPAN_KEY, child), (ROOT_KEY, root)]);
    let mut sampler = Sampler::new(&jvm, &[]);
    let routed = |route: &str| Request { route: route.into(), ..request(SPAN, "checkout") };
    assert_eq!(sampler.sample(thread), labelled(routed("GET /pay")));
    jvm.set(route, "route", NULL);
    assert_eq!(sampler.sample(thread), labelled(routed("GET")));
}

#[test]
fn a_root_that_begins_within_a_request_does_not_take_its_route() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let (root, route) = (otel.span(SPAN, "orders process"), otel.route("GET", "/pay"));
    jvm.set(route, "span", otel.span(OTHER_SPAN, "GET /pay"));
    let thread = otel.thread(&[(ROUTE_KEY, route), (SPAN_KEY, root), (ROOT_KEY, root)]);
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(request(SPAN, "orders process")));
}

#[test]
fn an_unsampled_request_is_named_by_its_method_and_route() {
    for (mode, package) in Mode::all().flat_map(|mode| [(mode, SDK), (mode, AGENT)]) {
        let jvm = FakeJvm::new(mode);
        let otel = Otel::load_in(&jvm, package);
        let root = otel.unsampled_span(SPAN);
        let route = otel.route("GET", "/orders/{id}");
        let thread = otel.thread(&[(SPAN_KEY, root), (ROUTE_KEY, route), (ROOT_KEY, root)]);
        let expected = labelled(unsampled_request(SPAN, "GET /orders/{id}"));
        assert_eq!(Sampler::new(&jvm, &[]).sample(thread), expected, "{mode:?}");
    }
}

#[test]
fn a_release_that_keeps_no_http_method_gives_the_route_alone() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    jvm.rename_field(otel.route_class(), "method");
    let root = otel.unsampled_span(SPAN);
    let route = otel.route("GET", "/pay");
    let thread = otel.thread(&[(SPAN_KEY, root), (ROUTE_KEY, route), (ROOT_KEY, root)]);
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(unsampled_request(SPAN, "/pay")));
}

#[test]
fn an_unsampled_span_with_no_root_does_not_take_the_contexts_route() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let route = otel.route("GET", "/pay");
    let thread = otel.thread(&[(SPAN_KEY, otel.unsampled_span(SPAN)), (ROUTE_KEY, route)]);
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(unsampled_request(SPAN, "")));
}

#[test]
fn a_thread_outside_any_span_has_no_context_and_misses_none() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let finished = otel.thread_in_span("GET /pay");
    jvm.set_local(finished, otel.local, NULL);
    let invalid = otel.span(&"0".repeat(16), "invalid");
    otel.set_trace(invalid, &"0".repeat(32));
    let mut sampler = Sampler::new(&jvm, &[]);
    for thread in [
        jvm.thread(),
        finished,
        otel.thread(&[]),
        otel.thread(&[("baggage", otel.span(SPAN, "under another key"))]),
        otel.thread(&[(SPAN_KEY, invalid)]),
    ] {
        assert_eq!(sampler.sample(thread), NO_CONTEXT);
    }
}

#[test]
fn a_span_with_a_malformed_id_is_missed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let bad_trace = otel.span(SPAN, "GET /pay");
    otel.set_trace(bad_trace, "not hexadecimal");
    let mut sampler = Sampler::new(&jvm, &[]);
    for span in [bad_trace, otel.span("00f0", "GET /pay")] {
        assert_eq!(sampler.sample(otel.thread(&[(SPAN_KEY, span)])), MISSED);
    }
}

#[test]
fn a_context_or_a_span_of_an_unknown_class_is_missed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    jvm.class("vendor/Wrapper", &["delegate"]);
    let wrapper = jvm.object("vendor/Wrapper", &[("delegate", otel.span(SPAN, "GET /pay"))]);
    let with_unknown_context = jvm.thread();
    jvm.set_local(with_unknown_context, otel.local, wrapper);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(with_unknown_context), MISSED);
    assert_eq!(sampler.sample(otel.thread(&[(SPAN_KEY, wrapper)])), MISSED);
}

#[test]
fn the_recipe_is_written_once_the_library_has_been_used() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(*sampler.contexts.spans(), Finding::Absent);
    assert!(!sampler.contexts.is_pending());

    let otel = Otel::load_storage(&jvm, SDK);
    assert!(!sampler.review());
    assert_eq!(*sampler.contexts.spans(), Finding::NotReady);
    assert!(sampler.contexts.is_pending());

    otel.load_span_classes();
    assert!(sampler.review());
    assert_eq!(sampler.sample(otel.thread_in_span("job")), labelled(request(SPAN, "job")));

    jvm.class("shop/Unrelated", &[]);
    assert!(!sampler.review());
}

#[test]
fn spans_are_not_read_unless_they_are_wanted() {
    let jvm = FakeJvm::new(Mode::USUAL);
    Otel::load(&jvm);
    let sampler = Sampler::wanting(
        jvm.attach(),
        Wanted { spans: false, parents: false, keys: vec!["user".into()] },
    );
    assert_eq!(*sampler.contexts.spans(), Finding::Absent);
    assert!(!sampler.has_recipe());
}

#[test]
fn a_release_that_lacks_a_needed_field_gets_no_recipe() {
    for (class, field) in [
        (CONTEXT, "entries"),
        (KEY, "name"),
        (IDS, "traceId"),
        (IDS, "spanId"),
        (PROPAGATED_SPAN, "spanContext"),
        ("sdk/trace/SdkSpan", "context"),
        ("sdk/trace/SdkSpan", "name"),
        ("sdk/trace/SdkSpan", "startEpochNanos"),
        ("sdk/trace/SdkSpan", "endEpochNanos"),
        ("instrumentation/api/internal/HttpRouteState", "route"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        let otel = Otel::load(&jvm);
        jvm.rename_field(&otel.name(class), field);
        let mut sampler = Sampler::new(&jvm, &[]);
        assert_unreadable(sampler.contexts.spans(), "release of OpenTelemetry has other fields");
        assert!(!sampler.has_recipe(), "{class}.{field}");
        assert_eq!(sampler.read(otel.thread_in_span("GET /pay")), NO_CONTEXT);
    }
}

#[test]
fn a_store_that_replaces_the_default_one_is_unreadable() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    jvm.class("vendor/Storage", &[]);
    otel.use_storage(jvm.object("vendor/Storage", &[]));
    jvm.set_static(&otel.name(DEFAULT_STORAGE), "THREAD_LOCAL_STORAGE", NULL);
    let sampler = Sampler::new(&jvm, &[]);
    assert_unreadable(sampler.contexts.spans(), "vendor.Storage");
    assert!(!sampler.has_recipe());
}

#[test]
fn a_store_that_may_wrap_the_default_one_is_doubted_until_a_span_is_seen() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    jvm.class("vendor/Storage", &[]);
    otel.use_storage(jvm.object("vendor/Storage", &[]));
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(jvm.thread()), NO_CONTEXT);
    let reasons = sampler.contexts.limitations();
    assert!(matches!(&reasons[..], [("spans", reason)] if reason.contains("vendor.Storage")));

    assert_eq!(sampler.sample(otel.thread_in_span("job")), labelled(request(SPAN, "job")));
    assert_eq!(sampler.contexts.limitations(), []);
}

#[test]
fn only_the_newest_of_several_copies_is_read() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let in_old_copy = Otel::load(&jvm).thread_in_span("old");
    jvm.use_new_loader();
    let in_new_copy = Otel::load(&jvm).thread_in_span("new");
    let mut sampler = Sampler::new(&jvm, &[]);
    let reasons = sampler.contexts.limitations();
    assert!(matches!(&reasons[..], [("spans", reason)] if reason.contains("several times")));
    assert_eq!(sampler.sample(in_old_copy), NO_CONTEXT);
    assert_eq!(sampler.sample(in_new_copy), labelled(request(SPAN, "new")));
}

#[test]
fn a_span_of_the_caller_gives_only_its_trace() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let span = otel.unsampled_span(SPAN);
    jvm.set(jvm.get(span, "spanContext"), "remote", 1);
    let thread = otel.thread(&[(SPAN_KEY, span)]);
    let expected = Request { span: SpanId::default(), ..traced(SPAN) };
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(expected));
}

#[test]
fn only_the_span_of_an_outgoing_call_gives_its_name_beside_the_roots() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let mut sampler = Sampler::new(&jvm, &[]);
    let names = [0, 2].map(|ordinal| {
        let child = otel.span(OTHER_SPAN, "SELECT shop");
        jvm.set(child, "kind", jvm.object("java/lang/Enum", &[("ordinal", ordinal)]));
        let thread = otel.thread(&[(SPAN_KEY, child), (ROOT_KEY, otel.span(SPAN, "GET /pay"))]);
        let context = sampler.sample(thread);
        assert_eq!(context.request, labelled(request(SPAN, "GET /pay")).request);
        context.client_span
    });
    assert_eq!(names, [None, Some("SELECT shop".into())]);
}

#[test]
fn the_parent_has_the_current_span_its_flags_and_its_clock() {
    const CLOCK: &str = "io/opentelemetry/sdk/trace/AnchoredClock";
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load_in(&jvm, AGENT);
    let flags_class = otel.name("api/trace/ImmutableTraceFlags");
    jvm.class(&flags_class, &["byte byteRep"]);
    jvm.class(CLOCK, &["long epochNanos", "long nanoTime"]);
    let mut sampler = Sampler::with_parents(&jvm);
    for (flags, is_unsampled) in [(1, false), (3, false), (2, true)] {
        let (root, current) = (otel.span(SPAN, "GET /"), otel.span(OTHER_SPAN, "SELECT"));
        let flags = jvm.object(&flags_class, &[("byteRep", flags)]);
        jvm.set(jvm.get(current, "context"), "traceFlags", flags);
        jvm.set(current, "clock", jvm.object(CLOCK, &[("epochNanos", START), ("nanoTime", 900)]));
        let thread = otel.thread(&[(SPAN_KEY, current), (ROOT_KEY, root)]);
        let span = SpanId::parse(OTHER_SPAN).unwrap();
        let parent = Parent { span, is_unsampled, clock_origin: START - 900 };
        assert_eq!(sampler.sample(thread), labelled(Request { parent, ..request(SPAN, "GET /") }));
    }
}

#[test]
fn the_recipe_looks_for_the_name_of_the_service_only_until_it_has_found_it() {
    const RESOURCE: &str = "io/opentelemetry/sdk/resources/AutoValue_Resource";
    const CLOCK: &str = "io/opentelemetry/sdk/trace/AnchoredClock";
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let [attributes, key] =
        ["api/common/ArrayBackedAttributes", "api/internal/InternalAttributeKeyImpl"]
            .map(|it| otel.name(it));
    let pairs = otel.name("api/internal/ImmutableKeyValuePairs");
    jvm.class(&pairs, &["data"]);
    jvm.subclass(&pairs, &attributes, &[]);
    jvm.class(&key, &["key"]);
    jvm.class("io/opentelemetry/sdk/resources/Resource", &[]);
    jvm.subclass("io/opentelemetry/sdk/resources/Resource", RESOURCE, &["attributes"]);
    jvm.class(CLOCK, &["long epochNanos", "long nanoTime"]);
    let pair = |(name, value)| [jvm.object(&key, &[("key", jvm.string(name))]), jvm.string(value)];
    let data = jvm.array([("host.name", "a"), ("service.name", "shop")].map(pair).as_flattened());
    let span = otel.span(SPAN, "GET /");
    jvm.set(span, "clock", jvm.object(CLOCK, &[("epochNanos", START), ("nanoTime", 900)]));
    let attributes = jvm.object(&attributes, &[("data", data)]);
    jvm.set(span, "resource", jvm.object(RESOURCE, &[("attributes", attributes)]));

    let (mut sampler, thread) = (Sampler::with_parents(&jvm), otel.thread(&[(SPAN_KEY, span)]));
    assert!(!sampler.review() && sampler.contexts.service_name().is_none());
    let context = sampler.sample(thread);
    assert_eq!(sampler.contexts.service_name(), Some("shop"));
    assert!(sampler.review() && !sampler.review());
    assert_eq!((sampler.sample(thread), sampler.contexts.service_name()), (context, Some("shop")));
}
