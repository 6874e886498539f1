//! Takes in what the kernel has recorded, and looks for the waits that it has not walked.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{JvmId, Recorder, monotonic_nanos};
use crate::sampler::{Record, Trigger};

/// Bounds a drain, so that its caller can see to signals and clocks even when samples pour in.
const DRAIN_TIME: Duration = Duration::from_millis(20);

impl Recorder {
    /// Takes in some of the waiting records, and returns the time of the last if there were any.
    pub(super) fn drain(&mut self) -> Option<u64> {
        let mut latest = None;
        self.sampler.drain(Instant::now() + DRAIN_TIME, |record| match record {
            Record::Sample(sample) => {
                latest = Some(sample.header.time);
                self.shared.samples += 1;
                if let Some(jvm) = self.jvms.get_mut(&JvmId(sample.header.jvm)) {
                    jvm.take(&sample, &mut self.shared);
                }
            }
            Record::Return(record) => {
                latest = Some(record.time);
                if let Some(jvm) = self.jvms.get_mut(&JvmId(record.state.jvm)) {
                    let (waits, mut sink) = jvm.waits(&mut self.shared);
                    waits.close(record, self.scans.interval, &mut sink);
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

    /// Brings the round up to now, with the time of threads that are still blocked.
    pub(super) fn flush(&mut self) {
        let Some(time) = self.scan_threads() else { return self.catch_up() };
        for jvm in self.jvms.values_mut() {
            let (waits, mut sink) = jvm.waits(&mut self.shared);
            waits.flush(time, &mut sink);
        }
    }

    /// Walks the threads that are away with no walk. Returns when it began.
    pub(super) fn scan_threads(&mut self) -> Option<u64> {
        let (began, time) = (Instant::now(), monotonic_nanos());
        let unwalked =
            self.sampler.has(Trigger::Switch).then(|| self.sampler.unwalked_switches())?;
        let sightings = self.sampler.scan_threads();
        let draining = Instant::now();
        self.catch_up();
        // The records had to be taken in anyway.
        let began = began + draining.elapsed();
        let mut by_jvm: HashMap<JvmId, Vec<_>> = HashMap::new();
        for found in sightings.iter().flatten() {
            by_jvm.entry(JvmId(found.0.state.jvm)).or_default().push(found);
        }
        for (id, sightings) in by_jvm {
            let Some(jvm) = self.jvms.get_mut(&id) else { continue };
            let caught = sightings.iter().filter_map(|(it, place)| Some((it, place.as_ref()?)));
            for (sighting, place) in caught.filter(|(it, _)| self.sampler.is_still_away(it)) {
                let wait = jvm.walk_waiting(&sighting.state, place, &mut self.shared);
                if self.sampler.is_still_away(sighting) {
                    jvm.open_wait(wait, &mut self.shared);
                }
            }
            let (waits, mut sink) = jvm.waits(&mut self.shared);
            waits.reconcile(sightings.iter().map(|it| &it.0.state), time, &mut sink);
        }
        self.scans.note(began, unwalked);
        sightings.map(|_| time)
    }
}
