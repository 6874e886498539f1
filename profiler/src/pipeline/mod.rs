//! The one path that samples take to their destinations, in a recording, in `report` and in the agent.
//!
//! ```text
//! rounds ─> identify ─┐            ┌─> Destination::add_batch
//!                     ├─> filter ──┤
//! stored files ───────┘            └─> totals of each service ─> profiles
//! ```
//!
//! A round is what the recorder has gathered from all JVMs over a few seconds, and `identify` says
//! which service each of its batches belongs to. This file works on any operating system. `rounds`
//! adds what only live sampling needs.

#[cfg(target_os = "linux")]
mod rounds;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jprof_model::{
    events::Event,
    samples::{Batch, Labels, Sink, TimeRange},
};
use jprof_report::{
    filter::Filter,
    profile::{Profile, Totals},
};

#[cfg(target_os = "linux")]
pub use self::rounds::{EndedRound, Ending};

/// How much a destination needs the pipeline to add up. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aggregation {
    /// The destination needs no profiles.
    None,
    /// The profiles have a total for each thread and stack.
    ByStack,
    /// The profiles also say how much of each total was for which request.
    ByRequest,
}

/// Something that takes samples from a pipeline, such as files or servers.
///
/// A list of destinations is a destination too, so a new one needs only an entry in that list.
pub trait Destination {
    /// The pipeline asks this once, and adds samples up once for all of its destinations.
    fn aggregation(&self) -> Aggregation {
        Aggregation::None
    }

    /// Takes a batch that has passed the filter except for its last steps, and so still has the
    /// samples of every request and route, also outside the filter's range. Without a filter, it is
    /// not called.
    fn add_all_requests(&mut self, _batch: &Batch, _range: Option<TimeRange>) {}

    /// Takes a batch that has passed the filter. The batch is mutable only to spare a copy: other
    /// destinations and the totals get it next, so every change must be undone before returning.
    fn add_batch(&mut self, _labels: &Arc<Labels>, _batch: &mut Batch) {}

    /// Follows the last of the batches that end together, whether early or with their round.
    fn end_batches(&mut self) {}

    /// Follows the last batch of each round. If the round ends an interval, profiles come next.
    fn end_round(&mut self, _ends_interval: bool) {}

    /// Takes one service's profile of one kind of event, such as `cpu`, for an interval. Profiles
    /// come in the order of their starts. Only the last destination in a list may leave the profile
    /// changed.
    fn add_profile(&mut self, _labels: &Arc<Labels>, _profile: &mut Profile) {}

    /// Follows the last profile of each interval.
    fn end_interval(&mut self) {}

    /// Follows the last round.
    fn close(&mut self) {}
}

pub struct Pipeline<D> {
    /// Without a filter, batches go on as they are. Even a filter that keeps every sample reads all
    /// stacks, to work out which packages are the application's own. The agent leaves that to
    /// whoever reads its files.
    pub filter: Option<Filter>,
    pub destination: D,
    /// The events that are recorded only to explain slow requests. No profile is made of them.
    pub unasked_events: BTreeSet<Event>,
    aggregation: Aggregation,
    /// The totals of each service since the profiles were last taken.
    totals: HashMap<Arc<Labels>, Totals>,
}

impl<D: Destination> Pipeline<D> {
    pub fn new(filter: Option<Filter>, destination: D) -> Self {
        Self {
            filter,
            aggregation: destination.aggregation(),
            destination,
            unasked_events: BTreeSet::new(),
            totals: HashMap::new(),
        }
    }

    /// Batches with equal labels are added up together. Only the agent gives any labels.
    pub fn add(&mut self, labels: Arc<Labels>, mut batch: Batch) {
        let show = |batch: &Batch, range| self.destination.add_all_requests(batch, range);
        if self.filter.as_mut().is_some_and(|filter| !filter.apply_and_show(&mut batch, show)) {
            return;
        }
        self.destination.add_batch(&labels, &mut batch);
        let new_totals = match self.aggregation {
            Aggregation::None => return,
            Aggregation::ByStack => Totals::default,
            Aggregation::ByRequest => Totals::with_requests,
        };
        self.totals.entry(labels).or_insert_with(new_totals).add(&batch);
    }

    /// Returns a profile for each service and event, and starts the totals again from zero. The
    /// profiles of one service are in the order of their events.
    pub fn take_profiles(&mut self) -> Vec<(Arc<Labels>, Profile)> {
        let mut profiles = Vec::new();
        for (labels, totals) in std::mem::take(&mut self.totals) {
            profiles.extend(totals.finish().into_iter().map(|profile| (labels.clone(), profile)));
        }
        profiles.retain(|(_, profile)| !self.unasked_events.contains(&profile.event));
        profiles
    }
}
