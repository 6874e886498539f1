//! Turns rounds into files for the folder, and into profiles for the queues.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Receiver},
};

use super::{
    Labels, SERVICE_NAME, directory::Directory, metrics::Metrics, queue::Queue,
    request_labels::RequestLabels,
};
use crate::{
    cli::Protocol,
    formats::{Format, Writer, pyroscope::push_requests},
    output::{OutputError, Stream},
    profile::{Profile, Totals},
    recorder::Round,
    request::TraceId,
    samples::{Batch, Sink},
    symbolize::KernelNames,
};

pub struct Collected {
    pub round: Round,
    pub ends_interval: bool,
}

pub struct Server {
    pub protocol: Protocol,
    pub queue: Arc<Queue>,
    pub gets_traces: bool,
}

pub struct Delivery {
    pub directory: Option<Directory>,
    pub format: &'static Format,
    /// Any that gets traces comes first.
    pub servers: Vec<Server>,
    pub thread_labels: bool,
    pub spans: bool,
    pub metrics: Arc<Metrics>,
}

/// What one service has of the current interval.
struct Service {
    totals: Totals,
    file: Option<Stream>,
}

impl Delivery {
    pub fn run(mut self, rounds: Receiver<Collected>) {
        let mut kernel = KernelNames::default();
        let mut services: HashMap<Arc<Labels>, Service> = HashMap::new();
        let mut quiet_since: HashMap<Arc<Labels>, u64> = HashMap::new();
        let mut bounds: HashMap<Arc<Labels>, RequestLabels> = HashMap::new();
        let mut notes = BTreeSet::new();
        for Collected { round, ends_interval } in rounds {
            let known_notes = std::mem::take(&mut notes);
            let mut were_quiet = std::mem::take(&mut quiet_since);
            for (labels, mut batch) in round.into_batches(&mut kernel) {
                let service = services
                    .entry(labels.clone())
                    .or_insert_with(|| Service { totals: Totals::with_requests(), file: None });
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
                self.servers.iter().for_each(|server| server.queue.report_backlog());
                bounds.retain(|labels, _| services.contains_key(labels));
                for (labels, service) in services.drain() {
                    let bounds = bounds.entry(labels.clone()).or_default();
                    let profiles = service.totals.finish().into_iter();
                    profiles
                        .filter(|it| !it.stacks.is_empty())
                        .for_each(|it| self.deliver(&labels, it, bounds));
                }
            }
        }
    }

    fn add_up(&self, batch: &Batch, service: &mut Service) {
        batch.events.values().for_each(|sampling| self.metrics.count(&sampling.quality));
        if !self.servers.is_empty() || !self.format.keeps_time() {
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

    fn deliver(&mut self, labels: &Arc<Labels>, profile: Profile, bounds: &mut RequestLabels) {
        if let (Some(directory), Writer::Profiles(write)) =
            (&mut self.directory, self.format.writer)
        {
            let written = directory.write(&labels[SERVICE_NAME], self.format, write, &profile);
            self.note(written);
        }
        if !self.servers.is_empty() {
            self.push(labels, profile, bounds);
        }
    }

    fn push(&self, labels: &Arc<Labels>, mut profile: Profile, bounds: &mut RequestLabels) {
        let was_full = bounds.is_full;
        bounds.bound(&mut profile, labels, self.spans);
        if bounds.is_full && !was_full {
            let service = &labels[SERVICE_NAME];
            log::warn!(
                "{service:?} has too many span names or context values for a series each, so further ones are pushed as [other]"
            );
        }
        for Server { protocol, queue, gets_traces } in &self.servers {
            if !gets_traces {
                profile.requests.iter_mut().for_each(|it| it.trace = TraceId::default());
            }
            for body in push_requests(&profile, labels, self.thread_labels, protocol.encoder()) {
                queue.add((labels.clone(), profile.event), body);
            }
        }
    }

    fn note(&self, written: Result<(), OutputError>) {
        if let Err(error) = written {
            self.metrics.file_errors.inc();
            log::warn!("{error}");
        }
    }
}
