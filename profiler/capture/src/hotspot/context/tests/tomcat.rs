//! Tomcat's requests, which it recycles, under Spring MVC.

use super::{
    NO_CONTEXT, Sampler,
    servlet::{BEGAN, Container, PATTERN, load_api, served, strings},
    spring::Spring,
};
use crate::hotspot::{
    context::Context,
    fake::{FakeJvm, Mode, NULL},
};

const CONNECTOR: &str = "org/apache/catalina/connector/Connector";
const FACADE: &str = "org/apache/catalina/connector/RequestFacade";
const REQUEST: &str = "org/apache/catalina/connector/Request";
pub const COYOTE_REQUEST: &str = "org/apache/coyote/Request";
const MESSAGE: &str = "org/apache/tomcat/util/buf/MessageBytes";
const STATISTICS: &str = "org/apache/coyote/RequestInfo";
const SERVING_THREAD: u64 = 31;

pub struct Tomcat<'a> {
    jvm: &'a FakeJvm,
    /// Tomcat 9 has no ids, counts in milliseconds, and uses its facades again.
    is_old: bool,
}

impl<'a> Tomcat<'a> {
    pub fn load(jvm: &'a FakeJvm) -> Self {
        Self::load_release(jvm, false)
    }

    fn load_release(jvm: &'a FakeJvm, is_old: bool) -> Self {
        const LIFECYCLE: &str = "org/apache/catalina/util/LifecycleBase";
        const MANAGED: &str = "org/apache/catalina/util/LifecycleMBeanBase";
        load_api(jvm);
        jvm.class(LIFECYCLE, &[]);
        jvm.subclass(LIFECYCLE, MANAGED, &[]);
        jvm.subclass(MANAGED, CONNECTOR, &["byte discardFacades"]);
        jvm.class(FACADE, &["request"]);
        jvm.class(REQUEST, &["connector", "coyoteRequest", "attributes"]);
        let own: &[&str] =
            if is_old { &["long startTime"] } else { &["long startTimeNanos", "requestId"] };
        jvm.class(
            COYOTE_REQUEST,
            &[own, &["long threadId", "methodMB", "reqProcessorMX"]].concat(),
        );
        jvm.class(MESSAGE, &["strValue"]);
        jvm.class(STATISTICS, &["int requestCount"]);
        Self { jvm, is_old }
    }

    fn coyote(&self, facade: u64) -> u64 {
        self.jvm.get(self.jvm.get(facade, "request"), "coyoteRequest")
    }

    /// Has the objects behind a facade stand for the `number`th request.
    fn begin(&self, facade: u64, number: u64) {
        let (jvm, coyote) = (self.jvm, self.coyote(facade));
        jvm.set(coyote, "threadId", SERVING_THREAD);
        jvm.set(jvm.get(coyote, "reqProcessorMX"), "requestCount", number);
        if self.is_old {
            return jvm.set(coyote, "startTime", 1_700_000_000_000);
        }
        jvm.set(coyote, "startTimeNanos", BEGAN + number);
        jvm.set(coyote, "requestId", jvm.string(&number.to_string()));
    }

    fn serving_thread(&self) -> u64 {
        let thread = self.jvm.thread();
        self.jvm.set(thread, "tid", SERVING_THREAD);
        thread
    }
}

impl Container for Tomcat<'_> {
    fn request(&self, number: u64) -> u64 {
        let jvm = self.jvm;
        let method = jvm.object(MESSAGE, &[("strValue", jvm.string("POST"))]);
        let fields = [("methodMB", method), ("reqProcessorMX", jvm.object(STATISTICS, &[]))];
        let fields = [
            ("connector", jvm.object(CONNECTOR, &[("discardFacades", (!self.is_old).into())])),
            ("coyoteRequest", jvm.object(COYOTE_REQUEST, &fields)),
            ("attributes", jvm.concurrent_map(&[])),
        ];
        let facade = jvm.object(FACADE, &[("request", jvm.object(REQUEST, &fields))]);
        self.begin(facade, number);
        facade
    }

    fn set_attributes(&self, facade: u64, attributes: &[(&str, &str)]) {
        let map = self.jvm.concurrent_map(&strings(self.jvm, attributes));
        self.jvm.set(self.jvm.get(facade, "request"), "attributes", map);
    }

    fn end(&self, facade: u64) {
        self.jvm.set(facade, "request", NULL);
    }

    fn context(&self, number: u64, route: &str) -> Context {
        let began = BEGAN + number;
        served(route, &[&began.to_le_bytes(), number.to_string().as_bytes()], began)
    }
}

#[test]
fn a_recycled_request_is_a_new_call_although_no_address_has_changed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let (tomcat, spring) = (Tomcat::load(&jvm), Spring::load(&jvm));
    let (facade, thread) = (tomcat.request(1), tomcat.serving_thread());
    tomcat.set_attributes(facade, &[(PATTERN, "/pay")]);
    spring.dispatch(thread, spring.local, facade);
    let mut sampler = Sampler::new(&jvm, &[]);
    for number in [1, 2] {
        tomcat.begin(facade, number);
        assert_eq!(sampler.sample(thread), tomcat.context(number, "POST /pay"));
    }
    jvm.set(tomcat.coyote(facade), "startTimeNanos", u64::MAX);
    assert_eq!(sampler.sample(thread), NO_CONTEXT);
}

#[test]
fn an_inherited_request_counts_only_on_the_thread_that_serves_it() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let (tomcat, spring) = (Tomcat::load(&jvm), Spring::load(&jvm));
    let (facade, parent, child) = (tomcat.request(1), tomcat.serving_thread(), jvm.thread());
    jvm.set_local(child, spring.inheritable, spring.dispatch(parent, spring.inheritable, facade));
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(parent), tomcat.context(1, "POST"));
    assert_eq!(sampler.sample(child), NO_CONTEXT);
}

#[test]
fn a_facade_that_tomcat_9_uses_again_counts_only_on_the_thread_that_serves_it() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let (tomcat, spring) = (Tomcat::load_release(&jvm, true), Spring::load(&jvm));
    let (facade, serving, other) = (tomcat.request(1), tomcat.serving_thread(), jvm.thread());
    spring.dispatch(other, spring.local, facade);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(other), NO_CONTEXT);
    let [first, second] = [1, 2].map(|number| {
        tomcat.begin(facade, number);
        spring.dispatch(serving, spring.local, facade);
        sampler.sample(serving).request.unwrap()
    });
    assert_eq!((&*first.route, first.start), ("POST", 1_700_000_000_000_000_000));
    assert_ne!(first.call, second.call, "two requests in one millisecond are one call");
}
