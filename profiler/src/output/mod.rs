//! Where profiles go: files, pipes and the standard streams.

mod file;
#[cfg_attr(not(target_os = "linux"), path = "not_linux.rs")]
mod platform;
mod stream;

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use jprof_model::events::{self, Event};
use jprof_report::{
    formats::{Format, WriteDifference},
    registry,
};

pub use self::{file::TEMPORARY_PREFIX, stream::Stream};

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("cannot tell the format of {0:?} from its ending; end it in {endings}, or add --format", endings = registry::all_endings())]
    UnknownEnding(PathBuf),
    #[error("cannot write {0:?}: {1}; {fix}", fix = how_to_write(.1))]
    Unwritable(PathBuf, io::Error),
    #[error(
        "cannot write {0:?}: that format holds one event, and there are {1}; choose one with -e, or write .jfr, .html or .pb.gz"
    )]
    SeveralEvents(PathBuf, String),
    #[error(
        "cannot write {0:?}: that format cannot hold a difference; write .html, .pb.gz or .collapsed"
    )]
    NoDifference(PathBuf),
    #[error("{0:?} lacks {1:.0} s that could not be written: {2}; {fix}", fix = how_to_write(.2))]
    Incomplete(PathBuf, f64, io::Error),
}

fn how_to_write(error: &io::Error) -> String {
    match platform::sudo_user_name().filter(|_| error.kind() == io::ErrorKind::PermissionDenied) {
        Some(user) => format!(
            "under sudo jprof writes as {user}, so choose a place that this user can write to"
        ),
        None if error.kind() == io::ErrorKind::InvalidInput => "choose another format".into(),
        None => "choose a file in a folder that exists and has room".into(),
    }
}

/// jprof writes to these paths through the descriptors that it inherited, and does not open them. So
/// it does not matter who owns the terminal, pipe or file behind them.
const STANDARD_OUTPUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
const STANDARD_ERROR: [&str; 3] = ["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"];

impl OutputError {
    pub fn kind(&self) -> Option<io::ErrorKind> {
        if let Self::Unwritable(_, error) = self { Some(error.kind()) } else { None }
    }
}

#[derive(Clone)]
pub struct Output {
    pub path: PathBuf,
    pub format: &'static Format,
    /// The permissions of a new file. `None` leaves them to the umask.
    pub mode: Option<u32>,
}

impl Output {
    /// `fallback` is the format to use if the path's ending names none.
    pub fn new(path: PathBuf, fallback: Option<&'static Format>) -> Result<Self, OutputError> {
        let for_standard_output = (path == Path::new("-")).then_some(Format::FOR_PIPES);
        match registry::by_ending(&path).or(fallback).or(for_standard_output) {
            Some(format) => Ok(Self { path, format, mode: None }),
            None => Err(OutputError::UnknownEnding(path)),
        }
    }

    pub fn check_events(&self, events: &[Event]) -> Result<(), OutputError> {
        if events.len() > 1 && !self.format.holds_several_events {
            return Err(OutputError::SeveralEvents(
                self.path.clone(),
                events::listed(events.iter().copied()),
            ));
        }
        Ok(())
    }

    pub fn check_difference(&self) -> Result<WriteDifference, OutputError> {
        self.format.write_difference.ok_or_else(|| OutputError::NoDifference(self.path.clone()))
    }

    /// Returns the path, unless this output is standard output or standard error.
    pub fn file(&self) -> Option<&Path> {
        (!self.is_any_of(&STANDARD_OUTPUT) && !self.is_any_of(&STANDARD_ERROR))
            .then_some(&self.path)
    }

    fn is_any_of(&self, paths: &[&str]) -> bool {
        paths.iter().any(|it| self.path == Path::new(it))
    }

    /// Returns whether a write may have to wait for a reader, as it does on a pipe.
    pub fn may_block(&self) -> bool {
        self.file().is_none_or(file::is_special)
    }

    /// Checks that the output can be written, so that a bad path does not cost a whole recording.
    pub fn check(&self) -> Result<(), OutputError> {
        let checked = self.file().map_or(Ok(()), |path| file::check(path, self.mode));
        checked.map_err(|error| self.unwritable(error))
    }

    pub fn write(
        &self,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send,
    ) -> Result<(), OutputError> {
        let encode = |into: &mut dyn Write| {
            let mut into = BufWriter::new(into);
            content(&mut into)?;
            into.flush()
        };
        let written = match self.file() {
            Some(path) => file::replace(path, self.mode, encode).map(drop),
            None if self.is_any_of(&STANDARD_ERROR) => encode(&mut io::stderr().lock()),
            None => encode(&mut io::stdout().lock()),
        };
        match written {
            // A broken pipe is no failure: it means that a reader such as `head` has read all it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(self.unwritable(error)),
            _ => Ok(()),
        }
    }

    fn unwritable(&self, error: io::Error) -> OutputError {
        OutputError::Unwritable(self.path.clone(), without_temporary_name(error))
    }
}

/// Removes the temporary file's name from an error, since the user has never seen that name.
fn without_temporary_name(error: io::Error) -> io::Error {
    let is_plain = error.raw_os_error().is_some() || error.kind() == io::ErrorKind::InvalidInput;
    if is_plain { error } else { error.kind().into() }
}
