//! Which pod a process belongs to, and whether that pod wants to be profiled.

mod pod;
mod watch;

use std::{
    collections::HashMap,
    env, fs,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jprof_capture::{record::recorder::Disclosure, target::process::cgroup::Cgroups};

use self::pod::Pod;
pub use self::watch::Watch;
use super::Labels;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The kubelet reports a container's id only a moment after starting it. A process whose container
/// is not known waits this long for that report, and is then labelled by its pod alone.
const STATUS_DELAY: Duration = Duration::from_secs(10);

/// Returns the words with which a person runs jprof in the agent's own pod.
pub fn exec_command() -> Option<Vec<String>> {
    let namespace = fs::read_to_string(Path::new(SERVICE_ACCOUNT).join("namespace")).ok()?;
    let (host, program) = (rustix::system::uname(), env::current_exe().ok()?);
    let pod = host.nodename().to_str().ok()?;
    Some(
        ["kubectl", "exec", "-n", namespace.trim(), pod, "--", program.to_str()?]
            .map(String::from)
            .into(),
    )
}

/// Where a process runs, as far as Kubernetes is concerned.
#[derive(Debug, PartialEq, Eq)]
pub enum Placement {
    Pod {
        labels: Labels,
        /// Whether the service's name in `labels` was chosen for its profiles, and so wins over any other.
        names_profiles: bool,
    },
    /// The process is in a pod that has opted out, or that has not opted in where it must.
    OptedOut,
    /// The process is in a pod that the API has not described yet or has deleted, and that may have opted out.
    Unknown,
    /// The process is in no pod.
    Outside,
}

/// This node's pods, as the API last described them.
#[derive(Clone, Default)]
pub struct Pods {
    by_uid: Arc<Mutex<HashMap<String, Pod>>>,
    is_opt_in: bool,
}

impl Pods {
    pub fn new(is_opt_in: bool) -> Self {
        Self { by_uid: Arc::default(), is_opt_in }
    }

    /// Finds the pod of a process, given its cgroups and how long it has run.
    pub fn place(&self, cgroups: &Cgroups, age: Duration) -> Placement {
        let by_uid = self.lock();
        let ids = cgroups.container_ids();
        let uids = cgroups.pod_uids();
        let by_container = by_uid.values().find_map(|pod| {
            Some((pod, Some(ids.iter().find_map(|id| pod.container_with_id(id))?)))
        });
        let by_pod = || {
            let mirror = |uid: &String| by_uid.values().find(|pod| pod.mirrors(uid));
            let pod = uids.iter().find_map(|uid| by_uid.get(uid).or_else(|| mirror(uid)))?;
            Some((pod, pod.sole_container()))
        };
        match by_container.or_else(by_pod) {
            Some((pod, _)) if !pod.wants_profiling().unwrap_or(!self.is_opt_in) => {
                Placement::OptedOut
            }
            Some((_, None)) if age < STATUS_DELAY => Placement::Unknown,
            Some((pod, container)) => Placement::Pod {
                labels: pod.labels(container),
                names_profiles: pod.names_profiles(),
            },
            None if !uids.is_empty() => Placement::Unknown,
            None => Placement::Outside,
        }
    }

    /// Says what may be recorded of a process with these cgroups, when it keeps a JVM from its CPUs.
    pub fn disclosure(&self, cgroups: Option<&Cgroups>) -> Disclosure {
        match cgroups.map(|it| self.place(it, STATUS_DELAY)) {
            Some(Placement::Pod { labels, .. }) => {
                let [namespace, pod] =
                    ["namespace", "pod"].map(|it| labels.get(it).map_or("", String::as_str));
                Disclosure::NameAndPod(format!("{namespace}/{pod}").into())
            }
            Some(Placement::Outside) => Disclosure::Name,
            Some(Placement::OptedOut | Placement::Unknown) | None => Disclosure::Nothing,
        }
    }

    pub fn is_opt_in(&self) -> bool {
        self.is_opt_in
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Pod>> {
        self.by_uid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const UID: &str = "0f8c6d1e-5b0a-4c3e-9d57-1a2b3c4d5e6f";
    const OLD: Duration = Duration::from_secs(60);

    fn pods(is_opt_in: bool, annotations: Value, labels: Value) -> Pods {
        let pod = json!({
            "metadata": {"uid": UID, "name": "cart-1", "namespace": "shop", "annotations": annotations, "labels": labels},
            "spec": {"containers": [{"name": "app"}, {"name": "proxy"}]},
            "status": {"podIP": "10.1.2.3", "containerStatuses": [{"name": "app", "containerID": format!("containerd://{}", "a".repeat(64))}]},
        });
        let pods = Pods::new(is_opt_in);
        pods.lock().insert(UID.into(), serde_json::from_value(pod).unwrap());
        pods
    }

    fn cgroups(uid: &str, digit: &str) -> Cgroups {
        Cgroups::from(format!("0::/kubepods/pod{uid}/{}\n", digit.repeat(64)))
    }

    fn label(placement: Placement, name: &str) -> Option<String> {
        let Placement::Pod { mut labels, .. } = placement else { panic!("{placement:?}") };
        labels.remove(name)
    }

    #[test]
    fn services_are_named_in_grafanas_order() {
        let name = |annotations, labels| {
            let placement = pods(false, annotations, labels).place(&cgroups(UID, "a"), OLD);
            label(placement, "service_name").unwrap()
        };
        let both =
            json!({"app.kubernetes.io/instance": "instance", "app.kubernetes.io/name": "name"});
        let otel = "resource.opentelemetry.io/service.name";
        assert_eq!(
            name(json!({"pyroscope.io/service_name": "own", otel: "otel"}), both.clone()),
            "own"
        );
        assert_eq!(
            name(json!({"pyroscope.io/service_name": " ", otel: "otel"}), both.clone()),
            "otel"
        );
        assert_eq!(name(json!({}), both), "instance");
        assert_eq!(name(json!({}), json!({"app.kubernetes.io/name": "name"})), "name");
        assert_eq!(name(json!({}), json!({})), "app");
    }

    #[test]
    fn a_pod_has_the_attributes_that_opentelemetrys_collector_looks_it_up_by() {
        let pods = pods(false, json!({}), json!({}));
        let attribute = |name| label(pods.place(&cgroups(UID, "a"), OLD), name).unwrap();
        assert_eq!(
            [
                "k8s.namespace.name",
                "k8s.pod.name",
                "k8s.pod.uid",
                "k8s.pod.ip",
                "k8s.container.name"
            ]
            .map(attribute),
            ["shop", "cart-1", UID, "10.1.2.3", "app"]
        );
    }

    #[test]
    fn annotations_opt_in_and_out() {
        let is_profiled = |is_opt_in, annotations| {
            pods(is_opt_in, annotations, json!({})).place(&cgroups(UID, "a"), OLD)
                != Placement::OptedOut
        };
        let java = "profiles.grafana.com/java.enabled";
        let ebpf = "profiles.grafana.com/cpu.ebpf.enabled";
        assert!(is_profiled(false, json!({})) && !is_profiled(true, json!({})));
        assert!(
            !is_profiled(false, json!({java: "False"})) && !is_profiled(false, json!({ebpf: "no"}))
        );
        assert!(
            is_profiled(true, json!({java: " TRUE\n", ebpf: "false"}))
                && is_profiled(true, json!({ebpf: "true"}))
        );
    }

    #[test]
    fn a_container_that_the_api_has_not_reported_is_labelled_by_its_pod_after_a_delay() {
        let pods = pods(false, json!({}), json!({}));
        let restarted = cgroups(UID, "b");
        assert_eq!(pods.place(&restarted, Duration::ZERO), Placement::Unknown);
        assert_eq!(label(pods.place(&restarted, OLD), "pod").unwrap(), "cart-1");
        assert_eq!(label(pods.place(&restarted, OLD), "container"), None);
    }

    #[test]
    fn nothing_is_disclosed_of_a_pod_that_has_opted_out_or_may_have() {
        let disclosure = |annotations, uid: &str| {
            pods(false, annotations, json!({})).disclosure(Some(&cgroups(uid, "b")))
        };
        assert_eq!(disclosure(json!({}), UID), Disclosure::NameAndPod("shop/cart-1".into()));
        let opted_out = json!({"profiles.grafana.com/java.enabled": "false"});
        assert_eq!(disclosure(opted_out, UID), Disclosure::Nothing);
        assert_eq!(disclosure(json!({}), &UID.replace('0', "9")), Disclosure::Nothing);
        assert_eq!(Pods::new(false).disclosure(None), Disclosure::Nothing);
    }

    #[test]
    fn a_static_pod_gets_the_labels_of_its_mirror_pod() {
        let hash = "5e".repeat(16);
        let pods = pods(false, json!({"kubernetes.io/config.mirror": hash}), json!({}));
        assert_eq!(label(pods.place(&cgroups(&hash, "b"), OLD), "pod").unwrap(), "cart-1");
    }

    #[test]
    fn a_pod_that_may_have_opted_out_waits_for_the_api() {
        let pods = pods(false, json!({}), json!({}));
        let stranger = cgroups(&UID.replace('0', "9"), "b");
        assert_eq!(pods.place(&stranger, OLD), Placement::Unknown);
        assert_eq!(
            pods.place(&Cgroups::from("0::/system.slice/a.service".to_owned()), OLD),
            Placement::Outside
        );
        // A JVM can outlive the deletion of its pod.
        pods.lock().clear();
        assert_eq!(pods.place(&cgroups(UID, "a"), OLD), Placement::Unknown);
    }
}
