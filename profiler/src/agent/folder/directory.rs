//! The agent's files on disk, of which the oldest are deleted to make room.

use std::{
    collections::VecDeque,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use jprof_capture::target::privileges::sudo::as_invoking_user;
use jprof_model::samples::Batch;
use jprof_report::{
    formats::{BatchEncoder, Format, WriteProfiles},
    profile::Profile,
};

use super::{names, privacy};
use crate::{
    agent::metrics::{Deletion, Metrics},
    output::{Output, OutputError, Stream},
};

/// A file that still grows cannot be deleted, so a new one begins when it reaches an eighth of the limit.
const MAX_FILE_DIVISOR: u64 = 8;
/// On a full disk, no more files are deleted once other writers have taken an eighth of their space.
const MAX_LOSS_DIVISOR: u64 = 8;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

pub struct Directory {
    path: PathBuf,
    limit: u64,
    /// The agent's own files, oldest first, with the space that each takes. No other file is ever deleted.
    files: VecDeque<(PathBuf, u64)>,
    bytes: u64,
    /// The most space that the agent's files have taken, less that of files which others have removed.
    peak_bytes: u64,
    /// Whether the log has said that files are deleted for a full disk.
    has_reported_full_disk: bool,
    metrics: Arc<Metrics>,
}

impl Directory {
    pub fn open(path: PathBuf, limit: u64, metrics: Arc<Metrics>) -> Result<Self, OutputError> {
        let trial = private_output(path.join(names::PREFIX))?;
        let mut directory = Self {
            path,
            limit,
            files: VecDeque::new(),
            bytes: 0,
            peak_bytes: 0,
            has_reported_full_disk: false,
            metrics,
        };
        match directory.scan().and_then(|()| trial.check()) {
            // A full disk is no reason not to start: it may get room later, and pushes need none.
            Err(error) if is_full(&error) => log::warn!("the disk of {:?} is full", directory.path),
            other => other?,
        }
        Ok(directory)
    }

    /// Finds the agent's files in the folder, and makes the folder if it is not there.
    fn scan(&mut self) -> Result<(), OutputError> {
        let mut files = self.as_user(|path| {
            privacy::prepare(path)?;
            let entries = fs::read_dir(path)?.flatten();
            let own = entries.filter(|entry| entry.file_name().to_str().is_some_and(names::is_own));
            Ok(Vec::from_iter(
                own.filter_map(|it| Some((it.path(), disk_usage(&it.metadata().ok()?)))),
            ))
        })?;
        files.sort_unstable();
        self.bytes = files.iter().map(|(_, size)| size).sum();
        self.peak_bytes = self.bytes;
        self.metrics.folder_bytes.set(self.bytes as i64);
        self.files = files.into();
        Ok(())
    }

    /// Writes `profile` to a new file.
    pub fn write(
        &mut self,
        service: &str,
        start: SystemTime,
        ending: &str,
        write: WriteProfiles,
        profile: &Profile,
    ) -> Result<(), OutputError> {
        let output = self.new_output(service, start, ending)?;
        self.write_making_room(|| output.write(|into| write(std::slice::from_ref(profile), into)))?;
        self.track_new_file(output.path);
        Ok(())
    }

    /// Appends `batch` to `file`. Begins a new file instead if there is none, if it is too large or
    /// has been deleted, or if the disk is full.
    pub fn append(
        &mut self,
        service: &str,
        start: SystemTime,
        ending: &str,
        new_encoder: impl FnOnce() -> Box<dyn BatchEncoder>,
        batch: &Batch,
        file: &mut Option<Stream>,
    ) -> Result<(), OutputError> {
        let largest = self.limit / MAX_FILE_DIVISOR;
        let can_grow = |stream: &Stream| {
            stream.metadata().is_some_and(|it| it.nlink() != 0 && it.len() < largest)
        };
        if let Some(stream) = file.as_mut().filter(|it| can_grow(it)) {
            // Making room could delete this very file, so on a full disk the batch goes to a new one.
            match stream.append(batch) {
                Err(error) if is_full(&error) => {}
                other => return other.map(|()| self.track_growth(stream.output.path.clone())),
            }
        }
        let stream =
            file.insert(Stream::live(self.new_output(service, start, ending)?, new_encoder())?);
        self.write_making_room(|| stream.append(batch))?;
        self.track_new_file(stream.output.path.clone());
        Ok(())
    }

    fn new_output(
        &mut self,
        service: &str,
        start: SystemTime,
        ending: &str,
    ) -> Result<Output, OutputError> {
        if !self.as_user(|path| fs::exists(path))? {
            log::warn!("{:?} is gone, and is made again", self.path);
            self.scan()?;
        }
        private_output(self.as_user(|folder| Ok(names::unused(folder, service, start, ending)))?)
    }

    /// Updates the size of a file that has grown, which then counts as the newest.
    fn track_growth(&mut self, path: PathBuf) {
        let index = self.files.iter().rposition(|(known, _)| *known == path);
        self.bytes -= index.and_then(|index| self.files.remove(index)).map_or(0, |(_, size)| size);
        self.track_new_file(path);
    }

    /// Adds a file as the newest, and deletes the oldest ones while the folder is over its limit.
    fn track_new_file(&mut self, path: PathBuf) {
        let size =
            self.as_user(|_| fs::symlink_metadata(&path)).map_or(0, |file| disk_usage(&file));
        self.files.push_back((path, size));
        self.bytes += size;
        while self.bytes > self.limit && self.files.len() > 1 {
            self.delete_oldest(Deletion::Limit);
        }
        self.peak_bytes = self.peak_bytes.max(self.bytes);
        self.metrics.folder_bytes.set(self.bytes as i64);
    }

    /// Deletes the oldest files while `write` finds the disk full, as far as they can be spared.
    fn write_making_room(
        &mut self,
        mut write: impl FnMut() -> Result<(), OutputError>,
    ) -> Result<(), OutputError> {
        loop {
            match write() {
                Err(error) if is_full(&error) && self.can_spare_oldest(&error) => {
                    self.delete_oldest(Deletion::FullDisk);
                }
                other => return other,
            }
            if !std::mem::replace(&mut self.has_reported_full_disk, true) {
                log::warn!("the disk of {:?} is full, so the oldest profiles make room", self.path);
            }
        }
    }

    /// Returns whether the oldest file may be deleted for a full disk. As long as the freed space goes
    /// to new profiles, or stays free for them, new files can replace old ones for ever. But another
    /// writer that takes each freed block would empty the folder, so deleting stops once it has taken
    /// an eighth. In any case the folder keeps over half of its peak size.
    fn can_spare_oldest(&self, error: &OutputError) -> bool {
        let Some((_, oldest)) = self.files.front() else { return false };
        let free = match error.kind() {
            Some(ErrorKind::StorageFull) => self.free_bytes(),
            _ => 0,
        };
        let taken_by_others = self.peak_bytes.saturating_sub(self.bytes.saturating_add(free));
        taken_by_others < self.peak_bytes / MAX_LOSS_DIVISOR
            && self.bytes - oldest > self.peak_bytes / 2
    }

    fn free_bytes(&self) -> u64 {
        let disk = self.as_user(|path| Ok(rustix::fs::statvfs(path)?));
        disk.map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize))
    }

    fn delete_oldest(&mut self, reason: Deletion) {
        let Some((oldest, size)) = self.files.pop_front() else { return };
        match as_invoking_user(|| fs::remove_file(&oldest)) {
            Ok(()) => self.metrics.add_deleted_files(reason, 1),
            Err(error) => {
                if error.kind() != ErrorKind::NotFound {
                    log::warn!(
                        "cannot delete {oldest:?}: {error}; it no longer counts towards --output-dir-limit, so delete it by hand"
                    );
                }
                // The file is no longer the agent's, so its space does not count as taken by other writers.
                self.peak_bytes = self.peak_bytes.saturating_sub(size);
            }
        }
        self.bytes -= size;
        self.metrics.folder_bytes.set(self.bytes as i64);
    }

    /// Runs `work` on the folder's path. Under sudo, it has only the rights of the invoking user.
    fn as_user<T: Send>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send,
    ) -> Result<T, OutputError> {
        as_invoking_user(|| work(&self.path))
            .map_err(|error| OutputError::Unwritable(self.path.clone(), error))
    }
}

fn private_output(path: PathBuf) -> Result<Output, OutputError> {
    Ok(Output { mode: Some(privacy::FILE_MODE), ..Output::new(path, Some(Format::FOR_PIPES))? })
}

fn is_full(error: &OutputError) -> bool {
    matches!(error.kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// Returns the disk space that a file takes. A small file takes a whole block, but some file systems
/// report no blocks for it, so its length is the least that counts.
fn disk_usage(file: &fs::Metadata) -> u64 {
    (file.blocks() * BLOCK_BYTES).max(file.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_disk_that_its_own_files_fill_each_new_file_replaces_the_oldest() {
        const ROOM_FOR_FILES: usize = 4;
        let folder = tempfile::tempdir().unwrap();
        let metrics = Arc::new(Metrics::new());
        let mut directory = Directory::open(folder.path().into(), u64::MAX, metrics).unwrap();
        let path = |number: u32| folder.path().join(number.to_string());
        for number in 0..20 {
            let write = || {
                if fs::read_dir(&folder).unwrap().count() == ROOM_FOR_FILES {
                    let full = ErrorKind::QuotaExceeded.into();
                    return Err(OutputError::Unwritable(path(number), full));
                }
                fs::write(path(number), "profile").unwrap();
                Ok(())
            };
            directory.write_making_room(write).unwrap();
            directory.track_new_file(path(number));
        }
        assert_eq!(Vec::from_iter((0..20).filter(|it| path(*it).exists())), [16, 17, 18, 19]);
    }
}
