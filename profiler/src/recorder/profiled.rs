//! One JVM under the recorder: from the kernel's samples to stacks in its profiles.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::{
    record::{
        EVENT_ALLOCATION, EVENT_SWITCH, FLAG_GUESSED, FLAG_PREEMPTED, Frame, FrameKind, Outcome,
        SampleHeader,
    },
    switch::{ThreadState, Whereabouts},
    unwind::Start,
};

use super::{
    Destination, JvmId, Shared,
    ledger::{Absence, Books, Ledger},
    monotonic_nanos,
};
use crate::{
    cache::Cache,
    process::{Image, Pid, Process},
    profile::{Event, Thread},
    sampler::{Probe, RawSample, Trigger},
    symbolize::{JavaSymbols, PoolId, ThreadNames, WalkedStack},
    walker::{Code, walk_again},
};

/// Code that a second walk reads this soon after the sample is taken to be what was running.
const TRUSTED_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Profiled {
    pub process: Arc<Process>,
    pub code: Code,
    pub probes: Vec<Probe>,
    /// Whether its process has gone on to run another program.
    pub is_replaced: bool,
    symbols: JavaSymbols,
    threads: ThreadNames,
    ledger: Ledger,
}

impl Profiled {
    pub fn new(process: Arc<Process>, code: Code) -> Self {
        let (probes, symbols, threads, ledger) = Default::default();
        Self { process, code, probes, is_replaced: false, symbols, threads, ledger }
    }

    pub fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.symbols, self.code.cache()]
    }

    /// A process that is exiting has lost its memory too, but has no new code.
    pub fn check_for_exec(&mut self) {
        self.is_replaced |= !self.code.jvm.pulse().is_alive()
            && self.process.executable_regions().is_ok_and(|regions| !regions.is_empty());
    }

    pub fn take(
        &mut self,
        sample: &RawSample<'_>,
        shared: &mut Shared,
        destination: &mut impl Destination,
    ) {
        let (header, mut stack) = (sample.header, self.check(sample, shared));
        if self.is_replaced {
            return;
        }
        let (trigger, count) = match header.event {
            EVENT_SWITCH => {
                let absence = Absence {
                    stack: stack.into_owned(),
                    is_preempted: header.flags & FLAG_PREEMPTED != 0,
                    since: header.time,
                    stands_for: header.weight,
                };
                let (ledger, mut books) = self.accounts(&shared.events, destination);
                return ledger.open(absence, &mut books);
            }
            EVENT_ALLOCATION => {
                // The stub that called the VM says nothing of the program.
                let frames =
                    stack.frames.iter().skip_while(|frame| frame.kind() == FrameKind::Stub);
                let class = Frame::new(FrameKind::Class, header.class_name, header.class_hash, 0);
                stack.frames = [class].into_iter().chain(frames.copied()).collect();
                (
                    Trigger::Allocation,
                    (header.weight / u64::from(header.object_bytes).max(1)).max(1),
                )
            }
            _ => (Trigger::Timer, 1),
        };
        for event in shared.events.iter().filter(|event| trigger.serves(**event)) {
            let builder = destination.builder(JvmId(header.jvm), *event);
            let weight = match trigger {
                Trigger::Timer => shared.ticks.weight(*event, header),
                _ => header.weight,
            };
            builder.add(&self.code, &mut self.symbols, &stack, count, weight);
        }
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
    pub fn walk_absent(
        &mut self,
        state: &ThreadState,
        place: &Whereabouts,
        shared: &mut Shared,
    ) -> Absence {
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
        };
        Absence {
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

    pub fn accounts<'a>(
        &'a mut self,
        events: &'a [Event],
        destination: &'a mut impl Destination,
    ) -> (&'a mut Ledger, impl Books) {
        (
            &mut self.ledger,
            Profiles { code: &self.code, symbols: &mut self.symbols, events, destination },
        )
    }
}

/// Those of one JVM's profiles that hold time away from a CPU.
struct Profiles<'a, D> {
    code: &'a Code,
    symbols: &'a mut JavaSymbols,
    events: &'a [Event],
    destination: &'a mut D,
}

impl<'a, D> Profiles<'a, D> {
    fn pools(
        &self,
        thread: &Thread,
        is_preempted: bool,
    ) -> impl Iterator<Item = (Event, PoolId)> + use<'a, D> {
        let pool = PoolId { jvm: self.code.jvm.layout.id, thread_id: thread.id.0, is_preempted };
        let holds = move |event: &Event| {
            if is_preempted { *event == Event::Wall } else { event.has_waits() }
        };
        self.events.iter().copied().filter(holds).map(move |event| (event, pool))
    }
}

impl<D: Destination> Books for Profiles<'_, D> {
    fn credit(&mut self, absence: &Absence, count: u64, nanos: u64, claim: f64) {
        for (event, pool) in self.pools(&absence.stack.thread, absence.is_preempted) {
            let builder = self.destination.builder(JvmId(pool.jvm), event);
            let stack = builder.add(self.code, self.symbols, &absence.stack, count, nanos);
            if let Some(stack) = stack.filter(|_| claim > 0.0) {
                builder.claim_unsampled(pool, stack, claim);
            }
        }
    }

    fn pool(&mut self, thread: &Thread, is_preempted: bool, nanos: u64) {
        for (event, pool) in self.pools(thread, is_preempted) {
            self.destination.builder(JvmId(pool.jvm), event).add_unsampled(pool, thread, nanos);
        }
    }
}
