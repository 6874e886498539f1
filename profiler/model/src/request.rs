//! The request that a sample belongs to.

use std::{borrow::Cow, fmt, sync::Arc};

use foldhash::HashMap;

/// The longest span name, and the longest value of the logging context, that a recording keeps.
pub const MAX_TEXT_CHARACTERS: usize = 128;
pub const MAX_CONTEXT_KEYS: usize = 4;
pub const NO_REQUESTS: &str = "no sample knows its request; record a JVM that uses OpenTelemetry, or give --context KEY, and ask `jprof doctor --pid PID` what can be read";
pub const TRACE_ID: &str = "trace_id";
pub const SPAN_ID: &str = "span_id";
pub const SPAN_NAME: &str = "span_name";
pub const ROUTE: &str = "route";

/// The id of a trace or a span. An id of all zeroes means unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const BYTES: usize>(pub [u8; BYTES]);

pub type TraceId = Id<16>;
pub type SpanId = Id<8>;

impl<const BYTES: usize> Id<BYTES> {
    pub fn parse(text: &str) -> Option<Self> {
        let mut id = Self::default();
        hex::decode_to_slice(text, &mut id.0).ok().map(|()| id)
    }

    pub fn is_known(self) -> bool {
        self != Self::default()
    }

    /// Returns the id in hexadecimal, or an empty text if it is unknown.
    pub fn text(self) -> String {
        if self.is_known() { self.to_string() } else { String::new() }
    }
}

impl<const BYTES: usize> Default for Id<BYTES> {
    fn default() -> Self {
        Self([0; BYTES])
    }
}

impl<const BYTES: usize> fmt::Display for Id<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

pub type ContextValues = Box<[(Arc<str>, Arc<str>)]>;

/// What is known of a sample's request. A field that is zero or empty is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub trace: TraceId,
    /// The request's first span in this JVM if that is known, and otherwise the current span.
    pub span: SpanId,
    /// The span's name.
    pub name: Arc<str>,
    /// The HTTP method and the pattern of the path, as in `GET /orders/{id}`. It is only the method
    /// until the server has chosen a handler. It never holds the path itself, which can be personal.
    pub route: Arc<str>,
    /// The server's own number for this call, which no other call into the same JVM has.
    pub call: u64,
    /// When the server or the span began the request, in nanoseconds since 1970.
    pub start: u64,
    /// When the span ended. This is known only if a thread still has the span after its end.
    pub end: u64,
    /// The keys of the logging context that the user asked for, with their values.
    pub context: ContextValues,
}

impl Request {
    /// Returns the trace id, the span id and the span's name as labels, leaving out any that are
    /// unknown.
    pub fn span_labels(&self) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
        let all = [
            (TRACE_ID, self.trace.text().into()),
            (SPAN_ID, self.span.text().into()),
            (SPAN_NAME, Cow::from(&*self.name)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

/// Gives all requests of one span the last name that the span had. A server learns the route only
/// some way into a request, and then renames its span. `requests` must be in the order in which
/// they were first seen.
pub fn use_last_names(requests: &mut [Request]) {
    let named = requests.iter().filter(|it| !it.name.is_empty());
    let last = HashMap::from_iter(named.map(|it| ((it.trace, it.span), it.name.clone())));
    for request in requests {
        if let Some(name) = last.get(&(request.trace, request.span)) {
            request.name = name.clone();
        }
    }
}
