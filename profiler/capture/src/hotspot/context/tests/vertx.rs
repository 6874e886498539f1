//! Spans that Vert.x and Quarkus keep among the locals of a Vert.x context.

use jprof_model::request::Request;

use super::{
    NO_CONTEXT, Sampler, assert_unreadable, labelled,
    opentelemetry::{OTHER_SPAN, Otel, ROOT_KEY, ROUTE_KEY, SPAN, SPAN_KEY, request},
    readable,
};
use crate::hotspot::fake::{FakeJvm, Mode, NULL};

const VERTX: &str = "io/vertx/core/impl/VertxImpl";
const DISPATCH: &str = "io/vertx/core/impl/VertxImpl$ContextDispatch";
const NETTY_THREAD: &str = "io/netty/util/concurrent/FastThreadLocalThread";
const THREAD: &str = "io/vertx/core/impl/VertxThread";
const BASE: &str = "io/vertx/core/impl/ContextBase";
const CONTEXT: &str = "io/vertx/core/impl/DuplicatedContext";
const LOCAL: &str = "io/vertx/core/impl/ContextLocalImpl";
const ATOMIC_ARRAY: &str = "java/util/concurrent/atomic/AtomicReferenceArray";
const PROVIDER: &str = "io/vertx/tracing/opentelemetry/VertxContextStorageProvider";
const FACTORY: &str = "io/vertx/tracing/opentelemetry/OpenTelemetryTracingFactory";
const STORE: &str =
    "io/vertx/tracing/opentelemetry/VertxContextStorageProvider$VertxContextStorage";
const QUARKUS_STORE: &str = "io/quarkus/opentelemetry/runtime/QuarkusContextStorage";
const QUARKUS_KEY: &str = "io.quarkus.opentelemetry.runtime.QuarkusContextStorage.otelContext";
const VERTX_KEY: &str = "tracing.context";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    Vertx44,
    Vertx45,
    Vertx5,
    /// Quarkus 3, on Vert.x 4.5.
    Quarkus,
}

const RELEASES: [Release; 4] =
    [Release::Vertx44, Release::Vertx45, Release::Vertx5, Release::Quarkus];

struct Vertx<'a> {
    jvm: &'a FakeJvm,
    otel: Otel<'a>,
    release: Release,
    dispatch: u64,
}

impl<'a> Vertx<'a> {
    fn load(jvm: &'a FakeJvm, release: Release) -> Self {
        let vertx = Self::load_store(jvm, release);
        vertx.start();
        vertx
    }

    /// Loads what OpenTelemetry's store needs before Vert.x itself has started.
    fn load_store(jvm: &'a FakeJvm, release: Release) -> Self {
        let otel = Otel::load(jvm);
        let store = if release == Release::Quarkus { QUARKUS_STORE } else { STORE };
        jvm.subclass("java/lang/Enum", store, &["static OTEL_CONTEXT"]);
        otel.use_storage(jvm.object(store, &[]));
        jvm.class(LOCAL, &["int index"]);
        jvm.class(PROVIDER, &["static ACTIVE_CONTEXT"]);
        jvm.class(FACTORY, &["static ACTIVE_CONTEXT"]);
        let (class, field, key) = match release {
            Release::Vertx44 => (PROVIDER, "ACTIVE_CONTEXT", jvm.string(VERTX_KEY)),
            Release::Vertx45 => (PROVIDER, "ACTIVE_CONTEXT", jvm.object("java/lang/Object", &[])),
            Release::Vertx5 => (FACTORY, "ACTIVE_CONTEXT", jvm.object(LOCAL, &[("index", 2)])),
            Release::Quarkus => (store, "OTEL_CONTEXT", jvm.string(QUARKUS_KEY)),
        };
        jvm.set_static(class, field, key);
        Self { jvm, otel, release, dispatch: jvm.thread_local() }
    }

    fn start(&self) {
        let jvm = self.jvm;
        jvm.class(VERTX, &["static nonVertxContextDispatch"]);
        jvm.set_static(VERTX, "nonVertxContextDispatch", self.dispatch);
        jvm.class(DISPATCH, &["context"]);
        jvm.subclass("java/lang/Thread", NETTY_THREAD, &[]);
        jvm.subclass(NETTY_THREAD, THREAD, &["context"]);
        jvm.class(ATOMIC_ARRAY, &["array"]);
        match self.release {
            Release::Vertx44 => jvm.class(BASE, &["localData"]),
            Release::Vertx45 | Release::Quarkus => jvm.subclass(ATOMIC_ARRAY, BASE, &[]),
            Release::Vertx5 => jvm.class(BASE, &["locals"]),
        }
        match self.release {
            Release::Vertx44 => jvm.class(CONTEXT, &["delegate", "localData"]),
            _ => jvm.subclass(BASE, CONTEXT, &["delegate"]),
        }
    }

    /// Makes a Vert.x context with OpenTelemetry's `context`, unless that is null, and other locals.
    fn context(&self, context: u64, others: &[(&str, u64)]) -> u64 {
        let jvm = self.jvm;
        let key = if self.release == Release::Quarkus { QUARKUS_KEY } else { VERTX_KEY };
        let is_in_map = context != NULL && self.release != Release::Vertx5;
        let map =
            jvm.concurrent_map(&[others, is_in_map.then_some((key, context)).as_slice()].concat());
        if is_in_map && self.release == Release::Vertx45 {
            let mut buckets = (0..16).map(|it| jvm.element(jvm.get(map, "table"), it));
            let node = buckets.find(|it| *it != NULL && jvm.get(*it, "val") == context).unwrap();
            jvm.set(node, "key", jvm.object("java/lang/Object", &[]));
        }
        let locals = match self.release {
            Release::Vertx44 => ("localData", map),
            Release::Vertx45 | Release::Quarkus => ("array", jvm.array(&[map])),
            Release::Vertx5 => ("locals", jvm.array(&[map, NULL, context])),
        };
        jvm.object(CONTEXT, &[locals])
    }

    fn in_span(&self, id: &str) -> u64 {
        self.otel.context(&[(SPAN_KEY, self.otel.span(id, "GET"))])
    }

    fn event_loop(&self, context: u64) -> u64 {
        self.jvm.object(THREAD, &[("context", context)])
    }

    fn other_thread(&self, context: u64) -> u64 {
        let thread = self.jvm.thread();
        let dispatch = self.jvm.object(DISPATCH, &[("context", context)]);
        self.jvm.set_local(thread, self.dispatch, dispatch);
        thread
    }
}

#[test]
fn a_span_is_read_on_the_threads_of_vertx_and_on_others_in_every_heap_mode() {
    for (mode, release) in Mode::all().flat_map(|mode| RELEASES.map(|it| (mode, it))) {
        let jvm = FakeJvm::new(mode);
        let vertx = Vertx::load(&jvm, release);
        let mut sampler = Sampler::new(&jvm, &[]);
        let source = match release {
            Release::Quarkus => "OpenTelemetry's SDK under Quarkus",
            _ => "OpenTelemetry's SDK under Vert.x",
        };
        assert_eq!(*sampler.contexts.spans(), readable(source), "{mode:?} {release:?}");
        // The application can keep other contexts of OpenTelemetry's under keys of its own.
        let others = ["a", "o"].map(|key| (key, vertx.in_span(OTHER_SPAN)));
        let context = vertx.context(vertx.in_span(SPAN), &others);
        for thread in [vertx.event_loop(context), vertx.other_thread(context)] {
            let expected = labelled(request(SPAN, "GET"));
            assert_eq!(sampler.sample(thread), expected, "{mode:?} {release:?}");
        }
    }
}

#[test]
fn an_event_loop_has_the_span_of_the_request_that_it_is_serving() {
    for release in RELEASES {
        let jvm = FakeJvm::new(Mode::USUAL);
        let vertx = Vertx::load(&jvm, release);
        let thread = vertx.event_loop(NULL);
        let mut sampler = Sampler::new(&jvm, &[]);
        for (context, expected) in [
            (vertx.context(vertx.in_span(SPAN), &[]), labelled(request(SPAN, "GET"))),
            (vertx.context(vertx.in_span(OTHER_SPAN), &[]), labelled(request(OTHER_SPAN, "GET"))),
            (vertx.context(NULL, &[("saved", vertx.in_span(SPAN))]), NO_CONTEXT),
            (NULL, NO_CONTEXT),
        ] {
            jvm.set(thread, "context", context);
            assert_eq!(sampler.sample(thread), expected, "{release:?}");
        }
    }
}

#[test]
fn the_default_store_counts_only_outside_a_vertx_context() {
    for release in RELEASES {
        let jvm = FakeJvm::new(Mode::USUAL);
        let vertx = Vertx::load(&jvm, release);
        let mut sampler = Sampler::new(&jvm, &[]);
        for (thread, expected) in [
            (jvm.thread(), labelled(request(SPAN, "GET"))),
            (vertx.event_loop(NULL), labelled(request(SPAN, "GET"))),
            (vertx.event_loop(vertx.context(NULL, &[])), NO_CONTEXT),
        ] {
            jvm.set_local(thread, vertx.otel.local, vertx.in_span(SPAN));
            assert_eq!(sampler.sample(thread), expected, "{release:?}");
        }
    }
}

#[test]
fn quarkus_gives_the_pattern_of_the_resource_or_else_of_the_vertx_route() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let vertx = Vertx::load(&jvm, Release::Quarkus);
    let otel = &vertx.otel;
    let (root, state) = (otel.span(SPAN, "GET"), otel.route("GET", ""));
    jvm.set(state, "route", NULL);
    let child = otel.span(OTHER_SPAN, "SELECT");
    let context = otel.context(&[(ROUTE_KEY, state), (SPAN_KEY, child), (ROOT_KEY, root)]);
    let routed = |route: &str| labelled(Request { route: route.into(), ..request(SPAN, "GET") });
    let locals =
        [("VertxRoute", jvm.string("/api/*")), ("UrlPathTemplate", jvm.string("/api/{id}"))];
    let mut sampler = Sampler::new(&jvm, &[]);
    for (count, route) in ["GET", "GET /api/*", "GET /api/{id}"].into_iter().enumerate() {
        let thread = vertx.event_loop(vertx.context(context, &locals[..count]));
        assert_eq!(sampler.sample(thread), routed(route));
    }
    // A thread outside Vert.x must not get the pattern that the reader has seen last.
    let outside = jvm.thread();
    jvm.set_local(outside, otel.local, context);
    assert_eq!(sampler.sample(outside), routed("GET"));
}

#[test]
fn the_store_of_vertx_is_read_once_vertx_has_started() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let vertx = Vertx::load_store(&jvm, Release::Vertx45);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(vertx.otel.thread_in_span("job")), labelled(request(SPAN, "job")));
    vertx.start();
    assert!(sampler.review());
    let thread = vertx.event_loop(vertx.context(vertx.in_span(SPAN), &[]));
    assert_eq!(sampler.sample(thread), labelled(request(SPAN, "GET")));
}

#[test]
fn a_release_of_vertx_or_quarkus_that_lacks_a_needed_field_gets_no_recipe() {
    for (release, class, field) in [
        (Release::Vertx44, CONTEXT, "localData"),
        (Release::Vertx45, PROVIDER, "ACTIVE_CONTEXT"),
        (Release::Vertx5, THREAD, "context"),
        (Release::Vertx5, LOCAL, "index"),
        (Release::Quarkus, QUARKUS_STORE, "OTEL_CONTEXT"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        Vertx::load(&jvm, release);
        jvm.rename_field(class, field);
        let sampler = Sampler::new(&jvm, &[]);
        let framework = if release == Release::Quarkus { "Quarkus" } else { "Vert.x" };
        assert_unreadable(sampler.contexts.spans(), &format!("{framework} has other fields"));
        assert!(!sampler.has_recipe(), "{class}.{field}");
    }
}
