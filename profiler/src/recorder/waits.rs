//! Follows the time that one JVM's threads are away from a CPU.
//!
//! A wait that was walked becomes a sample. The time of all others is pooled for each thread, and
//! shared out by the claims of those that were drawn for a walk.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jprof_common::switch::{ReturnRecord, ThreadState};

use crate::{frames::Thread, samples::Span, symbolize::WalkedStack};

pub struct Wait {
    pub stack: WalkedStack<'static>,
    pub is_preempted: bool,
    /// When it began, which tells it from the thread's others.
    pub since: u64,
    /// How many waits it was drawn from.
    pub stands_for: u64,
}

/// Where the time goes.
pub trait WaitSink {
    /// A wait comes in several parts if it spans rounds. `claim` estimates the pooled time that
    /// belongs to the same stack.
    fn add_part(&mut self, wait: &Wait, part: Span, claim: f64);
    fn pool(&mut self, thread: &Thread, is_preempted: bool, nanos: u64);
}

struct Tracked {
    /// As it was named at its last walk.
    thread: Thread,
    /// With the time up to which the sink has it.
    open: Option<(Wait, u64)>,
    /// How much of the kernel's totals has been pooled.
    pooled: [u64; 2],
    heard_at: u64,
}

impl Tracked {
    fn catch_up(&mut self, state: &ThreadState, sink: &mut impl WaitSink) {
        for (is_preempted, total) in [false, true].into_iter().zip(state.unreported) {
            let pooled = &mut self.pooled[usize::from(is_preempted)];
            if total > *pooled {
                sink.pool(&self.thread, is_preempted, total - std::mem::replace(pooled, total));
            }
        }
    }
}

#[derive(Default)]
pub struct WaitTracker {
    threads: HashMap<u32, Tracked>,
    /// The time of waits that ended before their thread's first walk, which gives it a name.
    nameless: HashMap<u32, [u64; 2]>,
}

impl WaitTracker {
    pub fn open(&mut self, wait: Wait, sink: &mut impl WaitSink) {
        let (thread, since, heard_at) = (wait.stack.thread.clone(), wait.since, wait.stack.time);
        let earlier = self.nameless.remove(&thread.id.0).unwrap_or_default();
        for (is_preempted, nanos) in [false, true].into_iter().zip(earlier).filter(|it| it.1 != 0) {
            sink.pool(&thread, is_preempted, nanos);
        }
        let pooled = self.threads.get(&thread.id.0).map_or([0; 2], |tracked| tracked.pooled);
        self.threads
            .insert(thread.id.0, Tracked { thread, open: Some((wait, since)), pooled, heard_at });
    }

    pub fn close(
        &mut self,
        record: &ReturnRecord,
        scan_interval: Duration,
        sink: &mut impl WaitSink,
    ) {
        let ReturnRecord { time, state, .. } = record;
        let nanos = time.saturating_sub(state.away_since);
        let Some(tracked) = self.threads.get_mut(&state.thread_id) else {
            if state.has_exited == 0 {
                let totals = self.nameless.entry(state.thread_id).or_default();
                totals[usize::from(state.is_preempted != 0)] += nanos;
            } else {
                self.nameless.remove(&state.thread_id);
            }
            return;
        };
        tracked.catch_up(state, sink);
        match tracked.open.take().filter(|(wait, _)| wait.since == state.away_since) {
            Some((wait, added_to)) => {
                // Of the others like it, scans catch the longer ones, which then speak for themselves.
                let uncaught = (1.0 - nanos as f64 / scan_interval.as_nanos() as f64).max(0.0);
                let claim = nanos as f64 * wait.stands_for.saturating_sub(1) as f64 * uncaught;
                sink.add_part(&wait, added_to..added_to.max(*time), claim);
            }
            None if state.away_since != 0 => {
                sink.pool(&tracked.thread, state.is_preempted != 0, nanos)
            }
            None => {}
        }
        if state.has_exited != 0 {
            self.threads.remove(&state.thread_id);
        }
    }

    /// Takes the states of all threads from a scan that began at `time`, once all records up to
    /// its end are in. That mends what lost records have left open.
    pub fn reconcile<'a>(
        &mut self,
        states: impl Iterator<Item = &'a ThreadState>,
        time: u64,
        sink: &mut impl WaitSink,
    ) {
        let mut seen = HashSet::default();
        for state in states {
            seen.insert(state.thread_id);
            let Some(tracked) = self.threads.get_mut(&state.thread_id) else { continue };
            tracked.catch_up(state, sink);
            tracked.open.take_if(|(it, _)| it.since < time && it.since != state.away_since);
        }
        self.threads.retain(|id, tracked| seen.contains(id) || tracked.heard_at >= time);
        self.nameless.retain(|id, _| seen.contains(id));
    }

    /// Gives the sink the waits that still go on, up to `time`.
    pub fn flush(&mut self, time: u64, sink: &mut impl WaitSink) {
        for (wait, added_to) in self.threads.values_mut().filter_map(|it| it.open.as_mut()) {
            if time > *added_to {
                sink.add_part(wait, std::mem::replace(added_to, time)..time, 0.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Pid;

    const SCANS: Duration = Duration::from_nanos(1000);

    #[derive(Debug, Default, PartialEq)]
    struct Totals {
        credited: u64,
        claimed: f64,
        pooled: u64,
    }

    impl WaitSink for Totals {
        fn add_part(&mut self, _: &Wait, part: Span, claim: f64) {
            self.credited += part.end - part.start;
            self.claimed += claim;
        }

        fn pool(&mut self, _: &Thread, _: bool, nanos: u64) {
            self.pooled += nanos;
        }
    }

    fn wait(since: u64, stands_for: u64) -> Wait {
        let thread = Thread { process: Pid(1), id: Pid(2), name: "worker".into() };
        let stack = WalkedStack { thread, time: since, ..WalkedStack::empty() };
        Wait { stack, is_preempted: false, since, stands_for }
    }

    fn away(since: u64, stands_for: u64) -> (WaitTracker, Totals) {
        let (mut tracker, mut totals) = (WaitTracker::default(), Totals::default());
        tracker.open(wait(since, stands_for), &mut totals);
        (tracker, totals)
    }

    fn back(away_since: u64, time: u64, unreported: u64) -> ReturnRecord {
        let state = ThreadState {
            thread_id: 2,
            away_since,
            unreported: [unreported, 0],
            ..ThreadState::default()
        };
        ReturnRecord { time, state, ..ReturnRecord::default() }
    }

    #[test]
    fn a_wait_that_spans_profiles_is_credited_once() {
        let (mut tracker, mut totals) = away(100, 8);
        tracker.flush(2100, &mut totals);
        assert_eq!(totals.credited, 2000);
        tracker.close(&back(100, 3100, 0), SCANS, &mut totals);
        tracker.flush(9000, &mut totals);
        assert_eq!(totals, Totals { credited: 3000, claimed: 0.0, pooled: 0 });
    }

    #[test]
    fn a_drawn_wait_claims_for_those_that_no_scan_catches() {
        let (mut tracker, mut totals) = away(100, 5);
        tracker.close(&back(100, 350, 40), SCANS, &mut totals);
        tracker.close(&back(500, 510, 70), SCANS, &mut totals);
        assert_eq!(totals, Totals { credited: 250, claimed: 750.0, pooled: 80 });
    }

    #[test]
    fn a_wait_that_ends_before_the_first_walk_is_pooled_once() {
        let (mut tracker, mut totals) = (WaitTracker::default(), Totals::default());
        tracker.close(&back(100, 250, 0), SCANS, &mut totals);
        tracker.reconcile([&back(100, 0, 0).state].into_iter(), 100, &mut totals);
        tracker.open(wait(300, 1), &mut totals);
        tracker.close(&back(300, 320, 0), SCANS, &mut totals);
        tracker.open(wait(400, 1), &mut totals);
        assert_eq!(totals, Totals { credited: 20, claimed: 0.0, pooled: 150 });
    }

    #[test]
    fn a_lost_return_leaves_nothing_open() {
        let (mut tracker, mut totals) = away(100, 1);
        tracker.reconcile([&back(0, 0, 30).state].into_iter(), 500, &mut totals);
        tracker.flush(500, &mut totals);
        assert_eq!(totals, Totals { credited: 0, claimed: 0.0, pooled: 30 });
        tracker.reconcile([].into_iter(), 600, &mut totals);
        assert!(tracker.threads.is_empty());
    }
}
