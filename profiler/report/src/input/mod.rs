//! Finds stored profiles, and reads each in the format that its content shows.

mod agent_name;
mod fingerprint;
mod narrowing;
mod repeats;
#[cfg(test)]
mod tests;
mod unpack;

use std::{
    collections::BTreeSet,
    fs,
    io::{BufReader, Read},
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::mpsc::sync_channel,
    thread,
};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    Pid,
    events::Event,
    samples::{Batch, TimeRange},
};

use self::{
    repeats::{Origin, Repeats},
    unpack::{ENDINGS, open},
};
use crate::{
    filter::Criteria,
    formats::{Format, ReadError, Reading},
    profile::Coverage,
    registry,
};

const STANDARD_INPUT: &str = "-";

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read {0:?}: {1}")]
    File(PathBuf, ReadError),
    #[error(
        "{0:?} holds no profile; give a folder with .jfr, .pb.gz or .collapsed files, or name each file"
    )]
    EmptyFolder(PathBuf),
    #[error(
        "{0:?} is both read and written, which would lose what the filters leave out; give -o another name"
    )]
    AlsoOutput(PathBuf),
}

struct Source {
    path: PathBuf,
    /// Whether the file was found in a folder. The agent may be writing and deleting files there, so a
    /// failure to read one does not stop the others.
    is_in_folder: bool,
    /// Whether the file lies after the range of time that was asked for. It is then read only for
    /// the sake of samples that become known late.
    is_later: bool,
}

enum Finding {
    Batch(Box<Batch>),
    Notice(String),
}

pub struct Input {
    sources: Vec<Source>,
    /// These include the files that need not be read.
    all_files: Vec<PathBuf>,
    /// The earliest and the latest start among the files whose first bytes give their start.
    pub starts: Option<TimeRange>,
    /// The event to assume for files that do not say what they hold.
    assumed_event: Event,
    pub needs_time: bool,
    wanted: BTreeSet<Event>,
}

impl Input {
    pub fn find(paths: &[PathBuf], criteria: &Criteria) -> Result<Self, InputError> {
        let mut sources = Vec::new();
        for path in paths {
            if path == Path::new(STANDARD_INPUT) || !path.is_dir() {
                sources.push(Source { path: path.clone(), is_in_folder: false, is_later: false });
                continue;
            }
            let entries =
                fs::read_dir(path).map_err(|error| InputError::File(path.clone(), error.into()))?;
            let mut files = Vec::from_iter(
                entries
                    .flatten()
                    .filter(is_file)
                    .map(|it| it.path())
                    .filter(|it| is_stored_profile(it)),
            );
            if files.is_empty() {
                return Err(InputError::EmptyFolder(path.clone()));
            }
            files.sort_unstable();
            sources.extend(files.into_iter().map(|path| Source {
                path,
                is_in_folder: true,
                is_later: false,
            }));
        }
        let starts = narrowing::starts(&sources);
        let all_files = Vec::from_iter(sources.iter().map(|it| it.path.clone()));
        narrowing::narrow(&mut sources, criteria, starts.as_ref());
        if sources.len() > 1 {
            sort_by_richness(&mut sources);
        }
        let only_event = criteria.events.first().filter(|_| criteria.events.len() == 1);
        Ok(Self {
            sources,
            all_files,
            starts,
            assumed_event: only_event.copied().unwrap_or(Event::UNKNOWN),
            needs_time: criteria.has_range(),
            wanted: criteria.events.clone(),
        })
    }

    /// Fails if `output` is one of the files to be read.
    pub fn check_output(&self, output: &Path) -> Result<(), InputError> {
        let output_id = file_id(output);
        let is_read =
            output_id.is_some() && self.all_files.iter().any(|path| file_id(path) == output_id);
        if is_read { Err(InputError::AlsoOutput(output.into())) } else { Ok(()) }
    }

    /// Passes each batch to `take`, and each notice for the user to `tell`. Both run on the calling thread,
    /// while another thread reads the next batch.
    pub fn read(&self, take: &mut dyn FnMut(Batch), tell: impl Fn(&str)) -> Result<(), InputError> {
        let (sender, findings) = sync_channel(0);
        thread::scope(|scope| {
            let reading = scope.spawn(move || {
                let send = |finding| _ = sender.send(finding);
                let tell = |notice: &str| send(Finding::Notice(notice.into()));
                self.read_all(&mut |batch| send(Finding::Batch(batch.into())), tell)
            });
            for finding in findings {
                match finding {
                    Finding::Batch(batch) => take(*batch),
                    Finding::Notice(notice) => tell(&notice),
                }
            }
            reading.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn read_all(&self, take: &mut dyn FnMut(Batch), tell: impl Fn(&str)) -> Result<(), InputError> {
        let mut failures = Vec::new();
        let mut overlaps = Overlaps::default();
        let mut repeats = (self.sources.len() > 1).then(Repeats::default);
        let (mut tried, mut has_late_samples) = (0, false);
        for Source { path, is_in_folder, is_later } in &self.sources {
            if *is_later && !has_late_samples {
                continue;
            }
            tried += 1;
            let mut take = |batch: Batch| {
                has_late_samples |= batch.events.keys().any(|it| it.is_known_late);
                overlaps.note(path, &batch);
                take(batch);
            };
            match self.read_file(path, repeats.as_mut(), &mut take, &tell) {
                Ok(()) => {}
                Err(error) if *is_in_folder => failures.push(InputError::File(path.clone(), error)),
                Err(error) => return Err(InputError::File(path.clone(), error)),
            }
        }
        repeats.and_then(|it| it.notice()).inspect(|notice| tell(notice));
        if let Some(path) = overlaps.first {
            tell(&format!(
                "{path:?} has further samples of a process, event and time that were already read, so those count twice"
            ));
        }
        if failures.len() == tried {
            return failures.into_iter().next().map_or(Ok(()), Err);
        }
        if let Some(first) = failures.first() {
            tell(&format!(
                "{} of {tried} files are left out, such as this: {first}",
                failures.len()
            ));
        }
        Ok(())
    }

    fn read_file<'a>(
        &self,
        path: &'a Path,
        mut repeats: Option<&mut Repeats<'a>>,
        take: &mut dyn FnMut(Batch),
        tell: impl Fn(&str),
    ) -> Result<(), ReadError> {
        open(path, |head, rest| {
            let format = registry::by_content(head).ok_or(ReadError::UnknownFormat)?;
            let origin = Origin { path, format };
            let mut take_new = |mut batch| {
                agent_name::add_service(path, &mut batch);
                match &mut repeats {
                    Some(repeats) => repeats.add(origin, batch, take),
                    None => take(batch),
                }
            };
            let mut reading = Reading::new(self.assumed_event, self.needs_time, &mut take_new);
            reading.wanted = self.wanted.clone();
            let result = (format.read)(&mut BufReader::new(head.chain(rest)), &mut reading);
            reading.notices.iter().for_each(|notice| tell(&format!("{path:?} {notice}")));
            if let Some(repeats) = repeats {
                repeats.finish_file(origin, take);
            }
            result
        })
    }
}

/// Detects that two different recordings have sampled the same event of one process at the same time.
#[derive(Default)]
struct Overlaps {
    seen: HashMap<(Event, Pid), Coverage>,
    first: Option<PathBuf>,
}

impl Overlaps {
    fn note(&mut self, path: &Path, batch: &Batch) {
        let sampled = batch
            .samples
            .iter()
            .map(|it| (it.event, batch.table.threads[it.thread as usize].process));
        let mut last = None;
        let sampled = HashSet::from_iter(sampled.filter(|key| last.replace(*key) != Some(*key)));
        for key in sampled.into_iter().filter(|(_, process)| process.0 != 0) {
            let coverage = self.seen.entry(key).or_default();
            if coverage.overlaps(&batch.range) {
                self.first.get_or_insert_with(|| path.into());
            }
            coverage.add(batch.range.clone());
        }
    }
}

/// Identifies a regular file, whichever path leads to it.
#[cfg(unix)]
fn file_id(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;

    fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()))
}

/// Identifies a regular file by its canonical path. Two hard links count as different files, which is
/// safe because replacing one leaves the other as it was.
#[cfg(not(unix))]
fn file_id(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok().filter(|path| path.is_file())
}

/// Returns a file's name without its folders, which mean nothing to someone who is sent the page.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// Most entries tell their type without a further system call. A link must be followed.
fn is_file(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|it| it.is_file()) || entry.path().is_file()
}

/// Returns whether a file in a folder should be read. A flame graph is not, since it was most likely
/// made from the files beside it.
fn is_stored_profile(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let unpacked = || ENDINGS.iter().find_map(|ending| path.to_str()?.strip_suffix(ending));
    !is_hidden
        && registry::by_ending(path)
            .or_else(|| registry::by_ending(Path::new(unpacked()?)))
            .is_some_and(|format| !format.is_for_people)
}

fn format_of(path: &Path) -> Option<&'static Format> {
    // Only regular files are looked at, since a pipe can be read only once.
    path.is_file().then(|| open(path, |head, _| Ok(registry::by_content(head))).ok()?)?
}

/// Puts the formats that keep the most detail first. Where two files hold the same samples, the later
/// and less detailed copy is the one that is left out.
fn sort_by_richness(sources: &mut [Source]) {
    sources.sort_by_cached_key(|source| {
        let format = format_of(&source.path).unwrap_or(Format::FOR_PIPES);
        (!format.keeps_time(), !format.holds_requests, format.is_for_people)
    });
}
