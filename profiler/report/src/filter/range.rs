//! Narrows what a batch has beside its samples to a range of time.

use jprof_model::samples::{Batch, Span};

/// Must come before any sample is dropped, since the samples tell how busy the range was.
pub fn narrow(batch: &mut Batch, range: &Span) {
    for (event, sampling) in &mut batch.events {
        let (mut all, mut inside) = (0.0, 0.0);
        for sample in batch.samples.iter().filter(|sample| sample.event == *event) {
            let draws = sample.draws(batch.is_timed) as f64;
            all += draws;
            inside += if range.contains(&sample.time) { draws } else { 0.0 };
        }
        if inside < all {
            sampling.quality.scale(inside / all);
        }
    }
    batch.losses.retain_mut(|loss| loss.clip(range));
    batch.stalls.retain_mut(|stall| {
        stall.span = stall.span.start.max(range.start)..stall.span.end.min(range.end);
        !stall.span.is_empty()
    });
    let start = batch.span.start.max(range.start);
    batch.span = start..batch.span.end.min(range.end).max(start);
}
