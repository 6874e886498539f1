//! The logging contexts of Logback and Log4j 2.

use jprof_model::request::Request;

use super::{
    MISSED, NO_CONTEXT, Sampler, assert_unreadable, labelled, logged,
    opentelemetry::{Otel, SPAN, request},
    readable,
};
use crate::hotspot::{
    context::Finding,
    fake::{FakeJvm, Mode, NULL},
};

const SORTED_MAP: &str = "org/apache/logging/log4j/util/SortedArrayStringMap";
const SYNCHRONIZED_MAP: &str = "java/util/Collections$SynchronizedMap";
const UNMODIFIABLE_MAP: &str = "java/util/Collections$UnmodifiableMap";

/// How one release of a logging library keeps its context.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    library: &'static str,
    class: &'static str,
    store_field: &'static str,
    local_field: &'static str,
    map: Map,
}

#[derive(Clone, Copy, Debug)]
enum Map {
    Hash,
    /// A `HashMap` in a wrapper of this class.
    Wrapped(&'static str),
    /// A `SortedArrayStringMap`, which has one array for keys and one for values.
    Sorted,
    /// An array with a count, and then keys and values in turn.
    Array,
}

pub const LOGBACK: Release = Release {
    library: "Logback",
    class: "org/slf4j/MDC",
    store_field: "MDC_ADAPTER",
    local_field: "readWriteThreadLocalMap",
    map: Map::Hash,
};
pub const LOG4J: Release = Release {
    library: "Log4j",
    class: "org/apache/logging/log4j/ThreadContext",
    store_field: "contextMap",
    local_field: "localMap",
    map: Map::Wrapped(UNMODIFIABLE_MAP),
};
const RELEASES: [Release; 5] = [
    LOGBACK,
    Release {
        store_field: "mdcAdapter",
        local_field: "copyOnThreadLocal",
        map: Map::Wrapped(SYNCHRONIZED_MAP),
        ..LOGBACK
    },
    LOG4J,
    Release { map: Map::Sorted, ..LOG4J },
    Release { local_field: "localState", map: Map::Array, ..LOG4J },
];

/// A logging library in a fake JVM.
pub struct Mdc<'a> {
    jvm: &'a FakeJvm,
    release: Release,
    pub local: u64,
}

impl<'a> Mdc<'a> {
    pub fn load(jvm: &'a FakeJvm, release: Release) -> Self {
        Self::load_with_local(jvm, release, jvm.thread_local())
    }

    pub fn load_with_local(jvm: &'a FakeJvm, release: Release, local: u64) -> Self {
        jvm.class(release.class, &[&format!("static {}", release.store_field)]);
        if matches!(release.map, Map::Sorted) {
            jvm.class(SORTED_MAP, &["int size", "keys", "values"]);
        }
        let store_class = format!("{}Store", release.class);
        jvm.class(&store_class, &[release.local_field]);
        let mdc = Self { jvm, release, local };
        mdc.use_store(jvm.object(&store_class, &[(release.local_field, local)]));
        mdc
    }

    fn use_store(&self, store: u64) {
        self.jvm.set_static(self.release.class, self.release.store_field, store);
    }

    /// Replaces a thread's logging context, and returns the map that holds it.
    pub fn put(&self, thread: u64, values: &[(&str, &str)]) -> u64 {
        let entries: Vec<_> = values.iter().map(|&(key, it)| (key, self.jvm.string(it))).collect();
        self.put_objects(thread, &entries)
    }

    fn put_objects(&self, thread: u64, entries: &[(&str, u64)]) -> u64 {
        let jvm = self.jvm;
        let pairs = entries.iter().map(|&(key, value)| (jvm.string(key), value));
        let map = match self.release.map {
            Map::Hash => jvm.hash_map(entries),
            Map::Wrapped(wrapper) => jvm.object(wrapper, &[("m", jvm.hash_map(entries))]),
            Map::Sorted => {
                // The arrays have room to spare.
                let (keys, values): (Vec<_>, Vec<_>) = pairs.chain([(NULL, NULL)]).unzip();
                jvm.object(
                    SORTED_MAP,
                    &[("keys", jvm.array(&keys)), ("values", jvm.array(&values))],
                )
            }
            Map::Array => {
                let mut elements = vec![jvm.object("java/lang/Object", &[])];
                elements.extend(pairs.flat_map(|(key, value)| [key, value]));
                jvm.array(&elements)
            }
        };
        jvm.set_local(thread, self.local, map);
        map
    }

    /// Makes a thread that has this logging context.
    pub fn thread(&self, values: &[(&str, &str)]) -> u64 {
        let thread = self.jvm.thread();
        self.put(thread, values);
        thread
    }
}

#[test]
fn only_the_named_keys_are_read_from_every_release_in_every_heap_mode() {
    for (mode, release) in Mode::all().flat_map(|mode| RELEASES.map(|release| (mode, release))) {
        let jvm = FakeJvm::new(mode);
        let values = [("correlationId", "7"), ("password", "secret"), ("user", "Zoë 李")];
        let thread = Mdc::load(&jvm, release).thread(&values);
        let mut sampler = Sampler::new(&jvm, &["user", "absent", "correlationId"]);
        assert_eq!(*sampler.contexts.logging(), readable(release.library));
        assert_eq!(sampler.contexts.limitations(), []);
        let expected = labelled(logged(&[("user", "Zoë 李"), ("correlationId", "7")]));
        assert_eq!(sampler.sample(thread), expected, "{mode:?}, {release:?}");
    }
}

#[test]
fn a_key_is_not_confused_with_one_that_has_the_same_hash_or_the_same_start() {
    // "Aa" and "BB" have the same hash code.
    let lookalikes = [("request-BB", "hash"), ("request-A", "shorter"), ("request-Aa2", "longer")];
    for release in RELEASES {
        let jvm = FakeJvm::new(Mode::USUAL);
        let mdc = Mdc::load(&jvm, release);
        let mut sampler = Sampler::new(&jvm, &["request-Aa"]);
        assert_eq!(sampler.sample(mdc.thread(&lookalikes)), NO_CONTEXT, "{release:?}");
        for place in 0..=lookalikes.len() {
            let mut values = lookalikes.to_vec();
            values.insert(place, ("request-Aa", "right"));
            let expected = labelled(logged(&[("request-Aa", "right")]));
            assert_eq!(sampler.sample(mdc.thread(&values)), expected, "{release:?}");
        }
    }
}

#[test]
fn a_value_that_is_empty_null_or_no_string_gives_no_label() {
    for release in RELEASES {
        let jvm = FakeJvm::new(Mode::USUAL);
        let mdc = Mdc::load(&jvm, release);
        jvm.class("shop/User", &["value"]);
        let lookalike = jvm.object("shop/User", &[("value", jvm.get(jvm.string("Ada"), "value"))]);
        let mut sampler = Sampler::new(&jvm, &["user"]);
        for value in [jvm.string(""), NULL, lookalike] {
            let thread = jvm.thread();
            mdc.put_objects(thread, &[("user", value)]);
            assert_eq!(sampler.sample(thread).request, None, "{release:?}");
        }
    }
}

#[test]
fn two_libraries_combine_and_logback_wins_for_a_key_that_both_have() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = Mdc::load(&jvm, LOGBACK).thread(&[("user", "Ada")]);
    Mdc::load(&jvm, LOG4J).put(thread, &[("user", "Bob"), ("tenant", "north")]);
    let expected = labelled(logged(&[("user", "Ada"), ("tenant", "north")]));
    assert_eq!(Sampler::new(&jvm, &["user", "tenant"]).sample(thread), expected);
}

#[test]
fn the_logging_context_joins_the_span_and_is_read_anew_at_each_sample() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = Otel::load(&jvm).thread_in_span("GET /pay");
    let mdc = Mdc::load(&jvm, LOGBACK);
    let mut sampler = Sampler::new(&jvm, &["user"]);
    for user in ["Ada", "Bob"] {
        mdc.put(thread, &[("user", user)]);
        let context = logged(&[("user", user)]).context;
        assert_eq!(
            sampler.sample(thread),
            labelled(Request { context, ..request(SPAN, "GET /pay") })
        );
    }
}

#[test]
fn a_map_of_an_unknown_class_is_missed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let mdc = Mdc::load(&jvm, LOGBACK);
    jvm.class("vendor/Map", &["table"]);
    let thread = jvm.thread();
    let table = jvm.get(mdc.put(thread, &[("user", "Ada")]), "table");
    jvm.set_local(thread, mdc.local, jvm.object("vendor/Map", &[("table", table)]));
    assert_eq!(Sampler::new(&jvm, &["user"]).sample(thread), MISSED);
}

#[test]
fn a_store_of_an_unknown_class_is_unreadable_and_named() {
    let jvm = FakeJvm::new(Mode::USUAL);
    jvm.class("vendor/Adapter", &[]);
    Mdc::load(&jvm, LOGBACK).use_store(jvm.object("vendor/Adapter", &[]));
    let sampler = Sampler::new(&jvm, &["user"]);
    assert_unreadable(sampler.contexts.logging(), "vendor.Adapter");
    assert!(matches!(&sampler.contexts.limitations()[..], [("logging context", _)]));
    assert!(!sampler.has_recipe());
}

#[test]
fn a_library_that_is_a_bridge_to_the_other_counts_as_absent() {
    const BRIDGE: &str = "org/apache/logging/slf4j/Log4jMDCAdapter";
    let jvm = FakeJvm::new(Mode::USUAL);
    jvm.class(BRIDGE, &[]);
    Mdc::load(&jvm, LOGBACK).use_store(jvm.object(BRIDGE, &[]));
    let mut sampler = Sampler::new(&jvm, &["user"]);
    assert_eq!(*sampler.contexts.logging(), Finding::Absent);
    assert!(matches!(&sampler.contexts.limitations()[..], [("logging context", _)]));

    Mdc::load(&jvm, LOG4J);
    assert!(sampler.review());
    assert_eq!(*sampler.contexts.logging(), readable("Log4j"));
}

#[test]
fn a_store_that_is_set_late_is_found_although_no_class_is_loaded() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let mdc = Mdc::load(&jvm, LOGBACK);
    mdc.use_store(NULL);
    let mut sampler = Sampler::new(&jvm, &["user"]);
    assert_eq!(*sampler.contexts.logging(), Finding::NotReady);
    assert!((0..100).all(|_| !sampler.review()));

    mdc.use_store(jvm.object("org/slf4j/MDCStore", &[(LOGBACK.local_field, mdc.local)]));
    assert!((0..20).any(|_| sampler.review()));
    assert_eq!(
        sampler.sample(mdc.thread(&[("user", "Ada")])),
        labelled(logged(&[("user", "Ada")]))
    );
}

#[test]
fn a_logging_release_that_lacks_a_field_leaves_the_spans_readable() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = Otel::load(&jvm).thread_in_span("GET /pay");
    Mdc::load(&jvm, Release { map: Map::Sorted, ..LOG4J }).put(thread, &[("user", "Ada")]);
    jvm.rename_field(SORTED_MAP, "values");
    let mut sampler = Sampler::new(&jvm, &["user"]);
    assert_unreadable(sampler.contexts.logging(), "release of Log4j has other fields");
    assert_eq!(sampler.sample(thread), labelled(request(SPAN, "GET /pay")));
}

#[test]
fn the_logging_context_is_not_read_unless_a_key_is_named() {
    let jvm = FakeJvm::new(Mode::USUAL);
    Mdc::load(&jvm, LOGBACK);
    let sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.contexts.limitations(), []);
    assert!(!sampler.has_recipe());
}
