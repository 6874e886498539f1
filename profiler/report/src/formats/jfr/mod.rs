//! Java Flight Recorder files. Each chunk can be read without the others, and is read as one batch.

mod blind_spots;
mod chunk;
mod constants;
mod encoding;
mod first_allocations;
mod growth;
mod io_events;
mod leaks;
mod metadata;
mod other_events;
mod pools;
mod read;
mod read_samples;
mod read_stacks;
mod replies;
mod responses;
mod schema;
mod settings;
#[cfg(test)]
mod test_other_tools;
#[cfg(test)]
pub(super) mod tests;
mod write;

use super::{Format, Writer};

pub static FORMAT: Format = Format {
    name: "jfr",
    aliases: &[],
    help: "Every sample with its time, for `jprof report` and Java's own tools",
    endings: &[".jfr"],
    holds_several_events: true,
    holds_requests: true,
    is_for_people: false,
    writer: Writer::Batches(growth::encoder),
    write_difference: None,
    recognises: |head| head.starts_with(encoding::MAGIC),
    start: Some(|head| {
        encoding::Header::parse(head.first_chunk()?).ok().map(|it| (it.range(), it.size))
    }),
    read: read::read,
};

/// A frame that is not a Java method has this descriptor, as in async-profiler's files.
const NOT_JAVA: &str = "()L;";
const NATIVE_MODIFIER: u64 = 0x100;

/// Returns the source file that a class most likely has. A recording stores only the source files
/// that differ from this.
fn usual_source(class: &str) -> String {
    let name_start = class.rfind('/').map_or(0, |slash| slash + 1);
    let end = class[name_start..].find('$').map_or(class.len(), |dollar| name_start + dollar);
    format!("{}.java", &class[..end])
}
