//! The agent's own metrics, and the heartbeat that the health checks go by.

use std::{
    sync::{Mutex, PoisonError, atomic::AtomicU64},
    time::{Duration, Instant},
};

use jprof_common::record::Outcome;
use jprof_model::samples::Quality;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use rustix::time::{ClockId, clock_gettime};

use super::slow_requests::SlowRequestMetrics;

type ByLabel = Family<[(&'static str, String); 1], Counter>;

#[derive(Clone, Copy, Debug)]
pub enum PushResult {
    Accepted,
    Retried,
    Refused,
    Dropped,
}

/// Why one of the agent's files was deleted.
#[derive(Clone, Copy)]
pub enum Deletion {
    Limit,
    FullDisk,
}

#[derive(Default)]
pub struct Metrics {
    registry: Registry,
    samples: ByLabel,
    pushes: ByLabel,
    explanations: ByLabel,
    pub slow_requests: SlowRequestMetrics,
    deleted_files: ByLabel,
    stale: Counter,
    guessed: Counter,
    missed_contexts: Counter,
    pub lost: Counter,
    pub attach_errors: Counter,
    pub file_errors: Counter,
    pub folder_bytes: Gauge,
    pub kubernetes_errors: Counter,
    pub jvms: Gauge,
    pub queue_bytes: Gauge,
    pub queue_profiles: Gauge,
    pub map_errors: Counter,
    pub detached_seconds: Counter<f64, AtomicU64>,
    cpu_seconds: Counter<f64, AtomicU64>,
    resident_bytes: Gauge,
    last_heartbeat: Mutex<Option<Instant>>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self::default();
        let registry = &mut metrics.registry;
        registry.register(
            "jprof_samples",
            "Samples, by how their walk ended",
            metrics.samples.clone(),
        );
        registry.register(
            "jprof_stale_samples",
            "Samples with a frame that was freed before it had a name",
            metrics.stale.clone(),
        );
        registry.register(
            "jprof_guessed_samples",
            "Samples whose stack was walked with a guessed step, and may lack a frame",
            metrics.guessed.clone(),
        );
        registry.register(
            "jprof_missed_contexts",
            "Samples whose span or logging context could not be read",
            metrics.missed_contexts.clone(),
        );
        registry.register(
            "jprof_lost_samples",
            "Samples that did not fit in the ring buffer",
            metrics.lost.clone(),
        );
        registry.register("jprof_jvms", "JVMs that are being profiled", metrics.jvms.clone());
        registry.register(
            "jprof_attach_errors",
            "Processes that may be JVMs, and could not be read",
            metrics.attach_errors.clone(),
        );
        registry.register("jprof_pushes", "Pushes, by their result", metrics.pushes.clone());
        registry.register(
            "jprof_explanations",
            "Explanations of slow requests for the receiver of traces, by what became of them",
            metrics.explanations.clone(),
        );
        metrics.slow_requests.register(registry);
        registry.register(
            "jprof_queue_bytes",
            "Bytes that wait for the server",
            metrics.queue_bytes.clone(),
        );
        registry.register(
            "jprof_queue_profiles",
            "Profiles and exports of spans that wait for the server",
            metrics.queue_profiles.clone(),
        );
        registry.register(
            "jprof_map_errors",
            "Updates of BPF maps that the kernel refused",
            metrics.map_errors.clone(),
        );
        registry.register(
            "jprof_file_errors",
            "Profiles that could not be written to the folder",
            metrics.file_errors.clone(),
        );
        registry.register(
            "jprof_deleted_files",
            "Files that were deleted from the folder to make room, by the reason",
            metrics.deleted_files.clone(),
        );
        registry.register(
            "jprof_folder_bytes",
            "Disk space that the agent's files take",
            metrics.folder_bytes.clone(),
        );
        registry.register(
            "jprof_kubernetes_errors",
            "Failures to list this node's pods",
            metrics.kubernetes_errors.clone(),
        );
        registry.register(
            "jprof_hooks_detached_seconds",
            "Time for which the host was busy and had no slow work, so that most hooks were detached",
            metrics.detached_seconds.clone(),
        );
        registry.register(
            "process_cpu_seconds",
            "CPU time of the agent's process",
            metrics.cpu_seconds.clone(),
        );
        registry.register(
            "process_resident_memory_bytes",
            "Resident memory, without BPF maps",
            metrics.resident_bytes.clone(),
        );
        // Every series starts at zero, since Prometheus would not see its first increase otherwise.
        metrics.add_samples(&Quality {
            outcomes: Outcome::ALL.map(|outcome| (outcome, 0)).into(),
            ..Quality::default()
        });
        for result in
            [PushResult::Accepted, PushResult::Retried, PushResult::Refused, PushResult::Dropped]
        {
            metrics.add_pushes(result, 0, 0);
        }
        metrics.add_rate_limited(0);
        metrics.add_unmatched(0);
        for reason in [Deletion::Limit, Deletion::FullDisk] {
            metrics.add_deleted_files(reason, 0);
        }
        metrics
    }

    pub fn add_samples(&self, quality: &Quality) {
        for (outcome, count) in &quality.outcomes {
            self.samples
                .get_or_create(&[("outcome", outcome.name().replace(' ', "_"))])
                .inc_by(*count);
        }
        self.stale.inc_by(quality.stale);
        self.guessed.inc_by(quality.guessed);
        self.missed_contexts.inc_by(quality.missed_contexts);
    }

    /// Counts a push that explains this many slow `requests`.
    pub fn add_push(&self, result: PushResult, requests: u64) {
        self.add_pushes(result, 1, requests);
    }

    fn add_pushes(&self, result: PushResult, count: u64, requests: u64) {
        let label = [("result", format!("{result:?}").to_lowercase())];
        self.pushes.get_or_create(&label).inc_by(count);
        // Each explanation counts once, so that they add up to the slow requests.
        if !matches!(result, PushResult::Retried) {
            self.explanations.get_or_create(&label).inc_by(requests);
        }
    }

    /// Counts late writes to clients that fit no request, and so cannot be explained.
    pub fn add_unmatched(&self, writes: u64) {
        self.add_explanations("unmatched", writes);
    }

    /// Counts slow requests that get no spans, since their service has too many.
    pub fn add_rate_limited(&self, requests: u64) {
        self.add_explanations("rate_limited", requests);
    }

    fn add_explanations(&self, result: &str, count: u64) {
        self.explanations.get_or_create(&[("result", result.into())]).inc_by(count);
    }

    pub fn add_deleted_files(&self, reason: Deletion, count: u64) {
        let reason = match reason {
            Deletion::Limit => "limit",
            Deletion::FullDisk => "full_disk",
        };
        self.deleted_files.get_or_create(&[("reason", reason.into())]).inc_by(count);
    }

    pub fn record_heartbeat(&self) {
        *self.last_heartbeat.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    /// Returns the time since the collector's loop last ran, or `None` before sampling has started.
    pub fn since_heartbeat(&self) -> Option<Duration> {
        self.last_heartbeat
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .map(|last| last.elapsed())
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn text(&self) -> String {
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        self.cpu_seconds.inc_by(cpu.as_secs_f64() - self.cpu_seconds.get());
        let pages = procfs::process::Process::myself()
            .and_then(|it| it.statm())
            .map_or(0, |it| it.resident);
        self.resident_bytes.set((pages * procfs::page_size()) as i64);
        let mut text = String::new();
        let _ = encode(&mut text, &self.registry);
        text
    }
}
