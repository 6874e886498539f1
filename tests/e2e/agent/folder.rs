//! `--output-dir`, when the folder goes or the disk fills.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jprof_tests::{
    Desk, Jdk,
    rig::{Agent, Cgroup, Mount, wait_until},
};

use crate::main_job::SPLIT;

fn profiles(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with("-shop.pb.gz")).collect()
}

#[track_caller]
fn wait_for_new_files(folder: &Path, count: usize) {
    let mut seen = profiles(folder);
    let wanted = seen.len() + count;
    wait_until("it had written more", || {
        seen.extend(profiles(folder));
        seen.len() >= wanted
    });
}

#[test]
fn a_deleted_folder_is_made_again_and_the_limit_counts_blocks() {
    let (cgroup, disk) = (Cgroup::create(), Mount::tmpfs("1m"));
    let (folder, _workload) =
        (disk.path().join("a/b"), cgroup.start(&Jdk::newest(), "shop", "-Xint Deep 1"));
    let arguments = format!("--output-dir {} --output-dir-limit 9000B", folder.display());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    wait_for_new_files(&folder, 1);
    fs::remove_dir_all(disk.path().join("a")).unwrap();
    wait_for_new_files(&folder, 4);
    assert!(agent.stop().contains("is made again"));
    let blocks: Vec<_> =
        profiles(&folder).iter().map(|it| it.metadata().unwrap().blocks()).collect();
    assert_eq!(blocks, [8, 8]);
}

#[test]
fn on_a_full_disk_the_oldest_make_room_and_writing_resumes() {
    let (cgroup, disk) = (Cgroup::create(), Mount::tmpfs("64k"));
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let (folder, filler) = (disk.path(), disk.path().join("filler"));
    let start =
        || Agent::start(Agent::command(&cgroup, &format!("--output-dir {}", folder.display())));
    let fill = || assert!(fs::write(&filler, [0; 65_537]).is_err());

    // With nothing of its own to delete, it waits for room.
    fill();
    let agent = start();
    wait_until("it had failed", || agent.metric("jprof_file_errors_total") > 0.0);
    fs::remove_file(&filler).unwrap();
    wait_for_new_files(folder, 3);
    agent.stop();

    let earlier = profiles(folder);
    fill();
    let agent = start();
    wait_for_new_files(folder, 2);
    assert_eq!(agent.metric("jprof_file_errors_total"), 0.0);
    assert!(agent.stop().contains("the oldest profiles make room"));
    assert!(filler.exists() && !earlier.first().unwrap().exists());
}

#[test]
fn jfr_files_hold_what_was_pushed_with_its_times_and_keep_to_the_limit() {
    let (desk, disk) = (Desk::with(&[]), Mount::tmpfs("4m"));
    let files =
        |folder: &Path| Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    let arguments = format!(
        "--format JFR -e cpu,wall --interval 10500ms --output-dir {}",
        desk.path("all").display()
    );
    let (cgroup, receiver, agent) = super::pushing(&arguments);
    let limited = format!(
        "--format jfr -e all --output-dir {} --output-dir-limit 64KiB",
        disk.path().display()
    );
    let limited = Agent::start(Agent::command(&cgroup, &limited));
    let _workload = cgroup.start(&Jdk::newest(), "shop", "Trickle");
    wait_until("an interval had ended", || !receiver.pushes_of("shop").is_empty());
    [agent, limited].into_iter().for_each(|agent| drop(agent.stop()));

    let first = files(&desk.path("all")).into_iter().min().unwrap();
    assert!(first.to_str().unwrap().ends_with("Z-shop.jfr"), "{first:?}");
    assert!(Jdk::newest().jfr(&format!("summary {}", first.display())).contains("Chunks: 2"));
    let pushed =
        receiver.pushes_of("shop").into_iter().filter(|it| it.labels["__name__"] == "process_cpu");
    let (count, early) =
        (desk.report("all -e cpu").count(), desk.report("all -e cpu --to 8s").count());
    assert_eq!(count, pushed.map(|push| push.profile.count()).sum::<u64>());
    assert!((1..count).contains(&early), "{early} of {count}");

    let bytes =
        Vec::from_iter(files(disk.path()).iter().map(|it| it.metadata().unwrap().blocks() * 512));
    assert!((2..8).contains(&bytes.len()) && bytes.iter().sum::<u64>() <= 64 << 10, "{bytes:?}");
}

#[test]
fn an_idle_service_gets_no_jfr_files_and_its_next_covers_that_time() {
    let (desk, cgroup) = (Desk::with(&[]), Cgroup::create());
    let workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    workload.signal(nix::sys::signal::SIGSTOP);
    let agent = Agent::start(Agent::command(
        &cgroup,
        &format!("--format jfr --output-dir {}", desk.path("all").display()),
    ));
    agent.wait_for_jvms(1);
    std::thread::sleep(std::time::Duration::from_millis(3100));
    let files = || desk.path("all").read_dir().unwrap().count();
    assert_eq!(files(), 0);
    workload.signal(nix::sys::signal::SIGCONT);
    wait_until("it had written", || files() > 0);
    agent.stop();
    let [summary, _] = desk.run("report all");
    assert!(summary.split(' ').nth(3).unwrap().parse::<f64>().unwrap() >= 3.1, "{summary}");
}
