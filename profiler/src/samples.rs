//! The stream that recordings and files give, and that filters and sinks take.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jprof_common::record::Outcome;

use crate::{events::Event, frames::StackTable};

/// Nanoseconds since 1970. A span that starts at zero has only a length.
pub type Span = Range<u64>;

/// What tells one service's profiles from another's. A recording has none.
pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub event: Event,
    /// Its start, in nanoseconds since 1970.
    pub time: u64,
    /// Zero for a sample of one instant. A wait can weigh more, for others that were not walked.
    pub duration: u64,
    /// Samples, or allocated objects. Zero for the later parts of a wait that spans batches.
    pub count: u64,
    /// Nanoseconds, or bytes.
    pub weight: u64,
    /// The size of the one object that was seen, if there is one and it is known.
    pub object_bytes: u32,
    /// An index in the batch's table, as `stack` is.
    pub thread: u32,
    pub stack: u32,
}

/// The samples of a stretch of time, with all that they refer to.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub span: Span,
    /// If not, each sample is a total for the whole span.
    pub is_timed: bool,
    /// All that were recorded, with or without samples.
    pub events: BTreeMap<Event, Sampling>,
    pub table: StackTable,
    pub samples: Vec<Sample>,
}

/// How one event was sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// That of the timer. Never zero.
    pub period: Duration,
    pub quality: Quality,
}

impl Sampling {
    pub fn every(period: Duration) -> Self {
        Self { period, quality: Quality::default() }
    }
}

pub trait Sink {
    fn add(&mut self, batch: &Batch);
}

/// How far a profile can be trusted, in numbers of samples. All zero if a file does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quality {
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Taken, but dropped for want of room in the ring buffer.
    pub lost: u64,
    /// With a frame whose code was freed before it could be named.
    pub stale: u64,
    /// In compiled code that records its inlining only at calls and polls.
    pub approximate: u64,
    /// Whole, but with a step for which there was no rule.
    pub guessed: u64,
    /// With a new stack once the room for stacks was full, so that only some were kept.
    pub thinned: u64,
}

impl Quality {
    pub fn samples(&self) -> u64 {
        self.outcomes.values().copied().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, more: &Self) {
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        for (outcome, count) in &more.outcomes {
            add(self.outcomes.entry(*outcome).or_default(), *count);
        }
        add(&mut self.lost, more.lost);
        add(&mut self.stale, more.stale);
        add(&mut self.approximate, more.approximate);
        add(&mut self.guessed, more.guessed);
        add(&mut self.thinned, more.thinned);
    }
}
