//! What the kernel keeps about threads that leave their CPU.
//!
//! Every wait is timed, but only some are walked. The choice is random and made as the thread
//! leaves, so a walked wait stands for a known number of others. A scan over all tasks catches
//! those that were not walked and still go on, for userspace to walk.

use bytemuck::{Pod, Zeroable};

use crate::{record::Tag, unwind::Registers};

pub const MAX_THREADS: u32 = 65_536;
/// In the long run, one place in one thread is walked at most once in this time.
pub const SITE_WALK_NANOS: u64 = 10_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadState {
    pub jvm: u32,
    pub process_id: u32,
    pub thread_id: u32,
    /// These two are of the current wait.
    pub is_preempted: u8,
    pub is_walked: u8,
    pub was_ever_walked: u8,
    pub has_exited: u8,
    /// When it left its CPU, or zero while it runs.
    pub away_since: u64,
    /// That time, for the last wait that a scan caught.
    pub caught: u64,
    /// The time of all waits that were not reported: blocked, and then preempted.
    pub unreported: [u64; 2],
}

impl ThreadState {
    /// Whether userspace has heard of the current wait, and waits to hear of its end.
    #[inline(always)]
    pub fn is_followed(&self) -> bool {
        self.is_walked != 0 || self.caught == self.away_since
    }

    /// When a thread came back that leaves at `now`, after a run of `nanos` whose start was missed.
    #[inline(always)]
    pub fn unseen_arrival(&self, now: u64, nanos: u64) -> u64 {
        now.saturating_sub(nanos).max(self.away_since)
    }
}

/// A thread is back from a wait that userspace follows, or has exited.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ReturnRecord {
    pub tag: Tag,
    pub time: u64,
    pub state: ThreadState,
}

/// What a scan says of each thread. A [`Whereabouts`] follows if it has caught a wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Sighting {
    /// The thread's key in the map of states.
    pub task: u64,
    pub state: ThreadState,
    pub is_caught: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Whereabouts {
    pub registers: Registers,
    pub thread_pointer: u64,
    pub command: [u8; 16],
    pub kernel_depth: u64,
    pub kernel_frames: [u64; 64],
}

/// The time until which past walks are paid for. The further ahead it is, the rarer walks get.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Budget(u64);

impl Budget {
    /// Each quarter of a second of debt halves the chance of a walk.
    const HALVING_SHIFT: u32 = 28;
    const MAX_HALVINGS: u64 = 15;

    /// One in how many is walked, as a power of two.
    #[inline(always)]
    pub fn halvings(&self, now: u64) -> u32 {
        (self.0.saturating_sub(now) >> Self::HALVING_SHIFT).min(Self::MAX_HALVINGS) as u32
    }

    #[inline(always)]
    pub fn pay(&mut self, now: u64, nanos: u64) {
        self.0 = self.0.max(now).wrapping_add(nanos);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walks_in_a_minute(switches_a_second: u64) -> u64 {
        let mut budget = Budget::default();
        let is_walked = |index: &u64| {
            let now = index * 1_000_000_000 / switches_a_second;
            let is_chosen = index.trailing_zeros() >= budget.halvings(now);
            is_chosen.then(|| budget.pay(now, SITE_WALK_NANOS)).is_some()
        };
        (0..60 * switches_a_second).filter(is_walked).count() as u64
    }

    #[test]
    fn an_unseen_arrival_is_never_before_the_departure() {
        let state = ThreadState { away_since: 100, ..ThreadState::default() };
        assert_eq!(
            [30, 450, u64::MAX].map(|nanos| state.unseen_arrival(500, nanos)),
            [470, 100, 100]
        );
    }

    #[test]
    fn a_budget_lets_all_of_a_few_through_and_few_of_many() {
        assert_eq!(walks_in_a_minute(90), 5400);
        for rate in [1000, 100_000] {
            assert!((6000..6400).contains(&walks_in_a_minute(rate)));
        }
    }
}
