//! `--output-dir`, when the folder goes or the disk fills.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jprof_tests::{
    Jdk,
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
