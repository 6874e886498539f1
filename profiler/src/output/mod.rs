//! Writes profiles.

mod collapsed;
mod file;
mod html;
mod perf_map;
mod pprof;
mod pyroscope;
mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

pub use self::{
    perf_map::write_perf_map, pyroscope::push_requests, summary::summary, table::table,
};
use crate::{profile::Profile, sudo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Gzipped pprof
    Pprof,
    /// One line for each stack, as flame graph tools read
    #[value(alias = "folded")]
    Collapsed,
    /// An interactive flame graph in one file
    Html,
}

const ENDINGS: [(&str, Format); 5] = [
    (".html", Format::Html),
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".collapsed", Format::Collapsed),
    (".folded", Format::Collapsed),
];

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("cannot tell the format of {0:?} from its ending; end it in {endings}, or add --format", endings = ENDINGS.map(|it| it.0).join(", "))]
    UnknownEnding(PathBuf),
    #[error("cannot write {0:?}: {1}; {fix}", fix = how_to_write(.1))]
    Unwritable(PathBuf, io::Error),
    #[error("cannot write {0:?}: {1}; make room in its folder, or remove what has that name")]
    PerfMap(PathBuf, io::Error),
}

fn how_to_write(error: &io::Error) -> String {
    match sudo::invoking_user().filter(|_| error.kind() == io::ErrorKind::PermissionDenied) {
        Some(user) => format!(
            "under sudo jprof writes as {}, so choose a place that this user can write to",
            user.name.clone().unwrap_or(format!("user {}", user.uid))
        ),
        None => "choose a file in a folder that exists and has room".into(),
    }
}

/// These are written through the descriptors that jprof was given, whoever owns what they lead to.
const STANDARD_OUTPUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
const STANDARD_ERROR: [&str; 3] = ["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"];

impl OutputError {
    pub fn kind(&self) -> Option<io::ErrorKind> {
        if let Self::Unwritable(_, error) = self { Some(error.kind()) } else { None }
    }
}

pub struct Output {
    path: PathBuf,
    format: Format,
}

impl Output {
    /// `fallback` serves a path whose ending names no format.
    pub fn new(path: PathBuf, fallback: Option<Format>) -> Result<Self, OutputError> {
        let name = path.to_string_lossy().to_lowercase();
        let by_ending = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|it| it.1);
        match by_ending.or(fallback).or((name == "-").then_some(Format::Collapsed)) {
            Some(format) => Ok(Self { path, format }),
            None => Err(OutputError::UnknownEnding(path)),
        }
    }

    /// `None` for standard output and standard error.
    pub fn file(&self) -> Option<&Path> {
        (!self.is_any_of(&STANDARD_OUTPUT) && !self.is_any_of(&STANDARD_ERROR))
            .then_some(&self.path)
    }

    fn is_any_of(&self, paths: &[&str]) -> bool {
        paths.iter().any(|it| self.path == Path::new(it))
    }

    /// Whether writing can wait for a reader.
    pub fn may_block(&self) -> bool {
        self.file().is_none_or(file::is_special)
    }

    /// Finds out now what would otherwise cost a whole recording. Leaves nothing behind.
    pub fn check(&self) -> Result<(), OutputError> {
        self.file().map_or(Ok(()), file::check).map_err(|error| self.unwritable(error))
    }

    pub fn write(&self, profile: &Profile) -> Result<(), OutputError> {
        let encode = |into: &mut dyn Write| {
            let mut into = BufWriter::new(into);
            match self.format {
                Format::Pprof => pprof::write(profile, &mut into)?,
                Format::Html => html::write(profile, &mut into)?,
                Format::Collapsed => collapsed::write(profile, &mut into)?,
            }
            into.flush()
        };
        let written = match self.file() {
            Some(path) => file::write(path, encode),
            None if self.is_any_of(&STANDARD_ERROR) => encode(&mut io::stderr().lock()),
            None => encode(&mut io::stdout().lock()),
        };
        match written {
            // A reader such as `head` has had enough.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(self.unwritable(error)),
            _ => Ok(()),
        }
    }

    fn unwritable(&self, error: io::Error) -> OutputError {
        // Without the name of the temporary file, which would only puzzle.
        let plain = if error.raw_os_error().is_some() { error } else { error.kind().into() };
        OutputError::Unwritable(self.path.clone(), plain)
    }
}

/// Text from a JVM, with nothing left that could end a line, move a cursor or reorder a row.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_unsafe) { text.replace(is_unsafe, "\u{fffd}").into() } else { text.into() }
}
