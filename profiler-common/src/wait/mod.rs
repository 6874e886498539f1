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

mod short_waits;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

pub use self::short_waits::Budget;
use self::short_waits::{ShortWaits, THREAD_WALK_NANOS};
use crate::record::{FLAG_PREEMPTED, FLAG_WOKEN_EARLY};

/// Every wait of this length is walked. It is under 10 ms, since a sleep of 10 ms spends a little
/// of that time on a CPU.
pub const LONG_WAIT_NANOS: u64 = 9_000_000;
/// A thread can be woken while it is on its way into the scheduler, which takes at most this long.
const FALLING_ASLEEP_NANOS: u64 = 20_000;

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

/// What the state machine needs from the CPU that it runs on.
pub trait Cpu {
    /// Returns the budget that the short waits of all threads on this CPU share.
    fn budget(&self) -> Budget;
    /// Charges one walk to that budget.
    fn pay_for_walk(&mut self, now: u64);
    fn random(&mut self) -> u32;
}

/// What the kernel keeps for each thread of a profiled JVM.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadState {
    pub jvm: u32,
    pub process_id: u32,
    pub thread_id: u32,
    /// The flags of the current wait: `FLAG_PREEMPTED`, `FLAG_SIGNALLED` and `FLAG_WOKEN_EARLY`.
    pub flags: u8,
    /// One of the `ROLE_*` values.
    pub role: u8,
    /// Non-zero if a cgroup above the thread had a CPU limit at the last scan.
    pub is_limited: u8,
    /// Non-zero if the thread's last wait ended while its context could not be read. Its next wait
    /// is then walked, however short, to supply that context.
    pub owes_context: u8,
    /// When the thread left its CPU, or zero while it runs.
    pub away_since: u64,
    /// From when the thread could run again, or zero while it is blocked.
    pub woken: u64,
    /// The start of the last wait that a scan caught.
    pub caught: u64,
    /// The end of the caught wait, once it is over. The next scan reports it, in case the wait's
    /// own record is lost.
    pub caught_end: u64,
    /// The kernel's state of the task when it left its CPU.
    pub run_state: u64,
    /// When the thread got a CPU again, or zero if that has not been seen.
    pub back: u64,
    /// A hash of where in its program the thread waits. It is set only on kernels where returns are
    /// seen at the end of a system call.
    pub place: u32,
    pub short_waits: ShortWaits,
    pub budget: Budget,
    /// For the VM thread, the sum of the counters of pauses that it last reported.
    pub counters: u64,
    /// The socket to another server that the thread has last read since it was blocked.
    pub last_read: SeenSocket,
    /// The id of the thread that has ended the current wait, and its `last_read`. They are valid only
    /// with `FLAG_SIGNALLED`.
    pub waker: u64,
    pub last_read_of_waker: SeenSocket,
    /// The task that had the CPU just before this thread arrived.
    pub predecessor: u64,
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
        (self.back, self.away_since, self.run_state) = (0, now, run_state.into());
        self.last_read.address *= u64::from(is_preempted);
        self.predecessor = 0;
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

    /// Whether the wait that has just been woken can be chosen for a walk. Only then is it worth
    /// looking at the waker.
    #[inline(always)]
    pub fn may_be_walked(&self) -> bool {
        let nanos = self.woken.wrapping_sub(self.away_since);
        nanos >= LONG_WAIT_NANOS || self.short_waits.may_choose(nanos)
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

    /// Ends the wait at the thread's arrival. Returns it if it is to be reported, which every long
    /// wait is, and a sample of the short ones.
    #[inline(always)]
    pub fn end_wait(&mut self, cpu: &mut impl Cpu) -> Option<WaitTimes> {
        if self.woken == 0 && self.flags & FLAG_WOKEN_EARLY != 0 {
            self.woken = self.away_since;
        }
        let mut times = self.wait_until(self.back);
        if self.is_followed() {
            self.caught_end = times.end;
        }
        let is_needed = self.is_followed() || self.owes_context != 0;
        (self.away_since, self.woken, self.owes_context) = (0, 0, 0);
        if is_needed || times.end - times.since >= LONG_WAIT_NANOS {
            return Some(times);
        }
        let blocked = self.weigh_short_wait(times.weights[0], cpu);
        let ready = self.weigh_short_wait(times.weights[1], cpu);
        if blocked | ready == 0 {
            return None;
        }
        times.weights = [blocked, ready];
        self.budget.pay(self.back, THREAD_WALK_NANOS);
        cpu.pay_for_walk(self.back);
        Some(times)
    }

    #[inline(always)]
    fn weigh_short_wait(&mut self, nanos: u64, cpu: &mut impl Cpu) -> u64 {
        self.short_waits.weigh(nanos as u32, self.budget, self.back, cpu)
    }

    #[inline(always)]
    pub fn is_away(&self) -> bool {
        self.away_since != 0
    }

    /// Whether a scan should catch the current wait: it began before `cutoff`, still goes on, and
    /// no earlier scan has caught it.
    #[inline(always)]
    pub fn is_due_for_scan(&self, cutoff: u64) -> bool {
        (1..cutoff).contains(&self.away_since) && self.back == 0 && !self.is_followed()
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
        WaitTimes { since, woken, end, weights: [woken - since, end - woken] }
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
