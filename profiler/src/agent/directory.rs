//! A folder of profiles, from which the oldest are deleted.

use std::{
    collections::VecDeque,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    events::Event,
    formats::{Format, WriteBatch, WriteProfiles},
    output::{Output, OutputError, Stream},
    privileges::sudo::as_invoking_user,
    profile::Profile,
    samples::Batch,
};

const PREFIX: &str = "jprof-";
/// A file that still grows cannot be deleted, so at this part of the limit the next begins.
const LARGEST_PART: u64 = 8;
/// As in `20261225T101500.000Z`.
const TIME_CHARACTERS: usize = 20;
const MAX_NAME_CHARACTERS: usize = 100;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

pub struct Directory {
    path: PathBuf,
    limit: u64,
    /// jprof's own files and the space that they take, oldest first. No other is ever deleted.
    files: VecDeque<(PathBuf, u64)>,
    bytes: u64,
    has_been_full: bool,
}

impl Directory {
    pub fn open(path: PathBuf, limit: u64) -> Result<Self, OutputError> {
        let mut directory =
            Self { path, limit, files: VecDeque::new(), bytes: 0, has_been_full: false };
        let trial = Output::new(directory.path.join(PREFIX), Some(Format::FOR_PIPES))?;
        match directory.list().and_then(|()| directory.making_room(|| trial.check())) {
            // Room may come, and pushes need none.
            Err(error) if is_full(&error) => log::warn!("{error}"),
            other => other?,
        }
        Ok(directory)
    }

    /// Makes the folder if it is not there.
    fn list(&mut self) -> Result<(), OutputError> {
        let mut files = self.as_user(|path| {
            fs::create_dir_all(path)?;
            let entries = fs::read_dir(path)?.flatten();
            let own = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own));
            Ok(Vec::from_iter(own.filter_map(|it| Some((it.path(), space(&it.metadata().ok()?))))))
        })?;
        files.sort_unstable();
        self.bytes = files.iter().map(|(_, size)| size).sum();
        self.files = files.into();
        Ok(())
    }

    pub fn write(
        &mut self,
        service: &str,
        format: &'static Format,
        write: WriteProfiles,
        profile: &Profile,
    ) -> Result<(), OutputError> {
        let event = if profile.event == Event::CPU {
            String::new()
        } else {
            format!(".{}", profile.event.name)
        };
        let path = self.new_path(service, profile.start(), &(event + format.endings[0]))?;
        let output = Output::new(path.clone(), None)?;
        self.making_room(|| output.write(|into| write(std::slice::from_ref(profile), into)))?;
        self.account_for(path);
        Ok(())
    }

    /// Adds to `file`, or begins one if there is none that can take more.
    pub fn append(
        &mut self,
        service: &str,
        format: &'static Format,
        encode: WriteBatch,
        batch: &Batch,
        file: &mut Option<Stream>,
    ) -> Result<(), OutputError> {
        let largest = self.limit / LARGEST_PART;
        let can_grow = |stream: &Stream| {
            stream.metadata().is_some_and(|it| it.nlink() != 0 && it.len() < largest)
        };
        if let Some(stream) = file.as_mut().filter(|it| can_grow(it)) {
            // Room is made below, where that cannot cost this very file.
            match stream.append(batch) {
                Err(error) if is_full(&error) => {}
                other => return other.map(|()| self.account_again(stream.output.path.clone())),
            }
        }
        // Not the batch's own start, which can lie long before: the oldest names are deleted first.
        let first =
            batch.samples.iter().map(|sample| sample.time).min().unwrap_or(batch.span.start);
        let start = UNIX_EPOCH + Duration::from_nanos(first.max(batch.span.start));
        let path = self.new_path(service, start, format.endings[0])?;
        let stream = file.insert(Stream::live(Output::new(path.clone(), None)?, encode)?);
        self.making_room(|| stream.append(batch))?;
        self.account_for(path);
        Ok(())
    }

    fn new_path(
        &mut self,
        service: &str,
        start: SystemTime,
        ending: &str,
    ) -> Result<PathBuf, OutputError> {
        if !self.as_user(|path| fs::exists(path))? {
            log::warn!("{:?} is gone, and is made again", self.path);
            self.list()?;
        }
        self.as_user(|folder| Ok(unused_name(folder, service, start, ending)))
    }

    /// A file that has grown counts as the newest.
    fn account_again(&mut self, path: PathBuf) {
        let place = self.files.iter().rposition(|(known, _)| *known == path);
        self.bytes -= place.and_then(|place| self.files.remove(place)).map_or(0, |(_, size)| size);
        self.account_for(path);
    }

    fn account_for(&mut self, path: PathBuf) {
        let size = self.as_user(|_| fs::symlink_metadata(&path)).map_or(0, |file| space(&file));
        self.files.push_back((path, size));
        self.bytes += size;
        while self.bytes > self.limit && self.files.len() > 1 {
            self.delete_oldest();
        }
    }

    /// Deletes the oldest files for as long as `write` finds the disk full.
    fn making_room(
        &mut self,
        mut write: impl FnMut() -> Result<(), OutputError>,
    ) -> Result<(), OutputError> {
        loop {
            match write() {
                Err(error) if is_full(&error) && !self.files.is_empty() => self.delete_oldest(),
                other => return other,
            }
            if !std::mem::replace(&mut self.has_been_full, true) {
                log::warn!("the disk of {:?} is full, so the oldest profiles make room", self.path);
            }
        }
    }

    fn delete_oldest(&mut self) {
        let Some((oldest, size)) = self.files.pop_front() else { return };
        // Someone may have collected it already.
        let _ = self.as_user(|_| fs::remove_file(oldest));
        self.bytes -= size;
    }

    fn as_user<T: Send>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send,
    ) -> Result<T, OutputError> {
        as_invoking_user(|| work(&self.path))
            .map_err(|error| OutputError::Unwritable(self.path.clone(), error))
    }
}

fn is_full(error: &OutputError) -> bool {
    matches!(error.kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// A small file takes a whole block, and some file systems count none for it.
fn space(file: &fs::Metadata) -> u64 {
    (file.blocks() * BLOCK_BYTES).max(file.len())
}

fn unused_name(folder: &Path, service: &str, start: SystemTime, ending: &str) -> PathBuf {
    let time = humantime::format_rfc3339_millis(start).to_string().replace(['-', ':'], "");
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    let service = service.chars().take(MAX_NAME_CHARACTERS);
    let service: String = service.map(|it| if is_plain(it) { it } else { '_' }).collect();
    // Two services can have names that differ only in what was replaced.
    let mut path = folder.join(format!("{PREFIX}{time}-{service}{ending}"));
    for copy in 2.. {
        if path.symlink_metadata().is_err() {
            break;
        }
        path.set_file_name(format!("{PREFIX}{time}-{service}~{copy}{ending}"));
    }
    path
}

fn is_own(name: &str) -> bool {
    let has_ending = Format::FOR_AGENT.iter().any(|format| name.ends_with(format.endings[0]));
    let time =
        name.strip_prefix(PREFIX).filter(|_| has_ending).and_then(|it| it.get(..TIME_CHARACTERS));
    time.is_some_and(|time| {
        time.replace(|it: char| it.is_ascii_digit(), "0") == "00000000T000000.000Z"
    })
}
