//! A file system that lasts as long as the test that mounted it.

use std::{os::unix::fs::MetadataExt, path::Path, process::Command};

use tempfile::TempDir;

use super::{Daemon, wait_until};
use crate::run;

pub struct Mount(TempDir);

impl Mount {
    fn point() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn tmpfs(size: &str) -> Self {
        Self::with(&format!("-t tmpfs -o size={size} none"))
    }

    /// The files of `folder` with a device of their own, as each container has those of its image.
    pub fn overlay(folder: &Path) -> Self {
        // Layers on two file systems give each mount's files a new device, whatever the kernel's defaults.
        let empty = Self::tmpfs("4k");
        Self::with(&format!(
            "-t overlay -o xino=off,lowerdir={}:{} none",
            empty.path().display(),
            folder.display()
        ))
    }

    /// The files of `folder`, through a server that a test can stop to stall them.
    pub fn served(folder: &Path) -> (Self, Daemon) {
        let mount = Self::point();
        let device = || mount.path().metadata().unwrap().dev();
        let unmounted = device();
        let mut command = Command::new("bindfs");
        command.arg("-f").arg(folder).arg(mount.path());
        let server = Daemon::start(command);
        wait_until("bindfs had mounted the folder", || device() != unmounted);
        (mount, server)
    }

    fn with(arguments: &str) -> Self {
        let mount = Self::point();
        run(&format!("mount {arguments} {}", mount.path().display()));
        mount
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let unmounted = Command::new("umount").arg("--lazy").arg(self.path()).output();
        // Or the files of whatever is still mounted there would be deleted.
        self.0.disable_cleanup(!unmounted.is_ok_and(|it| it.status.success()));
    }
}
