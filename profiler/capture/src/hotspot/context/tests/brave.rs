//! Traces of Brave.

use jprof_model::request::Request;

use super::{
    MISSED, NO_CONTEXT, Sampler, assert_unreadable, labelled,
    opentelemetry::{OTHER_SPAN, SPAN, TRACE, number, traced},
    readable,
};
use crate::hotspot::{
    context::Finding,
    fake::{FakeJvm, Mode, NULL},
};

const TRACING: &str = "brave/Tracing";
const DEFAULT_TRACING: &str = "brave/Tracing$Default";
const FLAGS: &str = "brave/propagation/SamplingFlags";
const CONTEXT: &str = "brave/propagation/TraceContext";
const STORE: &str = "brave/propagation/ThreadLocalCurrentTraceContext";
const STRICT_STORE: &str = "brave/propagation/StrictCurrentTraceContext";
const REFERENCE: &str = "java/util/concurrent/atomic/AtomicReference";

struct Brave<'a> {
    jvm: &'a FakeJvm,
    local: u64,
    tracing: u64,
}

impl<'a> Brave<'a> {
    fn load(jvm: &'a FakeJvm) -> Self {
        let brave = Self::load_tracer(jvm, jvm.thread_local());
        brave.load_context_class();
        brave
    }

    fn load_tracer(jvm: &'a FakeJvm, local: u64) -> Self {
        jvm.class(REFERENCE, &["value"]);
        jvm.class(TRACING, &["static CURRENT"]);
        jvm.subclass(TRACING, DEFAULT_TRACING, &["currentTraceContext"]);
        jvm.class(STORE, &["local"]);
        jvm.class(FLAGS, &["int flags"]);
        let store = jvm.object(STORE, &[("local", local)]);
        let tracing = jvm.object(DEFAULT_TRACING, &[("currentTraceContext", store)]);
        jvm.set_static(TRACING, "CURRENT", jvm.object(REFERENCE, &[("value", tracing)]));
        Self { jvm, local, tracing }
    }

    fn load_context_class(&self) {
        let fields = ["long traceIdHigh", "long traceId", "long localRootId", "long spanId"];
        self.jvm.subclass(FLAGS, CONTEXT, &fields);
    }

    /// Makes the context of a span in [`TRACE`].
    fn context(&self, span: &str, root: &str) -> u64 {
        let fields = [
            ("traceIdHigh", number(&TRACE[..16])),
            ("traceId", number(&TRACE[16..])),
            ("spanId", number(span)),
            ("localRootId", number(root)),
        ];
        self.jvm.object(CONTEXT, &fields)
    }

    fn thread(&self, context: u64) -> u64 {
        let thread = self.jvm.thread();
        self.jvm.set_local(thread, self.local, context);
        thread
    }
}

#[test]
fn a_request_of_brave_is_known_by_its_local_root_in_every_heap_mode() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let brave = Brave::load(&jvm);
        let mut sampler = Sampler::new(&jvm, &[]);
        assert_eq!(*sampler.contexts.spans(), readable("Brave"), "{mode:?}");
        for current in [SPAN, OTHER_SPAN] {
            let thread = brave.thread(brave.context(current, SPAN));
            assert_eq!(sampler.sample(thread), labelled(traced(SPAN)), "{mode:?}");
        }
    }
}

#[test]
fn a_context_with_no_root_gives_its_own_span() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load(&jvm);
    let thread = brave.thread(brave.context(OTHER_SPAN, "0"));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(traced(OTHER_SPAN)));
}

#[test]
fn a_trace_id_of_64_bits_is_padded_with_zeroes() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load(&jvm);
    let context = brave.context(SPAN, SPAN);
    jvm.set(context, "traceIdHigh", 0);
    let Request { trace, .. } =
        Sampler::new(&jvm, &[]).sample(brave.thread(context)).request.unwrap();
    assert_eq!(trace.text(), "0000000000000000a3ce929d0e0e4736");
}

#[test]
fn a_thread_loses_its_trace_when_the_scope_is_closed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load(&jvm);
    let thread = brave.thread(brave.context(SPAN, SPAN));
    let mut sampler = Sampler::new(&jvm, &[]);
    sampler.sample(thread);
    assert_eq!(sampler.sample(thread), labelled(traced(SPAN)));
    assert!(sampler.used_memo);
    jvm.set_local(thread, brave.local, NULL);
    assert_eq!(sampler.sample(thread), NO_CONTEXT);
    jvm.set_local(thread, brave.local, jvm.string("no context"));
    assert_eq!(sampler.sample(thread), MISSED);
}

#[test]
fn the_inheritable_store_and_the_strict_store_are_read() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load_tracer(&jvm, jvm.inheritable_thread_local());
    brave.load_context_class();
    let thread = brave.thread(brave.context(SPAN, SPAN));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(traced(SPAN)));

    jvm.class(STRICT_STORE, &["delegate"]);
    let store = jvm.get(brave.tracing, "currentTraceContext");
    jvm.set(brave.tracing, "currentTraceContext", jvm.object(STRICT_STORE, &[("delegate", store)]));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(traced(SPAN)));
}

#[test]
fn a_store_of_another_library_is_named_and_not_read() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load(&jvm);
    jvm.class("vendor/Store", &["local"]);
    let store = jvm.object("vendor/Store", &[("local", brave.local)]);
    jvm.set(brave.tracing, "currentTraceContext", store);
    let sampler = Sampler::new(&jvm, &[]);
    assert_unreadable(sampler.contexts.spans(), "vendor.Store");
    assert!(!sampler.has_recipe());
}

#[test]
fn brave_is_read_once_it_has_made_a_context() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load_tracer(&jvm, jvm.thread_local());
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(*sampler.contexts.spans(), Finding::NotReady);
    brave.load_context_class();
    assert!(sampler.review());
    assert_eq!(sampler.sample(brave.thread(brave.context(SPAN, SPAN))), labelled(traced(SPAN)));
}

#[test]
fn a_release_of_brave_that_lacks_a_needed_field_gets_no_recipe() {
    for (class, field) in [
        (TRACING, "CURRENT"),
        (DEFAULT_TRACING, "currentTraceContext"),
        (STORE, "local"),
        (CONTEXT, "traceIdHigh"),
        (CONTEXT, "traceId"),
        (CONTEXT, "localRootId"),
        (CONTEXT, "spanId"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        Brave::load(&jvm);
        jvm.rename_field(class, field);
        let sampler = Sampler::new(&jvm, &[]);
        assert_unreadable(sampler.contexts.spans(), "release of Brave has other fields");
        assert!(!sampler.has_recipe(), "{class}.{field}");
    }
}

#[test]
fn the_parent_is_braves_current_span_and_knows_whether_its_trace_is_sampled() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let brave = Brave::load(&jvm);
    let mut sampler = Sampler::with_parents(&jvm);
    for (flags, is_unsampled) in [(0b110, false), (0b100, true)] {
        let context = brave.context(OTHER_SPAN, SPAN);
        jvm.set(context, "flags", flags);
        let Request { span, parent, .. } = sampler.sample(brave.thread(context)).request.unwrap();
        assert_eq!([span, parent.span].map(|it| it.text()), [SPAN, OTHER_SPAN]);
        assert_eq!(parent.is_unsampled, is_unsampled);
    }
}
