//! Tests `--output-dir`, including a folder that is deleted and a disk that fills up.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use jprof_tests::{
    Jdk, Sandbox, in_parallel,
    rig::{Agent, Cgroup, Mount, wait_until},
    wrapped,
};

use nix::sys::signal::{SIGCONT, SIGSTOP};

use crate::main_job::SPLIT;

const DELETED_FOR_DISK: &str = "jprof_deleted_files_total{reason=\"full_disk\"}";

fn profiles(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with("-shop.pb.gz")).collect()
}

#[track_caller]
fn wait_for_new_files(folder: &Path, count: usize) {
    let mut seen = profiles(folder);
    let wanted = seen.len() + count;
    wait_until("the agent had written more files", || {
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
    assert!(agent.metric("jprof_deleted_files_total{reason=\"limit\"}") >= 1.0);
    assert!(agent.stop().contains("is made again"));
    let blocks: Vec<_> =
        profiles(&folder).iter().map(|it| it.metadata().unwrap().blocks()).collect();
    assert_eq!(blocks, [8, 8]);
}

#[test]
fn on_a_full_disk_the_oldest_files_are_deleted_and_writing_resumes() {
    let (cgroup, disk) = (Cgroup::create(), Mount::tmpfs("64k"));
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let (folder, filler) = (disk.path(), disk.path().join("filler"));
    let start =
        || Agent::start(Agent::command(&cgroup, &format!("--output-dir {}", folder.display())));
    let fill = || assert!(fs::write(&filler, [0; 65_537]).is_err());

    // The agent has no files of its own to delete yet, so it must wait for free space.
    fill();
    let agent = start();
    wait_until("a write had failed", || agent.metric("jprof_file_errors_total") > 0.0);
    fs::remove_file(&filler).unwrap();
    wait_for_new_files(folder, 3);
    agent.stop();

    let earlier = profiles(folder);
    fill();
    let agent = start();
    wait_for_new_files(folder, 2);
    assert_eq!(agent.metric("jprof_file_errors_total"), 0.0);
    assert!(agent.metric(DELETED_FOR_DISK) >= 1.0);
    assert!(agent.stop().contains("the oldest profiles make room"));
    assert!(filler.exists() && !earlier.first().unwrap().exists());
}

#[test]
fn a_writer_that_takes_all_free_space_costs_little_history_and_shows_in_the_metrics() {
    let (cgroup, disk) = (Cgroup::create(), Mount::tmpfs("512k"));
    let name = |second| disk.path().join(format!("jprof-20200101T0000{second:02}.000Z-a.pb.gz"));
    let history = Vec::from_iter((0..64).map(name));
    history.iter().for_each(|path| fs::write(path, [0; 4096]).unwrap());
    let kept = || history.iter().filter(|path| path.exists()).count();
    // A real writer would race the agent for each block that the agent frees. A second link to each
    // file keeps its blocks in use, as if the other writer won every time.
    let other = disk.path().join("other");
    fs::create_dir(&other).unwrap();
    for path in &history {
        fs::hard_link(path, other.join(path.file_name().unwrap())).unwrap();
    }
    assert!(fs::write(other.join("log"), vec![0; 512 << 10]).is_err());

    let _workload = cgroup.start(&Jdk::newest(), "shop", "Trickle");
    let arguments = format!("--output-dir {} -e cpu,wall", disk.path().display());
    let agent = Agent::start(Agent::command(&cgroup, &arguments));
    wait_until("four writes had failed", || agent.metric("jprof_file_errors_total") >= 4.0);
    assert_eq!((kept(), agent.metric(DELETED_FOR_DISK)), (56, 8.0));
    assert_eq!(agent.metric("jprof_folder_bytes"), 56.0 * 4096.0);
    fs::remove_dir_all(other).unwrap();
    wait_for_new_files(disk.path(), 1);
    let log = agent.stop();
    assert_eq!((kept(), log.matches("cannot write").count()), (56, 1), "{log}");
}

#[test]
fn files_and_folders_are_private_whatever_the_umask() {
    let (sandbox, cgroup) = (Sandbox::create(), Cgroup::create());
    let _workload = cgroup.start(&Jdk::newest(), "shop", "Trickle");
    let left_open = sandbox.path("earlier/jprof-20200101T000000.000Z-a.pb.gz");
    fs::create_dir(sandbox.path("earlier")).unwrap();
    fs::write(&left_open, "").unwrap();
    for (path, mode) in [(left_open, 0o644), (sandbox.path("earlier"), 0o755)] {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let cases = [("000", "pprof", "a/b"), ("077", "jfr", "strict"), ("000", "jfr", "earlier")];
    in_parallel(cases, |(umask, format, folder)| {
        let folder = sandbox.path(folder);
        let arguments =
            format!("--interval 1s --format {format} --output-dir {}", folder.display());
        let command = Agent::command(&cgroup, &arguments);
        let agent = Agent::start(wrapped("env", &format!("umask {umask}"), &command));
        let files = || Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
        wait_until("the agent had written a file", || {
            files().iter().any(|it| it.to_str().unwrap().contains("-shop."))
        });
        agent.stop();
        let mode = |path: &PathBuf| path.metadata().unwrap().mode() & 0o777;
        assert_eq!(mode(&folder), 0o750);
        assert_eq!(BTreeSet::from_iter(files().iter().map(mode)), [0o640].into());
    });
}

#[test]
fn jfr_files_hold_what_was_pushed_with_its_times_and_keep_to_the_limit() {
    let (sandbox, disk) = (Sandbox::create(), Mount::tmpfs("4m"));
    let files =
        |folder: &Path| Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    let arguments = format!(
        "--format JFR -e cpu,wall --interval 10500ms --output-dir {}",
        sandbox.path("all").display()
    );
    let (cgroup, receiver, agent) = super::start_pushing_agent(&arguments);
    let limited = format!(
        "--format jfr -e all --output-dir {} --output-dir-limit 64KiB",
        disk.path().display()
    );
    let limited = Agent::start(Agent::command(&cgroup, &limited));
    let _workload = cgroup.start(&Jdk::newest(), "shop", "Trickle");
    wait_until("an interval had ended", || !receiver.pushes_of("shop").is_empty());
    [agent, limited].into_iter().for_each(|agent| drop(agent.stop()));

    let first = files(&sandbox.path("all")).into_iter().min().unwrap();
    assert!(first.to_str().unwrap().ends_with("Z-shop.jfr"), "{first:?}");
    assert!(Jdk::newest().jfr(&format!("summary {}", first.display())).contains("Chunks: 1"));
    let pushed =
        receiver.pushes_of("shop").into_iter().filter(|it| it.labels["__name__"] == "process_cpu");
    let (count, early) =
        (sandbox.report("all -e cpu").count(), sandbox.report("all -e cpu --to 8s").count());
    assert_eq!(count, pushed.map(|push| push.profile.count()).sum::<u64>());
    assert!((1..count).contains(&early), "{early} of {count}");
    for jdk in Jdk::all().iter().filter(|it| it.version > 8) {
        let printed = jdk.jfr(&format!("print --events ExecutionSample {}", first.display()));
        assert_eq!(printed.matches("stackTrace = [").count() as u64, count);
    }

    let bytes =
        Vec::from_iter(files(disk.path()).iter().map(|it| it.metadata().unwrap().blocks() * 512));
    assert!((2..8).contains(&bytes.len()) && bytes.iter().sum::<u64>() <= 64 << 10, "{bytes:?}");
}

#[test]
fn an_idle_service_gets_no_files_and_yet_its_rates_count_the_quiet_time() {
    in_parallel(["jfr", "pprof"], |format| {
        let (sandbox, cgroup) = (Sandbox::create(), Cgroup::create());
        let workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
        workload.signal(SIGSTOP);
        let arguments = format!("--format {format} --output-dir {}", sandbox.path("all").display());
        let agent = Agent::start(Agent::command(&cgroup, &arguments));
        agent.wait_for_jvms(1);
        let (began, cpu_before) = (Instant::now(), workload.cpu_time());
        thread::sleep(Duration::from_millis(3100));
        let files = || sandbox.path("all").read_dir().unwrap().count();
        assert_eq!(files(), 0);
        workload.signal(SIGCONT);
        wait_until("the agent had written a file", || files() > 0);
        workload.signal(SIGSTOP);
        thread::sleep(Duration::from_millis(3100));
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), workload.cpu_time() - cpu_before);
        agent.stop();

        // The summary begins like "199 samples in 7.1 s at 199 Hz, 1.00 s of CPU time (0.141
        // cores)".
        let [summary, _] = sandbox.run("report all");
        let covered: f64 = summary.split(' ').nth(3).unwrap().parse().unwrap();
        assert!(covered >= seconds - 0.1, "{format}, in {seconds} s: {summary}");
        let cores = summary.split_once(" cores)").unwrap().0.rsplit('(').next().unwrap();
        let truth = cpu.as_secs_f64() / seconds;
        assert!(cores.parse::<f64>().unwrap() < 1.3 * truth, "{format}, {truth} cores: {summary}");
    });
}
