//! Limits the rate of each service's explanations, and queues their spans for the receiver.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use jprof_model::{events::Event, request::TraceId};
use jprof_report::{
    explain::{Explanation, Finding, Live},
    spans::{Source, SpanWriter},
};

use super::Origin;
use crate::agent::{Labels, SERVICE_NAME, backlog::Body, queue::Queue};

/// In the long run a service sends one explanation in this time, which is ten a second.
const NANOS_PER_EXPLANATION: u64 = 100_000_000;
/// A service that has been calm can send this many at once.
const BURST: u64 = 200;
/// An export has at most this many, which keeps it far below the limits of receivers.
const EXPORT_SIZE: usize = 50;

/// Where a person finds the agent's recordings.
pub struct Recordings {
    /// The words that run jprof on this node, such as `kubectl exec POD -- /jprof`.
    pub program: Vec<String>,
    pub folder: PathBuf,
}

impl Recordings {
    /// A JVM chooses the name of its service, so the words are quoted for the shell.
    fn command(&self, service: &str) -> Option<String> {
        let rest = ["report", self.folder.to_str()?, "--service", service];
        shlex::try_join(self.program.iter().map(String::as_str).chain(rest)).ok()
    }
}

pub struct Traces {
    queue: Arc<Queue>,
    writer: SpanWriter,
    recordings: Option<Recordings>,
    /// For each service, the time at which it will have paid for all that it has sent.
    paid_until: HashMap<String, u64>,
}

impl Traces {
    pub fn new(queue: Arc<Queue>, recordings: Option<Recordings>) -> Self {
        Self { queue, writer: SpanWriter::default(), recordings, paid_until: HashMap::new() }
    }

    /// Returns how many of `wanted` explanations the service may send now, and charges it for those.
    pub(super) fn allow(&mut self, service: &str, wanted: usize, now: u64) -> usize {
        let paid_until = self.paid_until.entry(service.into()).or_default();
        let debt = paid_until.saturating_sub(now);
        let allowed = BURST.saturating_sub(debt / NANOS_PER_EXPLANATION).min(wanted as u64);
        *paid_until = now + debt + allowed * NANOS_PER_EXPLANATION;
        allowed as usize
    }

    pub(super) fn trace_of(&self, request: &Explanation) -> TraceId {
        self.writer.trace_of(request)
    }

    /// Queues the spans of the findings of one JVM.
    pub(super) fn send(&mut self, findings: &[&Finding], origin: &Origin, live: &Live) {
        let mut labels = Labels::clone(&origin.labels);
        labels.extend(origin.traced_service.clone().map(|name| (SERVICE_NAME.into(), name)));
        let service = &origin.labels[SERVICE_NAME];
        let source = Source {
            labels: &labels,
            node: labels.get("host.name").map_or("", |it| it),
            report_command: self.recordings.as_ref().and_then(|it| it.command(service)),
            clock_origin: origin.clock_origin,
            lost_until: origin.lost_until,
        };
        for part in findings.chunks(EXPORT_SIZE) {
            let bytes = self.writer.encode(part, &source, live);
            let body = Body { bytes, requests: part.len() as u64 };
            self.queue.add((origin.labels.clone(), Event::WALL), body);
        }
    }

    pub(super) fn end_interval(&mut self, now: u64) {
        self.paid_until.retain(|_, time| *time > now);
        self.writer.forget_old_roots(now);
    }
}
