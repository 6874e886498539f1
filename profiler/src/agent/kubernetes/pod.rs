//! The few fields of a pod that jprof reads. The rest, with its secrets, is never kept.

use serde::Deserialize;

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
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// Such as `containerd://1a2b…`.
    #[serde(rename = "containerID")]
    id: String,
}

impl Pod {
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

    /// Whether it has asked to be profiled, or not to be. Anything but a yes is a no.
    pub fn wish(&self) -> Option<bool> {
        let Annotations { java_enabled, ebpf_enabled, .. } = &self.metadata.annotations;
        let answer = java_enabled.as_ref().or(ebpf_enabled.as_ref())?.trim().to_lowercase();
        Some(["true", "yes", "on", "1"].contains(&&*answer))
    }

    pub fn labels(&self, container: Option<&str>) -> Labels {
        let Metadata { name, namespace, labels, annotations, .. } = &self.metadata;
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
        ];
        labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
