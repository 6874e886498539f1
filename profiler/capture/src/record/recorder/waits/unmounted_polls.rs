//! Samples the virtual threads that are on no carrier. The kernel knows nothing of their waits, so
//! jprof polls a few of them many times a second, and each stands for its share of them all.

use jprof_common::{context::is_compacting, lock::Lock};
use jprof_model::{Pid, samples::TimeRange};

use super::{holders, threads::ThreadTracker, unmounted};
use crate::{
    hotspot::{Jvm, Objects, State, VirtualThreads},
    record::{
        recorder::{
            clock::monotonic_nanos,
            round::Output,
            stacks::{JvmReader, Unwinder},
        },
        waits::{Blocked, Phase, WaitSegment},
    },
};

const THREADS_PER_POLL: usize = 32;
/// Each thread in a poll delays the next poll by this much, so about 500 are read in a second.
const NANOS_PER_THREAD: u64 = 2_000_000;
const MIN_INTERVAL_NANOS: u64 = 20_000_000;
/// The polls of all JVMs together take at most one part in this many of the time.
const TIME_SHARE: u64 = 20;
/// The JVMs that have made no virtual thread yet are all checked together, at this interval.
const UNUSED_INTERVAL_NANOS: u64 = 250_000_000;

/// Holds the polls of all JVMs to one share of time, so that many JVMs cost no more than one.
#[derive(Default)]
pub struct PollBudget {
    /// No poll is scheduled before this time, on the monotonic clock.
    paid_until: u64,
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
}

impl UnmountedPolls {
    pub fn virtual_threads(&self) -> Option<&VirtualThreads> {
        self.threads.as_ref()
    }

    pub fn next_poll(&self) -> u64 {
        self.next_poll
    }

    /// Returns a note for the user if the unmounted threads cannot be found.
    pub fn note(&self, pid: Pid) -> Option<String> {
        let reason = self.threads.as_ref()?.limitation?;
        Some(format!("unmounted virtual threads of process {pid} are left out: {reason}"))
    }

    /// Puts the next poll off if a full collection is under way, and returns whether it did.
    /// Contexts cannot be read during a full collection, and no thread changes its state in one.
    pub fn postpone_if_compacting(&mut self, jvm: &Jvm) -> bool {
        let postpones = jvm.layout.has_recipe != 0
            && self.threads.is_some()
            && is_compacting(&jvm.memory, &jvm.layout);
        if postpones {
            self.next_poll = monotonic_nanos() + MIN_INTERVAL_NANOS / 4;
        }
        postpones
    }

    /// Logs a random choice of threads as waiting since the last poll, and schedules the next.
    pub fn poll(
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
        let sampled =
            threads.sample(&Objects::new(jvm), &platform_threads.addresses(), THREADS_PER_POLL);
        let mut locks = Vec::new();
        for (object, stands_for) in sampled.iter().copied().filter(|_| since < now) {
            let weight = ((now - since) as f64 * stands_for) as u64;
            locks.extend(log_thread(object, since..now, weight, threads, reader, unwinder, output));
        }
        if output.wants_holders && !locks.is_empty() {
            let owners = holders::read_owners(&Objects::new(reader.jvm()), locks, platform_threads);
            let threads = Some(threads);
            holders::log_owners(owners, now, platform_threads, threads, reader, unwinder, output);
        }
        let interval = (sampled.len() as u64 * NANOS_PER_THREAD).max(MIN_INTERVAL_NANOS);
        let end = monotonic_nanos();
        budget.paid_until = budget.paid_until.max(now) + (end - now) * TIME_SHARE;
        // The interval is random, since polls at an even pace could keep step with the program.
        self.next_poll =
            (now + fastrand::u64(interval / 2..interval * 3 / 2)).max(budget.paid_until);
    }
}

/// Logs a wait for the virtual thread `object` if it is unmounted. Returns the lock that it waits
/// for, if any.
fn log_thread(
    object: u64,
    range: TimeRange,
    weight: u64,
    threads: &VirtualThreads,
    reader: &mut JvmReader,
    unwinder: &mut Unwinder,
    output: &mut Output<'_>,
) -> Option<Lock> {
    let objects = Objects::new(reader.jvm());
    let thread = threads.unmounted(&objects, object)?;
    let lock = thread.lock(&objects);
    if lock.is_none() && output.events.iter().all(|it| !it.has_states()) {
        return None;
    }
    let batch = output.batch();
    let named = unmounted::walk(&thread, threads, reader, unwinder, batch);
    let phase = match thread.state {
        State::Runnable => Phase::Preempted,
        _ => Phase::Blocked(Blocked {
            lock: lock.map(|it| reader.name_lock(&it, batch)),
            // This keeps the segment from being taken for a timed recheck of a monitor.
            is_signalled: true,
            ..Blocked::default()
        }),
    };
    batch.waits.segments.push(WaitSegment { named, range, weight, is_first: true, phase });
    lock
}
