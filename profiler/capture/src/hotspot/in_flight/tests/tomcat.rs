use super::{Polled, ports};
use crate::hotspot::{
    fake::{Mode, NULL},
    in_flight::{Description, Readiness, RequestKey, Sighting, Start, Worker},
};

const ACCEPTOR: &str = "org/apache/tomcat/util/net/Acceptor";
const SPRING_PATTERN: &str = "org.springframework.web.servlet.HandlerMapping.bestMatchingPattern";
const STARTED: u64 = 5_000_000_000;
const UNSET: u64 = -1i64 as u64;
/// Only the acceptor is known by its name, so the other classes have short ones.
const CLASSES: [(&str, &[&str]); 18] = [
    (ACCEPTOR, &["endpoint"]),
    ("Endpoint", &["handler"]),
    ("Handler", &["global", "recycledProcessors"]),
    ("Group", &["processors"]),
    ("Stack", &["int index"]),
    ("ArrayList", &["int size", "elementData"]),
    ("Info", &["req", "workerThreadName"]),
    ("Processor", &["socketWrapper", "asyncStateMachine"]),
    ("Machine", &["long lastAsyncStart"]),
    ("SocketWrapper", &["socket"]),
    ("NioChannel", &["sc"]),
    ("Socket", &["localAddress", "remoteAddress"]),
    ("Message", &["int type", "strValue", "byteC", "charC"]),
    ("Chunk", &["int start", "int end", "buff"]),
    ("Container", &["mappingData", "attributes"]),
    ("Mapping", &["wrapper", "wrapperPath", "matchType"]),
    ("Wrapper", &["instance", "mappings"]),
    ("Dispatcher", &["handlerMappings"]),
];

struct Tomcat {
    polled: Polled,
    handler: u64,
    infos: Vec<u64>,
}

impl Tomcat {
    /// `start_field` is the name that this release has for a request's start.
    fn new(mode: Mode, start_field: &str) -> Self {
        let mut polled = Polled::new(mode);
        let jvm = &polled.jvm;
        CLASSES.iter().for_each(|(name, fields)| jvm.class(name, fields));
        let start = format!("long {start_field}");
        jvm.class("Request", &[&start, "long threadId", "requestId", "methodMB", "notes", "hook"]);
        let stack = jvm.object("Stack", &[("index", UNSET)]);
        let fields = [("global", jvm.object("Group", &[])), ("recycledProcessors", stack)];
        let handler = jvm.object("Handler", &fields);
        let endpoint = jvm.object("Endpoint", &[("handler", handler)]);
        let acceptor = jvm.object(ACCEPTOR, &[("endpoint", endpoint)]);
        polled.start_thread(20, acceptor);
        Self { polled, handler, infos: Vec::new() }
    }

    fn list(&self, members: &[u64]) -> u64 {
        let jvm = &self.polled.jvm;
        let elements = jvm.array(&[members, &[NULL]].concat());
        jvm.object("ArrayList", &[("size", members.len() as u64), ("elementData", elements)])
    }

    /// Makes a `MessageBytes` that is a part of a buffer of bytes or of chars.
    fn buffered(&self, text: &str, has_chars: bool) -> u64 {
        let jvm = &self.polled.jvm;
        let whole = format!("abc{text}xyz");
        let (kind, field, bytes) = match has_chars {
            true => (3, "charC", whole.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            false => (2, "byteC", whole.into_bytes()),
        };
        let fields =
            [("start", 3), ("end", 3 + text.len() as u64), ("buff", jvm.byte_array(&bytes))];
        jvm.object("Message", &[("type", kind), (field, jvm.object("Chunk", &fields))])
    }

    /// Adds a processor with a `GET` that has not been mapped, and returns its request.
    fn accept(&mut self, peer_port: u16, fields: &[(&str, u64)]) -> u64 {
        let jvm = &self.polled.jvm;
        let channel = jvm.object("NioChannel", &[("sc", self.polled.channel("Socket", peer_port))]);
        let wrapper = jvm.object("SocketWrapper", &[("socket", channel)]);
        let parts = [("socketWrapper", wrapper), ("asyncStateMachine", jvm.object("Machine", &[]))];
        let request = jvm.object("Request", fields);
        jvm.set(request, "hook", jvm.object("Processor", &parts));
        jvm.set(request, "methodMB", self.buffered("GET", false));
        jvm.set(request, "requestId", jvm.string("1f"));
        let info =
            jvm.object("Info", &[("req", request), ("workerThreadName", jvm.string("exec-1"))]);
        self.infos.push(info);
        jvm.set(jvm.get(self.handler, "global"), "processors", self.list(&self.infos));
        request
    }

    /// Maps a request to a servlet that has registered `patterns`. Returns the container's request.
    fn map(&self, request: u64, kind: &str, servlet_path: &str, patterns: &[&str]) -> u64 {
        let jvm = &self.polled.jvm;
        let patterns = self.list(&Vec::from_iter(patterns.iter().map(|it| jvm.string(it))));
        let servlet = jvm.object("java/lang/Object", &[]);
        let path = match kind {
            "EXTENSION" => self.buffered(servlet_path, true),
            _ => jvm.object("Message", &[("type", 1), ("strValue", jvm.string(servlet_path))]),
        };
        let fields = [
            ("wrapper", jvm.object("Wrapper", &[("instance", servlet), ("mappings", patterns)])),
            ("wrapperPath", path),
            ("matchType", jvm.object("java/lang/Enum", &[("name", jvm.string(kind))])),
        ];
        let container = jvm.object("Container", &[("mappingData", jvm.object("Mapping", &fields))]);
        jvm.set(request, "notes", jvm.array(&[NULL, container]));
        container
    }
}

#[test]
fn a_request_has_its_start_connection_thread_and_route_in_each_layout_of_the_heap() {
    for mode in Mode::all() {
        let mut tomcat = Tomcat::new(mode, "startTimeNanos");
        let address = Some(tomcat.polled.start_thread(31, NULL));
        tomcat.accept(50_000, &[("startTimeNanos", UNSET)]);
        let request = tomcat.accept(50_001, &[("startTimeNanos", STARTED), ("threadId", 31)]);
        tomcat.map(request, "PATH", "/orders", &["/orders/*"]);
        let expected = Sighting {
            key: RequestKey { ports: ports(50_001), start: Start::NanoTime(STARTED as i64) },
            worker: Some(Worker { id: 31, address }),
            is_calling: None,
            description: Some(Description {
                method: Some("GET".into()),
                pattern: Some("/orders/*".into()),
                identity: Some([&STARTED.to_le_bytes()[..], b"1f"].concat()),
                thread_name: Some("exec-1".into()),
                ..Description::default()
            }),
        };
        assert_eq!(tomcat.polled.sightings(), [expected], "{mode:?}");
        assert_eq!(tomcat.polled.readiness("Tomcat"), Readiness::Readable);
    }
}

#[test]
fn the_pattern_is_one_that_the_servlet_has_registered_and_never_the_path() {
    let mappings = [
        ("EXACT", "/pay", "/pay"),
        ("PATH", "", "/*"),
        ("EXTENSION", "/users/ada.lovelace.do", "*.do"),
        ("DEFAULT", "/users/ada", "/"),
        // For a wildcard over JSPs, the servlet's path is the client's.
        ("PATH", "/users/ada.jsp", ""),
    ];
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    for ((kind, path, _), port) in mappings.into_iter().zip(1..) {
        let request = tomcat.accept(port, &[("startTimeNanos", STARTED)]);
        tomcat.map(request, kind, path, &["/pay", "/*", "*.do", "/users/*"]);
    }
    assert_eq!(tomcat.polled.patterns(), mappings.map(|it| it.2));
}

#[test]
fn under_springs_dispatcher_the_pattern_is_only_ever_that_of_the_requests_own_handler() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    let request = tomcat.accept(1, &[("startTimeNanos", STARTED)]);
    let container = tomcat.map(request, "DEFAULT", "/orders/7", &["/"]);
    let jvm = &tomcat.polled.jvm;
    let wrapper = jvm.get(jvm.get(container, "mappingData"), "wrapper");
    jvm.set(wrapper, "instance", jvm.object("Dispatcher", &[]));
    jvm.set(container, "attributes", jvm.concurrent_map(&[("path", jvm.string("/orders/7"))]));
    assert_eq!(tomcat.polled.patterns(), [""]);
    let jvm = &tomcat.polled.jvm;
    jvm.set(
        container,
        "attributes",
        jvm.concurrent_map(&[(SPRING_PATTERN, jvm.string("/orders/{id}"))]),
    );
    assert_eq!(tomcat.polled.patterns(), ["/orders/{id}"]);
    let jvm = &tomcat.polled.jvm;
    let failed = [(SPRING_PATTERN, "/error"), ("jakarta.servlet.error.status_code", "500")];
    jvm.set(
        container,
        "attributes",
        jvm.concurrent_map(&failed.map(|(key, it)| (key, jvm.string(it)))),
    );
    assert_eq!(tomcat.polled.patterns(), [""]);
}

#[test]
fn an_asynchronous_request_is_listed_without_a_thread() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    let request = tomcat.accept(1, &[("startTimeNanos", STARTED), ("threadId", 31)]);
    let jvm = &tomcat.polled.jvm;
    jvm.set(jvm.get(jvm.get(request, "hook"), "asyncStateMachine"), "lastAsyncStart", 1);
    assert_eq!(Vec::from_iter(tomcat.polled.sightings().iter().map(|it| it.worker)), [None]);
}

#[test]
fn tomcat_9_has_its_start_in_milliseconds_since_1970() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTime");
    tomcat.accept(1, &[("startTime", UNSET)]);
    tomcat.accept(2, &[("startTime", 1_700_000_000_123)]);
    let starts = Vec::from_iter(tomcat.polled.sightings().iter().map(|it| it.key.start));
    assert_eq!(starts, [Start::Wall(1_700_000_000_123_000_000)]);
}

#[test]
fn a_request_whose_object_is_recycled_during_the_poll_is_dropped() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    let request = tomcat.accept(1, &[("startTimeNanos", STARTED)]);
    let poll = tomcat.polled.poll_with(|jvm| jvm.set(request, "startTimeNanos", STARTED + 1));
    assert!(poll.sightings.is_empty() && !poll.is_partial);
}

#[test]
fn a_poll_that_a_collection_overtakes_gives_nothing_and_says_so() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    tomcat.accept(1, &[("startTimeNanos", STARTED)]);
    let poll = tomcat.polled.poll_with(|jvm| {
        jvm.begin_full_collection();
        jvm.end_collection();
    });
    assert!(poll.sightings.is_empty() && poll.is_partial);
}

#[test]
fn the_old_copy_of_a_request_that_shenandoah_has_moved_is_not_read() {
    let mut tomcat = Tomcat::new(Mode::SHENANDOAH, "startTimeNanos");
    let request = tomcat.accept(1, &[("startTimeNanos", STARTED)]);
    let jvm = &tomcat.polled.jvm;
    jvm.set(jvm.move_object(request), "startTimeNanos", UNSET);
    assert_eq!(tomcat.polled.sightings(), []);
}

#[test]
fn no_request_is_read_while_all_processors_are_unused() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "startTimeNanos");
    tomcat.accept(1, &[("startTimeNanos", STARTED)]);
    let jvm = &tomcat.polled.jvm;
    jvm.set(jvm.get(tomcat.handler, "recycledProcessors"), "index", 0);
    assert_eq!(tomcat.polled.sightings(), []);
}

#[test]
fn a_release_with_other_fields_gives_no_request_and_is_reported() {
    let mut tomcat = Tomcat::new(Mode::USUAL, "began");
    tomcat.accept(1, &[("began", STARTED)]);
    assert_eq!(tomcat.polled.sightings(), []);
    assert_eq!(tomcat.polled.readiness("Tomcat"), Readiness::Unknown);
}
