use jprof_model::request::Id;

use super::{Polled, ports};
use crate::hotspot::{
    fake::{Mode, NULL},
    in_flight::{Description, PolledSpan, Readiness, RequestKey, Sighting, Start},
};

const OPERATIONS: &str = "reactor/netty/http/server/HttpServerOperations";
const CLIENT: &str = "reactor/netty/http/client/HttpClientOperations";
const EXCHANGE: &str = "org/springframework/web/server/adapter/DefaultServerWebExchange";
const PATTERN: &str = "org.springframework.web.reactive.HandlerMapping.bestMatchingPattern";
const OBSERVATION: &str =
    "org.springframework.http.server.reactive.observation.ServerRequestObservationContext";
const TRACING: &str = "io/micrometer/tracing/handler/TracingObservationHandler$TracingContext";
const BRAVE_IDS: &str = "brave/propagation/TraceContext";
const AGENT_CONTEXTS: &str = "io/opentelemetry/javaagent/shaded/netty/v4_1/internal/ServerContexts";
const EVENT_LOOP: &str = "io/netty/channel/EventLoop";
/// 2024-02-29T23:59:58.000000007+01:00, which all requests have unless a test changes it.
const STARTED: u64 = 1_709_247_598_000_000_007;
const IDS: PolledSpan =
    PolledSpan { trace: Id([0x11; 16]), span: Id([0x22; 8]), is_unsampled: false };
/// The classes that are not known by their names have short ones.
const CLASSES: [(&str, &[&str]); 35] = [
    (CLIENT, &["connection"]),
    ("FlatMap", &["s", "second"]),
    ("Sink", &["int state", "disposable"]),
    ("Receive", &["byte inboundDone", "long receiverDemand", "parent"]),
    ("Link", &["onCancel", "channel"]),
    ("Task", &["runnable", "val$eventExecutor"]),
    (EVENT_LOOP, &["tailTasks", "ioHandler", "unwrappedSelector", "channels"]),
    ("IoHandler", &["unwrappedSelector", "registrations"]),
    ("Selector", &["keys"]),
    ("Table", &["int size", "values"]),
    ("Key", &["attachment"]),
    ("Registration", &["handle"]),
    ("Unsafe", &["this$0"]),
    ("Channel", &["localAddress", "remoteAddress", "attributes"]),
    ("Attribute", &["value"]),
    (OPERATIONS, &["timestamp", "nettyRequest", "outboundSubscription"]),
    ("Http", &["method", "name", "string"]),
    ("Zoned", &["dateTime", "offset"]),
    ("Local", &["date", "time"]),
    ("Date", &["int year", "byte month", "byte day"]),
    ("Time", &["int nano", "byte hour", "byte minute", "byte second"]),
    ("Offset", &["int totalSeconds"]),
    ("Peek", &["s"]),
    ("Resume", &["subscription", "nextFactory", "int second"]),
    ("Lambda", &["arg$1", "arg$2"]),
    (EXCHANGE, &["response", "attributes"]),
    ("Response", &["response", "delegate"]),
    ("Pattern", &["patternString"]),
    ("HasMap", &["map"]),
    (TRACING, &["span"]),
    ("Span", &["delegate", "span", "context"]),
    ("Ids", &["traceId", "spanId"]),
    (BRAVE_IDS, &["long traceIdHigh", "long traceId", "long spanId"]),
    (AGENT_CONTEXTS, &["serverContexts"]),
    ("Agent", &["elements", "context", "entries", "name"]),
];

#[derive(Clone, Copy, Debug)]
struct Transport {
    is_epoll: bool,
    /// Whether the release is Netty 4.2.
    has_handler: bool,
}

const EPOLL: Transport = Transport { is_epoll: true, has_handler: false };

/// The parts of one request.
struct Parts {
    channel: u64,
    operations: u64,
    exchange: u64,
}

fn netty(mode: Mode) -> Polled {
    let polled = Polled::new(mode);
    CLASSES.iter().for_each(|(name, fields)| polled.jvm.class(name, fields));
    polled
}

impl Polled {
    /// Makes objects of these classes, each with a field that leads to the next, and the last with
    /// one that leads to `end`.
    fn chain(&self, links: &[(&str, &str)], end: u64) -> u64 {
        links.iter().rfold(end, |next, (class, field)| self.jvm.object(class, &[(field, next)]))
    }

    fn start_event_loop(&mut self, transport: Transport, channels: &[u64]) -> u64 {
        let jvm = &self.jvm;
        let links = [("Registration", "handle"), ("Unsafe", "this$0")];
        let links = if transport.has_handler { &links[..] } else { &[] };
        let entries = Vec::from_iter(channels.iter().map(|it| self.chain(links, *it)));
        let field = if transport.is_epoll {
            let values = jvm.array(&[&[NULL], &entries[..]].concat());
            let table = jvm.object("Table", &[("size", entries.len() as u64), ("values", values)]);
            (if transport.has_handler { "registrations" } else { "channels" }, table)
        } else {
            // All keys are in one bin.
            let add = |next, entry: &u64| {
                let key = jvm.object("Key", &[("attachment", *entry)]);
                jvm.object("java/util/HashMap$Node", &[("key", key), ("next", next)])
            };
            let table = jvm.array(&[NULL, entries.iter().fold(NULL, add)]);
            let links = [("Selector", "keys"), ("HasMap", "map"), ("java/util/HashMap", "table")];
            ("unwrappedSelector", self.chain(&links, table))
        };
        let field = if transport.has_handler {
            ("ioHandler", jvm.object("IoHandler", &[field]))
        } else {
            field
        };
        let event_loop = jvm.object(EVENT_LOOP, &[field]);
        let task = self.chain(&[("Task", "runnable"), ("Task", "val$eventExecutor")], event_loop);
        self.start_thread(20, task);
        event_loop
    }

    fn set_attributes(&self, channel: u64, values: &[u64]) {
        let attributes = values.iter().map(|it| self.jvm.object("Attribute", &[("value", *it)]));
        self.jvm.set(channel, "attributes", self.jvm.array(&Vec::from_iter(attributes)));
    }

    fn timestamp(&self, [year, month, day]: [u64; 3]) -> u64 {
        let jvm = &self.jvm;
        let date = jvm.object("Date", &[("year", year), ("month", month), ("day", day)]);
        let time = jvm.object("Time", &[("hour", 23), ("minute", 59), ("second", 58), ("nano", 7)]);
        let local = jvm.object("Local", &[("date", date), ("time", time)]);
        let offset = jvm.object("Offset", &[("totalSeconds", 3600)]);
        jvm.object("Zoned", &[("dateTime", local), ("offset", offset)])
    }

    /// Makes a channel on which WebFlux serves a `PUT` with this pattern.
    fn serve(&self, peer_port: u16, pattern: &str) -> Parts {
        let jvm = &self.jvm;
        let method = [("Http", "method"), ("Http", "name"), ("Http", "string")];
        let fields = [
            ("timestamp", self.timestamp([2024, 2, 29])),
            ("nettyRequest", self.chain(&method, jvm.string("PUT"))),
        ];
        let operations = jvm.object(OPERATIONS, &fields);
        let response =
            self.chain(&[("Response", "delegate"), ("Response", "response")], operations);
        let pattern = jvm.object("Pattern", &[("patternString", jvm.string(pattern))]);
        let attributes = jvm.concurrent_map(&[("id", jvm.string("7")), (PATTERN, pattern)]);
        let exchange = jvm.object(EXCHANGE, &[("response", response), ("attributes", attributes)]);
        let links = [
            ("Peek", "s"),
            ("Resume", "subscription"),
            ("Resume", "nextFactory"),
            ("Lambda", "arg$2"),
        ];
        jvm.set(operations, "outboundSubscription", self.chain(&links, exchange));
        let channel = self.channel("Channel", peer_port);
        self.set_attributes(channel, &[NULL, operations]);
        Parts { channel, operations, exchange }
    }

    fn text_ids(&self) -> u64 {
        let [trace, span] = [IDS.trace.text(), IDS.span.text()].map(|it| self.jvm.string(&it));
        self.jvm.object("Ids", &[("traceId", trace), ("spanId", span)])
    }

    fn spans(&mut self) -> Vec<Option<PolledSpan>> {
        self.sightings().into_iter().map(|it| it.description.unwrap().span).collect()
    }
}

#[test]
fn a_request_has_its_start_connection_and_route_on_each_transport_and_layout_of_the_heap() {
    let transports =
        [0, 1, 2, 3].map(|it| Transport { is_epoll: it & 1 != 0, has_handler: it > 1 });
    for (mode, transport) in Mode::all().flat_map(|mode| transports.map(|it| (mode, it))) {
        let mut polled = netty(mode);
        let channels = [polled.channel("Channel", 1), polled.serve(2, "/orders/{id}").channel];
        polled.start_event_loop(transport, &channels);
        let expected = Sighting {
            key: RequestKey { ports: ports(2), start: Start::Wall(STARTED) },
            worker: None,
            is_calling: Some(false),
            description: Some(Description {
                method: Some("PUT".into()),
                pattern: Some("/orders/{id}".into()),
                ..Description::default()
            }),
        };
        assert_eq!(polled.sightings(), [expected], "{mode:?} {transport:?}");
    }
}

#[test]
fn an_event_loop_that_starts_later_is_found_at_the_next_poll() {
    let mut polled = netty(Mode::USUAL);
    for (port, expected) in [(1, &["/a"][..]), (2, &["/a", "/a"])] {
        let channel = polled.serve(port, "/a").channel;
        polled.start_event_loop(EPOLL, &[channel]);
        assert_eq!(polled.patterns(), expected);
    }
}

#[test]
fn dates_are_converted_across_leap_days_and_the_ends_of_years() {
    const DAY: u64 = 86_400_000_000_000;
    for (date, days_later) in
        [([2024, 3, 1], 1), ([2024, 12, 31], 306), ([2025, 1, 1], 307), ([2100, 3, 1], 27_759)]
    {
        let mut polled = netty(Mode::USUAL);
        let parts = polled.serve(1, "/a");
        polled.jvm.set(parts.operations, "timestamp", polled.timestamp(date));
        polled.start_event_loop(EPOLL, &[parts.channel]);
        assert_eq!(polled.sightings()[0].key.start, Start::Wall(STARTED + days_later * DAY));
    }
}

#[test]
fn a_start_can_be_an_instant_and_any_other_class_is_reported() {
    let mut polled = netty(Mode::USUAL);
    let Parts { channel, operations, .. } = polled.serve(1, "/pay");
    polled.start_event_loop(EPOLL, &[channel]);
    polled.jvm.set(operations, "timestamp", polled.jvm.string("noon"));
    assert!(polled.sightings().is_empty());
    assert_eq!(polled.readiness("Reactor Netty"), Readiness::Unknown);
    polled.jvm.class("java/time/Instant", &["long seconds", "int nanos"]);
    let instant = polled.jvm.object("java/time/Instant", &[("seconds", 3), ("nanos", 7)]);
    polled.jvm.set(operations, "timestamp", instant);
    assert_eq!(polled.sightings()[0].key.start, Start::Wall(3_000_000_007));
}

#[test]
fn a_chain_that_leads_to_another_requests_exchange_or_in_a_circle_gives_no_pattern() {
    let mut polled = netty(Mode::USUAL);
    let [first, second, third] = [1, 2, 3].map(|port| polled.serve(port, "/a"));
    let jvm = &polled.jvm;
    jvm.set(
        second.operations,
        "outboundSubscription",
        jvm.get(first.operations, "outboundSubscription"),
    );
    let subscriber = jvm.get(third.operations, "outboundSubscription");
    jvm.set(subscriber, "s", subscriber);
    polled.start_event_loop(EPOLL, &[first.channel, second.channel, third.channel]);
    assert_eq!(polled.patterns(), ["/a", "", ""]);
}

#[test]
fn a_websocket_is_no_request() {
    let mut polled = netty(Mode::USUAL);
    let channel = polled.serve(1, "/a").channel;
    polled.jvm.subclass(OPERATIONS, "Websocket", &[]);
    let websocket =
        polled.jvm.object("Websocket", &[("timestamp", polled.timestamp([2024, 1, 1]))]);
    polled.set_attributes(channel, &[websocket]);
    polled.start_event_loop(EPOLL, &[channel]);
    assert_eq!(polled.sightings(), []);
}

#[test]
fn an_unknown_transport_is_reported() {
    let mut polled = netty(Mode::USUAL);
    let event_loop = polled.start_event_loop(EPOLL, &[]);
    polled.jvm.set(event_loop, "channels", NULL);
    assert_eq!(polled.sightings(), []);
    assert_eq!(polled.readiness("Reactor Netty"), Readiness::Unknown);
}

#[test]
fn micrometers_observation_gives_the_ids_of_opentelemetry_and_of_brave() {
    let mut polled = netty(Mode::USUAL);
    let jvm = &polled.jvm;
    let [trace, span] = [0x11, 0x22].map(|it| u64::from_le_bytes([it; 8]));
    let brave =
        jvm.object(BRAVE_IDS, &[("traceIdHigh", trace), ("traceId", trace), ("spanId", span)]);
    let channels =
        [(1, polled.text_ids()), (2, brave), (3, jvm.object(BRAVE_IDS, &[]))].map(|(port, ids)| {
            let links =
                [(TRACING, "span"), ("Span", "delegate"), ("Span", "span"), ("Span", "context")];
            let map = jvm.concurrent_map(&[
                ("timer", jvm.string("")),
                ("tracing", polled.chain(&links, ids)),
            ]);
            let parts = polled.serve(port, "/a");
            let observation = jvm.object("HasMap", &[("map", map)]);
            jvm.set(
                parts.exchange,
                "attributes",
                jvm.concurrent_map(&[(OBSERVATION, observation)]),
            );
            parts.channel
        });
    polled.start_event_loop(EPOLL, &channels);
    assert_eq!(polled.spans(), [Some(IDS), Some(IDS), None]);
}

#[test]
fn the_agents_span_is_read_unless_the_client_has_pipelined_requests() {
    let mut polled = netty(Mode::USUAL);
    let jvm = &polled.jvm;
    let key = |name| jvm.object("Agent", &[("name", jvm.string(name))]);
    let span = jvm.object("Span", &[("context", polled.text_ids())]);
    let entries =
        jvm.array(&[key("baggage"), jvm.string(""), key("opentelemetry-trace-span-key"), span]);
    let queued = polled.chain(&[("Agent", "context"), ("Agent", "entries")], entries);
    let channels = [(1, [NULL, queued]), (2, [queued, queued])].map(|(port, queue)| {
        let links = [(AGENT_CONTEXTS, "serverContexts"), ("Agent", "elements")];
        let parts = polled.serve(port, "/a");
        polled.set_attributes(
            parts.channel,
            &[polled.chain(&links, jvm.array(&queue)), parts.operations],
        );
        parts.channel
    });
    polled.start_event_loop(EPOLL, &channels);
    assert_eq!(polled.spans(), [Some(IDS), None]);
}

#[test]
fn a_request_is_calling_only_while_the_source_of_its_chain_waits_for_a_clients_channel() {
    let mut polled = netty(Mode::USUAL);
    let jvm = &polled.jvm;
    let [busy, pooled] = [1, 2].map(|port| polled.channel("Channel", port));
    let client = polled.chain(&[(CLIENT, "connection"), ("Link", "channel")], busy);
    polled.set_attributes(busy, &[client]);
    let sink = |state, channel| {
        let disposable = polled.chain(&[("Link", "onCancel"), ("Link", "channel")], channel);
        jvm.object("Sink", &[("state", state), ("disposable", disposable)])
    };
    let body = |is_done, demand| {
        jvm.object(
            "Receive",
            &[("inboundDone", is_done), ("receiverDemand", demand), ("parent", client)],
        )
    };
    let sources = [
        (sink(2, busy), true),
        (sink(3, busy), false),
        (sink(2, pooled), false),
        (body(0, 1), true),
        (body(0, 0), false),
        (body(1, 1), false),
    ];
    let serve = |((source, _), port): (&(u64, bool), u16)| {
        let parts = polled.serve(port, "/a");
        // The first stage is over, whatever its source says.
        let later = jvm.object("Resume", &[("subscription", *source), ("second", 0x100)]);
        let stages = [("s", sink(2, busy)), ("second", later)];
        jvm.set(parts.operations, "outboundSubscription", jvm.object("FlatMap", &stages));
        parts.channel
    };
    let channels = Vec::from_iter(sources.iter().zip(10..).map(serve));
    polled.start_event_loop(EPOLL, &channels);
    let found = Vec::from_iter(polled.sightings().iter().map(|it| it.is_calling));
    assert_eq!(found, sources.map(|it| Some(it.1)));
}
