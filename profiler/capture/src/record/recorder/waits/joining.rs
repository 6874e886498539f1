//! Chooses the open waits to which the kernel may join a thread's next waits, so that those cost no
//! records: the idle ones, and those of a crowd of threads that each wait again and again at one place.

use foldhash::HashMap;
use jprof_common::{record::Outcome, wait::ThreadState};
use jprof_model::{
    Pid,
    libraries::{
        idle::{is_awaiting_work, is_idle_loop},
        origin::{Origin, origin},
    },
};

use super::threads::{ThreadTracker, Wait};
use crate::{
    record::{recorder::round::BatchBuilder, waits::KernelWait},
    unwind::symbolize::NamedStack,
};

/// This many threads in a loop of long waits make a crowd.
const CROWD_THREADS: usize = 200;
/// One thread in this many of a crowd keeps its single waits, which also show who holds a lock.
const WITNESS_SPACING: u32 = 64;

#[derive(Default)]
pub struct Joining {
    /// The threads that have been caught in a wait that may be part of a loop, and whether that has
    /// happened twice in a row.
    looping: HashMap<u32, bool>,
    /// The threads and starts of the waits that the last scan has opened, and whether each is idle.
    opened: Vec<(u32, u64, bool)>,
}

impl Joining {
    pub fn note_open(&mut self, wait: &Wait<'_>, state: &ThreadState, is_idle: bool) {
        let may_loop = !is_idle && state.is_at_idle_place() && is_whole_and_for_nobody(wait);
        if may_loop {
            self.looping.entry(state.thread_id).and_modify(|it| *it = true).or_insert(false);
        } else {
            self.looping.remove(&state.thread_id);
        }
        self.opened.push((state.thread_id, state.away_since, is_idle));
    }

    /// Ends a scan. Returns the threads and starts of its new waits that may be joined to.
    pub fn finish_scan(
        &mut self,
        pid: Pid,
        threads: &ThreadTracker,
        batch: &mut BatchBuilder,
    ) -> Vec<(Pid, u64)> {
        self.looping.retain(|id, _| threads.by_id.contains_key(id));
        let is_crowd = self.looping.values().filter(|it| **it).count() >= CROWD_THREADS;
        if is_crowd {
            batch.notes.insert(format!(
                "process {pid} has hundreds of threads that wait again and again at one place, so the agent joins most of their waits; their time holds, but not their number and lengths, and the holders of their locks are only sampled; record it by hand to keep them all"
            ));
        }
        let is_in_crowd = |id: &u32| {
            is_crowd && self.looping.get(id) == Some(&true) && !id.is_multiple_of(WITNESS_SPACING)
        };
        let joined = self.opened.drain(..).filter(|(id, _, is_idle)| *is_idle || is_in_crowd(id));
        joined.map(|(id, since, _)| (Pid(id), since)).collect()
    }
}

fn is_whole_and_for_nobody(wait: &Wait<'_>) -> bool {
    wait.stack.outcome == Outcome::Whole && wait.stack.context.request.is_none()
}

/// Whether a wait is so surely idle that the kernel may take the next ones at its place for idle too.
/// That asks more than the state `idle` does, which is given later, when native frames have names.
pub fn is_idle(wait: &Wait<'_>, named: NamedStack, batch: &BatchBuilder) -> bool {
    let methods = Vec::from_iter(batch.namer.java_names(named.stack));
    let kernel = wait.blocking.map(KernelWait::of).unwrap_or_default();
    // An application's own loop can have another wait just as deep, which the kernel would take for this one.
    let is_foreign = methods.iter().all(|it| origin(it) != Origin::Application);
    let is_at_socket = matches!(kernel, KernelWait::Event | KernelWait::Input);
    (is_at_socket || kernel == KernelWait::Sleep)
        && wait.lock.is_none()
        && is_whole_and_for_nobody(wait)
        && (methods.is_empty()
            || is_awaiting_work(&methods)
            || (is_foreign && is_idle_loop(&methods, is_at_socket)))
}

#[cfg(test)]
mod tests {
    use jprof_model::frames::Thread;

    use super::*;
    use crate::unwind::symbolize::WalkedStack;

    /// Has two scans catch each of `count` threads in a wait that is not idle. Returns how many each joins.
    fn joined(count: u32) -> [usize; 2] {
        let (mut joining, mut threads) = (Joining::default(), ThreadTracker::default());
        [1, 2].map(|since| {
            for id in 1..=count {
                let stack = WalkedStack {
                    thread: Thread { id: Pid(id), ..Thread::named("poller") },
                    ..WalkedStack::empty()
                };
                threads.see(&stack, 0);
                let mut state = ThreadState { thread_id: id, ..ThreadState::default() };
                state.leave(since, 1);
                state.plan_wait(4096, &Default::default(), || false);
                let wait = Wait {
                    stack,
                    lock: None,
                    flags: 0,
                    blocking: None,
                    facts: Default::default(),
                    blocker: None,
                };
                joining.note_open(&wait, &state, false);
            }
            joining.finish_scan(Pid(1), &threads, &mut BatchBuilder::default()).len()
        })
    }

    #[test]
    fn waits_that_are_not_idle_are_joined_only_in_a_crowd_that_has_come_back_to_them() {
        assert_eq!([199, 640].map(joined), [[0, 0], [0, 630]]);
    }
}
