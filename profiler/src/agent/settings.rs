//! What the agent is told to do, in plain values that do not depend on the command line.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, time::Duration};

use jprof_capture::record::recorder::Plan;
use jprof_model::{Pid, application::Application, events::Event, samples::Labels};
use jprof_report::formats::Format;
use url::Url;

use crate::access::Access;

pub struct Settings {
    pub plan: Plan,
    /// A warning about the settings themselves, which is logged once sampling has started.
    pub notice: Option<String>,
    /// The time that each profile covers.
    pub interval: Duration,
    pub discovery: DiscoverySettings,
    /// The application's packages, or empty to work them out from each JVM's main class.
    pub application: Application,
    pub folder: Option<FolderSettings>,
    /// The servers that take profiles.
    pub servers: Vec<ServerSettings>,
    pub traces: Option<ServerSettings>,
    /// Requests that take longer are explained, and counted in the metrics. With `None`, none are.
    pub slow_nanos: Option<u64>,
    /// The events that are recorded only because traces need them.
    pub unasked_events: BTreeSet<Event>,
    pub push: PushSettings,
    /// Where to serve the health checks and the metrics.
    pub listen: Option<SocketAddr>,
}

/// Which processes are profiled, and under which labels.
pub struct DiscoverySettings {
    /// If there are any, no other process is profiled.
    pub pids: BTreeSet<Pid>,
    /// If there are any, only processes in or below one of them are profiled.
    pub cgroups: Vec<PathBuf>,
    pub kubernetes: Option<KubernetesSettings>,
    /// Every profile gets these labels, which win over jprof's own.
    pub labels: Labels,
    /// Whether to set the `DebugNonSafepoints` flag of each JVM.
    pub debug_non_safepoints: bool,
}

pub struct KubernetesSettings {
    pub node: String,
    /// Whether only pods that ask for it in an annotation are profiled.
    pub is_opt_in: bool,
}

pub struct FolderSettings {
    pub path: PathBuf,
    pub format: &'static Format,
    /// The most bytes of disk space that the agent's files may take.
    pub limit: u64,
    /// If the format takes batches, a file grows over whole intervals until it covers this time.
    pub file_time: Duration,
}

/// The settings that apply to every server.
#[derive(Clone, Copy)]
pub struct PushSettings {
    pub thread_labels: bool,
    /// Whether samples keep their route, and the id and the name of their span.
    pub spans: bool,
    /// Whether a key of the logging context is named `route`, and so takes that label.
    pub has_route_key: bool,
    /// The most bytes that may wait for each server.
    pub queue_limit: u64,
}

pub struct ServerSettings {
    pub protocol: Protocol,
    pub url: Url,
    pub access: Access,
    pub gets_trace_ids: bool,
}

/// The kinds of server that the agent pushes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pyroscope,
    /// Profiles over OTLP.
    Otlp,
    /// Spans over OTLP.
    Traces,
}
