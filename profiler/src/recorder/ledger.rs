//! Accounts for the time that one JVM's threads are away from a CPU.
//!
//! An absence that was walked is credited to its stack. The time of all others is pooled for each
//! thread, and shared out by the claims of those that were drawn for a walk.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jprof_common::switch::{ReturnRecord, ThreadState};

use crate::{profile::Thread, symbolize::WalkedStack};

pub struct Absence {
    pub stack: WalkedStack<'static>,
    pub is_preempted: bool,
    /// When it began, which tells it from the thread's others.
    pub since: u64,
    /// How many absences it was drawn from.
    pub stands_for: u64,
}

/// Where the time goes.
pub trait Books {
    /// `claim` estimates the pooled time that belongs to the same stack.
    fn credit(&mut self, absence: &Absence, count: u64, nanos: u64, claim: f64);
    fn pool(&mut self, thread: &Thread, is_preempted: bool, nanos: u64);
}

struct Account {
    /// As it was named at its last walk.
    thread: Thread,
    /// With the time up to which it has been credited.
    open: Option<(Absence, u64)>,
    /// How much of the kernel's totals has been pooled.
    pooled: [u64; 2],
    heard_at: u64,
}

impl Account {
    fn catch_up(&mut self, state: &ThreadState, books: &mut impl Books) {
        for (is_preempted, total) in [false, true].into_iter().zip(state.unreported) {
            let pooled = &mut self.pooled[usize::from(is_preempted)];
            if total > *pooled {
                books.pool(&self.thread, is_preempted, total - std::mem::replace(pooled, total));
            }
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<u32, Account>,
    /// The time of absences that ended before their thread's first walk, which gives it a name.
    nameless: HashMap<u32, [u64; 2]>,
}

impl Ledger {
    /// The stack is named now, since its code may be gone when the absence ends.
    pub fn open(&mut self, absence: Absence, books: &mut impl Books) {
        books.credit(&absence, 1, 0, 0.0);
        let (thread, since, heard_at) =
            (absence.stack.thread.clone(), absence.since, absence.stack.time);
        let earlier = self.nameless.remove(&thread.id.0).unwrap_or_default();
        for (is_preempted, nanos) in [false, true].into_iter().zip(earlier).filter(|it| it.1 != 0) {
            books.pool(&thread, is_preempted, nanos);
        }
        let pooled = self.accounts.get(&thread.id.0).map_or([0; 2], |account| account.pooled);
        self.accounts.insert(
            thread.id.0,
            Account { thread, open: Some((absence, since)), pooled, heard_at },
        );
    }

    pub fn close(
        &mut self,
        record: &ReturnRecord,
        sweep_interval: Duration,
        books: &mut impl Books,
    ) {
        let ReturnRecord { time, state, .. } = record;
        let nanos = time.saturating_sub(state.away_since);
        let Some(account) = self.accounts.get_mut(&state.thread_id) else {
            if state.has_exited == 0 {
                let totals = self.nameless.entry(state.thread_id).or_default();
                totals[usize::from(state.is_preempted != 0)] += nanos;
            } else {
                self.nameless.remove(&state.thread_id);
            }
            return;
        };
        account.catch_up(state, books);
        match account.open.take().filter(|(absence, _)| absence.since == state.away_since) {
            Some((absence, credited_to)) => {
                // Of the others like it, sweeps catch the longer ones, which then speak for themselves.
                let uncaught = (1.0 - nanos as f64 / sweep_interval.as_nanos() as f64).max(0.0);
                let claim = nanos as f64 * absence.stands_for.saturating_sub(1) as f64 * uncaught;
                books.credit(&absence, 0, time.saturating_sub(credited_to), claim);
            }
            None if state.away_since != 0 => {
                books.pool(&account.thread, state.is_preempted != 0, nanos)
            }
            None => {}
        }
        if state.has_exited != 0 {
            self.accounts.remove(&state.thread_id);
        }
    }

    /// Takes the states of all threads from a sweep that began at `time`, once all records up to
    /// its end are in. That mends what lost records have left open.
    pub fn reconcile<'a>(
        &mut self,
        states: impl Iterator<Item = &'a ThreadState>,
        time: u64,
        books: &mut impl Books,
    ) {
        let mut seen = HashSet::default();
        for state in states {
            seen.insert(state.thread_id);
            let Some(account) = self.accounts.get_mut(&state.thread_id) else { continue };
            account.catch_up(state, books);
            account.open.take_if(|(it, _)| it.since < time && it.since != state.away_since);
        }
        self.accounts.retain(|id, account| seen.contains(id) || account.heard_at >= time);
        self.nameless.retain(|id, _| seen.contains(id));
    }

    /// Credits the absences that still go on, up to `time`.
    pub fn settle(&mut self, time: u64, books: &mut impl Books) {
        for (absence, credited_to) in self.accounts.values_mut().filter_map(|it| it.open.as_mut()) {
            if time > *credited_to {
                books.credit(absence, 0, time - std::mem::replace(credited_to, time), 0.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jprof_common::record::Outcome;

    use super::*;
    use crate::process::Pid;

    const SWEEPS: Duration = Duration::from_nanos(1000);

    #[derive(Debug, Default, PartialEq)]
    struct Totals {
        credited: u64,
        claimed: f64,
        pooled: u64,
    }

    impl Books for Totals {
        fn credit(&mut self, _: &Absence, _: u64, nanos: u64, claim: f64) {
            self.credited += nanos;
            self.claimed += claim;
        }

        fn pool(&mut self, _: &Thread, _: bool, nanos: u64) {
            self.pooled += nanos;
        }
    }

    fn absence(since: u64, stands_for: u64) -> Absence {
        let stack = WalkedStack {
            thread: Thread { process: Pid(1), id: Pid(2), name: "worker".into() },
            time: since,
            kernel_frames: Vec::new().into(),
            frames: Vec::new().into(),
            outcome: Outcome::Whole,
            has_guessed: false,
        };
        Absence { stack, is_preempted: false, since, stands_for }
    }

    fn away(since: u64, stands_for: u64) -> (Ledger, Totals) {
        let (mut ledger, mut totals) = (Ledger::default(), Totals::default());
        ledger.open(absence(since, stands_for), &mut totals);
        (ledger, totals)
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
    fn an_absence_that_spans_profiles_is_credited_once() {
        let (mut ledger, mut totals) = away(100, 8);
        ledger.settle(2100, &mut totals);
        assert_eq!(totals.credited, 2000);
        ledger.close(&back(100, 3100, 0), SWEEPS, &mut totals);
        ledger.settle(9000, &mut totals);
        assert_eq!(totals, Totals { credited: 3000, claimed: 0.0, pooled: 0 });
    }

    #[test]
    fn a_drawn_absence_claims_for_those_that_no_sweep_catches() {
        let (mut ledger, mut totals) = away(100, 5);
        ledger.close(&back(100, 350, 40), SWEEPS, &mut totals);
        ledger.close(&back(500, 510, 70), SWEEPS, &mut totals);
        assert_eq!(totals, Totals { credited: 250, claimed: 750.0, pooled: 80 });
    }

    #[test]
    fn an_absence_that_ends_before_the_first_walk_is_pooled_once() {
        let (mut ledger, mut totals) = (Ledger::default(), Totals::default());
        ledger.close(&back(100, 250, 0), SWEEPS, &mut totals);
        ledger.reconcile([&back(100, 0, 0).state].into_iter(), 100, &mut totals);
        ledger.open(absence(300, 1), &mut totals);
        ledger.close(&back(300, 320, 0), SWEEPS, &mut totals);
        ledger.open(absence(400, 1), &mut totals);
        assert_eq!(totals, Totals { credited: 20, claimed: 0.0, pooled: 150 });
    }

    #[test]
    fn a_lost_return_leaves_nothing_open() {
        let (mut ledger, mut totals) = away(100, 1);
        ledger.reconcile([&back(0, 0, 30).state].into_iter(), 500, &mut totals);
        ledger.settle(500, &mut totals);
        assert_eq!(totals, Totals { credited: 0, claimed: 0.0, pooled: 30 });
        ledger.reconcile([].into_iter(), 600, &mut totals);
        assert!(ledger.accounts.is_empty());
    }
}
