//! One JVM under the recorder: from the kernel's records to the samples of its events.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_common::{
    record::{
        EVENT_ALLOCATION, EVENT_RELEASE, EVENT_SWITCH, EVENT_TIMER, FLAG_CONTEXT_MISSED,
        FLAG_GUESSED, Frame, FrameKind, Outcome, SampleHeader,
    },
    stall::{PauseRecord, ThrottleRecord},
};
use jprof_model::{
    Pid,
    events::Event,
    frames::Thread,
    samples::{CpuLimit, Labels, Pause, Stall, StallCause, TimeRange},
};

use super::{
    Shared,
    advice::TlabSizes,
    contexts::ContextReviews,
    losses::RecordKind,
    monotonic_nanos,
    own_work::ProbePages,
    pauses::{self, PauseTracker},
    reentries::Reentries,
    tracking::Trackers,
    unmounted::UnmountedPolls,
    wait_tracker::WaitTracker,
};
use crate::{
    bpf::{Probe, RawSample},
    hotspot::context::{Contexts, Wanted},
    record::{events::source, waits::Throttle},
    target::{
        budget::cache::Cache,
        process::{Image, Process, program},
    },
    unwind::{
        symbolize::{JavaSymbols, NamedStack, Spelling, ThreadNames, WalkedStack},
        walker::{Code, walk_again},
    },
};

/// Code that a second walk reads this soon after the sample is taken to be what was running.
const TRUSTED_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Profiled {
    pub process: Arc<Process>,
    pub program: Option<String>,
    pub code: Code,
    pub labels: Arc<Labels>,
    pub probes: Vec<Probe>,
    probe_pages: ProbePages,
    /// The events that need something in a JVM, and have it in this one.
    pub set_up: Vec<Event>,
    pub trackers: Trackers,
    /// From setting its events up.
    pub event_notes: Vec<String>,
    pub tlabs: TlabSizes,
    /// Whether its process has gone on to run another program.
    pub is_replaced: bool,
    pub symbols: JavaSymbols,
    pub waits: WaitTracker,
    pub reentries: Reentries,
    pub unmounted: UnmountedPolls,
    pub pauses: PauseTracker,
    /// It can last into the next round.
    pub last_throttle: Option<Throttle>,
    pub contexts: Contexts,
    pub context_reviews: ContextReviews,
    threads: ThreadNames,
}

impl Profiled {
    pub fn new(
        process: Arc<Process>,
        code: Code,
        labels: Arc<Labels>,
        spelling: Spelling,
        wanted: Wanted,
    ) -> Self {
        Self {
            program: program(&process.arguments()).map(String::from),
            process,
            code,
            labels,
            probes: Vec::new(),
            probe_pages: ProbePages::default(),
            set_up: Vec::new(),
            trackers: Trackers::default(),
            event_notes: Vec::new(),
            tlabs: TlabSizes::default(),
            is_replaced: false,
            symbols: JavaSymbols::new(spelling),
            waits: WaitTracker::default(),
            reentries: Reentries::default(),
            unmounted: UnmountedPolls::default(),
            pauses: PauseTracker::default(),
            last_throttle: None,
            contexts: Contexts::new(wanted),
            context_reviews: ContextReviews::default(),
            threads: ThreadNames::default(),
        }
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
            return self.take_wait(header, stack, shared);
        }
        if stack.is_lost() {
            let kind = RecordKind { code: header.event, is_preempted: false, has_lock: false };
            self.note_lost_stack(kind, header.time..header.time + 1, shared);
        }
        if shared.events.contains(&Event::LOCK_HOLDER)
            && [EVENT_RELEASE, EVENT_TIMER].contains(&header.event)
        {
            self.take_possible_holder(header, &stack, shared);
        }
        if header.event == EVENT_ALLOCATION {
            self.tlabs.add(header);
            let builder = shared.round.builder(&self.labels);
            let class = Frame::new(FrameKind::Class, header.class_name, header.class_hash, 0);
            if let Some(class) = builder.namer.class(&self.code, &mut self.symbols, class) {
                builder.allocations.add_sample(&stack.thread, class, header);
            }
        }
        let tick = shared.ticks.tick(header);
        for index in 0..shared.events.len() {
            let event = shared.events[index];
            let Some(instants) =
                source(event).instants.filter(|it| it.trigger.code() == Some(header.event))
            else {
                continue;
            };
            // Another event's probes can give samples to one that this JVM cannot have.
            if source(event).set_up.is_some() && !self.set_up.contains(&event) {
                continue;
            }
            let mut stack = stack.borrowed();
            let measure = (instants.measure)(header, tick, &mut stack);
            let builder = shared.round.builder(&self.labels);
            let named = builder.namer.add(&self.code, &mut self.symbols, &stack);
            if !named.is_lost {
                named.count_in(builder.quality(event));
            }
            if self.trackers.has(event) {
                self.hold(event, header, stack, measure, shared);
            } else {
                builder.add(event, named, header.time, measure);
            }
        }
    }

    pub fn take_pause(&mut self, record: &PauseRecord, shared: &mut Shared) {
        let jvm = &self.code.jvm;
        let operation = jvm.pauses.operation(&jvm.memory, record.operation).unwrap_or_default();
        let meanings = pauses::Meanings {
            counts_stopping_apart: jvm.version >= 13,
            operation,
            collectors: &jvm.pauses.collectors,
        };
        let ended = self.pauses.take(record, meanings);
        self.add_pause(ended, shared);
    }

    pub fn add_pause(&self, pause: Option<(TimeRange, Pause)>, shared: &mut Shared) {
        let stall = |(range, pause)| Stall {
            process: self.process.pid(),
            range,
            cause: StallCause::Pause(pause),
        };
        shared.round.builder(&self.labels).stalls.extend(pause.map(stall));
    }

    pub fn take_throttle(&mut self, record: &ThrottleRecord, shared: &mut Shared) {
        let ThrottleRecord { time, refill, quota, period, .. } = *record;
        let throttle = Throttle {
            process: self.process.pid(),
            thread_id: Pid(record.thread_id),
            range: time..refill.clamp(time, time.saturating_add(period)),
            limit: CpuLimit {
                cgroup: pauses::text(&record.cgroup),
                is_inherited: record.levels_up != 0,
                quota,
                period,
            },
        };
        self.last_throttle = Some(throttle.clone());
        shared.round.builder(&self.labels).waits.throttles.push(throttle);
    }

    /// What cannot be seen of its waits, with the fix.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let pid = self.process.pid();
        let pauses = (self.code.jvm.layout.pause.pauses == 0).then(|| {
            format!("the pauses of process {pid} are left out, since it does not count them; start it without -XX:-UsePerfData")
        });
        let lack = self.unmounted.threads.as_ref().and_then(|it| it.lack);
        pauses.into_iter().chain(
            lack.map(|lack| {
                format!("unmounted virtual threads of process {pid} are left out: {lack}")
            }),
        )
    }

    pub fn context_notes(&self) -> impl Iterator<Item = String> {
        let pid = self.process.pid();
        self.contexts
            .lacks()
            .into_iter()
            .map(move |(what, why)| format!("samples of process {pid} lack their {what}: {why}"))
    }

    pub fn name(&mut self, stack: &WalkedStack<'_>, shared: &mut Shared) -> NamedStack {
        shared.round.builder(&self.labels).namer.add(&self.code, &mut self.symbols, stack)
    }

    /// Walks the stack again if the kernel had to guess, and teaches it what it lacked.
    fn check<'a>(&mut self, sample: &RawSample<'a>, shared: &mut Shared) -> WalkedStack<'a> {
        let (header, now) = (sample.header, monotonic_nanos());
        let Shared { tables, libraries, walker, walked_again, is_watchful, .. } = shared;
        let (instant, mut last_library) = (Instant::now(), 0);
        for frame in sample.frames.iter().filter(|frame| frame.kind() == FrameKind::Native) {
            if std::mem::replace(&mut last_library, frame.identity) != frame.identity {
                *is_watchful |= self.code.space.check(frame.identity, instant, libraries);
            }
        }
        let mut stack = WalkedStack {
            thread: self.thread(header, sample.thread_name),
            time: header.time,
            kernel_frames: sample.kernel_frames.into(),
            frames: sample.frames.clone(),
            outcome: Outcome::from_code(header.outcome),
            has_guessed: header.flags & FLAG_GUESSED != 0,
            is_at_switch: header.event == EVENT_SWITCH,
            context: self.contexts.decode(sample.context, header.flags & FLAG_CONTEXT_MISSED != 0),
        };
        self.context_reviews.has_missed |= stack.context.is_missed;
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
            (*walked_again, *is_watchful) = (*walked_again + 1, true);
        }
        if header.event == EVENT_TIMER
            && !self.probes.is_empty()
            && stack
                .frames
                .first()
                .is_some_and(|leaf| self.probe_pages.contain(&self.process, leaf))
        {
            (stack.frames, stack.kernel_frames) = (vec![Frame::OWN_WORK].into(), Vec::new().into());
            (stack.outcome, stack.has_guessed) = (Outcome::Whole, false);
        }
        let (changes, jvm) = (self.code.space.take_changes(), &self.code.jvm);
        // The memory is that of the JVM, but the mappings are those of whatever has its pid.
        self.is_replaced |= !changes.is_empty() && !jvm.pulse().is_alive();
        tables.change_mappings(header.jvm, changes);
        // A sample from just before an `exec` cannot be walked again after it.
        if stack.outcome > Outcome::Truncated {
            self.check_for_exec();
        }
        stack
    }

    pub fn thread(&mut self, header: &SampleHeader, java_name: &[u8]) -> Thread {
        let name = self.threads.name(&self.code.jvm, header, java_name);
        Thread { process: self.process.pid(), id: Pid(header.thread_id), name }
    }
}
