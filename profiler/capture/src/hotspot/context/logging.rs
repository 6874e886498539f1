//! Where Logback and Log4j 2 keep a thread's logging context (MDC). Only the named keys are read.

use jprof_model::text::short_name;

use super::{
    Finding,
    recipe::{
        ABSTRACT_MAP, HASH_NODE, Label,
        Register::{self, Array, Item, Store, Text, Values},
        ThreadLocal, WRAPPED_MAPS, Writer, slot,
    },
};
use crate::hotspot::Objects;

struct Library {
    name: &'static str,
    class: &'static str,
    /// These two have the names in each release: of the static field that holds the store, and of the store's thread-local.
    store: &'static [&'static str],
    local: &'static [&'static str],
}

const LIBRARIES: [Library; 2] = [
    Library {
        name: "Logback",
        class: "org/slf4j/MDC",
        store: &["MDC_ADAPTER", "mdcAdapter"],
        local: &["readWriteThreadLocalMap", "copyOnThreadLocal"],
    },
    Library {
        name: "Log4j",
        class: "org/apache/logging/log4j/ThreadContext",
        store: &["contextMap"],
        local: &[ARRAY_LOCAL, "localMap"],
    },
];
/// The package of the stores by which either library passes its calls on to the other.
const BRIDGES: &str = "org/apache/logging/slf4j/";
/// From Log4j 2.24. It holds a count, then keys and values in turn.
const ARRAY_LOCAL: &str = "localState";
const SORTED_MAP: &str = "org/apache/logging/log4j/util/SortedArrayStringMap";

pub fn is_wanted(class: &str) -> bool {
    class == SORTED_MAP || LIBRARIES.iter().any(|library| library.class == class)
}

/// One finding for each library. `None` if a collection is in the way.
pub fn write(writer: &mut Writer<'_>, keys: &[String]) -> Option<[Finding; 2]> {
    Some([LIBRARIES[0].write(writer, keys)?, LIBRARIES[1].write(writer, keys)?])
}

impl Library {
    fn write(&self, writer: &mut Writer<'_>, keys: &[String]) -> Option<Finding> {
        let Some(class) = writer.classes.get(self.class) else { return Some(Finding::Absent) };
        let read = |objects: &Objects<'_>| {
            let store = self.store.iter().find_map(|it| objects.static_reference(class, it))?;
            let local = |field: &&'static str| {
                Some((*field, ThreadLocal::read(objects, objects.reference(store, field)?)?))
            };
            Some((objects.class_name(objects.class_of(store)?)?, self.local.iter().find_map(local)))
        };
        let (field, local) = match Objects::between_collections(writer.objects.jvm, read)? {
            None => return Some(Finding::NotReady),
            Some((_, Some(found))) => found,
            Some((store, None)) if store.starts_with(BRIDGES) => return Some(Finding::Absent),
            Some((store, None)) => {
                let store = short_name(&store.replace('/', "."));
                return Some(Finding::Unreadable(format!(
                    "it keeps it in {store}, which jprof does not know; use Logback or Log4j 2, with its usual store"
                )));
            }
        };
        let is_written = writer.part(|writer, end| {
            writer.thread_local(local, end)?;
            match field {
                ARRAY_LOCAL => search_arrays(writer, keys, [Store, Store], [1, 2], 2),
                _ => search_map(writer, keys, end),
            }
        });
        Some(match is_written {
            true => Finding::Readable { source: self.name, doubt: None },
            false => Finding::Unreadable(format!(
                "this release of {} has other fields than jprof knows; report this, with its version",
                self.name
            )),
        })
    }
}

fn search_map(writer: &mut Writer<'_>, keys: &[String], end: Label) -> Option<()> {
    let classes = writer.classes;
    for wrapper in WRAPPED_MAPS.into_iter().filter_map(|it| classes.get(it)) {
        let unwrapped = writer.label();
        writer.is_class(Store, wrapper, unwrapped);
        writer.field([Store, Store], (wrapper, "m"), end)?;
        writer.place(unwrapped);
    }
    let (map, other) =
        (writer.subclass(classes.get(ABSTRACT_MAP)?, "java/util/HashMap")?, writer.label());
    writer.is_class(Store, map, other);
    writer.field([Store, Array], (map, "table"), end)?;
    for (key, slot) in keys.iter().zip(slot::FIRST_KEY..) {
        search_hash_table(writer, key, slot)?;
    }
    writer.jump(end);
    writer.place(other);
    if let Some(sorted) = classes.get(SORTED_MAP) {
        let other = writer.label();
        writer.is_class(Store, sorted, other);
        writer.field([Store, Array], (sorted, "keys"), end)?;
        writer.field([Store, Values], (sorted, "values"), end)?;
        search_arrays(writer, keys, [Array, Values], [0, 0], 1)?;
        writer.jump(end);
        writer.place(other);
    }
    writer.miss(end);
    Some(())
}

fn search_hash_table(writer: &mut Writer<'_>, key: &str, slot: u8) -> Option<()> {
    let node = writer.classes.get(HASH_NODE)?;
    let hash =
        key.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let (next, end) = (writer.label(), writer.label());
    writer.seek(Array, hash ^ hash >> 16);
    writer.element([Array, Item], 0, end);
    let compare = writer.here();
    writer.string([Item, Text], (node, "key"), next)?;
    writer.is_text(key, next)?;
    writer.put_string(Item, (node, "value"), slot)?;
    writer.jump(end);
    writer.place(next);
    writer.field([Item, Item], (node, "next"), end)?;
    writer.jump(compare);
    writer.place(end);
    Some(())
}

/// `arrays` have the keys and the values, which lie at `firsts` and then at each `stride`.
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
        writer.element([arrays[0], Text], firsts[0], end);
        writer.is_string(Text, next)?;
        writer.is_text(key, next)?;
        writer.element([arrays[1], Text], firsts[1], end);
        writer.is_string(Text, end)?;
        writer.put_text(Text, slot, end)?;
        writer.jump(end);
        writer.place(next);
        writer.advance(arrays[0], stride, search);
        writer.place(end);
    }
    Some(())
}
