//! How an event was sampled, and how far its samples can be trusted.

use std::{collections::BTreeMap, time::Duration};

use jprof_common::record::Outcome;

use crate::SaturatingSum;

/// How one event was sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The period of the sampling timer, which is never zero.
    pub period: Duration,
    pub quality: Quality,
}

impl Sampling {
    pub fn every(period: Duration) -> Self {
        Self { period, quality: Quality::default() }
    }
}

/// Counts of samples that say how far a profile can be trusted. All are zero if a file does not
/// store them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quality {
    /// The samples that were kept, by how the walk of their stack ended.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Samples with a frame whose code was freed before it could be named.
    pub stale: u64,
    /// Samples in compiled code that records its inlining only at calls and safepoint polls.
    pub approximate: u64,
    /// Samples whose stack is whole, although the unwinder had no rule for one step and guessed.
    pub guessed: u64,
    /// Samples that had a new stack after the memory for stacks was full. Only some were kept.
    pub thinned: u64,
    /// Samples whose thread may have had a span or logging context that could not be read.
    pub missed_contexts: u64,
    /// Samples of memory that could not be tracked long enough to know whether it stayed in use.
    pub untracked: u64,
}

impl Quality {
    pub fn samples(&self) -> u64 {
        self.outcomes.values().copied().saturating_sum()
    }

    /// Estimates the counts for a fraction of the samples. `part` is from 0 to 1.
    pub fn scale(&mut self, part: f64) {
        let counts = [
            &mut self.stale,
            &mut self.approximate,
            &mut self.guessed,
            &mut self.thinned,
            &mut self.missed_contexts,
            &mut self.untracked,
        ];
        for count in self.outcomes.values_mut().chain(counts) {
            *count = (*count as f64 * part).round() as u64;
        }
        self.outcomes.retain(|_, count| *count != 0);
    }

    pub fn add(&mut self, more: &Self) {
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        for (outcome, count) in &more.outcomes {
            add(self.outcomes.entry(*outcome).or_default(), *count);
        }
        add(&mut self.stale, more.stale);
        add(&mut self.approximate, more.approximate);
        add(&mut self.guessed, more.guessed);
        add(&mut self.thinned, more.thinned);
        add(&mut self.missed_contexts, more.missed_contexts);
        add(&mut self.untracked, more.untracked);
    }
}
