//! Tests the image under a real kubelet, and the .deb under real systemd, in a guest.

use std::fs;

use jprof_tests::{
    Sample,
    rig::{ADDRESS, Cluster, HOST, NODE, Node, Receiver, helm},
};
use serde_json::{Value, json};

const JAVA: &str = "/jdk/bin/java -Xmx32m -XX:TieredStopAtLevel=1 -cp /classes Trickle";

fn wait_for_work(node: &mut Node, receiver: &Receiver, service: &str) {
    let is_work = |it: &Sample| it.root() == "java/lang/Thread.run" && it.has("Split.work");
    node.wait_until(&format!("{service} had been profiled"), |_| {
        receiver.profile_of(service).only(is_work).count() >= 20
    });
}

fn start_kubelet(node: &mut Node, cluster: &Cluster) {
    let addresses =
        json!({"subnet": "10.0.2.0/24", "rangeStart": "10.0.2.100", "gateway": ADDRESS});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "ranges": [[addresses]]}});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    node.write("/etc/cni/net.d/pods.conflist", &network.to_string());
    node.write(
        "/etc/containerd/config.toml",
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/pause:latest"
        cni.bin_dir = "/usr/lib/cni"
        containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }"#,
    );
    node.run("systemctl restart containerd; for image in /payload/images/*; do ctr -n k8s.io images import $image; done");

    node.write("/etc/kubernetes/ca.crt", &fs::read_to_string(cluster.file("ca.crt")).unwrap());
    let access = fs::read_to_string(cluster.file("config")).unwrap().replace("127.0.0.1", HOST);
    node.write("/etc/kubernetes/access", &access);
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "address": "127.0.0.1",
        "cgroupDriver": "systemd", "staticPodPath": "/etc/kubernetes/pods", "resolvConf": "",
        "makeIPTablesUtilChains": false, "evictionHard": {"memory.available": "1Mi"},
    });
    node.write("/etc/kubernetes/settings", &settings.to_string());
    node.run(&format!(
        "systemd-run --unit kubelet /payload/kubelet --config /etc/kubernetes/settings \
         --kubeconfig /etc/kubernetes/access --hostname-override {NODE} --node-ip {ADDRESS}"
    ));
}

fn java_pod(name: &str, service: &str) -> String {
    let container = json!({
        "name": "app", "image": "localhost/java", "imagePullPolicy": "Never", "stdin": true,
        "command": Vec::from_iter(JAVA.split(' ')), "securityContext": {"runAsUser": 1000},
    });
    let metadata =
        json!({"name": name, "namespace": "shop", "labels": {"app.kubernetes.io/name": service}});
    let spec =
        json!({"nodeName": NODE, "containers": [container], "automountServiceAccountToken": false});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string()
}

#[test]
#[ignore = "for `cargo xtask node`"]
fn the_charts_pod_profiles_other_pods_under_a_real_kubelet() {
    let (cluster, receiver, mut node) =
        (Cluster::with_controllers(), Receiver::start(), Node::boot());
    for namespace in ["jprof", "shop"] {
        cluster.kubectl(&format!("create namespace {namespace}"), "");
    }
    node.write("/etc/kubernetes/pods/till.json", &java_pod("till", "till"));
    start_kubelet(&mut node, &cluster);
    cluster.kubectl("create -f -", &java_pod("cart-1", "cart"));
    // There is no kube-proxy to route the API's service address, so the pod is given the real one.
    let variable = |name: &str, value: &str| json!({"name": format!("KUBERNETES_SERVICE_{name}"), "value": value});
    let api = json!([variable("HOST", HOST), variable("PORT", &cluster.port().to_string())]);
    let install = helm(&format!(
        "install jprof CHART --namespace jprof --set-json extraEnv={api} --set image.repository=localhost/jprof \
         --set pyroscope.url=http://{HOST}:{},interval=5s,frequency=199",
        receiver.address.port(),
    ));
    jprof_tests::output(cluster.client(install));
    let status = || -> Value {
        let pods: Value =
            serde_json::from_str(&cluster.kubectl("-n jprof get pods -o json", "")).unwrap();
        pods["items"][0]["status"]["containerStatuses"][0].clone()
    };
    node.wait_until("the agent was ready", |_| status()["ready"] == true);

    for (service, pod) in [("cart", "cart-1"), ("till", &format!("till-{NODE}"))] {
        wait_for_work(&mut node, &receiver, service);
        let labels = receiver.pushes_of(service).pop().unwrap().labels;
        let labels = ["namespace", "pod", "container", "node"].map(|name| labels[name].clone());
        assert_eq!(labels, ["shop", pod, "app", NODE]);
    }
    let profile = receiver.profile_of("cart");
    for name in ["libjvm.so.", ".do_syscall_64"] {
        assert!(profile.percent(|sample| sample.has_part(name)) > 0.0, "no {name}:\n{profile}");
    }
    let process = node.run("cat /proc/$(pidof jprof)/status");
    for line in ["CapEff:\t000001c401080004", "Seccomp:\t2", "NoNewPrivs:\t1"] {
        assert!(process.contains(line), "no {line} in:\n{process}");
    }
    // The API server sends a bookmark event shortly before each watch times out, and the agent must
    // accept it.
    node.wait_until("a watch of the pods had timed out", |node| {
        node.run("ps -o etimes= -C jprof").trim().parse::<u32>().unwrap() > 75
    });
    assert_eq!(status()["restartCount"], 0);
    node.run("ln /var/log/pods/jprof_*/jprof/0.log /var/log/agent.log");
    jprof_tests::output(cluster.client(helm("uninstall jprof --namespace jprof")));
    cluster.kubectl("-n jprof delete pods --all --timeout=60s", "");
    let log = node.run("cat /var/log/agent.log");
    assert!(!log.contains("WARN") && log.matches("this node has").count() == 1, "{log}");
}

#[test]
#[ignore = "for `cargo xtask node`"]
fn the_deb_runs_under_real_systemd() {
    let (receiver, mut node) = (Receiver::start(), Node::boot());
    node.run("dpkg --install /payload/jprof.deb");
    assert_eq!(node.run("systemd-analyze verify jprof.service"), "");
    let url = format!("http://{HOST}:{}", receiver.address.port());
    let settings = [
        "OUTPUT_DIR=/var/lib/jprof",
        "INTERVAL=3s",
        "FREQUENCY=199",
        &format!("PYROSCOPE_URL={url}"),
    ];
    node.write("/etc/default/jprof", &settings.map(|it| format!("JPROF_{it}\n")).concat());
    node.run(&format!(
        "systemd-run --uid nobody -E OTEL_SERVICE_NAME=shop sh -c 'sleep infinity | {}'
         systemctl enable --now jprof",
        JAVA.replace("/jdk", "/payload/java/jdk").replace("/classes", "/payload/java/classes"),
    ));
    wait_for_work(&mut node, &receiver, "shop");
    let process = node.run("cat /proc/$(pidof jprof)/status");
    assert!(process.contains("CapEff:\t000001c401080004"), "{process}");
    node.run("systemctl stop jprof");
    assert_eq!(node.run("systemctl show jprof -P Result -P NRestarts"), "success\n0\n");
    let files = node.run("ls /var/lib/jprof");
    assert_eq!(files.matches("-shop.pb.gz").count(), receiver.pushes_of("shop").len(), "{files}");

    // With Debian's default for this setting, the service needs the drop-in file that the manual
    // gives.
    node.run("sysctl kernel.perf_event_paranoid=3; systemctl start jprof");
    node.wait_until("the agent had named the missing capability", |node| {
        node.run("journalctl -u jprof -o cat").contains("CAP_SYS_ADMIN")
    });
    node.write(
        "/etc/systemd/system/jprof.service.d/admin.conf",
        "[Service]\nCapabilityBoundingSet=CAP_SYS_ADMIN",
    );
    receiver.clear_pushes();
    node.run("systemctl daemon-reload; systemctl restart jprof");
    wait_for_work(&mut node, &receiver, "shop");
    node.run("systemctl disable --now jprof; dpkg --remove jprof");
}
