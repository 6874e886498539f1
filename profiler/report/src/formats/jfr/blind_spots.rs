//! Works out what the JDK's recorder cannot see or has lost, so that a profile of its file can say
//! so.

use std::collections::BTreeSet;

use jprof_model::{
    events::Event,
    loss::{Loss, LossKind},
};

use super::{
    chunk::Chunk,
    schema::{CPU_TIME_SAMPLE, EXECUTION},
    settings::Settings,
};
use crate::formats::ReadError;

const DATA_LOSS: &str = "jdk.DataLoss";

/// Returns the notes for one chunk. `wanted` is as in [`Reading`](crate::formats::Reading).
pub fn notes(
    chunk: &Chunk<'_>,
    settings: &Settings,
    wanted: &BTreeSet<Event>,
    lacks_first_allocations: bool,
) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    // Only the JDK declares this type.
    if chunk.type_named(DATA_LOSS).is_none() {
        return notes;
    }
    let is_shown = |event| wanted.is_empty() || wanted.contains(&event);
    let has = |name| chunk.used_type(name).is_some();
    if is_shown(Event::CPU) && has(EXECUTION) && !has(CPU_TIME_SAMPLE) {
        notes.insert(
            "the JDK samples at most five threads in each period, and only in Java code, so its CPU time lacks native code and the JVM's own threads, and is too low while more than five threads run".into(),
        );
    }
    if is_shown(Event::ALLOC) && lacks_first_allocations {
        notes.insert(
            "the first allocation sample of each thread that is older than the recording is left out, since the JDK weighs it with all that the thread had allocated before".into(),
        );
    }
    let threshold = settings.lock_threshold();
    if wanted.contains(&Event::LOCK) && !threshold.is_zero() {
        notes.insert(format!(
            "the JDK recorded a wait for a lock only if it took {threshold:?} or more, so shorter waits are missing however many there were; lower its locking-threshold to see them"
        ));
    }
    if has(DATA_LOSS) {
        notes.insert(
            "the JDK lost an unknown number of events when its buffers were full (jdk.DataLoss), so totals may be too low; raise memorysize in -XX:FlightRecorderOptions".into(),
        );
    }
    notes
}

/// Returns the losses of CPU time samples for which the JDK had no room.
pub fn losses(chunk: &Chunk<'_>) -> Result<Vec<Loss>, ReadError> {
    let mut losses = Vec::new();
    chunk.each_event_named("jdk.CPUTimeSamplesLost", |lost| {
        // The JDK reports a loss after the fact, and does not say when it began.
        let time = chunk.header.time(lost.number("startTime").unwrap_or(0));
        losses.push(Loss {
            range: time..time.saturating_add(1),
            event: Some(Event::CPU),
            samples: lost.number("lostSamples").unwrap_or(0),
            kind: LossKind::Samples,
        });
        Ok(())
    })?;
    Ok(losses)
}
