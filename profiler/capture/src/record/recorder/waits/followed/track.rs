//! Turns the looks at one virtual thread into waits, and decides when the next look is due.
//!
//! A look takes the thread's fingerprint, which is cheap. The request is read at the second look,
//! which a quick request does not live to see. The stack is walked once the thread is known to have
//! had that request at two looks, and after that only when the thread has run.

use std::sync::Arc;

use jprof_common::{
    lock::Lock,
    record::{Frame, Outcome},
};
use jprof_model::{frames::Thread, samples::TimeRange};

use crate::hotspot::{Change, Fingerprint, context::Context};

/// A new thread gets its first look at about this age.
const FIRST_LOOK_NANOS: u64 = 30_000_000;
const MIN_INTERVAL_NANOS: u64 = 100_000_000;
const MAX_INTERVAL_NANOS: u64 = 5_000_000_000;
/// Between those limits, looks at a wait are this part of its age apart.
const AGE_PER_INTERVAL: u64 = 8;
/// A thread that serves quick requests in a loop has a new one at each look. Its request is then
/// not read at this many of the next looks, unless it stops in one wait.
const SKIPPED_READS: u8 = 2;

/// What a look shows of an unmounted thread.
#[derive(Clone, Copy)]
pub struct Sight {
    pub fingerprint: Fingerprint,
    pub lock: Option<Lock>,
}

/// A thread's request.
#[derive(Clone)]
pub struct Call {
    pub context: Context,
    /// When the request began on the monotonic clock, if any source knows that.
    pub start: Option<u64>,
}

impl Call {
    /// Whether both are the same request, of which one may know a later name or span.
    fn is_same(&self, other: &Self) -> bool {
        let (Some(own), Some(other)) = (&self.context.request, &other.context.request) else {
            return false;
        };
        (own.trace, own.call, own.start) == (other.trace, other.call, other.start)
            && (own.trace.is_known() || own.call != 0 || own.context == other.context)
    }
}

#[derive(Clone)]
pub struct WaitStack {
    pub thread: Thread,
    /// Threads that wait in the same place share their frames.
    pub frames: Arc<[Frame]>,
    pub outcome: Outcome,
    pub is_runnable: bool,
    /// The address of the thread's `parkBlocker`.
    pub blocker: Option<u64>,
}

/// The blocker does not count, since a collection can move it.
impl PartialEq for WaitStack {
    fn eq(&self, other: &Self) -> bool {
        (&self.thread, &self.frames, self.outcome, self.is_runnable)
            == (&other.thread, &other.frames, other.outcome, other.is_runnable)
    }
}

/// Reads the thread that is being looked at.
pub trait Inspector {
    /// Returns the thread's request, if it has one.
    fn call(&mut self) -> Option<Call>;
    fn stack(&mut self) -> WaitStack;
    /// Whether the thread has stayed as it was in the look, so that all that was read is true.
    fn is_intact(&mut self) -> bool;
}

/// A wait, or the part of it that lies in one round.
#[derive(Clone)]
pub struct Wait {
    pub stack: WaitStack,
    pub context: Context,
    pub lock: Option<Lock>,
    pub range: TimeRange,
    /// The most nanoseconds by which either end of the range can be off.
    pub error: u64,
    /// Whether this is the first part of its wait.
    pub is_first: bool,
    /// Waits in a row in one place are logged as one. This is how many have been seen so far.
    pub count: u32,
}

/// What the tracks of one JVM share.
#[derive(Default)]
pub struct Journal {
    /// The waits that are ready to be logged, each with the id of its thread.
    pub waits: Vec<(i64, Wait)>,
    /// The time up to which all waits have been logged. No later wait reaches back before it.
    pub logged_to: u64,
    /// Whether any thread has been seen to go from one request to another.
    pub reuses_threads: bool,
}

pub struct Track {
    id: i64,
    /// The time of the last look. Before the first, it is the time from which the thread is known.
    looked_at: u64,
    /// The time between the last two looks.
    last_gap: u64,
    /// The last time at which the thread is known to have existed.
    alive_at: u64,
    looks: u8,
    /// Whether the thread has been tracked from its start.
    is_newborn: bool,
    /// What the last look saw, if the thread was unmounted.
    fingerprint: Option<Fingerprint>,
    /// The request that was last read.
    call: Option<Call>,
    /// Whether the thread had no request when that was last read.
    is_idle: bool,
    reads_to_skip: u8,
    /// The wait that still goes on, and when it began. Its range ends where it is logged up to.
    open: Option<(Box<Wait>, u64)>,
    /// Whether the next look is due at once.
    pub is_urgent: bool,
}

impl Track {
    /// Tracks a thread that was made after `time` if it `is_newborn`, and else was found then.
    pub fn new(id: i64, time: u64, is_newborn: bool) -> Self {
        Self {
            id,
            looked_at: time,
            last_gap: 0,
            alive_at: time,
            looks: 0,
            is_newborn,
            fingerprint: None,
            call: None,
            is_idle: false,
            reads_to_skip: 0,
            open: None,
            is_urgent: !is_newborn,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    pub fn is_in_wait(&self) -> bool {
        self.open.is_some()
    }

    pub fn looked_at(&self) -> u64 {
        self.looked_at
    }

    /// Returns how long after the last look the next is due, for a thread that is not idle.
    pub fn interval(&self) -> u64 {
        if self.looks == 0 {
            return FIRST_LOOK_NANOS;
        }
        (self.wait_age() / AGE_PER_INTERVAL).clamp(MIN_INTERVAL_NANOS, MAX_INTERVAL_NANOS)
    }

    fn wait_age(&self) -> u64 {
        self.open.as_ref().map_or(0, |(_, since)| self.alive_at.saturating_sub(*since))
    }

    /// Returns how far a wait is taken to reach into a `gap` in which it began or ended. That is
    /// half way, unless the looks are so late that this could make a quick request seem slow.
    fn reach(&self, gap: u64) -> u64 {
        (gap / 2).min((self.wait_age() / AGE_PER_INTERVAL).max(MIN_INTERVAL_NANOS / 2))
    }

    pub fn change_to(&self, fingerprint: &Fingerprint) -> Change {
        self.fingerprint.map_or(Change::HasRun, |earlier| fingerprint.change_since(&earlier))
    }

    /// Takes the news that the thread has a request. An idle thread's request is then read again.
    /// A thread in a wait gets an extra look, so that where threads are few, waits are more exact.
    pub fn hurry(&mut self) {
        self.is_urgent |= self.is_idle || self.is_in_wait();
        self.is_idle = false;
    }

    /// Whether the thread is known to have existed a short time before `now`.
    pub fn was_just_alive(&self, now: u64) -> bool {
        now.saturating_sub(self.alive_at) <= 2 * MIN_INTERVAL_NANOS
    }

    pub fn note_alive(&mut self, now: u64) {
        self.alive_at = now;
    }

    /// Takes a look at which the thread was mounted, or could not be read.
    pub fn look_without_sight(&mut self, now: u64, journal: &mut Journal) {
        self.close_wait(self.looked_at, now, journal);
        self.note_look(now, None);
    }

    /// Takes a look at which the thread was unmounted.
    pub fn look(
        &mut self,
        now: u64,
        sight: Sight,
        inspector: &mut impl Inspector,
        journal: &mut Journal,
    ) {
        let change = self.change_to(&sight.fingerprint);
        if self.looks == 0 || (change == Change::None && (self.is_idle || self.is_in_wait())) {
            self.continue_wait(change, sight.lock, journal);
        } else if change == Change::HasRun && self.reads_to_skip > 0 {
            self.reads_to_skip -= 1;
        } else if !self.inspect(now, change, sight.lock, inspector, journal) {
            // If a collection has got in the way, the look stays due, and nothing is lost.
            if change == Change::HasRun {
                self.look_without_sight(now, journal);
            }
            return;
        }
        self.note_look(now, Some(sight.fingerprint));
    }

    fn note_look(&mut self, now: u64, fingerprint: Option<Fingerprint>) {
        self.last_gap = now.saturating_sub(self.looked_at);
        (self.looked_at, self.alive_at) = (now, now);
        self.looks = self.looks.saturating_add(1);
        self.fingerprint = fingerprint;
        self.is_urgent = false;
    }

    /// Reads the thread's request, and its stack if that is needed. Returns false if the thread
    /// changed meanwhile.
    fn inspect(
        &mut self,
        now: u64,
        change: Change,
        lock: Option<Lock>,
        inspector: &mut impl Inspector,
        journal: &mut Journal,
    ) -> bool {
        let call = inspector.call();
        let old_call = call.as_ref().filter(|it| self.had_at_last_look(it, change, journal));
        let same_request = self
            .open
            .as_ref()
            .map(|(wait, _)| wait)
            .filter(|wait| old_call.is_some_and(|call| call.context == wait.context));
        let stack = old_call.map(|_| match same_request {
            Some(wait) if change == Change::Collected => wait.stack.clone(),
            _ => inspector.stack(),
        });
        if !inspector.is_intact() {
            return false;
        }
        if same_request.is_some_and(|wait| Some(&wait.stack) == stack.as_ref()) {
            self.continue_wait(change, lock, journal);
        } else {
            let closed_at = self.close_wait(self.looked_at, now, journal);
            if let Some((call, stack)) = old_call.zip(stack) {
                let gap = now.saturating_sub(self.looked_at);
                let (start, error) = match change {
                    Change::HasRun => (now - self.reach(gap), gap),
                    Change::None | Change::Collected => (self.looked_at, self.last_gap),
                };
                let start = start.max(closed_at.unwrap_or(0));
                let (context, range) = (call.context.clone(), start..start);
                let wait = Wait { stack, context, lock, range, error, is_first: true, count: 1 };
                self.open = Some((Box::new(wait), start));
            }
        }
        if let Some((earlier, later)) = self.call.as_ref().zip(call.as_ref()) {
            journal.reuses_threads |= !earlier.is_same(later);
        }
        self.is_idle = call.is_none();
        self.reads_to_skip = if self.is_idle || self.is_in_wait() { 0 } else { SKIPPED_READS };
        self.call = call;
        true
    }

    /// Whether the thread already had this request at the last look.
    fn had_at_last_look(&self, call: &Call, change: Change, journal: &Journal) -> bool {
        let is_only_request = self.is_newborn && self.looks == 1 && !journal.reuses_threads;
        change == Change::None
            || self.call.as_ref().is_some_and(|earlier| earlier.is_same(call))
            || call.start.map_or(is_only_request, |start| start <= self.looked_at)
    }

    /// Lets the open wait go on. A lock is known by its address, so a wait whose lock has moved is
    /// logged in parts.
    fn continue_wait(&mut self, change: Change, lock: Option<Lock>, journal: &mut Journal) {
        let Some((wait, _)) = &mut self.open else { return };
        wait.count = wait.count.saturating_add((change == Change::HasRun).into());
        if wait.lock != lock {
            self.log_up_to(self.looked_at, 0, journal);
            self.open.iter_mut().for_each(|(wait, _)| wait.lock = lock);
        }
    }

    /// Ends the open wait, which is taken to have lasted at least until `since`, and was over by
    /// `now`. Returns its end.
    fn close_wait(&mut self, since: u64, now: u64, journal: &mut Journal) -> Option<u64> {
        let end = since + self.reach(now.saturating_sub(since));
        let error = (end - self.looked_at).max(now.saturating_sub(end));
        self.log_up_to(end, error, journal);
        self.open.take().map(|(wait, _)| wait.range.end)
    }

    /// Takes the news that the thread has ended by `now`. A thread's last wait mostly lasts until
    /// just before that, so the wait is extended to the thread's end.
    pub fn end(mut self, now: u64, journal: &mut Journal) {
        self.close_wait(self.alive_at, now, journal);
    }

    /// Logs the open wait up to `time`, at which a round ends, unless the last sign of the wait is
    /// too old for that. Where each request has a thread of its own, the thread's life is such a sign.
    pub fn flush(&mut self, time: u64, journal: &mut Journal) {
        let last_sign = if journal.reuses_threads { self.looked_at } else { self.alive_at };
        let gap = time.saturating_sub(last_sign);
        let end = if gap <= 2 * self.interval() { time } else { last_sign + self.reach(gap) };
        self.log_up_to(end, time.saturating_sub(self.looked_at), journal);
    }

    fn log_up_to(&mut self, end: u64, error: u64, journal: &mut Journal) {
        let Some((wait, _)) = &mut self.open else { return };
        let range = wait.range.end.max(journal.logged_to)..end;
        if !range.is_empty() {
            let error = error.max(wait.error);
            journal.waits.push((self.id, Wait { range, error, ..Wait::clone(wait) }));
            (wait.range, wait.error, wait.is_first) = (end..end, 0, false);
        }
    }
}
