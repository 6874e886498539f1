//! The libraries that jprof reads requests from.

mod logging;
mod opentelemetry;

use super::source::Source;

/// The recipe has the sources' steps in this order. Only the first source may memoize its output.
/// If two sources have a value for one logging key, the earlier one wins.
pub const SOURCES: &[&dyn Source] =
    &[&opentelemetry::OpenTelemetry, &logging::LOGBACK, &logging::LOG4J];
