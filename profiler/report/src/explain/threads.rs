//! Follows each thread from one idle wait to the next.

use std::{mem, sync::Arc};

use foldhash::HashMap;
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{Pid, SaturatingSum, samples::TimeRange, state::State};

use super::{
    SLACK_NANOS, TrackedRequest, length,
    responses::{Exchange, Meanwhile},
    tasks::{self, MIN_TASK_NANOS},
    work::{Basis, Step, ThreadKey, Work},
};
use crate::filter::Identity;

/// Further threads are not followed, so their samples count only if they have a call or a span.
const MAX_THREADS: usize = 200_000;
/// A thread runs for about this long at most to pass a result on to its client.
const WRITING_NANOS: u64 = 10_000_000;

/// What one thread has done lately. Its steps must come in order of time.
pub(super) struct ThreadLog {
    process: Pid,
    name: Arc<str>,
    /// The name that the thread shares with the others of its pool.
    pool: Arc<str>,
    first_seen: u64,
    last_seen: u64,
    /// The end of its last idle wait, or zero if none has been seen.
    idle_end: u64,
    /// Since this time it has not been idle, worked for a known request, or written a response.
    pub free_since: u64,
    /// The request that it last worked for, and until when.
    pub last_request: Option<(Identity, u64)>,
    pub is_event_loop: bool,
    is_in_task: bool,
    /// Whether it was made during the recording, and has not been seen in Java code yet.
    is_starting: bool,
    pub period: BusyPeriod,
}

/// The time since a thread's last idle wait.
#[derive(Default)]
pub(super) struct BusyPeriod {
    /// It is `None` if the thread was busy when it was first seen.
    start: Option<u64>,
    /// Whether it follows a long idle wait. Short ones are only sampled, so after one of those, the
    /// next may well be missing.
    follows_rest: bool,
    /// Whether that wait was a scheduler's.
    follows_scheduler: bool,
    /// Whether that wait was for a batch of messages.
    follows_poll: bool,
    /// Whether at some point no other thread of the pool was idle, so that tasks could queue up.
    had_full_pool: bool,
    has_steps: bool,
    /// Whether it is the first of a thread that its pool has just made.
    is_first: bool,
    /// Whether the thread has gone from one client's request to another's, so that it is no one task.
    pub has_several_requests: bool,
    /// The work that belongs to no request so far.
    pub work: Work,
}

impl ThreadLog {
    /// Returns the identity that the busy period will have if it turns out to be a task.
    pub fn task_identity(&self) -> Option<Identity> {
        Some(Identity::Work(self.process, self.name.clone(), self.period.start?))
    }

    /// Returns the request that it has worked for since its last idle wait, if any.
    pub fn current_request(&self) -> Option<&(Identity, u64)> {
        self.last_request.as_ref().filter(|(_, end)| *end >= self.idle_end)
    }

    pub fn note_request(&mut self, identity: Identity, end: u64) {
        self.free_since = self.free_since.max(end);
        self.last_request = Some((identity, end));
    }

    /// Takes out the work since `time` that belongs to no request. An event loop gives none, since
    /// that work can have been for anyone.
    pub fn take_work_since(&mut self, time: u64) -> Work {
        if self.is_event_loop {
            return Work::default();
        }
        self.period.work.split_off(time.max(self.free_since))
    }

    /// Tells what the thread did from the read of a request until its response.
    pub fn meanwhile(&self, exchange: &Exchange) -> Meanwhile {
        let is_known = self.first_seen <= exchange.read.saturating_add(SLACK_NANOS)
            && self.last_seen.saturating_add(exchange.slack()) >= exchange.written;
        let busy_since = self.idle_end.max(self.first_seen);
        if !is_known || self.is_event_loop || busy_since > exchange.read.saturating_add(SLACK_NANOS)
        {
            Meanwhile::Unknown
        } else if self.idle_end.abs_diff(exchange.read) <= SLACK_NANOS {
            Meanwhile::Woke
        } else {
            Meanwhile::Busy
        }
    }

    /// Returns how much earlier the thread would have written a response, had it not been kept from a CPU.
    pub fn delay_before_write(&self, written: u64) -> u64 {
        let (mut ready, mut running) = (written, 0);
        for step in self.period.work.steps.iter().rev() {
            let running_since = running + ready.saturating_sub(step.seen.end);
            if running_since > WRITING_NANOS {
                break;
            }
            if matches!(step.state, State::Runnable | State::Throttled) {
                (ready, running) = (ready.min(step.seen.start), running_since);
            }
        }
        written - ready
    }

    /// Whether the thread took a request up as soon as it was free, and has done nothing else that is
    /// known since. The response is then that request's, even if the samples of its waits were left out.
    pub fn has_gone_straight_to(&self, exchange: &Exchange) -> bool {
        let Exchange { arrived, read, written, .. } = *exchange;
        let takes_requests = self.idle_end != 0 || self.is_in_task || self.last_request.is_some();
        // On a busy machine a thread can need long to get to a request that is waiting for it.
        let was_waiting = arrived <= self.free_since && written - read <= read - arrived;
        takes_requests
            && !self.is_event_loop
            && self.free_since <= read.saturating_add(SLACK_NANOS)
            && (was_waiting || self.free_since.saturating_add(SLACK_NANOS) >= read)
    }

    /// Takes out the work with no request that leads up to a response, if the thread began that work
    /// when the server read the request.
    pub fn take_work_for(&mut self, exchange: &Exchange) -> Option<Work> {
        let Exchange { arrived, read, written, .. } = *exchange;
        let is_at_read = |time: u64| time.abs_diff(read) <= SLACK_NANOS;
        // A loop that sleeps and then pushes a message can look like this too, but it never idles.
        let takes_tasks = self.idle_end != 0 || self.is_in_task;
        if !takes_tasks || self.free_since > read.saturating_add(exchange.slack()) {
            return None;
        }
        let work = self.period.work.split_off(read);
        let has_wait_from_read =
            work.steps.iter().any(|step| is_at_read(step.seen.start) && tasks::is_long_wait(step));
        // On a busy machine the thread can wait long for a CPU between its idle wait and the read.
        let earlier = self.period.work.steps.iter().filter(|it| it.seen.start >= self.free_since);
        let delay = earlier.filter(|it| it.state == State::Runnable).map(|it| it.weight);
        let ready = self.free_since.saturating_add(delay.saturating_sum());
        // A thread that was made for the request has to start, and may load classes, before it reads.
        let is_made_for_it = self.period.is_first
            && !self.is_event_loop
            && self.first_seen.saturating_add(exchange.slack()) >= arrived;
        let begins_at_read =
            ready.saturating_add(SLACK_NANOS) >= read || has_wait_from_read || is_made_for_it;
        if begins_at_read && work.weight() >= (written - read) / 2 {
            return Some(work);
        }
        self.period.work.append(work);
        None
    }

    /// Notes an idle wait, or a moment in the loop that looks for work. Returns the busy period
    /// before it, if that may be a slow task. `is_alone` tells whether its pool has no other thread,
    /// and `tick` is the sampling period of CPU time.
    fn end_period(&mut self, idle: &Step, is_alone: bool, tick: u64) -> Option<TrackedRequest> {
        let identity = self.task_identity();
        let is_long = idle.basis == Basis::Measured && length(&idle.range) >= LONG_WAIT_NANOS;
        let next = BusyPeriod {
            start: Some(idle.seen.end),
            // A thread waits for a CPU between its idle wait and its work.
            follows_rest: is_long || (self.period.follows_rest && !self.period.has_steps),
            follows_scheduler: idle.site.is_scheduled,
            follows_poll: idle.site.is_consumer,
            ..BusyPeriod::default()
        };
        let period = mem::replace(&mut self.period, next);
        self.idle_end = self.idle_end.max(idle.seen.end);
        self.free_since = self.free_since.max(idle.seen.end);
        let range = period.start?..idle.seen.start.max(period.start?);
        let weight = period.work.weight();
        let can_have_tasks = period.follows_poll || tasks::can_have_tasks(&self.name);
        if weight < MIN_TASK_NANOS || idle.worker.is_virtual || !can_have_tasks {
            return None;
        }
        let steps = &period.work.steps;
        let is_scheduled = period.follows_scheduler || steps.iter().any(|it| it.site.is_scheduled);
        // Time that no sample covers can hide idle waits. But work that runs in short stretches
        // often misses a tick or two by chance.
        let is_covered = !period.has_several_requests
            && weight.saturating_add(tick.saturating_mul(2)) >= length(&range) / 5 * 4;
        let is_one_job =
            period.follows_rest && !self.is_event_loop && is_covered && tasks::has_one_entry(steps);
        // A thread that is preempted as it ends a task can take the next before an idle one does.
        let may_have_taken_next = period.had_full_pool || tasks::reenters_application(steps);
        let is_one_task =
            is_one_job && !period.follows_poll && (is_scheduled || !may_have_taken_next);
        // A backlog is a rare thing for a lone worker or a consumer, but the rule in a full pool.
        let is_listed_whole = is_one_job
            && (period.follows_poll || is_alone)
            && !steps.iter().any(|it| it.site.is_serving);
        let mut task = TrackedRequest::new(identity?, None);
        task.add_work(period.work);
        if is_covered {
            task.note_seen(range);
        }
        (task.is_whole_task, task.may_be_many) = (is_one_task || is_listed_whole, !is_one_task);
        Some(task)
    }
}

/// The threads of all JVMs.
#[derive(Default)]
pub(super) struct Threads {
    logs: HashMap<ThreadKey, ThreadLog>,
    /// For each pool, the latest range in which it always had an idle thread. A new task goes to
    /// that thread, so meanwhile no task waits in the queue for a busy thread to finish.
    spare: HashMap<(Pid, Arc<str>), TimeRange>,
    /// The number of threads in `logs` for each pool.
    sizes: HashMap<(Pid, Arc<str>), usize>,
    /// When each process was first seen in the current batch.
    batch_starts: HashMap<Pid, u64>,
    /// The sampling period of CPU time, in nanoseconds.
    pub tick: u64,
}

impl Threads {
    pub fn get(&mut self, key: &ThreadKey) -> Option<&mut ThreadLog> {
        self.logs.get_mut(key)
    }

    /// Notes that the thread with this key was seen. Returns whether it is being followed.
    pub fn note_step(&mut self, key: &ThreadKey, step: &Step) -> bool {
        let thread = &step.worker.thread;
        let batch_start = *self.batch_starts.entry(thread.process).or_insert(step.seen.start);
        if !self.logs.contains_key(key) {
            if self.logs.len() >= MAX_THREADS {
                return false;
            }
            // Every thread has a step at the start of a batch, unless its pool has only just made it.
            let is_starting = step.range.start > batch_start.saturating_add(SLACK_NANOS);
            let log = ThreadLog {
                process: thread.process,
                name: thread.name.clone(),
                pool: step.worker.pool.clone(),
                first_seen: step.range.start,
                last_seen: 0,
                idle_end: 0,
                free_since: step.range.start.min(step.seen.start),
                last_request: None,
                is_event_loop: false,
                is_in_task: false,
                is_starting,
                period: BusyPeriod::default(),
            };
            *self.sizes.entry((log.process, log.pool.clone())).or_default() += 1;
            self.logs.insert(key.clone(), log);
        }
        let Some(log) = self.logs.get_mut(key) else { return false };
        log.last_seen = log.last_seen.max(step.seen.end);
        log.is_event_loop |= step.site.is_event_loop;
        log.is_in_task |= step.site.is_in_task;
        // A new thread can be seen in the JVM's own code before it gets to its first task.
        if step.site.has_java && mem::take(&mut log.is_starting) && step.site.is_in_task {
            let start = Some(step.seen.start);
            log.period =
                BusyPeriod { start, follows_rest: true, is_first: true, ..BusyPeriod::default() };
        }
        true
    }

    /// Notes that the thread had no work. Returns what it did before, if that may be a slow task.
    pub fn note_idle(&mut self, key: &ThreadKey, step: &Step) -> Option<TrackedRequest> {
        let log = self.logs.get_mut(key)?;
        // Each event loop and each hand-written loop may have a queue of its own.
        if step.site.is_between_tasks && !log.is_event_loop && step.basis == Basis::Measured {
            let spare = self.spare.entry((log.process, log.pool.clone())).or_default();
            let start = if step.range.start <= spare.end { spare.start } else { step.range.start };
            *spare = start..spare.end.max(step.range.end);
        }
        let is_alone = self.sizes.get(&(log.process, log.pool.clone())) == Some(&1);
        log.end_period(step, is_alone, self.tick)
    }

    /// Notes that the thread was at work. Returns whether its pool had an idle thread meanwhile.
    pub fn note_busy(&mut self, key: &ThreadKey, step: &Step) -> bool {
        let Some(log) = self.logs.get_mut(key) else { return false };
        let spare = self.spare.get(&(log.process, log.pool.clone()));
        let has_spare = spare.is_some_and(|it| it.contains(&step.seen.start));
        log.period.had_full_pool |= !has_spare;
        log.period.has_steps = true;
        has_spare
    }

    /// Forgets the threads that have not been seen since `time`, and older work that can be no task.
    pub fn end_batch(&mut self, time: u64) {
        self.batch_starts.clear();
        self.spare.retain(|_, range| range.end >= time);
        for (_, log) in self.logs.extract_if(|_, log| log.last_seen < time) {
            self.sizes.entry((log.process, log.pool)).and_modify(|size| *size -= 1);
        }
        self.sizes.retain(|_, size| *size != 0);
        for log in self.logs.values_mut().filter(|log| log.period.start.is_none()) {
            let work = &mut log.period.work;
            work.steps.retain(|step| step.range.end >= time);
            work.lock_waits.retain(|wait| wait.range.end >= time);
        }
    }

    /// Forgets all work that has no request, if that has more than `limit` steps. Returns whether it did.
    pub fn limit_work(&mut self, limit: usize) -> bool {
        let is_over = self.logs.values().map(|log| log.period.work.len()).sum::<usize>() > limit;
        if is_over {
            self.logs.values_mut().for_each(|log| log.period = BusyPeriod::default());
        }
        is_over
    }
}
