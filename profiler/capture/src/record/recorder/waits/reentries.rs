//! Finds *reentries*: the part of a wait in `Object.wait` or on a condition in which the thread has
//! been notified already, and only waits to get its lock back.
//!
//! The notifier moves the thread to the lock's queue without waking it, so the kernel sees one
//! sleep, and the JVM notes no time. So jprof polls the threads that wait in this way, and the
//! first poll that finds a thread in the lock's queue dates the change.

use foldhash::HashMap;
use jprof_common::lock::{Lock, Reentry};
use jprof_model::{
    Pid,
    libraries::{idle::is_awaiting_work, jdk::is_awaiting_notification},
    samples::TimeRange,
};

use super::threads::ThreadTracker;
use crate::{
    hotspot::{Jvm, Objects, reentered_lock},
    record::{kernel::KernelMaps, recorder::clock::monotonic_nanos},
    target::budget::CpuBudget,
};

const SLOW_INTERVAL_NANOS: u64 = 200_000_000;
/// Polls come this often for a while after a thread is first watched, and for longer after a
/// reentry is seen to begin or to end.
const FAST_INTERVAL_NANOS: u64 = 10_000_000;
const FAST_AFTER_NEW_THREAD_NANOS: u64 = 1_000_000_000;
const FAST_AFTER_CHANGE_NANOS: u64 = 5_000_000_000;
/// The polls of all JVMs together take no more than one part in this many of a core.
const TIME_SHARE: u32 = 200;
/// A thread that has not waited for a notification for this long is no longer watched.
const WATCH_NANOS: u64 = 60_000_000_000;
/// A thread gathers only a few observations before its wait is logged, unless it is stuck.
const MAX_OBSERVATIONS: usize = 256;

/// Returns the budget that the polls of all JVMs share.
pub fn reentry_budget() -> CpuBudget {
    CpuBudget::one_in(TIME_SHARE)
}

#[derive(Default)]
pub struct Reentries {
    /// The watched threads, by their ids.
    watched: HashMap<u32, Watched>,
    last_poll: u64,
    fast_until: u64,
    next_poll: u64,
}

#[derive(Default)]
struct Watched {
    waited_at: u64,
    is_reentering: bool,
    /// One entry for each poll that has found the thread taking a lock back, oldest first.
    observations: Vec<Observation>,
}

struct Observation {
    previous_poll: u64,
    /// The JVM's memory was read at some point in this range. It can be long, since jprof can be
    /// preempted.
    range: TimeRange,
    lock: Lock,
}

/// Returns whether Java methods, leaf first, show a wait for a notification that is made neither by
/// the JDK nor by an idle pool. The JDK and pools hold their locks too briefly to matter, and have
/// most of a JVM's waiting threads.
pub fn is_worth_watching<'a>(methods: impl Iterator<Item = &'a str>) -> bool {
    /// A pool's wait for work is within this many frames of the leaf.
    const DEPTH: usize = 12;
    let methods = Vec::from_iter(methods.take(DEPTH));
    is_awaiting_notification(&methods) && !is_awaiting_work(&methods)
}

impl Reentries {
    pub fn watch(&mut self, thread: u32, now: u64) {
        if !self.watched.contains_key(&thread) {
            self.next_poll = self.next_poll.min(now);
            self.fast_until = self.fast_until.max(now + FAST_AFTER_NEW_THREAD_NANOS);
        }
        self.watched.entry(thread).or_default().waited_at = now;
    }

    /// Returns when the next poll is due, or `None` while no thread is watched.
    pub fn next_poll(&self) -> Option<u64> {
        (!self.watched.is_empty()).then_some(self.next_poll)
    }

    /// Returns the lock that the thread was taking back at the last poll.
    pub fn current_lock(&self, thread: u32) -> Option<Lock> {
        let watched = self.watched.get(&thread).filter(|it| it.is_reentering)?;
        watched.observations.last().map(|observation| observation.lock)
    }

    /// Updates the address of the lock that the thread is taking back, which a collection may have
    /// moved.
    pub fn relocate(&mut self, thread: u32, lock: Lock) {
        let watched = self.watched.get_mut(&thread).filter(|it| it.is_reentering);
        if let Some(observation) = watched.and_then(|it| it.observations.last_mut()) {
            observation.lock = lock;
        }
    }

    /// If the thread was taking a lock back within the time for which it was `blocked`, returns
    /// when that began, and the lock.
    pub fn within(&mut self, thread: u32, blocked: TimeRange) -> Option<(u64, Lock)> {
        let observations = &mut self.watched.get_mut(&thread)?.observations;
        observations.retain(|observation| observation.range.start >= blocked.start);
        let first =
            observations.first().filter(|observation| observation.range.end <= blocked.end)?;
        let seen = blocked.end - first.range.end;
        let unseen = first.range.end - first.previous_poll.max(blocked.start);
        // A poll can also happen to fall in the microseconds that follow a quick notification. So
        // the time before the poll counts for no more than the time that follows it.
        let start = first.range.end - (unseen / 2).min(seen);
        // The last observation has the newest address, which is also the one that the kernel has.
        let last = observations.iter().rfind(|observation| observation.range.end <= blocked.end);
        last.map(|observation| (start, observation.lock))
    }

    fn note(&mut self, thread: u32, lock: Option<Lock>, range: TimeRange) {
        let Some(watched) = self.watched.get_mut(&thread) else { return };
        if std::mem::replace(&mut watched.is_reentering, lock.is_some()) != lock.is_some() {
            self.fast_until = range.end + FAST_AFTER_CHANGE_NANOS;
        }
        if watched.observations.len() == MAX_OBSERVATIONS {
            watched.observations.remove(MAX_OBSERVATIONS / 2);
        }
        watched.observations.extend(lock.map(|lock| Observation {
            previous_poll: self.last_poll,
            range,
            lock,
        }));
    }

    fn schedule(&mut self, now: u64) {
        self.last_poll = now;
        self.next_poll = if now < self.fast_until {
            // The interval is random, since polls at an even pace could keep step with the program.
            now + fastrand::u64(FAST_INTERVAL_NANOS / 2..FAST_INTERVAL_NANOS * 3 / 2)
        } else {
            // All JVMs at the slow rate are polled together. The odd interval keeps step with no
            // timer.
            (now + 1).next_multiple_of(SLOW_INTERVAL_NANOS - 3_141_593)
        };
    }

    /// Reads which watched threads are taking a lock back, and tells the kernel of them.
    pub fn poll(&mut self, threads: &ThreadTracker, jvm: &Jvm, maps: &mut dyn KernelMaps) {
        let threads = &threads.by_id;
        let began = monotonic_nanos();
        self.watched.retain(|id, watched| {
            let is_recent = began.saturating_sub(watched.waited_at) < WATCH_NANOS;
            threads.get(id).is_some_and(|tracked| is_recent || tracked.open.is_some())
        });
        let objects = Objects::new(jvm);
        for id in Vec::from_iter(self.watched.keys().copied()) {
            let lock = reentered_lock(&objects, threads[&id].address);
            self.note(id, lock, began..monotonic_nanos());
            if let Some(lock) = lock {
                maps.note_reentry(Pid(id), Reentry { seen_at: began, lock });
            }
        }
        self.schedule(monotonic_nanos());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: u32 = 7;

    /// Each poll is given as its time, and whether it found the thread taking its lock back.
    fn after_polls(observations: &[(u64, bool)]) -> Reentries {
        let mut reentries = Reentries::default();
        reentries.watch(THREAD, 0);
        for (time, is_reentering) in observations {
            reentries.note(THREAD, is_reentering.then(Lock::default), *time..*time);
            reentries.schedule(*time);
        }
        reentries
    }

    fn start(reentries: &mut Reentries, blocked: TimeRange) -> Option<u64> {
        reentries.within(THREAD, blocked).map(|(start, _)| start)
    }

    #[test]
    fn a_notification_is_dated_halfway_between_two_polls_within_the_wait() {
        let mut reentries =
            after_polls(&[(100, false), (200, true), (300, true), (400, true), (500, false)]);
        assert_eq!(start(&mut reentries, 0..90), None);
        assert_eq!(start(&mut reentries, 95..330), Some(150));
        assert_eq!(start(&mut reentries, 340..480), Some(370));
        assert_eq!(start(&mut reentries, 490..900), None);
    }

    #[test]
    fn a_poll_just_before_the_end_of_a_wait_gives_the_lock_almost_no_time() {
        assert_eq!(start(&mut after_polls(&[(0, false), (5000, true)]), 10..5001), Some(4999));
    }

    #[test]
    fn a_poll_that_began_before_a_wait_is_ignored() {
        let mut reentries = after_polls(&[(0, false)]);
        reentries.note(THREAD, Some(Lock::default()), 100..300);
        assert_eq!(start(&mut reentries, 200..900), None);
    }

    #[test]
    fn a_stuck_thread_keeps_its_first_observation() {
        let observations = Vec::from_iter((1..5000).map(|index| (index * 10, true)));
        let mut reentries = after_polls(&observations);
        assert_eq!(reentries.watched[&THREAD].observations.len(), MAX_OBSERVATIONS);
        assert_eq!(start(&mut reentries, 0..60_000), Some(5));
    }

    #[test]
    fn waits_inside_the_jdk_or_an_idle_pool_are_not_watched() {
        const AWAIT: &str = "jdk.internal.misc.Unsafe.park \
            java.util.concurrent.locks.AbstractQueuedSynchronizer$ConditionObject.awaitNanos";
        for (expected, methods) in [
            (true, "java.lang.Object.wait0 java.lang.Object.wait shop.Stock.take".into()),
            (true, format!("{AWAIT} shop.Stock.take java.lang.Thread.run")),
            (
                false,
                format!("{AWAIT} java.util.concurrent.LinkedBlockingQueue.poll shop.Mailer.run"),
            ),
            (false, "java.lang.Object.wait java.lang.Thread.join shop.Main.main".into()),
            (
                false,
                format!(
                    "{AWAIT} org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll"
                ),
            ),
            (false, "shop.Stock.take java.lang.Object.wait".into()),
        ] {
            assert_eq!(is_worth_watching(methods.split_whitespace()), expected, "{methods}");
        }
    }
}
