//! Wires the stages together: samples in, profiles out.

mod ledger;
mod notices;
mod profiled;
mod sweeps;
mod ticks;

use std::{
    collections::{BTreeSet, HashMap},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    time::{ClockId, clock_gettime},
};

use self::{notices::Notices, profiled::Profiled, sweeps::Sweeps, ticks::Ticks};
use crate::{
    cache::{self, Cache},
    hotspot::{AllocationPoints, Jvm},
    native::Libraries,
    process::Process,
    profile::Event,
    sampler::{Record, Sampler, SamplerError, Tables, Trigger, highest_frequency},
    symbolize::ProfileBuilder,
    walker::{Code, Walker},
};

/// Samples in code that has been seen before wait for up to this long.
const DRAIN_INTERVAL: Duration = Duration::from_millis(50);
/// The same once nothing has come for that long. What is urgent then always wakes jprof.
const IDLE_INTERVAL: Duration = Duration::from_millis(400);
/// Bounds a drain, so that its caller can see to signals and clocks even when samples pour in.
const DRAIN_TIME: Duration = Duration::from_millis(20);
/// For the names and rules of all JVMs together.
const CACHE_BYTES: usize = 256 << 20;
const CACHE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// For what changes without a word: the CPUs, the kernel's limit, and the program in a process.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// Names a JVM for as long as jprof runs, which its pid does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JvmId(u32);

/// Where the samples of each JVM go.
pub trait Destination {
    fn builder(&mut self, jvm: JvmId, event: Event) -> &mut ProfileBuilder;
}

impl Destination for ProfileBuilder {
    fn builder(&mut self, _: JvmId, _: Event) -> &mut ProfileBuilder {
        self
    }
}

pub struct Recorder {
    pub sampler: Sampler,
    pub notices: Notices,
    shared: Shared,
    jvms: HashMap<JvmId, Profiled>,
    sweeps: Sweeps,
    caches_checked: Instant,
    reviewed: Option<Instant>,
    has_orphaned_rules: bool,
    is_idle: bool,
}

/// What all JVMs use.
struct Shared {
    tables: Tables,
    libraries: Libraries,
    walker: Walker,
    events: Vec<Event>,
    ticks: Ticks,
    walked_again: u64,
}

impl Recorder {
    pub fn new(events: &[Event], frequency: u32) -> Result<Self, SamplerError> {
        let (sampler, tables) = Sampler::load(events, frequency)?;
        let (libraries, walker) = Default::default();
        let events = Vec::from_iter(BTreeSet::from_iter(events.iter().copied()));
        let shared = Shared {
            tables,
            libraries,
            walker,
            events,
            ticks: Ticks::new(frequency),
            walked_again: 0,
        };
        Ok(Self {
            sampler,
            notices: Notices::default(),
            reviewed: None,
            shared,
            jvms: HashMap::new(),
            sweeps: Sweeps::new(),
            caches_checked: Instant::now(),
            has_orphaned_rules: false,
            is_idle: false,
        })
    }

    pub fn add(&mut self, process: Arc<Process>, jvm: Jvm) -> Result<JvmId, SamplerError> {
        let Shared { tables, libraries, .. } = &mut self.shared;
        let mut code = Code::new(process.clone(), jvm, libraries);
        code.space.read_common_tables();
        let id = JvmId(code.jvm.layout.id);
        tables.change_mappings(id.0, code.space.take_changes());
        let added = tables.add_jvm(process.pid(), &code.jvm.layout);
        self.jvms.insert(id, Profiled::new(process, code));
        self.sweeps.ask_for_one();
        added.inspect_err(|_| self.forget(id)).map(|()| id)
    }

    /// Does nothing unless allocations are among the events. If it fails, the others go on.
    pub fn probe_allocations(&mut self, id: JvmId) -> anyhow::Result<()> {
        let jvm = self.jvms.get_mut(&id).filter(|_| self.sampler.has(Trigger::Allocation));
        let Some(Profiled { process, code, probes, .. }) = jvm else { return Ok(()) };
        let points = AllocationPoints::find(process, code.jvm.version)?;
        code.jvm.layout.allocation = points.layout;
        self.shared.tables.add_jvm(process.pid(), &code.jvm.layout)?;
        let probe = |offset| self.sampler.probe(process.pid(), &points.library, offset);
        *probes = points.offsets.into_iter().map(probe).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Stops sampling a JVM, takes in its last samples, and frees all that was held for it.
    pub fn remove(&mut self, id: JvmId, destination: &mut impl Destination) {
        let Some(pid) = self.jvms.get(&id).map(|jvm| jvm.process.pid()) else { return };
        self.settle(destination);
        self.shared.tables.remove_jvm(pid);
        self.catch_up(destination);
        self.forget(id);
    }

    fn forget(&mut self, id: JvmId) {
        if let Some(jvm) = self.jvms.remove(&id) {
            self.shared.tables.change_mappings(id.0, jvm.code.space.unmap_all());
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

    /// How many stacks have been walked a second time, in userspace.
    pub fn walked_again(&self) -> u64 {
        self.shared.walked_again
    }

    pub fn failed_map_updates(&self) -> u64 {
        self.shared.tables.failed_updates
    }

    pub fn jvm_count(&self) -> usize {
        self.jvms.len()
    }

    /// Waits a little, and no longer than `limit`, then takes in samples and removes the JVMs that
    /// have ended. Returns whether `stop` is readable.
    pub fn wait(
        &mut self,
        stop: &impl AsFd,
        limit: Duration,
        destination: &mut impl Destination,
    ) -> bool {
        if self.sampler.has(Trigger::Switch)
            && self.sweeps.is_due(|| self.sampler.unwalked_switches())
        {
            self.sweep(destination);
        }
        if self.shared.libraries.has_grown()
            || self.caches_checked.elapsed() >= CACHE_CHECK_INTERVAL
        {
            self.fit_caches();
        }
        let exits = self.jvms.values().map(|jvm| jvm.process.as_fd());
        let sources = [stop.as_fd(), self.sampler.as_fd()].into_iter().chain(exits);
        let mut events: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let longest = if self.is_idle { IDLE_INTERVAL } else { DRAIN_INTERVAL };
        // A signal interrupts this, and shows in the next round.
        let _ = poll(&mut events, Timespec::try_from(limit.min(longest)).ok().as_ref());
        let has_happened = |event: &PollFd<'_>| !event.revents().is_empty();
        if has_happened(&events[0]) {
            return true;
        }
        let exited = self.jvms.keys().zip(&events[2..]).filter(|(_, event)| has_happened(event));
        let mut ended: Vec<JvmId> = exited.map(|(id, _)| *id).collect();
        self.is_idle = self.drain(destination).is_none() && !self.sampler.has(Trigger::Switch);
        if self.reviewed.is_none_or(|it| it.elapsed() >= REVIEW_INTERVAL) {
            self.review();
        }
        for (id, jvm) in self.jvms.iter().filter(|(_, jvm)| jvm.is_replaced) {
            let pid = jvm.process.pid();
            self.notices
                .add(format!("process {pid} has called exec, so the JVM that was in it is gone"));
            ended.push(*id);
        }
        ended.into_iter().for_each(|id| self.remove(id, destination));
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
        if !self.sampler.has(Trigger::Timer) {
            return;
        }
        self.notices.add_once(highest_frequency().and_then(|it| self.shared.ticks.note_limit(it)));
        let before = monotonic_nanos();
        match self.sampler.cover_new_cpus() {
            Ok(false) => {}
            Ok(true) => self.shared.ticks.started = before,
            Err(error) => self
                .notices
                .add_once(Some(format!("cannot sample a CPU that has come online: {error}"))),
        }
    }

    /// Brings the profiles up to now, with the time of threads that are still blocked.
    pub fn settle(&mut self, destination: &mut impl Destination) {
        let Some(time) = self.sweep(destination) else { return };
        for jvm in self.jvms.values_mut() {
            let (ledger, mut books) = jvm.accounts(&self.shared.events, destination);
            ledger.settle(time, &mut books);
        }
    }

    /// Stops all sampling, and takes in the last samples.
    pub fn stop(&mut self, destination: &mut impl Destination) {
        self.settle(destination);
        self.sampler.stop();
        self.jvms.values_mut().for_each(|jvm| jvm.probes.clear());
        while self.drain(destination).is_some() {}
    }

    /// Walks the threads that are away with no walk. Returns when it began.
    fn sweep(&mut self, destination: &mut impl Destination) -> Option<u64> {
        let (began, time) = (Instant::now(), monotonic_nanos());
        let unwalked =
            self.sampler.has(Trigger::Switch).then(|| self.sampler.unwalked_switches())?;
        let sightings = self.sampler.sweep();
        let draining = Instant::now();
        self.catch_up(destination);
        // The records had to be taken in anyway.
        let began = began + draining.elapsed();
        let mut by_jvm: HashMap<JvmId, Vec<_>> = HashMap::new();
        for found in sightings.iter().flatten() {
            by_jvm.entry(JvmId(found.0.state.jvm)).or_default().push(found);
        }
        for (id, sightings) in by_jvm {
            let Some(jvm) = self.jvms.get_mut(&id) else { continue };
            let caught = sightings.iter().filter_map(|(it, place)| Some((it, place.as_ref()?)));
            let walked = caught.filter(|(it, _)| self.sampler.is_still_away(it)).filter_map(
                |(it, place)| {
                    let absence = jvm.walk_absent(&it.state, place, &mut self.shared);
                    self.sampler.is_still_away(it).then_some(absence)
                },
            );
            let walked: Vec<_> = walked.collect();
            let (ledger, mut books) = jvm.accounts(&self.shared.events, destination);
            walked.into_iter().for_each(|absence| ledger.open(absence, &mut books));
            ledger.reconcile(sightings.iter().map(|it| &it.0.state), time, &mut books);
        }
        self.sweeps.note(began, unwalked);
        sightings.map(|_| time)
    }

    /// Takes in all records from before now.
    fn catch_up(&mut self, destination: &mut impl Destination) {
        let now = monotonic_nanos();
        while self.drain(destination).is_some_and(|latest| latest < now) {}
    }

    /// Takes in some of the waiting records, and returns the time of the last if there were any.
    fn drain(&mut self, destination: &mut impl Destination) -> Option<u64> {
        let mut latest = None;
        self.sampler.drain(Instant::now() + DRAIN_TIME, |record| match record {
            Record::Sample(sample) => {
                latest = Some(sample.header.time);
                if let Some(jvm) = self.jvms.get_mut(&JvmId(sample.header.jvm)) {
                    jvm.take(&sample, &mut self.shared, destination);
                }
            }
            Record::Return(record) => {
                latest = Some(record.time);
                if let Some(jvm) = self.jvms.get_mut(&JvmId(record.state.jvm)) {
                    let (ledger, mut books) = jvm.accounts(&self.shared.events, destination);
                    ledger.close(record, self.sweeps.interval, &mut books);
                }
            }
        });
        latest
    }
}

/// The clock that samples carry.
fn monotonic_nanos() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}
