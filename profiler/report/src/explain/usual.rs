//! Works out what was usual for a JVM before an incident, so that blame can go to what has changed.
//!
//! In an incident thousands of requests ask about nearly the same half minute. So the totals of each
//! second are worked out once, and kept until the next batch adds sightings.

use std::cell::RefCell;

use foldhash::HashMap;
use jprof_model::samples::TimeRange;

use super::{
    Explainer,
    actor::Origin,
    surroundings::{Surroundings, Topic},
};

const SECOND: u64 = 1_000_000_000;
/// What is usual is taken from this long a time before an incident.
pub(super) const USUAL_NANOS: u64 = 30 * SECOND;

/// The sightings of one origin.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    pub count: usize,
    pub weight: u64,
}

type Totals = HashMap<Origin, Total>;

/// The totals of each topic in whole seconds, by the second's start.
#[derive(Default)]
pub(super) struct KnownSeconds(RefCell<HashMap<(Topic, u64), Totals>>);

pub(super) struct Usual {
    /// The recorded time that the totals are from.
    pub range: TimeRange,
    pub totals: Totals,
}

impl Usual {
    pub fn before(explainer: &Explainer, topic: &Topic, time: u64) -> Self {
        let range = time.saturating_sub(USUAL_NANOS).max(explainer.recorded_range().start)..time;
        let around = &explainer.surroundings;
        let mut known = explainer.known_seconds.0.borrow_mut();
        let (mut totals, mut start) = (Totals::default(), range.start);
        while start < range.end {
            let end = (start - start % SECOND).saturating_add(SECOND).min(range.end);
            let count = || totals_in(around, topic, start..end);
            let part = match end - start {
                SECOND => known.entry((topic.clone(), start)).or_insert_with(count),
                _ => &count(),
            };
            part.iter().for_each(|(origin, total)| add(&mut totals, origin.clone(), *total));
            start = end;
        }
        Self { range, totals }
    }

    pub fn of(&self, origin: &Origin) -> Total {
        self.totals.get(origin).copied().unwrap_or_default()
    }
}

/// A sighting counts where it begins, so that none is in two seconds.
fn totals_in(around: &Surroundings, topic: &Topic, range: TimeRange) -> Totals {
    let mut totals = Totals::default();
    for sighting in around.sightings(topic, &range) {
        if range.contains(&sighting.step.range.start) {
            let total = Total { count: 1, weight: sighting.step.weight };
            add(&mut totals, sighting.actor().origin(), total);
        }
    }
    totals
}

fn add(totals: &mut Totals, origin: Origin, more: Total) {
    let total = totals.entry(origin).or_default();
    total.count += more.count;
    total.weight = total.weight.saturating_add(more.weight);
}
