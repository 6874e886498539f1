//! What the tests of all servlet containers share.

use jprof_model::request::Request;

use super::NO_CONTEXT;
use crate::hotspot::{
    context::{Context, Origin},
    fake::FakeJvm,
};

pub const PATTERN: &str = "org.springframework.web.servlet.HandlerMapping.bestMatchingPattern";
pub const ERROR: &str = "jakarta.servlet.error.status_code";
pub const WRAPPER: &str = "jakarta/servlet/ServletRequestWrapper";
/// The value of `System.nanoTime` at which the tests' first request begins.
pub const BEGAN: u64 = 5_000_000_000;

/// A servlet container in a fake JVM, as Spring sees it.
pub trait Container {
    /// Makes the servlet request of a POST, which is the container's `number`th.
    fn request(&self, number: u64) -> u64;

    /// Replaces all attributes of a request.
    fn set_attributes(&self, request: u64, attributes: &[(&str, &str)]);

    /// Does to a request what the container does when it has ended.
    fn end(&self, request: u64);

    /// The attribute that the container sets before it calls an error page.
    fn error_key(&self) -> &'static str {
        ERROR
    }

    /// The context of the `number`th request, with this route.
    fn context(&self, number: u64, route: &str) -> Context;
}

pub fn load_api(jvm: &FakeJvm) {
    jvm.class("jakarta/servlet/GenericServlet", &[]);
    jvm.class(WRAPPER, &["request"]);
}

pub fn strings<'a>(jvm: &FakeJvm, entries: &[(&'a str, &str)]) -> Vec<(&'a str, u64)> {
    entries.iter().map(|&(key, value)| (key, jvm.string(value))).collect()
}

/// The context of a call that the concatenation of `identity` stands for.
pub fn served(route: &str, identity: &[&[u8]], monotonic_start: u64) -> Context {
    let call = Origin::default().call(&identity.concat());
    let request = Request { route: route.into(), call, ..Request::default() };
    Context { request: Some(request), monotonic_start, ..NO_CONTEXT }
}
