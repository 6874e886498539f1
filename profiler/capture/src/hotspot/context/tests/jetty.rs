//! Jetty 12, with and without its servlet container.

use super::{
    NO_CONTEXT, Sampler, assert_unreadable, readable,
    servlet::{BEGAN, Container, load_api, served, strings},
};
use crate::hotspot::{
    context::Context,
    fake::{FakeJvm, Mode, NULL},
};

const CONFIGURATION: &str = "org/eclipse/jetty/server/HttpConfiguration";
const CONNECTION: &str = "org/eclipse/jetty/server/internal/HttpConnection";
const CHANNEL: &str = "org/eclipse/jetty/server/internal/HttpChannelState";
const REQUEST: &str = "org/eclipse/jetty/server/internal/HttpChannelState$ChannelRequest";
const HEAD: &str = "org/eclipse/jetty/http/MetaData$Request";
const WRAPPER: &str = "org/eclipse/jetty/server/Request$Wrapper";
const MATCH: &str = "org/eclipse/jetty/http/pathmap/MatchedResource";
const PATH_SPEC: &str = "org/eclipse/jetty/http/pathmap/ServletPathSpec";
const ATOMIC: &str = "java/util/concurrent/atomic/AtomicReference";
const API_REQUEST: &str = "org/eclipse/jetty/ee11/servlet/ServletApiRequest";
const SERVLET_REQUEST: &str = "org/eclipse/jetty/ee11/servlet/ServletContextRequest";
const LISTENER: &str = "org/eclipse/jetty/server/handler/ContextRequest$$Lambda+0x7f01";
/// How long the headers of each request take to arrive.
const HEADER_NANOS: u64 = 900;

pub struct Jetty<'a> {
    jvm: &'a FakeJvm,
    local: u64,
}

impl<'a> Jetty<'a> {
    pub fn load(jvm: &'a FakeJvm) -> Self {
        // Each class extends the one before it, and the last one has the fields.
        let lineage = |names: &[&str], fields: &[&str]| {
            let parents = std::iter::once(&"java/lang/Object").chain(names);
            for (parent, name) in parents.zip(names) {
                jvm.subclass(parent, name, if Some(name) == names.last() { fields } else { &[] });
            }
        };
        load_api(jvm);
        jvm.class(CONFIGURATION, &[]);
        jvm.class(ATOMIC, &["value"]);
        lineage(
            &[
                "org/eclipse/jetty/io/AbstractConnection",
                "org/eclipse/jetty/server/AbstractMetaDataConnection",
                CONNECTION,
            ],
            &["_httpChannel", "static __currentConnection"],
        );
        jvm.class(CHANNEL, &["_handling", "_request", "_onIdleTimeout"]);
        lineage(
            &["org/eclipse/jetty/util/Attributes$Lazy", REQUEST],
            &["_map", "long _headersNanoTime", "_metaData", "_httpChannelState"],
        );
        lineage(&["org/eclipse/jetty/http/MetaData", HEAD], &["_method", "long _beginNanoTime"]);
        lineage(&["org/eclipse/jetty/http/pathmap/AbstractPathSpec", PATH_SPEC], &["_declaration"]);
        jvm.class(MATCH, &["pathSpec"]);
        const CONTEXT_REQUEST: &str = "org/eclipse/jetty/server/handler/ContextRequest";
        jvm.class(WRAPPER, &["_request"]);
        jvm.subclass(WRAPPER, CONTEXT_REQUEST, &[]);
        jvm.subclass(CONTEXT_REQUEST, SERVLET_REQUEST, &["_matchedResource"]);
        jvm.class(API_REQUEST, &["_servletContextRequest"]);
        jvm.class(LISTENER, &["arg$1"]);
        let local = jvm.thread_local();
        jvm.set_static(CONNECTION, "__currentConnection", local);
        Self { jvm, local }
    }

    fn core_request(&self, api_request: u64) -> u64 {
        let path = ["_servletContextRequest", "_request", "_request"];
        path.iter().fold(api_request, |object, field| self.jvm.get(object, field))
    }

    /// Makes a thread that is reading from a connection, and returns it with the channel.
    fn connect(&self) -> (u64, u64) {
        let (thread, channel) = (self.jvm.thread(), self.jvm.object(CHANNEL, &[]));
        let connection = self.jvm.object(CONNECTION, &[("_httpChannel", channel)]);
        self.jvm.set_local(thread, self.local, connection);
        (thread, channel)
    }

    fn handle(&self, channel: u64, thread: u64, api_request: u64) {
        self.jvm.set(channel, "_request", self.core_request(api_request));
        self.jvm.set(channel, "_handling", thread);
        self.jvm.set(channel, "_onIdleTimeout", NULL);
    }

    fn enter_servlet(&self, channel: u64, api_request: u64, mapping: &str) {
        let jvm = self.jvm;
        let request = jvm.get(api_request, "_servletContextRequest");
        let spec = jvm.object(PATH_SPEC, &[("_declaration", jvm.string(mapping))]);
        jvm.set(request, "_matchedResource", jvm.object(MATCH, &[("pathSpec", spec)]));
        jvm.set(channel, "_onIdleTimeout", jvm.object(LISTENER, &[("arg$1", request)]));
    }
}

impl Container for Jetty<'_> {
    fn request(&self, number: u64) -> u64 {
        let jvm = self.jvm;
        let head = [("_method", jvm.string("POST")), ("_beginNanoTime", BEGAN + number)];
        let fields = [
            ("_map", jvm.object(ATOMIC, &[])),
            ("_headersNanoTime", BEGAN + HEADER_NANOS),
            ("_metaData", jvm.object(HEAD, &head)),
            ("_httpChannelState", jvm.object(CHANNEL, &[])),
        ];
        let wrap = |request, class| jvm.object(class, &[("_request", request)]);
        let wrapped =
            [WRAPPER, SERVLET_REQUEST].into_iter().fold(jvm.object(REQUEST, &fields), wrap);
        jvm.object(API_REQUEST, &[("_servletContextRequest", wrapped)])
    }

    fn set_attributes(&self, request: u64, attributes: &[(&str, &str)]) {
        let map = self.jvm.concurrent_map(&strings(self.jvm, attributes));
        self.jvm.set(self.jvm.get(self.core_request(request), "_map"), "value", map);
    }

    fn end(&self, request: u64) {
        self.jvm.set(self.core_request(request), "_httpChannelState", NULL);
    }

    fn error_key(&self) -> &'static str {
        "org.eclipse.jetty.server.error_status"
    }

    fn context(&self, number: u64, route: &str) -> Context {
        let times = [BEGAN + number, BEGAN + HEADER_NANOS].map(u64::to_le_bytes);
        served(route, &[times.as_flattened()], BEGAN + number)
    }
}

#[test]
fn each_request_on_a_connection_to_jetty_gets_its_mapping_once_it_reaches_a_servlet() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let jetty = Jetty::load(&jvm);
        let (thread, channel) = jetty.connect();
        let mut sampler = Sampler::new(&jvm, &[]);
        assert_eq!(*sampler.contexts.routes(), readable("Jetty"));
        assert_eq!(sampler.sample(thread), NO_CONTEXT, "{mode:?}");
        for (number, mapping) in [(1, "/users/*"), (2, "*.jsp")] {
            let request = jetty.request(number);
            jetty.handle(channel, thread, request);
            assert_eq!(sampler.sample(thread), jetty.context(number, "POST"), "{mode:?}");
            jetty.enter_servlet(channel, request, mapping);
            let expected = jetty.context(number, &format!("POST {mapping}"));
            assert_eq!(sampler.sample(thread), expected, "{mode:?}");
        }
    }
}

#[test]
fn a_thread_that_still_has_a_connection_does_not_get_the_request_that_another_handles() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let jetty = Jetty::load(&jvm);
    let (thread, channel) = jetty.connect();
    jetty.handle(channel, jvm.thread(), jetty.request(1));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), NO_CONTEXT);
}

#[test]
fn a_release_before_jetty_12_is_named_as_the_reason_for_missing_routes() {
    let jvm = FakeJvm::new(Mode::USUAL);
    jvm.class(CONFIGURATION, &[]);
    jvm.class("org/eclipse/jetty/server/HttpChannelState", &[]);
    let sampler = Sampler::new(&jvm, &[]);
    assert_unreadable(sampler.contexts.routes(), "Jetty 12 and later");
    assert!(matches!(&sampler.contexts.limitations()[..], [("routes", _)]));
}
