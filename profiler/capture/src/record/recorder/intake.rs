//! Takes in what the kernel has recorded, and looks for the waits that still go on.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{JvmId, Recorder, monotonic_nanos, profiled::Profiled};
use crate::{
    bpf::{Record, Trigger},
    hotspot::Jvm,
    target::process::Remote,
};

/// Bounds a drain, so that its caller can see to signals and clocks even when samples pour in.
const DRAIN_TIME: Duration = Duration::from_millis(20);

/// Samples that come together have much code in common, so they share what is read of their JVM.
#[derive(Default)]
struct SharedReads(Option<(u32, u64, Remote)>);

impl SharedReads {
    /// None of it was read before `time`.
    fn after(&mut self, time: u64, jvm: &Jvm) -> Remote {
        self.0.take_if(|(id, began, _)| *id != jvm.layout.id || *began < time);
        let fresh = || (jvm.layout.id, monotonic_nanos(), jvm.memory.cached());
        self.0.get_or_insert_with(fresh).2.clone()
    }
}

impl Recorder {
    /// Takes in some of the waiting records, and returns the time of the last if there were any.
    pub(super) fn drain(&mut self) -> Option<u64> {
        let (mut latest, mut reads) = (None, SharedReads::default());
        self.sampler.drain(Instant::now() + DRAIN_TIME, |record| {
            let (id, time) = record.jvm_and_time();
            latest = Some(time);
            self.shared.samples += u64::from(matches!(record, Record::Sample(_)));
            let (Some(jvm), shared) = (self.jvms.get_mut(&JvmId(id)), &mut self.shared) else {
                return;
            };
            match record {
                Record::Sample(sample) => {
                    jvm.code.shared_reads = Some(reads.after(time, &jvm.code.jvm));
                    jvm.take(&sample, shared);
                    jvm.code.shared_reads = None;
                }
                Record::UnwalkedWait(wait) => jvm.take_unwalked_wait(wait, shared),
                Record::Pause(record) => jvm.take_pause(record, shared),
                Record::Throttle(record) => jvm.take_throttle(record, shared),
                Record::Fate(record) => jvm.take_fate(record, shared),
                Record::FullTlab(tlab) => {
                    shared.round.builder(&jvm.labels).allocations.add_tlab(jvm.process.pid(), tlab);
                }
            }
        });
        latest
    }

    /// Takes in all records from before now.
    pub(super) fn catch_up(&mut self) {
        let now = monotonic_nanos();
        while self.drain().is_some_and(|latest| latest < now) {}
    }

    /// Brings the round up to now, with the time of threads that are still waiting.
    pub(super) fn flush(&mut self) {
        let Some(time) = self.scan_threads(u64::MAX) else { return self.catch_up() };
        for jvm in self.jvms.values_mut() {
            jvm.flush_waits(time, &mut self.shared);
            jvm.poll_unmounted(&mut self.shared);
        }
    }

    /// Does what is due of the work that no record asks for. Returns the time until there is more.
    pub(super) fn look_for_waits(&mut self) -> Duration {
        if !self.sampler.has(Trigger::Switch) {
            return Duration::MAX;
        }
        if let Some(cutoff) = self.scans.cutoff(monotonic_nanos()) {
            self.scan_threads(cutoff);
        }
        for jvm in self.jvms.values_mut().filter(|jvm| jvm.unmounted.next_poll <= monotonic_nanos())
        {
            jvm.poll_unmounted_unless_compacting(&mut self.shared);
        }
        let next = self.jvms.values().map(|jvm| jvm.unmounted.next_poll).min();
        next.map_or(Duration::MAX, time_until).min(self.look_for_reentries())
    }

    /// Returns the time until the next look.
    fn look_for_reentries(&mut self) -> Duration {
        let now = monotonic_nanos();
        if self.shared.reentry_budget.delay().is_zero() {
            let is_due =
                |jvm: &&mut Profiled| jvm.reentries.next_poll().is_some_and(|it| it <= now);
            self.jvms
                .values_mut()
                .filter(is_due)
                .for_each(|jvm| jvm.poll_reentries(&mut self.shared));
        }
        let next = self.jvms.values().filter_map(|jvm| jvm.reentries.next_poll()).min();
        next.map_or(Duration::MAX, time_until).max(self.shared.reentry_budget.delay())
    }

    /// Walks the threads that have been waiting since before `cutoff`. Returns when it began.
    fn scan_threads(&mut self, cutoff: u64) -> Option<u64> {
        let (began, time) = (Instant::now(), monotonic_nanos());
        let sightings = self.sampler.scan_threads(cutoff);
        let scanning = began.elapsed();
        self.catch_up();
        // The records had to be taken in anyway.
        let began = Instant::now();
        let mut by_jvm: HashMap<JvmId, Vec<_>> = HashMap::new();
        for found in sightings.iter().flatten() {
            by_jvm.entry(JvmId(found.0.state.jvm)).or_default().push(found);
        }
        for (id, sightings) in by_jvm {
            let Some(jvm) = self.jvms.get_mut(&id) else { continue };
            jvm.pauses.begin(&jvm.code.jvm, time);
            for (wait, rest) in jvm.waits.reconcile(sightings.iter().map(|it| &it.0.state), time) {
                jvm.log_wait(&wait, rest, &mut self.shared);
            }
            let caught = sightings.iter().filter_map(|(it, place)| Some((it, place.as_ref()?)));
            for (sighting, place) in caught.filter(|(it, _)| self.sampler.is_still_away(it)) {
                let wait = jvm.walk_waiting(&sighting.state, place, &mut self.shared);
                if self.sampler.is_still_away(sighting) {
                    jvm.open_wait(wait, &sighting.state, &mut self.shared);
                }
            }
            jvm.note_holders(time, &mut self.shared);
        }
        self.scans.note(scanning + began.elapsed());
        sightings.map(|_| time)
    }
}

fn time_until(time: u64) -> Duration {
    Duration::from_nanos(time.saturating_sub(monotonic_nanos()))
}
