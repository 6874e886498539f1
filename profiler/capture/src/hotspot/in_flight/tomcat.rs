//! Lists the requests in flight in Tomcat.
//!
//! Each connector has an acceptor thread, which leads to the list that Tomcat keeps of its
//! processors for its own statistics. A processor has one request object, which it uses again and
//! again. It keeps an asynchronous request until that is complete.

use super::{
    server::{Description, Listed, Ports, Server, Start},
    servlet,
};
use crate::hotspot::decode_string;
use crate::hotspot::heap::Heap;

const ACCEPTOR: &str = "org/apache/tomcat/util/net/Acceptor";
/// The index of the servlet container's request among the notes of the connector's request.
const CONTAINER_NOTE: u32 = 1;
/// Among all servlets, only Spring's dispatcher and its subclasses have this field.
const SPRING_DISPATCHER_FIELD: &str = "handlerMappings";
/// The values of `MessageBytes.type`.
const HOLDS_STRING: i32 = 1;
const HOLDS_BYTES: i32 = 2;
const HOLDS_CHARS: i32 = 3;
/// Only this much of a path is read, from its end, where the extension is.
const MAX_CHUNK_UNITS: u32 = 128;

pub struct Tomcat;

impl Server for Tomcat {
    fn name(&self) -> &'static str {
        "Tomcat"
    }

    fn marker_classes(&self) -> &'static [&'static str] {
        &[ACCEPTOR]
    }

    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64> {
        heap.is(task, ACCEPTOR).then_some(task)
    }

    fn list(&self, heap: &Heap<'_>, acceptor: u64) -> Option<Vec<Listed>> {
        let handler = heap.follow(acceptor, &["endpoint", "handler"])?;
        let processors = heap.follow(handler, &["global", "processors"])?;
        // An idle server has all its processors on a stack, whose index is that of the top.
        let unused = heap.get(handler, "recycledProcessors").and_then(|it| heap.value(it, "index"));
        if unused.and_then(|top: i32| top.checked_add(1)) == Some(heap.value(processors, "size")?) {
            return Some(Vec::new());
        }
        let listed = |holder| Some(Listed { request: heap.get(holder, "req")?, holder });
        let all = Vec::from_iter(heap.list(processors)?.into_iter().filter_map(listed));
        let has_start = |it: &Listed| {
            ["startTimeNanos", "startTime"].iter().any(|field| heap.has_field(it.request, field))
        };
        all.first().is_none_or(has_start).then_some(all)
    }

    fn start(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Start> {
        // Between two requests the time is -1.
        match heap.value::<i64>(request, "startTimeNanos") {
            Some(time) => (time > 0).then_some(Start::NanoTime(time)),
            // Tomcat 9 has only milliseconds.
            None => {
                let millis = u64::try_from(heap.value::<i64>(request, "startTime")?).ok()?;
                Some(Start::Wall(millis.checked_mul(1_000_000)?))
            }
        }
    }

    fn ports(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Ports> {
        Ports::of_channel(heap, heap.follow(request, &["hook", "socketWrapper", "socket", "sc"])?)
    }

    fn thread(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<i64> {
        // Once a request is asynchronous, threads take it up and leave it between two polls.
        let machine = heap.follow(request, &["hook", "asyncStateMachine"])?;
        let is_synchronous = heap.value::<i64>(machine, "lastAsyncStart")? == 0;
        heap.value(request, "threadId").filter(|id| is_synchronous && *id != 0)
    }

    fn describe(&self, heap: &Heap<'_>, Listed { request, holder }: Listed) -> Description {
        let container = heap.get(request, "notes").and_then(|it| heap.element(it, CONTAINER_NOTE));
        Description {
            method: message(heap, request, "methodMB"),
            pattern: container.and_then(|it| pattern(heap, it)),
            identity: identity(heap, request),
            span: None,
            thread_name: heap.text_of(holder, "workerThreadName"),
        }
    }
}

/// Returns the same bytes as the recipe's steps for Tomcat put out, so that a call has one number
/// however it is seen.
fn identity(heap: &Heap<'_>, request: u64) -> Option<Vec<u8>> {
    let long = |field| heap.value::<[u8; 8]>(request, field);
    let start = long("startTimeNanos").or_else(|| long("startTime"))?;
    if let Some(id) = heap.text_of(request, "requestId") {
        return Some([&start[..], id.as_bytes()].concat());
    }
    let count: u32 = heap.value(heap.get(request, "reqProcessorMX")?, "requestCount")?;
    Some([start, long("threadId")?, u64::from(count).to_le_bytes()].concat())
}

/// Returns Spring's pattern for a request that Spring's dispatcher serves, and otherwise that of the
/// servlet's mapping. `request` is the servlet container's.
fn pattern(heap: &Heap<'_>, request: u64) -> Option<String> {
    let mapping = heap.get(request, "mappingData")?;
    let wrapper = heap.get(mapping, "wrapper")?;
    if heap.has_field(heap.get(wrapper, "instance")?, SPRING_DISPATCHER_FIELD) {
        return servlet::spring_pattern(heap, heap.get(request, "attributes")?);
    }
    let servlet_path = || message(heap, mapping, "wrapperPath");
    let pattern = match &*heap.text_of(heap.get(mapping, "matchType")?, "name")? {
        "CONTEXT_ROOT" | "DEFAULT" => return Some("/".into()),
        "EXACT" => servlet_path()?,
        "PATH" => servlet_path()? + "/*",
        "EXTENSION" => format!("*.{}", servlet_path()?.rsplit_once('.')?.1),
        _ => return None,
    };
    // For a JSP or a welcome file, Tomcat puts the client's own path in the place of the servlet's.
    // So only a pattern that the servlet has registered may leave the JVM.
    let mut registered = heap.list(heap.get(wrapper, "mappings")?)?.into_iter();
    registered.any(|it| heap.text(it).as_ref() == Some(&pattern)).then_some(pattern)
}

/// Reads a field that holds a `MessageBytes`, which is a string or a part of some buffer.
fn message(heap: &Heap<'_>, object: u64, field: &'static str) -> Option<String> {
    let message = heap.get(object, field)?;
    let (chunk, unit_bytes) = match heap.value(message, "type")? {
        HOLDS_STRING => return heap.text_of(message, "strValue"),
        HOLDS_BYTES => (heap.get(message, "byteC")?, 1),
        HOLDS_CHARS => (heap.get(message, "charC")?, 2),
        _ => return None,
    };
    let end: u32 = heap.value(chunk, "end")?;
    let units = end.checked_sub(heap.value(chunk, "start")?)?.min(MAX_CHUNK_UNITS);
    let start = (end - units).checked_mul(unit_bytes)?;
    let bytes = heap.bytes(heap.get(chunk, "buff")?, start, units * unit_bytes)?;
    Some(decode_string(&bytes, unit_bytes == 2))
}
