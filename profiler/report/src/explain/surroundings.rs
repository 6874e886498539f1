//! Remembers what all threads have done lately, since a request's culprits are among the others.

use std::{
    borrow::{Borrow, BorrowMut},
    hash::Hash,
    sync::Arc,
};

use foldhash::HashMap;
use jprof_model::{
    Pid, SaturatingSum,
    frames::Thread,
    samples::{Sample, TimeRange},
    state::State,
    wait_facts::SAME_JVM,
};

use super::{
    Actor, length,
    log::{Log, Timed},
    overlap,
    reader::BatchReader,
    work::{self, Basis, LockWait, Step, ThreadKey},
};
use crate::filter::Identity;

/// A request is explained some 40 seconds after its end, and what is older than this is forgotten.
const KEEP_NANOS: u64 = 120_000_000_000;
/// Past this many entries in all logs together, less time is kept.
const MAX_ENTRIES: usize = 1_500_000;
/// Old entries are removed once this many have been added since the last time.
const SWEEP_ENTRIES: usize = 200_000;

/// One step of any thread.
#[derive(Clone)]
pub(super) struct Sighting {
    pub step: Step,
    /// What the sample says of its request.
    pub requester: Option<Arc<Actor>>,
    pub is_idle: bool,
}

impl Sighting {
    pub fn request(&self) -> Option<&Identity> {
        self.requester.as_ref()?.request.as_ref()
    }

    /// Returns its request, or its thread if it has none.
    pub fn topic(&self) -> Topic {
        let thread = || Topic::Thread(self.step.worker.key.clone());
        self.request().cloned().map_or_else(thread, Topic::Request)
    }

    pub fn actor(&self) -> Actor {
        Actor {
            method: self.step.site.has_java.then(|| self.step.site.place.method.clone()),
            thread: Some(self.step.worker.thread.name.clone()),
            ..self.requester.as_deref().cloned().unwrap_or_default()
        }
    }
}

impl Borrow<Step> for Sighting {
    fn borrow(&self) -> &Step {
        &self.step
    }
}

impl BorrowMut<Step> for Sighting {
    fn borrow_mut(&mut self) -> &mut Step {
        &mut self.step
    }
}

/// Another server's reply. Its range runs from the sending of the call to the read of the reply.
#[derive(Clone, Debug)]
pub(super) struct SeenReply {
    pub range: TimeRange,
    pub arrived: u64,
    pub peer: Arc<str>,
    pub local_port: u16,
    pub count: u32,
    pub reader: Thread,
    pub request: Option<Identity>,
}

/// A slow response whose request is known. Its range runs from the arrival to the write.
pub(super) struct ServedCall {
    pub range: TimeRange,
    pub client_port: u16,
    pub actor: Actor,
}

/// Which sightings to look at.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    /// All steps of one thread, also the idle ones.
    Thread(ThreadKey),
    Request(Identity),
    /// All steps of a JVM that are known not to be idle.
    Working(Pid),
    Running(Pid),
    /// A JVM's waits for a CPU that another process of this name had.
    Rival(Pid, Arc<str>),
    /// The waits for work of the threads in a JVM's pool of this name.
    Spare(Pid, Arc<str>),
    /// The weight of each of these is in bytes.
    Allocations(Pid),
}

#[derive(Default)]
pub(super) struct Surroundings {
    sightings: HashMap<Topic, Log<Arc<Sighting>>>,
    lock_waits: HashMap<ThreadKey, Log<LockWait>>,
    replies: HashMap<Pid, Log<SeenReply>>,
    calls: Log<ServedCall>,
    added: usize,
    /// The time from the earliest start of a batch that is still remembered to the latest end.
    covered: Option<TimeRange>,
    /// What began before this time is forgotten.
    forgotten_until: u64,
}

impl Surroundings {
    pub fn add(&mut self, reader: &mut BatchReader<'_>) {
        let batch = reader.batch;
        let mut samples = Vec::from_iter(&batch.samples);
        samples.sort_by_key(|sample| sample.time);
        for sample in samples {
            self.add_sample(sample, reader);
        }
        for reply in &batch.replies {
            let thread = &batch.table.threads[reply.thread as usize];
            let request = batch.table.request(reply.request);
            self.replies.entry(thread.process).or_default().add(SeenReply {
                range: reply.sent..reply.read,
                arrived: reply.arrived,
                peer: reply.peer.to_string().into(),
                local_port: reply.local_port,
                count: reply.count,
                reader: thread.clone(),
                request: request.and_then(|it| Identity::of(thread.process, it)),
            });
        }
        for response in batch.responses.iter().filter(|it| it.client_port != 0) {
            let process = batch.table.threads[response.thread as usize].process;
            let Some(request) = batch.table.request(response.request) else { continue };
            self.calls.add(ServedCall {
                range: response.arrived..response.written,
                client_port: response.client_port,
                actor: Actor {
                    process: reader.service(process),
                    ..Actor::of_request(process, request)
                },
            });
        }
        self.added += 3 * batch.samples.len() + batch.replies.len() + batch.responses.len();
        let covered = self.covered.get_or_insert(batch.range.clone());
        *covered = covered.start.min(batch.range.start)..covered.end.max(batch.range.end);
        if self.added >= SWEEP_ENTRIES {
            self.sweep(batch.range.start.saturating_sub(KEEP_NANOS));
        }
    }

    fn add_sample(&mut self, sample: &Sample, reader: &mut BatchReader<'_>) {
        if reader.is_lock_wait(sample) {
            let wait = reader.lock_wait(sample);
            self.lock_waits.entry(wait.waiter.clone()).or_default().add(wait);
        }
        let is_allocation = sample.event.is_heap_allocation;
        if !is_allocation && !reader.is_step(sample) {
            return;
        }
        let step = if is_allocation { reader.allocation(sample) } else { reader.step(sample) };
        let (worker, process) = (step.worker.clone(), step.worker.thread.process);
        // A selector that waits holds nobody up, also in a server whose loop jprof does not know.
        let is_free = step.site.is_listening && step.state == State::Io && sample.request.is_none();
        let is_idle = !is_allocation && (is_free || reader.is_idle(sample, &step));
        let requester = reader.requester(process, sample.request).filter(|_| !is_idle);
        let sighting = Arc::new(Sighting { step, requester, is_idle });
        let mut add = |topic| self.sightings.entry(topic).or_default().add(sighting.clone());
        if is_allocation {
            return add(Topic::Allocations(process));
        }
        if !worker.is_anonymous {
            add(Topic::Thread(worker.key.clone()));
        }
        if let Some(identity) = sighting.request() {
            add(Topic::Request(identity.clone()));
        }
        if sighting.step.state == State::Running {
            add(Topic::Running(process));
        }
        if let Some(rival) = sighting.step.facts().rival.as_ref().filter(|it| ***it != *SAME_JVM) {
            add(Topic::Rival(process, rival.clone()));
        }
        // A selector can be in the pool too, and takes no task however idle it is.
        match (is_idle, sighting.step.state) {
            // Without its stack or a request, a wait looks the same as one for the next task.
            (false, State::Waiting) if !sighting.step.site.has_java && sample.request.is_none() => {
            }
            (false, _) => add(Topic::Working(process)),
            (true, State::Waiting) if sighting.step.site.is_spare => {
                add(Topic::Spare(process, worker.pool.clone()));
            }
            (true, _) => {}
        }
    }

    /// Forgets what began before `time`, and more until the rest is within the limit.
    fn sweep(&mut self, mut time: u64) {
        let Some(covered) = &mut self.covered else { return };
        self.added = 0;
        loop {
            let left = forget_before(&mut self.sightings, time)
                + forget_before(&mut self.lock_waits, time)
                + forget_before(&mut self.replies, time)
                + self.calls.forget_before(time);
            if time > covered.start {
                covered.start = time;
                self.forgotten_until = self.forgotten_until.max(time.min(covered.end));
            }
            if left <= MAX_ENTRIES || time == u64::MAX {
                return;
            }
            time = if covered.is_empty() {
                u64::MAX
            } else {
                covered.start + length(covered).div_ceil(4)
            };
        }
    }

    /// Whether what went on in `range` has had to make room for later events.
    pub fn has_forgotten(&self, range: &TimeRange) -> bool {
        range.start < self.forgotten_until
    }

    /// Returns the sightings that reach into `range`, in no particular order. A wait that crosses
    /// batches has one for each.
    pub fn sightings(
        &self,
        topic: &Topic,
        range: &TimeRange,
    ) -> impl Iterator<Item = &Sighting> + use<'_> {
        let found = self.sightings.get(topic).map(|log| log.within(range));
        found.into_iter().flatten().map(Arc::as_ref)
    }

    /// Returns the same in order of time, with the parts of each wait joined.
    pub fn trail(&self, topic: &Topic, range: &TimeRange) -> Vec<Sighting> {
        joined(self.sightings(topic, range))
    }

    pub fn lock_waits(
        &self,
        thread: &ThreadKey,
        range: &TimeRange,
    ) -> impl Iterator<Item = &LockWait> + use<'_> {
        self.lock_waits.get(thread).map(|log| log.within(range)).into_iter().flatten()
    }

    pub fn replies(
        &self,
        process: Pid,
        range: &TimeRange,
    ) -> impl Iterator<Item = &SeenReply> + use<'_> {
        self.replies.get(&process).map(|log| log.within(range)).into_iter().flatten()
    }

    /// Returns the calls into all JVMs.
    pub fn calls(&self, range: &TimeRange) -> impl Iterator<Item = &ServedCall> + use<'_> {
        self.calls.within(range)
    }

    /// Whether a pool had no thread to spare for nearly all of `range`.
    pub fn is_pool_full(&self, process: Pid, pool: &Arc<str>, range: &TimeRange) -> bool {
        let spare = self.sightings(&Topic::Spare(process, pool.clone()), range);
        // An estimate that stands for a long time says nothing of the time beside its own.
        let nanos = spare.map(|Sighting { step, .. }| match step.basis {
            Basis::Estimated if range.contains(&step.seen.start) => step.weight,
            _ => overlap(&step.seen, range),
        });
        !self.has_forgotten(range) && nanos.saturating_sum() <= length(range) / 4
    }
}

/// Puts sightings in order of time, and joins the parts of each wait.
pub(super) fn joined<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Vec<Sighting> {
    work::joined(sightings, Sighting::request)
}

/// Returns how many entries are left.
fn forget_before<K: Eq + Hash, T: Timed>(logs: &mut HashMap<K, Log<T>>, time: u64) -> usize {
    let mut left = 0;
    logs.retain(|_, log| {
        let count = log.forget_before(time);
        left += count;
        count != 0
    });
    left
}

impl Timed for Arc<Sighting> {
    fn range(&self) -> &TimeRange {
        &self.step.range
    }
}

impl Timed for LockWait {
    fn range(&self) -> &TimeRange {
        &self.range
    }
}

impl Timed for SeenReply {
    fn range(&self) -> &TimeRange {
        &self.range
    }
}

impl Timed for ServedCall {
    fn range(&self) -> &TimeRange {
        &self.range
    }
}
