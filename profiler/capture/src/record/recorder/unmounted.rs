//! Samples the virtual threads that are on no carrier. The kernel knows nothing of their waits, so
//! jprof looks at a few of them many times a second, and each stands for its share of all.

use foldhash::HashMap;
use jprof_common::{
    context::is_compacting,
    lock::Lock,
    record::{Frame, FrameKind},
};
use jprof_model::{
    events::Event,
    frames::{NOT_STARTED, Thread, UNNAMED_VIRTUAL_THREAD},
    samples::TimeRange,
};

use super::{Shared, monotonic_nanos, profiled::Profiled};
use crate::{
    hotspot::{Clue, Objects, State, Unmounted, VirtualThreads, context::Context},
    record::waits::{Blocked, Phase, Stretch},
    unwind::symbolize::{NamedStack, WalkedStack, virtual_thread_name},
};

const THREADS_A_POLL: usize = 32;
/// Polls come as often as this allows, so that they look at some 500 threads a second.
const NANOS_A_THREAD: u64 = 2_000_000;
const MIN_INTERVAL_NANOS: u64 = 20_000_000;
/// All JVMs together get no more than this share of time.
const TIME_SHARE: u64 = 20;
/// JVMs that have made no virtual thread yet are all looked at together, this often.
const UNUSED_INTERVAL_NANOS: u64 = 250_000_000;
/// A monitor does not refer to its owner, which is looked for among so many threads.
const THREADS_A_SEARCH: usize = 1024;

#[derive(Default)]
pub struct UnmountedPolls {
    pub threads: Option<VirtualThreads>,
    /// These two are on the monotonic clock.
    pub next_poll: u64,
    last_poll: Option<u64>,
    /// Whether the threads are to be looked for once more.
    is_in_doubt: bool,
}

impl Profiled {
    /// Contexts cannot be read during a full collection, and no thread changes its state in one.
    pub fn poll_unmounted_unless_compacting(&mut self, shared: &mut Shared) {
        let jvm = &self.code.jvm;
        if jvm.layout.has_recipe != 0
            && self.unmounted.threads.is_some()
            && is_compacting(&jvm.memory, &jvm.layout)
        {
            self.unmounted.next_poll = monotonic_nanos() + MIN_INTERVAL_NANOS / 4;
        } else {
            self.poll_unmounted(shared);
        }
    }

    pub fn poll_unmounted(&mut self, shared: &mut Shared) {
        let (jvm, polls, now) = (&self.code.jvm, &mut self.unmounted, monotonic_nanos());
        if jvm.layout.continuation.virtual_thread == 0 {
            polls.next_poll = u64::MAX;
            return;
        }
        let mut since = polls.last_poll.replace(now).unwrap_or(now);
        if polls.threads.is_none() {
            polls.threads = VirtualThreads::find(jvm);
            polls.is_in_doubt = polls.threads.as_ref().is_some_and(|it| it.lack.is_some());
            since = since.midpoint(now);
        } else if std::mem::take(&mut polls.is_in_doubt) {
            // The JDK may just have been setting its classes up.
            polls.threads = VirtualThreads::find(jvm).or(polls.threads.take());
        }
        let Some(threads) = &polls.threads else {
            polls.next_poll = (now + 1).next_multiple_of(UNUSED_INTERVAL_NANOS);
            return;
        };
        let drawn = threads.draw(&Objects::new(jvm), &self.waits.addresses(), THREADS_A_POLL);
        let mut locks = Vec::new();
        for (object, stands_for) in drawn.iter().copied().filter(|_| since < now) {
            let weight = ((now - since) as f64 * stands_for) as u64;
            locks.extend(self.log_unmounted(object, since..now, weight, shared));
        }
        if shared.events.contains(&Event::LOCK_HOLDER) && !locks.is_empty() {
            let owners = self.owners(&Objects::new(&self.code.jvm), locks);
            self.log_holders(owners, now, shared);
        }
        let interval = (drawn.len() as u64 * NANOS_A_THREAD).max(MIN_INTERVAL_NANOS);
        let end = monotonic_nanos();
        // Each JVM pays for the polls of all, so that many together cost no more than one.
        shared.polls_paid_until = shared.polls_paid_until.max(now) + (end - now) * TIME_SHARE;
        // An even pace could keep step with the program.
        self.unmounted.next_poll =
            (now + fastrand::u64(interval / 2..interval * 3 / 2)).max(shared.polls_paid_until);
    }

    /// Returns the lock that the thread waits for.
    fn log_unmounted(
        &mut self,
        object: u64,
        range: TimeRange,
        weight: u64,
        shared: &mut Shared,
    ) -> Option<Lock> {
        let objects = Objects::new(&self.code.jvm);
        let thread = self.unmounted.threads.as_ref()?.unmounted(&objects, object)?;
        let lock = thread.lock(&objects);
        if lock.is_none() && shared.events.iter().all(|it| !it.has_states()) {
            return None;
        }
        let named = self.name_unmounted(&thread, shared);
        let phase = match thread.state {
            State::Runnable => Phase::Preempted,
            _ => Phase::Blocked(Blocked {
                lock: lock.map(|it| self.name_lock(&it, shared)),
                // It is no recheck of a monitor.
                is_signalled: true,
                ..Blocked::default()
            }),
        };
        let stretch = Stretch { named, range, weight, is_first: true, phase };
        shared.round.builder(&self.labels).waits.stretches.push(stretch);
        lock
    }

    fn name_unmounted(&mut self, unmounted: &Unmounted, shared: &mut Shared) -> NamedStack {
        let (objects, time) = (Objects::new(&self.code.jvm), monotonic_nanos());
        let name = virtual_thread_name(&objects, unmounted.object);
        let thread = Thread {
            process: self.process.pid(),
            ..Thread::named(name.as_deref().unwrap_or(UNNAMED_VIRTUAL_THREAD))
        };
        let Some(continuation) = unmounted.continuation else {
            return shared.round.builder(&self.labels).namer.marker_stack(&thread, NOT_STARTED);
        };
        let heap = objects.memory;
        let mut context = self.contexts.read(&self.code.jvm, |_| Some(unmounted.object));
        let mut walked = shared.walker.walk_unmounted(
            &mut self.code,
            &mut shared.libraries,
            &heap,
            continuation,
        );
        let threads = self.unmounted.threads.as_ref();
        let now =
            threads.and_then(|it| it.unmounted(&Objects::new(&self.code.jvm), unmounted.object));
        // It has been mounted meanwhile, and its frames were changing.
        if now.is_none() {
            walked.frames = [FrameKind::FrozenGap, FrameKind::ContinuationEntry]
                .map(|kind| Frame::new(kind, 0, 0, 0))
                .into();
        }
        // It can also have gone on to another request, and be back.
        if context.request.is_some()
            && self.contexts.read(&self.code.jvm, |_| Some(unmounted.object)) != context
        {
            context = Context { request: None, is_missed: true };
        }
        self.name(&WalkedStack { context, ..WalkedStack::of(thread, time, walked) }, shared)
    }

    /// `searched` keeps one search for all locks of a moment.
    pub(super) fn walk_unmounted_owner(
        &mut self,
        clue: Clue,
        searched: &mut Option<HashMap<Clue, u64>>,
        shared: &mut Shared,
    ) -> Option<NamedStack> {
        let (objects, threads) = (Objects::new(&self.code.jvm), self.unmounted.threads.as_ref()?);
        let search = || {
            let drawn =
                threads.draw(&objects, &self.waits.addresses(), THREADS_A_SEARCH).into_iter();
            let unmounted = drawn.filter_map(|(object, _)| threads.unmounted(&objects, object));
            unmounted
                .flat_map(|it| it.clues(&objects).into_iter().map(move |clue| (clue, it.object)))
                .collect()
        };
        let object = match clue {
            Clue::Object(object) => object,
            Clue::Id(_) | Clue::HasLocked(_) => *searched.get_or_insert_with(search).get(&clue)?,
        };
        let owner = threads.unmounted(&objects, object)?;
        Some(self.name_unmounted(&owner, shared))
    }
}
