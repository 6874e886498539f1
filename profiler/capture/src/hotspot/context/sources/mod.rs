//! The libraries that jprof reads requests from.

mod brave;
mod datadog;
mod jetty;
mod logging;
mod micrometer;
mod opentelemetry;
mod opentelemetry_parent;
mod servlet;
mod spring;
mod tomcat;
mod undertow;
mod vertx;

pub use self::vertx::QUARKUS_ROUTE_KEYS;
use super::source::Source;

/// The recipe has the sources' steps in this order. Where two sources know a thread's trace, its
/// route, its call or the value of a logging key, the earlier one wins.
pub const SOURCES: &[&dyn Source] = &[
    &opentelemetry::OpenTelemetry,
    &brave::Brave,
    &datadog::Datadog,
    &spring::SpringMvc,
    &jetty::Jetty,
    &undertow::Undertow,
    &logging::LOGBACK,
    &logging::LOG4J,
];
