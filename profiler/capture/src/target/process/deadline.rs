//! Bounds the wait for a target's files, whose file system may have stopped answering.
//!
//! Such a read cannot be interrupted, so it runs on a thread that can be left behind.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use jprof_model::Pid;

use super::{ids::own_thread_id, job_control::spawn_helper, listing::is_running};

const TICK: Duration = Duration::from_millis(50);
/// One target may keep jprof waiting for this long at a stretch, and after that for one part in
/// `TIME_SHARE` of the time. Only time in which the read is blocked counts, so a busy machine is
/// not mistaken for a stalled file system.
const CREDIT: Duration = Duration::from_secs(2);
const TIME_SHARE: u32 = 10;

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the files of process {0} cannot be read in time; check the file system that its JDK and libraries are on"
)]
pub struct Stalled(Pid);

/// Bounds how long jprof waits for the files of one target. Clones share their state.
#[derive(Clone)]
pub struct Deadline(Arc<State>);

struct State {
    pid: Pid,
    warns: bool,
    /// Saves each read of memory from locking `left_behind`, as long as no read has stalled.
    has_ever_stalled: AtomicBool,
    /// The id of each thread that was left behind, for as long as it runs.
    left_behind: Mutex<Vec<Weak<OnceLock<Pid>>>>,
    /// The time until which the waits so far have used up the target's share.
    paid_until: Mutex<Instant>,
}

impl Deadline {
    /// Makes a deadline that logs a warning the first time that it is missed, since most callers go
    /// on without the file.
    pub fn new(pid: Pid) -> Self {
        Self::with_warning(pid, true)
    }

    /// Makes a deadline that logs nothing, for a caller that itself tells the user what has
    /// stalled.
    pub fn quiet(pid: Pid) -> Self {
        Self::with_warning(pid, false)
    }

    fn with_warning(pid: Pid, warns: bool) -> Self {
        Self(Arc::new(State {
            pid,
            warns,
            has_ever_stalled: AtomicBool::new(false),
            left_behind: Mutex::default(),
            paid_until: Instant::now().into(),
        }))
    }

    /// Whether a read still hangs. Such a read can hold a lock in the kernel that any read of the
    /// target's memory needs.
    pub fn is_stalled(&self) -> bool {
        self.0.has_ever_stalled.load(Relaxed) && {
            let mut threads = self.0.left_behind.lock().unwrap_or_else(PoisonError::into_inner);
            threads.retain(|thread| thread.strong_count() > 0);
            !threads.is_empty()
        }
    }

    /// Runs `read` on a thread of its own, and gives up on it if it stays blocked for too long.
    pub fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        let stalled = Stalled(self.0.pid);
        if IS_HELPER.get() {
            return Ok(read());
        } else if self.is_stalled() {
            return Err(stalled);
        }
        let (report, result) = mpsc::channel();
        let id = Arc::new(OnceLock::new());
        let helper = Arc::downgrade(&id);
        let work = move || {
            IS_HELPER.set(true);
            id.get_or_init(own_thread_id);
            let _ = report.send(catch_unwind(AssertUnwindSafe(read)));
        };
        spawn_helper("reader", work).or(Err(stalled))?;
        let is_blocked =
            || helper.upgrade().is_some_and(|id| id.get().is_some_and(|id| !is_running(*id)));
        loop {
            match result.recv_timeout(TICK) {
                Ok(result) => return Ok(result.unwrap_or_else(|panic| resume_unwind(panic))),
                Err(RecvTimeoutError::Timeout) if !is_blocked() || self.can_pay_for_tick() => {}
                Err(_) => break,
            }
        }
        self.0.left_behind.lock().unwrap_or_else(PoisonError::into_inner).push(helper);
        if !self.0.has_ever_stalled.swap(true, Relaxed) && self.0.warns {
            log::warn!("{stalled}");
        }
        Err(stalled)
    }

    fn can_pay_for_tick(&self) -> bool {
        let mut paid_until = self.0.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        *paid_until = now.max(*paid_until) + TICK * TIME_SHARE;
        *paid_until - now < CREDIT * TIME_SHARE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_read_is_left_behind_and_no_other_begins_until_it_ends() {
        let deadline = Deadline::new(Pid(1));
        let (unblock, blocked) = mpsc::channel::<()>();
        assert!(deadline.run(move || blocked.recv()).is_err());
        assert!(deadline.run(|| unreachable!()).is_err());
        drop(unblock);
        while deadline.is_stalled() {
            std::thread::sleep(TICK);
        }
        assert_eq!(deadline.run(|| 7).unwrap(), 7);
    }

    #[test]
    fn a_read_that_computes_is_waited_for() {
        let end = Instant::now() + CREDIT * 3 / 2;
        assert!(Deadline::new(Pid(1)).run(move || while Instant::now() < end {}).is_ok());
    }
}
