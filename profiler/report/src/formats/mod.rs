//! The file formats. Each is one module here, and one entry in [`crate::registry::ALL`].

pub(crate) mod collapsed;
pub(crate) mod guess;
pub(crate) mod jfr;
pub mod otlp;
pub(crate) mod pprof;
pub mod pyroscope;
pub(crate) mod reading;
pub(crate) mod remarks;
#[cfg(test)]
pub(crate) mod test_attributes;
#[cfg(test)]
mod test_remarks;
#[cfg(test)]
pub(crate) mod test_requests;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    fmt,
    io::{self, BufRead, Write},
    time::Duration,
};

use jprof_model::samples::{Batch, Sink, TimeRange};

pub use self::{
    pprof::context_label,
    reading::{Limited, ReadError, Reading},
};
use crate::{diff::Comparison, explain::Selection, profile::Profile};

/// How many bytes at the start of a file are needed to recognise its format.
pub const HEAD_BYTES: u64 = 512;

pub struct Format {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// The endings of file names. The first is the usual one.
    pub endings: &'static [&'static str],
    pub holds_several_events: bool,
    /// Whether the format keeps samples apart by their request. For totals, this also keeps them apart
    /// by their attributes.
    pub holds_requests: bool,
    /// A file for people is read only if the user names it, and not as part of a folder.
    pub is_for_people: bool,
    pub writer: Writer,
    pub write_difference: Option<WriteDifference>,
    /// Tells from a file's first [`HEAD_BYTES`] whether it has this format. `start` gets the same
    /// bytes.
    pub recognises: fn(&[u8]) -> bool,
    pub start: Option<ReadStart>,
    pub read: fn(&mut dyn BufRead, &mut Reading<'_>) -> Result<(), ReadError>,
}

#[derive(Clone, Copy)]
pub enum Writer {
    /// Writes the whole file at the end, from the totals.
    Profiles(WriteProfiles),
    /// Writes a piece for each batch. The file is valid after every piece.
    Batches(NewBatchEncoder),
    /// Writes the whole file at the end, from what the format's own sink has kept. The selection says
    /// which requests it is to explain.
    Gathered(fn(Selection) -> Box<dyn Gatherer>),
}

pub trait Gatherer: Sink + Send {
    /// Takes a batch before [`Sink::add`] does, while it still has the samples of all requests, and
    /// those outside `range`. A request's culprits are found among those.
    fn add_all_requests(&mut self, batch: &Batch, range: Option<TimeRange>);

    fn write(self: Box<Self>, provenance: &Provenance, into: &mut dyn Write) -> io::Result<()>;
}

/// Where samples came from.
#[derive(Default)]
pub struct Provenance {
    /// The time that offsets count from, in nanoseconds since 1970.
    pub origin: u64,
    pub is_filtered: bool,
    /// The names of the files and folders that were read, or of the processes that were recorded.
    pub sources: Vec<String>,
    /// The paths of the files in which `jprof report` finds single requests, quoted for a shell. It is
    /// empty if no such file is kept.
    pub recordings: String,
}

pub type WriteProfiles = fn(&[Profile], &mut dyn Write) -> io::Result<()>;
/// Batches that follow each other may share their names for up to the given time. That makes a file
/// smaller, but a program that follows the file must then read its end again.
pub type NewBatchEncoder = fn(Duration) -> Box<dyn BatchEncoder>;
pub type WriteDifference = fn(&[Comparison], &mut dyn Write) -> io::Result<()>;
/// Returns the time that a file's first batch covers, and the bytes that it takes.
pub type ReadStart = fn(&[u8]) -> Option<(TimeRange, u64)>;

/// Encodes the batches of one file.
pub trait BatchEncoder: Send {
    fn encode(&mut self, batch: &Batch) -> io::Result<Piece>;
    /// Notes that the last piece is in the file. Otherwise the next does without it.
    fn confirm(&mut self);
}

/// What one batch changes in its file.
pub struct Piece {
    pub appended: Vec<u8>,
    /// Bytes that replace earlier ones after that, with how far before `appended` they begin.
    pub rewritten: Option<(u64, Vec<u8>)>,
}

impl Format {
    pub const FOR_AGENT: [&Self; 2] = [&pprof::FORMAT, &jfr::FORMAT];
    pub const FOR_PIPES: &Self = &collapsed::FORMAT;

    pub fn keeps_time(&self) -> bool {
        matches!(self.writer, Writer::Batches(_))
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
