//! Tests the agent's TLS, credentials, proxies, output folder and HTTP port.

use std::{fs, net::TcpListener};

use jprof_tests::{
    Jdk, Profile, jprof,
    rig::{Agent, Cgroup, Mode, Receiver, make_certificates, wait_until},
};

use super::{faults::expect_no_gap, start_pushing_agent};
use crate::{bad_input::expect_refusal, main_job::SPLIT};

#[test]
fn tls_needs_a_trusted_certificate_and_a_token_may_be_rotated() {
    let (cgroup, folder) = (Cgroup::create(), tempfile::tempdir().unwrap());
    make_certificates(folder.path());
    let receiver = Receiver::start_with_tls(folder.path());
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let (url, files) = (format!("https://{}/base/", receiver.address), folder.path().display());

    let mut without_ca = Agent::start(Agent::command(&cgroup, &format!("--pyroscope-url {url}")));
    assert!(without_ca.daemon.wait_for("cannot push").contains("certificate"));
    drop(without_ca);
    assert!(receiver.pushes().is_empty());

    fs::write(folder.path().join("token"), "\u{feff}first\r\n").unwrap();
    let arguments = format!(
        "--pyroscope-url {url} --ca-file {files}/ca.crt --bearer-token-file {files}/token --tenant a"
    );
    let _agent = Agent::start(Agent::command(&cgroup, &arguments));
    let push = receiver.wait_for("shop", 1);
    assert_eq!(push.target, "/base/push.v1.PusherService/Push");
    assert_eq!(
        [&push.headers["authorization"], &push.headers["x-scope-orgid"]],
        ["Bearer first", "a"]
    );
    fs::write(folder.path().join("token"), "Bearer second").unwrap();
    assert_eq!(receiver.wait_for("shop", 2).headers["authorization"], "Bearer second");
}

#[test]
fn each_server_gets_only_its_own_credentials_and_loses_nothing_while_it_rejects_them() {
    let (cgroup, token) = (Cgroup::create(), tempfile::NamedTempFile::new().unwrap());
    let [pyroscope, otlp, redirect_target] = [(); 3].map(|()| Receiver::start());
    let _workload = cgroup.start(&Jdk::newest(), "shop", "Trickle");
    fs::write(&token, "expired").unwrap();
    otlp.set(Mode::RequireAuthorization("Bearer fresh"));
    let arguments = format!(
        "--pyroscope-url {} --username 123 --tenant a --otlp-url {} --otlp-bearer-token-file {}",
        pyroscope.url(),
        otlp.url(),
        token.path().display()
    );
    let mut command = Agent::command(&cgroup, &arguments);
    command.env("JPROF_PASSWORD", "hunter2").env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=b");
    let mut agent = Agent::start(command);

    let warning = agent.daemon.wait_for("to the OTLP receiver, and will keep trying: 401");
    assert!(warning.contains("--otlp-bearer-token-file"), "{warning}");
    pyroscope.wait_for("shop", 2);
    assert!(otlp.pushes().is_empty());
    fs::write(&token, "fresh").unwrap();
    for (mode, status) in [
        (Mode::Fail(403), 403),
        (Mode::Fail(404), 404),
        (Mode::Redirect(redirect_target.address), 307),
    ] {
        pyroscope.set(mode);
        agent.daemon.wait_for(&format!("to Pyroscope, and will keep trying: {status}"));
    }
    pyroscope.set(Mode::Accept);
    assert_eq!(agent.pushes("dropped") + agent.pushes("refused"), 0.0);
    agent.stop();

    assert!(redirect_target.pushes().is_empty());
    for (server, expected) in [
        (&pyroscope, [Some("Basic MTIzOmh1bnRlcjI="), Some("a"), None]),
        (&otlp, [Some("Bearer fresh"), None, Some("b")]),
    ] {
        for push in server.pushes() {
            let header = |name| push.headers.get(name).map(String::as_str);
            assert_eq!(["authorization", "x-scope-orgid", "x-key"].map(header), expected);
        }
    }
    assert_eq!(otlp.profile_of("shop").weight(), pyroscope.profile_of("shop").weight());
    expect_no_gap(&pyroscope.pushes());
}

#[test]
fn environment_variables_set_the_proxy_password_and_labels() {
    let (cgroup, server, proxy) = (Cgroup::create(), Receiver::start(), Receiver::start());
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let mut command = Agent::command(&cgroup, "");
    command.env("JPROF_PYROSCOPE_URL", server.url()).env("HTTP_PROXY", proxy.url());
    command.envs([
        ("JPROF_USERNAME", "123"),
        ("JPROF_PASSWORD", "hunter2\n"),
        ("JPROF_TENANT", ""),
    ]);
    command.envs([
        ("JPROF_LABEL", "a=1, b=2"),
        ("JPROF_THREAD_LABELS", "False"),
        ("JPROF_OPT_IN", "no"),
    ]);
    let agent = Agent::start(command);
    let push = proxy.wait_for("shop", 1);
    assert!(push.target.starts_with(&server.url()) && !push.headers.contains_key("x-scope-orgid"));
    assert_eq!(push.headers["authorization"], "Basic MTIzOmh1bnRlcjI=");
    assert_eq!([&push.labels["a"], &push.labels["b"]], ["1", "2"]);
    assert!(!agent.stop().contains("hunter2"));
}

#[test]
fn the_folder_keeps_the_newest_of_its_own_files() {
    let (cgroup, folder) = (Cgroup::create(), tempfile::tempdir().unwrap());
    let (foreign, old) = (
        folder.path().join("jprof-mine.pb.gz"),
        folder.path().join("jprof-20200101T000000.000Z-a.pb.gz"),
    );
    fs::write(&foreign, [0; 90_000]).unwrap();
    fs::write(&old, [0; 49_900]).unwrap();
    let _workload = cgroup.start(&Jdk::newest(), "../a b", SPLIT);
    let arguments = format!("--output-dir {} --output-dir-limit 50kB", folder.path().display());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    let own = || {
        let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.to_str().unwrap().ends_with("Z-..%2Fa%20b.pb.gz"))
            .collect::<Vec<_>>()
    };
    wait_until("the agent had written two files", || own().len() >= 2);
    agent.stop();
    assert!(foreign.exists() && !old.exists());
    let profile =
        Profile { samples: own().iter().flat_map(|it| Profile::read(it).samples).collect() };
    profile.expect(50.0, "are named as in a recording", |sample| {
        sample.root() == "java.lang.Thread.run" && sample.thread_name.starts_with("split-worker")
    });
}

#[test]
fn the_agents_port_serves_health_and_metrics_on_loopback() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    receiver.wait_for("shop", 1);
    assert!(agent.daemon.log().contains("listening on 127.0.0.1:"));
    assert_eq!(
        ["/healthz", "/readyz", "/debug/pprof/profile"].map(|path| agent.get(path).0),
        [200, 200, 404]
    );
    for name in [
        "jprof_samples_total{outcome=\"whole\"}",
        "process_cpu_seconds_total",
        "process_resident_memory_bytes",
    ] {
        assert!(agent.metric(name) > 0.0, "{name}");
    }
    assert!(!agent.get("/metrics").1.contains("Split"));
}

#[test]
fn bad_settings_are_refused_at_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let with = |arguments: &str| {
        jprof(&format!(
            "agent --pid {} --pyroscope-url http://127.0.0.1:{port} {arguments}",
            std::process::id()
        ))
    };
    expect_refusal(jprof("agent --pyroscope-url localhost:4040"), 2, &["http://"]);
    expect_refusal(with("--interval 2h"), 2, &["1s to 30m"]);
    expect_refusal(with("--label a.b=c"), 2, &["NAME=VALUE"]);
    expect_refusal(with("--opt-in"), 2, &["--kubernetes-node"]);
    expect_refusal(with("--username a"), 2, &["--password-file"]);
    expect_refusal(
        with(&format!("--otlp-url http://127.0.0.1:{port} --otlp-username a")),
        2,
        &["--otlp-password-file", "JPROF_OTLP_PASSWORD"],
    );
    expect_refusal(with("--bearer-token-file /etc/passwd"), 1, &["several lines"]);
    expect_refusal(with("--ca-file /etc/passwd"), 1, &["no certificate", "PEM"]);
    expect_refusal(with("--ca-file /no/such/file"), 1, &["cannot read", "/no/such/file"]);
    expect_refusal(with("--output-dir /proc/none"), 1, &["cannot write"]);
    expect_refusal(with(&format!("--listen {port}")), 1, &["cannot listen", "--listen"]);
    let mut outside = with("--kubernetes-node a");
    outside.env_remove("KUBERNETES_SERVICE_HOST");
    expect_refusal(outside, 1, &["not a pod"]);
}
