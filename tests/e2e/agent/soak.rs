//! The long runs of `cargo xtask soak`.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use jprof_tests::{
    Jdk, Workload,
    rig::{Agent, Cgroup, Mood, Receiver, wait_until},
    run,
};

use super::{faults::expect_no_gap, pushing};

const STEADY: usize = 20;
const BATCH: usize = 20;
const SMALL: &str = "-Xmx32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dwarmup=0";

#[derive(Debug)]
struct Holdings {
    megabytes: f64,
    descriptors: usize,
    map_entries: BTreeMap<&'static str, usize>,
}

fn holdings(agent: &Agent) -> Holdings {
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
    Holdings { megabytes, descriptors: descriptors.len(), map_entries }
}

fn start_many(cgroup: &Cgroup, count: usize, service: &str, program: &str) -> Vec<Workload> {
    let jdks = Jdk::long_term().into_iter().cycle().take(count).enumerate();
    jdks.map(|(index, jdk)| {
        cgroup.start(&jdk, &format!("{service}-{index}"), &format!("{SMALL} {program}"))
    })
    .collect()
}

#[test]
#[ignore = "long; `cargo xtask soak` runs it"]
fn a_thousand_jvms_leave_nothing_behind() {
    let (cgroup, receiver, agent) = pushing("");
    let _steady = start_many(&cgroup, STEADY, "steady", "Trickle");
    let churn = |count: usize| {
        for batch in 0..count / BATCH {
            let passing = start_many(&cgroup, BATCH, &format!("passing-{batch}"), "Trickle");
            agent.wait_for_jvms((STEADY + BATCH) as u32);
            receiver.wait_for("steady-0", 1);
            drop(passing);
            agent.wait_for_jvms(STEADY as u32);
            receiver.forget();
        }
        receiver.wait_for("steady-0", 3);
        holdings(&agent)
    };
    // The first ones grow the allocator's pools and the steady JVMs' caches.
    let (before, after) = (churn(100), churn(1000));
    println!("before: {before:?}\nafter:  {after:?}");
    // A push may be under way.
    assert!(after.descriptors.abs_diff(before.descriptors) <= 2);
    assert!(after.megabytes < before.megabytes * 1.1);
    assert_eq!(after.map_entries["JVMS"], STEADY);
    assert_eq!(after.map_entries["MAPPINGS"], before.map_entries["MAPPINGS"]);

    drop(_steady);
    agent.wait_for_jvms(0);
    wait_until("the maps were empty", || holdings(&agent).map_entries.values().sum::<usize>() == 0);
    println!("at rest: {:?}", holdings(&agent));
}

#[test]
#[ignore = "long; `cargo xtask soak` runs it"]
fn a_ten_minute_outage_loses_nothing_at_default_settings() {
    let (cgroup, receiver) = (Cgroup::create(), Receiver::start());
    let mut command = Agent::command(&cgroup, &format!("--pyroscope-url {}", receiver.url()));
    command.env_remove("JPROF_INTERVAL").env_remove("JPROF_FREQUENCY");
    let agent = Agent::start(command);
    let _steady = start_many(&cgroup, STEADY, "steady", "Trickle");
    receiver.wait_for("steady-0", 1);
    receiver.set(Mood::Disconnect);
    sleep(Duration::from_mins(10));
    println!("{} bytes waited", agent.metric("jprof_queue_bytes"));
    receiver.set(Mood::Accept);
    wait_until("the queue was empty", || agent.metric("jprof_queue_bytes") == 0.0);
    assert_eq!(agent.pushes("dropped"), 0.0);
    for index in 0..STEADY {
        let pushes = receiver.pushes_of(&format!("steady-{index}"));
        assert!(pushes.len() >= 39);
        expect_no_gap(&pushes);
    }
}
