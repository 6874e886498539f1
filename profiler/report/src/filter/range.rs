//! Narrows a batch's samples, losses, stalls, responses, replies and counts of quality to a range of time.

use jprof_model::samples::{Batch, TimeRange};

/// A request is followed for this long on either side of the range.
const MARGIN_NANOS: u64 = 60_000_000_000;

/// This must be called before any sample is dropped, since the counts of quality are scaled by the
/// share of the samples that lies in the range.
pub fn scale_quality(batch: &mut Batch, range: &TimeRange) {
    for (event, sampling) in &mut batch.events {
        let mut all = 0.0;
        let mut inside = 0.0;
        for sample in batch.samples.iter().filter(|sample| sample.event == *event) {
            let taken = sample.samples_taken(batch.is_timed) as f64;
            all += taken;
            inside += if range.contains(&sample.time) { taken } else { 0.0 };
        }
        if inside < all {
            sampling.quality.scale(inside / all);
        }
    }
}

/// Whether a batch that covers `time` can have a part of a request that reaches into the range.
pub fn is_near(time: &TimeRange, range: &TimeRange) -> bool {
    time.start < range.end.saturating_add(MARGIN_NANOS)
        && time.end.saturating_add(MARGIN_NANOS) > range.start
}

pub fn narrow(batch: &mut Batch, range: &TimeRange) {
    batch.samples.retain_mut(|sample| sample.clip(range));
    batch.losses.retain_mut(|loss| loss.clip(range));
    // A response is kept whole, since a part of it would give its request a false length.
    batch.responses.retain(|it| it.arrived < range.end && it.written >= range.start);
    batch.replies.retain(|it| it.sent < range.end && it.read >= range.start);
    batch.stalls.retain_mut(|stall| {
        stall.range = stall.range.start.max(range.start)..stall.range.end.min(range.end);
        !stall.range.is_empty()
    });
    let start = batch.range.start.max(range.start);
    batch.range = start..batch.range.end.min(range.end).max(start);
}
