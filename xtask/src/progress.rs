//! Tells the user what a task is doing. At the end, lists the time of each stage and what was left out.

use std::{
    io::{IsTerminal, stderr},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

/// One large crate can keep the compiler silent for over a minute.
const REMINDER_INTERVAL: Duration = Duration::from_secs(20);

struct Log {
    began: Instant,
    stages: Vec<(String, Duration)>,
    /// The stages that were skipped because they passed in an earlier run.
    skipped: Vec<String>,
    left_out: Vec<String>,
}

fn log() -> MutexGuard<'static, Log> {
    static LOG: LazyLock<Mutex<Log>> = LazyLock::new(|| {
        Mutex::new(Log {
            began: Instant::now(),
            stages: Vec::new(),
            skipped: Vec::new(),
            left_out: Vec::new(),
        })
    });
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

fn minutes(time: Duration) -> String {
    format!("{:2}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

fn announce(text: &str) {
    // On a terminal, cargo's progress bar has the current line.
    let clear = if stderr().is_terminal() { "\r\x1b[K" } else { "" };
    eprintln!("{clear}[{}] {text}", minutes(log().began.elapsed()).trim_start());
}

/// Announces and times `work`, which should show its own progress.
pub fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    announce(name);
    let began = Instant::now();
    let result = work();
    let mark = if result.is_ok() { "" } else { ": FAILED" };
    log().stages.push((format!("{name}{mark}"), began.elapsed()));
    result
}

/// Announces and times `work`, which may print nothing for a long time.
pub fn quiet_stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    stage(name, || with_reminders(name, work))
}

/// Repeats at intervals that `work` is still running.
pub fn with_reminders<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let (working, has_ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while has_ended.recv_timeout(REMINDER_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                announce(&format!("{name}: still running"));
            }
        });
        let _working = working;
        work()
    })
}

pub fn skip(name: &str) {
    announce(&format!("{name}: skipped, since it has passed on this source"));
    log().skipped.push(name.into());
}

/// Notes something that this run does not test, for the list at the end.
pub fn leave_out(what: impl Into<String>) {
    let what = what.into();
    let mut log = log();
    if !log.left_out.contains(&what) {
        log.left_out.push(what);
    }
}

pub fn sum_up() {
    let log = log();
    if log.stages.len() > 2 {
        eprintln!();
        log.stages.iter().for_each(|(name, time)| eprintln!("{}  {name}", minutes(*time)));
        eprintln!("{}  In all", minutes(log.began.elapsed()));
    }
    if !log.skipped.is_empty() {
        eprintln!("\nPassed in an earlier run on this source (--restart runs them again):");
        log.skipped.iter().for_each(|name| eprintln!("- {name}"));
    }
    if !log.left_out.is_empty() {
        eprintln!("\nLeft out:");
        log.left_out.iter().for_each(|what| eprintln!("- {what}"));
    }
}
