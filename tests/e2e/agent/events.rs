//! Tests an agent that records several events at once.

use std::time::Duration;

use jprof_tests::{Jdk, Profile, Timed, rig::wait_until};

use super::start_pushing_agent;
use crate::{
    allocation::{allocate, expect_bytes},
    locks::{expect_each_kind, share_of_kinds},
};

#[test]
fn each_event_has_its_own_profile_type_and_windows_leave_no_gaps() {
    let folder = tempfile::tempdir().unwrap();
    let (cgroup, receiver, agent) = start_pushing_agent(&format!(
        "-e cpu,wall -e off-cpu -e alloc -e cpu --alloc-interval 512k --output-dir {}",
        folder.path().display()
    ));
    let [_waiting, mut allocating] =
        [("waits", "Waits"), ("allocating", "-Xmx64m -Dtotal=3000000000 Allocating 1024")]
            .map(|(name, arguments)| cgroup.start(&Jdk::newest(), name, arguments));
    agent.wait_for_jvms(2);
    receiver.wait_for("waits", 3);
    receiver.clear_pushes();
    allocate(&mut allocating);
    receiver.wait_for("waits", 9);
    let pushes = receiver.pushes();
    agent.stop();

    let of_type = |service: &str, name: &str| {
        let found = pushes
            .iter()
            .filter(|it| it.labels["service_name"] == service && it.profile_types[1] == name);
        let seconds: f64 = found.clone().map(|push| push.duration.as_secs_f64()).sum();
        (
            Profile { samples: found.flat_map(|push| push.profile.samples.clone()).collect() },
            seconds,
        )
    };
    for name in [
        "wall:wall:nanoseconds:wall:nanoseconds",
        "off_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds",
    ] {
        let (profile, seconds) = of_type("waits", name);
        let waited = profile.only(|sample| sample.has("Waits.main")).weight() / 1e9;
        assert!((waited / seconds - 1.0).abs() < 0.05, "{name}: {waited} s of {seconds} s");
    }
    let (cpu, _) = of_type("waits", "process_cpu:cpu:nanoseconds:cpu:nanoseconds");
    cpu.expect_weight(50.0..=100.0, |sample| sample.has("Waits.spinUntil"));
    let (allocated, _) = of_type("allocating", "memory:alloc_in_new_tlab_bytes:bytes:space:bytes");
    expect_bytes(&allocated, 75.0, |sample| sample.has("byte[]"));

    let files: Vec<_> =
        folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
    for ending in
        ["waits.pb.gz", "waits.wall.pb.gz", "waits.off-cpu.pb.gz", "allocating.alloc.pb.gz"]
    {
        assert!(files.iter().any(|name| name.to_str().unwrap().ends_with(ending)), "{files:?}");
    }
}

#[test]
fn locks_use_the_java_sdks_profile_types_and_waits_have_a_state_label() {
    let (cgroup, receiver, agent) = start_pushing_agent("-e all");
    let _workload = cgroup.start(&Jdk::newest(), "locks", "-Xmx64m Locks kinds");
    let of_type = |name: &str| {
        let found = receiver.pushes().into_iter().filter(|it| it.profile_types[1] == name);
        Profile { samples: found.flat_map(|push| push.profile.samples).collect() }
    };
    let holders = || of_type("lock_holder:lock_holder:nanoseconds:lock_holder:nanoseconds");
    wait_until("ten cycles of lock waits had been pushed", || holders().weight() >= 2e9);
    // The agent sends all that it has as it stops, so every profile type covers the same time.
    agent.stop();
    let [monitors, parks] =
        ["mutex", "block"].map(|it| of_type(&format!("{it}:delay:nanoseconds:{it}:count")));
    monitors.expect_weight(100.0..=100.0, |it| !it.leaf().starts_with("java.util.concurrent"));
    parks.expect_weight(100.0..=100.0, |it| it.leaf().starts_with("java.util.concurrent"));
    expect_each_kind(&Profile { samples: [monitors.samples, parks.samples].concat() });
    holders().expect_share(share_of_kinds(30.0), |it| it.has("Locks.restock"));
    let wall = of_type("wall:wall:nanoseconds:wall:nanoseconds");
    // The waiter also spins at the monitor, and waits for a CPU once it is woken.
    let always = Timed::steady(100.0, 5.0, Duration::from_millis(400));
    wall.only(|it| it.has("Locks.buy")).expect_share(always, |it| it.state == "lock");
}

#[test]
fn survivors_native_memory_and_a_perf_event_have_types_of_their_own() {
    let (cgroup, receiver, agent) =
        start_pushing_agent("-e survivor,native-alloc,perf:page-faults");
    let [mut heap, mut native] = [
        ("heap", "-XX:+UseSerialGC -Xmx512m -Xmn16m Leaking 1024"),
        ("native", "NativeLeaks malloc"),
    ]
    .map(|(name, arguments)| cgroup.start(&Jdk::newest(), name, arguments));
    agent.wait_for_jvms(2);
    heap.send_line();
    native.send_line();
    heap.wait_for("kept ");
    native.wait_for("leaked ");
    agent.stop();
    for (service, name, method) in [
        ("heap", "memory:survivor_bytes:bytes:space:bytes", "Leaking.leak"),
        ("native", "memory:native_alloc_bytes:bytes:space:bytes", "NativeLeaks.acquire"),
        ("heap", "perf:page_faults:count:page_faults:count", ""),
    ] {
        let pushes = receiver.pushes().into_iter();
        let own =
            pushes.filter(|it| it.labels["service_name"] == service && it.profile_types[1] == name);
        let profile = Profile { samples: own.flat_map(|push| push.profile.samples).collect() };
        profile.expect_weight(80.0..=100.0, |it| it.has_part(method));
    }
}
