//! Stops all threads of a process for a while.
//!
//! A thread of jprof's seizes them with ptrace, and releases them by ending. It never waits on
//! them, so the kernel keeps any signal that they were about to take, and a stopped process stays
//! stopped. They are released in the same way if jprof is killed. jprof cannot be suspended
//! meanwhile, and if it blocks, it releases them.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use jprof_common::{
    arch::{self, NATIVE, Processor},
    unwind::Registers,
};
use jprof_model::Pid;
use nix::{libc, sys::ptrace};
use object::elf;

use super::{
    ids::{nix_pid, own_pid, own_thread_id},
    job_control::{Unsuspendable, spawn_helper},
    listing::{is_running, thread_ids},
    live::Process,
    proc_text::read_text,
};

/// A thread that takes longer than this to stop is stuck in the kernel, where its stack does not
/// change anyway.
const STOP_LIMIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// The process is released once the rest of jprof has been found blocked this many times in a row,
/// as on a full pipe.
const MAX_BLOCKED_CHECKS: u32 = 20;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The register set that has the thread pointer, and the index of its word in that set.
const THREAD_POINTER: (u32, usize) = match NATIVE.processor {
    Processor::X86_64 => (elf::NT_PRSTATUS, 21),
    Processor::Aarch64 => (elf::NT_ARM_TLS, 0),
};
/// This many words are enough for either of the register sets that are read.
const SET_WORDS: usize = 34;

/// A thread as the kernel knows it.
#[derive(Clone, Debug, Default)]
pub struct OsThread {
    pub id: u32,
    /// The kernel's name for the thread, which a core dump lacks.
    pub command: Option<String>,
    /// For a thread that could not be stopped, at most sp and the pc are known.
    pub registers: Registers,
    pub thread_pointer: u64,
    pub is_stopped: bool,
}

impl OsThread {
    pub(super) fn stopped(id: u32) -> Self {
        Self { id, is_stopped: true, ..Self::default() }
    }

    /// Takes a set of registers, as ptrace and core dumps give them.
    pub(super) fn add_registers(&mut self, set: u32, bytes: &[u8]) {
        let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        if set == elf::NT_PRSTATUS {
            self.registers.fill(NATIVE.saved_order, &words);
        }
        if set == THREAD_POINTER.0 {
            self.thread_pointer = words.get(THREAD_POINTER.1).copied().unwrap_or(0);
        }
    }

    /// Describes a thread that could not be stopped, because a debugger has it or because it is
    /// stuck. While it is off the CPU, `/proc` gives its sp and pc.
    fn unstopped(process: Pid, id: Pid) -> Self {
        let text = read_text(process, &format!("task/{id}/syscall")).unwrap_or_default();
        let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut last = text.split_whitespace().rev().map_while(number);
        let mut registers = Registers { pc: last.next().unwrap_or(0), ..Registers::default() };
        registers.general[usize::from(arch::SP)] = last.next().unwrap_or(0);
        Self { id: id.0, registers, ..Self::default() }
    }
}

/// Keeps a process stopped until this is dropped.
pub struct ThreadHold {
    pub threads: Vec<OsThread>,
    tracer: Pid,
    release: Sender<()>,
    _unsuspendable: Unsuspendable,
}

impl ThreadHold {
    pub fn new(process: &Process) -> io::Result<Self> {
        let _unsuspendable = Unsuspendable::new()?;
        let pid = process.pid();
        let (report, reported) = mpsc::channel();
        let (release, released) = mpsc::channel();
        spawn_helper("holder", move || {
            let _ = report.send((own_thread_id(), stop_all(pid)));
            hold_while_jprof_works(&released);
        })?;
        let (tracer, threads) = reported.recv().map_err(io::Error::other)?;
        Ok(Self { threads, tracer, release, _unsuspendable })
    }

    /// Returns false once the process has been released, which happens early if jprof blocks.
    pub fn is_held(&self) -> bool {
        Path::new(&format!("/proc/self/task/{}", self.tracer)).exists()
    }
}

impl Drop for ThreadHold {
    fn drop(&mut self) {
        let _ = self.release.send(());
        // Joining the tracer would return before the kernel has released the threads.
        while self.is_held() {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

fn hold_while_jprof_works(released: &Receiver<()>) {
    let own = own_thread_id();
    let mut blocked_checks = 0;
    while blocked_checks < MAX_BLOCKED_CHECKS
        && released.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout)
    {
        let is_working = thread_ids(own_pid()).into_iter().any(|id| id != own && is_running(id));
        blocked_checks = if is_working { 0 } else { blocked_checks + 1 };
    }
}

fn stop_all(process: Pid) -> Vec<OsThread> {
    let deadline = Instant::now() + STOP_LIMIT;
    let mut threads = BTreeMap::new();
    // The threads that still run can start others, so this repeats until it finds no new one.
    loop {
        let new = thread_ids(process).into_iter().filter(|id| !threads.contains_key(id));
        let seize = |id: Pid| {
            ptrace::seize(nix_pid(id), ptrace::Options::empty()).and(ptrace::interrupt(nix_pid(id)))
        };
        let new: Vec<_> = new.map(|id| (id, seize(id).is_ok())).collect();
        let is_last_round = !new.iter().any(|it| it.1) || Instant::now() > deadline;
        for (id, is_seized) in new {
            let stopped = is_seized.then(|| wait_for_stop(process, id, deadline)).flatten();
            threads.insert(id, stopped.unwrap_or_else(|| OsThread::unstopped(process, id)));
        }
        if is_last_round {
            break;
        }
    }
    let named = |(id, thread): (Pid, OsThread)| {
        let command = command_of_living(process, id)?;
        Some(OsThread { command: Some(command), ..thread })
    };
    threads.into_iter().filter_map(named).collect()
}

fn wait_for_stop(process: Pid, id: Pid, deadline: Instant) -> Option<OsThread> {
    loop {
        if let Some(general) = register_set(id, elf::NT_PRSTATUS) {
            let mut thread = OsThread::stopped(id.0);
            thread.add_registers(THREAD_POINTER.0, &register_set(id, THREAD_POINTER.0)?);
            thread.add_registers(elf::NT_PRSTATUS, &general);
            return Some(thread);
        }
        command_of_living(process, id).filter(|_| Instant::now() < deadline)?;
        thread::sleep(POLL_INTERVAL);
    }
}

/// Reads one set of a thread's registers. Returns `None` while the thread has not stopped.
fn register_set(id: Pid, set: u32) -> Option<[u8; 8 * SET_WORDS]> {
    let mut bytes = [0; _];
    let mut place = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes no more than `place` allows, and both outlive the call.
    let status =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, id.0, set as usize, &raw mut place) };
    (status == 0).then_some(bytes)
}

fn command_of_living(process: Pid, id: Pid) -> Option<String> {
    let stat = read_text(process, &format!("task/{id}/stat")).ok()?;
    let (command, state) = stat.split_once('(')?.1.rsplit_once(") ")?;
    (!state.starts_with(['Z', 'X'])).then(|| command.to_owned())
}
