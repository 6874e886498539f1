//! The destination that explains slow requests as they happen, for the metrics and for traces.

mod metrics;
#[cfg(test)]
mod tests;
mod traces;

use std::{collections::HashMap, sync::Arc};

use jprof_model::{Pid, samples::Batch};
use jprof_report::{
    explain::{Live, SlowRequest},
    spans::exported_span,
};

pub use self::{
    metrics::SlowRequestMetrics,
    traces::{Recordings, Traces},
};
use super::{Labels, SERVICE_NAME, metrics::Metrics};
use crate::pipeline::Destination;

/// A JVM that has had no batch for this long has ended.
const FORGET_NANOS: u64 = 60_000_000_000;

/// What the batches have said of one JVM.
#[derive(Clone, Default)]
struct Origin {
    labels: Arc<Labels>,
    /// The `service.name` of the JVM's own spans, if that is known.
    traced_service: Option<String>,
    clock_origin: u64,
    /// The end of the last time in which samples were lost, or zero.
    lost_until: u64,
    seen_until: u64,
}

pub struct SlowRequests {
    live: Live,
    origins: HashMap<Pid, Origin>,
    /// The end of the latest batch.
    now: u64,
    traces: Option<Traces>,
    metrics: Arc<Metrics>,
}

impl SlowRequests {
    pub fn new(slow_nanos: u64, traces: Option<Traces>, metrics: Arc<Metrics>) -> Self {
        let live = Live::new(slow_nanos, traces.is_some());
        Self { live, origins: HashMap::new(), now: 0, traces, metrics }
    }

    fn report(&mut self, is_last: bool) {
        let mut by_service = HashMap::<_, Vec<SlowRequest>>::new();
        for request in self.live.take_slow(is_last) {
            if let Some(origin) = self.origins.get(&request.process()) {
                by_service.entry(&origin.labels[SERVICE_NAME]).or_default().push(request);
            }
        }
        self.metrics.add_unmatched(self.live.take_unmatched());
        for (service, requests) in by_service {
            let allow = |it: &mut Traces| it.allow(service, requests.len(), self.now);
            let limit = self.traces.as_mut().map_or(0, allow);
            let findings = self.live.triage(requests, limit);
            for finding in &findings {
                let request = &finding.explanation;
                let sent = self.traces.as_ref().filter(|_| finding.is_chosen);
                let exported = exported_span(&request.request).map(|_| request.request.trace);
                let trace = sent.map(|it| it.trace_of(request)).or(exported);
                self.metrics.slow_requests.add(service, finding, trace, self.now);
            }
            if let Some(traces) = &mut self.traces {
                let left_out = findings.iter().map(|it| it.parts - u64::from(it.is_chosen));
                self.metrics.add_rate_limited(left_out.sum());
                let mut by_process = HashMap::<_, Vec<_>>::new();
                for finding in findings.iter().filter(|it| it.is_chosen) {
                    by_process
                        .entry(finding.explanation.footprint.process)
                        .or_default()
                        .push(finding);
                }
                for (process, chosen) in by_process {
                    traces.send(&chosen, &self.origins[&process], &self.live);
                }
            }
        }
    }
}

impl Destination for SlowRequests {
    fn add_batch(&mut self, labels: &Arc<Labels>, batch: &mut Batch) {
        self.live.add(batch);
        self.now = self.now.max(batch.range.end);
        let lost_until = batch.losses.iter().map(|it| it.range.end).max().unwrap_or(0);
        let mut processes = Vec::from_iter(batch.table.threads.iter().map(|it| it.process));
        processes.dedup();
        for process in processes {
            let origin = self.origins.entry(process).or_default();
            *origin = Origin {
                labels: labels.clone(),
                traced_service: batch
                    .traced_services
                    .get(&process)
                    .cloned()
                    .or(origin.traced_service.take()),
                clock_origin: batch.clock_origin,
                lost_until: origin.lost_until.max(lost_until),
                seen_until: batch.range.end,
            };
        }
    }

    fn end_batches(&mut self) {
        self.report(false);
    }

    fn end_interval(&mut self) {
        self.origins.retain(|_, it| it.seen_until.saturating_add(FORGET_NANOS) >= self.now);
        self.metrics.slow_requests.remove_old(self.now);
        self.traces.iter_mut().for_each(|traces| traces.end_interval(self.now));
    }

    fn close(&mut self) {
        self.report(true);
    }
}
