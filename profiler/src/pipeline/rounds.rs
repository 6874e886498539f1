//! Feeds a pipeline with the rounds of a recorder, and ends its intervals.

use std::sync::{Arc, mpsc::Receiver};

use jprof_capture::{record::recorder::Round, unwind::symbolize::SymbolCache};
use jprof_model::samples::{Batch, Labels};
use jprof_report::profile::Profile;

use super::{Aggregation, Destination, Pipeline};

/// What the thread that samples hands to the thread that runs the pipeline.
pub struct EndedRound {
    pub round: Round,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Only the batches of the services with slow requests have ended, and the round goes on.
    Early,
    Round,
    /// The destinations get profiles after this round. A recording has no intervals, and takes its
    /// profiles at the end.
    Interval,
}

impl<D: Destination> Pipeline<D> {
    /// Takes rounds until their sender is dropped. This reads symbol tables and writes files, so it
    /// belongs on a thread that no sample waits for.
    ///
    /// `identify` fills in a batch's services and application, which the recorder does not know.
    pub fn run(
        &mut self,
        rounds: Receiver<EndedRound>,
        mut identify: impl FnMut(&Labels, &mut Batch),
    ) {
        let mut symbols = SymbolCache::default();
        for EndedRound { round, ending } in rounds {
            let mut batches = round.into_batches(&mut symbols);
            batches.iter_mut().for_each(|(labels, batch)| identify(labels, batch));
            match ending {
                Ending::Early => self.add_batches(batches),
                _ => self.add_round(batches, ending == Ending::Interval),
            }
        }
        self.destination.close();
    }

    fn add_batches(&mut self, batches: Vec<(Arc<Labels>, Batch)>) {
        batches.into_iter().for_each(|(labels, batch)| self.add(labels, batch));
        self.destination.end_batches();
    }

    pub fn add_round(&mut self, batches: Vec<(Arc<Labels>, Batch)>, ends_interval: bool) {
        self.add_batches(batches);
        self.destination.end_round(ends_interval);
        if ends_interval {
            let mut profiles = self.take_profiles();
            // The containers of one service can share a series, whose profiles must go in order.
            profiles.sort_by_key(|(_, profile)| profile.coverage.start());
            for (labels, mut profile) in profiles {
                self.destination.add_profile(&labels, &mut profile);
            }
            self.destination.end_interval();
        }
    }
}

impl Destination for Vec<Box<dyn Destination + Send>> {
    fn aggregation(&self) -> Aggregation {
        self.iter().map(|it| it.aggregation()).max().unwrap_or(Aggregation::None)
    }

    fn add_batch(&mut self, labels: &Arc<Labels>, batch: &mut Batch) {
        self.iter_mut().for_each(|it| it.add_batch(labels, batch));
    }

    fn end_batches(&mut self) {
        self.iter_mut().for_each(|it| it.end_batches());
    }

    fn end_round(&mut self, ends_interval: bool) {
        self.iter_mut().for_each(|it| it.end_round(ends_interval));
    }

    fn add_profile(&mut self, labels: &Arc<Labels>, profile: &mut Profile) {
        self.iter_mut().for_each(|it| it.add_profile(labels, profile));
    }

    fn end_interval(&mut self) {
        self.iter_mut().for_each(|it| it.end_interval());
    }

    fn close(&mut self) {
        self.iter_mut().for_each(|it| it.close());
    }
}
