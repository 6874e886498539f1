//! Finds JVMs as they start, by what they have mapped and not by what they are called.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use jprof_capture::{
    hotspot::{AttachError, Jvm, Pulse, attach_now},
    target::process::{
        Process, ProcessError,
        listing::{all_pids, code_size, could_be_jvm},
    },
};
use jprof_model::Pid;

use super::{
    Labels, labeller::Labeller, metrics::Metrics, naming::Service, settings::DiscoverySettings,
};

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// A JVM's cgroup and labels take a file each to check, and rarely change.
const SCANS_PER_REVIEW: u64 = 4;
/// A program can load libjvm and never start it. If it does later, it loads more libraries.
const MAX_STARTING_SCANS: u32 = 60;
/// So that a mistyped filter does not go unnoticed.
const SCANS_BEFORE_HINT: u64 = 10;

pub enum Change {
    Found {
        process: Arc<Process>,
        jvm: Box<Jvm>,
        labels: Labels,
    },
    Relabelled(Pid, Labels),
    /// It has exited, runs another program, or has opted out.
    Gone(Pid),
}

struct Found {
    process: Arc<Process>,
    pulse: Pulse,
    service: Service,
    labels: Labels,
}

enum Other {
    /// Worth another look only when the size of its code changes, by an exec or a new library.
    Settled {
        code_size: String,
    },
    Starting {
        scans: u32,
    },
    /// Kept, because it knows when the read that hangs has ended.
    Stalled(Arc<Process>),
}

pub struct Discovery {
    pids: BTreeSet<Pid>,
    debug_non_safepoints: bool,
    labeller: Labeller,
    jvms: HashMap<Pid, Found>,
    others: HashMap<Pid, Other>,
    changes: Sender<Change>,
    metrics: Arc<Metrics>,
}

impl Discovery {
    pub fn new(
        settings: &DiscoverySettings,
        labeller: Labeller,
        changes: Sender<Change>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            pids: settings.pids.clone(),
            debug_non_safepoints: settings.debug_non_safepoints,
            labeller,
            jvms: HashMap::new(),
            others: HashMap::new(),
            changes,
            metrics,
        }
    }

    pub fn run(mut self) {
        for scan in 0.. {
            self.review(scan % SCANS_PER_REVIEW == 0);
            self.search();
            if scan == SCANS_BEFORE_HINT && self.jvms.is_empty() {
                log::info!(
                    "no JVM to profile yet; `jprof list` shows those that the agent could see"
                );
            }
            thread::sleep(SCAN_INTERVAL);
        }
    }

    fn review(&mut self, with_labels: bool) {
        for (pid, mut found) in std::mem::take(&mut self.jvms) {
            let alive = found.pulse.is_alive();
            if alive && !with_labels {
                self.jvms.insert(pid, found);
                continue;
            }
            let review = || self.labeller.review(&found.process, &found.service, &found.labels);
            let Some(labels) = alive.then(review).flatten() else {
                self.report(Change::Gone(pid));
                continue;
            };
            if labels != found.labels {
                found.labels = labels.clone();
                self.report(Change::Relabelled(pid, labels));
            }
            self.jvms.insert(pid, found);
        }
    }

    fn search(&mut self) {
        let mut earlier = std::mem::take(&mut self.others);
        for pid in self.candidates() {
            let Some(code_size) = code_size(pid) else { continue };
            let other = match earlier.remove(&pid) {
                Some(Other::Settled { code_size: before }) if before == code_size => {
                    Some(Other::Settled { code_size })
                }
                Some(Other::Stalled(process)) if !process.has_exited() => {
                    self.examine(process, code_size, 1)
                }
                Some(Other::Starting { scans }) => {
                    self.open(pid).and_then(|it| self.examine(it, code_size, scans + 1))
                }
                _ => self.open(pid).and_then(|it| self.examine(it, code_size, 1)),
            };
            self.others.extend(other.map(|other| (pid, other)));
        }
    }

    fn candidates(&self) -> Vec<Pid> {
        let pids = if self.pids.is_empty() { all_pids() } else { self.pids.clone() };
        pids.into_iter().filter(|pid| !self.jvms.contains_key(pid) && could_be_jvm(*pid)).collect()
    }

    fn open(&self, pid: Pid) -> Option<Arc<Process>> {
        Some(Arc::new(Process::open(pid).ok()?.writable(self.debug_non_safepoints)))
    }

    /// Returns what to remember of a process that is not profiled.
    fn examine(&mut self, process: Arc<Process>, code_size: String, scans: u32) -> Option<Other> {
        let (pid, placement) = (process.pid(), self.labeller.admit(&process)?);
        match attach_now(&process) {
            Ok(mut attached) => {
                if self.debug_non_safepoints
                    && let Err(error) = attached.debug_non_safepoints(pid)
                {
                    log::warn!("{error}");
                }
                let (service, jvm) = (Service::of(&process, &attached), attached.jvm);
                let labels = self.labeller.labels(&process, &service, placement);
                let found = Found {
                    process: process.clone(),
                    pulse: jvm.pulse(),
                    service,
                    labels: labels.clone(),
                };
                self.jvms.insert(pid, found);
                self.report(Change::Found { process, jvm: Box::new(jvm), labels });
                return None;
            }
            Err(AttachError::Starting(..)) if scans < MAX_STARTING_SCANS => {
                return Some(Other::Starting { scans });
            }
            Err(AttachError::Stalled(_)) => return Some(Other::Stalled(process)),
            Err(AttachError::Process(ProcessError::Missing(_))) => return None,
            Err(AttachError::NotJvm(..) | AttachError::NativeImage(_)) => {}
            Err(_) if process.has_exited() => return None,
            Err(error) => {
                self.metrics.attach_errors.inc();
                log::warn!("{error}");
            }
        }
        Some(Other::Settled { code_size })
    }

    fn report(&self, change: Change) {
        // Nobody listens any more only when the agent is about to exit.
        let _ = self.changes.send(change);
    }
}
