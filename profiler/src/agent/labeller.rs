//! Decides which processes the agent may look at, and under which labels.
//!
//! A label with a dot in its name is one of OpenTelemetry's resource attributes. Only an OTLP
//! receiver gets such labels, and `--label` cannot give one.

use std::path::PathBuf;

use jprof_capture::target::process::{
    Process,
    cgroup::{self, Cgroups},
};

use super::{
    Labels, SERVICE_NAME,
    kubernetes::{Placement, Pods},
    naming::Service,
    settings::DiscoverySettings,
};

pub fn is_resource_attribute(label: &str) -> bool {
    label.contains('.')
}

pub struct Labeller {
    cgroups: Vec<PathBuf>,
    pods: Option<Pods>,
    /// The labels of the host and those from the settings, which win over all others.
    fixed_labels: Labels,
    /// Whether any server takes resource attributes. If none does, they are left out, so that the
    /// containers of one service share a profile.
    wants_resource_attributes: bool,
}

impl Labeller {
    pub fn new(
        settings: &DiscoverySettings,
        pods: Option<Pods>,
        wants_resource_attributes: bool,
    ) -> Self {
        let node = settings.kubernetes.as_ref().map(|it| it.node.clone());
        // In a pod, the agent's own host name is that of the pod.
        let own_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = node.clone().unwrap_or_else(own_host);
        let mut fixed_labels =
            Labels::from([("node".into(), host.clone()), ("host.name".into(), host)]);
        fixed_labels.extend(node.map(|node| ("k8s.node.name".into(), node)));
        fixed_labels.extend(settings.labels.clone());
        let cgroups: Vec<_> = settings.cgroups.iter().map(|path| cgroup::name(path)).collect();
        // A missing cgroup is no error, since a service that has yet to start has none.
        for missing in cgroups.iter().filter(|it| !cgroup::exists(it)) {
            log::warn!(
                "there is no cgroup {missing:?}, so it is profiled only if it comes; compare --cgroup with /proc/PID/cgroup"
            );
        }
        Self { cgroups, pods, fixed_labels, wants_resource_attributes }
    }

    /// Returns where a new process runs, or `None` if it must not be profiled, at least for now.
    pub fn admit(&self, process: &Process) -> Option<Placement> {
        match self.place(process)? {
            Placement::Outside if self.pods.as_ref().is_some_and(Pods::is_opt_in) => None,
            Placement::OptedOut | Placement::Unknown => None,
            placement => Some(placement),
        }
    }

    pub fn labels(&self, process: &Process, service: &Service, placement: Placement) -> Labels {
        let mut labels = service_labels(service, placement);
        if self.wants_resource_attributes {
            // Where containers are nested, the innermost comes last.
            let cgroups = Cgroups::of(process.pid());
            let container = cgroups.as_ref().and_then(|it| it.container_ids().pop());
            labels.extend(container.map(|id| ("container.id".into(), id.into())));
        }
        labels.extend(self.fixed_labels.clone());
        labels.retain(|name, _| self.wants_resource_attributes || !is_resource_attribute(name));
        labels
    }

    /// Returns the current labels of a profiled JVM, or `None` if it must no longer be profiled.
    pub fn review(&self, process: &Process, service: &Service, earlier: &Labels) -> Option<Labels> {
        match self.place(process)? {
            Placement::OptedOut => None,
            placement @ Placement::Pod { .. } => Some(self.labels(process, service, placement)),
            // A pod can be deleted while its JVM still runs.
            Placement::Unknown | Placement::Outside => Some(earlier.clone()),
        }
    }

    /// Returns `None` if the process is outside the chosen cgroups, or if it cannot be read.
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

/// In a pod, the pod names the service. The exception is a JVM whose traces have a name of their
/// own, in a pod that has chosen no name for its profiles.
fn service_labels(service: &Service, placement: Placement) -> Labels {
    let mut labels = match placement {
        Placement::Pod { labels, names_profiles }
            if names_profiles || !service.is_name_of_traces =>
        {
            return labels;
        }
        Placement::Pod { labels, .. } => labels,
        _ => service.labels.clone(),
    };
    labels.insert(SERVICE_NAME.into(), service.name.clone());
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_pod_the_name_of_the_traces_wins_unless_the_pod_names_its_profiles() {
        let name = |is_name_of_traces, names_profiles| {
            let service = Service { name: "jvm".into(), is_name_of_traces, labels: Labels::new() };
            let labels = Labels::from([(SERVICE_NAME.into(), "pod".into())]);
            service_labels(&service, Placement::Pod { labels, names_profiles })[SERVICE_NAME]
                .clone()
        };
        assert_eq!(
            [name(true, false), name(true, true), name(false, false)],
            ["jvm", "pod", "pod"]
        );
    }
}
