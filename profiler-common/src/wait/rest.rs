//! Joins the waits of an idle thread that wakes only for moments, as most of a JVM's own threads do
//! several times a second. Such a *rest* is one open wait, and so costs no walks and no records.
//!
//! ```text
//! open wait --userspace finds it idle--> resting --returns--> interrupted --other work--> reported
//!                                           ^---soon waits in the same place---'
//! ```
//!
//! The moments in between count as idle, so they may make up only a small part of the rest.

use bytemuck::{Pod, Zeroable};

use super::{KIND_AT_IDLE_PLACE, LONG_WAIT_NANOS, ThreadState, WaitTimes};

/// A thread may be awake for a 64th of its rest.
const AWAKE_SHIFT: u32 = 6;

const STAGE_NONE: u16 = 0;
const STAGE_RESTING: u16 = 1;
const STAGE_INTERRUPTED: u16 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Rest {
    /// One of the `STAGE_*` values.
    stage: u16,
    /// Non-zero if the thread waits for a lock at `stack_pointer`.
    pub(super) is_at_lock: u16,
    /// How many nanoseconds the thread may be awake without ending its rest.
    allowance: u32,
    /// Where the thread last blocked at its idle place.
    pub stack_pointer: u64,
    /// While the thread rests, this is when it last fell asleep. Otherwise it is when it was woken.
    changed_at: u64,
}

impl Rest {
    #[inline(always)]
    pub(super) fn has_begun(&self) -> bool {
        self.stage != STAGE_NONE
    }

    #[inline(always)]
    pub fn is_resting(&self) -> bool {
        self.stage == STAGE_RESTING
    }

    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.stage == STAGE_INTERRUPTED
    }

    /// Makes sure that the rest ends when the thread next leaves its CPU.
    #[inline(always)]
    pub fn forfeit(&mut self) {
        self.allowance = 0;
    }

    #[inline(always)]
    pub(super) fn end(&mut self) {
        (self.stage, self.allowance) = (STAGE_NONE, 0);
    }
}

impl ThreadState {
    /// Whether the wait that the thread is back from can become a rest, if userspace has found it idle.
    #[inline(always)]
    pub fn may_rest(&self) -> bool {
        self.kind == KIND_AT_IDLE_PLACE && self.is_followed() && self.owes_context == 0
    }

    /// Ends the wait at the thread's arrival, but leaves it open for userspace.
    #[inline(always)]
    pub fn interrupt_rest(&mut self) {
        let WaitTimes { since, woken, end, .. } = self.wait_until(self.back);
        let asleep_since = if self.rest.is_resting() { self.rest.changed_at } else { since };
        let earned = woken.saturating_sub(asleep_since) >> AWAKE_SHIFT;
        let allowance = (u64::from(self.rest.allowance) + earned).min(LONG_WAIT_NANOS) as u32;
        self.caught_end = end;
        self.rest = Rest { stage: STAGE_INTERRUPTED, allowance, changed_at: woken, ..self.rest };
        // A scan on another CPU must never find the wait over and no rest begun.
        core::hint::black_box(&mut *self).close_wait();
    }

    /// Ends an interrupted rest and returns it, unless the thread now blocks so that it can go on.
    #[inline(always)]
    pub fn end_rest_if_over(&mut self, stack_pointer: u64, now: u64) -> Option<WaitTimes> {
        let awake = now.saturating_sub(self.rest.changed_at);
        if stack_pointer == self.rest.stack_pointer && awake < self.rest.allowance.into() {
            self.rest.allowance -= awake as u32;
            return None;
        }
        let times = self.interrupted_rest();
        self.rest.end();
        self.owes_idle_wait = 1;
        Some(times)
    }

    /// Makes the wait that has just begun a part of the interrupted rest.
    #[inline(always)]
    pub fn resume_rest(&mut self) {
        (self.rest.stage, self.rest.changed_at) = (STAGE_RESTING, self.away_since);
        (self.away_since, self.kind, self.flags) = (self.caught, KIND_AT_IDLE_PLACE, 0);
    }

    #[inline(always)]
    fn interrupted_rest(&self) -> WaitTimes {
        let (since, end) = (self.caught, self.caught_end.max(self.caught));
        WaitTimes::whole(since, self.rest.changed_at.max(since).min(end), end)
    }

    /// Returns the wait that a scan has caught, as far as it has gone by `now`.
    pub fn open_wait_until(&self, now: u64) -> WaitTimes {
        match self.rest.stage {
            STAGE_INTERRUPTED => self.interrupted_rest(),
            _ => Self { away_since: self.open_wait_start(), ..*self }.wait_until(now),
        }
    }

    /// Returns the start of the wait that the thread is in, or that it may go back to.
    pub fn open_wait_start(&self) -> u64 {
        if self.rest.has_begun() { self.caught } else { self.away_since }
    }
}
