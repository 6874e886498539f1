//! Routes the kernel's records and the recorder's polls to the parts that record one JVM.

use std::{sync::Arc, time::Duration};

use jprof_common::{
    loss::{Unsent, UnsentKey},
    record::{
        EVENT_ALLOCATION, EVENT_RELEASE, EVENT_REPLY, EVENT_RESPONSE, EVENT_SWITCH, EVENT_TIMER,
        Outcome,
    },
    wait::WaitTimes,
};
use jprof_model::{Pid, samples::Labels};

use super::{
    Plan,
    clock::monotonic_nanos,
    early_end::EarlyEnd,
    in_flight::{InFlightPolls, delay_note, in_flight_budget},
    jvm_events::JvmEvents,
    memory::{Census, TlabSizes, add_heap_sample},
    replies, responses,
    round::{OpenRound, RecordKind},
    stacks::{JvmReader, ProbePages, RecipeUpdater, SharedReads, Unwinder},
    stalls::Stalls,
    ticks::Ticks,
    unsent,
    waits::{Joining, PlatformWaits, PollBudget, Rivals, UnmountedPolls, holders, reentry_budget},
};
use crate::{
    bpf::{Effort, Record, Trigger},
    record::kernel::{KernelMaps, RecordSource, ScannedThread},
    target::budget::CpuBudget,
    unwind::{raw_sample::RawSample, symbolize::WalkedStack},
};

/// The state that all JVMs have in common. Each part is given only the fields that it needs.
pub struct Shared {
    pub round: OpenRound,
    pub effort: Effort,
    ends_early_after: Option<u64>,
    pub unwinder: Unwinder,
    pub ticks: Ticks,
    /// How many samples the kernel has sent.
    pub samples: u64,
    /// Whether the next samples should be read soon, because what they refer to may not last.
    pub polls_soon: bool,
    pub reentry_budget: CpuBudget,
    pub in_flight_budget: CpuBudget,
    pub rivals: Rivals,
    unmounted_budget: PollBudget,
    census: Census,
}

impl Shared {
    pub fn new(plan: &Plan) -> Self {
        Self {
            effort: plan.effort,
            ends_early_after: plan.ends_early_after,
            unwinder: Unwinder::default(),
            round: OpenRound::new(
                plan.events.iter().copied().collect(),
                plan.is_stored || plan.is_explained,
            ),
            ticks: Ticks::new(plan.frequency),
            samples: 0,
            polls_soon: true,
            reentry_budget: reentry_budget(),
            in_flight_budget: in_flight_budget(),
            rivals: Rivals::default(),
            unmounted_budget: PollBudget::default(),
            census: Census::new(plan.effort),
        }
    }
}

pub struct RecordedJvm {
    pub reader: JvmReader,
    /// The labels choose the batch that the JVM's samples go into.
    pub labels: Arc<Labels>,
    pub events: JvmEvents,
    pub early_end: EarlyEnd,
    recipe: RecipeUpdater,
    probe_pages: ProbePages,
    tlab_sizes: TlabSizes,
    waits: PlatformWaits,
    unmounted: UnmountedPolls,
    in_flight: InFlightPolls,
    stalls: Stalls,
    /// When the JVM was added, or last had a sample.
    active_at: u64,
}

impl RecordedJvm {
    pub fn new(reader: JvmReader, labels: Arc<Labels>, shared: &Shared) -> Self {
        Self {
            reader,
            labels,
            events: JvmEvents::default(),
            early_end: EarlyEnd::new(shared.ends_early_after),
            recipe: RecipeUpdater::default(),
            probe_pages: ProbePages::default(),
            tlab_sizes: TlabSizes::default(),
            waits: PlatformWaits {
                joining: shared.effort.favours_slow_work.then(Joining::default),
                ..PlatformWaits::default()
            },
            unmounted: UnmountedPolls::default(),
            in_flight: InFlightPolls::default(),
            stalls: Stalls::default(),
            active_at: monotonic_nanos(),
        }
    }

    /// Whether the looks for new libraries, virtual threads and calls of `exec` can wait.
    pub fn is_quiet(&self, now: u64, shared: &Shared) -> bool {
        Duration::from_nanos(now.saturating_sub(self.active_at)) > shared.effort.quiet_time
    }

    pub fn take(
        &mut self,
        record: Record<'_>,
        reads: &mut SharedReads,
        shared: &mut Shared,
        maps: &mut dyn KernelMaps,
    ) {
        let reader = &mut self.reader;
        let output = &mut shared.round.output(&self.labels);
        match record {
            Record::Sample(sample) if sample.header.event == EVENT_RESPONSE => {
                let WaitTimes { since, end, .. } = sample.header.wait;
                self.early_end.note_duration(end.saturating_sub(since), end);
                responses::take(&sample, &mut self.in_flight.tracker, reader, output.batch());
            }
            Record::Sample(sample) if sample.header.event == EVENT_REPLY => {
                replies::take(&sample, reader, output.batch());
            }
            Record::Sample(sample) => {
                reader.code.shared_reads = Some(reads.after(sample.header.time, reader.jvm()));
                self.take_sample(&sample, shared, maps);
                self.reader.code.shared_reads = None;
            }
            Record::UnwalkedWait(wait) => {
                self.waits.take_unwalked(wait, reader, output, &mut self.early_end)
            }
            Record::Pause(pause) => self.stalls.take_pause(pause, reader, output),
            Record::Throttle(throttle) => self.stalls.take_throttle(throttle, reader.pid(), output),
            Record::MemoryStatus(status) => {
                self.events.trackers.take_status(status, reader, output)
            }
            Record::FullTlab(tlab) => output.batch().allocations.add_tlab(reader.pid(), tlab),
        }
    }

    fn take_sample(
        &mut self,
        sample: &RawSample<'_>,
        shared: &mut Shared,
        maps: &mut dyn KernelMaps,
    ) {
        let header = sample.header;
        self.active_at = self.active_at.max(header.time);
        let stack = self.checked_stack(sample, shared, maps);
        let is_wait = header.event == EVENT_SWITCH;
        let waited = u64::from(is_wait) * header.wait.end.saturating_sub(header.wait.since);
        self.early_end.note_sample(
            &stack.context,
            waited,
            header.time,
            shared.round.clock_origin(),
        );
        let reader = &mut self.reader;
        if reader.is_replaced() {
            return;
        }
        let output = &mut shared.round.output(&self.labels);
        if is_wait {
            let place = self.waits.take_walked(sample, stack, &mut shared.rivals, reader, output);
            return place
                .into_iter()
                .for_each(|it| maps.note_idle_place(Pid(header.thread_id), it));
        }
        if stack.is_lost() {
            let kind = RecordKind { code: header.event, is_preempted: false, has_lock: false };
            output.note_lost_stack(kind, header.time..header.time + 1);
        }
        if output.wants_holders && [EVENT_RELEASE, EVENT_TIMER].contains(&header.event) {
            holders::take_possible_holder(header, &stack, &mut self.waits.threads, reader, output);
        }
        if header.event == EVENT_ALLOCATION {
            self.tlab_sizes.add(header);
            add_heap_sample(header, &stack.thread, reader, output);
        }
        self.events.take_sample(header, &stack, shared.ticks.tick(header), reader, output);
    }

    /// Returns a sample's stack as it will be recorded. On the way this can find that the process
    /// has called `exec`.
    fn checked_stack<'a>(
        &mut self,
        sample: &RawSample<'a>,
        shared: &mut Shared,
        maps: &mut dyn KernelMaps,
    ) -> WalkedStack<'a> {
        let reader = &mut self.reader;
        let mut stack = shared.unwinder.check(sample, reader, maps, &mut shared.polls_soon);
        shared.polls_soon |= sample.snapshot.is_some() && shared.effort.follows_wake_ups;
        self.recipe.has_missed |= stack.context.is_missed;
        if sample.header.event == EVENT_TIMER && self.events.has_probes() {
            self.probe_pages.mark_own_work(&reader.process, &mut stack);
        }
        reader.send_mapping_changes(maps);
        // A sample from just before an `exec` cannot be walked again after it.
        if stack.outcome > Outcome::Truncated {
            reader.check_for_exec();
        }
        stack
    }

    pub fn restore_unsent(&self, key: UnsentKey, total: &Unsent, shared: &mut Shared) {
        let output = &mut shared.round.output(&self.labels);
        unsent::restore(
            key,
            total,
            self.reader.pid(),
            &self.events.trackers,
            &shared.ticks,
            output,
        );
    }

    /// Takes the JVM's threads from a scan that began at `time`. All records from before the end
    /// of the scan must have been taken.
    pub fn take_scan(
        &mut self,
        threads: &[&ScannedThread],
        time: u64,
        source: &impl RecordSource,
        maps: &mut dyn KernelMaps,
        shared: &mut Shared,
    ) {
        let reader = &mut self.reader;
        let unwinder = &mut shared.unwinder;
        let output = &mut shared.round.output(&self.labels);
        self.stalls.start_counting_pauses(reader.jvm(), time);
        self.waits.take_scan(threads, time, source, reader, unwinder, output);
        if let Some(joining) = &mut self.waits.joining {
            let joined = joining.finish_scan(reader.pid(), &self.waits.threads, output.batch());
            joined.into_iter().for_each(|(thread, since)| maps.note_idle_wait(thread, since));
        }
        if output.wants_holders {
            let virtual_threads = self.unmounted.virtual_threads();
            holders::log_for_open_waits(
                time,
                &mut self.waits,
                virtual_threads,
                reader,
                unwinder,
                output,
            );
        }
    }

    /// Logs the waits that still go on, up to `time`, which must be the time of the last scan.
    pub fn flush_waits(&mut self, time: u64, shared: &mut Shared) {
        self.waits.flush(time, &mut self.reader, &mut shared.round.output(&self.labels));
        self.unmounted.flush(
            &self.waits.threads,
            &mut shared.unmounted_budget,
            &mut self.reader,
            &mut shared.unwinder,
            &mut shared.round.output(&self.labels),
        );
    }

    pub fn next_unmounted_poll(&self, now: u64, shared: &Shared) -> u64 {
        let can_wait = self.unmounted.virtual_threads().is_none() && self.is_quiet(now, shared);
        if can_wait { u64::MAX } else { self.unmounted.next_poll() }
    }

    pub fn poll_unmounted_if_due(&mut self, now: u64, shared: &mut Shared) {
        if self.next_unmounted_poll(now, shared) > now {
            return;
        }
        self.unmounted.poll_if_due(
            &self.waits.threads,
            &mut shared.unmounted_budget,
            &mut self.reader,
            &mut shared.unwinder,
            &mut shared.round.output(&self.labels),
        );
    }

    pub fn next_reentry_poll(&self) -> Option<u64> {
        self.waits.reentries.next_poll()
    }

    pub fn poll_reentries(&mut self, shared: &mut Shared, maps: &mut dyn KernelMaps) {
        let PlatformWaits { threads, reentries, .. } = &mut self.waits;
        shared.reentry_budget.spend(|| reentries.poll(threads, self.reader.jvm(), maps));
    }

    /// Returns `None` as long as the JVM has no server whose requests in flight can be listed.
    pub fn next_request_poll(&mut self) -> Option<u64> {
        self.in_flight.next_poll(&self.reader)
    }

    pub fn poll_requests(&mut self, shared: &mut Shared) {
        let Self { in_flight, reader, waits, labels, .. } = self;
        let origin = shared.round.clock_origin();
        let batch = shared.round.output(labels).into_batch();
        shared.in_flight_budget.spend(|| {
            in_flight.poll(
                reader,
                &waits.threads,
                origin,
                shared.effort.relaxed_poll_interval,
                batch,
            )
        });
        let served = shared.in_flight_budget.spend(|| in_flight.tracker.on_virtual_threads());
        self.unmounted.take_served(served);
        batch.notes.extend(delay_note(reader.pid(), &shared.in_flight_budget));
    }

    pub fn take_census(&mut self, shared: &mut Shared) {
        let batch = shared.round.output(&self.labels).into_batch();
        shared.census.take(&mut self.reader, batch, &mut shared.polls_soon);
    }

    pub fn update_recipe(&mut self, maps: &mut dyn KernelMaps) {
        self.recipe.update_if_due(&mut self.reader, maps);
    }

    pub fn finish_tracking(&mut self, shared: &mut Shared, maps: &mut dyn KernelMaps) {
        self.events.finish_tracking(maps, &mut self.reader, &mut shared.round.output(&self.labels));
    }

    pub fn cut_pause_short(&mut self, end: u64, shared: &mut Shared) {
        self.stalls.cut_pause_short(end, self.reader.pid(), &mut shared.round.output(&self.labels));
    }

    /// Carries over what lasts into the round that begins at `start`.
    pub fn begin_round(&mut self, start: u64, shared: &mut Shared) {
        self.unmounted.begin_round();
        self.early_end.begin_batch(start);
        self.stalls.carry_throttle_over(start, &mut shared.round.output(&self.labels));
    }

    /// Gives the JVM a batch in this round, with the name of its program, its requests in flight,
    /// and notes on what cannot be seen of it. `interval` is the user's choice of bytes between two samples of memory.
    pub fn describe(&self, interval: Option<u32>, source: &impl RecordSource, shared: &mut Shared) {
        let pid = self.reader.pid();
        let batch = shared.round.output(&self.labels).into_batch();
        batch.programs.extend(self.reader.program.clone().map(|name| (pid, name)));
        batch
            .traced_services
            .extend(self.reader.contexts.service_name().map(|it| (pid, it.into())));
        batch.notes.extend(self.reader.context_notes().chain(self.events.notes().iter().cloned()));
        batch.notes.extend(interval.and_then(|interval| self.tlab_sizes.note(pid, interval)));
        self.in_flight.describe(pid, &self.waits.threads, batch);
        if source.has(Trigger::Switch) {
            batch.notes.extend(Stalls::note(&self.reader));
            batch.notes.extend(self.unmounted.notes(pid));
            batch.notes.extend(source.limitations().into_iter().map(String::from));
        }
    }
}
