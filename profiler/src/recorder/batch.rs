//! Gathers the samples of one service, for one round.

use std::{collections::BTreeMap, time::Duration};

use super::unsampled::{PoolId, Share, Unsampled};
use crate::{
    events::{Event, Measure},
    frames::{NOT_SAMPLED, Thread},
    samples::{Batch, Quality, Sample, Sampling, Span},
    symbolize::{NamedStack, NativeNames, StackNamer},
};

/// Its times are on the monotonic clock until it is finished.
#[derive(Default)]
pub struct BatchBuilder {
    pub namer: StackNamer,
    pub quality: BTreeMap<Event, Quality>,
    samples: Vec<Sample>,
    unsampled: Unsampled,
}

impl BatchBuilder {
    /// Returns the sample's index.
    pub fn add(&mut self, event: Event, named: NamedStack, span: Span, measure: Measure) -> usize {
        let (NamedStack { thread, stack, .. }, Measure { count, weight, object_bytes }) =
            (named, measure);
        if count != 0 {
            let quality = self.quality.entry(event).or_default();
            *quality.outcomes.entry(named.outcome).or_default() += 1;
            quality.stale += u64::from(named.is_stale);
            quality.approximate += u64::from(named.is_approximate);
            quality.guessed += u64::from(named.is_guessed);
        }
        let (time, duration) = (span.start, span.end.saturating_sub(span.start));
        self.samples.push(Sample {
            event,
            time,
            duration,
            count,
            weight,
            object_bytes,
            thread,
            stack,
        });
        self.samples.len() - 1
    }

    /// Adds time that a thread was away with no walk.
    pub fn add_unsampled(&mut self, pool: PoolId, thread: &Thread, nanos: u64) {
        self.unsampled.add_time(pool, self.namer.thread(thread), nanos);
    }

    /// Notes that about `nanos` of such time belongs to the sample with this index.
    pub fn claim_unsampled(&mut self, pool: PoolId, sample: usize, nanos: f64) {
        self.unsampled.add_claim(pool, sample, nanos);
    }

    /// An estimate.
    pub fn bytes(&self) -> usize {
        self.namer.bytes() + size_of_val(&*self.samples)
    }

    /// `names` must have been read for its namer. `epoch` is when the monotonic clock was at zero.
    pub fn finish(
        mut self,
        names: &NativeNames,
        events: &[Event],
        span: &Span,
        epoch: u64,
        period: Duration,
    ) -> Batch {
        for (share, weight) in self.unsampled.shares() {
            match share {
                Share::Sample(index) => self.samples[index].weight += weight,
                Share::Thread(event, thread) => self.samples.push(Sample {
                    event,
                    time: span.start,
                    duration: span.end - span.start,
                    count: 0,
                    weight,
                    object_bytes: 0,
                    thread,
                    stack: self.namer.marker_stack(NOT_SAMPLED),
                }),
            }
        }
        self.samples.iter_mut().for_each(|sample| sample.time = sample.time.wrapping_add(epoch));
        let sampling = |event: &Event| {
            (*event, Sampling { period, quality: self.quality.remove(event).unwrap_or_default() })
        };
        Batch {
            span: span.start.wrapping_add(epoch)..span.end.wrapping_add(epoch),
            is_timed: true,
            events: events.iter().map(sampling).collect(),
            table: self.namer.finish(names),
            samples: self.samples,
        }
    }
}
