//! Cheap checks on many processes, to find the few that are worth opening.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt};

use jprof_model::Pid;
use procfs::{Current, LoadAverage};

use super::proc_text::read_text;

/// Even the smallest JVM has more threads than this, and most other processes have fewer.
const MIN_JVM_THREADS: u64 = 4;
/// Bounds the walk up a process's ancestors, which the reuse of a pid can turn into a cycle.
const MAX_GENERATIONS: usize = 1024;

/// Returns a value that changes whenever any thread on the host starts or ends. It is the number of
/// threads, and the last id that was given out.
pub fn task_turnover() -> Option<(u32, u32)> {
    LoadAverage::current().ok().map(|it| (it.max, it.latest_pid))
}

pub fn all_pids() -> BTreeSet<Pid> {
    ids_in("/proc").collect()
}

/// Returns the ids of a process's threads, oldest first.
pub fn thread_ids(pid: Pid) -> Vec<Pid> {
    ids_in(&format!("/proc/{pid}/task")).collect()
}

fn ids_in(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid))
}

pub fn could_be_jvm(pid: Pid) -> bool {
    // This folder has two links of its own, and one for each thread.
    fs::metadata(format!("/proc/{pid}/task")).is_ok_and(|it| it.nlink() >= MIN_JVM_THREADS + 2)
}

/// Whether one of jprof's own threads is on a CPU or waits for one.
pub(super) fn is_running(thread: Pid) -> bool {
    let task = procfs::process::Process::myself().and_then(|it| it.task_from_tid(thread.0 as i32));
    task.and_then(|task| task.stat()).is_ok_and(|stat| stat.state == 'R')
}

/// Returns a text that changes when the process runs another program, or loads a library.
pub fn code_size(pid: Pid) -> Option<String> {
    let is_wanted = |line: &&str| line.starts_with("VmExe:") || line.starts_with("VmLib:");
    Some(read_text(pid, "status").ok()?.lines().filter(is_wanted).collect())
}

/// The first value on a line of `/proc/PID/status`.
pub fn status_number(pid: Pid, name: &str) -> Option<u32> {
    let status = read_text(pid, "status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

pub fn descends_from(pid: Pid, ancestor: Pid) -> bool {
    let mut current = pid;
    for _ in 0..MAX_GENERATIONS {
        current = match status_number(current, "PPid").map(Pid) {
            Some(parent) if parent == ancestor => return true,
            Some(Pid(0)) => break,
            Some(parent) => parent,
            None if current == pid => break,
            // An ancestor has just exited, and its children have a new parent, so the walk starts
            // again.
            None => pid,
        };
    }
    false
}
