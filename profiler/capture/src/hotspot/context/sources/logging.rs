//! Reads a thread's logging context (MDC) from Logback and Log4j 2. Only the keys that the user has
//! named are read.

use jprof_model::text::short_name;

use crate::hotspot::context::{
    jdk::{ABSTRACT_MAP, HASH_NODE, ThreadLocal, WRAPPED_MAPS},
    output::slot,
    recipe::{
        Label,
        Register::{self, Array, Item, Store, Text, Values},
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
    let map = jvm.subclass(jvm.class(ABSTRACT_MAP)?, "java/util/HashMap")?;
    let other = writer.label();
    writer.check_class(Store, map, other);
    writer.load_field([Store, Array], (map, "table"), end)?;
    for (key, slot) in keys.iter().zip(slot::FIRST_KEY..) {
        search_hash_table(writer, key, slot)?;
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

/// Outputs the value of `key` in the `HashMap` whose table is in `Array`.
fn search_hash_table(writer: &mut Writer<'_>, key: &str, slot: u8) -> Option<()> {
    let node = writer.jvm.class(HASH_NODE)?;
    // The JDK picks the bucket by `String.hashCode`, with its high half folded into its low half.
    let hash =
        key.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let (next, end) = (writer.label(), writer.label());
    writer.seek(Array, hash ^ hash >> 16);
    writer.load_element([Array, Item], 0, end);
    let compare = writer.here();
    writer.load_string([Item, Text], (node, "key"), next)?;
    writer.check_text(key, next)?;
    writer.put_string(Item, (node, "value"), slot)?;
    writer.jump(end);
    writer.place(next);
    writer.load_field([Item, Item], (node, "next"), end)?;
    writer.jump(compare);
    writer.place(end);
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
