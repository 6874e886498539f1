//! The types that jprof writes. The JDK's and async-profiler's types are declared exactly as those
//! tools declare them, since some readers take fields by position. `docs/jfr.md` describes jprof's
//! own types.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_model::{
    attributes::MAX_ATTRIBUTES,
    events::{Event, Unit},
    request::MAX_CONTEXT_KEYS,
};

use super::encoding::{Encoder, METADATA_EVENT};

/// A type that jprof declares. The discriminant is the type's id in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Boolean = 4,
    Int = 10,
    Long = 11,
    String = 20,
    Class,
    Thread,
    ClassLoader,
    FrameKind,
    ThreadState,
    StackTrace,
    StackFrame,
    Method,
    Package,
    Symbol,
    Source,
    Process,
    Code,
    State,
    Request,
    Attributes,
    Label = 40,
    Category,
    Content,
    Timestamp,
    Timespan,
    DataAmount,
    // No event may have the id 76, which some tools take for the L of the next chunk's "FLR".
    ExecutionSample = 80,
    WallClockSample,
    Allocation,
    MonitorEnter,
    ThreadPark,
    GcPause,
    Pause,
    Throttle,
    Note,
    Program,
    LiveObject,
    Malloc,
    ActiveSetting,
    Loss,
    Service,
    Application,
    Pod,
    Response,
    Reply,
    SocketRead,
    SocketWrite,
    FileRead,
    FileWrite,
    FileForce,
    Sampling,
}

pub const SOURCE: &str = "jprof.types.Source";
pub const PROCESS: &str = "jprof.types.Process";
pub const CODE: &str = "jprof.types.Code";
pub const SAMPLING: &str = "jprof.Sampling";
pub const PAUSE: &str = "jprof.Pause";
pub const THROTTLE: &str = "jprof.Throttle";
pub const NOTE: &str = "jprof.Note";
pub const PROGRAM: &str = "jprof.Program";
pub const LOSS: &str = "jprof.Loss";
pub const SERVICE: &str = "jprof.Service";
pub const POD: &str = "jprof.Pod";
pub const APPLICATION: &str = "jprof.Application";
pub const RESPONSE: &str = "jprof.Response";
pub const REPLY: &str = "jprof.Reply";
pub const ACTIVE_SETTING: &str = "jdk.ActiveSetting";
pub const EXECUTION: &str = "jdk.ExecutionSample";
pub const CPU_TIME_SAMPLE: &str = "jdk.CPUTimeSample";
pub const ALLOCATION_SAMPLE: &str = "jdk.ObjectAllocationSample";
pub const MALLOC: &str = "profiler.Malloc";
pub const FREE: &str = "profiler.Free";
pub const MONITOR_ENTER: &str = "jdk.JavaMonitorEnter";
pub const THREAD_PARK: &str = "jdk.ThreadPark";
/// The fields of `jprof.Sampling` that count samples. The first five are for the outcomes of a
/// walk.
pub const QUALITY_FIELDS: [&str; 11] = [
    "whole",
    "truncated",
    "unreadableStack",
    "unknownCode",
    "badFrame",
    "stale",
    "approximate",
    "guessed",
    "thinned",
    "missedContexts",
    "untracked",
];
/// The fields of a request that hold the logging context. They are not an array, because jfrconv
/// cannot skip an array in a pool.
pub const CONTEXT_FIELDS: [[&str; 2]; MAX_CONTEXT_KEYS] =
    [["key1", "value1"], ["key2", "value2"], ["key3", "value3"], ["key4", "value4"]];
/// The fields of a set of attributes. They are not an array, because jfrconv cannot skip an array
/// in a pool.
pub const ATTRIBUTE_FIELDS: [[&str; 2]; MAX_ATTRIBUTES] = [
    ["key1", "value1"],
    ["key2", "value2"],
    ["key3", "value3"],
    ["key4", "value4"],
    ["key5", "value5"],
    ["key6", "value6"],
    ["key7", "value7"],
    ["key8", "value8"],
];
/// The key of a frame type is its index here, which jfrconv relies on.
pub const FRAME_TYPES: [&str; 7] =
    ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel", "C1 compiled"];
/// jfrconv takes a sample in the first state for CPU time, and one in the others for wall-clock
/// time.
pub const THREAD_STATES: [&str; 3] = ["STATE_DEFAULT", "STATE_RUNNABLE", "STATE_SLEEPING"];

pub fn own_type_id(event: Event) -> u64 {
    Type::Sampling as u64 + 1 + event.number() as u64
}

#[derive(Clone, Copy)]
enum Field {
    Plain(Type),
    Pooled(Type),
    Array(Type),
    /// A long, with the annotation that says what it is.
    Measured(Type, &'static str),
}

use Field::{Array, Measured, Plain, Pooled};

type Fields<'a> = &'a [(&'static str, Field)];

const TEXT: Field = Plain(Type::String);
const INT: Field = Plain(Type::Int);
const LONG: Field = Plain(Type::Long);
const SYMBOL: Field = Pooled(Type::Symbol);
const BYTES: Field = Measured(Type::DataAmount, "BYTES");
const NANOS: Field = Measured(Type::Timespan, "NANOSECONDS");
const TICKS: Field = Measured(Type::Timespan, "TICKS");
const START: (&str, Field) = ("startTime", Measured(Type::Timestamp, "TICKS"));
const DURATION: (&str, Field) = ("duration", TICKS);
const THREAD: (&str, Field) = ("eventThread", Pooled(Type::Thread));
const SAMPLED_THREAD: (&str, Field) = ("sampledThread", Pooled(Type::Thread));
const STACK: (&str, Field) = ("stackTrace", Pooled(Type::StackTrace));
const STATE: (&str, Field) = ("state", Pooled(Type::ThreadState));
const REQUEST: (&str, Field) = ("request", Pooled(Type::Request));
const OBJECT_CLASS: (&str, Field) = ("objectClass", Pooled(Type::Class));

const VALUES: [(Type, &str, Fields<'static>); 18] = [
    (Type::Boolean, "boolean", &[]),
    (Type::Int, "int", &[]),
    (Type::Long, "long", &[]),
    (Type::String, "java.lang.String", &[]),
    (
        Type::Class,
        "java.lang.Class",
        &[
            ("classLoader", Pooled(Type::ClassLoader)),
            ("name", SYMBOL),
            ("package", Pooled(Type::Package)),
            ("modifiers", INT),
        ],
    ),
    (
        Type::Thread,
        "java.lang.Thread",
        &[("osName", TEXT), ("osThreadId", LONG), ("javaName", TEXT), ("javaThreadId", LONG)],
    ),
    (
        Type::ClassLoader,
        "jdk.types.ClassLoader",
        &[("type", Pooled(Type::Class)), ("name", SYMBOL)],
    ),
    (Type::FrameKind, "jdk.types.FrameType", &[("description", TEXT)]),
    (Type::ThreadState, "jdk.types.ThreadState", &[("name", TEXT)]),
    (
        Type::StackTrace,
        "jdk.types.StackTrace",
        &[("truncated", Plain(Type::Boolean)), ("frames", Array(Type::StackFrame))],
    ),
    (
        Type::StackFrame,
        "jdk.types.StackFrame",
        &[
            ("method", Pooled(Type::Method)),
            ("lineNumber", INT),
            ("bytecodeIndex", INT),
            ("type", Pooled(Type::FrameKind)),
        ],
    ),
    (
        Type::Method,
        "jdk.types.Method",
        &[
            ("type", Pooled(Type::Class)),
            ("name", SYMBOL),
            ("descriptor", SYMBOL),
            ("modifiers", INT),
            ("hidden", Plain(Type::Boolean)),
        ],
    ),
    (Type::Package, "jdk.types.Package", &[("name", SYMBOL)]),
    (Type::Symbol, "jdk.types.Symbol", &[("string", TEXT)]),
    (Type::Source, SOURCE, &[("file", TEXT), ("buildId", TEXT)]),
    (Type::Process, PROCESS, &[("pid", LONG)]),
    (Type::Code, CODE, &[("address", LONG)]),
    (Type::State, "jprof.types.State", &[("name", TEXT)]),
];
/// JFR calls these types simple: tools show such a value as its only field.
const SIMPLE: [Type; 4] = [Type::State, Type::FrameKind, Type::ThreadState, Type::Symbol];

/// The annotation types. The flag marks a content type, which says what a value measures.
const ANNOTATIONS: [(Type, &str, Fields<'static>, bool); 6] = [
    (Type::Label, "jdk.jfr.Label", &[("value", TEXT)], false),
    (Type::Category, "jdk.jfr.Category", &[("value", Array(Type::String))], false),
    (Type::Content, "jdk.jfr.ContentType", &[], false),
    (Type::Timestamp, "jdk.jfr.Timestamp", &[("value", TEXT)], true),
    (Type::Timespan, "jdk.jfr.Timespan", &[("value", TEXT)], true),
    (Type::DataAmount, "jdk.jfr.DataAmount", &[("value", TEXT)], true),
];

/// The event types that a chunk declares only if it uses them.
const OPTIONAL_EVENTS: [(Type, &str, &str, Fields<'static>); 22] = [
    (
        Type::SocketRead,
        "jdk.SocketRead",
        "Socket Read",
        &[
            START,
            DURATION,
            THREAD,
            STACK,
            ("host", TEXT),
            ("address", TEXT),
            ("port", INT),
            ("timeout", Measured(Type::Timespan, "MILLISECONDS")),
            ("bytesRead", BYTES),
            ("endOfStream", Plain(Type::Boolean)),
        ],
    ),
    (
        Type::SocketWrite,
        "jdk.SocketWrite",
        "Socket Write",
        &[
            START,
            DURATION,
            THREAD,
            STACK,
            ("host", TEXT),
            ("address", TEXT),
            ("port", INT),
            ("bytesWritten", BYTES),
        ],
    ),
    (
        Type::FileRead,
        "jdk.FileRead",
        "File Read",
        &[
            START,
            DURATION,
            THREAD,
            STACK,
            ("path", TEXT),
            ("bytesRead", BYTES),
            ("endOfFile", Plain(Type::Boolean)),
        ],
    ),
    (
        Type::FileWrite,
        "jdk.FileWrite",
        "File Write",
        &[START, DURATION, THREAD, STACK, ("path", TEXT), ("bytesWritten", BYTES)],
    ),
    (
        Type::FileForce,
        "jdk.FileForce",
        "File Force",
        &[START, DURATION, THREAD, STACK, ("path", TEXT), ("metaData", Plain(Type::Boolean))],
    ),
    (
        Type::ActiveSetting,
        ACTIVE_SETTING,
        "Recording Setting",
        &[START, ("id", LONG), ("name", TEXT), ("value", TEXT)],
    ),
    (
        Type::ExecutionSample,
        EXECUTION,
        "Method Profiling Sample",
        &[START, SAMPLED_THREAD, STACK, STATE],
    ),
    (
        Type::WallClockSample,
        "profiler.WallClockSample",
        "Wall Clock Sample",
        &[START, SAMPLED_THREAD, STACK, STATE, ("samples", INT), ("timeSpan", TICKS)],
    ),
    (
        Type::Allocation,
        "jdk.ObjectAllocationInNewTLAB",
        "Allocation in new TLAB",
        &[START, THREAD, STACK, OBJECT_CLASS, ("allocationSize", BYTES), ("tlabSize", BYTES)],
    ),
    (
        Type::LiveObject,
        "profiler.LiveObject",
        "Live Object",
        &[
            START,
            THREAD,
            STACK,
            OBJECT_CLASS,
            ("allocationSize", BYTES),
            ("allocationTime", Measured(Type::Timestamp, "TICKS")),
        ],
    ),
    (Type::Malloc, MALLOC, "malloc", &[START, THREAD, STACK, ("address", LONG), ("size", BYTES)]),
    (
        Type::MonitorEnter,
        MONITOR_ENTER,
        "Java Monitor Blocked",
        &[
            START,
            DURATION,
            THREAD,
            STACK,
            ("monitorClass", Pooled(Type::Class)),
            ("previousOwner", Pooled(Type::Thread)),
            ("address", LONG),
        ],
    ),
    (
        Type::ThreadPark,
        THREAD_PARK,
        "Java Thread Park",
        &[
            START,
            DURATION,
            THREAD,
            STACK,
            ("parkedClass", Pooled(Type::Class)),
            ("timeout", NANOS),
            ("until", LONG),
            ("address", LONG),
        ],
    ),
    (
        Type::GcPause,
        "jdk.GCPhasePause",
        "GC Phase Pause",
        &[START, DURATION, THREAD, ("gcId", INT), ("name", TEXT)],
    ),
    (
        Type::Pause,
        PAUSE,
        "jprof pause",
        &[
            START,
            DURATION,
            ("pid", LONG),
            ("timeToSafepoint", NANOS),
            ("count", LONG),
            ("operation", TEXT),
            ("collector", TEXT),
            ("cause", TEXT),
        ],
    ),
    (
        Type::Throttle,
        THROTTLE,
        "jprof throttling",
        &[
            START,
            DURATION,
            ("pid", LONG),
            ("quota", NANOS),
            ("period", NANOS),
            ("inherited", Plain(Type::Boolean)),
            ("cgroup", TEXT),
        ],
    ),
    (Type::Note, NOTE, "jprof note", &[START, ("text", TEXT)]),
    (Type::Program, PROGRAM, "jprof program", &[START, ("pid", LONG), ("name", TEXT)]),
    (
        Type::Loss,
        LOSS,
        "jprof loss",
        &[START, DURATION, ("count", LONG), ("kind", TEXT), ("event", TEXT)],
    ),
    (Type::Service, SERVICE, "jprof service", &[START, ("pid", LONG), ("name", TEXT)]),
    (
        Type::Application,
        APPLICATION,
        "jprof application",
        &[START, ("prefix", TEXT), ("basis", TEXT)],
    ),
    (Type::Pod, POD, "jprof pod", &[START, ("pid", LONG), ("name", TEXT)]),
];

struct Node {
    name: &'static str,
    attributes: Vec<(&'static str, String)>,
    children: Vec<Node>,
}

impl Node {
    fn new(name: &'static str, attributes: &[(&'static str, &str)], children: Vec<Node>) -> Self {
        Self {
            name,
            attributes: attributes.iter().map(|(key, value)| (*key, (*value).into())).collect(),
            children,
        }
    }

    fn annotation(kind: Type, attributes: &[(&'static str, &str)]) -> Self {
        Self::new(
            "annotation",
            &[&[("class", &*(kind as u64).to_string())], attributes].concat(),
            Vec::new(),
        )
    }

    fn class(id: u64, name: &str, more: &[(&'static str, &str)], fields: Fields<'_>) -> Self {
        let field = |(name, field): &(&str, Field)| {
            let (kind, attributes, annotation): (_, &[_], _) = match *field {
                Plain(kind) => (kind, &[], None),
                Pooled(kind) => (kind, &[("constantPool", "true")], None),
                Array(kind) => (kind, &[("dimension", "1")], None),
                Measured(meaning, unit) => {
                    (Type::Long, &[], Some(Self::annotation(meaning, &[("value", unit)])))
                }
            };
            let kind = (kind as u64).to_string();
            Self::new(
                "field",
                &[&[("name", *name), ("class", &kind)], attributes].concat(),
                Vec::from_iter(annotation),
            )
        };
        Self::new(
            "class",
            &[&[("name", name), ("id", &id.to_string())], more].concat(),
            fields.iter().map(field).collect(),
        )
    }

    fn event(id: u64, name: &str, label: &str, fields: Fields<'_>) -> Self {
        let mut class = Self::class(id, name, &[("superType", "jdk.jfr.Event")], fields);
        class.children.push(Self::annotation(Type::Label, &[("value", label)]));
        class.children.push(Self::annotation(Type::Category, &[("value-0", "jprof")]));
        class
    }

    fn encode<'a>(&'a self, strings: &mut IndexSet<&'a str, RandomState>, into: &mut Encoder) {
        into.numbers(
            &[strings.insert_full(self.name).0, self.attributes.len()].map(|it| it as u64),
        );
        for (key, value) in &self.attributes {
            into.numbers(&[*key, value].map(|text| strings.insert_full(text).0 as u64));
        }
        into.number(self.children.len() as u64);
        self.children.iter().for_each(|child| child.encode(strings, into));
    }
}

fn request_type() -> Node {
    let span = [
        ("traceId", TEXT),
        ("spanId", TEXT),
        ("spanName", SYMBOL),
        ("spanStartEpochNanos", LONG),
        ("spanEndEpochNanos", LONG),
    ];
    let context = CONTEXT_FIELDS.into_iter().flatten().map(|name| (name, SYMBOL));
    let call = [("route", SYMBOL), ("call", LONG)];
    Node::class(
        Type::Request as u64,
        "jprof.types.Request",
        &[],
        &Vec::from_iter(span.into_iter().chain(context).chain(call)),
    )
}

/// Declares the type of a slow response. It has a field for the request only if requests are `used`.
fn response_event(used: &[Type]) -> Node {
    let mut fields = vec![
        START,
        DURATION,
        THREAD,
        ("timeInQueue", TICKS),
        ("first", Plain(Type::Boolean)),
        ("clientPort", INT),
    ];
    fields.extend(used.contains(&Type::Request).then_some(REQUEST));
    Node::event(Type::Response as u64, RESPONSE, "jprof slow response", &fields)
}

/// Declares the type of another server's reply, likewise.
fn reply_event(used: &[Type]) -> Node {
    let mut fields = vec![
        START,
        DURATION,
        THREAD,
        ("timeToArrival", TICKS),
        ("localPort", INT),
        ("count", INT),
        ("peer", TEXT),
    ];
    fields.extend(used.contains(&Type::Request).then_some(REQUEST));
    Node::event(Type::Reply as u64, REPLY, "jprof reply", &fields)
}

fn attributes_type() -> Node {
    let fields = ATTRIBUTE_FIELDS.into_iter().flatten().map(|name| (name, SYMBOL));
    Node::class(Type::Attributes as u64, "jprof.types.Attributes", &[], &Vec::from_iter(fields))
}

/// Declares an event's own type. It has fields for requests and attributes only if those are `used`.
fn own_event(event: Event, used: &[Type]) -> Node {
    let weight = match event.unit {
        Unit::Bytes => BYTES,
        Unit::Count => LONG,
        Unit::CpuTime | Unit::ThreadTime => NANOS,
    };
    let mut fields = vec![START, DURATION, THREAD, STACK, ("count", LONG), ("weight", weight)];
    fields.extend(event.has_class_leaf.then_some(OBJECT_CLASS));
    fields.extend(event.has_states().then_some(("state", Pooled(Type::State))));
    if event.is_of_locks() {
        fields.extend([("peerThread", THREAD.1), ("peerStackTrace", STACK.1)]);
    }
    if used.contains(&Type::Request) {
        fields.push(REQUEST);
        fields.extend(event.is_of_locks().then_some(("holderRequest", Pooled(Type::Request))));
    }
    if used.contains(&Type::Attributes) {
        fields.push(("attributes", Pooled(Type::Attributes)));
    }
    Node::event(own_type_id(event), event.jfr.own, &format!("jprof {} sample", event.name), &fields)
}

/// Writes the metadata event. Of the optional types, it declares those that are `used`, and the own
/// type of each event in `own`.
pub fn write_metadata(into: &mut Encoder, ticks: u64, used: &[Type], own: &[Event]) {
    let mut classes = Vec::new();
    for (kind, name, fields) in VALUES {
        let simple: &[_] = if SIMPLE.contains(&kind) { &[("simpleType", "true")] } else { &[] };
        classes.push(Node::class(kind as u64, name, simple, fields));
    }
    for (kind, name, fields, is_content) in ANNOTATIONS {
        let mut class = Node::class(
            kind as u64,
            name,
            &[("superType", "java.lang.annotation.Annotation")],
            fields,
        );
        class.children.extend(is_content.then(|| Node::annotation(Type::Content, &[])));
        classes.push(class);
    }
    classes.extend(used.contains(&Type::Request).then(request_type));
    classes.extend(used.contains(&Type::Attributes).then(attributes_type));
    classes.extend(used.contains(&Type::Response).then(|| response_event(used)));
    classes.extend(used.contains(&Type::Reply).then(|| reply_event(used)));
    let events = OPTIONAL_EVENTS.into_iter().filter(|(kind, ..)| used.contains(kind));
    classes.extend(
        events.map(|(kind, name, label, fields)| Node::event(kind as u64, name, label, fields)),
    );
    let sampling = [START, ("event", TEXT), ("period", NANOS), ("timed", Plain(Type::Boolean))];
    let sampling = [&sampling[..], &QUALITY_FIELDS.map(|name| (name, LONG))].concat();
    classes.push(Node::event(Type::Sampling as u64, SAMPLING, "jprof sampling", &sampling));
    classes.extend(own.iter().map(|event| own_event(*event, used)));
    let region = Node::new("region", &[("locale", "en_US"), ("gmtOffset", "0")], Vec::new());
    let root = Node::new("root", &[], vec![Node::new("metadata", &[], classes), region]);

    let mut strings = IndexSet::default();
    let mut tree = Encoder::default();
    root.encode(&mut strings, &mut tree);
    // The id is a hash of the metadata, because the JDK keeps the previous chunk's types if the id
    // is the same.
    let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((&tree, Vec::from_iter(&strings)))
        >> 33;
    into.event(METADATA_EVENT, |fields| {
        fields.numbers(&[ticks, 0, id, strings.len() as u64]);
        strings.iter().fold(fields, |fields, text| fields.text(text)).append(&tree.0);
    });
}
