//! Tests jprof with each JDK and collector, and with containers.

use std::{fs, process::Command};

use jprof_tests::{Jdk, Profile, Recording, Workload, jprof, record, record_samples, run, wrapped};

use crate::main_job::{
    DEBUG_NON_SAFEPOINTS, DONT_INLINE_WORK, SPLIT_THREAD, expect_split, reaches_thread_run,
    samples_for_split,
};

fn expect_work(profile: &Profile) {
    profile.thread(SPLIT_THREAD).expect(99.0, "reach the root", reaches_thread_run);
    profile
        .thread(SPLIT_THREAD)
        .expect(90.0, "are in Split.work", |sample| sample.has("Split.work"));
}

#[test]
fn every_jdk_gives_the_known_cpu_shares() {
    let long_term: Vec<u32> = Jdk::long_term().iter().map(|jdk| jdk.version).collect();
    for jdk in Jdk::all().into_iter().filter(|jdk| !long_term[1..].contains(&jdk.version)) {
        let workload = jdk.start(&format!("{DEBUG_NON_SAFEPOINTS} -Dwarmup=1000 Split"));
        let profile = record_samples(&workload, "-F 4999", samples_for_split()).profile;
        expect_split(&profile);
        profile
            .thread(SPLIT_THREAD)
            .expect(50.0, "have an inlined frame", |sample| sample.has("Split.scramble"));
    }
}

#[test]
fn every_collector_gives_whole_stacks() {
    // The cases run one at a time. A collector uses every CPU, and a jprof that gets no CPU time
    // cannot check the kernel's guesses.
    for jdk in Jdk::long_term() {
        let collectors = jdk.collectors();
        assert!(
            collectors.len() >= if jdk.version >= 17 { 4 } else { 3 },
            "{jdk} has only {collectors:?}"
        );
        for (_, flags) in collectors {
            let profile =
                record(&jdk.start(&format!("{flags} -Xmx256m Hard Hard$Barriers")), "-d 1 -F 4999")
                    .profile;
            profile.expect(99.9, "are whole", |sample| !sample.is_cut());
            profile.thread("worker").expect(99.9, "reach the root", reaches_thread_run);
        }
    }
}

#[test]
fn the_code_cache_may_be_segmented_or_not() {
    for jdk in Jdk::long_term() {
        let mut shapes = vec!["-XX:-TieredCompilation", "-XX:+PreserveFramePointer"];
        shapes.extend(
            (jdk.version > 8)
                .then_some(["-XX:+SegmentedCodeCache", "-XX:-SegmentedCodeCache"])
                .into_iter()
                .flatten(),
        );
        for shape in shapes {
            expect_work(
                &record(
                    &jdk.start(&format!("{shape} {DONT_INLINE_WORK} Split")),
                    "-d 300ms -F 999",
                )
                .profile,
            );
        }
    }
}

/// Starts a JVM in its own pid and mount namespaces, with its JDK at a path that exists only there.
fn start_in_container(jdk: &Jdk) -> Workload {
    let set_up = format!(
        "mount -t tmpfs none /mnt && mkdir /mnt/jdk && mount --rbind {} /mnt/jdk",
        jdk.prefix().display()
    );
    let java = jdk.moved_to("/mnt/jdk".as_ref()).command(&format!("{DONT_INLINE_WORK} Split"));
    Workload::start(wrapped(
        "unshare --pid --mount --fork --kill-child --mount-proc",
        &set_up,
        &java,
    ))
}

#[test]
fn a_jvm_in_a_container_has_the_hosts_process_and_thread_ids() {
    for jdk in Jdk::long_term() {
        let container = start_in_container(&jdk);
        let pid = container.child_pid();
        let profile =
            Recording::start(jprof(&format!("-p {pid} -d 500ms -F 499"))).finish().profile;
        expect_work(&profile);
        profile.thread(SPLIT_THREAD).expect(100.0, "have ids of the host", |sample| {
            sample.pid == pid
                && fs::exists(format!("/proc/{pid}/task/{}", sample.thread_id)).unwrap()
        });
    }
}

#[test]
fn jprof_may_itself_be_in_a_pid_namespace() {
    let container = start_in_container(&Jdk::newest());
    // This second JVM is also process 1 in its own namespace, and must not be sampled.
    let _bystander = Workload::start(wrapped(
        "unshare --pid --fork --kill-child --mount-proc",
        "",
        &Jdk::newest().command("Deep 9"),
    ));
    let mut command = Command::new("nsenter");
    command.args(["--pid", "--mount", "--target", &container.child_pid().to_string()]);
    command.arg(jprof("").get_program()).args(["-p", "1", "-d", "500ms", "-F", "499"]);
    let profile = Recording::start(command).finish().profile;
    expect_work(&profile);
    profile.expect(100.0, "have ids of the namespace", |sample| {
        sample.pid == 1 && sample.thread_id < 100 && !sample.has_part("Deep")
    });
}

#[test]
fn a_jdk_that_was_replaced_or_deleted_still_profiles() {
    let folder = tempfile::tempdir().unwrap();
    let jdk = Jdk::newest().copy(folder.path());
    let workload = jdk.start("SystemCalls");
    let library = jdk.home.join("lib/server/libjvm.so");
    let expect_names = || {
        let reader = record(&workload, "-d 300ms -F 999").profile.thread("reader");
        reader.expect(99.0, "reach the root", reaches_thread_run);
        reader.expect(50.0, "name libjava's function", |sample| sample.has("readBytes"));
    };
    fs::remove_file(&library).unwrap();
    fs::write(&library, "the next release").unwrap();
    expect_names();
    run(&format!("rm -r {}", jdk.home.display()));
    expect_names();
}
