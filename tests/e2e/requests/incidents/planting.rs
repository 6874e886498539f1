//! Brings an incident about in a running service.

use std::{
    path::PathBuf,
    process::Command,
    thread::{self, available_parallelism, sleep},
    time::Duration,
};

use jprof_tests::{
    rig::{Cgroup, Daemon, Mount},
    services::{Call, Service, setups::Setup},
};
use tempfile::TempDir;

use super::table::{INCIDENTS, Incident, NEIGHBOUR, Trouble};
use crate::requests::traffic::{get_in_new_trace, side_by_side};

/// An incident lasts about this long.
pub const MILLIS: u32 = 700;
/// The trouble begins this long before the first request that can suffer from it.
const HEAD_START: Duration = Duration::from_millis(120);
const ARCHIVE_BYTES_PER_SECOND: u32 = 1_000_000;
const NEIGHBOURS_PER_CPU: usize = 6;
const LIMIT_PERCENT: u32 = 30;

/// How to keep all threads of a server busy.
#[derive(Clone, Copy)]
pub enum Threads {
    /// Its pool or its event loops have at most this many, which requests that sleep can keep.
    Limited(usize),
    /// Only requests that compute keep the platform threads under virtual threads.
    Virtual,
}

/// A service with its surroundings. Each field ends before those that it depends on.
pub struct Scene {
    pub service: Service,
    pub archive: PathBuf,
    threads: Threads,
    cgroup: Cgroup,
    _slow_disk: (Mount, Daemon, TempDir),
}

pub fn cpus() -> usize {
    available_parallelism().unwrap().get()
}

impl Scene {
    /// Starts the service, and has it load the classes of every incident.
    pub fn new(setup: &Setup, threads: Threads) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (mount, server) = Mount::slow(folder.path(), ARCHIVE_BYTES_PER_SECOND);
        let archive = mount.path().join("receipts");
        let cgroup = Cgroup::with_cpu_limit(Self::full_speed());
        let service = Service::with_incidents(&setup.jdk(), setup, &archive);
        cgroup.add(&service.workload);
        let mut client = service.client();
        for Incident { name, trouble, .. } in INCIDENTS {
            get_in_new_trace(&mut client, &format!("/order/{name}-8"));
            if matches!(trouble, Trouble::Exports(_) | Trouble::CpuLimit) {
                get_in_new_trace(&mut client, &format!("/export/{name}-8"));
            }
        }
        Self { service, archive, threads, cgroup, _slow_disk: (mount, server, folder) }
    }

    /// Returns a CPU limit that no process reaches.
    fn full_speed() -> u32 {
        200 * cpus() as u32
    }

    /// Returns the slowest request that has suffered the incident.
    pub fn plant(&self, Incident { name, trouble, .. }: &Incident) -> Call {
        let order = format!("/order/{name}-{MILLIS}");
        let export = format!("/export/{name}-{MILLIS}");
        match (*trouble, self.threads) {
            (Trouble::None, _) => self.get(&order),
            (Trouble::Exports(count), _) => self.get_during(&order, &export, count),
            (Trouble::Neighbours, _) => {
                let neighbours = Vec::from_iter((0..NEIGHBOURS_PER_CPU * cpus()).map(|_| {
                    let mut command = Command::new(NEIGHBOUR);
                    command.arg("/dev/zero");
                    // The scheduler shares the CPUs among cgroups first, and then among their threads.
                    Daemon::start(self.cgroup.around(&command))
                }));
                sleep(HEAD_START);
                (self.get(&order), neighbours).0
            }
            (Trouble::CpuLimit, _) => {
                self.cgroup.set_cpu_limit(LIMIT_PERCENT);
                let call = self.get_during(&order, &export, 1);
                self.cgroup.set_cpu_limit(Self::full_speed());
                call
            }
            (Trouble::FullServer, Threads::Limited(count)) => {
                self.get_during(&order, &format!("/sleep/{MILLIS}"), count)
            }
            (Trouble::FullServer, Threads::Virtual) => {
                self.get_during(&order, &format!("/compute/{MILLIS}"), cpus())
            }
        }
    }

    fn get(&self, path: &str) -> Call {
        get_in_new_trace(&mut self.service.client(), path)
    }

    /// Requests `path` again and again until `count` requests to `other` have ended. Returns the slowest.
    fn get_during(&self, path: &str, other: &str, count: usize) -> Call {
        thread::scope(|scope| {
            let (gap, mut client) = (Duration::from_millis(1), self.service.client());
            let others = scope.spawn(move || side_by_side(0..count, gap, |_| self.get(other)));
            sleep(HEAD_START + gap * count as u32);
            let mut calls = vec![get_in_new_trace(&mut client, path)];
            while !others.is_finished() {
                sleep(Duration::from_millis(20));
                calls.push(get_in_new_trace(&mut client, path));
            }
            calls.into_iter().max_by(|a, b| a.millis.total_cmp(&b.millis)).unwrap()
        })
    }
}
