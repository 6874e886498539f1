//! Samples the virtual threads that are on no carrier. The kernel knows nothing of their waits, so
//! jprof polls a few of them many times a second, and each stands for its share of them all. The
//! threads that work for slow requests are also [followed](super::followed) one by one.

use std::time::Duration;

use foldhash::HashMap;
use jprof_common::{context::is_compacting, lock::Lock};
use jprof_model::{Pid, samples::TimeRange};

use super::{
    followed::{self, Follower},
    holders,
    threads::ThreadTracker,
    unmounted,
};
use crate::{
    hotspot::{Jvm, Objects, State, VirtualThreads, context::Context},
    record::{
        recorder::{
            clock::monotonic_nanos,
            round::Output,
            stacks::{JvmReader, Unwinder},
        },
        waits::{PolledWait, WaitSegment},
    },
    target::budget::{CpuBudget, cpu_time},
};

const THREADS_PER_POLL: usize = 32;
/// Each thread in a poll delays the next poll by this much, so about 500 are read in a second.
const NANOS_PER_THREAD: u64 = 2_000_000;
const MIN_INTERVAL_NANOS: u64 = 20_000_000;
/// The polls of all JVMs together take at most one part in this many of a CPU.
const TIME_SHARE: u32 = 20;
/// The JVMs that have made no virtual thread yet are all checked together, at this interval. It is
/// a multiple of that of the polls for requests in flight, so that jprof wakes up once for both.
const UNUSED_INTERVAL_NANOS: u64 = 200_000_000;

/// Holds the polls of all JVMs to one share of time, so that many JVMs cost no more than one.
pub struct PollBudget {
    sampling: CpuBudget,
    following: CpuBudget,
}

impl Default for PollBudget {
    fn default() -> Self {
        let sampling = CpuBudget::one_in(TIME_SHARE).with_burst(Duration::ZERO);
        Self { sampling, following: followed::budget() }
    }
}

#[derive(Default)]
pub struct UnmountedPolls {
    /// `None` until the JVM has made a virtual thread.
    threads: Option<VirtualThreads>,
    /// When the next poll is due, on the monotonic clock.
    next_poll: u64,
    last_poll: Option<u64>,
    /// Whether the first search for the threads was incomplete, and is to be repeated once.
    needs_retry: bool,
    /// `None` until the JVM has virtual threads, and requests that jprof can read.
    follower: Option<Follower>,
    /// Whether a server has listed a request on a virtual thread.
    has_served: bool,
}

impl UnmountedPolls {
    pub fn virtual_threads(&self) -> Option<&VirtualThreads> {
        self.threads.as_ref()
    }

    /// Returns when the next random sample or the next poll of the followed threads is due.
    pub fn next_poll(&self) -> u64 {
        self.next_poll.min(self.follower.as_ref().map_or(u64::MAX, |it| it.next_poll))
    }

    /// Returns notes for the user on the unmounted threads that cannot be found or followed.
    pub fn notes(&self, pid: Pid) -> impl Iterator<Item = String> {
        let reason = self.threads.as_ref().and_then(|it| it.limitation);
        let left_out = reason
            .map(|it| format!("unmounted virtual threads of process {pid} are left out: {it}"));
        left_out.into_iter().chain(self.follower.as_ref().and_then(|it| it.note(pid)))
    }

    /// Takes the requests that a server lists as being on virtual threads, by the threads' ids.
    pub fn take_served(&mut self, served: HashMap<i64, Context>) {
        self.has_served |= !served.is_empty();
        if let Some(follower) = &mut self.follower {
            follower.take_served(served);
        }
    }

    pub fn begin_round(&mut self) {
        self.follower.iter_mut().for_each(Follower::begin_round);
    }

    /// Runs the polls that are due.
    pub fn poll_if_due(
        &mut self,
        platform_threads: &ThreadTracker,
        budget: &mut PollBudget,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        let now = monotonic_nanos();
        if self.next_poll <= now && !self.postpone_if_compacting(reader.jvm()) {
            self.sample(platform_threads, budget, reader, unwinder, output);
        }
        if let Some((follower, threads)) = self.follower.as_mut().zip(self.threads.as_ref())
            && follower.next_poll <= now
        {
            follower.poll(threads, &mut budget.following, reader, unwinder, output);
        }
    }

    /// Logs all waits up to now.
    pub fn flush(
        &mut self,
        platform_threads: &ThreadTracker,
        budget: &mut PollBudget,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        self.sample(platform_threads, budget, reader, unwinder, output);
        if let Self {
            follower: Some(follower),
            threads: Some(threads),
            last_poll: Some(time),
            ..
        } = self
        {
            follower.flush(*time, threads, reader, output);
        }
    }

    /// Puts the next poll off if a full collection is under way, and returns whether it did.
    /// Contexts cannot be read during a full collection, and no thread changes its state in one.
    fn postpone_if_compacting(&mut self, jvm: &Jvm) -> bool {
        let postpones = jvm.layout.has_recipe != 0
            && self.threads.is_some()
            && is_compacting(&jvm.memory, &jvm.layout);
        if postpones {
            self.next_poll = monotonic_nanos() + MIN_INTERVAL_NANOS / 4;
        }
        postpones
    }

    /// Logs a random choice of threads as waiting since the last poll, and schedules the next.
    fn sample(
        &mut self,
        platform_threads: &ThreadTracker,
        budget: &mut PollBudget,
        reader: &mut JvmReader,
        unwinder: &mut Unwinder,
        output: &mut Output<'_>,
    ) {
        let jvm = reader.jvm();
        let now = monotonic_nanos();
        if jvm.layout.continuation.virtual_thread == 0 {
            self.next_poll = u64::MAX;
            return;
        }
        let mut since = self.last_poll.replace(now).unwrap_or(now);
        if self.threads.is_none() {
            self.threads = VirtualThreads::find(jvm);
            self.needs_retry = self.threads.as_ref().is_some_and(|it| it.limitation.is_some());
            // The first virtual thread was made at some time between the two polls.
            since = since.midpoint(now);
        } else if std::mem::take(&mut self.needs_retry) {
            // The JDK may just have been initialising its classes at the first search.
            self.threads = VirtualThreads::find(jvm).or(self.threads.take());
        }
        let Some(threads) = &self.threads else {
            self.next_poll = (now + 1).next_multiple_of(UNUSED_INTERVAL_NANOS);
            return;
        };
        let has_requests = jvm.layout.has_recipe != 0 || self.has_served;
        if self.follower.is_none() && has_requests && output.events.iter().any(|it| it.has_states())
        {
            self.follower = Some(Follower::new(jvm));
        }
        // Setting up is done once, so it does not count against the budget. By wall-clock time, a
        // poll that was preempted would put the next one off for twenty times as long.
        let began = cpu_time();
        let sampled =
            threads.sample(&Objects::new(jvm), &platform_threads.addresses(), THREADS_PER_POLL);
        let mut locks = self.follower.as_mut().map_or_else(Vec::new, Follower::take_locks);
        for (object, stands_for) in sampled.iter().copied().filter(|_| since < now) {
            let weight = ((now - since) as f64 * stands_for) as u64;
            let logged = log_thread(object, since..now, weight, threads, reader, unwinder, output);
            let Some(Sampled { id, lock, has_request }) = logged else { continue };
            locks.extend(lock);
            if let Some(follower) = self.follower.as_mut().filter(|_| has_request) {
                follower.hurry(id);
            }
        }
        if output.wants_holders && !locks.is_empty() {
            let owners = holders::read_owners(&Objects::new(reader.jvm()), locks, platform_threads);
            let threads = Some(threads);
            holders::log_owners(owners, now, platform_threads, threads, reader, unwinder, output);
        }
        let interval = (sampled.len() as u64 * NANOS_PER_THREAD).max(MIN_INTERVAL_NANOS);
        budget.sampling.charge(cpu_time() - began);
        // The interval is random, since polls at an even pace could keep step with the program.
        let pause = fastrand::u64(interval / 2..interval * 3 / 2);
        self.next_poll = now + pause.max(budget.sampling.delay().as_nanos() as u64);
    }
}

/// A thread that a random sample has found unmounted.
struct Sampled {
    id: i64,
    lock: Option<Lock>,
    has_request: bool,
}

/// Logs a wait for the virtual thread `object` if it is unmounted.
fn log_thread(
    object: u64,
    range: TimeRange,
    weight: u64,
    threads: &VirtualThreads,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
    output: &mut Output<'_>,
) -> Option<Sampled> {
    let objects = Objects::new(reader.jvm());
    let thread = threads.unmounted(&objects, object)?;
    let lock = thread.lock(&objects);
    if lock.is_none() && output.events.iter().all(|it| !it.has_states()) {
        return None;
    }
    let batch = output.batch();
    let named = unmounted::walk(&thread, threads, reader, unwinder, batch);
    let phase = unmounted::phase(thread.state == State::Runnable, lock, reader, batch);
    let segment = WaitSegment { named, range, weight, is_first: true, phase, facts: None };
    batch.waits.polled.push(PolledWait {
        thread: (reader.pid(), thread.id),
        segment,
        is_followed: false,
    });
    Some(Sampled { id: thread.id, lock, has_request: named.request.is_some() })
}
