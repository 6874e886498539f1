//! The few fields of a pod that jprof reads. The rest, with its secrets, is never kept.

use serde::{Deserialize, Deserializer};

use crate::agent::{Labels, SERVICE_NAME, label_value};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub resource_version: String,
    name: String,
    namespace: String,
    labels: PodLabels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct PodLabels {
    #[serde(rename = "app.kubernetes.io/instance")]
    instance: Option<String>,
    #[serde(rename = "app.kubernetes.io/name")]
    name: Option<String>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "pyroscope.io/service_name")]
    pyroscope_name: Option<String>,
    #[serde(rename = "resource.opentelemetry.io/service.name")]
    otel_name: Option<String>,
    #[serde(rename = "profiles.grafana.com/java.enabled")]
    java_enabled: Option<String>,
    #[serde(rename = "profiles.grafana.com/cpu.ebpf.enabled")]
    ebpf_enabled: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "list")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "list")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "list")]
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(rename = "podIP")]
    address: String,
    #[serde(deserialize_with = "list")]
    container_statuses: Vec<Container>,
    #[serde(deserialize_with = "list")]
    init_container_statuses: Vec<Container>,
    #[serde(deserialize_with = "list")]
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// The id has the runtime as a prefix, as in `containerd://1a2b…`.
    #[serde(rename = "containerID")]
    id: String,
}

/// Reads a list that may be `null`. The API gives that for an empty list that it cannot leave out,
/// as in a bookmark event.
pub fn list<'a, D: Deserializer<'a>, T: Deserialize<'a>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Pod {
    /// Returns whether this is the mirror of the static pod `uid`. The API knows a static pod only
    /// by its mirror, which has a uid of its own, whereas cgroups have the static pod's uid.
    pub fn mirrors(&self, uid: &str) -> bool {
        self.metadata.annotations.mirror_of.as_deref() == Some(uid)
    }

    pub fn container_with_id(&self, id: &str) -> Option<&str> {
        let status = &self.status;
        let all = [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ];
        all.into_iter().flatten().find(|it| it.id.ends_with(id)).map(|it| &*it.name)
    }

    pub fn sole_container(&self) -> Option<&str> {
        match (
            &*self.spec.containers,
            &*self.spec.init_containers,
            &*self.spec.ephemeral_containers,
        ) {
            ([only], [], []) => Some(&only.name),
            _ => None,
        }
    }

    /// Returns whether the pod's annotation asks for profiling, or `None` if it has no such
    /// annotation. Any value that is not a clear yes counts as a no.
    pub fn wants_profiling(&self) -> Option<bool> {
        let Annotations { java_enabled, ebpf_enabled, .. } = &self.metadata.annotations;
        let answer = java_enabled.as_ref().or(ebpf_enabled.as_ref())?.trim().to_lowercase();
        Some(["true", "yes", "on", "1"].contains(&&*answer))
    }

    /// Returns whether the pod has an annotation that names the service for its profiles in particular.
    pub fn names_profiles(&self) -> bool {
        self.metadata.annotations.pyroscope_name.as_deref().and_then(label_value).is_some()
    }

    pub fn labels(&self, container: Option<&str>) -> Labels {
        let Metadata { uid, name, namespace, labels, annotations, .. } = &self.metadata;
        let chosen =
            [&annotations.pyroscope_name, &annotations.otel_name, &labels.instance, &labels.name];
        let names = chosen.into_iter().flatten().map(String::as_str).chain(container);
        let first = self.spec.containers.first().map(|it| &*it.name);
        let service = names.chain(first).find_map(label_value);
        let labels = [
            (SERVICE_NAME, service.or_else(|| label_value(name))),
            ("namespace", label_value(namespace)),
            ("pod", label_value(name)),
            ("container", container.and_then(label_value)),
            ("k8s.namespace.name", label_value(namespace)),
            ("k8s.pod.name", label_value(name)),
            ("k8s.pod.uid", label_value(uid)),
            // By default, OpenTelemetry's Collector finds a pod by this address. Without it, the
            // Collector would take the agent's own pod for the JVM's.
            ("k8s.pod.ip", label_value(&self.status.address)),
            ("k8s.container.name", container.and_then(label_value)),
        ];
        labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
