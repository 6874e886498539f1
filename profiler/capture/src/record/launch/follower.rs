//! Finds the JVMs among jprof's descendants within milliseconds of their start, and stops each
//! while it is being added to the recorder.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use jprof_model::{Pid, samples::Labels};

use crate::{
    hotspot::{AttachError, Attached, attach_now, has_libjvm},
    record::recorder::{JvmId, Recorder},
    target::{
        budget::CpuBudget,
        process::{
            ExitHold, Process, ThreadHold,
            listing::{all_pids, code_size, could_be_jvm, descends_from},
            own_pid,
        },
    },
};

const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(3);
/// On a host with many processes, listing them gets only one part in this many of the time.
const SCAN_TIME_SHARE: u32 = 50;
/// A JVM that starts slowly is stopped ever more rarely. The delay before each retry is the time
/// that it has taken so far, divided by this.
const RETRY_TIME_SHARE: u32 = 10;

enum ProcessState {
    /// The process is no descendant, or is a JVM that cannot be profiled.
    Ignored,
    /// The process is a descendant that may yet become a JVM. This has the size of its code when it
    /// was last checked.
    Descendant(Option<String>),
    /// The process is a JVM that could not be read yet.
    Starting {
        since: Instant,
        retry: Instant,
    },
    Profiled(JvmId, ExitHold),
}

/// A function that is called for each JVM before it is recorded.
type OnFound = Box<dyn Fn(&Process, &Attached)>;

pub struct Follower {
    on_found: OnFound,
    known: BTreeMap<Pid, ProcessState>,
    debug_non_safepoints: bool,
    scans: CpuBudget,
    next_scan: Instant,
    pub jvms_found: usize,
    /// Why some JVMs were not profiled, or not as asked.
    pub problems: Vec<String>,
}

impl Follower {
    /// Call this before the command starts.
    pub fn new(debug_non_safepoints: bool, on_found: OnFound) -> Self {
        Self {
            on_found,
            known: all_pids().into_iter().map(|pid| (pid, ProcessState::Ignored)).collect(),
            debug_non_safepoints,
            scans: CpuBudget::one_in(SCAN_TIME_SHARE),
            next_scan: Instant::now(),
            jvms_found: 0,
            problems: Vec::new(),
        }
    }

    /// Looks for new JVMs if that is due, and adds them to the recorder. Returns how soon this
    /// should be called again.
    pub fn follow(&mut self, recorder: &mut Recorder) -> Duration {
        let began = Instant::now();
        if began >= self.next_scan {
            let pids = self.scans.spend(all_pids);
            self.next_scan = began + MIN_SCAN_INTERVAL.max(self.scans.delay());
            let mut earlier = std::mem::take(&mut self.known);
            for pid in pids {
                let known = earlier.remove(&pid).unwrap_or_else(|| {
                    if descends_from(pid, own_pid()) {
                        ProcessState::Descendant(None)
                    } else {
                        ProcessState::Ignored
                    }
                });
                let known = self.advance(pid, known, recorder);
                self.known.insert(pid, known);
            }
        }
        self.next_scan.saturating_duration_since(Instant::now())
    }

    fn advance(&mut self, pid: Pid, known: ProcessState, recorder: &mut Recorder) -> ProcessState {
        let since = match known {
            ProcessState::Profiled(id, hold) if hold.is_exiting() => {
                recorder.remove(id);
                // If only the held thread has ended, the JVM is found again.
                return ProcessState::Descendant(None);
            }
            ProcessState::Descendant(before) if could_be_jvm(pid) => {
                let size = code_size(pid);
                if size == before
                    || !Process::open(pid).and_then(|it| has_libjvm(&it)).unwrap_or(false)
                {
                    return ProcessState::Descendant(size);
                }
                Instant::now()
            }
            ProcessState::Starting { since, retry } if Instant::now() >= retry => since,
            unchanged => return unchanged,
        };
        self.add(pid, recorder).unwrap_or_else(|error| match error.downcast_ref() {
            Some(AttachError::Starting(..) | AttachError::Stalled(_)) => ProcessState::Starting {
                since,
                retry: Instant::now() + since.elapsed() / RETRY_TIME_SHARE,
            },
            _ if !could_be_jvm(pid) => ProcessState::Descendant(None),
            _ => {
                self.problems.push(error.to_string());
                ProcessState::Ignored
            }
        })
    }

    fn add(&mut self, pid: Pid, recorder: &mut Recorder) -> Result<ProcessState> {
        let process = Arc::new(Process::open(pid)?.writable(self.debug_non_safepoints));
        let hold = ThreadHold::new(&process)?;
        let mut attached = attach_now(&process)?;
        if self.debug_non_safepoints {
            self.problems.extend(attached.debug_non_safepoints(pid).err().map(|it| it.to_string()));
        }
        (self.on_found)(&process, &attached);
        let id = recorder.add(process, attached.jvm, Labels::new())?;
        self.problems.extend(recorder.set_up_events(id).iter().map(|(_, error)| error.to_string()));
        self.jvms_found += 1;
        drop(hold);
        Ok(ProcessState::Profiled(id, ExitHold::new(pid)?))
    }
}
