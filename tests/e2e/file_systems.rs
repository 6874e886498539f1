//! Tests JDKs in container images, and on file systems that stop answering.

use std::{os::unix::fs::MetadataExt, sync::Arc};

use jprof_capture::{
    target::process::{Image, Process},
    unwind::native::{AddressSpace, Libraries},
};
use jprof_model::Pid;
use jprof_tests::{
    Jdk, Sample, Workload, jprof, output,
    rig::{Mount, wait_until},
    run, wrapped,
};
use nix::sys::signal::Signal;

use crate::{
    agent::{expect_work, start_pushing_agent},
    main_job::SPLIT,
};

#[test]
fn containers_of_one_image_share_their_libraries() {
    let jdk = Jdk::newest();
    let mounts = [(); 2].map(|()| Mount::overlay(jdk.prefix()));
    let jdks = mounts.each_ref().map(|mount| jdk.moved_to(mount.path()));
    let device = |jdk: &Jdk| jdk.home.join("lib/server/libjvm.so").metadata().unwrap().dev();
    assert_ne!(device(&jdks[0]), device(&jdks[1]));

    let (workloads, mut libraries) = (jdks.map(|jdk| jdk.start("Crowded 0")), Libraries::default());
    let spaces = workloads.each_ref().map(|workload| {
        let process = Arc::new(Process::open(Pid(workload.pid())).unwrap());
        let space = AddressSpace::new(process.clone(), process.memory().unwrap(), &mut libraries);
        assert_eq!(space.library_ids().count(), process.executable_regions().unwrap().len());
        space
    });
    let [first, second] =
        spaces.each_ref().map(|it| std::collections::BTreeSet::from_iter(it.library_ids()));
    assert_eq!(first, second);
}

#[test]
fn each_jvm_has_the_debug_files_of_its_own_root() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::newest().copy(folder.path());
    let place = jdk.home.join("lib/server").display().to_string();
    run(&format!("mkdir {place}/.debug"));
    run(&format!("objcopy --only-keep-debug {place}/libjvm.so {place}/.debug/libjvm.debug"));
    run(&format!("objcopy --strip-all --remove-section=.gnu_debuglink {place}/libjvm.so"));
    run(&format!("objcopy --add-gnu-debuglink={place}/.debug/libjvm.debug {place}/libjvm.so"));

    let (cgroup, receiver, agent) = start_pushing_agent("");
    let java = jdk.command("Hard Hard$Intrinsics");
    let hidden = wrapped("unshare --mount", &format!("mount -t tmpfs none {place}/.debug"), &java);
    let mut first = cgroup.around(&hidden);
    first.env("OTEL_SERVICE_NAME", "without");
    let _first = Workload::start(first);
    agent.wait_for_jvms(1);
    let _second = cgroup.start(&jdk, "with", "Hard Hard$Intrinsics");
    let count =
        |service, name| receiver.profile_of(service).only(|it: &Sample| it.has(name)).count();
    let (named, unnamed) = ("libjvm.so.os::javaTimeNanos", "libjvm.so");
    wait_until("both JVMs had samples in libjvm", || {
        count("with", named) > 0 && count("without", unnamed) > 0
    });
    assert_eq!(count("without", named), 0);
}

#[test]
fn a_stalled_file_system_affects_only_the_jvms_that_use_it() {
    let jdk = Jdk::newest();
    let (mount, server) = Mount::served(jdk.prefix());
    let remote = jdk.moved_to(mount.path());

    let (cgroup, receiver, agent) = start_pushing_agent("");
    let _healthy = cgroup.start(&jdk, "healthy", SPLIT);
    let known = cgroup.start(&remote, "known", "Hard Hard$Intrinsics");
    receiver.wait_for("known", 1);
    agent.daemon.signal(Signal::SIGSTOP);
    let unknown = cgroup.start(&remote, "unknown", SPLIT);
    // Binding the server again makes it drop first. No process that uses the file system can exit
    // while the server is stopped.
    let server = server;
    server.signal(Signal::SIGSTOP);
    agent.daemon.signal(Signal::SIGCONT);

    let _late = cgroup.start(&jdk, "late", SPLIT);
    for workload in [&known, &unknown] {
        let warning = format!("the files of process {} cannot be read in time", workload.pid());
        wait_until("the agent had warned of the stalled files", || {
            agent.daemon.log().contains(&warning)
        });
    }
    for service in ["healthy", "late"] {
        expect_work(&receiver.wait_for(service, 2).profile);
    }
    assert_eq!(agent.get("/healthz").0, 200);
    assert!(output(jprof("list")).contains(&unknown.pid().to_string()));

    server.signal(Signal::SIGCONT);
    expect_work(&receiver.wait_for("unknown", 2).profile);
    receiver.clear_pushes();
    let is_named = |it: &Sample| it.has("libjvm.so.os::javaTimeNanos");
    wait_until("native frames had their names again", || {
        receiver.profile_of("known").only(is_named).count() > 0
    });
}
