//! Turns rounds into files for the folder, and into profiles for the queue.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Receiver},
};

use super::{Labels, SERVICE_NAME, directory::Directory, metrics::Metrics, queue::Queue};
use crate::{
    formats::{Format, Writer, push_requests},
    output::{OutputError, Stream},
    profile::{Profile, Totals},
    recorder::Round,
    samples::{Batch, Sink},
    symbolize::KernelNames,
};

pub struct Collected {
    pub round: Round,
    pub ends_interval: bool,
}

pub struct Delivery {
    pub directory: Option<Directory>,
    pub format: &'static Format,
    pub queue: Option<Arc<Queue>>,
    pub thread_labels: bool,
    pub metrics: Arc<Metrics>,
}

/// What one service has of the current interval.
#[derive(Default)]
struct Service {
    totals: Totals,
    file: Option<Stream>,
}

impl Delivery {
    pub fn run(mut self, rounds: Receiver<Collected>) {
        let mut kernel = KernelNames::default();
        let mut services: HashMap<Arc<Labels>, Service> = HashMap::new();
        let mut quiet_since: HashMap<Arc<Labels>, u64> = HashMap::new();
        let mut notes = BTreeSet::new();
        for Collected { round, ends_interval } in rounds {
            let known_notes = std::mem::take(&mut notes);
            let mut were_quiet = std::mem::take(&mut quiet_since);
            for (labels, mut batch) in round.into_batches(&mut kernel) {
                let service = services.entry(labels.clone()).or_default();
                self.add_up(&batch, service);
                notes.extend(batch.notes.iter().cloned());
                // An idle service gets no files. Its next chunk covers that time, so that rates hold.
                batch.span.start = were_quiet.remove(&labels).unwrap_or(batch.span.start);
                if batch.samples.is_empty() && batch.stalls.is_empty() {
                    quiet_since.insert(labels, batch.span.start);
                } else {
                    self.store(&labels, &batch, service);
                }
            }
            notes.difference(&known_notes).for_each(|note| log::warn!("{note}"));
            if ends_interval {
                self.queue.iter().for_each(|queue| queue.report_backlog());
                for (labels, service) in services.drain() {
                    let profiles = service.totals.finish().into_iter();
                    profiles
                        .filter(|it| !it.stacks.is_empty())
                        .for_each(|it| self.deliver(&labels, it));
                }
            }
        }
    }

    fn add_up(&self, batch: &Batch, service: &mut Service) {
        batch.events.values().for_each(|sampling| self.metrics.count(&sampling.quality));
        if self.queue.is_some() || !self.format.keeps_time() {
            service.totals.add(batch);
        }
    }

    fn store(&mut self, labels: &Labels, batch: &Batch, service: &mut Service) {
        if let (Some(directory), Writer::Batches(encode)) =
            (&mut self.directory, self.format.writer)
        {
            let written = directory.append(
                &labels[SERVICE_NAME],
                self.format,
                encode,
                batch,
                &mut service.file,
            );
            self.note(written);
        }
    }

    fn deliver(&mut self, labels: &Arc<Labels>, profile: Profile) {
        if let Some(queue) = &self.queue {
            push_requests(&profile, labels, self.thread_labels)
                .into_iter()
                .for_each(|it| queue.add((labels.clone(), profile.event), it));
        }
        if let (Some(directory), Writer::Profiles(write)) =
            (&mut self.directory, self.format.writer)
        {
            let written = directory.write(&labels[SERVICE_NAME], self.format, write, &profile);
            self.note(written);
        }
    }

    fn note(&self, written: Result<(), OutputError>) {
        if let Err(error) = written {
            self.metrics.file_errors.inc();
            log::warn!("{error}");
        }
    }
}
