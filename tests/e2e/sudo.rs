//! Tests that under sudo, jprof writes only where the user who ran it could.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use jprof_tests::{
    Jdk, jprof, output,
    rig::{Agent, Cgroup, wait_until},
};
use tempfile::TempDir;

use crate::{bad_input::expect_refusal, main_job::SPLIT};

const USER: u32 = 1234;
const SECRET: &str = "root's own";

/// Three folders: `home` belongs to the user, `etc` belongs to root, and anyone can write in `tmp`.
/// Both `etc` and `tmp` hold a file of root's, `a.collapsed`.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        let folders = Self(tempfile::tempdir().unwrap());
        for (folder, mode) in [("", 0o755), ("home", 0o755), ("etc", 0o775), ("tmp", 0o1777)] {
            fs::create_dir_all(folders.path(folder)).unwrap();
            fs::set_permissions(folders.path(folder), Permissions::from_mode(mode)).unwrap();
        }
        chown(folders.path("home"), Some(USER), Some(USER)).unwrap();
        for (file, mode) in [("etc/a.collapsed", 0o664), ("tmp/a.collapsed", 0o666)] {
            fs::write(folders.path(file), SECRET).unwrap();
            fs::set_permissions(folders.path(file), Permissions::from_mode(mode)).unwrap();
        }
        folders
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn create_link(&self, link: &str, target: &str) {
        symlink(self.path(target), self.path(link)).unwrap();
    }

    fn sudo(&self, mut command: Command) -> Command {
        command.current_dir(self.path("home"));
        command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, USER.to_string())));
        command
    }

    #[track_caller]
    fn expect_untouched(&self) {
        for folder in ["etc", "tmp"].map(|name| self.path(name)) {
            assert_eq!(folder.read_dir().unwrap().count(), 1);
            let file = folder.join("a.collapsed");
            assert_eq!(
                (&*fs::read_to_string(&file).unwrap(), file.metadata().unwrap().uid()),
                (SECRET, 0)
            );
        }
    }
}

#[test]
fn what_the_user_could_not_write_is_refused_before_the_recording() {
    let (folders, workload) = (Folders::new(), Jdk::newest().start("Crowded 0"));
    folders.create_link("home/file.collapsed", "etc/a.collapsed");
    folders.create_link("home/folder", "etc");
    symlink("/dev/kmsg", folders.path("home/device.collapsed")).unwrap();
    let paths = ["file", "folder/a", "folder/new", "device", "../etc/new", "../tmp/a"];
    for path in paths.map(|it| format!("{it}.collapsed")) {
        // Neither recording has a duration, so the command returns only if it is refused before it
        // begins.
        for target in [&*format!("-p {}", workload.pid()), "-- sleep 100"] {
            let command = folders.sudo(jprof(&format!("-o {path} {target}")));
            expect_refusal(command, 1, &["cannot write", &path, "under sudo", "user 1234"]);
        }
    }
    for folder in ["folder", "folder/new", "../etc"] {
        let command = jprof(&format!("agent -p {} --output-dir {folder}", workload.pid()));
        expect_refusal(folders.sudo(command), 1, &["cannot write", "under sudo"]);
    }
    folders.expect_untouched();
}

#[test]
fn a_link_that_is_created_during_the_recording_is_not_followed() {
    let (folders, workload) = (Folders::new(), Jdk::newest().start(SPLIT));
    let mut command = folders.sudo(jprof(&format!("-p {} -o a.collapsed", workload.pid())));
    command.args(["-o", "kept.collapsed", "-o", "a.jfr", "-o", "kept.jfr"]);
    let mut recording = jprof_tests::rig::Daemon::start(command);
    recording.wait_for("Profiling");
    folders.create_link("home/a.collapsed", "etc/a.collapsed");
    folders.create_link("home/a.jfr", "etc/a.collapsed");
    recording.signal(nix::sys::signal::SIGINT);
    assert_eq!(recording.wait().code(), Some(1));
    for kept in ["home/kept.collapsed", "home/kept.jfr"] {
        assert_eq!(folders.path(kept).metadata().unwrap().uid(), USER);
    }
    folders.expect_untouched();
}

#[test]
fn descriptors_that_root_opened_are_still_written() {
    let (folders, workload) = (Folders::new(), Jdk::newest().start(SPLIT));
    let command =
        jprof(&format!("-p {} -d 300ms --format collapsed -o /dev/stdout", workload.pid()));
    assert!(output(folders.sudo(command)).contains("Split.round"));
}

#[test]
fn the_agent_neither_writes_nor_deletes_through_a_link() {
    let (folders, cgroup) = (Folders::new(), Cgroup::create());
    let _workload = cgroup.start(&Jdk::newest(), "shop", SPLIT);
    let arguments = "--output-dir new/profiles --output-dir-limit 1B";
    let agent = Agent::start(folders.sudo(Agent::command(&cgroup, arguments)));
    let folder = folders.path("home/new/profiles");
    let names = || folder.read_dir().unwrap().map(|it| it.unwrap().file_name());
    let mut newest = None;
    wait_until("the agent had written a file", || {
        newest = names().find(|name| name.to_str().unwrap().starts_with("jprof-"));
        newest.is_some()
    });
    // This file of root's has the name of the next file that the agent would delete.
    let victim = folders.path("etc").join(newest.unwrap());
    fs::write(&victim, SECRET).unwrap();
    let owner = |path: &Path| path.metadata().unwrap().uid();
    assert_eq!([owner(&folders.path("home/new")), owner(&folder)], [USER; 2]);
    folders.create_link("home/link", "etc");
    let exchange = rustix::fs::RenameFlags::EXCHANGE;
    let (cwd, link) = (rustix::fs::CWD, folders.path("home/link"));
    rustix::fs::renameat_with(cwd, &link, cwd, &folder, exchange).unwrap();
    wait_until("two writes had failed", || agent.metric("jprof_file_errors_total") >= 2.0);
    assert!(agent.stop().contains("under sudo"));
    fs::remove_file(victim).unwrap();
    folders.expect_untouched();
}
