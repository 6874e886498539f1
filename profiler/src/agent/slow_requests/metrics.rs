//! The metrics to alert on: slow requests and the time that they lose, by service, route and cause.

use std::{
    collections::HashMap,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use jprof_model::request::TraceId;
use jprof_report::explain::Finding;
use prometheus_client::{
    metrics::{counter::Counter, exemplar::CounterWithExemplar, family::Family},
    registry::Registry,
};

use crate::agent::label_value;

/// Past either number of series, a new one has [`OTHER`] for its route. A span's name, which stands
/// in for a route, can have any number of values.
const MAX_SERIES_OF_SERVICE: usize = 200;
const MAX_SERIES: usize = 2000;
const OTHER: &str = "[other]";
/// A series that has not grown for this long is removed, to make room for others.
const MAX_IDLE_NANOS: u64 = 3_600_000_000_000;

type Series = [(&'static str, String); 3];
type Exemplar = [(&'static str, String); 1];

#[derive(Default)]
pub struct SlowRequestMetrics {
    requests: Family<Series, CounterWithExemplar<Exemplar>>,
    lost_seconds: Family<Series, Counter<f64, AtomicU64>>,
    /// When each series of each service last grew.
    used: Mutex<HashMap<String, HashMap<Series, u64>>>,
}

impl SlowRequestMetrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "jprof_slow_requests",
            "Requests that took longer than --slower-than, by their main cause",
            self.requests.clone(),
        );
        registry.register(
            "jprof_slow_request_lost_seconds",
            "Time that slow requests have lost to their main cause",
            self.lost_seconds.clone(),
        );
    }

    /// `trace` is the id under which the trace store has the request, if it does.
    pub(super) fn add(&self, service: &str, finding: &Finding, trace: Option<TraceId>, now: u64) {
        let request = &finding.explanation;
        let route = request.route.as_deref().and_then(label_value).unwrap_or_default();
        let series = self.admit(service, route, finding.kind().name(), now);
        let exemplar = trace.map(|it| [("trace_id", it.to_string())]);
        let time = UNIX_EPOCH + Duration::from_nanos(request.range.end);
        let counter = self.requests.get_or_create(&series);
        match exemplar {
            Some(_) => counter.inc_by(finding.new_requests, exemplar, Some(time)),
            // This keeps the last exemplar, which `inc_by` would remove.
            None => counter.inner().fetch_add(finding.new_requests, Ordering::Relaxed),
        };
        self.lost_seconds.get_or_create(&series).inc_by(finding.lost_nanos as f64 / 1e9);
    }

    /// Returns the series to count in, and notes that it is in use.
    fn admit(&self, service: &str, route: String, cause: &str, now: u64) -> Series {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let is_full = used.values().map(HashMap::len).sum::<usize>() >= MAX_SERIES;
        let own = used.entry(service.into()).or_default();
        let mut series = [("service", service.into()), ("route", route), ("cause", cause.into())];
        if (is_full || own.len() >= MAX_SERIES_OF_SERVICE) && !own.contains_key(&series) {
            series[1].1 = OTHER.into();
        }
        own.insert(series.clone(), now);
        series
    }

    pub(super) fn remove_old(&self, now: u64) {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        for own in used.values_mut() {
            for (series, _) in own.extract_if(|_, time| time.saturating_add(MAX_IDLE_NANOS) < now) {
                self.requests.remove(&series);
                self.lost_seconds.remove(&series);
            }
        }
        used.retain(|_, own| !own.is_empty());
    }
}
