//! The samples of a request or a task, with names in place of a batch's indices.

use std::{
    borrow::BorrowMut,
    hash::Hash,
    sync::{Arc, LazyLock},
};

use foldhash::HashMap;
use jprof_common::wait::SLOW_WORK_NANOS;
use jprof_model::{
    Pid, SaturatingSum, frames::Thread, request::SpanId, samples::TimeRange, state::State,
    wait_facts::WaitFacts,
};

use super::{
    Actor, length,
    site::{Site, WaitKind},
};

/// Past this many steps, a sample only adds its weight to a step in the same state.
const MAX_STEPS: usize = 20_000;
/// Past [`MAX_STEPS`], this many more steps take the weights of all further samples.
const MAX_SUMMED_STEPS: usize = 64;
const MAX_LOCK_WAITS: usize = 20_000;
/// The steps of other threads can come between two parts of one wait. The earlier part is looked
/// for among this many of the latest steps.
const MAX_STEPS_BETWEEN_PARTS: usize = 16;
/// Each batch converts the kernel's times anew, so the parts of a wait need not touch exactly.
const CLOCK_JITTER_NANOS: u64 = 1_000_000;

/// Tells the threads of all JVMs apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ThreadKey {
    Id(Pid, Pid),
    /// A virtual thread keeps only its name when it moves to another platform thread.
    Name(Pid, Arc<str>),
}

/// The thread of a step.
#[derive(Debug)]
pub(super) struct Worker {
    pub thread: Thread,
    pub key: ThreadKey,
    /// The name that the thread shares with the others of its pool.
    pub pool: Arc<str>,
    pub is_virtual: bool,
    /// Whether it is a virtual thread with no name. All those of a JVM share one key.
    pub is_anonymous: bool,
}

/// How a step's time is known. The surest way comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    /// The kernel has timed the wait.
    Measured,
    /// An unmounted virtual thread was found in this wait at each of a series of looks.
    Followed,
    /// An unmounted virtual thread was found waiting at the end of the range.
    Polled,
    /// The step is a tick or a short wait, and stands for others around it that were not recorded.
    Estimated,
}

impl Basis {
    pub fn is_unmounted(self) -> bool {
        matches!(self, Self::Followed | Self::Polled)
    }
}

/// One sample of a thread's time, or the joined parts of one wait.
#[derive(Clone, Debug)]
pub(super) struct Step {
    /// The time that it stands for.
    pub range: TimeRange,
    /// The part of that time in which the thread was certainly seen. It is empty for an instant.
    pub seen: TimeRange,
    /// How far either end of an unmounted thread's wait can be off, in nanoseconds.
    pub error: u64,
    pub weight: u64,
    /// How many samples it is. It is zero for the later parts of a wait.
    pub count: u32,
    pub state: State,
    pub basis: Basis,
    /// Whether the sample itself had a call or a span.
    pub has_identity: bool,
    /// The span that was current. It is known only while the agent sends traces.
    pub span: SpanId,
    pub worker: Arc<Worker>,
    pub site: Arc<Site>,
    pub facts: Option<Arc<WaitFacts>>,
}

impl Step {
    pub fn facts(&self) -> &WaitFacts {
        static NONE: LazyLock<WaitFacts> = LazyLock::new(WaitFacts::default);
        self.facts.as_deref().unwrap_or(&NONE)
    }

    /// Whether the thread may be waiting for another thread of its request.
    pub fn may_await_thread(&self) -> bool {
        self.state == State::Waiting
            && self.site.wait != WaitKind::Time
            && self.site.awaited_pool.is_none()
    }

    /// Whether the thread has waited for `thread`, which then woke it.
    pub fn has_awaited(&self, thread: &Thread) -> bool {
        self.may_await_thread() && self.facts().waker_id == Some(thread.id)
    }

    /// Whether it is one wait of which both ends were seen, and no random sample.
    pub fn is_timed(&self) -> bool {
        matches!(self.basis, Basis::Measured | Basis::Followed)
    }

    pub fn awaits_result(&self) -> bool {
        self.state == State::Waiting && self.site.wait == WaitKind::Result
    }

    /// Whether `next` is a later part of the same wait.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        let is_part =
            next.basis == Basis::Polled || (next.basis != Basis::Estimated && next.count == 0);
        is_part
            && (self.basis, self.state, self.site.path) == (next.basis, next.state, next.site.path)
            && self.range.end.abs_diff(next.range.start) <= CLOCK_JITTER_NANOS
            && self.worker.key == next.worker.key
    }

    pub fn extend(&mut self, next: &Self) {
        self.range = self.range.start.min(next.range.start)..self.range.end.max(next.range.end);
        self.seen = self.seen.start.min(next.seen.start)..self.seen.end.max(next.seen.end);
        self.error = self.error.max(next.error);
        self.span = self.span.max(next.span);
        self.weight = self.weight.saturating_add(next.weight);
        self.count = self.count.saturating_add(next.count);
        // Only the last part of a wait knows who has ended it.
        self.facts = next.facts.clone().or(self.facts.take());
    }
}

/// Until a request is slow, an always-on recording samples its short waits as seldom as those of the
/// quick requests before it. So one that comes soon after the request's `start`, and weighs more than
/// all others, stands mostly for those requests.
pub(super) fn limit_early_estimate(steps: &mut [Step], start: u64) {
    let is_short_wait = |it: &&mut Step| it.basis == Basis::Estimated && !it.seen.is_empty();
    let mut waits = Vec::from_iter(steps.iter_mut().filter(is_short_wait));
    waits.sort_unstable_by_key(|it| it.weight);
    let is_early = |it: &&mut Step| it.seen.start < start.saturating_add(2 * SLOW_WORK_NANOS);
    let Some(heaviest) = waits.pop().filter(is_early) else { return };
    let most =
        waits.last().map_or(0, |it| it.weight).max(SLOW_WORK_NANOS).max(length(&heaviest.seen));
    if heaviest.weight > most {
        let (seen, margin) = (&heaviest.seen, (most - length(&heaviest.seen)) / 2);
        heaviest.range = seen.start.saturating_sub(margin)..seen.end.saturating_add(margin);
        heaviest.weight = most;
    }
}

/// Puts steps in order of their starts, and joins the parts of each wait that have the same `key`.
pub(super) fn joined<'a, T: BorrowMut<Step> + Clone + 'a, K: Eq + Hash>(
    parts: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> Vec<T> {
    let mut parts = Vec::from_iter(parts.into_iter().map(|it| (it, it.borrow())));
    parts.sort_by_key(|(_, step)| step.range.start);
    let mut whole = Vec::<T>::with_capacity(parts.len());
    let mut latest = HashMap::<_, usize>::default();
    for (part, step) in parts {
        let key = (&step.worker.key, key(part));
        let earlier = latest.get(&key).map(|index| whole[*index].borrow_mut());
        match earlier.filter(|it| it.is_continued_by(step)) {
            Some(earlier) => earlier.extend(step),
            None => {
                latest.insert(key, whole.len());
                whole.push(part.clone());
            }
        }
    }
    whole
}

/// A part of a wait for a lock, during which the lock had one holder.
#[derive(Clone, Debug)]
pub(super) struct LockWait {
    pub range: TimeRange,
    pub nanos: u64,
    pub waiter: ThreadKey,
    pub class: Arc<str>,
    /// It is `None` if holders were not recorded.
    pub holder: Option<Actor>,
    pub holding_thread: Option<ThreadKey>,
}

/// A bounded number of steps, with the waits for locks that lie among them.
#[derive(Clone, Default)]
pub(super) struct Work {
    pub steps: Vec<Step>,
    pub lock_waits: Vec<LockWait>,
}

impl Work {
    pub fn add_step(&mut self, mut step: Step) {
        let mut latest = self.steps.iter_mut().rev().take(MAX_STEPS_BETWEEN_PARTS);
        if let Some(earlier) = latest.find(|it| it.is_continued_by(&step)) {
            return earlier.extend(&step);
        }
        if self.steps.len() >= MAX_STEPS {
            let summed = &mut self.steps[MAX_STEPS..];
            let is_alike =
                |it: &&mut Step| it.state == step.state && it.worker.key == step.worker.key;
            if let Some(earlier) = summed.iter_mut().find(is_alike) {
                return earlier.extend(&step);
            } else if summed.len() >= MAX_SUMMED_STEPS {
                return;
            }
            step.basis = Basis::Estimated;
        }
        // Most requests have one or two steps, and very many of them are kept at a time.
        if self.steps.is_empty() {
            self.steps.reserve_exact(1);
        }
        self.steps.push(step);
    }

    /// Returns the steps in order of their starts, with the parts of each wait joined. Those parts
    /// can have come under different identities, since each batch reads the thread's request anew.
    pub fn steps_in_order(&self) -> Vec<Step> {
        joined(&self.steps, |_| ())
    }

    /// Returns when a wait began. Random polls can have found an unmounted thread in it before it
    /// was followed.
    pub fn start_of(&self, wait: &Step) -> u64 {
        let polls = self
            .steps
            .iter()
            .rev()
            .filter(|it| it.basis == Basis::Polled && it.site.path == wait.site.path);
        polls.fold(wait.range.start, |start, poll| {
            if poll.range.end.abs_diff(start) <= CLOCK_JITTER_NANOS {
                poll.range.start
            } else {
                start
            }
        })
    }

    /// Whether the thread of `other` has ended one of these waits, which took most of its time.
    pub fn has_awaited(&self, other: &Self) -> bool {
        let Some(first) = other.steps.first() else { return false };
        let waits = self.steps.iter().filter(|it| it.has_awaited(&first.worker.thread));
        waits.map(|it| it.weight).saturating_sum() > other.weight() / 2
    }

    pub fn add_lock_wait(&mut self, wait: LockWait) {
        if self.lock_waits.len() < MAX_LOCK_WAITS {
            self.lock_waits.push(wait);
        }
    }

    pub fn append(&mut self, other: Self) {
        other.steps.into_iter().for_each(|step| self.add_step(step));
        other.lock_waits.into_iter().for_each(|wait| self.add_lock_wait(wait));
    }

    /// Takes out all that lies mostly after `time`. The work must be in order of time, as that of
    /// one thread is.
    pub fn split_off(&mut self, time: u64) -> Self {
        let is_before = |range: &TimeRange| range.start.midpoint(range.end) < time;
        let steps = self.steps.partition_point(|it| is_before(&it.seen));
        let lock_waits = self.lock_waits.partition_point(|it| is_before(&it.range));
        Self {
            steps: self.steps.split_off(steps),
            lock_waits: self.lock_waits.split_off(lock_waits),
        }
    }

    /// Returns the nanoseconds that the steps stand for.
    pub fn weight(&self) -> u64 {
        self.steps.iter().map(|step| step.weight).saturating_sum()
    }

    pub fn len(&self) -> usize {
        self.steps.len() + self.lock_waits.len()
    }

    /// Returns how much of `range` the threads spent waiting for other threads.
    pub fn awaiting_within(&self, range: &TimeRange) -> u64 {
        let waits = self.steps.iter().filter(|step| step.may_await_thread());
        let parts = waits.map(|step| super::overlap(&step.range, range));
        parts.saturating_sum().min(length(range))
    }

    pub fn is_abridged(&self) -> bool {
        self.steps.len() > MAX_STEPS
    }
}
