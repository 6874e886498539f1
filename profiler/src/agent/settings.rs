//! What the agent is told to do, in plain values that do not depend on the command line.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, time::Duration};

use jprof_capture::record::recorder::Plan;
use jprof_model::{Pid, application::Application, samples::Labels};
use jprof_report::formats::Format;
use reqwest::{Url, header::HeaderValue};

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
    pub servers: Vec<ServerSettings>,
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
}

/// The settings that apply to every server.
#[derive(Clone, Copy)]
pub struct PushSettings {
    pub thread_labels: bool,
    /// Whether samples keep the id and the name of their span.
    pub spans: bool,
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
    Otlp,
}

/// How the agent identifies itself to one server, and which certificates it trusts for that server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub tenant: Option<HeaderValue>,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
}

impl Access {
    /// Takes each missing field from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            tenant: self.tenant.or(fallback.tenant),
            credentials: self.credentials.or(fallback.credentials),
            ca_file: self.ca_file.or(fallback.ca_file),
        }
    }

    /// Returns just the certificates to trust. They are no secret, so they may serve for any server.
    pub fn certificates_only(&self) -> Self {
        Self { ca_file: self.ca_file.clone(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    Basic { username: String, password: Secret },
    Bearer(Secret),
}

/// Where a secret is kept. A secret is never an option's value, since anyone on the host can read
/// a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secret {
    /// The file is read at each use, since the secret may be rotated.
    File(PathBuf),
    /// The name of an environment variable.
    Variable(&'static str),
}
