//! Finds JVMs as they start, by what they have mapped and not by what they are called.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use jprof_common::memory::Memory;

use super::{Labels, labeller::Labeller, metrics::Metrics};
use crate::{
    hotspot::{AttachError, Jvm, try_attach},
    process::{Pid, Process, ProcessError, Remote, read_text},
};

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// Even the barest JVM has more, and most other processes have fewer.
const MIN_THREADS: u64 = 4;
/// A program can load libjvm and never start it. If it does later, it loads more libraries.
const MAX_STARTING_SCANS: u32 = 60;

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
    /// Reads fail once its program is gone, whatever has become of its pid.
    memory: Remote,
    address: u64,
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
}

pub struct Discovery {
    pids: BTreeSet<Pid>,
    labeller: Labeller,
    jvms: HashMap<Pid, Found>,
    others: HashMap<Pid, Other>,
    changes: Sender<Change>,
    metrics: Arc<Metrics>,
}

impl Discovery {
    pub fn new(
        pids: &[Pid],
        labeller: Labeller,
        changes: Sender<Change>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let pids = pids.iter().copied().collect();
        Self { pids, labeller, jvms: HashMap::new(), others: HashMap::new(), changes, metrics }
    }

    pub fn run(mut self) {
        loop {
            self.review();
            self.search();
            thread::sleep(SCAN_INTERVAL);
        }
    }

    fn review(&mut self) {
        for (pid, mut found) in std::mem::take(&mut self.jvms) {
            let alive = found.memory.get::<u8>(found.address);
            let Some(labels) =
                alive.and_then(|_| self.labeller.review(&found.process, &found.labels))
            else {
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
                Some(Other::Starting { scans }) => self.examine(pid, code_size, scans + 1),
                _ => self.examine(pid, code_size, 1),
            };
            self.others.extend(other.map(|other| (pid, other)));
        }
    }

    fn candidates(&self) -> Vec<Pid> {
        let listed = || {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid)).collect()
        };
        let pids = if self.pids.is_empty() { listed() } else { self.pids.clone() };
        // This folder has two links of its own, and one for each thread.
        let has_threads = |pid: &Pid| {
            fs::metadata(format!("/proc/{pid}/task")).is_ok_and(|it| it.nlink() >= MIN_THREADS + 2)
        };
        pids.into_iter().filter(|pid| !self.jvms.contains_key(pid) && has_threads(pid)).collect()
    }

    /// Returns what to remember of a process that is not profiled.
    fn examine(&mut self, pid: Pid, code_size: String, scans: u32) -> Option<Other> {
        let process = Arc::new(Process::open(pid).ok()?);
        let placement = self.labeller.admit(&process)?;
        match process.memory().map_err(Into::into).and_then(|memory| try_attach(&process, memory)) {
            Ok(jvm) => {
                let labels = self.labeller.labels(&process, placement);
                let (memory, address) = (jvm.memory.clone(), jvm.layout.interpreter.start);
                let found =
                    Found { process: process.clone(), memory, address, labels: labels.clone() };
                self.jvms.insert(pid, found);
                self.report(Change::Found { process, jvm: Box::new(jvm), labels });
                return None;
            }
            Err(AttachError::Starting(..)) if scans < MAX_STARTING_SCANS => {
                return Some(Other::Starting { scans });
            }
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

/// The lines of the process's status that give the size of its program and of its libraries.
fn code_size(pid: Pid) -> Option<String> {
    let is_wanted = |line: &&str| line.starts_with("VmExe:") || line.starts_with("VmLib:");
    Some(read_text(pid, "status").ok()?.lines().filter(is_wanted).collect())
}
