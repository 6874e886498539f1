//! Keeps one JVM's threads, and those of their waits that a scan has caught and that still go on.

use foldhash::{HashMap, HashSet};
use jprof_common::{
    lock::Lock,
    switch::{ThreadState, WaitTimes},
};

use crate::{frames::Thread, symbolize::WalkedStack};

#[derive(Clone)]
pub struct Wait<'a> {
    pub stack: WalkedStack<'a>,
    pub lock: Option<Lock>,
    /// As in a sample's header.
    pub flags: u8,
}

pub struct Tracked {
    /// As it was named when it was last seen.
    pub thread: Thread,
    /// HotSpot's `Thread*`.
    pub address: u64,
    /// With the thread's state at the last scan.
    pub open: Option<(Wait<'static>, ThreadState)>,
    /// The time up to which its waits have been logged.
    logged_to: u64,
    seen_at: u64,
}

impl Tracked {
    /// What is left to log of a wait. One that spans rounds has been logged in part.
    pub fn rest_of(&mut self, times: WaitTimes) -> WaitTimes {
        let from = self.logged_to;
        self.logged_to = from.max(times.end);
        if from <= times.since {
            return times;
        }
        let (woken, end) = (times.woken.max(from), times.end.max(from));
        WaitTimes { since: from, woken, end, weights: [woken - from, end - woken] }
    }
}

#[derive(Default)]
pub struct WaitTracker {
    pub threads: HashMap<u32, Tracked>,
}

impl WaitTracker {
    pub fn see(&mut self, stack: &WalkedStack<'_>, address: u64) -> &mut Tracked {
        let (thread, seen_at) = (stack.thread.clone(), stack.time);
        let new = || Tracked { thread: thread.clone(), address, open: None, logged_to: 0, seen_at };
        let tracked = self.threads.entry(thread.id.0).or_insert_with(new);
        (tracked.thread, tracked.address, tracked.seen_at) = (thread, address, seen_at);
        tracked
    }

    pub fn addresses(&self) -> Vec<u64> {
        self.threads.values().map(|it| it.address).filter(|address| *address != 0).collect()
    }

    /// Takes the states of all threads from a scan that began at `time`, once all records up to
    /// its end are in. That mends what lost records have left open.
    pub fn reconcile<'a>(&mut self, states: impl Iterator<Item = &'a ThreadState>, time: u64) {
        let mut seen = HashSet::default();
        for state in states {
            seen.insert(state.thread_id);
            let Some(Tracked { open, .. }) = self.threads.get_mut(&state.thread_id) else {
                continue;
            };
            open.take_if(|(_, earlier)| earlier.away_since != state.away_since);
            open.iter_mut().for_each(|(_, earlier)| *earlier = *state);
        }
        self.threads.retain(|id, tracked| seen.contains(id) || tracked.seen_at >= time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn away(away_since: u64, woken: u64) -> ThreadState {
        ThreadState { away_since, woken, ..ThreadState::default() }
    }

    #[test]
    fn a_wait_that_spans_rounds_is_logged_once() {
        let mut tracker = WaitTracker::default();
        let tracked = tracker.see(&WalkedStack::empty(), 0);
        let ends = [(0, 2100), (3000, 3100), (3000, 3500), (3000, 3400)];
        let rests =
            ends.map(|(woken, end)| tracked.rest_of(away(100, woken).wait_until(end)).weights);
        assert_eq!(rests, [[2000, 0], [900, 100], [0, 400], [0, 0]]);
    }

    #[test]
    fn a_lost_return_leaves_nothing_open() {
        let (mut tracker, stack) = (WaitTracker::default(), WalkedStack::empty());
        tracker.see(&stack, 0).open =
            Some((Wait { stack: stack.clone(), lock: None, flags: 0 }, away(100, 0)));
        tracker.reconcile([&away(100, 0)].into_iter(), 400);
        assert!(tracker.threads[&0].open.is_some());
        tracker.reconcile([&away(0, 0)].into_iter(), 500);
        assert!(tracker.threads[&0].open.is_none());
        tracker.reconcile([].into_iter(), 600);
        assert!(tracker.threads.is_empty());
    }
}
