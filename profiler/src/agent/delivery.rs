//! Turns rounds into files for the folder, and into profiles for the queues.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Receiver},
};

use jprof_capture::{record::recorder::Round, unwind::symbolize::KernelNames};
use jprof_model::{
    application::Application,
    request::TraceId,
    samples::{Batch, Sink},
};
use jprof_report::{
    formats::pyroscope::push_requests,
    profile::{Profile, Totals},
};

use super::{
    Labels, SERVICE_NAME, backlog::Series, folder::Folder, metrics::Metrics, queue::Queue,
    request_labels::RequestLabels,
};
use crate::cli::Protocol;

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
    pub folder: Option<Folder>,
    /// From `--app`, or else empty.
    pub application: Application,
    /// Any that gets traces comes first.
    pub servers: Vec<Server>,
    pub thread_labels: bool,
    pub spans: bool,
    pub metrics: Arc<Metrics>,
}

/// How many requests each series has had in one interval.
type RequestCounts = HashMap<(Protocol, Series), u64>;

impl Delivery {
    pub fn run(mut self, rounds: Receiver<Collected>) {
        let mut kernel = KernelNames::default();
        let mut totals: HashMap<Arc<Labels>, Totals> = HashMap::new();
        let mut bounds: HashMap<Arc<Labels>, RequestLabels> = HashMap::new();
        let mut notes = BTreeSet::new();
        let needs_totals =
            !self.servers.is_empty() || self.folder.as_ref().is_some_and(Folder::takes_profiles);
        for Collected { round, ends_interval } in rounds {
            let known_notes = std::mem::take(&mut notes);
            for (labels, mut batch) in round.into_batches(&mut kernel) {
                identify(&mut batch, &labels, &self.application);
                batch.events.values().for_each(|sampling| self.metrics.count(&sampling.quality));
                notes.extend(batch.notes.iter().cloned());
                if needs_totals {
                    totals.entry(labels.clone()).or_insert_with(Totals::with_requests).add(&batch);
                }
                if let Some(folder) = &mut self.folder {
                    folder.add_batch(&labels, batch);
                }
            }
            notes.difference(&known_notes).for_each(|note| log::warn!("{note}"));
            if ends_interval {
                bounds.retain(|labels, _| totals.contains_key(labels));
                self.end_interval(std::mem::take(&mut totals), &mut bounds);
            }
        }
        if let Some(folder) = self.folder {
            folder.close();
        }
    }

    fn end_interval(
        &mut self,
        totals: HashMap<Arc<Labels>, Totals>,
        bounds: &mut HashMap<Arc<Labels>, RequestLabels>,
    ) {
        self.servers.iter().for_each(|server| server.queue.report_backlog());
        let mut profiles = Vec::new();
        for (labels, totals) in totals {
            profiles.extend(totals.finish().into_iter().map(|profile| (labels.clone(), profile)));
        }
        // The containers of one service can share a series, whose profiles must go in order.
        profiles.sort_by_key(|(_, profile)| profile.coverage.start());
        let mut requests = RequestCounts::new();
        for (labels, mut profile) in profiles {
            if let Some(folder) = &mut self.folder {
                folder.add_profile(&labels, &mut profile);
            }
            let is_quiet = profile.stacks.is_empty() && profile.losses.is_empty();
            if !is_quiet && !self.servers.is_empty() {
                self.push(
                    &labels,
                    profile,
                    bounds.entry(labels.clone()).or_default(),
                    &mut requests,
                );
            }
        }
        if let Some(folder) = &mut self.folder {
            folder.end_interval();
        }
    }

    fn push(
        &self,
        labels: &Arc<Labels>,
        mut profile: Profile,
        bounds: &mut RequestLabels,
        requests: &mut RequestCounts,
    ) {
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
            let series = (Arc::new(protocol.labels(labels)), profile.event);
            let earlier = requests.entry((*protocol, series.clone())).or_default();
            let encode = protocol.encoder();
            for body in push_requests(&profile, &series.0, self.thread_labels, *earlier, encode) {
                queue.add(series.clone(), body);
                *earlier += 1;
            }
        }
    }
}

/// Has the batch's files say whose samples they hold.
fn identify(batch: &mut Batch, labels: &Labels, given: &Application) {
    let sampled = batch.table.threads.iter().map(|thread| thread.process);
    for process in BTreeSet::from_iter(sampled.chain(batch.programs.keys().copied())) {
        batch.services.insert(process, &labels[SERVICE_NAME]);
    }
    if !given.is_empty() {
        batch.application = given.clone();
        return;
    }
    for program in batch.programs.values().chain(labels.get("main_class")) {
        batch.application.merge(&Application::of_program(program));
    }
}
