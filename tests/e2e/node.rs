//! Tests the image under a real kubelet, and the .deb under real systemd, in a guest.

use std::{
    fs,
    process::{Command, Output},
};

use jiff::Timestamp;
use jprof_tests::{
    Profile, Sample, Sandbox, output,
    rig::{ADDRESS, Cluster, HOST, Jaeger, Node, Receiver, helm},
};
use serde_json::{Value, json};

/// The API server reaches a kubelet by the name of its node, and here that must lead to loopback.
const NODE: &str = "localhost";
const JAVA: &str = "/jdk/bin/java -Xmx32m -XX:TieredStopAtLevel=1 -cp /classes Trickle";

fn wait_for_work(node: &mut Node, receiver: &Receiver, service: &str) {
    let is_work = |it: &Sample| it.root() == "java/lang/Thread.run" && it.has("Split.work");
    node.wait_until(&format!("{service} had been profiled"), |_| {
        receiver.profile_of(service).only(is_work).count() >= 20
    });
}

/// Copies a profile out of the guest, whose console carries only text.
fn profile_in(node: &mut Node, path: &str) -> Profile {
    let dump = node.run(&format!("od -An -v -tu1 {path}"));
    let bytes = Vec::from_iter(dump.split_whitespace().map(|it| it.parse::<u8>().unwrap()));
    Profile::read(&Sandbox::with_files(&[("copy.pb.gz", &bytes)]).path("copy.pb.gz"))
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
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "address": ADDRESS,
        "port": node.forwarded_port, "authorization": {"mode": "AlwaysAllow"},
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
        "cgroupDriver": "systemd", "staticPodPath": "/etc/kubernetes/pods", "resolvConf": "",
        "makeIPTablesUtilChains": false, "evictionHard": {"memory.available": "1Mi"},
    });
    node.write("/etc/kubernetes/settings", &settings.to_string());
    node.run(&format!(
        "systemd-run --unit kubelet /payload/kubelet --config /etc/kubernetes/settings \
         --kubeconfig /etc/kubernetes/access --hostname-override {NODE} --node-ip {ADDRESS}"
    ));
}

fn java_pod(name: &str, service: &str, command: &str) -> String {
    let container = json!({
        "name": "app", "image": "localhost/java", "imagePullPolicy": "Never", "stdin": true,
        "command": Vec::from_iter(command.split(' ')), "securityContext": {"runAsUser": 1000},
    });
    let metadata =
        json!({"name": name, "namespace": "shop", "labels": {"app.kubernetes.io/name": service}});
    let spec =
        json!({"nodeName": NODE, "containers": [container], "automountServiceAccountToken": false});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string()
}

fn start_cluster() -> (Cluster, Node) {
    let (cluster, mut node) = (Cluster::with_controllers(), Node::boot());
    for namespace in ["jprof", "shop"] {
        cluster.kubectl(&format!("create namespace {namespace}"), "");
    }
    node.run("mkdir -p /etc/kubernetes/pods");
    start_kubelet(&mut node, &cluster);
    (cluster, node)
}

/// Installs the chart with these values, and waits until its pod is ready.
fn install(cluster: &Cluster, node: &mut Node, values: &str) {
    // There is no kube-proxy to route the API's service address, so the pod is given the real one.
    let variable = |name: &str, value: &str| json!({"name": format!("KUBERNETES_SERVICE_{name}"), "value": value});
    let api = json!([variable("HOST", HOST), variable("PORT", &cluster.port().to_string())]);
    output(cluster.client(helm(&format!(
        "install jprof CHART --namespace jprof --set-json extraEnv={api} --set image.repository=localhost/jprof,{values}"
    ))));
    node.wait_until("the agent was ready", |_| agent_status(cluster)["ready"] == true);
}

fn agent_status(cluster: &Cluster) -> Value {
    let pods: Value =
        serde_json::from_str(&cluster.kubectl("-n jprof get pods -o json", "")).unwrap();
    pods["items"][0]["status"]["containerStatuses"][0].clone()
}

#[test]
#[ignore = "for `cargo xtask node`"]
fn the_charts_pod_profiles_other_pods_under_a_real_kubelet() {
    let (receiver, (cluster, mut node)) = (Receiver::start(), start_cluster());
    node.write("/etc/kubernetes/pods/till.json", &java_pod("till", "till", JAVA));
    cluster.kubectl("create -f -", &java_pod("cart-1", "cart", JAVA));
    let url = format!("http://{HOST}:{}", receiver.address.port());
    install(&cluster, &mut node, &format!("pyroscope.url={url},interval=5s,frequency=199"));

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
    assert_eq!(agent_status(&cluster)["restartCount"], 0);
    node.run("ln /var/log/pods/jprof_*/jprof/0.log /var/log/agent.log");
    output(cluster.client(helm("uninstall jprof --namespace jprof")));
    cluster.kubectl("-n jprof delete pods --all --timeout=60s", "");
    let log = node.run("cat /var/log/agent.log");
    assert!(!log.contains("WARN") && log.matches("this node has").count() == 1, "{log}");
}

#[test]
#[ignore = "for `cargo xtask node`"]
fn a_lock_in_a_pod_is_explained_in_its_trace_and_through_the_manuals_kubectl_lines() {
    const CULPRIT: &str = "Checkout$Prices.reloadAll";
    let (jaeger, (cluster, mut node)) = (Jaeger::start(), start_cluster());
    let java = JAVA.replace("Trickle", "-Dmillis=6000 Checkout 0.0.0.0 8080");
    cluster.kubectl("create -f -", &java_pod("cart-1", "cart", &java));
    let url = jaeger.url.replace("127.0.0.1", HOST);
    install(
        &cluster,
        &mut node,
        &format!("traces.url={url},recordings.enabled=true,slowerThan=2s"),
    );
    node.wait_until("the agent had said what it leaves out", |node| {
        node.run("cat /var/log/pods/jprof_*/jprof/0.log").contains("alloc is left out")
    });
    let address = cluster.kubectl("-n shop get pod cart-1 -o jsonpath={.status.podIP}", "");
    let get = |path| {
        format!(
            r#"bash -ec 'exec 3<>/dev/tcp/{address}/8080; printf "GET {path} HTTP/1.0\r\n\r\n" >&3; cat <&3'"#
        )
    };
    node.wait_until("the service had answered", |node| node.try_run(&get("/pay")).0);
    node.run(&format!("{} & sleep 1; {}; wait", get("/reload"), get("/pay")));
    let lock = || jaeger.spans_of("cart").into_iter().find(|it| it.name == "jprof lock");
    node.wait_until("the lock had been explained", |_| lock().is_some());
    let trace = jaeger.trace(&lock().unwrap().trace);
    assert_eq!(lock().unwrap().get("jprof.culprit.method"), CULPRIT, "{trace:#?}");

    let sandbox = Sandbox::create();
    let shell = |script: &str| {
        let mut shell = cluster.client(Command::new("sh"));
        shell.args(["-ec", &format!("exec 2>&1\n{script}")]).current_dir(sandbox.path(""));
        let Output { status, stdout, .. } = shell.output().unwrap();
        let text = String::from_utf8_lossy(&stdout).into_owned();
        assert!(status.success() && text.contains(CULPRIT), "{script}:\n{text}");
    };
    let root = trace.iter().find(|it| it.parent.is_empty()).unwrap();
    assert_eq!(root.get("jprof.node"), NODE);
    shell(root.get("jprof.command"));

    // The recordings outlive the pod that has made them.
    cluster.kubectl("-n jprof delete pods --all", "");
    node.wait_until("another agent was ready", |_| agent_status(&cluster)["ready"] == true);
    let manual = include_str!("../../docs/kubernetes.md").split("```sh\n");
    let lines =
        manual.filter_map(|it| it.split("```").next()).find(|it| it.contains("--causes")).unwrap();
    let time = |offset: f64| {
        Timestamp::from_millisecond((root.start + offset) as i64).unwrap().to_string()
    };
    shell(
        &lines.replace("2026-05-04T14:03Z", &time(-20e3)).replace("2026-05-04T14:05Z", &time(20e3)),
    );
    for file in ["cart.html", "cart.jfr"] {
        let [summary, _] = sandbox.run(&format!("report {file} -e lock-holder"));
        assert!(summary.contains(CULPRIT), "{file}: {summary}");
    }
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
    // A last interval with no samples gets a file but no push, so the samples are what must agree.
    let files = node.run("ls /var/lib/jprof/*-shop.pb.gz");
    let stored = Vec::from_iter(files.lines().map(|file| profile_in(&mut node, file).count()));
    assert_eq!(stored.iter().sum::<u64>(), receiver.profile_of("shop").count(), "{stored:?}");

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
