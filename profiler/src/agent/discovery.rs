//! The thread that finds JVMs as they start. It goes by the libraries that a process has mapped,
//! and not by its name.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use jprof_capture::{
    hotspot::{AttachError, Jvm, Liveness, attach_now},
    target::process::{
        Process, ProcessError,
        listing::{all_pids, code_size, could_be_jvm, task_turnover},
    },
};
use jprof_model::Pid;

use super::{
    Labels, labeller::Labeller, metrics::Metrics, naming::Service, settings::DiscoverySettings,
};

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// A JVM's cgroup and labels are checked only once in this many scans, since that takes reads of
/// files, and they rarely change.
const SCANS_PER_REVIEW: u64 = 4;
/// How many scans a JVM gets to finish starting. A program can load libjvm and never start it. If it
/// starts it later, it loads more libraries, and is examined again for that reason.
const MAX_STARTING_SCANS: u32 = 60;
/// If no JVM is profiled after this many scans, the log says so, in case `--pid` or `--cgroup` was mistyped.
const SCANS_BEFORE_HINT: u64 = 10;

/// What discovery tells the collector.
pub enum Change {
    Found {
        process: Arc<Process>,
        jvm: Box<Jvm>,
        labels: Labels,
    },
    Relabelled(Pid, Labels),
    /// The JVM has exited, runs another program, or has opted out.
    Gone(Pid),
}

/// A JVM that has been handed to the collector.
struct KnownJvm {
    process: Arc<Process>,
    liveness: Liveness,
    service: Service,
    labels: Labels,
}

/// What is remembered of a process that is not profiled.
enum Unprofiled {
    /// The process is examined again only when the size of its code changes, by an exec or a new library.
    Skipped { code_size: String },
    /// The process has loaded a JVM that has not finished starting.
    Starting { scans: u32 },
    /// A read of the process's files hangs. The `Process` is kept, because it knows when that read ends.
    Stalled(Arc<Process>),
}

impl Unprofiled {
    fn is_undecided(&self) -> bool {
        !matches!(self, Self::Skipped { .. })
    }
}

pub struct Discovery {
    pids: BTreeSet<Pid>,
    debug_non_safepoints: bool,
    labeller: Labeller,
    jvms: HashMap<Pid, KnownJvm>,
    unprofiled: HashMap<Pid, Unprofiled>,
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
            unprofiled: HashMap::new(),
            changes,
            metrics,
        }
    }

    pub fn run(mut self) {
        let mut last_turnover = None;
        for scan in 0.. {
            // No JVM starts, exits or calls exec unless a thread starts or ends.
            let turnover = task_turnover();
            let has_changed = std::mem::replace(&mut last_turnover, turnover) != turnover;
            let is_review = scan % SCANS_PER_REVIEW == 0;
            if is_review || has_changed || self.unprofiled.values().any(Unprofiled::is_undecided) {
                self.review(is_review);
                self.search();
            }
            if scan == SCANS_BEFORE_HINT && self.jvms.is_empty() {
                log::info!(
                    "no JVM to profile yet; `jprof list` shows those that the agent could see"
                );
            }
            thread::sleep(SCAN_INTERVAL);
        }
    }

    /// Reports the known JVMs that are gone and, if `with_labels` is set, those whose labels have changed.
    fn review(&mut self, with_labels: bool) {
        for (pid, mut found) in std::mem::take(&mut self.jvms) {
            let alive = found.liveness.is_alive();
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

    /// Examines each process that is new, or that may have become a JVM since the last scan.
    fn search(&mut self) {
        let mut earlier = std::mem::take(&mut self.unprofiled);
        for pid in self.candidates() {
            let Some(code_size) = code_size(pid) else { continue };
            let state = match earlier.remove(&pid) {
                Some(Unprofiled::Skipped { code_size: before }) if before == code_size => {
                    Some(Unprofiled::Skipped { code_size })
                }
                Some(Unprofiled::Stalled(process)) if !process.has_exited() => {
                    self.examine(process, code_size, 1)
                }
                Some(Unprofiled::Starting { scans }) => {
                    self.open(pid).and_then(|it| self.examine(it, code_size, scans + 1))
                }
                _ => self.open(pid).and_then(|it| self.examine(it, code_size, 1)),
            };
            self.unprofiled.extend(state.map(|state| (pid, state)));
        }
    }

    fn candidates(&self) -> Vec<Pid> {
        let pids = if self.pids.is_empty() { all_pids() } else { self.pids.clone() };
        pids.into_iter().filter(|pid| !self.jvms.contains_key(pid) && could_be_jvm(*pid)).collect()
    }

    fn open(&self, pid: Pid) -> Option<Arc<Process>> {
        Some(Arc::new(Process::open(pid).ok()?.writable(self.debug_non_safepoints)))
    }

    /// Hands the process to the collector if it is a JVM to profile. Otherwise returns what to
    /// remember of it, or `None` if the next scan should treat it as new.
    fn examine(
        &mut self,
        process: Arc<Process>,
        code_size: String,
        scans: u32,
    ) -> Option<Unprofiled> {
        let pid = process.pid();
        let placement = self.labeller.admit(&process)?;
        match attach_now(&process) {
            Ok(mut attached) => {
                if self.debug_non_safepoints
                    && let Err(error) = attached.debug_non_safepoints(pid)
                {
                    log::warn!("{error}");
                }
                let service = Service::of(&process, &attached);
                let jvm = attached.jvm;
                let labels = self.labeller.labels(&process, &service, placement);
                let found = KnownJvm {
                    process: process.clone(),
                    liveness: jvm.liveness(),
                    service,
                    labels: labels.clone(),
                };
                self.jvms.insert(pid, found);
                self.report(Change::Found { process, jvm: Box::new(jvm), labels });
                return None;
            }
            Err(AttachError::Starting(..)) if scans < MAX_STARTING_SCANS => {
                return Some(Unprofiled::Starting { scans });
            }
            Err(AttachError::Stalled(_)) => return Some(Unprofiled::Stalled(process)),
            Err(AttachError::Process(ProcessError::Missing(_))) => return None,
            Err(AttachError::NotJvm(..) | AttachError::NativeImage(_)) => {}
            Err(_) if process.has_exited() => return None,
            Err(error) => {
                self.metrics.attach_errors.inc();
                log::warn!("{error}");
            }
        }
        Some(Unprofiled::Skipped { code_size })
    }

    fn report(&self, change: Change) {
        // Sending fails only after the collector has stopped, when the agent is about to exit.
        let _ = self.changes.send(change);
    }
}
