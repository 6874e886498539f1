//! One JVM under the recorder: from the kernel's records to the samples of its events.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::{
    record::{FLAG_GUESSED, FLAG_PREEMPTED, Frame, FrameKind, Outcome, SampleHeader},
    switch::{ThreadState, Whereabouts},
    unwind::Start,
};

use super::{
    Shared,
    batch::BatchBuilder,
    monotonic_nanos,
    unsampled::PoolId,
    waits::{Wait, WaitSink, WaitTracker},
};
use crate::{
    budget::cache::Cache,
    events::{Event, Measure, Waits},
    frames::Thread,
    process::{Image, Pid, Process},
    sampler::{Probe, RawSample, Trigger},
    samples::{Labels, Span},
    symbolize::{JavaSymbols, Spelling, ThreadNames, WalkedStack},
    walker::{Code, walk_again},
};

/// Code that a second walk reads this soon after the sample is taken to be what was running.
const TRUSTED_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Profiled {
    pub process: Arc<Process>,
    pub code: Code,
    pub labels: Arc<Labels>,
    pub probes: Vec<Probe>,
    /// Whether its process has gone on to run another program.
    pub is_replaced: bool,
    symbols: JavaSymbols,
    threads: ThreadNames,
    waits: WaitTracker,
}

impl Profiled {
    pub fn new(process: Arc<Process>, code: Code, labels: Arc<Labels>, spelling: Spelling) -> Self {
        let ((probes, threads, waits), symbols) = (Default::default(), JavaSymbols::new(spelling));
        Self { process, code, labels, probes, is_replaced: false, symbols, threads, waits }
    }

    pub fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.symbols, self.code.cache()]
    }

    /// A process that is exiting has lost its memory too, but has no new code.
    pub fn check_for_exec(&mut self) {
        self.is_replaced |= !self.code.jvm.pulse().is_alive()
            && self.process.executable_regions().is_ok_and(|regions| !regions.is_empty());
    }

    pub fn take(&mut self, sample: &RawSample<'_>, shared: &mut Shared) {
        let (header, stack) = (sample.header, self.check(sample, shared));
        if self.is_replaced {
            return;
        }
        if stack.is_at_switch {
            let wait = Wait {
                stack: stack.into_owned(),
                is_preempted: header.flags & FLAG_PREEMPTED != 0,
                since: header.time,
                stands_for: header.weight,
            };
            return self.open_wait(wait, shared);
        }
        let (builder, tick) = (shared.round.builder(&self.labels), shared.ticks.tick(header));
        for event in &shared.events {
            let Some(instants) = &event.instants else { continue };
            if instants.trigger.code() == header.event {
                let mut stack = stack.borrowed();
                let measure = (instants.measure)(header, tick, &mut stack);
                let named = builder.namer.add(&self.code, &mut self.symbols, &stack);
                builder.add(*event, named, header.time..header.time, measure);
            }
        }
    }

    pub fn open_wait(&mut self, wait: Wait, shared: &mut Shared) {
        // Its code may be gone when it ends.
        shared.round.builder(&self.labels).namer.add(&self.code, &mut self.symbols, &wait.stack);
        let (waits, mut sink) = self.waits(shared);
        waits.open(wait, &mut sink);
    }

    /// Walks the stack again if the kernel had to guess, and teaches it what it lacked.
    fn check<'a>(&mut self, sample: &RawSample<'a>, shared: &mut Shared) -> WalkedStack<'a> {
        let (header, now) = (sample.header, monotonic_nanos());
        let Shared { tables, libraries, walker, walked_again, .. } = shared;
        let (instant, mut last_library) = (Instant::now(), 0);
        for frame in sample.frames.iter().filter(|frame| frame.kind() == FrameKind::Native) {
            if std::mem::replace(&mut last_library, frame.identity) != frame.identity {
                self.code.space.check(frame.identity, instant, libraries);
            }
        }
        let mut stack = WalkedStack {
            thread: self.thread(header, sample.thread_name),
            time: header.time,
            kernel_frames: sample.kernel_frames.into(),
            frames: sample.frames.into(),
            outcome: Outcome::from_code(header.outcome),
            has_guessed: header.flags & FLAG_GUESSED != 0,
            is_at_switch: header.event == Trigger::Switch.code(),
        };
        if let Some(snapshot) = &sample.snapshot {
            let is_fresh = Duration::from_nanos(now.saturating_sub(header.time)) < TRUSTED_DELAY;
            let is_trusted = |frame: &Frame| is_fresh || self.symbols.knew_at(frame, header.time);
            let again = walk_again(walker, &mut self.code, libraries, sample, snapshot, is_trusted);
            for used in &again.used {
                tables.teach(used.code, used.offset, used.rule, |offsets| {
                    self.code.rules_around(used, offsets)
                });
            }
            (stack.frames, stack.outcome, stack.has_guessed) =
                (again.frames.into(), again.outcome, again.has_guessed);
            *walked_again += 1;
        }
        let (changes, jvm) = (self.code.space.take_changes(), &self.code.jvm);
        // The memory is that of the JVM, but the mappings are those of whatever has its pid.
        self.is_replaced |= !changes.is_empty() && !jvm.pulse().is_alive();
        tables.change_mappings(header.jvm, changes);
        stack
    }

    /// Walks a thread in place. The result holds only if the thread has not run meanwhile.
    pub fn walk_waiting(
        &mut self,
        state: &ThreadState,
        place: &Whereabouts,
        shared: &mut Shared,
    ) -> Wait {
        let (jvm, time) = (&self.code.jvm, monotonic_nanos());
        let (memory, thread) =
            (jvm.memory.cached(), jvm.thread_at(place.thread_pointer).unwrap_or(0));
        let mut start = Start { registers: place.registers, ..Start::default() };
        start.read_thread(&memory, &jvm.layout, thread);
        let walked =
            shared.walker.walk(&mut self.code, &mut shared.libraries, &memory, &start, None);
        let header = SampleHeader {
            thread,
            thread_id: state.thread_id,
            command: place.command,
            ..SampleHeader::default()
        };
        let kernel_frames = place.kernel_frames.iter().take(place.kernel_depth as usize);
        let stack = WalkedStack {
            thread: self.thread(&header, &[]),
            time,
            kernel_frames: kernel_frames.copied().collect(),
            frames: Cow::Owned(walked.frames),
            outcome: walked.outcome.unwrap_or(Outcome::Truncated),
            has_guessed: walked.has_guessed,
            is_at_switch: true,
        };
        Wait {
            stack,
            is_preempted: state.is_preempted != 0,
            since: state.away_since,
            stands_for: 1,
        }
    }

    fn thread(&mut self, header: &SampleHeader, java_name: &[u8]) -> Thread {
        let name = self.threads.name(&self.code.jvm, header, java_name);
        Thread { process: self.process.pid(), id: Pid(header.thread_id), name }
    }

    pub fn waits<'a>(&'a mut self, shared: &'a mut Shared) -> (&'a mut WaitTracker, impl WaitSink) {
        let (builder, events) = (shared.round.builder(&self.labels), &shared.events);
        (
            &mut self.waits,
            WaitSamples { code: &self.code, symbols: &mut self.symbols, events, builder },
        )
    }
}

/// Makes samples of one JVM's waits, for each event that has them.
struct WaitSamples<'a> {
    code: &'a Code,
    symbols: &'a mut JavaSymbols,
    events: &'a [Event],
    builder: &'a mut BatchBuilder,
}

impl<'a> WaitSamples<'a> {
    fn pools(&self, thread: &Thread, is_preempted: bool) -> impl Iterator<Item = PoolId> + use<'a> {
        let (jvm, thread_id) = (self.code.jvm.layout.id, thread.id.0);
        let has_it = move |event: &Event| {
            if is_preempted { event.waits == Waits::All } else { event.has_waits() }
        };
        let events = self.events.iter().copied().filter(has_it);
        events.map(move |event| PoolId { event, jvm, thread_id, is_preempted })
    }
}

impl WaitSink for WaitSamples<'_> {
    fn add_part(&mut self, wait: &Wait, part: Span, claim: f64) {
        let named = self.builder.namer.add(self.code, self.symbols, &wait.stack);
        let count = (part.start == wait.since).into();
        let measure = Measure { count, weight: part.end - part.start, ..Measure::default() };
        for pool in self.pools(&wait.stack.thread, wait.is_preempted) {
            let sample = self.builder.add(pool.event, named, part.clone(), measure);
            if claim > 0.0 {
                self.builder.claim_unsampled(pool, sample, claim);
            }
        }
    }

    fn pool(&mut self, thread: &Thread, is_preempted: bool, nanos: u64) {
        for pool in self.pools(thread, is_preempted) {
            self.builder.add_unsampled(pool, thread, nanos);
        }
    }
}
