//! Holds the long tests that `cargo xtask soak` runs.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use jprof_tests::{
    Jdk, Profile, Workload,
    rig::{Agent, Cgroup, Mode, Mount, Receiver, wait_until},
    run,
};

use super::start_pushing_agent;

const STEADY: usize = 20;
const BATCH: usize = 20;
const SMALL: &str = "-Xmx32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dwarmup=0";

#[derive(Debug)]
struct Resources {
    megabytes: f64,
    descriptors: usize,
    map_entries: BTreeMap<&'static str, usize>,
}

fn resources(agent: &Agent) -> Resources {
    let folder = format!("/proc/{}/fdinfo", agent.daemon.pid());
    let descriptors: Vec<_> =
        fs::read_dir(folder).unwrap().flat_map(|it| fs::read_to_string(it?.path())).collect();
    let ids =
        descriptors.iter().filter_map(|it| it.split_once("map_id:")?.1.split_whitespace().next());
    let entries = ids.filter_map(|id| {
        let about = run(&format!("bpftool map show id {id}"));
        let name = ["JVMS", "MAPPINGS", "CHUNKS"].into_iter().find(|name| about.contains(name))?;
        Some((name, run(&format!("bpftool --json map dump id {id}")).matches("\"key\"").count()))
    });
    let map_entries = entries.collect();
    let megabytes = agent.metric("process_resident_memory_bytes") / 1e6;
    Resources { megabytes, descriptors: descriptors.len(), map_entries }
}

fn start_many(cgroup: &Cgroup, count: usize, service: &str, program: &str) -> Vec<Workload> {
    start_many_on(&Jdk::long_term(), cgroup, count, service, program)
}

fn start_many_on(
    jdks: &[Jdk],
    cgroup: &Cgroup,
    count: usize,
    service: &str,
    program: &str,
) -> Vec<Workload> {
    let jdks = jdks.iter().cycle().take(count).enumerate();
    jdks.map(|(index, jdk)| {
        cgroup.start(jdk, &format!("{service}-{index}"), &format!("{SMALL} {program}"))
    })
    .collect()
}

#[test]
#[ignore = "long; `cargo xtask soak` runs it"]
fn a_thousand_jvms_leak_no_memory_descriptors_or_map_entries() {
    let (cgroup, receiver, agent) = start_pushing_agent("");
    let _steady = start_many(&cgroup, STEADY, "steady", "Trickle");
    let churn = |count: usize| {
        for batch in 0..count / BATCH {
            // Each batch of JVMs has its own copy of the JDK's files, as new containers do.
            let mounts = Vec::from_iter(
                Jdk::long_term().into_iter().map(|jdk| (Mount::overlay(jdk.prefix()), jdk)),
            );
            let jdks = Vec::from_iter(mounts.iter().map(|(mount, jdk)| jdk.moved_to(mount.path())));
            let passing =
                start_many_on(&jdks, &cgroup, BATCH, &format!("passing-{batch}"), "Trickle");
            agent.wait_for_jvms((STEADY + BATCH) as u32);
            receiver.wait_for("steady-0", 1);
            drop(passing);
            agent.wait_for_jvms(STEADY as u32);
            receiver.clear_pushes();
        }
        receiver.wait_for("steady-0", 3);
        resources(&agent)
    };
    // The first 100 JVMs are a warm-up, in which the allocator's pools and the caches for the
    // steady JVMs grow.
    let (before, after) = (churn(100), churn(1000));
    println!("before: {before:?}\nafter:  {after:?}");
    // A push that is in progress holds descriptors too.
    assert!(after.descriptors.abs_diff(before.descriptors) <= 2);
    assert!(after.megabytes < before.megabytes * 1.1);
    assert_eq!(after.map_entries["JVMS"], STEADY);
    assert_eq!(after.map_entries["MAPPINGS"], before.map_entries["MAPPINGS"]);

    let last = cgroup.start(&Jdk::newest(), "last", "SystemCalls");
    let reading = receiver.wait_for("last", 3).profile.only(|sample| sample.has(".vfs_read"));
    reading.expect(100.0, "have their native frames", |sample| {
        sample.has_in_order(&[
            "java/lang/Thread.run",
            "libjava.so.readBytes",
            "libc.so",
            ".vfs_read",
        ])
    });
    let total = |name: &str| agent.metric(&format!("jprof_{name}"));
    let (whole, guessed) =
        (total("samples_total{outcome=\"whole\"}"), total("guessed_samples_total"));
    let cut = total("samples_total{outcome=\"unknown_code\"}");
    println!("{whole} whole, {guessed} of them by a guess, and {cut} cut in unknown code");
    assert!(guessed + cut < whole / 100.0 && total("map_errors_total") == 0.0);

    drop((_steady, last));
    agent.wait_for_jvms(0);
    wait_until("the maps were empty", || {
        resources(&agent).map_entries.values().sum::<usize>() == 0
    });
    println!("at rest: {:?}", resources(&agent));
}

#[test]
#[ignore = "long; `cargo xtask soak` runs it"]
fn a_ten_minute_outage_loses_nothing_at_default_settings() {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let folder = tempfile::tempdir().unwrap();
    let destinations =
        format!("--pyroscope-url {} --output-dir {}", receiver.url(), folder.path().display());
    let mut command = Agent::command(&cgroup, &destinations);
    command.env_remove("JPROF_INTERVAL").env_remove("JPROF_FREQUENCY");
    let agent = Agent::start(command);
    let _steady = start_many(&cgroup, STEADY, "steady", "Trickle");
    receiver.wait_for("steady-0", 1);
    receiver.set(Mode::Disconnect);
    sleep(Duration::from_mins(10));
    println!("{} bytes waited", agent.metric("jprof_queue_bytes"));
    receiver.set(Mode::Accept);
    wait_until("the queue was empty", || agent.metric("jprof_queue_bytes") == 0.0);
    assert_eq!(agent.pushes("dropped"), 0.0);
    agent.stop();
    // By chance an interval can have no sample, so the agent's own files are the reference. A file
    // that covers only idle time has no matching push.
    let counts =
        folder.path().read_dir().unwrap().map(|it| Profile::read(&it.unwrap().path()).count());
    let files = Vec::from_iter(counts.filter(|count| *count > 0));
    let written: u64 = files.iter().sum();
    let pushes = receiver.pushes();
    assert_eq!(
        (pushes.len(), pushes.iter().map(|it| it.profile.count()).sum()),
        (files.len(), written)
    );
    assert!(files.len() > STEADY * 38, "{}", files.len());
}
