//! Keeps one JVM's threads, and those of their waits that a scan has caught and that still go on.

use foldhash::{HashMap, HashSet};
use jprof_common::{
    lock::Lock,
    switch::{Blocking, ThreadState, WaitTimes},
};
use jprof_model::frames::Thread;

use crate::unwind::symbolize::WalkedStack;

#[derive(Clone)]
pub struct Wait<'a> {
    pub stack: WalkedStack<'a>,
    pub lock: Option<Lock>,
    /// As in a sample's header.
    pub flags: u8,
    pub blocking: Option<Blocking>,
}

/// A part of a wait that has yet to be logged.
#[derive(Clone, Copy)]
pub struct Rest {
    pub times: WaitTimes,
    /// The start of the whole wait.
    pub since: u64,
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
    pub fn rest_of(&mut self, times: WaitTimes) -> Rest {
        let (from, since) = (self.logged_to, times.since);
        self.logged_to = from.max(times.end);
        if from <= since {
            return Rest { times, since };
        }
        let (woken, end) = (times.woken.max(from), times.end.max(from));
        let times = WaitTimes { since: from, woken, end, weights: [woken - from, end - woken] };
        Rest { times, since }
    }

    /// Ends the open wait, whose own record has not come.
    fn close(&mut self, end: u64) -> Option<(Wait<'static>, Rest)> {
        let (wait, state) = self.open.take()?;
        Some((wait, self.rest_of(state.wait_until(end))))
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
    /// its end are in. Returns the waits that lost records have left open.
    pub fn reconcile<'a>(
        &mut self,
        states: impl Iterator<Item = &'a ThreadState>,
        time: u64,
    ) -> Vec<(Wait<'static>, Rest)> {
        let (mut seen, mut ended) = (HashSet::default(), Vec::new());
        for state in states {
            seen.insert(state.thread_id);
            let Some(tracked) = self.threads.get_mut(&state.thread_id) else { continue };
            match &mut tracked.open {
                Some((_, earlier)) if earlier.away_since == state.away_since => {
                    (*earlier, tracked.seen_at) = (*state, time);
                }
                _ => ended.extend(tracked.close(state.caught_end)),
            }
        }
        // A thread that is gone is known to have waited until it was last seen.
        let gone = self.threads.extract_if(|id, it| !seen.contains(id) && it.seen_at < time);
        ended.extend(gone.filter_map(|(_, mut tracked)| tracked.close(tracked.seen_at)));
        ended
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
        let rests = ends
            .map(|(woken, end)| tracked.rest_of(away(100, woken).wait_until(end)).times.weights);
        assert_eq!(rests, [[2000, 0], [900, 100], [0, 400], [0, 0]]);
    }

    fn waiting_since_100() -> WaitTracker {
        let (mut tracker, stack) = (WaitTracker::default(), WalkedStack::empty());
        let wait = Wait { stack: stack.clone(), lock: None, flags: 0, blocking: None };
        tracker.see(&stack, 0).open = Some((wait, away(100, 0)));
        assert!(tracker.reconcile([&away(100, 0)].into_iter(), 400).is_empty());
        tracker
    }

    #[test]
    fn a_wait_whose_return_was_lost_ends_when_the_kernel_says() {
        let mut tracker = waiting_since_100();
        let running = ThreadState { caught: 100, caught_end: 450, ..away(0, 0) };
        let ended = tracker.reconcile([&running].into_iter(), 500);
        assert_eq!(Vec::from_iter(ended.iter().map(|it| it.1.times.weights)), [[350, 0]]);
        assert!(tracker.threads[&0].open.is_none());
    }

    #[test]
    fn the_wait_of_a_thread_that_is_gone_ends_at_the_last_scan_that_saw_it() {
        let mut tracker = waiting_since_100();
        let ended = tracker.reconcile([].into_iter(), 600);
        assert_eq!(Vec::from_iter(ended.iter().map(|it| it.1.times.weights)), [[300, 0]]);
        assert!(tracker.threads.is_empty());
    }
}
