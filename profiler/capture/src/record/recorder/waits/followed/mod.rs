//! Follows the virtual threads that work for slow requests, so that each of their long waits is
//! one sample with its own start and end.
//!
//! `roster` knows which threads exist and whose look is due, `track` turns one thread's looks into
//! waits, and `inspector` reads the requests and stacks that a track asks for.

mod inspector;
mod roster;
#[cfg(test)]
mod tests;
mod track;

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use jprof_common::{context::collection_stage, lock::Lock, record::Frame};
use jprof_model::{Pid, wait_facts::WaitFacts};

use self::{
    inspector::LiveInspector,
    roster::Roster,
    track::{Journal, Sight},
};
use super::unmounted;
use crate::{
    hotspot::{
        Change, Fingerprint, Jvm, Membership, Objects, ThreadIndex, ThreadSet, VirtualThreads,
        context::Context,
    },
    record::{
        recorder::{
            clock::monotonic_nanos,
            round::Output,
            stacks::{JvmReader, Unwinder},
        },
        waits::{PolledWait, WaitSegment},
    },
    target::{
        budget::{CpuBudget, cpu_time},
        process::Remote,
    },
};

/// The threads of all JVMs together are followed with at most one part in this many of a CPU.
const CPU_SHARE: u32 = 4;
/// A burst of requests can use this much CPU time ahead of that share.
const BURST: Duration = Duration::from_millis(500);
const POLL_INTERVAL_NANOS: u64 = 20_000_000;
/// A poll ends after this much CPU time, so that the kernel's records are read meanwhile.
const MAX_POLL_TIME: Duration = Duration::from_millis(20);
/// A poll waits until the budget has this much, so that it does not all go into reading the tables.
const MIN_POLL_TIME: Duration = Duration::from_millis(5);
const EXECUTOR_SEARCH_INTERVAL_NANOS: u64 = 100_000_000;
/// This many looks share their cached pages, and one check that no collection has come between.
const LOOKS_PER_GROUP: usize = 16;
/// At most this many locks wait to have their owners read, since each owner can need a walk.
const MAX_PENDING_LOCKS: usize = 32;

pub fn budget() -> CpuBudget {
    CpuBudget::one_in(CPU_SHARE).with_burst(BURST)
}

pub struct Follower {
    /// It is `None` if this JDK's threads cannot be found by their ids.
    index: Option<ThreadIndex>,
    roster: Roster,
    journal: Journal,
    known_frames: HashSet<Arc<[Frame]>>,
    /// The requests that a server lists, by the ids of their threads.
    served: HashMap<i64, Context>,
    /// The locks that followed threads were seen to wait for, and whose owners are yet to be read.
    locks: Vec<Lock>,
    /// When the next poll is due, on the monotonic clock.
    pub next_poll: u64,
    next_executor_search: u64,
}

/// What all looks of one poll use. It is valid until the next collection.
struct Poll<'a, 'b> {
    threads: &'a VirtualThreads,
    sets: Vec<ThreadSet>,
    stage: u64,
    reader: &'a mut JvmReader,
    unwinder: &'a mut Unwinder,
    output: &'a mut Output<'b>,
}

impl Follower {
    pub fn new(jvm: &Jvm) -> Self {
        let index = ThreadIndex::new(&Objects::new(jvm));
        Self {
            next_poll: if index.is_some() { 0 } else { u64::MAX },
            index,
            roster: Roster::default(),
            journal: Journal::default(),
            known_frames: HashSet::default(),
            served: HashMap::default(),
            locks: Vec::new(),
            next_executor_search: 0,
        }
    }

    /// Returns a note for the user if slow requests may have been missed in this round.
    pub fn note(&self, pid: Pid) -> Option<String> {
        let reason = match self.index {
            None => "jprof cannot follow them in this JDK; report this, with its version",
            Some(_) if self.roster.has_fallen_behind => {
                "jprof could not keep up with them, on the quarter of a CPU that it may use for that"
            }
            Some(_) => return None,
        };
        Some(format!(
            "slow requests on the virtual threads of process {pid} can be missing or too short: {reason}"
        ))
    }

    pub fn begin_round(&mut self) {
        self.roster.has_fallen_behind = false;
    }

    /// Returns the locks that followed threads have been seen to wait for since the last call.
    pub fn take_locks(&mut self) -> Vec<Lock> {
        std::mem::take(&mut self.locks)
    }

    /// Takes the requests that a server lists, for the threads that do not know their own.
    pub fn take_served(&mut self, served: HashMap<i64, Context>) {
        for id in served.keys() {
            if self.roster.by_id.get(id).is_none_or(|it| it.track.is_idle()) {
                self.hurry(*id);
            }
        }
        self.served = served;
    }

    /// Takes a thread that a random sample has found in a request.
    pub fn hurry(&mut self, id: i64) {
        if self.index.is_some() {
            self.roster.hurry(id, monotonic_nanos());
        }
    }

    /// Takes the looks that are due, as far as the budget allows, and logs the waits that have
    /// ended.
    pub fn poll(
        &mut self,
        threads: &VirtualThreads,
        budget: &mut CpuBudget,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        // The interval is random, since polls at an even pace could keep step with the program.
        self.next_poll = monotonic_nanos()
            + fastrand::u64(POLL_INTERVAL_NANOS * 3 / 4..POLL_INTERVAL_NANOS * 5 / 4);
        let allowed = budget.available().min(MAX_POLL_TIME);
        budget.spend(|| {
            let Some(next_id) = self.index.as_ref().and_then(|it| it.next_id(&reader.jvm().memory))
            else {
                return;
            };
            self.roster.note_next_id(next_id, monotonic_nanos());
            if allowed >= MIN_POLL_TIME && !self.roster.is_at_rest() {
                self.look_at_due(cpu_time() + allowed, threads, reader, unwinder, output);
                self.log_waits(reader, output);
            }
        });
    }

    /// Takes looks until this thread's CPU time reaches `deadline`, or a collection begins.
    fn look_at_due(
        &mut self,
        deadline: Duration,
        threads: &VirtualThreads,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        let Some((sets, stage)) = self.update_roster(threads, reader.jvm()) else { return };
        let code_pages = reader.jvm().memory.cached();
        let mut poll = Poll { threads, sets, stage, reader, unwinder, output };
        for group in self.roster.due(monotonic_nanos()).chunks(LOOKS_PER_GROUP) {
            if !self.look_at(group, &code_pages, &mut poll) || cpu_time() >= deadline {
                return;
            }
        }
        let objects = Objects::new(poll.reader.jvm());
        while cpu_time() < deadline
            && self.roster.add_older(&objects, &poll.sets, monotonic_nanos())
        {}
    }

    /// Brings the roster up to date with the JDK's tables. Returns those, and the stage of
    /// collection in which they were read, or `None` if a collection has got in the way.
    fn update_roster(
        &mut self,
        threads: &VirtualThreads,
        jvm: &Jvm,
    ) -> Option<(Vec<ThreadSet>, u64)> {
        let index = self.index.as_mut()?;
        let (objects, now) = (Objects::new(jvm), monotonic_nanos());
        let stage = collection_stage(&objects.memory, &jvm.layout);
        // The lowest byte says whether a collection's pause is under way.
        if stage as u8 != 0 {
            return None;
        }
        let is_intact = || collection_stage(&jvm.memory, &jvm.layout) == stage;
        let is_first = self.next_executor_search == 0;
        if is_first || (self.roster.has_births() && now >= self.next_executor_search) {
            let mut updated = index.clone();
            updated.update_executors(&objects, threads);
            *index = Some(updated).filter(|_| is_intact())?;
            self.next_executor_search = now + EXECUTOR_SEARCH_INTERVAL_NANOS;
        }
        let sets = index.sets(&objects, threads);
        self.roster.add_newborn(&objects, &sets, now);
        let first_nodes = self.roster.read_first_nodes(&objects, &sets, now);
        is_intact().then(|| {
            self.roster.end_threads(first_nodes, stage, now, &mut self.journal);
            (sets, stage)
        })
    }

    /// Looks at a group of threads. Returns false if a collection has begun. `code_pages` is a cache
    /// of the JVM's memory, of which no page was read before this poll.
    fn look_at(&mut self, ids: &[i64], code_pages: &Remote, poll: &mut Poll<'_, '_>) -> bool {
        let jvm = poll.reader.jvm();
        let (objects, now) = (Objects::new(jvm), monotonic_nanos());
        let mut looks = Vec::new();
        for id in ids {
            let Some(tracked) = self.roster.by_id.get_mut(id) else { continue };
            let membership = tracked.find(*id, &objects, &poll.sets);
            let seen = || {
                let Membership::Member { object, .. } = membership else { return None };
                let thread = poll.threads.unmounted(&objects, object)?;
                let fingerprint = Fingerprint::of(&objects, &thread)?;
                Some((Sight { fingerprint, lock: thread.lock(&objects) }, thread))
            };
            looks.push((*id, membership, seen()));
        }
        if collection_stage(&jvm.memory, &jvm.layout) != poll.stage {
            return false;
        }
        let group_pages = objects.memory;
        for (id, membership, seen) in looks {
            if membership == Membership::Absent {
                self.roster.end(id, now, &mut self.journal);
            }
            let Some(tracked) = self.roster.by_id.get_mut(&id) else { continue };
            let Some((sight, thread)) = seen else {
                tracked.track.look_without_sight(now, &mut self.journal);
                continue;
            };
            // Cached pages can be older than a wait that has begun since the last look.
            let is_settled = tracked.track.change_to(&sight.fingerprint) != Change::HasRun;
            poll.reader.code.shared_reads = is_settled.then(|| code_pages.clone());
            let mut inspector = LiveInspector {
                thread: &thread,
                fingerprint: sight.fingerprint,
                stage: poll.stage,
                heap: if is_settled {
                    group_pages.clone()
                } else {
                    poll.reader.jvm().memory.cached()
                },
                served: self.served.get(&id),
                threads: poll.threads,
                known_frames: &mut self.known_frames,
                reader: poll.reader,
                unwinder: poll.unwinder,
                batch: poll.output.batch(),
            };
            tracked.track.look(now, sight, &mut inspector, &mut self.journal);
            poll.reader.code.shared_reads = None;
            let is_wanted = tracked.track.is_in_wait() && self.locks.len() < MAX_PENDING_LOCKS;
            self.locks.extend(sight.lock.filter(|it| is_wanted && !self.locks.contains(it)));
        }
        true
    }

    /// Logs the waits that still go on, up to `time`.
    pub fn flush(
        &mut self,
        time: u64,
        threads: &VirtualThreads,
        reader: &mut JvmReader,
        output: &mut Output<'_>,
    ) {
        self.update_roster(threads, reader.jvm());
        for tracked in self.roster.by_id.values_mut() {
            tracked.track.flush(time, &mut self.journal);
        }
        self.journal.logged_to = time;
        self.log_waits(reader, output);
        self.known_frames.clear();
    }

    fn log_waits(&mut self, reader: &mut JvmReader, output: &mut Output<'_>) {
        for (id, wait) in self.journal.waits.drain(..) {
            let batch = output.batch();
            let named = inspector::name(&wait, reader, batch);
            let client_span = wait.context.client_span;
            let waits = (wait.count > 1).then_some(wait.count);
            let mut facts =
                WaitFacts { client_span, waits, ..WaitFacts::default() }.with_error(wait.error);
            reader.name_pool(named.stack, wait.stack.blocker, batch, &mut facts);
            let segment = WaitSegment {
                named,
                weight: wait.range.end - wait.range.start,
                range: wait.range,
                is_first: wait.is_first,
                phase: unmounted::phase(wait.stack.is_runnable, wait.lock, reader, batch),
                facts: batch.waits.add_facts(facts),
            };
            let thread = (reader.pid(), id);
            batch.waits.polled.push(PolledWait { thread, segment, is_followed: true });
        }
    }
}
