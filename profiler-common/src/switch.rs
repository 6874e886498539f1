//! What the kernel keeps about threads that leave their CPU.
//!
//! Every wait is timed. A thread is walked as it returns, when the length of its wait is known and
//! its stack is still as it was. A scan over all tasks catches the waits that go on for long, for
//! userspace to walk.

use bytemuck::{Pod, Zeroable};

use crate::{
    method::slot_for,
    record::Tag,
    short_waits::{Budget, ShortWaits},
    unwind::{Anchor, Registers},
};

pub const MAX_THREADS: u32 = 65_536;
pub const THREAD_SLOTS: usize = 16_384;
/// No wait of this length is left to chance. One of 10 ms spends a little of that on a CPU.
pub const LONG_WAIT_NANOS: u64 = 9_000_000;

/// Bits of the kernel's state of a task. A task with none of them can run.
pub const TASK_RUNNING: u32 = 0;
pub const TASK_UNINTERRUPTIBLE: u32 = 0x2;
/// A signal or a debugger has stopped the task.
pub const TASK_STOPPED_OR_TRACED: u32 = 0xc;
pub const TASK_DEAD: u32 = 0x80;

pub const ROLE_UNKNOWN: u8 = 0;
/// It runs the JVM's pauses.
pub const ROLE_VM_THREAD: u8 = 1;
pub const ROLE_OTHER: u8 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadState {
    pub jvm: u32,
    pub process_id: u32,
    pub thread_id: u32,
    /// Those of the current wait: `FLAG_PREEMPTED`, `FLAG_SIGNALLED` and `FLAG_WOKEN_EARLY`.
    pub flags: u8,
    /// One of the `ROLE_*` values.
    pub role: u8,
    /// Non-zero if a cgroup above it had a CPU limit at the last scan.
    pub is_limited: u8,
    /// Non-zero if its last wait ended while its context could not be read. Its next then has that.
    pub owes_context: u8,
    /// When it left its CPU, or zero while it runs.
    pub away_since: u64,
    /// From when it could run again, or zero while it is blocked.
    pub woken: u64,
    /// The start of the last wait that a scan caught.
    pub caught: u64,
    /// The end of that wait, once it is over. The next scan tells it, should its record be lost.
    pub caught_end: u64,
    /// The kernel's state of the task when it left its CPU.
    pub run_state: u64,
    /// When it got a CPU again, or zero if that has not been seen.
    pub back: u64,
    /// Where returns are seen at the end of a system call, a hash of where in the program it waits.
    pub place: u32,
    pub short_waits: ShortWaits,
    pub budget: Budget,
    /// For the VM thread, the sum of the counters that it last reported.
    pub counters: u64,
}

impl ThreadState {
    /// Whether userspace has heard of the current wait, and waits to hear of its end.
    #[inline(always)]
    pub fn is_followed(&self) -> bool {
        self.caught == self.away_since
    }

    /// When a thread came back that leaves at `now`, after a run of `nanos` whose start was missed.
    #[inline(always)]
    pub fn unseen_arrival(&self, now: u64, nanos: u64) -> u64 {
        now.saturating_sub(nanos).max(self.away_since)
    }

    /// The current wait up to `end`, with each part weighing what it lasted.
    #[inline(always)]
    pub fn wait_until(&self, end: u64) -> WaitTimes {
        let (since, end) = (self.away_since, end.max(self.away_since));
        let woken = if self.woken == 0 { end } else { self.woken.max(since).min(end) };
        WaitTimes { since, woken, end, weights: [woken - since, end - woken] }
    }
}

/// The place of a thread's state, unless another thread has it. It is far quicker to reach than an
/// entry in a hash map.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadSlot {
    /// The address of the task that has it, or zero.
    pub task: u64,
    /// How many have it or are trying to get it.
    pub takers: u64,
    /// How many threads belong here, and are in the hash map instead.
    pub displaced: u64,
    pub state: ThreadState,
}

impl ThreadSlot {
    #[inline(always)]
    pub fn index(task: u64) -> u32 {
        slot_for::<THREAD_SLOTS>(task) as u32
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

/// What the kernel knows of why a thread is blocked. Unlike its stack, this needs no symbols.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Blocking {
    /// The number of the system call that the thread is in. It is negative in a page fault.
    pub system_call: i16,
    /// Any of the `TASK_*` bits.
    pub run_state: u16,
}

/// A thread is back from a wait, and the chance to walk it has passed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UnwalkedWait {
    pub tag: Tag,
    pub times: WaitTimes,
    pub jvm: u32,
    pub thread_id: u32,
    pub flags: u64,
}

/// What a scan says of each thread. A [`Whereabouts`] follows if it has caught a wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Sighting {
    /// The address of its task.
    pub task: u64,
    pub state: ThreadState,
    pub is_caught: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Whereabouts {
    pub registers: Registers,
    pub probed_caller: Anchor,
    pub thread_pointer: u64,
    pub command: [u8; 16],
    pub blocking: Blocking,
    pub kernel_depth: u32,
    pub kernel_frames: [u64; 64],
}

/// Whether a wait is one of those, one a second for each thread, that are walked even if only
/// locks are wanted. They show userspace which threads wait in `Object.wait` or on a condition.
#[inline(always)]
pub fn is_spot_check(times: &WaitTimes, thread_id: u32) -> bool {
    const SECOND_SHIFT: u32 = 30;
    // Each thread has its own phase, so that the walks do not all come at once.
    let second = |time: u64| time.wrapping_add(u64::from(thread_id) << 22) >> SECOND_SHIFT;
    times.woken - times.since >= LONG_WAIT_NANOS && second(times.since) != second(times.woken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unseen_arrival_is_never_before_the_departure() {
        let state = ThreadState { away_since: 100, ..ThreadState::default() };
        assert_eq!(
            [30, 450, u64::MAX].map(|nanos| state.unseen_arrival(500, nanos)),
            [470, 100, 100]
        );
    }

    #[test]
    fn a_thread_that_always_waits_has_about_one_spot_check_a_second() {
        const WAIT: u64 = 20_000_000;
        let waits = (1..=5000).map(|index| {
            ThreadState { away_since: index * WAIT, ..ThreadState::default() }
                .wait_until((index + 1) * WAIT)
        });
        assert_eq!(waits.filter(|times| is_spot_check(times, 7)).count(), 93);
    }

    #[test]
    fn the_parts_of_a_wait_add_up_whenever_it_was_woken() {
        let parts = |woken| ThreadState { away_since: 100, woken, ..ThreadState::default() };
        assert_eq!(
            [0, 90, 130, 600].map(|woken| parts(woken).wait_until(500).weights),
            [[400, 0], [0, 400], [30, 370], [400, 0]]
        );
    }
}
