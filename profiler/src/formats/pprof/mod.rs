//! pprof, gzipped or not.

mod read;
pub(super) mod write;

use super::{Format, Writer};

pub static FORMAT: Format = Format {
    name: "pprof",
    aliases: &[],
    help: "Gzipped pprof",
    endings: &[".pb.gz", ".pprof"],
    holds_several_events: true,
    is_for_people: false,
    writer: Writer::Profiles(write::profiles),
    write_difference: Some(write::difference),
    recognises: read::recognises,
    start: None,
    read: read::read,
};

/// The mapping of everything that is in no library. pprof shows the first as the program.
const JVM_MAPPING: &str = "java";
const THREAD_NAME: &str = "thread_name";
const THREAD_ID: &str = "thread_id";
const PROCESS_ID: &str = "pid";
const STATE: &str = "state";
