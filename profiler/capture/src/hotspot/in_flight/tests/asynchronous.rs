//! Tests of the servers whose polls serve mainly for asynchronous requests: Jetty, Undertow and Vert.x.

use jprof_model::request::Id;

use super::{Polled, ports};
use crate::hotspot::{
    fake::{Mode, NULL},
    in_flight::{Description, PolledSpan, Sighting, Start},
};

const SPRING_PATTERN: &str = "org.springframework.web.servlet.HandlerMapping.bestMatchingPattern";
const STARTED: u64 = 5_000_000_000;

impl Polled {
    /// Makes an object of a new class that has just these fields. A field's type comes before its name.
    fn make(&self, class: &str, fields: &[(&str, u64)]) -> u64 {
        self.jvm.class(class, &Vec::from_iter(fields.iter().map(|it| it.0)));
        let named = fields.iter().map(|(field, value)| (field.rsplit(' ').next().unwrap(), *value));
        self.jvm.object(class, &Vec::from_iter(named))
    }

    fn with(&self, fields: &[(&str, u64)]) -> u64 {
        self.make("Anonymous", fields)
    }

    /// Makes objects of which each leads to the next by one of `fields`, and the last to `end`.
    fn path(&self, fields: &str, end: u64) -> u64 {
        fields.split('.').rfold(end, |next, field| self.with(&[(field, next)]))
    }

    /// Makes a hash map that has each of `keys` in a bin of its own.
    fn set_of(&self, keys: impl IntoIterator<Item = u64>) -> u64 {
        let nodes = Vec::from_iter(keys.into_iter().map(|it| self.path("key", it)));
        self.path("table", self.jvm.array(&nodes))
    }

    fn selector(&self, attachments: &[u64]) -> u64 {
        self.path(
            "keys.map",
            self.set_of(attachments.iter().map(|it| self.path("attachment", *it))),
        )
    }

    fn socket(&self, peer_port: u16) -> u64 {
        self.jvm.class("Socket", &["localAddress", "remoteAddress"]);
        self.channel("Socket", peer_port)
    }

    fn attributes(&self, spring_pattern: Option<&str>) -> u64 {
        let entry = spring_pattern.map(|it| (SPRING_PATTERN, self.jvm.string(it)));
        self.jvm.concurrent_map(entry.as_slice())
    }

    /// Makes the connection of a `GET` in Jetty. `handling` is the thread that is in its handler.
    fn jetty_connection(&self, mapping: &str, pattern: Option<&str>, handling: u64) -> u64 {
        let listener = "arg$1._matchedResource.pathSpec._declaration";
        let listener = self.path(listener, self.jvm.string(mapping));
        let fields = [("_request", NULL), ("_handling", handling), ("_onIdleTimeout", listener)];
        let channel = self.with(&fields);
        let head = [("_method", self.jvm.string("GET")), ("long _beginNanoTime", STARTED)];
        let request = self.with(&[
            ("_httpChannelState", channel),
            ("_metaData", self.with(&head)),
            ("long _headersNanoTime", STARTED + 1),
            ("_map", self.path("value", self.attributes(pattern))),
        ]);
        self.jvm.set(channel, "_request", request);
        self.path("_httpChannel", channel)
    }

    /// Makes the conduit of a socket on which Undertow serves a `GET`.
    fn undertow_conduit(&self, peer_port: u16, id: &str, start: u64, is_asynchronous: bool) -> u64 {
        let jvm = &self.jvm;
        let exchange = self.with(&[
            ("attachments", NULL),
            ("requestId", jvm.string(id)),
            ("long requestStartTime", start),
            ("requestMethod", self.path("string", jvm.string("GET"))),
        ]);
        let request = self.with(&[
            ("exchange", exchange),
            ("attributes", NULL),
            ("asyncContext", if is_asynchronous { self.with(&[]) } else { NULL }),
        ]);
        let matched = self.path("servletChain.pattern", jvm.string("/pay/*"));
        let fields = [("originalRequest", request), ("originalServletPathMatch", matched)];
        let context = self.make("io/undertow/servlet/handlers/ServletRequestContext", &fields);
        let table = jvm.array(&[NULL, NULL, self.with(&[]), context]);
        jvm.set(exchange, "attachments", self.path("table", table));
        let handler = self.path("channel.readListener.connection.current", exchange);
        self.with(&[("readReadyHandler", handler), ("socketChannel", self.socket(peer_port))])
    }
}

#[test]
fn jetty_lists_each_request_without_a_thread_once_although_all_its_threads_lead_to_it() {
    let mut polled = Polled::new(Mode::USUAL);
    let connections = [
        polled.jetty_connection("/pay/*", None, NULL),
        polled.path("_sslEndPoint._connection", polled.jetty_connection("/", Some("/{id}"), NULL)),
        polled.jetty_connection("/", None, NULL),
        polled.jetty_connection("/served/*", None, polled.jvm.thread()),
    ];
    let end_points = connections.into_iter().zip(1..).map(|(connection, port)| {
        polled.with(&[("_connection", connection), ("_channel", polled.socket(port))])
    });
    let lease = polled.path("leasee._endpoints.m", polled.set_of(end_points));
    let leases = polled.jvm.array(&[polled.path("leasee", polled.with(&[])), lease]);
    let pool = polled.path("_budget.leases.al.array", leases);
    let task =
        polled.make("org/eclipse/jetty/util/thread/QueuedThreadPool$Runner", &[("this$0", pool)]);
    for id in 20..23 {
        polled.start_thread(id, task);
    }
    assert_eq!(polled.patterns(), ["/pay/*", "/{id}", ""]);
    let Sighting { key, description, .. } = polled.sightings().remove(0);
    assert_eq!((key.ports, key.start), (ports(1), Start::NanoTime(STARTED as i64)));
    let identity = [STARTED, STARTED + 1].map(u64::to_le_bytes).concat();
    assert_eq!(description.unwrap().identity, Some(identity));
}

#[test]
fn undertow_lists_its_asynchronous_requests_whether_or_not_it_records_their_starts() {
    let mut polled = Polled::new(Mode::USUAL);
    let conduits = [
        polled.undertow_conduit(1, "7", STARTED, true),
        polled.undertow_conduit(2, "8", u64::MAX, true),
        polled.undertow_conduit(3, "9", u64::MAX, true),
        polled.undertow_conduit(4, "10", STARTED, false),
    ];
    let thread =
        polled.make("org/xnio/nio/WorkerThread", &[("selector", polled.selector(&conduits))]);
    polled.start_thread(20, thread);
    assert_eq!(polled.patterns(), ["/pay/*"; 3]);
    let [timed, untimed, other] = polled.sightings().try_into().unwrap();
    assert_eq!(timed.key.start, Start::NanoTime(STARTED as i64));
    assert!(matches!(untimed.key.start, Start::Unknown(_)) && untimed.key.start != other.key.start);
    let identities = [timed, untimed].map(|it| it.description.unwrap().identity.unwrap());
    assert_eq!(identities, [[&b"7"[..], &STARTED.to_le_bytes()].concat(), b"8".into()]);
}

#[test]
fn vertx_gives_the_span_and_the_pattern_of_quarkus_and_a_new_key_after_a_collection() {
    let mut polled = Polled::new(Mode::USUAL);
    let jvm = &polled.jvm;
    let ids = [("traceId", jvm.string(&"11".repeat(16))), ("spanId", jvm.string(&"22".repeat(8)))];
    let locals = jvm.array(&[jvm.concurrent_map(&[("UrlPathTemplate", jvm.string("/{id}"))])]);
    let request = polled.with(&[
        ("request", polled.path("method.name.string", jvm.string("PUT"))),
        ("context", polled.path("locals", locals)),
        ("trace", polled.path("span.spanContext", polled.with(&ids))),
    ]);
    let channels = [(1, request), (2, NULL)].map(|(port, request)| {
        let pipeline = polled.path("tail.prev.handler.conn.responseInProgress", request);
        polled.with(&[("pipeline", pipeline), ("ch", polled.socket(port))])
    });
    let fields = [("tailTasks", NULL), ("unwrappedSelector", polled.selector(&channels))];
    let task = polled.path("val$eventExecutor", polled.make("io/netty/EventLoop", &fields));
    polled.start_thread(20, task);
    let [first] = polled.sightings().try_into().unwrap();
    let expected = Description {
        method: Some("PUT".into()),
        pattern: Some("/{id}".into()),
        span: Some(PolledSpan { trace: Id([0x11; 16]), span: Id([0x22; 8]), is_unsampled: false }),
        ..Description::default()
    };
    assert_eq!((first.key.ports, first.description), (ports(1), Some(expected)));
    assert_eq!(polled.sightings()[0].key, first.key);
    // Another request can now have the same address.
    polled.jvm.begin_full_collection();
    polled.jvm.end_collection();
    assert_ne!(polled.sightings()[0].key, first.key);
}
