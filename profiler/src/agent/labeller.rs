//! Decides which processes the agent may look at, and under which labels.

use std::path::PathBuf;

use super::{
    Labels, SERVICE_NAME,
    kubernetes::{Placement, Pods},
    service_name::service_name,
};
use crate::{
    cli::AgentArguments,
    process::{
        Process,
        cgroup::{self, Cgroups},
    },
};

pub struct Labeller {
    cgroups: Vec<PathBuf>,
    pods: Option<Pods>,
    /// These win over any other.
    fixed: Labels,
}

impl Labeller {
    pub fn new(arguments: &AgentArguments, pods: Option<Pods>) -> Self {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let node = ("node".to_owned(), arguments.kubernetes_node.clone().unwrap_or_else(host));
        let cgroups: Vec<_> = arguments.cgroups.iter().map(|path| cgroup::name(path)).collect();
        // No error, since a service that has yet to start has no cgroup.
        for missing in cgroups.iter().filter(|it| !cgroup::exists(it)) {
            log::warn!(
                "there is no cgroup {missing:?}, so it is profiled only if it comes; compare --cgroup with /proc/PID/cgroup"
            );
        }
        Self {
            cgroups,
            pods,
            fixed: [node].into_iter().chain(arguments.labels.iter().cloned()).collect(),
        }
    }

    /// `None` for a process that must be left alone, at least for now.
    pub fn admit(&self, process: &Process) -> Option<Placement> {
        match self.place(process)? {
            Placement::Outside if self.pods.as_ref().is_some_and(Pods::is_opt_in) => None,
            Placement::OptedOut | Placement::Unknown => None,
            placement => Some(placement),
        }
    }

    pub fn labels(&self, process: &Process, placement: Placement) -> Labels {
        let mut labels = match placement {
            Placement::Pod(labels) => labels,
            _ => {
                let name = service_name(&process.arguments(), &process.environment());
                [(SERVICE_NAME.to_owned(), name)].into()
            }
        };
        labels.extend(self.fixed.clone());
        labels
    }

    /// The labels that a profiled JVM has now, or `None` if it must be let go.
    pub fn review(&self, process: &Process, earlier: &Labels) -> Option<Labels> {
        match self.place(process)? {
            Placement::OptedOut => None,
            placement @ Placement::Pod(_) => Some(self.labels(process, placement)),
            // A pod can be deleted while its JVM still runs.
            Placement::Unknown | Placement::Outside => Some(earlier.clone()),
        }
    }

    fn place(&self, process: &Process) -> Option<Placement> {
        if self.cgroups.is_empty() && self.pods.is_none() {
            return Some(Placement::Outside);
        }
        let cgroups = Cgroups::of(process.pid())?;
        if !self.cgroups.is_empty() && !self.cgroups.iter().any(|it| cgroups.is_below(it)) {
            return None;
        }
        match &self.pods {
            Some(pods) => Some(pods.place(&cgroups, process.age().ok()?)),
            None => Some(Placement::Outside),
        }
    }
}
