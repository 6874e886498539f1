//! Finds the JDK's allocation samples whose weight is from before the recording.
//!
//! The JDK weighs a `jdk.ObjectAllocationSample` with all that its thread has allocated since that
//! thread's last sample. So a thread's first sample carries its whole earlier life, which can be
//! thousands of times what the recording saw, and charges that to one chance stack.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use jprof_model::samples::TimeRange;

use super::{
    chunk::{Chunk, Object, Reference},
    schema::ALLOCATION_SAMPLE,
};
use crate::formats::ReadError;

/// No thread can fill memory this fast.
const MAX_BYTES_A_NANOSECOND: u64 = 20;
/// A chunk that begins this far from the end of the previous one belongs to another recording.
const MAX_GAP_NANOS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct FirstAllocations {
    /// The time that the recording's chunks have covered so far.
    recording: TimeRange,
    /// The threads that have had a sample in the recording, or were started in it.
    known_threads: HashSet<Reference>,
}

/// The samples of one chunk that are to be left out.
pub struct Overweight(HashSet<SampleKey>);

/// The id of a sample's type, its thread, and its time in ticks.
type SampleKey = (u64, Reference, u64);

fn key(sample: &Object<'_>) -> Option<SampleKey> {
    Some((sample.kind.id, sample.reference("eventThread")?, sample.number("startTime")?))
}

impl Overweight {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, sample: &Object<'_>) -> bool {
        !self.is_empty() && key(sample).is_some_and(|key| self.0.contains(&key))
    }
}

impl FirstAllocations {
    /// Returns the samples to leave out of a chunk. It must be called for each chunk of a file in
    /// turn.
    pub fn find(&mut self, chunk: &Chunk<'_>) -> Result<Overweight, ReadError> {
        let range = chunk.header.range();
        if self.recording.end.abs_diff(range.start) > MAX_GAP_NANOS {
            *self = Self { recording: range.clone(), ..Self::default() };
        }
        self.recording.end = range.end;
        chunk.each_event_named("jdk.ThreadStart", |start| {
            // The main thread has no parent, and is announced only after it has set up the JVM.
            if start.reference("parentThread").is_some_and(|(_, key)| key != 0) {
                self.known_threads.extend(start.reference("thread"));
            }
            Ok(())
        })?;

        let mut overweight = HashSet::default();
        let mut firsts = HashMap::<Reference, SampleKey>::default();
        let mut are_virtual = HashMap::default();
        chunk.each_event_named(ALLOCATION_SAMPLE, |sample| {
            let Some(key @ (_, thread, ticks)) = key(sample) else { return Ok(()) };
            let is_virtual = match are_virtual.entry(thread) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let stored = chunk.constant(thread)?;
                    *new.insert(stored.is_some_and(|(it, _)| it.number("virtual") == Some(1)))
                }
            };
            if is_virtual {
                // The JDK counts allocation by carrier thread and does not name the carrier. So
                // only an impossible weight shows that a virtual thread's sample is a first one.
                let elapsed = chunk.header.time(ticks).saturating_sub(self.recording.start);
                let most = elapsed.saturating_mul(MAX_BYTES_A_NANOSECOND);
                overweight.extend((sample.number("weight") > Some(most)).then_some(key));
            } else if !self.known_threads.contains(&thread) {
                // A chunk's events are not in the order of time.
                let first = firsts.entry(thread).or_insert(key);
                *first = key.min(*first);
            }
            Ok(())
        })?;
        self.known_threads.extend(firsts.keys());
        overweight.extend(firsts.into_values());
        Ok(Overweight(overweight))
    }
}
