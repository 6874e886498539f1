//! Traces of Datadog's Java agent.

use jprof_model::request::Request;

use super::{
    MISSED, NO_CONTEXT, Sampler, assert_unreadable, labelled,
    opentelemetry::{OTHER_SPAN, SPAN, START, TRACE, number, request},
    readable,
};
use crate::hotspot::{
    context::Finding,
    fake::{FakeJvm, Mode, NULL},
};

const AGENT_TRACER: &str = "datadog/trace/bootstrap/instrumentation/api/AgentTracer";
const TRACER: &str = "datadog/trace/agent/core/CoreTracer";
const SCOPE_MANAGER: &str = "datadog/trace/agent/core/scopemanager/ContinuableScopeManager";
const STACK: &str = "datadog/trace/agent/core/scopemanager/ScopeStack";
const SCOPE: &str = "datadog/trace/agent/core/scopemanager/ContinuableScope";
const CONTINUING_SCOPE: &str = "datadog/trace/agent/core/scopemanager/ContinuingScope";
const PROVIDERS: &str = "datadog/context/ContextProviders";
const MANAGER: &str = "datadog/context/ThreadLocalContextManager";
const HOLDER: &str = "datadog/context/ThreadLocalContextManager$ContextHolder";
const KEY: &str = "datadog/context/ContextKey";
const KEYS: &str = "datadog/trace/bootstrap/instrumentation/api/InternalContextKeys";
const INDEXED: &str = "datadog/context/IndexedContext";
const SINGLETON: &str = "datadog/context/SingletonContext";
const EMPTY: &str = "datadog/context/EmptyContext";
const IMMUTABLE_SPAN: &str = "datadog/trace/bootstrap/instrumentation/api/ImmutableSpan";
const NOOP_SPAN: &str = "datadog/trace/bootstrap/instrumentation/api/NoopSpan";
const DD_SPAN: &str = "datadog/trace/agent/core/DDSpan";
const IDS: &str = "datadog/trace/agent/core/DDSpanContext";
const COLLECTOR: &str = "datadog/trace/agent/core/TraceCollector";
const PENDING_TRACE: &str = "datadog/trace/agent/core/PendingTrace";
const TRACE_ID: &str = "datadog/trace/api/DDTraceId";
const LONG_ID: &str = "datadog/trace/api/DD128bTraceId";
const SHORT_ID: &str = "datadog/trace/api/DD64bTraceId";
const NAME: &str = "datadog/trace/bootstrap/instrumentation/api/UTF8BytesString";
const OPERATION: &str = "servlet.request";
const SPAN_INDEX: u64 = 2;

struct Agent<'a> {
    jvm: &'a FakeJvm,
    local: u64,
    /// The field in which a scope has its span or its context.
    scope_field: &'static str,
    root: u64,
}

impl<'a> Agent<'a> {
    /// Loads a release whose scopes have a span, and begins a request with the root [`SPAN`].
    fn load_early(jvm: &'a FakeJvm) -> Self {
        Self::load_with(jvm, "span")
    }

    /// Loads a release whose scopes have a context, and begins a request with the root [`SPAN`].
    fn load(jvm: &'a FakeJvm) -> Self {
        jvm.class(KEY, &["int index"]);
        jvm.class(KEYS, &["static SPAN_KEY"]);
        jvm.set_static(KEYS, "SPAN_KEY", jvm.object(KEY, &[("index", SPAN_INDEX)]));
        jvm.class(INDEXED, &["store"]);
        jvm.class(SINGLETON, &["int index", "value"]);
        jvm.class(EMPTY, &[]);
        jvm.class(IMMUTABLE_SPAN, &[]);
        jvm.subclass(IMMUTABLE_SPAN, NOOP_SPAN, &[]);
        Self::load_with(jvm, "context")
    }

    fn load_with(jvm: &'a FakeJvm, scope_field: &'static str) -> Self {
        jvm.class(AGENT_TRACER, &["static provider"]);
        jvm.class(TRACER, &["scopeManager"]);
        jvm.class(SCOPE_MANAGER, &["tlsScopeStack"]);
        jvm.class(STACK, &["top"]);
        jvm.class(SCOPE, &[scope_field]);
        jvm.subclass(SCOPE, CONTINUING_SCOPE, &[]);
        jvm.class(DD_SPAN, &["long startTimeNano", "long durationNano", "context"]);
        jvm.class(IDS, &["long spanId", "traceId", "traceCollector", "operationName"]);
        jvm.class(COLLECTOR, &[]);
        jvm.subclass(COLLECTOR, PENDING_TRACE, &["rootSpan"]);
        jvm.class(TRACE_ID, &[]);
        jvm.subclass(TRACE_ID, LONG_ID, &["long highOrderBits", "long lowOrderBits"]);
        jvm.class(NAME, &["string"]);
        let local = jvm.thread_local();
        let manager = jvm.object(SCOPE_MANAGER, &[("tlsScopeStack", local)]);
        jvm.set_static(AGENT_TRACER, "provider", jvm.object(TRACER, &[("scopeManager", manager)]));

        let halves =
            [("highOrderBits", number(&TRACE[..16])), ("lowOrderBits", number(&TRACE[16..]))];
        let collector = jvm.object(PENDING_TRACE, &[]);
        let ids = [
            ("spanId", number(SPAN)),
            ("traceId", jvm.object(LONG_ID, &halves)),
            ("traceCollector", collector),
            ("operationName", jvm.object(NAME, &[("string", jvm.string(OPERATION))])),
        ];
        let root =
            jvm.object(DD_SPAN, &[("startTimeNano", START), ("context", jvm.object(IDS, &ids))]);
        jvm.set(collector, "rootSpan", root);
        Self { jvm, local, scope_field, root }
    }

    fn root_ids(&self) -> u64 {
        self.jvm.get(self.root, "context")
    }

    fn child(&self) -> u64 {
        let jvm = self.jvm;
        let shared = |field| (field, jvm.get(self.root_ids(), field));
        let ids = [("spanId", number(OTHER_SPAN)), shared("traceId"), shared("traceCollector")];
        jvm.object(DD_SPAN, &[("startTimeNano", START + 1), ("context", jvm.object(IDS, &ids))])
    }

    fn stack(&self, scope_class: &str, context: u64) -> u64 {
        let scope = self.jvm.object(scope_class, &[(self.scope_field, context)]);
        self.jvm.object(STACK, &[("top", scope)])
    }

    fn thread_with(&self, stack: u64) -> u64 {
        let thread = self.jvm.thread();
        self.jvm.set_local(thread, self.local, stack);
        thread
    }

    fn thread(&self, context: u64) -> u64 {
        self.thread_with(self.stack(SCOPE, context))
    }
}

fn root_request() -> Request {
    request(SPAN, OPERATION)
}

#[test]
fn a_request_of_datadog_is_known_by_its_root_in_every_heap_mode() {
    for mode in Mode::all() {
        for is_early in [false, true] {
            let jvm = FakeJvm::new(mode);
            let agent = if is_early { Agent::load_early(&jvm) } else { Agent::load(&jvm) };
            let mut sampler = Sampler::new(&jvm, &[]);
            assert_eq!(*sampler.contexts.spans(), readable("Datadog's Java agent"), "{mode:?}");
            let continued = agent.thread_with(agent.stack(CONTINUING_SCOPE, agent.child()));
            for thread in [agent.thread(agent.root), agent.thread(agent.child()), continued] {
                assert_eq!(sampler.sample(thread), labelled(root_request()), "{mode:?}");
            }
        }
    }
}

#[test]
fn the_span_is_found_among_the_other_values_of_a_context() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let agent = Agent::load(&jvm);
    let indexed = |values: &[u64]| jvm.object(INDEXED, &[("store", jvm.array(values))]);
    let singleton = |index| jvm.object(SINGLETON, &[("index", index), ("value", agent.root)]);
    let mut sampler = Sampler::new(&jvm, &[]);
    for context in [indexed(&[jvm.string("baggage"), NULL, agent.child()]), singleton(SPAN_INDEX)] {
        assert_eq!(sampler.sample(agent.thread(context)), labelled(root_request()));
    }
    let others = [indexed(&[agent.root]), indexed(&[agent.root, NULL, NULL]), singleton(0)];
    for context in others.into_iter().chain([EMPTY, NOOP_SPAN].map(|it| jvm.object(it, &[]))) {
        assert_eq!(sampler.sample(agent.thread(context)), NO_CONTEXT);
    }
    assert_eq!(sampler.sample(agent.thread(jvm.string("an unknown class"))), MISSED);
}

#[test]
fn the_newer_store_is_read_unless_the_agent_has_replaced_it() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let agent = Agent::load(&jvm);
    jvm.class(PROVIDERS, &["static customManager"]);
    jvm.class(MANAGER, &["static CONTEXT_HOLDER"]);
    jvm.class(HOLDER, &["current"]);
    let (in_holder, local) = (jvm.thread(), jvm.thread_local());
    jvm.set_static(MANAGER, "CONTEXT_HOLDER", local);
    jvm.set_local(in_holder, local, jvm.object(HOLDER, &[("current", agent.child())]));
    assert_eq!(Sampler::new(&jvm, &[]).sample(in_holder), labelled(root_request()));

    jvm.set_static(PROVIDERS, "customManager", jvm.object(SCOPE_MANAGER, &[]));
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(in_holder), NO_CONTEXT);
    assert_eq!(sampler.sample(agent.thread(agent.root)), labelled(root_request()));
}

#[test]
fn the_memo_notices_a_new_name_the_end_of_the_root_and_a_closed_scope() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let agent = Agent::load(&jvm);
    let stack = agent.stack(SCOPE, agent.child());
    let thread = agent.thread_with(stack);
    let mut sampler = Sampler::new(&jvm, &[]);
    sampler.sample(thread);
    assert_eq!(sampler.sample(thread), labelled(root_request()));
    assert!(sampler.used_memo);
    jvm.set(agent.root_ids(), "operationName", jvm.string("job"));
    assert_eq!(sampler.sample(thread), labelled(request(SPAN, "job")));
    jvm.set(agent.root, "durationNano", 5);
    let ended = Request { end: START + 5, ..request(SPAN, "job") };
    assert_eq!(sampler.sample(thread), labelled(ended));
    jvm.set(stack, "top", NULL);
    assert_eq!(sampler.sample(thread), NO_CONTEXT);
}

#[test]
fn a_trace_id_of_64_bits_is_read_although_its_class_is_loaded_late() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let agent = Agent::load(&jvm);
    let thread = agent.thread(agent.root);
    let mut sampler = Sampler::new(&jvm, &[]);
    jvm.subclass(TRACE_ID, SHORT_ID, &["long id"]);
    jvm.set(agent.root_ids(), "traceId", jvm.object(SHORT_ID, &[("id", 0xabc)]));
    assert_eq!(sampler.sample(thread), MISSED);
    assert!(sampler.review());
    assert_eq!(sampler.sample(thread).request.unwrap().trace.text(), format!("{:032x}", 0xabc));
}

#[test]
fn an_agent_whose_tracer_has_not_started_is_not_ready() {
    let jvm = FakeJvm::new(Mode::USUAL);
    Agent::load(&jvm);
    jvm.set_static(AGENT_TRACER, "provider", jvm.object(NOOP_SPAN, &[]));
    assert_eq!(*Sampler::new(&jvm, &[]).contexts.spans(), Finding::NotReady);
}

#[test]
fn a_release_of_datadog_that_lacks_a_needed_field_gets_no_recipe() {
    for (class, field) in [
        (AGENT_TRACER, "provider"),
        (TRACER, "scopeManager"),
        (SCOPE_MANAGER, "tlsScopeStack"),
        (STACK, "top"),
        (SCOPE, "context"),
        (INDEXED, "store"),
        (DD_SPAN, "context"),
        (DD_SPAN, "startTimeNano"),
        (IDS, "spanId"),
        (IDS, "traceId"),
        (IDS, "traceCollector"),
        (PENDING_TRACE, "rootSpan"),
        (LONG_ID, "lowOrderBits"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        Agent::load(&jvm);
        jvm.rename_field(class, field);
        let sampler = Sampler::new(&jvm, &[]);
        assert_unreadable(sampler.contexts.spans(), "Datadog's Java agent has other fields");
        assert!(!sampler.has_recipe(), "{class}.{field}");
    }
}
