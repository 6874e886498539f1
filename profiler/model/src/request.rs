//! The request that a sample belongs to.

use std::{borrow::Cow, fmt, sync::Arc};

use foldhash::HashMap;

/// The longest span name, and the longest value of the logging context, that a recording keeps.
pub const MAX_TEXT_CHARACTERS: usize = 128;
pub const MAX_CONTEXT_KEYS: usize = 4;
/// While a recording goes on, a request counts as ended once it has not been seen for this long.
pub const SETTLING_NANOS: u64 = 500_000_000;
pub const NO_REQUESTS: &str = "no sample knows its request; `jprof doctor --pid PID` says which servers and tracers can be read in a JVM, and --context KEY reads a logging context";
pub const TRACE_ID: &str = "trace_id";
pub const SPAN_ID: &str = "span_id";
pub const SPAN_NAME: &str = "span_name";
pub const ROUTE: &str = "route";

/// The methods of HTTP itself. A client can send any other word in their place.
const HTTP_METHODS: [&str; 10] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "QUERY", "TRACE", "CONNECT"];
/// Stands for all other methods, as it does in OpenTelemetry's span names.
const OTHER_METHOD: &str = "HTTP";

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
    /// A number for this call, which no other call into the same JVM has.
    pub call: u64,
    /// When the server or the span began the request, in nanoseconds since 1970.
    pub start: u64,
    /// When the span ended. This is known only if a thread still has the span after its end.
    pub end: u64,
    /// The keys of the logging context that the user asked for, with their values.
    pub context: ContextValues,
    pub parent: Parent,
}

/// What a span of jprof's own needs to join a request's trace. It is read only while the agent sends
/// traces, and no file keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parent {
    /// The thread's current span, which can lie deep below the request's first one.
    pub span: SpanId,
    /// Whether the tracer has chosen not to export this trace.
    pub is_unsampled: bool,
    /// What the tracer's clock showed when the host's monotonic clock was at zero, in nanoseconds
    /// since 1970. It is zero if that is unknown.
    pub clock_origin: u64,
}

impl Request {
    /// Notes that the request had begun by `time`, unless that is zero and so unknown.
    pub fn start_by(&mut self, time: u64) {
        if time != 0 && (self.start == 0 || time < self.start) {
            self.start = time;
        }
    }

    /// Returns the trace id, the span id, the span's name and the route as labels, leaving out any
    /// that are unknown.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
        let all = [
            (TRACE_ID, self.trace.text().into()),
            (SPAN_ID, self.span.text().into()),
            (SPAN_NAME, Cow::from(&*self.name)),
            (ROUTE, Cow::from(&*self.route)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

/// Returns the route for a method and a pattern, either of which can be empty. A method that HTTP
/// does not define is replaced, since it would let a client put any text into a label.
pub fn route_of(method: &str, pattern: &str) -> String {
    let is_kept = method.is_empty() || HTTP_METHODS.contains(&method);
    let route = format!("{} {pattern}", if is_kept { method } else { OTHER_METHOD });
    route.trim().chars().take(MAX_TEXT_CHARACTERS).collect()
}

/// Whether a route has more than the method.
pub fn has_pattern(route: &str) -> bool {
    !route.is_empty() && route != OTHER_METHOD && !HTTP_METHODS.contains(&route)
}

/// Says how closely a route or a span's name describes its request. A server learns the method
/// first, then the mapping of a filter or a servlet, such as `/*`, and last the handler's pattern.
pub fn precision(route: &str) -> u8 {
    match route {
        "" => 0,
        _ if !has_pattern(route) => 1,
        _ if route.ends_with("/*") => 2,
        _ => 3,
    }
}

/// Gives all requests of one span or one call what any of them knows. A server learns the route
/// only some way into a request, and then renames its span. And a thread can have the span without
/// the server's request, or the other way round. `requests` must be in the order in which they were
/// first seen.
pub fn use_last_names(requests: &mut [Request]) {
    share_within_spans(requests);
    share_within_calls(requests);
}

/// What all requests of a group have for one field, apart from those that do not know it.
#[derive(Clone, Copy, Default)]
enum Agreed<T> {
    #[default]
    Unknown,
    On(T),
    Disputed,
}

impl<T: Copy + Default + PartialEq> Agreed<T> {
    fn add(&mut self, value: T) {
        *self = match *self {
            _ if value == T::default() => *self,
            Self::Unknown => Self::On(value),
            Self::On(known) if known == value => *self,
            _ => Self::Disputed,
        };
    }

    /// Sets `field` if it is unknown, and the group agrees on a value.
    fn fill_in(self, field: &mut T) {
        if let Self::On(value) = self
            && *field == T::default()
        {
            *field = value;
        }
    }
}

/// Replaces a route or a name with a later one, unless that is less precise. Samples from several
/// CPUs and from polls do not come in order of time.
fn update_route(route: &mut Arc<str>, later: &Arc<str>) {
    if precision(later) >= precision(route) {
        *route = later.clone();
    }
}

fn share_within_spans(requests: &mut [Request]) {
    #[derive(Default)]
    struct Span {
        name: Arc<str>,
        route: Arc<str>,
        call: Agreed<u64>,
    }
    let mut spans: HashMap<_, Span> = HashMap::default();
    for request in requests.iter().filter(|it| it.span.is_known()) {
        let span = spans.entry((request.trace, request.span)).or_default();
        update_route(&mut span.name, &request.name);
        update_route(&mut span.route, &request.route);
        span.call.add(request.call);
    }
    for request in requests {
        let Some(span) = spans.get(&(request.trace, request.span)) else { continue };
        request.name = span.name.clone();
        span.call.fill_in(&mut request.call);
        // Where a JVM only passes its caller's span on, several calls can have the same one.
        if !matches!(span.call, Agreed::Disputed) {
            request.route = span.route.clone();
        }
    }
}

fn share_within_calls(requests: &mut [Request]) {
    #[derive(Default)]
    struct Call {
        /// Has the call's route and start, and the name of its span if it has only one.
        known: Request,
        trace: Agreed<TraceId>,
        span: Agreed<SpanId>,
    }
    let mut calls: HashMap<_, Call> = HashMap::default();
    for request in requests.iter().filter(|it| it.call != 0) {
        let call = calls.entry(request.call).or_default();
        update_route(&mut call.known.route, &request.route);
        call.known.start_by(request.start);
        call.trace.add(request.trace);
        call.span.add(request.span);
        if request.span.is_known() {
            call.known.name = request.name.clone();
        }
    }
    for request in requests {
        let Some(call) = calls.get(&request.call) else { continue };
        request.route = call.known.route.clone();
        request.start = call.known.start;
        call.trace.fill_in(&mut request.trace);
        call.span.fill_in(&mut request.span);
        if matches!(call.span, Agreed::On(_)) {
            request.name = call.known.name.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a request of one trace, unless `span` is zero.
    fn seen(call: u64, route: &str, span: u8, name: &str) -> Request {
        let (trace, span) = (Id([span.min(1); 16]), Id([span; 8]));
        Request { trace, span, name: name.into(), route: route.into(), call, ..Request::default() }
    }

    fn shared<const COUNT: usize>(mut requests: [Request; COUNT]) -> [Request; COUNT] {
        use_last_names(&mut requests);
        requests
    }

    #[test]
    fn a_call_gets_its_last_pattern_and_keeps_it_where_only_the_method_is_seen_later() {
        let routes = [(1, "GET"), (1, "GET /*"), (2, "PUT"), (1, "GET /pay"), (1, "GET")];
        let requests = shared(routes.map(|(call, route)| seen(call, route, 0, "")));
        let expected = ["GET /pay", "GET /pay", "PUT", "GET /pay", "GET /pay"];
        assert_eq!(requests.each_ref().map(|it| &*it.route), expected);
    }

    #[test]
    fn a_filters_mapping_does_not_replace_the_handlers_pattern_although_it_comes_in_later() {
        let requests = shared(["GET /pay", "GET /*"].map(|it| seen(1, it, 7, it)));
        assert_eq!(requests, [(); 2].map(|()| seen(1, "GET /pay", 7, "GET /pay")));
    }

    #[test]
    fn threads_that_have_only_the_span_or_only_the_call_get_both_and_the_earliest_start() {
        let requests = shared([
            Request { start: 20, ..seen(0, "", 7, "GET") },
            Request { start: 10, ..seen(1, "GET /pay", 7, "pay") },
            seen(1, "GET", 0, ""),
        ]);
        let whole = Request { start: 10, ..seen(1, "GET /pay", 7, "pay") };
        assert_eq!(requests, [whole.clone(), whole.clone(), whole]);
    }

    #[test]
    fn calls_that_share_a_span_keep_their_own_routes() {
        let requests = [seen(1, "GET /a", 7, ""), seen(2, "GET /b", 7, ""), seen(0, "", 7, "")];
        assert_eq!(shared(requests.clone()), requests);
    }

    #[test]
    fn a_call_with_several_spans_passes_on_its_trace_but_no_span() {
        let [first, second, untraced] =
            shared([seen(1, "GET", 7, "a"), seen(1, "GET", 8, "b"), seen(1, "GET", 0, "")]);
        assert_eq!(untraced, Request { trace: first.trace, ..seen(1, "GET", 0, "") });
        assert_eq!([first, second], [seen(1, "GET", 7, "a"), seen(1, "GET", 8, "b")]);
    }

    #[test]
    fn a_method_that_a_client_has_made_up_does_not_reach_the_route() {
        let parts = [("GET", "/a"), ("ada@example.com", "/a"), ("GET", ""), ("", "/a"), ("x", "")];
        let routes = parts.map(|(method, pattern)| route_of(method, pattern));
        assert_eq!(routes, ["GET /a", "HTTP /a", "GET", "/a", "HTTP"]);
        assert_eq!(routes.map(|it| has_pattern(&it)), [true, true, false, true, false]);
    }
}
