//! Tests how the agent names services, on real JVMs.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use jprof_tests::{
    Jdk, LIBRARY_YEARS, Sandbox, Workload, classes, output,
    rig::{Agent, Cgroup, Daemon, Receiver, wait_until},
    run, tracing_agent,
};

use super::start_pushing_agent;

#[test]
fn opentelemetry_service_names_are_read_from_variables_options_and_files() {
    let (cgroup, _receiver, mut agent) = start_pushing_agent("");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "-Dotel.service.name=file").unwrap();
    let in_file = format!("@{}", file.path().display());
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "a=b,service.name=my%20attribute");
    let tool_options = ("JAVA_TOOL_OPTIONS", "-Xss1m -Dotel.service.name='tool options'");
    let (oldest, newest) = (Jdk::long_term().remove(0), Jdk::newest());
    let cases = [
        (&oldest, "", vec![("OTEL_SERVICE_NAME", "variable"), tool_options], "tool options"),
        (&oldest, "", vec![attributes], "my attribute"),
        (&newest, &*in_file, vec![tool_options, attributes], "file"),
    ];
    let workloads = cases.map(|(jdk, option, variables, name)| {
        let mut command = cgroup.around(&jdk.command(&format!("{option} Crowded 0")));
        command.envs(variables);
        (Workload::start(command), name)
    });
    for (workload, name) in workloads {
        let rest = agent.daemon.wait_for(&format!("profiling process {} ", workload.pid()));
        assert!(rest.ends_with(&format!("as {name:?}")), "{rest}");
    }
}

const SPRING_SETTINGS: &str = "spring:\n  application:\n    name: orders\n";

/// Makes a jar of the workloads that these tests run, with Spring's settings if any are given.
fn make_jar(path: &Path, manifest: &str, settings: Option<&str>) {
    let work = tempfile::tempdir().unwrap();
    let (content, manifest_file) = (work.path().join("content"), work.path().join("manifest"));
    fs::create_dir_all(content.join("BOOT-INF/classes")).unwrap();
    for file in classes().read_dir().unwrap().map(|it| it.unwrap()) {
        let name = file.file_name().into_string().unwrap();
        if ["Workload", "Split", "Trickle", "Deep"].iter().any(|it| name.starts_with(it)) {
            fs::copy(file.path(), content.join(name)).unwrap();
        }
    }
    if let Some(settings) = settings {
        fs::write(content.join("BOOT-INF/classes/application.yml"), settings).unwrap();
    }
    fs::write(&manifest_file, format!("{manifest}\n")).unwrap();
    let mut command = Command::new(Jdk::newest().home.join("bin/jar"));
    command.arg("cfm").args([path, &manifest_file]).arg("-C").arg(content).arg(".");
    output(command);
}

/// Makes `app.jar` in a new folder, and runs it from there.
fn start_jar(cgroup: &Cgroup, folder: &Path, class: &str, settings: Option<&str>) -> Workload {
    fs::create_dir(folder).unwrap();
    make_jar(&folder.join("app.jar"), &format!("Main-Class: {class}"), settings);
    let mut command = Command::new("env");
    command.arg("--chdir").arg(folder).arg(Jdk::newest().home.join("bin/java"));
    command.args(["-jar", "app.jar", "1"]);
    Workload::start(cgroup.around(&command))
}

#[test]
fn the_real_tracing_agent_gives_the_same_names() {
    let (cgroup, _receiver, mut agent) = start_pushing_agent("");
    let folder = tempfile::tempdir().unwrap();
    let titled = "Main-Class: Trickle\nImplementation-Title: The shop";
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=variable");
    for (manifest, settings, option, variable, expected) in [
        ("Main-Class: Trickle", None, "", None, "shop-1.0"),
        (titled, None, "-Dotel.resource.attributes=a=b", Some(attributes), "The shop"),
        (titled, Some(SPRING_SETTINGS), "", None, "orders"),
        (
            titled,
            None,
            "-Dotel.resource.attributes=service.name=a",
            Some(("OTEL_SERVICE_NAME", "b")),
            "b",
        ),
    ] {
        let jar = folder.path().join("shop-1.0.jar");
        make_jar(&jar, manifest, settings);
        // The tracing agent's metrics have the same service name as its traces, and it exports them
        // without any request.
        let logging = "-Dotel.javaagent.logging=simple -Dotel.metrics.exporter=logging-otlp -Dotel.metric.export.interval=500";
        let arguments = format!(
            "{} {logging} {option} -jar {}",
            tracing_agent(LIBRARY_YEARS[2]),
            jar.display()
        );
        let mut command = cgroup.around(&Jdk::newest().command(&arguments));
        command.envs(variable);
        let mut jvm = Daemon::start(command);
        let logged = jvm.wait_for(r#""service.name","value":{"stringValue":""#);
        assert_eq!(logged.split('"').next().unwrap(), expected);
        let ours = agent.daemon.wait_for(&format!("profiling process {} ", jvm.pid()));
        assert!(ours.ends_with(&format!("as {expected:?}")), "{ours}");
    }
}

#[test]
fn programs_and_services_with_similar_names_are_kept_apart() {
    let (sandbox, cgroup) = (Sandbox::create(), Cgroup::create());
    let _workloads = [
        start_jar(&cgroup, &sandbox.path("a"), "Trickle", None),
        start_jar(&cgroup, &sandbox.path("b"), "Deep", None),
        start_jar(&cgroup, &sandbox.path("c"), "Trickle", Some(SPRING_SETTINGS)),
        cgroup.start(&Jdk::newest(), "a/b", "Trickle"),
        cgroup.start(&Jdk::newest(), "a_b", "Trickle"),
    ];
    let (pyroscope, otlp, folder) = (Receiver::start(), Receiver::start(), sandbox.path("all"));
    let arguments = format!(
        "--pyroscope-url {} --otlp-url {} --output-dir {}",
        pyroscope.url(),
        otlp.url(),
        folder.display()
    );
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    let timed =
        format!("--format jfr --app Workload --output-dir {}", sandbox.path("timed").display());
    let timed = Agent::start(Agent::command(&cgroup, &timed));
    timed.wait_for_jvms(5);
    let services = ["Deep", "Trickle", "a/b", "a_b", "orders"];
    let has_arrived = |service| !pyroscope.pushes_of(service).is_empty();
    wait_until("every service had been pushed", || services.into_iter().all(has_arrived));
    agent.stop();
    let has_all = || sandbox.path("timed").read_dir().unwrap().count() >= 2 * services.len();
    wait_until("every service had its files", has_all);
    timed.stop();

    for service in services {
        let stored = sandbox.report(&format!("all --service {service}"));
        assert_eq!(stored.count(), pyroscope.profile_of(service).count(), "{service}");
    }
    let counts = services.map(|it| sandbox.report(&format!("timed --service {it}")).count());
    assert_eq!(counts.iter().sum::<u64>(), sandbox.report("timed").count());
    assert!(!counts.contains(&0), "{counts:?}");
    // Without --app, `Split` would be on top, as part of the main class's package.
    let [summary, _] = sandbox.run("report timed --service Trickle");
    let top = summary.split_once("Top application methods").unwrap().1.lines().nth(1).unwrap();
    assert!(top.contains("Workload"), "{summary}");

    let is_deep = |service| pyroscope.profile_of(service).percent(|it| it.has_part("Deep.")) > 0.0;
    assert_eq!(services.map(is_deep), [true, false, false, false, false]);
    let [pushed, exported] = [pyroscope, otlp].map(|it| it.pushes_of("Deep").remove(0).labels);
    assert_eq!(Path::new(&pushed["jar"]), sandbox.path("b/app.jar"));
    assert_eq!((pushed.get("host.name"), &*exported["host.name"]), (None, run("uname -n").trim()));
    let names = folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        BTreeSet::from_iter(names.map(|it| it.split_once("Z-").unwrap().1.replace(".pb.gz", ""))),
        ["Deep", "Trickle", "a%2Fb", "a_b", "orders"].map(String::from).into()
    );
}
