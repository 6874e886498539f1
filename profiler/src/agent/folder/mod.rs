//! The destination that stores profiles in `--output-dir`.
//!
//! A rate is a total divided by the time that the files cover, so they must also cover a service's
//! quiet time, in which it had no samples. A file for each quiet interval would crowd real profiles
//! out of the folder. So quiet time is added to the service's next file, and gets an empty file of
//! its own only if no samples come for a long time.

mod directory;
mod names;
mod privacy;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jprof_model::{
    events::{Event, Unit},
    samples::Batch,
};
use jprof_report::{
    formats::{Format, Writer},
    profile::Profile,
};

use self::directory::Directory;
use super::{Labels, SERVICE_NAME, metrics::Metrics, settings::FolderSettings};
use crate::{
    output::{OutputError, Stream},
    pipeline::{Aggregation, Destination},
};

/// Quiet time is written after at most this many intervals, so a reader never lacks more of it.
const MAX_QUIET_INTERVALS: u32 = 20;

pub struct Folder {
    directory: Directory,
    format: &'static Format,
    max_quiet_time: Duration,
    /// The services that have been recorded in the current interval.
    running: HashSet<Arc<Labels>>,
    file_time: Duration,
    /// How many intervals a file of batches covers, and how many of them the present files have had.
    intervals_in_file: u32,
    intervals_so_far: u32,
    /// The file of each service that still grows, if the format takes batches.
    growing: HashMap<Arc<Labels>, Option<Stream>>,
    /// Quiet time that no file covers yet, as the empty batch that would be written for it.
    quiet_batches: HashMap<Arc<Labels>, Batch>,
    /// Quiet time that no file covers yet, if the format takes profiles instead of batches.
    quiet_profiles: HashMap<(Arc<Labels>, Event), Profile>,
    /// Whether the last write failed. Only the first failure in a row is logged.
    is_failing: bool,
    metrics: Arc<Metrics>,
}

impl Folder {
    pub fn open(
        FolderSettings { path, format, limit, file_time }: FolderSettings,
        interval: Duration,
        metrics: Arc<Metrics>,
    ) -> Result<Self, OutputError> {
        Ok(Self {
            directory: Directory::open(path, limit, metrics.clone())?,
            format,
            max_quiet_time: interval * MAX_QUIET_INTERVALS,
            file_time,
            intervals_in_file: file_time.div_duration_f64(interval).ceil() as u32,
            intervals_so_far: 0,
            running: HashSet::new(),
            growing: HashMap::new(),
            quiet_batches: HashMap::new(),
            quiet_profiles: HashMap::new(),
            is_failing: false,
            metrics,
        })
    }

    /// Returns whether the format is written from an interval's totals, and not batch by batch.
    fn takes_profiles(&self) -> bool {
        !self.format.keeps_time()
    }

    fn write_batch(&mut self, labels: &Arc<Labels>, batch: &Batch) {
        let Writer::Batches(new_encoder) = self.format.writer else { return };
        // A file is named after its first sample or response. With quiet time the batch can begin long
        // before that, and a later run deletes the files with the oldest names first.
        let times = batch.samples.iter().map(|sample| sample.time);
        let first = times.chain(batch.responses.iter().map(|it| it.written)).min().unwrap_or(0);
        let start = UNIX_EPOCH + Duration::from_nanos(first.max(batch.range.start));
        let service = &labels[SERVICE_NAME];
        let ending = self.format.endings[0];
        let file = self.growing.entry(labels.clone()).or_default();
        let new_encoder = || new_encoder(self.file_time);
        let written = self.directory.append(service, start, ending, new_encoder, batch, file);
        self.record_result(written);
    }

    fn write_profile(&mut self, labels: &Labels, profile: &Profile, start: SystemTime) {
        let Writer::Profiles(write) = self.format.writer else { return };
        // A profile is usually taken to be of CPU time, so only the other kinds name their event.
        let ending = match profile.event.unit == Unit::CpuTime {
            true => self.format.endings[0].to_owned(),
            false => format!(".{}{}", profile.event.name, self.format.endings[0]),
        };
        let written = self.directory.write(&labels[SERVICE_NAME], start, &ending, write, profile);
        self.record_result(written);
    }

    /// Counts a failed write, and logs when writes begin to fail and when they work again.
    fn record_result(&mut self, written: Result<(), OutputError>) {
        self.metrics.file_errors.inc_by(written.is_err().into());
        match (std::mem::replace(&mut self.is_failing, written.is_err()), written) {
            (false, Err(error)) => log::warn!("{error}"),
            (true, Ok(())) => log::info!("profiles are written to the folder again"),
            _ => {}
        }
    }
}

impl Destination for Folder {
    fn aggregation(&self) -> Aggregation {
        if self.takes_profiles() { Aggregation::ByRequest } else { Aggregation::None }
    }

    fn add_batch(&mut self, labels: &Arc<Labels>, batch: &mut Batch) {
        self.running.insert(labels.clone());
        if self.takes_profiles() {
            return;
        }
        let own_start = batch.range.start;
        if let Some(quiet) = self.quiet_batches.remove(labels) {
            batch.range.start = quiet.range.start;
        }
        let is_quiet = batch.samples.is_empty()
            && batch.responses.is_empty()
            && batch.replies.is_empty()
            && batch.stalls.is_empty()
            && batch.losses.is_empty();
        let time = Duration::from_nanos(batch.range.end.saturating_sub(batch.range.start));
        if is_quiet && time < self.max_quiet_time {
            self.quiet_batches.insert(labels.clone(), batch.clone());
        } else {
            self.write_batch(labels, batch);
        }
        // The totals get the batch next, and must not count the quiet time again.
        batch.range.start = own_start;
    }

    fn add_profile(&mut self, labels: &Arc<Labels>, profile: &mut Profile) {
        if !self.takes_profiles() {
            return;
        }
        let key = (labels.clone(), profile.event);
        let start = profile.start();
        let own_coverage = profile.coverage.clone();
        if let Some(quiet) = self.quiet_profiles.remove(&key) {
            profile.coverage.include(&quiet.coverage);
        }
        let is_quiet = profile.stacks.is_empty() && profile.losses.is_empty();
        if is_quiet && profile.coverage.duration() < self.max_quiet_time {
            self.quiet_profiles.insert(key, profile.clone());
        } else {
            self.write_profile(labels, profile, start);
        }
        // The servers get the profile next. They show it at its start, so it must cover only its own interval.
        profile.coverage = own_coverage;
    }

    /// Writes the quiet time of the services that have ended, and closes the files that are complete.
    fn end_interval(&mut self) {
        let running = std::mem::take(&mut self.running);
        let batches = Vec::from_iter(self.quiet_batches.extract_if(|it, _| !running.contains(it)));
        batches.iter().for_each(|(labels, batch)| self.write_batch(labels, batch));
        let profiles = self.quiet_profiles.extract_if(|(it, _), _| !running.contains(it));
        for ((labels, _), profile) in Vec::from_iter(profiles) {
            self.write_profile(&labels, &profile, profile.start());
        }
        self.intervals_so_far = (self.intervals_so_far + 1) % self.intervals_in_file;
        self.growing.retain(|labels, _| self.intervals_so_far != 0 && running.contains(labels));
    }

    /// Writes the quiet time of all services.
    fn close(&mut self) {
        self.running.clear();
        self.end_interval();
    }
}
