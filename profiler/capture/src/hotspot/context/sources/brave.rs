//! Reads a thread's trace from Brave, which Micrometer Tracing and Spring Cloud Sleuth can also use.
//!
//! A thread-local holds the current span's `TraceContext`. That never changes, and has the ids of the
//! trace and of the local root, whether the trace is sampled or not. It has no name and no time.

use jprof_model::text::short_name;

use crate::hotspot::context::{
    jdk::ThreadLocal,
    output::slot,
    recipe::{Label, Register::Store, Writer},
    source::{Finding, Source, Subject},
    view::{Collecting, HeapView},
};

const TRACING: &str = "brave/Tracing";
/// This is the superclass of [`CONTEXT`].
const FLAGS: &str = "brave/propagation/SamplingFlags";
const CONTEXT: &str = "brave/propagation/TraceContext";
const DEFAULT_STORE: &str = "brave/propagation/ThreadLocalCurrentTraceContext";
/// This store checks that scopes are closed, and leaves the rest to a default store.
const STRICT_STORE: &str = "brave/propagation/StrictCurrentTraceContext";
const FLAG_SAMPLED: u32 = 1 << 1;

pub struct Brave;

impl Source for Brave {
    fn subject(&self) -> Subject {
        Subject::Spans
    }

    fn library(&self) -> &'static str {
        "Brave"
    }

    fn gives(&self) -> &'static str {
        "trace and span ids"
    }

    fn needs_class(&self, name: &str) -> bool {
        name == TRACING || name == FLAGS
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        let Some(tracing) = jvm.class(TRACING) else { return Ok(Finding::Absent) };
        let unknown_release = Finding::unknown_release(self.library());
        if jvm.offset(tracing, "CURRENT").is_none() {
            return Ok(unknown_release);
        }
        let read_store = |heap: &HeapView<'_>| {
            let current = heap.reference(heap.static_reference(tracing, "CURRENT")?, "value")?;
            Some(local_of(heap, current))
        };
        let local = match jvm.read_heap(read_store)? {
            None => return Ok(Finding::NotReady),
            Some(None) => return Ok(unknown_release),
            Some(Some(Ok(local))) => local,
            Some(Some(Err(store))) => {
                let store = short_name(&store.replace('/', "."));
                return Ok(Finding::Unreadable(format!(
                    "it keeps them in {store}, which jprof does not know; use Brave's ThreadLocalCurrentTraceContext, or name a logging key with --context"
                )));
            }
        };
        let Some(context) = jvm.class(FLAGS).and_then(|it| jvm.subclass(it, CONTEXT)) else {
            return Ok(Finding::NotReady);
        };
        if !writer.memoized(|writer, end| put_ids(writer, local, context, end)) {
            return Ok(unknown_release);
        }
        let doubt = (jvm.classes(TRACING).len() > 1).then(|| {
            "it has loaded Brave several times, and only the newest copy is read; load it once, for all applications".into()
        });
        Ok(Finding::Readable { source: self.library(), doubt })
    }
}

/// Returns the thread-local in which a `Tracing` keeps its contexts, or else the name of its store.
/// The result is `None` if a field is missing.
fn local_of(heap: &HeapView<'_>, tracing: u64) -> Option<Result<ThreadLocal, String>> {
    let mut store = heap.reference(tracing, "currentTraceContext")?;
    if heap.is_kind_of(store, STRICT_STORE) {
        store = heap.reference(store, "delegate")?;
    }
    match heap.is_kind_of(store, DEFAULT_STORE) {
        true => ThreadLocal::read(heap, heap.reference(store, "local")?).map(Ok),
        false => heap.class_name_of(store).map(Err),
    }
}

fn put_ids(writer: &mut Writer<'_>, local: ThreadLocal, context: u64, end: Label) -> Option<()> {
    let (unknown, has_root) = (writer.label(), writer.label());
    writer.load_thread_local(local, end)?;
    writer.check_class(Store, context, unknown);
    writer.put_long(Store, (context, "traceIdHigh"), slot::TRACE_ID_HIGH)?;
    writer.put_long(Store, (context, "traceId"), slot::TRACE_ID_LOW)?;
    if writer.wants_parent {
        writer.all_or_nothing(|writer, end| put_parent(writer, context, end));
    }
    // A context that the application has built itself, and not got from a tracer, has no root.
    writer.check_value(Store, (context, "localRootId"), 8, 0, has_root)?;
    writer.put_long(Store, (context, "spanId"), slot::SPAN_ID_NUMBER)?;
    writer.jump(end);
    writer.place(has_root);
    writer.put_long(Store, (context, "localRootId"), slot::SPAN_ID_NUMBER)?;
    writer.jump(end);
    writer.place(unknown);
    writer.miss(end);
    Some(())
}

fn put_parent(writer: &mut Writer<'_>, context: u64, end: Label) -> Option<()> {
    writer.put_long(Store, (context, "spanId"), slot::CURRENT_SPAN)?;
    // Brave does not use the lowest bit of its flags, so there they say that the trace is not sampled.
    writer.check_flags_clear(Store, (context, "flags"), FLAG_SAMPLED, end)?;
    writer.put_number(Store, (context, "flags"), 1, slot::TRACE_FLAGS)
}
