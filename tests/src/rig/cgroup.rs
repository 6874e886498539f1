//! Makes a cgroup for the processes of one test, so that the test's agent sees no others.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{TIMEOUT, happens_within};
use crate::{Jdk, Workload, run, wrapped};

pub struct Cgroup {
    mount: PathBuf,
    folder: PathBuf,
}

impl Cgroup {
    /// Creates a cgroup in the v2 hierarchy. On a machine without one, it uses the v1 hierarchy for
    /// pids.
    pub fn create() -> Self {
        let mounts = run("findmnt --noheadings --raw --output FSTYPE,TARGET");
        let unified = mounts.lines().find_map(|line| line.strip_prefix("cgroup2 "));
        let (mount, mark) =
            unified.map_or(("/sys/fs/cgroup/pids", ":pids:/"), |mount| (mount, "0::/"));
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.split_once(mark)).unwrap().1;
        let mount = PathBuf::from(mount);
        let folder = tempfile::Builder::new().prefix("jprof-test-").tempdir_in(mount.join(own));
        Self { folder: folder.unwrap().keep(), mount }
    }

    /// Creates a cgroup that may use `percent` of one CPU, in whichever hierarchy has the CPU
    /// controller.
    pub fn with_cpu_limit(percent: u32) -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let v1_mount = mounts.lines().find(|line| line.split([',', ' ']).any(|it| it == "cpu"));
        let mount = v1_mount.map_or("/sys/fs/cgroup", |line| line.split(' ').nth(1).unwrap());
        let cgroup = Self::below(mount.into(), Path::new(mount));
        cgroup.set_cpu_limit(percent);
        cgroup
    }

    /// Changes the limit of a cgroup that was created with one.
    pub fn set_cpu_limit(&self, percent: u32) {
        let files = ["cpu.max", "cpu.cfs_quota_us"].map(|it| self.folder.join(it));
        let file = files.iter().find(|it| it.exists()).unwrap();
        fs::write(file, (1000 * percent).to_string()).unwrap();
    }

    /// Returns the percentage of about `time` for which the kernel throttles the cgroup, whose threads
    /// must all be on one CPU.
    pub fn percent_throttled_in(&self, time: Duration) -> f64 {
        // The kernel adds to its count as a period ends, so only whole periods are measured.
        let at_end_of_period = || {
            let earlier = self.throttled_time();
            let has_grown = || self.throttled_time() != earlier;
            assert!(
                happens_within(TIMEOUT, Duration::from_millis(2), has_grown),
                "it is not throttled"
            );
            (Instant::now(), self.throttled_time())
        };
        let (start, before) = at_end_of_period();
        sleep(time);
        let (end, after) = at_end_of_period();
        100.0 * (after - before).div_duration_f64(end - start)
    }

    fn throttled_time(&self) -> Duration {
        let counts = fs::read_to_string(self.folder.join("cpu.stat")).unwrap();
        let count = |name| counts.lines().find_map(|it| it.strip_prefix(name)?.parse().ok());
        let in_v2 = count("throttled_usec ").map(Duration::from_micros);
        in_v2.or_else(|| count("throttled_time ").map(Duration::from_nanos)).unwrap()
    }

    /// Creates a cgroup below this one, with no limit of its own.
    pub fn child(&self) -> Self {
        Self::below(self.mount.clone(), &self.folder)
    }

    /// Creates a cgroup with the CPU controller below `parent`. In v2, the parent must first enable
    /// that controller for its children.
    fn below(mount: PathBuf, parent: &Path) -> Self {
        let controllers = parent.join("cgroup.subtree_control");
        if controllers.exists() {
            fs::write(controllers, "+cpu").unwrap();
        }
        let folder = tempfile::Builder::new().prefix("jprof-test-").tempdir_in(parent);
        Self { folder: folder.unwrap().keep(), mount }
    }

    pub fn add(&self, workload: &Workload) {
        fs::write(self.folder.join("cgroup.procs"), workload.pid().to_string()).unwrap();
    }

    pub fn name(&self) -> String {
        format!("/{}", self.folder.strip_prefix(&self.mount).unwrap().display())
    }

    pub fn around(&self, inner: &Command) -> Command {
        wrapped("env", &format!("echo $$ > {}/cgroup.procs", self.folder.display()), inner)
    }

    pub fn start(&self, jdk: &Jdk, service: &str, arguments: &str) -> Workload {
        let mut command = self.around(&jdk.command(arguments));
        command.env("OTEL_SERVICE_NAME", service);
        Workload::start(command)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
