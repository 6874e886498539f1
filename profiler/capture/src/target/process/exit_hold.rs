//! Keeps a JVM's memory for a moment after it exits, so that its last samples can be named.
//!
//! Memory lasts while any thread does, so it is enough to hold one thread on its way out.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender},
};

use jprof_model::Pid;
use nix::{
    errno::Errno,
    libc,
    sys::{
        ptrace,
        signal::Signal,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
};

use super::{ids::nix_pid, job_control::spawn_helper, listing::thread_ids};

/// This many of the first threads are never held. The launcher's thread and Java's main thread take
/// most signals, which a tracer would slow.
const BUSY_THREADS: usize = 2;

/// Holds one thread of a process as it exits. Dropping this lets the process go.
pub struct ExitHold {
    exiting: Receiver<()>,
    _release: Sender<()>,
}

impl ExitHold {
    /// Does nothing for a process that cannot be traced.
    pub fn new(process: Pid) -> io::Result<Self> {
        let (report, exiting) = mpsc::channel();
        let (release, released) = mpsc::channel();
        spawn_helper("exit hold", move || {
            if let Some(held) = seize_one(process) {
                run_to_exit(held);
                let _ = report.send(());
                let _ = released.recv();
            }
        })?;
        Ok(Self { exiting, _release: release })
    }

    /// Whether the held thread is ending, which is nearly always because the JVM is.
    pub fn is_exiting(&self) -> bool {
        self.exiting.try_recv().is_ok()
    }
}

fn seize_one(process: Pid) -> Option<Pid> {
    let mut others = thread_ids(process).into_iter().skip(BUSY_THREADS);
    others.find(|id| ptrace::seize(nix_pid(*id), ptrace::Options::PTRACE_O_TRACEEXIT).is_ok())
}

/// Waits until the traced thread exits, and passes on its signals and stops meanwhile.
fn run_to_exit(id: Pid) {
    let id = nix_pid(id);
    loop {
        let _ = match waitpid(id, Some(WaitPidFlag::__WALL)) {
            Ok(WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXIT)) => return,
            Ok(WaitStatus::PtraceEvent(_, Signal::SIGTRAP, _)) => ptrace::cont(id, None),
            Ok(WaitStatus::PtraceEvent(..)) => stay_stopped(id),
            Ok(WaitStatus::Stopped(_, signal)) => ptrace::cont(id, signal),
            Err(Errno::EINTR) => continue,
            _ => return,
        };
    }
}

/// Leaves a traced thread stopped until job control continues it, as after Ctrl-Z.
fn stay_stopped(id: nix::unistd::Pid) -> nix::Result<()> {
    // SAFETY: `PTRACE_LISTEN` ignores its address and data arguments, so it touches no memory of
    // ours.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_LISTEN, id.as_raw(), 0usize, 0usize) })
        .map(drop)
}
