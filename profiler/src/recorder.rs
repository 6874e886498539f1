//! Wires the stages together: samples in, profiles out.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::record::{FLAG_GUESSED, Frame, FrameKind, Outcome};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    time::{ClockId, clock_gettime},
};

use crate::{
    hotspot::Jvm,
    native::Libraries,
    process::{Pid, Process},
    profile::Thread,
    sampler::{RawSample, Sampler, SamplerError, Tables},
    symbolize::{JavaSymbols, ProfileBuilder, ThreadNames, WalkedStack},
    walker::{Code, Walker, walk_again},
};

/// Samples in code that has been seen before wait for up to this long.
const DRAIN_INTERVAL: Duration = Duration::from_millis(50);
/// Bounds a drain, so that its caller can see to signals and clocks even when samples pour in.
const DRAIN_TIME: Duration = Duration::from_millis(20);
/// Code that a second walk reads this soon after the sample is taken to be what was running.
const TRUSTED_DELAY: Duration = Duration::from_millis(50);

/// Names a JVM for as long as jprof runs, which its pid does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JvmId(u32);

struct Profiled {
    process: Arc<Process>,
    code: Code,
    symbols: JavaSymbols,
    threads: ThreadNames,
}

/// Where the samples of each JVM go.
pub trait Destination {
    fn builder(&mut self, jvm: JvmId) -> &mut ProfileBuilder;
}

impl Destination for ProfileBuilder {
    fn builder(&mut self, _: JvmId) -> &mut ProfileBuilder {
        self
    }
}

pub struct Recorder {
    pub sampler: Sampler,
    shared: Shared,
    jvms: HashMap<JvmId, Profiled>,
    has_orphaned_rules: bool,
}

/// What all JVMs use.
struct Shared {
    tables: Tables,
    libraries: Libraries,
    walker: Walker,
}

impl Recorder {
    pub fn new(frequency: u32) -> Result<Self, SamplerError> {
        let (sampler, tables) = Sampler::load(frequency)?;
        let shared = Shared { tables, libraries: Libraries::default(), walker: Walker::default() };
        Ok(Self { sampler, shared, jvms: HashMap::new(), has_orphaned_rules: false })
    }

    pub fn add(&mut self, process: Arc<Process>, jvm: Jvm) -> Result<JvmId, SamplerError> {
        let Shared { tables, libraries, .. } = &mut self.shared;
        let mut code = Code::new(process.clone(), jvm, libraries);
        let id = JvmId(code.jvm.layout.id);
        tables.change_mappings(id.0, code.space.take_changes());
        let added = tables.add_jvm(process.pid(), &code.jvm.layout);
        let (symbols, threads) = Default::default();
        self.jvms.insert(id, Profiled { process, code, symbols, threads });
        added.inspect_err(|_| self.forget(id)).map(|()| id)
    }

    /// Stops sampling a JVM, takes in its last samples, and frees all that was held for it.
    pub fn remove(&mut self, id: JvmId, destination: &mut impl Destination) {
        let Some(jvm) = self.jvms.get(&id) else { return };
        self.shared.tables.remove_jvm(jvm.process.pid());
        let removed_at = monotonic_nanos();
        while self.drain(destination).is_some_and(|latest| latest < removed_at) {}
        self.forget(id);
    }

    fn forget(&mut self, id: JvmId) {
        if let Some(jvm) = self.jvms.remove(&id) {
            self.shared.tables.change_mappings(id.0, jvm.code.space.unmap_all());
            self.has_orphaned_rules = true;
        }
    }

    /// Frees the kernel's rules for code that is gone. This reads the whole map, so do it rarely.
    pub fn tidy(&mut self) {
        if std::mem::take(&mut self.has_orphaned_rules) {
            let libraries = self.jvms.values().flat_map(|jvm| jvm.code.space.library_ids());
            let owners = self.jvms.keys().map(|id| id.0).chain(libraries).collect();
            self.shared.tables.keep_rules_of(&owners);
        }
    }

    pub fn jvm_count(&self) -> usize {
        self.jvms.len()
    }

    /// Waits a little, and no longer than `limit`, then takes in samples and removes the JVMs that
    /// have exited. Returns whether `stop` is readable.
    pub fn wait(
        &mut self,
        stop: &impl AsFd,
        limit: Duration,
        destination: &mut impl Destination,
    ) -> bool {
        let exits = self.jvms.values().map(|jvm| jvm.process.as_fd());
        let sources = [stop.as_fd(), self.sampler.as_fd()].into_iter().chain(exits);
        let mut events: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // A signal interrupts this, and shows in the next round.
        let _ = poll(&mut events, Timespec::try_from(limit.min(DRAIN_INTERVAL)).ok().as_ref());
        let has_happened = |event: &PollFd<'_>| !event.revents().is_empty();
        if has_happened(&events[0]) {
            return true;
        }
        let exited = self.jvms.keys().zip(&events[2..]).filter(|(_, event)| has_happened(event));
        let exited: Vec<JvmId> = exited.map(|(id, _)| *id).collect();
        self.drain(destination);
        exited.into_iter().for_each(|id| self.remove(id, destination));
        false
    }

    /// Stops the timers, and takes in the last samples.
    pub fn stop(&mut self, destination: &mut impl Destination) {
        self.sampler.stop();
        while self.drain(destination).is_some() {}
    }

    /// Takes in some of the waiting samples, and returns the time of the last if there were any.
    fn drain(&mut self, destination: &mut impl Destination) -> Option<u64> {
        let mut latest = None;
        self.sampler.drain(Instant::now() + DRAIN_TIME, |sample| {
            let id = JvmId(sample.header.jvm);
            latest = Some(sample.header.time);
            if let Some(jvm) = self.jvms.get_mut(&id) {
                jvm.take(&sample, &mut self.shared, destination.builder(id));
            }
        });
        latest
    }
}

impl Profiled {
    fn take(&mut self, sample: &RawSample<'_>, shared: &mut Shared, builder: &mut ProfileBuilder) {
        let (header, now) = (sample.header, monotonic_nanos());
        let Shared { tables, libraries, walker } = shared;
        let (instant, mut last_library) = (Instant::now(), 0);
        for frame in sample.frames.iter().filter(|frame| frame.kind() == FrameKind::Native) {
            if std::mem::replace(&mut last_library, frame.identity) != frame.identity {
                self.code.space.check(frame.identity, instant, libraries);
            }
        }

        let is_fresh = Duration::from_nanos(now.saturating_sub(header.time)) < TRUSTED_DELAY;
        let is_trusted = |frame: &Frame| is_fresh || self.symbols.knew_at(frame, header.time);
        let again = sample.snapshot.as_ref();
        let again =
            again.map(|it| walk_again(walker, &mut self.code, libraries, sample, it, is_trusted));
        let (frames, outcome, has_guessed) = match &again {
            Some(walk) => (walk.frames.as_slice(), walk.outcome, walk.has_guessed),
            None => (
                sample.frames,
                Outcome::from_code(header.outcome),
                header.flags & FLAG_GUESSED != 0,
            ),
        };
        let name = self.threads.name(&self.code.jvm, header, sample.thread_name);
        let thread = Thread { process: self.process.pid(), id: Pid(header.thread_id), name };
        let stack = WalkedStack { kernel_frames: sample.kernel_frames, frames, outcome };
        builder.add(&self.code, &mut self.symbols, thread, stack, header.weight, header.time);
        builder.quality.guessed += u64::from(has_guessed && outcome == Outcome::Whole);
        builder.quality.walked_again += u64::from(again.is_some());

        tables.change_mappings(header.jvm, self.code.space.take_changes());
        for used in again.iter().flat_map(|walk| &walk.used) {
            tables.teach(used.code, used.offset, used.rule, |offsets| {
                self.code.rules_around(used, offsets)
            });
        }
    }
}

/// The clock that samples carry.
fn monotonic_nanos() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}
