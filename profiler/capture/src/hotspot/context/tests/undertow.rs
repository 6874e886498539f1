//! Undertow's servlet container.

use jprof_model::request::Request;

use super::{
    NO_CONTEXT, Sampler, assert_unreadable, labelled, readable,
    servlet::{BEGAN, Container, PATTERN, load_api, served, strings},
    spring::Spring,
};
use crate::hotspot::{
    context::Context,
    fake::{FakeJvm, Mode, NULL},
};

const CONTEXT: &str = "io/undertow/servlet/handlers/ServletRequestContext";
const REQUEST: &str = "io/undertow/servlet/spec/HttpServletRequestImpl";
const EXCHANGE: &str = "io/undertow/server/HttpServerExchange";
const HTTP_STRING: &str = "io/undertow/util/HttpString";
const PATH_MATCH: &str = "io/undertow/servlet/handlers/ServletPathMatch";
const CHAIN: &str = "io/undertow/servlet/handlers/ServletChain";

pub struct Undertow<'a> {
    jvm: &'a FakeJvm,
    local: u64,
}

impl<'a> Undertow<'a> {
    pub fn load(jvm: &'a FakeJvm) -> Self {
        const ATTACHABLE: &str = "io/undertow/util/AbstractAttachable";
        load_api(jvm);
        jvm.class("io/undertow/servlet/core/DeploymentManagerImpl", &[]);
        jvm.class(CONTEXT, &["originalRequest", "originalServletPathMatch", "static CURRENT"]);
        jvm.class(REQUEST, &["exchange", "attributes"]);
        jvm.class(ATTACHABLE, &[]);
        let fields = ["int state", "long requestStartTime", "requestMethod", "requestId"];
        jvm.subclass(ATTACHABLE, EXCHANGE, &fields);
        jvm.class(HTTP_STRING, &["string"]);
        jvm.class(PATH_MATCH, &["matched", "servletChain"]);
        jvm.class(CHAIN, &["pattern"]);
        let local = jvm.thread_local();
        jvm.set_static(CONTEXT, "CURRENT", local);
        Self { jvm, local }
    }

    /// Makes a thread that serves `request` in a servlet with this mapping.
    fn thread(&self, request: u64, mapping: &str) -> u64 {
        let jvm = self.jvm;
        let chain = jvm.object(CHAIN, &[("pattern", jvm.string(mapping))]);
        let fields = [("matched", jvm.string("/users/ada")), ("servletChain", chain)];
        let matched = jvm.object(PATH_MATCH, &fields);
        let fields = [("originalRequest", request), ("originalServletPathMatch", matched)];
        let thread = jvm.thread();
        jvm.set_local(thread, self.local, jvm.object(CONTEXT, &fields));
        thread
    }
}

impl Container for Undertow<'_> {
    fn request(&self, number: u64) -> u64 {
        let jvm = self.jvm;
        let fields = [
            ("state", 200),
            ("requestStartTime", BEGAN + number),
            ("requestMethod", jvm.object(HTTP_STRING, &[("string", jvm.string("POST"))])),
            ("requestId", jvm.string(&number.to_string())),
        ];
        jvm.object(REQUEST, &[("exchange", jvm.object(EXCHANGE, &fields))])
    }

    fn set_attributes(&self, request: u64, attributes: &[(&str, &str)]) {
        self.jvm.set(request, "attributes", self.jvm.hash_map(&strings(self.jvm, attributes)));
    }

    fn end(&self, request: u64) {
        self.jvm.set(self.jvm.get(request, "exchange"), "state", 200 | 1 << 11);
    }

    fn context(&self, number: u64, route: &str) -> Context {
        let began = BEGAN + number;
        served(route, &[number.to_string().as_bytes(), &began.to_le_bytes()], began)
    }
}

#[test]
fn the_route_in_undertow_is_the_servlets_mapping_in_every_heap_mode() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let undertow = Undertow::load(&jvm);
        let thread = undertow.thread(undertow.request(1), "/users/*");
        let mut sampler = Sampler::new(&jvm, &[]);
        assert_eq!(*sampler.contexts.routes(), readable("Undertow"));
        assert_eq!(sampler.sample(thread), undertow.context(1, "POST /users/*"), "{mode:?}");
        jvm.set_local(thread, undertow.local, NULL);
        assert_eq!(sampler.sample(thread), NO_CONTEXT, "{mode:?}");
    }
}

#[test]
fn a_start_that_undertow_has_not_recorded_is_no_start_and_tells_no_calls_apart() {
    let route = Request { route: "POST /".into(), ..Request::default() };
    for (has_ids, expected) in [(true, served("POST /", &[b"1"], 0)), (false, labelled(route))] {
        let jvm = FakeJvm::new(Mode::USUAL);
        let undertow = Undertow::load(&jvm);
        let request = undertow.request(1);
        jvm.set(jvm.get(request, "exchange"), "requestStartTime", u64::MAX);
        if !has_ids {
            jvm.rename_field(EXCHANGE, "requestId");
        }
        assert_eq!(Sampler::new(&jvm, &[]).sample(undertow.thread(request, "/")), expected);
    }
}

#[test]
fn a_filter_outside_spring_has_springs_pattern_and_never_the_dispatchers_mapping() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let undertow = Undertow::load(&jvm);
    Spring::load(&jvm);
    let request = undertow.request(1);
    let thread = undertow.thread(request, "/");
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(thread), undertow.context(1, "POST"));
    undertow.set_attributes(request, &[(PATTERN, "/pay")]);
    assert_eq!(sampler.sample(thread), undertow.context(1, "POST /pay"));
    let other_servlet = undertow.thread(undertow.request(2), "/api/*");
    assert_eq!(sampler.sample(other_servlet), undertow.context(2, "POST /api/*"));
}

#[test]
fn a_release_of_undertow_that_lacks_a_field_gets_no_recipe() {
    for (class, field) in [(CONTEXT, "CURRENT"), (EXCHANGE, "requestMethod"), (CHAIN, "pattern")] {
        let jvm = FakeJvm::new(Mode::USUAL);
        Undertow::load(&jvm);
        jvm.rename_field(class, field);
        let sampler = Sampler::new(&jvm, &[]);
        assert_unreadable(sampler.contexts.routes(), "release of Undertow has other fields");
        assert!(!sampler.has_recipe(), "{field}");
    }
}
