//! The state machine of a thread's waits, which the scheduler's hooks drive.
//!
//! ```text
//! running --leave--> blocked --wake--> ready --arrive--> back --end_wait--> running
//!    '--------leave, preempted-----------^
//! ```
//!
//! Every wait is timed. A thread is walked as it returns, when the length of its wait is known and
//! its stack is still as it was. A scan over all tasks catches the waits that go on for long, for
//! userspace to walk.
//!
//! Budgets limit the walks. [`short_waits`] chooses among the short waits, and [`work`] lets an
//! always-on recording spend its walks on slow work, and [`rest`] spares it those of idle threads.

mod rest;
mod short_waits;
#[cfg(test)]
mod tests;
mod work;

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

pub use self::work::SLOW_WORK_NANOS;
use self::{
    rest::Rest,
    short_waits::{ShortWaits, period_for},
    work::Work,
};
use crate::{
    budget::Budget,
    lookout::is_late,
    record::{FLAG_PREEMPTED, FLAG_SIGNALLED, FLAG_WOKEN_EARLY},
};

/// Every wait of this length is walked, unless there are too many. It is under 10 ms, since a sleep
/// of 10 ms spends a little of that time on a CPU.
pub const LONG_WAIT_NANOS: u64 = 9_000_000;
/// A thread can be woken while it is on its way into the scheduler, which takes at most this long.
const FALLING_ASLEEP_NANOS: u64 = 20_000;
/// In the long run, a thread's short waits are walked at most once in this time.
const THREAD_WALK_NANOS: u32 = 10_000_000;

/// The kinds of wait, which are known before their lengths. Each is sampled in its own way.
const KIND_USUAL: u8 = 0;
const KIND_AT_IDLE_PLACE: u8 = 1;
const KIND_IN_SLOW_WORK: u8 = 2;

/// The `TASK_*` values are bits of the kernel's state of a task. A task with none of them can run.
pub const TASK_RUNNING: u32 = 0;
pub const TASK_UNINTERRUPTIBLE: u32 = 0x2;
/// A signal or a debugger has stopped the task.
pub const TASK_STOPPED_OR_TRACED: u32 = 0xc;
pub const TASK_DEAD: u32 = 0x80;

pub const ROLE_UNKNOWN: u8 = 0;
/// The thread runs the JVM's pauses.
pub const ROLE_VM_THREAD: u8 = 1;
pub const ROLE_OTHER: u8 = 2;

/// In the long run, a CPU makes at most one walk of each kind in this many nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Prices {
    pub short_wait: u32,
    /// This is the price for a short wait in slow work. Only an always-on recording looks for that.
    pub slow_work: u32,
    /// If this is zero, every long wait is walked.
    pub long_wait: u32,
}

/// The budgets that all threads on one CPU share. There is one for each of the [`Prices`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Budgets {
    short_waits: Budget,
    slow_work: Budget,
    long_waits: Budget,
}

/// What the kernel keeps for each thread of a profiled JVM. The fields that every switch uses come
/// first, so that they lie in few lines of the cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadState {
    /// When the thread left its CPU, or zero while it runs.
    pub away_since: u64,
    /// From when the thread could run again, or zero while it is blocked.
    pub woken: u64,
    /// When the thread got a CPU again, or zero if that has not been seen.
    pub back: u64,
    /// The flags of the current wait: `FLAG_PREEMPTED`, `FLAG_SIGNALLED` and `FLAG_WOKEN_EARLY`.
    pub flags: u8,
    /// One of the `ROLE_*` values.
    pub role: u8,
    /// Non-zero if a cgroup above the thread had a CPU limit at the last scan.
    pub is_limited: u8,
    /// Non-zero if the thread's last wait ended while its context could not be read. Its next wait
    /// is then walked, however short, to supply that context.
    pub owes_context: u8,
    /// Non-zero if the thread's next wait at its idle place is walked, however short. That shows
    /// where work ends that was slow, or that followed a long idle wait and so may be a slow task.
    pub owes_idle_wait: u8,
    /// One of the `KIND_*` values, for the current wait.
    pub kind: u8,
    /// The kernel's state of the task when it left its CPU.
    pub run_state: u16,
    /// The current wait is sure to be walked if it lasts this many nanoseconds.
    pub long_nanos: u32,
    pub short_waits: ShortWaits,
    /// The kernel's total of the thread's waits for a CPU, when it left its CPU.
    pub run_delay: u64,
    /// If the scheduler has put off taking the blocked thread out of its queue, this is one more than
    /// the thread's number of migrations then. Otherwise it is zero.
    pub migrations: u64,
    /// The start of the last wait that a scan caught.
    pub caught: u64,
    /// The task that had the CPU just before this thread arrived.
    pub predecessor: u64,
    pub work: Work,
    pub rest: Rest,
    /// The socket to another server that the thread has last read since it was blocked.
    pub last_read: SeenSocket,
    pub waits_in_slow_work: ShortWaits,
    pub process_id: u32,
    pub jvm: u32,
    pub thread_id: u32,
    /// The end of the caught wait, once it is over. The next scan reports it, in case the wait's
    /// own record is lost.
    pub caught_end: u64,
    pub budget: Budget,
    /// For the VM thread, the sum of the counters of pauses that it last reported.
    pub counters: u64,
    /// A hash of where in its program the thread waits. It is set only where a thread can have
    /// run on by the time that its return is seen.
    pub place: u32,
    /// The id of the thread that has ended the current wait, and its `last_read`. They are valid only
    /// with `FLAG_SIGNALLED`.
    pub waker: u32,
    pub last_read_of_waker: SeenSocket,
}

/// A socket can be closed and its memory reused, so its port is kept to check that it is the same.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct SeenSocket {
    /// It is zero if there is no socket.
    pub address: u64,
    pub local_port: u64,
}

impl ThreadState {
    /// Begins a wait. The thread is blocked, or was preempted if `run_state` is [`TASK_RUNNING`].
    #[inline(always)]
    pub fn leave(&mut self, now: u64, run_state: u32) {
        let early = u8::from(now.abs_diff(self.woken) < FALLING_ASLEEP_NANOS) * FLAG_WOKEN_EARLY;
        let is_preempted = run_state == TASK_RUNNING;
        (self.flags, self.woken) = if is_preempted { (FLAG_PREEMPTED, now) } else { (early, 0) };
        (self.back, self.away_since, self.run_state) = (0, now, run_state as u16);
        (self.kind, self.long_nanos) = (KIND_USUAL, LONG_WAIT_NANOS as u32);
        self.last_read.address *= u64::from(is_preempted);
        self.predecessor = 0;
    }

    /// Decides how the wait that has just begun is sampled in an always-on recording. This must not
    /// depend on the wait's length, or it would bias the samples. `stack_pointer` is zero if the
    /// thread was preempted. `awaits_lock` is costly, so it is asked only when the idle place changes.
    #[inline(always)]
    pub fn plan_wait(
        &mut self,
        stack_pointer: u64,
        budgets: &Budgets,
        awaits_lock: impl FnOnce() -> bool,
    ) {
        let now = self.away_since;
        self.long_nanos = self.long_nanos.max(period_for(budgets.long_waits, now));
        if stack_pointer != 0 && self.work.note_place(stack_pointer, now) {
            if stack_pointer != self.rest.stack_pointer {
                cold_path();
                self.rest.is_at_lock = awaits_lock().into();
            }
            (self.kind, self.rest.stack_pointer) = (KIND_AT_IDLE_PLACE, stack_pointer);
        } else if self.work.wanted_period(now).is_some_and(|it| it < self.short_waits.period.into())
        {
            self.kind = KIND_IN_SLOW_WORK;
        }
    }

    /// Notes that the thread takes up a new piece of work.
    #[inline(always)]
    pub fn begin_work(&mut self, now: u64) {
        self.work.begin(now);
        self.waits_in_slow_work = ShortWaits::default();
    }

    /// Returns the line of short waits that the current wait lies on.
    #[inline(always)]
    fn line(&mut self) -> &mut ShortWaits {
        match self.kind {
            KIND_IN_SLOW_WORK => &mut self.waits_in_slow_work,
            _ => &mut self.short_waits,
        }
    }

    /// Whether a wake-up would tell anything new. Only the first one of a wait does.
    #[inline(always)]
    pub fn can_be_woken(&self) -> bool {
        !self.is_away() || self.woken == 0
    }

    /// Notes a wake-up. A thread that has not left its CPU yet keeps the time for [`Self::leave`].
    #[inline(always)]
    pub fn wake(&mut self, now: u64) {
        self.woken = now;
    }

    /// Works out a wake-up that no hook has seen, from the kernel's total of the thread's waits for
    /// a CPU. The thread must be back.
    #[inline(always)]
    pub fn infer_wake(&mut self, run_delay: u64) {
        if self.woken == 0 {
            let ready = run_delay.wrapping_sub(self.run_delay);
            self.woken = self.back.saturating_sub(ready).max(self.away_since);
        }
    }

    /// Whether the thread's wait is at what seems its idle place.
    #[inline(always)]
    pub fn is_at_idle_place(&self) -> bool {
        self.kind == KIND_AT_IDLE_PLACE
    }

    /// Whether the wait that has just ended may be idle, and has no waker or rival that is worth naming.
    #[inline(always)]
    pub fn is_plain_idle_wait(&self, times: &WaitTimes) -> bool {
        self.kind == KIND_AT_IDLE_PLACE
            && self.flags & FLAG_SIGNALLED == 0
            && self.caught != times.since
            && times.end - times.woken < LONG_WAIT_NANOS
    }

    /// Whether the thread is blocked within work that is late. A wait for a lock near the root of the
    /// stack passes for an idle one, so it counts by its own age.
    #[inline(always)]
    pub fn is_stuck(&self, now: u64) -> bool {
        let age = match self.kind {
            KIND_AT_IDLE_PLACE if self.rest.is_at_lock != 0 => now.saturating_sub(self.away_since),
            KIND_AT_IDLE_PLACE => 0,
            _ if self.work.has_begun() => self.work.age(now),
            _ => 0,
        };
        self.is_away()
            && self.back == 0
            && u32::from(self.run_state) != TASK_RUNNING
            && is_late(age)
    }

    /// Whether the wait that has just been woken can be chosen for a walk. Only then is it worth
    /// looking at the waker.
    #[inline(always)]
    pub fn may_be_walked(&mut self) -> bool {
        !self.rest.is_resting() && self.may_choose(self.woken.wrapping_sub(self.away_since))
    }

    #[inline(always)]
    fn may_choose(&mut self, nanos: u64) -> bool {
        nanos >= self.long_nanos.into() || self.line().may_choose(nanos)
    }

    /// Whether the current wait must be reported, however short it is.
    #[inline(always)]
    fn is_needed(&self) -> bool {
        self.is_followed()
            || self.owes_context != 0
            || (self.kind == KIND_AT_IDLE_PLACE && self.owes_idle_wait != 0)
    }

    #[inline(always)]
    pub fn arrive(&mut self, now: u64) {
        self.back = now;
    }

    /// Notes an arrival that the tracepoint missed, as it does for a few switches on some kernels.
    /// The thread has had its CPU for `nanos` by now.
    #[inline(always)]
    pub fn infer_arrival(&mut self, now: u64, nanos: u64) {
        if self.back == 0 {
            self.back = now.saturating_sub(nanos).max(self.away_since);
        }
    }

    /// Ends the wait at the thread's arrival if it cannot be chosen for a walk, as most cannot.
    /// Returns whether the thread is now in no wait.
    #[inline(always)]
    pub fn pass_over_wait(&mut self) -> bool {
        if !self.is_away() {
            return true;
        }
        if self.rest.is_resting() {
            cold_path();
            // A wake-up that no hook has seen can be worked out only at the return.
            let is_woken = self.woken != 0;
            if is_woken {
                self.interrupt_rest();
            }
            return is_woken;
        }
        let nanos = self.back.saturating_sub(self.away_since);
        if self.is_needed() || self.may_choose(nanos) {
            return false;
        }
        self.line().pass(nanos as u32);
        self.close_wait();
        true
    }

    #[inline(always)]
    fn close_wait(&mut self) {
        (self.away_since, self.woken) = (0, 0);
        if self.kind == KIND_AT_IDLE_PLACE {
            self.begin_work(self.back);
        }
    }

    /// Ends the wait at the thread's arrival. Returns it if it is to be reported, which every long
    /// wait is, and a sample of the short ones.
    #[inline(always)]
    pub fn end_wait(
        &mut self,
        budgets: &mut Budgets,
        prices: Prices,
        mut random: impl FnMut() -> u32,
    ) -> Option<WaitTimes> {
        if self.woken == 0 && self.flags & FLAG_WOKEN_EARLY != 0 {
            self.woken = self.away_since;
        }
        let mut times = self.wait_until(self.back);
        let (now, is_needed) = (times.end, self.is_needed());
        if self.is_followed() {
            self.caught_end = now;
        }
        self.close_wait();
        self.rest.end();
        let is_long = now - times.since >= self.long_nanos.into();
        match self.kind {
            KIND_AT_IDLE_PLACE => self.owes_idle_wait = is_long.into(),
            KIND_IN_SLOW_WORK => self.owes_idle_wait = 1,
            _ => {}
        }
        self.owes_context = 0;
        if is_long || is_needed {
            budgets.long_waits.pay(now, prices.long_wait);
            return Some(times);
        }
        let is_in_slow_work = self.kind == KIND_IN_SLOW_WORK;
        let period = if is_in_slow_work {
            let wanted = self.work.next_period(self.waits_in_slow_work.period, now);
            wanted.max(period_for(budgets.slow_work, now))
        } else {
            period_for(self.budget.max(budgets.short_waits), now)
        };
        let blocked = self.line().weigh(times.weights[0] as u32, period, &mut random);
        let ready = self.line().weigh(times.weights[1] as u32, period, &mut random);
        if blocked | ready == 0 {
            return None;
        }
        times.weights = [blocked, ready];
        if is_in_slow_work {
            budgets.slow_work.pay(now, prices.slow_work);
        } else {
            self.budget.pay(now, THREAD_WALK_NANOS);
            budgets.short_waits.pay(now, prices.short_wait);
        }
        Some(times)
    }

    #[inline(always)]
    pub fn is_away(&self) -> bool {
        self.away_since != 0
    }

    /// Whether a scan should catch the current wait: it began before `cutoff`, still goes on, and
    /// no earlier scan has caught it.
    #[inline(always)]
    pub fn is_due_for_scan(&self, cutoff: u64) -> bool {
        (1..cutoff).contains(&self.away_since)
            && self.back == 0
            && !self.is_followed()
            && !self.rest.has_begun()
    }

    /// Whether a scan has told userspace of the current wait, so that it must hear of its end.
    #[inline(always)]
    pub fn is_followed(&self) -> bool {
        self.caught == self.away_since
    }

    /// Returns the current wait up to `end`, with each part weighing what it lasted.
    #[inline(always)]
    pub fn wait_until(&self, end: u64) -> WaitTimes {
        let (since, end) = (self.away_since, end.max(self.away_since));
        let woken = if self.woken == 0 { end } else { self.woken.max(since).min(end) };
        WaitTimes::whole(since, woken, end)
    }
}

/// A wait has two parts, of which either can be empty: blocked, and then ready to run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct WaitTimes {
    pub since: u64,
    pub woken: u64,
    pub end: u64,
    /// The nanoseconds that each part stands for.
    pub weights: [u64; 2],
}

impl WaitTimes {
    /// Returns a wait of which each part weighs what it lasted. The times must be in order.
    #[inline(always)]
    pub fn whole(since: u64, woken: u64, end: u64) -> Self {
        Self { since, woken, end, weights: [woken - since, end - woken] }
    }

    /// Whether this wait is walked even if only locks are wanted, as about one a second is for each
    /// thread. These walks show userspace which threads wait in `Object.wait` or on a condition.
    #[inline(always)]
    pub fn is_spot_check(&self, thread_id: u32) -> bool {
        const SECOND_SHIFT: u32 = 30;
        // Each thread has its own phase, so that the walks do not all come at once.
        let second = |time: u64| time.wrapping_add(u64::from(thread_id) << 22) >> SECOND_SHIFT;
        self.woken - self.since >= LONG_WAIT_NANOS && second(self.since) != second(self.woken)
    }
}
