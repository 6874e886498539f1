//! Spring MVC, on each servlet container.

use jprof_model::request::Request;

use super::{
    MISSED, NO_CONTEXT, Sampler, assert_unreadable,
    jetty::Jetty,
    opentelemetry::{Otel, SPAN, request},
    servlet::{Container, PATTERN, WRAPPER, load_api},
    tomcat::{COYOTE_REQUEST, Tomcat},
    undertow::Undertow,
};
use crate::hotspot::{
    context::{Context, Finding},
    fake::{FakeJvm, Mode},
};

const HOLDER: &str = "org/springframework/web/context/request/RequestContextHolder";
const DISPATCH: &str = "org/springframework/web/context/request/ServletRequestAttributes";

pub struct Spring<'a> {
    jvm: &'a FakeJvm,
    pub local: u64,
    pub inheritable: u64,
}

impl<'a> Spring<'a> {
    pub fn load(jvm: &'a FakeJvm) -> Self {
        const PARENT: &str = "org/springframework/web/context/request/AbstractRequestAttributes";
        let fields =
            ["static requestAttributesHolder", "static inheritableRequestAttributesHolder"];
        jvm.class(HOLDER, &fields);
        jvm.class(PARENT, &["byte requestActive"]);
        jvm.subclass(PARENT, DISPATCH, &["request"]);
        let (local, inheritable) = (jvm.thread_local(), jvm.inheritable_thread_local());
        jvm.set_static(HOLDER, "requestAttributesHolder", local);
        jvm.set_static(HOLDER, "inheritableRequestAttributesHolder", inheritable);
        Self { jvm, local, inheritable }
    }

    /// Begins a dispatch of `request` in `thread`, and returns the object that stands for it.
    pub fn dispatch(&self, thread: u64, local: u64, request: u64) -> u64 {
        let dispatch = self.jvm.object(DISPATCH, &[("requestActive", 1), ("request", request)]);
        self.jvm.set_local(thread, local, dispatch);
        dispatch
    }
}

/// A thread in the dispatch of a container's first request, which has matched `/orders/{id}`.
struct Serving<'a> {
    jvm: &'a FakeJvm,
    container: &'a dyn Container,
    spring: Spring<'a>,
    sampler: Sampler,
    thread: u64,
    request: u64,
    dispatch: u64,
}

impl Serving<'_> {
    #[track_caller]
    fn expect(&mut self, context: Context) {
        assert_eq!(self.sampler.sample(self.thread), context);
    }

    #[track_caller]
    fn expect_route(&mut self, route: &str) {
        self.expect(self.container.context(1, route));
    }

    fn dispatch(&self, request: u64) {
        self.spring.dispatch(self.thread, self.spring.local, request);
    }
}

/// Runs `test` on each container, after a first sample has filled the memo.
fn on_each_container(mode: Mode, test: impl Fn(&mut Serving<'_>)) {
    let run = |jvm: &FakeJvm, container: &dyn Container| {
        let (spring, thread, request) = (Spring::load(jvm), jvm.thread(), container.request(1));
        container.set_attributes(request, &[("user", "Ada"), (PATTERN, "/orders/{id}")]);
        let dispatch = spring.dispatch(thread, spring.local, request);
        let sampler = Sampler::new(jvm, &[]);
        let mut serving = Serving { jvm, container, spring, sampler, thread, request, dispatch };
        serving.expect_route("POST /orders/{id}");
        test(&mut serving);
    };
    let [first, second, third] = [(); 3].map(|()| FakeJvm::new(mode));
    run(&first, &Tomcat::load(&first));
    run(&second, &Jetty::load(&second));
    run(&third, &Undertow::load(&third));
}

#[test]
fn a_request_has_its_route_call_and_start_on_each_container_in_every_heap_mode() {
    for mode in Mode::all() {
        on_each_container(mode, |it| {
            assert_eq!(it.sampler.contexts.limitations(), []);
            it.expect_route("POST /orders/{id}");
            assert_eq!(it.sampler.sample(it.jvm.thread()), NO_CONTEXT);
        });
    }
}

#[test]
fn the_route_is_only_the_method_until_a_handler_is_chosen() {
    on_each_container(Mode::USUAL, |it| {
        let request = it.container.request(2);
        it.dispatch(request);
        it.expect(it.container.context(2, "POST"));
        it.container.set_attributes(request, &[(PATTERN, "/pay")]);
        it.expect(it.container.context(2, "POST /pay"));
    });
}

#[test]
fn wrappers_of_classes_that_are_loaded_after_the_recipe_is_written_are_passed() {
    on_each_container(Mode::USUAL, |it| {
        it.jvm.subclass(WRAPPER, "security/Firewalled", &[]);
        it.jvm.subclass("security/Firewalled", "security/Strict", &[]);
        let outer = it.jvm.object("security/Strict", &[("request", it.request)]);
        it.dispatch((0..8).fold(outer, |inner, _| it.jvm.object(WRAPPER, &[("request", inner)])));
        it.expect_route("POST /orders/{id}");
    });
}

#[test]
fn a_cycle_of_wrappers_or_a_request_of_an_unknown_class_is_missed() {
    on_each_container(Mode::USUAL, |it| {
        let cycle = it.jvm.object(WRAPPER, &[]);
        it.jvm.set(cycle, "request", cycle);
        for request in [cycle, it.jvm.thread()] {
            it.dispatch(request);
            it.expect(MISSED);
        }
    });
}

#[test]
fn an_error_page_is_the_same_call_and_does_not_give_it_its_own_route() {
    on_each_container(Mode::USUAL, |it| {
        let attributes = [(it.container.error_key(), "500"), (PATTERN, "/error")];
        it.container.set_attributes(it.request, &attributes);
        it.dispatch(it.request);
        it.expect_route("");
    });
}

#[test]
fn a_thread_local_that_outlasts_its_dispatch_gives_no_label() {
    on_each_container(Mode::USUAL, |it| {
        it.jvm.set(it.dispatch, "requestActive", 0);
        it.expect(NO_CONTEXT);
    });
}

#[test]
fn a_dispatch_that_nobody_ends_gives_no_label_once_its_request_has_ended() {
    on_each_container(Mode::USUAL, |it| {
        it.container.end(it.request);
        it.expect(NO_CONTEXT);
    });
}

#[test]
fn a_span_and_a_route_combine_and_each_has_a_memo_of_its_own() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let (tomcat, spring) = (Tomcat::load(&jvm), Spring::load(&jvm));
    let thread = Otel::load(&jvm).thread_in_span("pay");
    let mut sampler = Sampler::new(&jvm, &[]);
    for number in [1, 2] {
        let facade = tomcat.request(number);
        tomcat.set_attributes(facade, &[(PATTERN, "/pay")]);
        spring.dispatch(thread, spring.local, facade);
        let served = tomcat.context(number, "POST /pay");
        let Request { route, call, .. } = served.request.clone().unwrap();
        let request = Some(Request { route, call, ..request(SPAN, "pay") });
        let expected = Context { request, ..served };
        for uses_memo in [false, true] {
            assert_eq!(sampler.sample(thread), expected);
            assert_eq!(sampler.used_memo, uses_memo);
        }
    }
}

#[test]
fn spring_without_servlets_is_absent_and_on_an_unknown_server_is_unreadable() {
    let jvm = FakeJvm::new(Mode::USUAL);
    Spring::load(&jvm);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(*sampler.contexts.routes(), Finding::Absent);
    load_api(&jvm);
    assert!(!sampler.review());
    assert_unreadable(sampler.contexts.routes(), "a server that jprof does not know");
}

#[test]
fn a_release_of_spring_or_tomcat_that_lacks_a_field_gets_no_recipe() {
    for (class, field) in [
        (HOLDER, "requestAttributesHolder"),
        (DISPATCH, "requestActive"),
        (COYOTE_REQUEST, "threadId"),
        (COYOTE_REQUEST, "startTimeNanos"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        Tomcat::load(&jvm);
        Spring::load(&jvm);
        jvm.rename_field(class, field);
        let sampler = Sampler::new(&jvm, &[]);
        assert_unreadable(sampler.contexts.routes(), "has other fields");
        assert!(!sampler.has_recipe(), "{field}");
    }
}
