//! The destination that encodes each profile for each server, and puts it in that server's queue.

use std::{collections::HashMap, sync::Arc};

use jprof_model::request::TraceId;
use jprof_report::{formats::pyroscope::push_requests, profile::Profile};

use super::{
    Labels, SERVICE_NAME,
    backlog::Series,
    metrics::Metrics,
    queue::Queue,
    request_labels::RequestLabels,
    settings::{Protocol, PushSettings, ServerSettings},
};
use crate::pipeline::{Aggregation, Destination};

pub struct Server {
    protocol: Protocol,
    gets_trace_ids: bool,
    pub queue: Arc<Queue>,
    /// How many pushes each series has had in the current interval.
    pushes: HashMap<Series, u64>,
}

impl Server {
    pub fn new(settings: &ServerSettings, queue_limit: u64, metrics: Arc<Metrics>) -> Self {
        let ServerSettings { protocol, gets_trace_ids, .. } = *settings;
        let queue = Arc::new(Queue::new(protocol, queue_limit, metrics));
        Self { protocol, gets_trace_ids, queue, pushes: HashMap::new() }
    }

    /// Erases the profile's trace ids if this server must not get them.
    fn enqueue(&mut self, labels: &Labels, profile: &mut Profile, thread_labels: bool) {
        if !self.gets_trace_ids {
            profile.requests.iter_mut().for_each(|it| it.trace = TraceId::default());
        }
        let series = (Arc::new(self.protocol.labels(labels)), profile.event);
        let pushes = self.pushes.entry(series.clone()).or_default();
        let encode = self.protocol.encoder();
        for body in push_requests(profile, &series.0, thread_labels, *pushes, encode) {
            self.queue.add(series.clone(), body);
            *pushes += 1;
        }
    }
}

#[derive(Default)]
struct ServiceState {
    request_labels: RequestLabels,
    /// Whether the service has had a profile in the current interval, with or without samples.
    is_running: bool,
}

pub struct Servers {
    servers: Vec<Server>,
    settings: PushSettings,
    services: HashMap<Arc<Labels>, ServiceState>,
}

impl Servers {
    /// Returns `None` if there is no server, so that no profile is made for nothing.
    pub fn new(mut servers: Vec<Server>, settings: PushSettings) -> Option<Self> {
        // Trace ids are erased in place, so the servers that get them must have their turn first.
        servers.sort_by_key(|server| !server.gets_trace_ids);
        (!servers.is_empty()).then(|| Self { servers, settings, services: HashMap::new() })
    }
}

impl Destination for Servers {
    fn aggregation(&self) -> Aggregation {
        Aggregation::ByRequest
    }

    fn end_round(&mut self, ends_interval: bool) {
        if ends_interval {
            self.servers.iter().for_each(|server| server.queue.report_backlog());
        }
    }

    fn add_profile(&mut self, labels: &Arc<Labels>, profile: &mut Profile) {
        let ServiceState { request_labels, is_running } =
            self.services.entry(labels.clone()).or_default();
        *is_running = true;
        if profile.stacks.is_empty() && profile.losses.is_empty() {
            return;
        }
        let had_overflowed = request_labels.has_overflowed;
        request_labels.limit(profile, labels, &self.settings);
        if request_labels.has_overflowed && !had_overflowed {
            let service = &labels[SERVICE_NAME];
            log::warn!(
                "{service:?} has too many routes, span names or context values for a series each, so further ones are pushed as [other]"
            );
        }
        for server in &mut self.servers {
            server.enqueue(labels, profile, self.settings.thread_labels);
        }
    }

    fn end_interval(&mut self) {
        self.services.retain(|_, service| std::mem::take(&mut service.is_running));
        self.servers.iter_mut().for_each(|server| server.pushes.clear());
    }
}
