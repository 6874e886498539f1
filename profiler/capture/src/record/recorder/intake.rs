//! Keeps the set of JVMs, and decides in which order the kernel's records are read, threads are
//! scanned, JVMs are removed and rounds are closed.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jprof_model::{events::Event, samples::Labels};

use super::{
    Plan,
    clock::{monotonic_nanos, time_until},
    recorded_jvm::{RecordedJvm, Shared},
    round::Round,
    stacks::{JvmReader, SharedReads},
    unsent::UnsentCounts,
    waits::ScanSchedule,
};
use crate::{
    bpf::{Record, SamplerError, Trigger},
    hotspot::{Jvm, context::Wanted},
    record::kernel::{KernelMaps, RecordSource},
    target::process::Process,
    unwind::{symbolize::Spelling, walker::Code},
};

/// One drain of the ring buffer ends after this long, so that its caller can attend to signals
/// and deadlines even while samples pour in.
const DRAIN_TIME: Duration = Duration::from_millis(20);
/// The BPF program samples a process only while its `mm->start_stack` equals the value in the JVM's
/// layout, which is how it notices an `exec`. No process has this value, so it turns sampling off.
const IMPOSSIBLE_STACK_START: u64 = 1;

/// Identifies a JVM for as long as jprof runs. A pid does not, since pids are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JvmId(pub(super) u32);

pub struct Intake<S, M> {
    pub source: S,
    pub maps: M,
    pub shared: Shared,
    pub jvms: HashMap<JvmId, RecordedJvm>,
    scans: ScanSchedule,
    /// Counts the records that the kernel dropped because the ring buffer was full.
    unsent: UnsentCounts,
    /// How the names of Java methods are written.
    spelling: Spelling,
    /// Which parts of a request should be read from each JVM.
    context: Wanted,
    /// How many allocated bytes each sample of memory stands for, if the user has chosen that.
    interval: Option<u32>,
    /// Whether the kernel may still have unwind rules of a JVM that is gone.
    has_orphaned_rules: bool,
}

impl<S: RecordSource, M: KernelMaps> Intake<S, M> {
    pub fn new(source: S, maps: M, plan: &Plan) -> Self {
        Self {
            source,
            maps,
            shared: Shared::new(plan),
            jvms: HashMap::new(),
            scans: ScanSchedule::new(plan.effort),
            unsent: UnsentCounts::default(),
            spelling: if plan.is_stored { Spelling::WithDescriptors } else { Spelling::Stable },
            context: plan.context.clone(),
            interval: plan.interval,
            has_orphaned_rules: false,
        }
    }

    /// Makes the first round begin now.
    pub fn restart_clocks(&mut self) {
        self.shared.round.restart_clock();
        self.unsent.checked_at = monotonic_nanos();
    }

    pub fn add(
        &mut self,
        process: Arc<Process>,
        jvm: Jvm,
        labels: Labels,
    ) -> Result<JvmId, SamplerError> {
        let mut code = Code::new(process.clone(), jvm, &mut self.shared.unwinder.libraries);
        code.space.read_common_tables();
        // If the process has called `exec` already, this value belongs to the next program. So the
        // JVM is checked for life after the value is read.
        let stack_start = process.stack_start().unwrap_or(0);
        code.jvm.layout.stack_start =
            if code.jvm.liveness().is_alive() { stack_start } else { IMPOSSIBLE_STACK_START };
        let id = JvmId(code.jvm.layout.id);
        self.maps.change_mappings(id.0, code.space.take_changes());
        let added = self.maps.add_jvm(process.pid(), &code.jvm.layout);
        let reader = JvmReader::new(process, code, self.spelling, self.context.clone());
        let mut recorded = RecordedJvm::new(reader, labels.into(), &self.shared);
        if added.is_ok() {
            recorded.update_recipe(&mut self.maps);
        }
        self.jvms.insert(id, recorded);
        self.scans.note_new_jvm();
        added.inspect_err(|_| self.forget(id)).map(|()| id)
    }

    /// Stops sampling a JVM, reads its last samples, and frees all that was kept for it.
    pub fn remove(&mut self, id: JvmId) {
        let Some(pid) = self.jvms.get(&id).map(|jvm| jvm.reader.pid()) else { return };
        self.flush();
        self.maps.remove_jvm(pid);
        self.drain_up_to_now();
        self.take_unsent();
        self.forget(id);
    }

    fn forget(&mut self, id: JvmId) {
        if let Some(mut jvm) = self.jvms.remove(&id) {
            jvm.finish_tracking(&mut self.shared, &mut self.maps);
            jvm.describe(self.interval, &self.source, &mut self.shared);
            self.maps.change_mappings(id.0, jvm.reader.code.space.unmap_all().collect());
            self.maps.remove_recipe(id.0);
            self.has_orphaned_rules = true;
        }
    }

    /// Returns the ids of the JVMs and libraries whose unwind rules are still needed, or `None` if
    /// no JVM has gone since the last call.
    pub fn take_remaining_rule_owners(&mut self) -> Option<HashSet<u32>> {
        std::mem::take(&mut self.has_orphaned_rules).then(|| {
            let libraries = self.jvms.values().flat_map(|jvm| jvm.reader.code.space.library_ids());
            self.jvms.keys().map(|id| id.0).chain(libraries).collect()
        })
    }

    /// Reads some of the waiting records, and does the work that they give rise to.
    pub fn take_waiting_records(&mut self) {
        self.drain();
        self.take_unsent();
        if self.source.has(Trigger::Allocation) {
            self.jvms.values_mut().for_each(|jvm| jvm.take_census(&mut self.shared));
        }
        let now = monotonic_nanos();
        for jvm in self.jvms.values_mut().filter(|jvm| !jvm.is_quiet(now, &self.shared)) {
            jvm.update_recipe(&mut self.maps);
        }
    }

    /// Reads some of the waiting records. Returns the time of the last, if there were any.
    fn drain(&mut self) -> Option<u64> {
        let mut latest = None;
        let mut reads = SharedReads::default();
        self.source.drain(Instant::now() + DRAIN_TIME, |record| {
            let (id, time) = record.jvm_and_time();
            latest = Some(time);
            self.shared.samples += u64::from(matches!(record, Record::Sample(_)));
            if let Some(jvm) = self.jvms.get_mut(&JvmId(id)) {
                jvm.take(record, &mut reads, &mut self.shared, &mut self.maps);
            }
        });
        latest
    }

    fn drain_up_to_now(&mut self) {
        let now = monotonic_nanos();
        while self.drain().is_some_and(|latest| latest < now) {}
    }

    /// Accounts for the records that have found the ring buffer full since the last call.
    fn take_unsent(&mut self) {
        let lost = self.source.lost();
        let unattributed = self.unsent.take(lost, &mut self.maps, |key, total| {
            if let Some(jvm) = self.jvms.get(&JvmId(key.jvm)) {
                jvm.restore_unsent(key, total, &mut self.shared);
            }
        });
        if let Some((range, samples)) = unattributed {
            self.shared.round.add_unattributed_loss(range, samples);
        }
    }

    /// Runs the scans and polls that are due. These find the waits that send no record while they
    /// last. Returns the time until the next one is due.
    pub fn look_for_waits(&mut self) -> Duration {
        if !self.source.has(Trigger::Switch) {
            return Duration::MAX;
        }
        if self.source.take_stuck_thread() {
            self.scans.note_stuck_thread();
        }
        if let Some(cutoff) = self.scans.cutoff(monotonic_nanos()) {
            self.scan_threads(cutoff);
        }
        let now = monotonic_nanos();
        for jvm in self.jvms.values_mut() {
            jvm.poll_unmounted_if_due(now, &mut self.shared);
        }
        let next = self.jvms.values().map(|it| it.next_unmounted_poll(now, &self.shared)).min();
        let next_poll = next.map_or(Duration::MAX, time_until).min(self.look_for_reentries());
        next_poll.min(self.look_for_requests(|_| false)).min(self.scans.time_until_urgent())
    }

    /// Polls servers for their requests in flight, as far as the budget allows: those that are due,
    /// and those whose batch `is_ending`. Returns the time until the next such poll is due.
    fn look_for_requests(&mut self, is_ending: impl Fn(&RecordedJvm) -> bool) -> Duration {
        if !self.shared.round.events().contains(&Event::WALL) {
            return Duration::MAX;
        }
        let now = monotonic_nanos();
        let polled = self.jvms.values_mut().filter_map(|jvm| Some((jvm.next_request_poll()?, jvm)));
        let mut due = Vec::from_iter(polled.filter(|(time, jvm)| *time <= now || is_ending(jvm)));
        // The JVM that has waited longest comes first, so that none can take all of the budget.
        due.sort_unstable_by_key(|(time, _)| *time);
        for (_, jvm) in due {
            if self.shared.in_flight_budget.delay().is_zero() {
                jvm.poll_requests(&mut self.shared);
            }
        }
        let next = self.jvms.values_mut().filter_map(RecordedJvm::next_request_poll).min();
        next.map_or(Duration::MAX, time_until).max(self.shared.in_flight_budget.delay())
    }

    /// Polls for threads that have been notified and now wait to take their lock back. Returns the
    /// time until the next such poll is due.
    fn look_for_reentries(&mut self) -> Duration {
        let now = monotonic_nanos();
        if self.shared.reentry_budget.delay().is_zero() {
            for jvm in self.jvms.values_mut() {
                if jvm.next_reentry_poll().is_some_and(|due| due <= now) {
                    jvm.poll_reentries(&mut self.shared, &mut self.maps);
                }
            }
        }
        let next = self.jvms.values().filter_map(RecordedJvm::next_reentry_poll).min();
        next.map_or(Duration::MAX, time_until).max(self.shared.reentry_budget.delay())
    }

    /// Walks the threads that have been waiting since before `cutoff`. Returns the time at which
    /// the scan began, or `None` if the kernel did not scan.
    fn scan_threads(&mut self, cutoff: u64) -> Option<u64> {
        let began = Instant::now();
        let time = monotonic_nanos();
        let scanned = self.source.scan_threads(cutoff);
        let scanning = began.elapsed();
        // The records had to be read anyway, so their time does not count as the scan's.
        self.drain_up_to_now();
        let began = Instant::now();
        let mut by_jvm: HashMap<JvmId, Vec<_>> = HashMap::new();
        for thread in scanned.iter().flatten() {
            by_jvm.entry(JvmId(thread.0.state.jvm)).or_default().push(thread);
        }
        for (id, threads) in by_jvm {
            if let Some(jvm) = self.jvms.get_mut(&id) {
                jvm.take_scan(&threads, time, &self.source, &mut self.maps, &mut self.shared);
            }
        }
        self.scans.note_scan(scanning + began.elapsed());
        scanned.map(|_| time)
    }

    /// Brings the round up to now, including the time of the threads that are still waiting.
    fn flush(&mut self) {
        let Some(time) = self.scan_threads(u64::MAX) else { return self.drain_up_to_now() };
        self.jvms.values_mut().for_each(|jvm| jvm.flush_waits(time, &mut self.shared));
        self.look_for_requests(|_| true);
    }

    /// Ends the round, and begins the next. Its batches do not list the `unavailable` events.
    pub fn end_round(&mut self, unavailable: &BTreeSet<Event>) -> Round {
        let end = monotonic_nanos();
        self.flush();
        for jvm in self.jvms.values_mut().filter(|jvm| jvm.is_quiet(end, &self.shared)) {
            jvm.reader.check_for_exec();
            jvm.update_recipe(&mut self.maps);
        }
        self.close_round(end, unavailable)
    }

    /// Once a service's batch is due to end early, ends those of all services with slow requests. One
    /// of them may have called another, and its explanation then needs both.
    pub fn end_early_batches(&mut self, unavailable: &BTreeSet<Event>) -> Option<Round> {
        let end = monotonic_nanos();
        self.jvms.values().find(|jvm| jvm.early_end.is_due(end))?;
        let scanned = self.scan_threads(u64::MAX);
        let pending = self.jvms.values().filter(|jvm| jvm.early_end.is_pending());
        let services = HashSet::from_iter(pending.map(|jvm| jvm.labels.clone()));
        self.look_for_requests(|jvm| services.contains(&jvm.labels));
        let mut jvms =
            Vec::from_iter(self.jvms.values_mut().filter(|it| services.contains(&it.labels)));
        for jvm in &mut jvms {
            scanned.into_iter().for_each(|time| jvm.flush_waits(time, &mut self.shared));
            jvm.describe(self.interval, &self.source, &mut self.shared);
        }
        let round =
            self.shared.round.close_early(&services, end, unavailable, self.shared.ticks.period());
        jvms.into_iter().for_each(|jvm| jvm.begin_round(end, &mut self.shared));
        Some(round)
    }

    /// Stops all sampling, and ends the last round.
    pub fn stop(&mut self, unavailable: &BTreeSet<Event>) -> Round {
        let end = monotonic_nanos();
        self.flush();
        self.source.stop();
        for jvm in self.jvms.values_mut() {
            // Tracking ends first, since memory that is freed while the probes are being removed
            // would seem to have leaked.
            jvm.finish_tracking(&mut self.shared, &mut self.maps);
            jvm.events.remove_probes();
        }
        while self.drain().is_some() {}
        self.jvms.values_mut().for_each(|jvm| jvm.cut_pause_short(end, &mut self.shared));
        self.shared.round.cut_off_waits_at(end);
        self.close_round(end, unavailable)
    }

    fn close_round(&mut self, end: u64, unavailable: &BTreeSet<Event>) -> Round {
        // A JVM with no samples gets a batch too, which says that it was watched for this time.
        for jvm in self.jvms.values() {
            jvm.describe(self.interval, &self.source, &mut self.shared);
        }
        self.take_unsent();
        let round = self.shared.round.close(end, unavailable, self.shared.ticks.period());
        self.jvms.values_mut().for_each(|jvm| jvm.begin_round(end, &mut self.shared));
        round
    }
}
