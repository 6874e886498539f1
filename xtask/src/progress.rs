//! Says what a task is doing, and at its end what each stage took and what it left out.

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
    left_out: Vec<String>,
}

fn log() -> MutexGuard<'static, Log> {
    static LOG: LazyLock<Mutex<Log>> = LazyLock::new(|| {
        Mutex::new(Log { began: Instant::now(), stages: Vec::new(), left_out: Vec::new() })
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

/// For work that shows its own progress.
pub fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    announce(name);
    let (began, result) = (Instant::now(), work());
    let mark = if result.is_ok() { "" } else { ": FAILED" };
    log().stages.push((format!("{name}{mark}"), began.elapsed()));
    result
}

/// For work that can be silent for long.
pub fn quiet_stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (working, has_ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while has_ended.recv_timeout(REMINDER_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                announce(&format!("{name}, still"));
            }
        });
        let _working = working;
        stage(name, work)
    })
}

pub fn leave_out(what: impl Into<String>) {
    let (what, mut log) = (what.into(), log());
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
    if !log.left_out.is_empty() {
        eprintln!("\nLeft out:");
        log.left_out.iter().for_each(|what| eprintln!("- {what}"));
    }
}
