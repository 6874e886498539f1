//! Mounts a file system for as long as a test needs it.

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

    /// Mounts the files of `folder` under a new device number, as each container does with its
    /// image.
    pub fn overlay(folder: &Path) -> Self {
        // Layers on two file systems give each mount's files a new device, whatever the kernel's defaults.
        let empty = Self::tmpfs("4k");
        Self::with(&format!(
            "-t overlay -o xino=off,lowerdir={}:{} none",
            empty.path().display(),
            folder.display()
        ))
    }

    /// Mounts the files of `folder` through a FUSE server. A test can stop that server to stall all
    /// access to them.
    pub fn served(folder: &Path) -> (Self, Daemon) {
        Self::through_bindfs(folder, &[])
    }

    /// Mounts the files of `folder` so that they take only this many bytes in a second.
    pub fn slow(folder: &Path, rate: u32) -> (Self, Daemon) {
        Self::through_bindfs(folder, &[&format!("--write-rate={rate}")])
    }

    fn through_bindfs(folder: &Path, options: &[&str]) -> (Self, Daemon) {
        let mount = Self::point();
        let device = || mount.path().metadata().unwrap().dev();
        let unmounted = device();
        let mut command = Command::new("bindfs");
        command.args(options).arg("-f").arg(folder).arg(mount.path());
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
        // If unmounting failed, cleaning up the folder would delete the files that are still
        // mounted there.
        self.0.disable_cleanup(!unmounted.is_ok_and(|it| it.status.success()));
    }
}
