//! Samples a changing set of JVMs, and hands the samples over in rounds.

mod advice;
mod allocations;
mod batch;
mod census;
mod clock;
mod contexts;
mod holders;
mod intake;
mod losses;
mod notices;
mod own_work;
mod pauses;
mod profiled;
mod reentries;
mod reweighting;
mod round;
mod scan_schedule;
mod ticks;
mod tracking;
mod unmounted;
mod wait_tracker;
mod waiting;

use std::{
    collections::{BTreeSet, HashMap},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_model::{events::Event, samples::Labels};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::round::Round;
use self::{
    advice::NativeCallRate, batch::BatchBuilder, clock::monotonic_nanos, losses::LossCounts,
    notices::Notices, profiled::Profiled, round::OpenRound, scan_schedule::ScanSchedule,
    ticks::Ticks,
};
use crate::{
    bpf::{Sampler, SamplerError, SamplerOptions, Tables, Trigger, highest_frequency},
    hotspot::{Jvm, context::Wanted},
    record::events::{Installer, interest, source, triggers},
    target::{
        budget::{
            CpuBudget,
            cache::{self, Cache},
        },
        process::Process,
    },
    unwind::{
        native::Libraries,
        symbolize::Spelling,
        walker::{Code, Walker},
    },
};

/// The kernel wakes jprof for new code, but not twice in a moment, and not for a library that has
/// taken another's place. So samples wait only this long while either is to be expected.
const WATCHFUL_INTERVAL: Duration = Duration::from_millis(50);
/// Otherwise they wait for up to this long. Taking in many at once costs far less for each.
const CALM_INTERVAL: Duration = Duration::from_millis(400);
/// For the names and rules of all JVMs together.
const CACHE_BYTES: usize = 256 << 20;
const CACHE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// For what changes without a word: the CPUs, the kernel's limit, and the program in a process.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// Names a JVM for as long as jprof runs, which its pid does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JvmId(u32);

pub struct Plan {
    pub events: BTreeSet<Event>,
    /// Those of them that are left out, with a notice, where they cannot be had.
    pub optional: BTreeSet<Event>,
    pub frequency: u32,
    /// The bytes for each sample of memory, in place of the defaults.
    pub interval: Option<u32>,
    /// Whether each sample is stored as it comes, and not only totals at the end.
    pub is_stored: bool,
    pub context: Wanted,
    /// How many will be added, if that is known.
    pub jvms: Option<u32>,
}

pub struct Recorder {
    pub notices: Notices,
    sampler: Sampler,
    shared: Shared,
    jvms: HashMap<JvmId, Profiled>,
    scans: ScanSchedule,
    native_calls: NativeCallRate,
    optional: BTreeSet<Event>,
    /// The optional events that no JVM has given yet.
    lacking: BTreeSet<Event>,
    spelling: Spelling,
    context: Wanted,
    losses: LossCounts,
    caches_checked: Instant,
    reviewed: Option<Instant>,
    has_orphaned_rules: bool,
}

/// What all JVMs use.
struct Shared {
    tables: Tables,
    libraries: Libraries,
    walker: Walker,
    events: Vec<Event>,
    round: OpenRound,
    ticks: Ticks,
    interval: Option<u32>,
    samples: u64,
    walked_again: u64,
    /// The samples that came without their frames, for want of room.
    without_stacks: u64,
    /// No virtual threads are looked at before this time.
    polls_paid_until: u64,
    reentry_budget: CpuBudget,
    census_budget: CpuBudget,
    /// Whether the last samples have given cause for [`WATCHFUL_INTERVAL`].
    is_watchful: bool,
}

impl Shared {
    /// Gives the JVM a batch in this round, which names it and says what cannot be seen of it.
    fn describe(&mut self, jvm: &Profiled, sampler: &Sampler) {
        let BatchBuilder { notes, programs, .. } = self.round.builder(&jvm.labels);
        programs.extend(jvm.program.clone().map(|name| (jvm.process.pid(), name)));
        notes.extend(jvm.context_notes().chain(jvm.event_notes.iter().cloned()));
        notes
            .extend(self.interval.and_then(|interval| jvm.tlabs.note(jvm.process.pid(), interval)));
        if sampler.has(Trigger::Switch) {
            notes.extend(jvm.notes().chain(sampler.lack().map(String::from)));
        }
    }
}

/// Totals since the recorder began.
pub struct Counts {
    /// The stacks that the kernel has walked, and those of them that were walked again here.
    pub samples: u64,
    pub walked_again: u64,
    /// The samples for which the ring buffer had no room, or none for their stacks.
    pub lost: u64,
    pub failed_map_updates: u64,
}

impl Recorder {
    pub fn new(
        Plan { mut events, optional, frequency, interval, is_stored, context, jvms }: Plan,
    ) -> Result<Self, SamplerError> {
        let mut notices = Notices::default();
        for event in &optional {
            if let Err(error) = triggers(*event).try_for_each(Trigger::check) {
                notices.add(format!("{} is left out: {error}", event.name));
                events.remove(event);
            }
        }
        let triggers = Vec::from_iter(events.iter().flat_map(|event| triggers(*event)));
        let interest = events.iter().filter_map(|event| interest(*event)).max().unwrap_or_default();
        let (sampler, tables) =
            Sampler::load(SamplerOptions { triggers, interest, frequency, interval, jvms })?;
        let (libraries, walker) = Default::default();
        let shared = Shared {
            tables,
            libraries,
            walker,
            events: events.into_iter().collect(),
            round: OpenRound::new(is_stored),
            ticks: Ticks::new(frequency),
            interval,
            samples: 0,
            walked_again: 0,
            without_stacks: 0,
            polls_paid_until: 0,
            reentry_budget: CpuBudget::one_in(reentries::TIME_SHARE),
            census_budget: census::budget(),
            is_watchful: true,
        };
        Ok(Self {
            sampler,
            notices,
            reviewed: None,
            shared,
            jvms: HashMap::new(),
            scans: ScanSchedule::new(),
            native_calls: NativeCallRate::new(),
            lacking: optional
                .iter()
                .copied()
                .filter(|event| source(*event).set_up.is_some())
                .collect(),
            optional,
            spelling: if is_stored { Spelling::WithDescriptors } else { Spelling::Stable },
            context,
            losses: LossCounts::default(),
            caches_checked: Instant::now(),
            has_orphaned_rules: false,
        })
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        self.shared.round.restart_clock();
        self.losses.checked_at = monotonic_nanos();
        self.sampler.start()
    }

    /// The samples of JVMs with the same labels go into one batch.
    pub fn add(
        &mut self,
        process: Arc<Process>,
        jvm: Jvm,
        labels: Labels,
    ) -> Result<JvmId, SamplerError> {
        let Shared { tables, libraries, .. } = &mut self.shared;
        let mut code = Code::new(process.clone(), jvm, libraries);
        code.space.read_common_tables();
        // If the process has called `exec` already, the value is the next program's. No task has 1.
        let stack_start = process.stack_start().unwrap_or(0);
        code.jvm.layout.stack_start = if code.jvm.pulse().is_alive() { stack_start } else { 1 };
        let id = JvmId(code.jvm.layout.id);
        tables.change_mappings(id.0, code.space.take_changes());
        let added = tables.add_jvm(process.pid(), &code.jvm.layout);
        let mut profiled =
            Profiled::new(process, code, labels.into(), self.spelling, self.context.clone());
        if added.is_ok() {
            profiled.review_contexts(tables);
        }
        self.jvms.insert(id, profiled);
        self.scans.ask_for_one();
        added.inspect_err(|_| self.forget(id)).map(|()| id)
    }

    pub fn relabel(&mut self, id: JvmId, labels: Labels) {
        if let Some(jvm) = self.jvms.get_mut(&id) {
            jvm.labels = labels.into();
        }
    }

    /// Does what each event needs in a JVM. An event that fails costs no other. Returns the
    /// failures of those that are not optional.
    pub fn set_up_events(&mut self, id: JvmId) -> Vec<(Event, anyhow::Error)> {
        let mut failures = Vec::new();
        let Some(Profiled {
            process,
            code,
            probes,
            set_up: done,
            trackers,
            event_notes: notes,
            ..
        }) = self.jvms.get_mut(&id)
        else {
            return failures;
        };
        for (event, set_up) in
            self.shared.events.iter().filter_map(|it| Some((it, source(*it).set_up?)))
        {
            let (jvm, sampler, tables) =
                (&mut code.jvm, &mut self.sampler, &mut self.shared.tables);
            let (count, known) = (probes.len(), jvm.layout.probes);
            let result = set_up(&mut Installer { process, jvm, sampler, tables, probes, notes });
            if result.is_err() {
                probes.truncate(count);
                jvm.layout.probes = known;
            }
            match result {
                Ok(tracker) => {
                    done.push(*event);
                    trackers.all.extend(tracker.map(|tracker| (*event, tracker)));
                    self.lacking.remove(event);
                }
                Err(error) if self.optional.contains(event) => {
                    self.notices.add(format!(
                        "{} is left out for process {}: {error}",
                        event.name,
                        process.pid()
                    ));
                }
                Err(error) => failures.push((*event, error)),
            }
        }
        failures
    }

    /// Stops sampling a JVM, takes in its last samples, and frees all that was held for it.
    pub fn remove(&mut self, id: JvmId) {
        let Some(pid) = self.jvms.get(&id).map(|jvm| jvm.process.pid()) else { return };
        self.flush();
        self.shared.tables.remove_jvm(pid);
        self.catch_up();
        self.take_losses();
        self.forget(id);
    }

    fn forget(&mut self, id: JvmId) {
        if let Some(mut jvm) = self.jvms.remove(&id) {
            jvm.finish_tracking(&mut self.shared);
            self.shared.describe(&jvm, &self.sampler);
            self.shared.tables.change_mappings(id.0, jvm.code.space.unmap_all());
            self.shared.tables.remove_recipe(id.0);
            self.has_orphaned_rules = true;
        }
    }

    /// This can read all of the kernel's rules, so do it rarely.
    pub fn drop_orphaned_rules(&mut self) {
        if std::mem::take(&mut self.has_orphaned_rules) {
            let libraries = self.jvms.values().flat_map(|jvm| jvm.code.space.library_ids());
            let owners = self.jvms.keys().map(|id| id.0).chain(libraries).collect();
            self.shared.tables.keep_rules_of(&owners);
        }
    }

    pub fn counts(&self) -> Counts {
        let Shared { samples, walked_again, without_stacks, ref tables, .. } = self.shared;
        Counts {
            samples,
            walked_again,
            lost: self.sampler.lost() + without_stacks,
            failed_map_updates: tables.failed_updates,
        }
    }

    /// The addresses of the nmethods that samples have had, in any JVM.
    pub fn sampled_nmethods(&self) -> Vec<u64> {
        self.jvms.values().flat_map(|jvm| jvm.symbols.nmethods()).collect()
    }

    pub fn jvm_count(&self) -> usize {
        self.jvms.len()
    }

    /// Waits a little, and no longer than `limit`, then takes in samples and removes the JVMs that
    /// have ended. Returns whether `stop` is readable.
    pub fn wait(&mut self, stop: &impl AsFd, limit: Duration) -> bool {
        let limit = limit.min(self.look_for_waits());
        if self.shared.libraries.has_grown()
            || self.caches_checked.elapsed() >= CACHE_CHECK_INTERVAL
        {
            self.fit_caches();
        }
        let exits = self.jvms.values().map(|jvm| jvm.process.as_fd());
        let sources = [stop.as_fd(), self.sampler.as_fd()].into_iter().chain(exits);
        let mut events: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let longest = if self.shared.is_watchful { WATCHFUL_INTERVAL } else { CALM_INTERVAL };
        // A signal interrupts this, and shows in the next round.
        let (began, timeout) = (Instant::now(), limit.min(longest));
        let _ = poll(&mut events, Timespec::try_from(timeout).ok().as_ref());
        let has_happened = |event: &PollFd<'_>| !event.revents().is_empty();
        if has_happened(&events[0]) {
            return true;
        }
        let exited = self.jvms.keys().zip(&events[2..]).filter(|(_, event)| has_happened(event));
        let mut ended: Vec<JvmId> = exited.map(|(id, _)| *id).collect();
        self.shared.is_watchful = began.elapsed() < timeout;
        self.drain();
        self.take_losses();
        if self.sampler.has(Trigger::Allocation) {
            self.jvms.values_mut().for_each(|jvm| jvm.take_census(&mut self.shared));
        }
        self.jvms.values_mut().for_each(|jvm| jvm.review_contexts(&mut self.shared.tables));
        if self.reviewed.is_none_or(|it| it.elapsed() >= REVIEW_INTERVAL) {
            self.review();
        }
        for (id, jvm) in self.jvms.iter().filter(|(_, jvm)| jvm.is_replaced) {
            let pid = jvm.process.pid();
            self.notices
                .add(format!("process {pid} has called exec, so the JVM that was in it is gone"));
            ended.push(*id);
        }
        ended.into_iter().for_each(|id| self.remove(id));
        false
    }

    fn fit_caches(&mut self) {
        let mut tables = self.shared.libraries.tables();
        let tables = tables.iter_mut().map(|it| it as &mut dyn Cache);
        cache::fit(
            self.jvms.values_mut().flat_map(Profiled::caches).chain(tables).collect(),
            CACHE_BYTES,
        );
        self.caches_checked = Instant::now();
    }

    fn review(&mut self) {
        self.reviewed = Some(Instant::now());
        self.jvms.values_mut().for_each(Profiled::check_for_exec);
        let failure = self.shared.tables.last_failure.take();
        self.notices.add_once(failure.map(|cause| {
            format!("the kernel refused an update of jprof's maps: {cause}, so stacks can be cut or guessed; give jprof more memory")
        }));
        for (_, tracker) in self.jvms.values_mut().flat_map(|jvm| &mut jvm.trackers.all) {
            tracker.tidy(&mut self.shared.tables);
        }
        if self.sampler.has(Trigger::Native) {
            self.notices.add_once(self.native_calls.review(|| self.sampler.native_calls()));
        }
        if self.sampler.has(Trigger::Timer) {
            self.notices
                .add_once(highest_frequency().and_then(|it| self.shared.ticks.note_limit(it)));
        }
        let before = monotonic_nanos();
        match self.sampler.cover_new_cpus() {
            Ok(false) => {}
            Ok(true) => self.shared.ticks.started = before,
            Err(error) => self
                .notices
                .add_once(Some(format!("cannot sample a CPU that has come online: {error}"))),
        }
    }

    /// Whether the round is old or large enough to be ended.
    pub fn is_round_due(&self) -> bool {
        self.shared.round.is_due()
    }

    pub fn end_round(&mut self) -> Round {
        let end = monotonic_nanos();
        self.flush();
        self.close_round(end)
    }

    /// Stops all sampling, and ends the last round.
    pub fn stop(&mut self) -> Round {
        let end = monotonic_nanos();
        self.flush();
        self.sampler.stop();
        for jvm in self.jvms.values_mut() {
            // What is freed while the probes are being taken out would seem to have leaked.
            jvm.finish_tracking(&mut self.shared);
            jvm.probes.clear();
        }
        while self.drain().is_some() {}
        for jvm in self.jvms.values_mut() {
            let unfinished = jvm.pauses.cut_short(end);
            jvm.add_pause(unfinished, &mut self.shared);
        }
        self.shared.round.cut_off_waits_at(end);
        self.close_round(end)
    }

    fn close_round(&mut self, end: u64) -> Round {
        // A JVM with no samples has still been watched for this time.
        self.jvms.values().for_each(|jvm| self.shared.describe(jvm, &self.sampler));
        self.take_losses();
        let events = self.shared.events.iter().copied().filter(|it| !self.lacking.contains(it));
        let round = self.shared.round.close(end, events.collect(), self.shared.ticks.period());
        for jvm in self.jvms.values_mut() {
            let lasting = jvm.last_throttle.take().filter(|it| it.range.end > end);
            lasting
                .into_iter()
                .for_each(|it| self.shared.round.builder(&jvm.labels).waits.throttles.push(it));
        }
        round
    }
}
