//! An output that takes each batch as it comes, so that memory does not grow with the recording.

use std::{
    fs::{File, Metadata},
    io::{self, Seek},
};

use jprof_model::samples::{Batch, Sink};
use jprof_report::formats::{BatchEncoder, Piece};

use super::{Output, OutputError, file, platform, without_temporary_name};

pub struct Stream {
    pub output: Output,
    encoder: Box<dyn BatchEncoder>,
    /// Whether batches wait in a nameless file until the end. Otherwise they go straight to the
    /// output, where they survive a crash of jprof.
    is_spooled: bool,
    file: Option<File>,
    length: u64,
    /// The first failure, and the nanoseconds of recording that all failures together have lost.
    failure: Option<(io::Error, u64)>,
}

impl Stream {
    /// Opens a stream for a live recording, whose samples cannot be taken again and so are written at
    /// once. A pipe gets them only at the end, since it could block.
    pub fn live(output: Output, encoder: Box<dyn BatchEncoder>) -> Result<Self, OutputError> {
        if output.may_block() {
            Self::spooled(output, encoder)
        } else {
            Ok(Self::new(output, encoder, None))
        }
    }

    /// Opens a stream that leaves an existing file untouched until [`Self::finish`].
    pub fn spooled(output: Output, encoder: Box<dyn BatchEncoder>) -> Result<Self, OutputError> {
        let spool = file::nameless(output.file()).map_err(|error| {
            let folder =
                if output.may_block() { std::env::temp_dir() } else { output.path.clone() };
            OutputError::Unwritable(folder, without_temporary_name(error))
        })?;
        Ok(Self::new(output, encoder, Some(spool)))
    }

    fn new(output: Output, encoder: Box<dyn BatchEncoder>, spool: Option<File>) -> Self {
        Self { output, encoder, is_spooled: spool.is_some(), file: spool, length: 0, failure: None }
    }

    /// Adds a batch. A failure leaves the file as it was, so it can take the same batch or the next.
    pub fn append(&mut self, batch: &Batch) -> Result<(), OutputError> {
        self.try_append(batch).map_err(|error| self.output.unwritable(error))
    }

    fn try_append(&mut self, batch: &Batch) -> io::Result<()> {
        let Piece { appended: bytes, rewritten } = self.encoder.encode(batch)?;
        let length = self.length;
        match &self.file {
            None => {
                let Output { path, mode, .. } = &self.output;
                self.file = Some(file::replace(path, *mode, |into| into.write_all(&bytes))?);
            }
            Some(file) => platform::as_invoking_user(|| {
                let rewrite = |(distance, bytes): &(u64, Vec<u8>)| {
                    platform::write_all_at(file, bytes, length - distance)
                };
                platform::write_all_at(file, &bytes, length)
                    .and_then(|()| rewritten.iter().try_for_each(rewrite))
                    .inspect_err(|_| drop(file.set_len(length)))
            })?,
        }
        self.length += bytes.len() as u64;
        self.encoder.confirm();
        Ok(())
    }

    pub fn metadata(&self) -> Option<Metadata> {
        self.file.as_ref()?.metadata().ok()
    }

    pub fn finish(self) -> Result<(), OutputError> {
        match (self.file, self.failure) {
            (_, Some((error, _))) if self.length == 0 => Err(self.output.unwritable(error)),
            (file, failure) => {
                match file {
                    Some(mut spool) if self.is_spooled => {
                        self.output.write(|into| {
                            spool.rewind().and_then(|()| io::copy(&mut spool, into)).map(drop)
                        })?;
                    }
                    Some(file) => file.sync_all().map_err(|error| self.output.unwritable(error))?,
                    None => {}
                }
                failure.map_or(Ok(()), |(error, nanos)| {
                    Err(OutputError::Incomplete(
                        self.output.path,
                        nanos as f64 / 1e9,
                        without_temporary_name(error),
                    ))
                })
            }
        }
    }
}

/// If a batch cannot be written, later ones are still tried, since the disk may have room again by then.
impl Sink for Stream {
    fn add(&mut self, batch: &Batch) {
        if let Err(error) = self.try_append(batch) {
            let (_, lost) = self.failure.get_or_insert((error, 0));
            *lost = lost.saturating_add(batch.range.end.saturating_sub(batch.range.start));
        }
    }
}
