//! The names of services, on real JVMs.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use jprof_tests::{
    Desk, Jdk, Workload, classes,
    rig::{Agent, Cgroup, Receiver, wait_until},
    run,
};

use super::pushing;

#[test]
fn opentelemetrys_settings_count_wherever_the_jvm_got_them() {
    let (cgroup, _receiver, mut agent) = pushing("");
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

/// Runs `app.jar` from its own folder. The jar holds the workloads that `Trickle` and `Deep` need.
fn start_jar(cgroup: &Cgroup, folder: &Path, main: &str, settings: Option<&str>) -> Workload {
    let (content, home) = (folder.join("content"), Jdk::newest().home);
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
    let (class, argument) = main.split_once(' ').unwrap();
    let [home, folder] = [&home, folder].map(Path::display);
    run(&format!("{home}/bin/jar cfe {folder}/app.jar {class} -C {folder}/content ."));
    let mut command = Command::new("env");
    command.arg(format!("--chdir={folder}")).arg(format!("{home}/bin/java"));
    command.args(["-jar", "app.jar", argument]);
    Workload::start(cgroup.around(&command))
}

#[test]
fn programs_and_services_with_like_names_keep_apart() {
    let (desk, cgroup) = (Desk::with(&[]), Cgroup::create());
    let spring = "spring:\n  application:\n    name: orders\n";
    let _workloads = [
        start_jar(&cgroup, &desk.path("a"), "Trickle 0", None),
        start_jar(&cgroup, &desk.path("b"), "Deep 1", None),
        start_jar(&cgroup, &desk.path("c"), "Trickle 0", Some(spring)),
        cgroup.start(&Jdk::newest(), "a/b", "Trickle"),
        cgroup.start(&Jdk::newest(), "a_b", "Trickle"),
    ];
    let (pyroscope, otlp, folder) = (Receiver::start(), Receiver::start(), desk.path("all"));
    let arguments = format!(
        "--pyroscope-url {} --otlp-url {} --output-dir {}",
        pyroscope.url(),
        otlp.url(),
        folder.display()
    );
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    let services = ["Deep", "Trickle", "a/b", "a_b", "orders"];
    let has_arrived = |service| !pyroscope.pushes_of(service).is_empty();
    wait_until("all were pushed", || services.into_iter().all(has_arrived));
    agent.stop();

    let is_deep = |service| pyroscope.profile_of(service).percent(|it| it.has_part("Deep.")) > 0.0;
    assert_eq!(services.map(is_deep), [true, false, false, false, false]);
    let [pushed, exported] = [pyroscope, otlp].map(|it| it.pushes_of("Deep").remove(0).labels);
    assert_eq!(Path::new(&pushed["jar"]), desk.path("b/app.jar"));
    assert_eq!((pushed.get("host.name"), &*exported["host.name"]), (None, run("uname -n").trim()));
    let names = folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        BTreeSet::from_iter(names.map(|it| it.split_once("Z-").unwrap().1.replace(".pb.gz", ""))),
        ["Deep", "Trickle", "a%2Fb", "a_b", "orders"].map(String::from).into()
    );
}
