//! Finds the part of a wait in `Object.wait` or on a condition in which the thread is already
//! notified, and only waits to get its lock back.
//!
//! The notifier moves the thread to the lock's queue without waking it, so the kernel sees one
//! sleep, and the JVM notes no time. So jprof watches the threads that wait in this way, and the
//! first look that finds one in the lock's queue dates the change.

use foldhash::HashMap;
use jprof_common::lock::{Lock, Reentry};
use jprof_model::{Pid, libraries::idle::is_awaiting_work, samples::TimeRange};

use super::{Shared, monotonic_nanos, profiled::Profiled};
use crate::{
    hotspot::{Objects, reentered_lock},
    target::budget::cpu_time,
};

const CALM_INTERVAL_NANOS: u64 = 200_000_000;
/// Looks come this often for a while after a thread is first watched, and for longer after one is
/// seen to begin or to end taking a lock back.
const BUSY_INTERVAL_NANOS: u64 = 10_000_000;
const BUSY_AFTER_NEW_THREAD_NANOS: u64 = 1_000_000_000;
const BUSY_AFTER_CHANGE_NANOS: u64 = 5_000_000_000;
/// The looks at all JVMs together take no more than one part in so many of a core.
pub const TIME_SHARE: u32 = 200;
/// A thread that has not waited in this way for so long is no longer watched.
const WATCH_NANOS: u64 = 60_000_000_000;
/// A thread has only a few looks to its name before its wait is logged, unless it is stuck.
const MAX_LOOKS: usize = 256;

#[derive(Default)]
pub struct Reentries {
    /// By the ids of the threads.
    watched: HashMap<u32, Watched>,
    last_poll: u64,
    busy_until: u64,
    next_poll: u64,
}

#[derive(Default)]
struct Watched {
    waited_at: u64,
    is_reentering: bool,
    /// The looks that have found it taking a lock back, oldest first.
    looks: Vec<Look>,
}

struct Look {
    previous: u64,
    /// The memory was read within this time, and jprof can be preempted at any point of it.
    range: TimeRange,
    lock: Lock,
}

/// Whether Java methods, leaf first, are those of a wait for a notification that neither the JDK
/// nor an idle pool makes. Those hold their locks too briefly to matter, and have most of a JVM's
/// waiting threads.
pub fn is_worth_watching<'a>(methods: impl Iterator<Item = &'a str>) -> bool {
    /// A pool's wait for work is within so many frames of the leaf.
    const DEPTH: usize = 12;
    const WAITS: [&str; 3] =
        ["java.lang.Object.wait", "$ConditionObject.await", "TimeUnit.timedWait"];
    let is_of_jdk = |name: &&str| ["java.", "jdk.", "sun."].iter().any(|it| name.starts_with(it));
    let methods = Vec::from_iter(methods.take(DEPTH));
    let called = methods.iter().copied().take_while(is_of_jdk).last();
    called.is_some_and(|called| WAITS.iter().any(|wait| called.contains(wait)))
        && !is_awaiting_work(&methods)
}

impl Reentries {
    pub fn watch(&mut self, thread: u32, now: u64) {
        if !self.watched.contains_key(&thread) {
            self.next_poll = self.next_poll.min(now);
            self.busy_until = self.busy_until.max(now + BUSY_AFTER_NEW_THREAD_NANOS);
        }
        self.watched.entry(thread).or_default().waited_at = now;
    }

    /// Returns `None` while no thread is watched.
    pub fn next_poll(&self) -> Option<u64> {
        (!self.watched.is_empty()).then_some(self.next_poll)
    }

    /// The lock that the thread was taking back at the last look.
    pub fn current_lock(&self, thread: u32) -> Option<Lock> {
        let watched = self.watched.get(&thread).filter(|it| it.is_reentering)?;
        watched.looks.last().map(|look| look.lock)
    }

    /// Takes a newer address of that lock.
    pub fn relocate(&mut self, thread: u32, lock: Lock) {
        let watched = self.watched.get_mut(&thread).filter(|it| it.is_reentering);
        watched.and_then(|it| it.looks.last_mut()).into_iter().for_each(|look| look.lock = lock);
    }

    /// For a thread that was blocked for `blocked`, returns the lock that it was taking back, if
    /// any, and from when.
    pub fn within(&mut self, thread: u32, blocked: TimeRange) -> Option<(u64, Lock)> {
        let looks = &mut self.watched.get_mut(&thread)?.looks;
        looks.retain(|look| look.range.start >= blocked.start);
        let first = looks.first().filter(|look| look.range.end <= blocked.end)?;
        let (seen, unseen) =
            (blocked.end - first.range.end, first.range.end - first.previous.max(blocked.start));
        // A look can also chance on the microseconds after a quick notification, so the time
        // before it counts for no more than the time after it.
        let start = first.range.end - (unseen / 2).min(seen);
        // The last look has the newest address, which is also the one that the kernel has.
        let last = looks.iter().rfind(|look| look.range.end <= blocked.end);
        last.map(|look| (start, look.lock))
    }

    fn note(&mut self, thread: u32, lock: Option<Lock>, range: TimeRange) {
        let Some(watched) = self.watched.get_mut(&thread) else { return };
        if std::mem::replace(&mut watched.is_reentering, lock.is_some()) != lock.is_some() {
            self.busy_until = range.end + BUSY_AFTER_CHANGE_NANOS;
        }
        if watched.looks.len() == MAX_LOOKS {
            watched.looks.remove(MAX_LOOKS / 2);
        }
        watched.looks.extend(lock.map(|lock| Look { previous: self.last_poll, range, lock }));
    }

    fn schedule(&mut self, now: u64) {
        self.last_poll = now;
        self.next_poll = if now < self.busy_until {
            // An even pace could keep step with the program.
            now + fastrand::u64(BUSY_INTERVAL_NANOS / 2..BUSY_INTERVAL_NANOS * 3 / 2)
        } else {
            // All calm JVMs are looked at together. The odd length keeps step with no timer.
            (now + 1).next_multiple_of(CALM_INTERVAL_NANOS - 3_141_593)
        };
    }
}

impl Profiled {
    pub fn poll_reentries(&mut self, shared: &mut Shared) {
        let (threads, began, used) = (&self.waits.threads, monotonic_nanos(), cpu_time());
        self.reentries.watched.retain(|id, watched| {
            let is_recent = began.saturating_sub(watched.waited_at) < WATCH_NANOS;
            threads.get(id).is_some_and(|tracked| is_recent || tracked.open.is_some())
        });
        let objects = Objects::new(&self.code.jvm);
        for id in Vec::from_iter(self.reentries.watched.keys().copied()) {
            let (lock, now) = (reentered_lock(&objects, threads[&id].address), monotonic_nanos());
            self.reentries.note(id, lock, began..now);
            if let Some(lock) = lock {
                shared.tables.note_reentry(Pid(id), Reentry { seen_at: began, lock });
            }
        }
        self.reentries.schedule(monotonic_nanos());
        shared.reentry_budget.charge(cpu_time() - used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: u32 = 7;

    /// Each look has its time, and whether it found the thread taking its lock back.
    fn after(looks: &[(u64, bool)]) -> Reentries {
        let mut reentries = Reentries::default();
        reentries.watch(THREAD, 0);
        for (time, is_reentering) in looks {
            reentries.note(THREAD, is_reentering.then(Lock::default), *time..*time);
            reentries.schedule(*time);
        }
        reentries
    }

    fn start(reentries: &mut Reentries, blocked: TimeRange) -> Option<u64> {
        reentries.within(THREAD, blocked).map(|(start, _)| start)
    }

    #[test]
    fn the_change_is_dated_halfway_between_two_looks_within_the_wait() {
        let mut reentries =
            after(&[(100, false), (200, true), (300, true), (400, true), (500, false)]);
        assert_eq!(start(&mut reentries, 0..90), None);
        assert_eq!(start(&mut reentries, 95..330), Some(150));
        assert_eq!(start(&mut reentries, 340..480), Some(370));
        assert_eq!(start(&mut reentries, 490..900), None);
    }

    #[test]
    fn a_look_that_chances_on_a_quick_notification_gives_next_to_no_time() {
        assert_eq!(start(&mut after(&[(0, false), (5000, true)]), 10..5001), Some(4999));
    }

    #[test]
    fn a_look_that_began_before_a_wait_says_nothing_of_it() {
        let mut reentries = after(&[(0, false)]);
        reentries.note(THREAD, Some(Lock::default()), 100..300);
        assert_eq!(start(&mut reentries, 200..900), None);
    }

    #[test]
    fn a_stuck_thread_keeps_its_first_look() {
        let looks = Vec::from_iter((1..5000).map(|index| (index * 10, true)));
        let mut reentries = after(&looks);
        assert_eq!(reentries.watched[&THREAD].looks.len(), MAX_LOOKS);
        assert_eq!(start(&mut reentries, 0..60_000), Some(5));
    }

    #[test]
    fn only_waits_that_others_than_the_jdk_make_are_watched() {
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
