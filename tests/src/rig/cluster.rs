//! Runs a real kube-apiserver with RBAC. A test either acts as the kubelet, or starts a real one.

use std::{
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Container, Daemon, free_port, make_certificates, wait_until};
use crate::{copy_program, programs::command, run, static_binary};

pub const NODE: &str = "node-1";
const ADMIN_TOKEN: &str = "admin-token";

/// Returns a helm command. `CHART` in `arguments` stands for the path of jprof's chart.
pub fn helm(arguments: &str) -> Command {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/chart");
    command(&format!("helm {}", arguments.replace("CHART", chart.to_str().unwrap())))
}

pub struct Cluster {
    server: Option<Daemon>,
    _etcd: Daemon,
    /// The controller manager and the scheduler, if they run. Without them nothing creates service
    /// accounts, so the server must admit pods that have none.
    controllers: Option<Vec<Daemon>>,
    ports: [u16; 2],
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::new(None)
    }

    /// Starts a cluster with a scheduler, and with the controllers that turn a DaemonSet into pods
    /// that have a token.
    pub fn with_controllers() -> Self {
        let mut cluster = Self::new(Some(Vec::new()));
        let (config, authority) = (cluster.file("config"), cluster.file("ca.crt"));
        let manager = format!(
            "kube-controller-manager --controllers=daemonset,serviceaccount,root-ca-cert-publisher --root-ca-file={}",
            authority.display()
        );
        let options =
            format!("--kubeconfig={} --secure-port=0 --leader-elect=false", config.display());
        let start = |program: &str| Daemon::start(command(&format!("{program} {options}")));
        cluster.controllers = Some(vec![start(&manager), start("kube-scheduler")]);
        cluster
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn port(&self) -> u16 {
        self.ports[0]
    }

    fn new(controllers: Option<Vec<Daemon>>) -> Self {
        let (folder, ports) = (tempfile::tempdir().unwrap(), [free_port(), free_port()]);
        make_certificates(folder.path());
        fs::create_dir(folder.path().join("account")).unwrap();
        fs::copy(folder.path().join("ca.crt"), folder.path().join("account/ca.crt")).unwrap();
        fs::write(folder.path().join("tokens"), format!("{ADMIN_TOKEN},admin,1,system:masters"))
            .unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": format!("https://127.0.0.1:{}", ports[0]), "certificate-authority": "ca.crt"}}],
            "users": [{"name": "test", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        fs::write(folder.path().join("config"), config.to_string()).unwrap();
        let (clients, peers) =
            (format!("http://127.0.0.1:{}", ports[1]), format!("http://127.0.0.1:{}", free_port()));
        let etcd = Daemon::start(command(&format!(
            "etcd --data-dir {}/etcd --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}",
            folder.path().display()
        )));
        let mut cluster = Self { server: None, _etcd: etcd, controllers, ports, folder };
        cluster.start_server();
        cluster
    }

    pub fn start_server(&mut self) {
        let (folder, [port, etcd]) = (self.folder.path().display(), self.ports);
        let admission = if self.controllers.is_some() { "enable" } else { "disable" };
        self.server = Some(Daemon::start(command(&format!(
            "kube-apiserver --etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
             --authorization-mode=RBAC --token-auth-file={folder}/tokens --{admission}-admission-plugins=ServiceAccount \
             --tls-cert-file={folder}/server.crt --tls-private-key-file={folder}/server.key --service-account-issuer=test \
             --kubelet-client-certificate={folder}/server.crt --kubelet-client-key={folder}/server.key \
             --service-account-key-file={folder}/ca.key --service-account-signing-key-file={folder}/ca.key"
        ))));
        wait_until("the API was ready", || {
            self.client(command("kubectl get --raw /readyz")).output().unwrap().status.success()
        });
    }

    pub fn stop_server(&mut self) {
        self.server = None;
    }

    /// Points kubectl or helm at this cluster.
    pub fn client(&self, mut command: Command) -> Command {
        command
            .env("KUBECONFIG", self.folder.path().join("config"))
            .env("HOME", self.folder.path());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str, input: &str) -> String {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
        let output =
            self.client(command(&format!("kubectl {arguments}"))).stdin(file).output().unwrap();
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes a pod on `node` with containers of these names, and returns its uid.
    pub fn add_pod(&self, node: &str, metadata: Value, containers: &[&str]) -> String {
        let containers: Vec<_> =
            containers.iter().map(|name| json!({"name": name, "image": "java"})).collect();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": containers}});
        self.kubectl("create -f - -o jsonpath={.metadata.uid}", &pod.to_string())
    }

    pub fn report_running(&self, namespace: &str, pod: &str, name: &str, container: &Container) {
        let status = json!({"name": name, "containerID": format!("containerd://{}", container.id), "image": "java", "imageID": "", "ready": true, "restartCount": 0});
        let patch = json!({"status": {"phase": "Running", "containerStatuses": [status]}});
        self.kubectl(
            &format!("-n {namespace} patch pod {pod} --subresource status -p {patch}"),
            "",
        );
    }

    /// Gives the agent's container a new token, as the kubelet does.
    pub fn issue_token(&self, namespace: &str, account: &str) {
        let token = self.kubectl(&format!("-n {namespace} create token {account}"), "");
        fs::write(self.folder.path().join("token"), token).unwrap();
        fs::rename(self.folder.path().join("token"), self.folder.path().join("account/token"))
            .unwrap();
    }

    /// Builds the container that a runtime would make from the agent's pod spec. Its image holds
    /// only the static binary.
    pub fn agent_container(&self, pod: &Value) -> Container {
        let spec = &pod["containers"][0];
        let texts = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };
        let uid = run("cat /proc/sys/kernel/random/uuid");
        let mut container =
            Container::new(uid.trim(), [vec!["/jprof".into()], texts(&spec["args"])].concat());
        copy_program(&static_binary(), &container.root().join("jprof"));
        container.mount(
            &self.folder.path().join("account"),
            "/var/run/secrets/kubernetes.io/serviceaccount",
        );

        let variables = spec["env"].as_array().unwrap().iter().map(|variable| {
            let is_node = variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName";
            let value = if is_node { NODE } else { variable["value"].as_str().unwrap() };
            format!("{}={value}", variable["name"].as_str().unwrap())
        });
        let service = [
            "KUBERNETES_SERVICE_HOST=127.0.0.1".into(),
            format!("KUBERNETES_SERVICE_PORT={}", self.ports[0]),
        ];
        let security = &spec["securityContext"];
        assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
        let own = run("setpriv --dump").to_uppercase();
        let (held, lacked): (Vec<_>, _) =
            texts(&security["capabilities"]["add"]).into_iter().partition(|it| own.contains(it));
        if !lacked.is_empty() {
            let _ =
                write!(std::io::stderr(), "(without {lacked:?}, which this machine cannot grant) ");
        }
        let capabilities: Vec<_> = held.iter().map(|it| format!("CAP_{it}")).collect();

        let config = &mut container.config;
        config["root"]["readonly"] = security["readOnlyRootFilesystem"].clone();
        config["process"]["env"] = variables.chain(service).collect();
        config["process"]["user"] = json!({"uid": security["runAsUser"], "gid": 0});
        config["process"]["capabilities"] =
            json!({"bounding": capabilities, "effective": capabilities, "permitted": capabilities});
        let sysfs =
            json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]});
        config["mounts"].as_array_mut().unwrap().push(sysfs);
        let namespaces = config["linux"]["namespaces"].as_array_mut().unwrap();
        namespaces.retain(|namespace| namespace["type"] != "pid" || pod["hostPID"] != true);
        container
    }
}
