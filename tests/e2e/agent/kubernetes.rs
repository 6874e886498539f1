//! Tests the Helm chart, and the agent with a real API server and containers under runc.

use std::fs;

use jprof_tests::{
    Jdk, Workload,
    rig::{Agent, Cluster, Container, NODE, Receiver, helm, wait_until},
};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::expect_work;
use crate::main_job::SPLIT;

fn rendered(arguments: &str) -> Result<String, String> {
    let output =
        helm(&format!("template jprof CHART --namespace jprof {arguments}")).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn the_plain_manifest_equals_the_rendered_chart() {
    let manifest =
        rendered("--kube-version 1.30.0 --set pyroscope.url=http://pyroscope.pyroscope.svc:4040")
            .unwrap();
    let lines = |text: &str| -> Vec<String> {
        text.lines().filter(|line| !line.is_empty()).map(String::from).collect()
    };
    assert_eq!(
        lines(&manifest),
        lines(include_str!("../../../deploy/jprof.yaml")),
        "run `cargo xtask manifest`"
    );
    assert!(!manifest.contains("- SYS_ADMIN") && !manifest.contains("privileged"));
    for (events, is_admin) in [("{cpu,wall}", false), ("{cpu,Alloc}", true)] {
        let manifest = rendered(&format!("--set pyroscope.url=http://a,events={events}")).unwrap();
        assert_eq!(manifest.contains("- SYS_ADMIN"), is_admin, "{manifest}");
    }
    let numbers = "--set-json labels.account=123456789012,labels.release=1.5,labels.zone=\"a\"";
    let labelled = rendered(&format!("--set pyroscope.url=http://a {numbers}")).unwrap();
    assert!(labelled.contains("\"account=123456789012,release=1.5,zone=a\""), "{labelled}");
    let exporting = rendered("--set otlp.url=http://a:4318,otlp.headers.name=keys,otlp.links=true,spans=true,context={a,b},app={c.d,e}").unwrap();
    for part in [
        "JPROF_OTLP_URL",
        "JPROF_OTLP_LINKS",
        "JPROF_SPANS",
        "\"a,b\"",
        "JPROF_APP",
        "\"c.d,e\"",
        "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
        "name: \"keys\"",
    ] {
        assert!(
            exporting.contains(part) && !exporting.contains("JPROF_PYROSCOPE_URL"),
            "{exporting}"
        );
    }
    assert!(rendered("").unwrap_err().contains("set pyroscope.url"));
    assert!(
        helm("lint --strict CHART --set pyroscope.url=http://a").output().unwrap().status.success()
    );
}

#[test]
fn the_chart_gives_each_server_its_own_credentials() {
    let access = |values: &str| {
        let urls = "pyroscope.url=http://a,otlp.url=http://b";
        let manifest = rendered(&format!("--set {urls},{values}")).unwrap();
        let words = Vec::from_iter(manifest.split_whitespace().map(|it| it.trim_matches('"')));
        let is_of_access =
            |name: &str| ["TENANT", "USERNAME", "_FILE"].iter().any(|it| name.ends_with(it));
        let found = words.windows(3).filter(|it| is_of_access(it[0]) || it[1] == "secretName:");
        Vec::from_iter(found.map(|it| it[0].to_owned() + " " + it[2]))
    };
    assert_eq!(
        access("pyroscope.tenant=a,pyroscope.username=b,pyroscope.secret.name=c"),
        [
            "JPROF_PASSWORD_FILE /etc/jprof/secret/token",
            "JPROF_TENANT a",
            "JPROF_USERNAME b",
            "secret: c"
        ]
    );
    assert_eq!(
        access("otlp.tenant=a,otlp.secret.name=b,otlp.ca.name=c"),
        [
            "JPROF_OTLP_BEARER_TOKEN_FILE /etc/jprof/otlp-secret/token",
            "JPROF_OTLP_CA_FILE /etc/jprof/otlp-ca/ca.crt",
            "JPROF_OTLP_TENANT a",
            "secret: c",
            "secret: b"
        ]
    );
    let error = rendered("--set otlp.url=http://b,otlp.username=a").unwrap_err();
    assert!(error.contains("set otlp.secret.name"), "{error}");
}

#[test]
fn traces_or_recordings_alone_are_enough_to_install_and_need_no_sys_admin() {
    let words = |values: &str| {
        let manifest = rendered(&format!("--set {values}")).unwrap().replace('"', "");
        assert!(!manifest.contains("- SYS_ADMIN") && !manifest.contains("PYROSCOPE"), "{manifest}");
        Vec::from_iter(manifest.split_whitespace()).join(" ").replace(" value: ", "=")
    };
    let traces =
        words("traces.url=http://a,traces.secret.name=b,traces.headers.name=c,slowerThan=1s");
    for part in [
        "JPROF_TRACES_URL=http://a",
        "JPROF_TRACES_BEARER_TOKEN_FILE=/etc/jprof/traces-secret/token",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
        "JPROF_SLOWER_THAN=1s",
    ] {
        assert!(traces.contains(part) && !traces.contains("hostPath"), "{part}: {traces}");
    }
    let recordings = words("recordings.enabled=true,recordings.hostPath=/data");
    for part in
        ["JPROF_FORMAT=jfr", "JPROF_EVENT=all", "JPROF_OUTPUT_DIR_LIMIT=1GiB", "path: /data"]
    {
        assert!(recordings.contains(part), "{part}: {recordings}");
    }
}

#[test]
fn the_chart_suits_older_clusters_cri_o_and_openshift() {
    let with =
        |options: &str| rendered(&format!("--set pyroscope.url=http://a {options}")).unwrap();
    let annotation = "container.apparmor.security.beta.kubernetes.io/jprof: unconfined";
    for (version, has_field) in [("1.19.0", false), ("1.29.9-eks-1", false), ("1.30.0", true)] {
        let manifest = with(&format!("--kube-version {version} --set podAnnotations.a=b"));
        assert_eq!(
            [manifest.contains("appArmorProfile"), !manifest.contains(annotation)],
            [has_field; 2]
        );
        assert!(manifest.contains(" a: b\n"), "{manifest}");
    }
    let openshift = "--api-versions security.openshift.io/v1";
    for (options, seccomp, has_role) in [
        ("", "RuntimeDefault", false),
        ("--set seccompProfile=null", "RuntimeDefault", false),
        ("--set seccompProfile.type=Unconfined", "Unconfined", false),
        (openshift, "Unconfined", true),
    ] {
        let manifest = with(options);
        let words: Vec<_> = manifest.split_whitespace().collect();
        assert!(
            words.windows(3).any(|it| it == ["seccompProfile:", "type:", seccomp]),
            "{manifest}"
        );
        assert_eq!(manifest.contains("securitycontextconstraints"), has_role);
    }
}

/// Renders the chart with every value set, and checks that the API server accepts the result.
fn expect_valid_with_all_values(cluster: &Cluster) {
    let values = "pyroscope.url=https://a,pyroscope.secret.name=b,pyroscope.ca.name=c,sysAdmin=true,optIn=true,\
                  otlp.url=https://j,otlp.secret.name=k,otlp.ca.name=l,\
                  threadLabels=true,debugNonSafepoints=true,priorityClassName=d,podLabels.e=f,podAnnotations.g=h,imagePullSecrets[0].name=i";
    let manifest =
        rendered(&format!("--api-versions security.openshift.io/v1 --set {values} --set-json pyroscope.username=1234567")).unwrap();
    for part in [
        "- SYS_ADMIN",
        "- DAC_OVERRIDE",
        "JPROF_DEBUG_NON_SAFEPOINTS",
        "\"1234567\"",
        "JPROF_PASSWORD_FILE",
        "/etc/jprof/ca/ca.crt",
        "JPROF_OPT_IN",
    ] {
        assert!(manifest.contains(part), "no {part} in:\n{manifest}");
    }
    cluster.kubectl("apply --dry-run=server --validate=strict -f -", &manifest);
}

/// Installs the chart so that the agent profiles only the pods with `pod_uids`. Returns the spec of
/// the DaemonSet's pods.
fn install(cluster: &Cluster, [pyroscope, otlp]: [&Receiver; 2], pod_uids: &[&String]) -> Value {
    // These paths are relative to the agent's own cgroup namespace.
    let cgroups: Vec<_> = pod_uids.iter().map(|uid| format!("/../../pod{uid}")).collect();
    let narrowing = json!([{"name": "JPROF_CGROUP", "value": cgroups.join(",")}]);
    let arguments = format!(
        "install jprof CHART --namespace jprof --set-json extraEnv={narrowing} \
         --set pyroscope.url={},otlp.url={},interval=1s,frequency=199,address=127.0.0.1,labels.cluster=test,port={}",
        pyroscope.url(),
        otlp.url(),
        jprof_tests::rig::free_port(),
    );
    let output = cluster.client(helm(&arguments)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let spec =
        cluster.kubectl("-n jprof get daemonset jprof -o jsonpath={.spec.template.spec}", "");
    serde_json::from_str(&spec).unwrap()
}

#[test]
fn each_pods_profile_arrives_with_its_labels() {
    let (mut cluster, receiver, jdks) = (Cluster::start(), Receiver::start(), Jdk::long_term());
    for namespace in ["jprof", "shop"] {
        cluster.kubectl(&format!("create namespace {namespace}"), "");
    }
    expect_valid_with_all_values(&cluster);
    let pod = |name: &str, field: &str, key: &str, value: &str, containers: &[&str]| {
        cluster.add_pod(
            NODE,
            json!({"name": name, "namespace": "shop", field: {key: value}}),
            containers,
        )
    };
    let enabled = "profiles.grafana.com/java.enabled";
    let cart = pod("cart-1", "labels", "app.kubernetes.io/name", "cart", &["proxy", "app"]);
    let shy = pod("shy-1", "annotations", enabled, "false", &["shy"]);
    let late = pod("late-1", "annotations", "pyroscope.io/service_name", "late", &["main"]);
    cluster.add_pod("node-2", json!({"name": "elsewhere", "namespace": "shop"}), &["main"]);

    let start = |container: Container| (Workload::start(container.command()), container);
    let cart_app = start(Container::java(&cart, &jdks[0], SPLIT).in_user_namespace());
    cluster.report_running("shop", "cart-1", "app", &cart_app.1);
    let mut traced = Container::java(&shy, &Jdk::newest(), "-Xint Deep 5");
    traced.config["process"]["env"] = json!(["OTEL_SERVICE_NAME=traced"]);
    let _shy_app = start(traced);

    let exported = Receiver::start();
    let spec = install(&cluster, [&receiver, &exported], &[&cart, &shy, &late]);
    let account = spec["serviceAccountName"].as_str().unwrap();
    cluster.issue_token("jprof", account);
    let container = cluster.agent_container(&spec);
    let mut agent = Agent::start(container.command());
    assert_eq!(agent.daemon.wait_for("this node has "), "3 pods");
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(
            agent.get(spec["containers"][0][probe]["httpGet"]["path"].as_str().unwrap()).0,
            200
        );
    }
    let labels_of = |service: &str| {
        let labels = receiver.wait_for(service, 2).labels;
        ["namespace", "pod", "container", "node", "cluster"].map(|name| labels[name].clone())
    };
    assert_eq!(labels_of("cart"), ["shop", "cart-1", "app", NODE, "test"]);
    expect_work(&receiver.profile_of("cart"));
    let resource = exported.wait_for("cart", 1).labels;
    for (attribute, value) in [
        ("k8s.namespace.name", "shop"),
        ("k8s.pod.name", "cart-1"),
        ("k8s.pod.uid", &cart),
        ("k8s.container.name", "app"),
        ("k8s.node.name", NODE),
        ("host.name", NODE),
        ("container.id", &cart_app.1.id),
    ] {
        assert_eq!(resource[attribute], value, "{attribute}");
    }

    // While the API is away, a container starts in a known pod, and the agent's token is revoked.
    cluster.kubectl(&format!("-n jprof delete serviceaccount {account}"), "");
    cluster.stop_server();
    let _late_app = start(Container::java(&late, &Jdk::newest(), "SystemCalls"));
    assert_eq!(labels_of("late"), ["shop", "late-1", "main", NODE, "test"]);
    receiver.profile_of("late").expect(
        10.0,
        "go from Java through a library into the kernel",
        |sample| {
            sample.has_in_order(&["java/lang/Thread.run", "libjava.so.readBytes", ".vfs_read"])
        },
    );
    assert!(agent.metric("jprof_kubernetes_errors_total") > 0.0);
    assert!(receiver.pushes_of("traced").is_empty());
    cluster.start_server();
    cluster.kubectl(&format!("-n jprof create serviceaccount {account}"), "");
    cluster.issue_token("jprof", account);

    cluster.kubectl(&format!("-n shop annotate --overwrite pod shy-1 {enabled}=true"), "");
    receiver
        .wait_for("traced", 2)
        .profile
        .expect(50.0, "are in Deep.spin", |it| it.has("Deep.spin"));
    cluster.kubectl("-n shop annotate pod cart-1 pyroscope.io/service_name=basket", "");
    assert_eq!(labels_of("basket"), ["shop", "cart-1", "app", NODE, "test"]);
    cluster.kubectl(&format!("-n shop annotate pod late-1 {enabled}=false"), "");
    wait_until("the agent had detached from the pod that opted out", || {
        agent.metric("jprof_jvms") == 2.0
    });
    agent.stop();
}

#[test]
fn the_systemd_unit_has_the_same_capabilities_as_the_chart() {
    let unit = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/jprof.service"))
        .unwrap();
    let dropped = unit.split_once("\nCapabilityBoundingSet=~").unwrap().1.replace("\\\n", "");
    let dropped = dropped.lines().next().unwrap().split_whitespace();
    let capability =
        |name: &str| CapabilitySet::from_name(name.trim_start_matches("CAP_")).unwrap();
    let all = CapabilitySet::all().iter_names().map(|(_, it)| it).collect::<CapabilitySet>();
    let manifest = include_str!("../../../deploy/jprof.yaml").split_once("add:\n").unwrap().1;
    let added = manifest.lines().map_while(|line| line.trim().strip_prefix("- "));
    assert_eq!(all - dropped.map(capability).collect(), added.map(capability).collect());
}
