//! Reads a thread's logging context (MDC) from Logback and Log4j 2. Only the keys that the user has
//! named are read.

use jprof_model::text::short_name;

use crate::hotspot::context::{
    jdk::{ThreadLocal, WRAPPED_MAPS},
    maps::MapKind,
    output::slot,
    recipe::{
        Label,
        Register::{self, A as Array, B as Values, Store, Text},
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, HeapView},
};

/// A library that has a store in a static field. The store has a thread-local, which holds a map.
pub struct LoggingLibrary {
    name: &'static str,
    /// The class that has the static field.
    class: &'static str,
    /// The names that the static field has had in the library's releases.
    store_fields: &'static [&'static str],
    /// The names that the store's thread-local has had in the library's releases.
    local_fields: &'static [&'static str],
}

pub const LOGBACK: LoggingLibrary = LoggingLibrary {
    name: "Logback",
    class: "org/slf4j/MDC",
    store_fields: &["MDC_ADAPTER", "mdcAdapter"],
    local_fields: &["readWriteThreadLocalMap", "copyOnThreadLocal"],
};

pub const LOG4J: LoggingLibrary = LoggingLibrary {
    name: "Log4j",
    class: "org/apache/logging/log4j/ThreadContext",
    store_fields: &["contextMap"],
    local_fields: &[ARRAY_LOCAL, "localMap"],
};

/// The package of the stores by which either library passes its calls on to the other.
const BRIDGES: &str = "org/apache/logging/slf4j/";
/// From Log4j 2.24, this thread-local holds an array: a count, then keys and values in turn.
const ARRAY_LOCAL: &str = "localState";
const SORTED_MAP: &str = "org/apache/logging/log4j/util/SortedArrayStringMap";

impl Source for LoggingLibrary {
    fn subject(&self) -> Subject {
        Subject::LoggingContext
    }

    fn library(&self) -> &'static str {
        self.name
    }

    fn gives(&self) -> &'static str {
        "the values of the keys that --context names"
    }

    fn needs_class(&self, name: &str) -> bool {
        name == self.class || name == SORTED_MAP
    }

    fn write(&self, writer: &mut Writer<'_>, keys: &[String]) -> Result<Finding, Collecting> {
        let Some(class) = writer.jvm.class(self.class) else { return Ok(Finding::Absent) };
        let read_store = |heap: &HeapView<'_>| {
            let store = self.store_fields.iter().find_map(|it| heap.static_reference(class, it))?;
            let local = |field: &&'static str| {
                Some((*field, ThreadLocal::read(heap, heap.reference(store, field)?)?))
            };
            Some((heap.class_name_of(store)?, self.local_fields.iter().find_map(local)))
        };
        let (field, local) = match writer.jvm.read_heap(read_store)? {
            None => return Ok(Finding::NotReady),
            Some((_, Some(found))) => found,
            Some((store, None)) if store.starts_with(BRIDGES) => return Ok(Finding::Absent),
            Some((store, None)) => {
                let store = short_name(&store.replace('/', "."));
                return Ok(Finding::Unreadable(format!(
                    "it keeps it in {store}, which jprof does not know; use Logback or Log4j 2, with its usual store"
                )));
            }
        };
        let is_written = writer.all_or_nothing(|writer, end| {
            writer.load_thread_local(local, end)?;
            match field {
                ARRAY_LOCAL => search_arrays(writer, keys, [Store, Store], [1, 2], 2),
                _ => search_map(writer, keys, end),
            }
        });
        Ok(match is_written {
            true => Finding::Readable { source: self.name, doubt: None },
            false => Finding::unknown_release(self.name),
        })
    }
}

/// Outputs the values of `keys` in the map in `Store`, whichever known class the map has.
fn search_map(writer: &mut Writer<'_>, keys: &[String], end: Label) -> Option<()> {
    let jvm = writer.jvm;
    for wrapper in WRAPPED_MAPS.into_iter().filter_map(|it| jvm.class(it)) {
        let unwrapped = writer.label();
        writer.check_class(Store, wrapper, unwrapped);
        writer.load_field([Store, Store], (wrapper, "m"), end)?;
        writer.place(unwrapped);
    }
    let other = writer.label();
    writer.check_map(Store, MapKind::Hash, other)?;
    for (key, slot) in keys.iter().zip(slot::FIRST_KEY..) {
        let next = writer.label();
        writer.load_map_value(MapKind::Hash, [Store, Text], key, next)?;
        writer.check_string(Text, next)?;
        writer.put_text(Text, slot, next)?;
        writer.place(next);
    }
    writer.jump(end);
    writer.place(other);
    if let Some(sorted) = jvm.class(SORTED_MAP) {
        let other = writer.label();
        writer.check_class(Store, sorted, other);
        writer.load_field([Store, Array], (sorted, "keys"), end)?;
        writer.load_field([Store, Values], (sorted, "values"), end)?;
        search_arrays(writer, keys, [Array, Values], [0, 0], 1)?;
        writer.jump(end);
        writer.place(other);
    }
    writer.miss(end);
    Some(())
}

/// Outputs the values of `keys` by a linear search. `arrays` hold the keys and the values, and can
/// be the same array. The first key and value are at the indices `firsts`, and each further pair is
/// `stride` elements later.
fn search_arrays(
    writer: &mut Writer<'_>,
    keys: &[String],
    arrays: [Register; 2],
    firsts: [u16; 2],
    stride: u64,
) -> Option<()> {
    for (key, slot) in keys.iter().zip(slot::FIRST_KEY..) {
        writer.rewind(arrays[0]);
        let (search, next, end) = (writer.here(), writer.label(), writer.label());
        writer.load_element([arrays[0], Text], firsts[0], end);
        writer.check_string(Text, next)?;
        writer.check_text(key, next)?;
        writer.load_element([arrays[1], Text], firsts[1], end);
        writer.check_string(Text, end)?;
        writer.put_text(Text, slot, end)?;
        writer.jump(end);
        writer.place(next);
        writer.advance(arrays[0], stride, search);
        writer.place(end);
    }
    Some(())
}
