//! The pprof format. jprof writes it gzipped, and reads it gzipped or not.

mod columns;
mod read;
#[cfg(test)]
mod tests;
pub(crate) mod write;

use std::borrow::Cow;

use jprof_model::request::{ROUTE, SPAN_ID, SPAN_NAME, TRACE_ID};

use super::{Format, Writer};

pub static FORMAT: Format = Format {
    name: "pprof",
    aliases: &[],
    help: "Gzipped pprof",
    endings: &[".pb.gz", ".pprof"],
    holds_several_events: true,
    holds_requests: true,
    is_for_people: false,
    writer: Writer::Profiles(write::profiles),
    write_difference: Some(write::difference),
    recognises: read::recognises,
    start: None,
    read: read::read,
};

/// The name of the mapping for all code that is in no library. It comes first, so pprof shows it as
/// the program.
const JVM_MAPPING: &str = "java";
const THREAD_NAME: &str = "thread_name";
const THREAD_ID: &str = "thread_id";
const PROCESS_ID: &str = "pid";
const STATE: &str = "state";
/// A numeric label on a total of very unequal waits. See
/// [`jprof_model::samples::Sample::effective_count`].
const EFFECTIVE_COUNT: &str = "effective_count";
/// The label of an attribute is its key after this prefix. The prefix keeps any key apart from the
/// labels above, and tells attributes from the labels of other tools, which jprof leaves out.
const ATTRIBUTE_PREFIX: &str = "jprof.";
/// A comment with this beginning names a key of the logging context.
const CONTEXT_COMMENT: &str = "jprof: logging context key ";

/// Returns the label for a key of the logging context. It gets a prefix if it could be mistaken for
/// one of jprof's own labels.
pub fn context_label(key: &str) -> Cow<'_, str> {
    let own = [
        THREAD_NAME,
        "thread",
        THREAD_ID,
        PROCESS_ID,
        STATE,
        EFFECTIVE_COUNT,
        TRACE_ID,
        SPAN_ID,
        SPAN_NAME,
        ROUTE,
    ];
    if own.contains(&key) { format!("context_{key}").into() } else { key.into() }
}
