//! Narrows what a batch has beside its samples to a range of time.

use jprof_model::samples::{Batch, TimeRange};

/// Must come before any sample is dropped, since the samples tell how busy the range was.
pub fn narrow(batch: &mut Batch, range: &TimeRange) {
    for (event, sampling) in &mut batch.events {
        let (mut all, mut inside) = (0.0, 0.0);
        for sample in batch.samples.iter().filter(|sample| sample.event == *event) {
            let taken = sample.samples_taken(batch.is_timed) as f64;
            all += taken;
            inside += if range.contains(&sample.time) { taken } else { 0.0 };
        }
        if inside < all {
            sampling.quality.scale(inside / all);
        }
    }
    batch.losses.retain_mut(|loss| loss.clip(range));
    batch.stalls.retain_mut(|stall| {
        stall.range = stall.range.start.max(range.start)..stall.range.end.min(range.end);
        !stall.range.is_empty()
    });
    let start = batch.range.start.max(range.start);
    batch.range = start..batch.range.end.min(range.end).max(start);
}
