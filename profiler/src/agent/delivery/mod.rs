//! Builds the agent's pipeline, and runs it on the rounds that the collector ends.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::{Arc, mpsc::Receiver},
};

use jprof_capture::bpf::DETACHED_HOOKS;
use jprof_model::{application::Application, samples::Batch};

use super::{
    Labels, SERVICE_NAME, folder::Folder, metrics::Metrics, servers::Servers,
    slow_requests::SlowRequests,
};
use crate::pipeline::{Destination, EndedRound, Pipeline};

pub type AgentPipeline = Pipeline<Vec<Box<dyn Destination + Send>>>;

/// Lists all of the agent's destinations. A new one is added here.
pub fn pipeline(
    metrics: Arc<Metrics>,
    slow_requests: Option<SlowRequests>,
    folder: Option<Folder>,
    servers: Option<Servers>,
) -> AgentPipeline {
    let mut destinations: Vec<Box<dyn Destination + Send>> = Vec::new();
    destinations.push(Box::new(Diagnostics::new(metrics)));
    if let Some(slow_requests) = slow_requests {
        destinations.push(Box::new(slow_requests));
    }
    if let Some(folder) = folder {
        destinations.push(Box::new(folder));
    }
    // The servers come last, because they strip from each profile what they must not be sent.
    if let Some(servers) = servers {
        destinations.push(Box::new(servers));
    }
    Pipeline::new(None, destinations)
}

/// Returns once the collector has stopped and every destination has had its last round.
pub fn run(mut pipeline: AgentPipeline, rounds: Receiver<EndedRound>, application: &Application) {
    pipeline.run(rounds, |labels, batch| identify(batch, labels, application));
}

/// Stores the service, the pod and the application in the batch, so that a file says whose samples it holds.
fn identify(batch: &mut Batch, labels: &Labels, given: &Application) {
    let sampled = batch.table.threads.iter().map(|thread| thread.process);
    for process in BTreeSet::from_iter(sampled.chain(batch.programs.keys().copied())) {
        batch.services.insert(process, &labels[SERVICE_NAME]);
        if let Some((namespace, pod)) = labels.get("namespace").zip(labels.get("pod")) {
            batch.pods.insert(process, format!("{namespace}/{pod}"));
        }
    }
    if !given.is_empty() {
        batch.application = given.clone();
        return;
    }
    for program in batch.programs.values().chain(labels.get("main_class")) {
        batch.application.merge(&Application::of_program(program));
    }
}

/// Counts samples in the metrics, and logs the notes on what the samples could not see.
struct Diagnostics {
    metrics: Arc<Metrics>,
    notes: BTreeSet<String>,
    /// A note comes again in every round for as long as it holds, and is logged only in the first.
    previous_notes: BTreeSet<String>,
}

impl Diagnostics {
    fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, notes: BTreeSet::new(), previous_notes: BTreeSet::new() }
    }
}

impl Destination for Diagnostics {
    fn add_batch(&mut self, _: &Arc<Labels>, batch: &mut Batch) {
        batch.events.values().for_each(|sampling| self.metrics.add_samples(&sampling.quality));
        self.notes.extend(batch.notes.iter().cloned());
    }

    fn end_round(&mut self, _: bool) {
        for note in self.notes.difference(&self.previous_notes) {
            // Detached hooks are how the agent works on any busy host, and nothing to mend.
            let level = if note == DETACHED_HOOKS { log::Level::Info } else { log::Level::Warn };
            log::log!(level, "{note}");
        }
        self.previous_notes = std::mem::take(&mut self.notes);
    }
}
