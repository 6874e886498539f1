//! Groups slow requests by their main cause and its culprit.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use jprof_model::samples::{TimeRange, merge_ranges};

use super::{
    Cause, CauseKind, Explainer, Explanation, Resource, TrackedRequest, alike, envelope, length,
    part_of, ranked,
};
use crate::filter::{Identity, ShortId};

/// When there are twice this many groups, those that have lost least are left out.
const MAX_INCIDENTS: usize = 1000;
const MAX_ROUTES: usize = 100;
/// When a group has twice this many separate times, those that lie closest together are joined.
const MAX_TIMES: usize = 200;

/// The slow requests that have one cause and one culprit.
#[derive(Clone, Debug)]
pub struct Incident {
    /// Tells the group from all others of the same stream.
    pub number: u64,
    /// The request that lost most to the cause. Its main cause stands for them all.
    pub example: Explanation,
    /// The time that all requests together lost to the cause.
    pub nanos: u64,
    pub count: u64,
    times: Vec<TimeRange>,
    routes: HashMap<Option<Arc<str>>, u64>,
}

impl Incident {
    /// Returns each route with its number of requests, the most first.
    pub fn routes(&self) -> Vec<(Option<&str>, u64)> {
        ranked(self.routes.iter().map(|(route, count)| (route.as_deref(), *count)))
    }

    /// Returns the time from the start of the first request to the end of the last.
    pub fn range(&self) -> TimeRange {
        envelope(self.times.iter().cloned()).unwrap_or_default()
    }

    /// Returns the times in which its requests went on, in order and without overlaps.
    pub fn times(&self) -> Vec<TimeRange> {
        joined(self.times.clone())
    }

    /// Counts a request that has taken `range`, and has the route and the cause of `request`.
    fn add(&mut self, request: &Explanation, range: &TimeRange, nanos: u64) {
        self.nanos = self.nanos.saturating_add(nanos);
        self.count += 1;
        self.times.push(range.clone());
        if self.times.len() >= 2 * MAX_TIMES {
            self.times = joined(std::mem::take(&mut self.times));
        }
        if self.routes.len() < MAX_ROUTES || self.routes.contains_key(&request.route) {
            *self.routes.entry(request.route.clone()).or_default() += 1;
        }
        let lost = |it: &Explanation| (it.main_cause().map(|it| it.nanos), Reverse(it.id));
        if lost(request) > lost(&self.example) {
            self.example = request.clone();
        }
    }
}

/// Sorts ranges, and joins those that overlap. The smallest gaps are closed too, until at most
/// [`MAX_TIMES`] ranges are left.
fn joined(mut times: Vec<TimeRange>) -> Vec<TimeRange> {
    merge_ranges(&mut times, 0);
    if let Some(rank) = times.len().checked_sub(MAX_TIMES + 1) {
        let mut gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1].start - pair[0].end));
        merge_ranges(&mut times, *gaps.select_nth_unstable(rank).1);
    }
    times
}

/// What the requests of one incident have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    service: Option<Arc<str>>,
    is_task: bool,
    kind: CauseKind,
    resource: Option<Resource>,
    /// The culprit, or where there is none, the place.
    blamed: [Option<Arc<str>>; 2],
}

impl Key {
    pub fn of(request: &Explanation, cause: &Cause) -> Self {
        let blamed = match cause.culprits.first().map(|it| &it.actor) {
            Some(actor) => {
                let [route, pool] = actor.origin();
                let name = route.or_else(|| actor.method.clone()).or(pool);
                [name.or_else(|| actor.pod.clone()), actor.process.clone()]
            }
            None if cause.kind == CauseKind::Unknown => [request.route.clone(), None],
            None => [cause.places.first().map(|it| it.method.clone()), None],
        };
        Self {
            service: request.service.clone(),
            is_task: request.is_task,
            kind: cause.kind,
            resource: cause.resource.clone(),
            blamed,
        }
    }
}

#[derive(Default)]
pub(super) struct Incidents {
    by_key: HashMap<Key, Incident>,
    last_number: u64,
}

impl Incidents {
    /// Returns the number of the group under which each request has been counted.
    pub fn add_all<'a>(
        &mut self,
        explainer: &Explainer,
        requests: impl Iterator<Item = &'a TrackedRequest>,
    ) -> HashMap<Identity, u64> {
        let requests = requests.filter(|it| !explainer.is_awaited_task(it));
        let ranged = Vec::from_iter(requests.map(|it| (it, explainer.range(it))));
        let mut numbers = HashMap::default();
        for similar in alike::groups(&ranged, |(request, range)| (request, range)) {
            let slowest = explainer.explain(similar[0].0);
            for (request, range) in similar {
                numbers
                    .extend(self.add(&slowest, range).map(|it| (request.identity().clone(), it)));
            }
        }
        numbers
    }

    /// Adds a request that has taken `range`, and whose time divides as that of `request` does.
    fn add(&mut self, request: &Explanation, range: &TimeRange) -> Option<u64> {
        let cause = request.main_cause()?;
        let nanos = part_of(length(range), cause.nanos, request.duration());
        let incident = self.by_key.entry(Key::of(request, cause)).or_insert_with(|| {
            self.last_number += 1;
            Incident {
                number: self.last_number,
                example: request.clone(),
                nanos: 0,
                count: 0,
                times: Vec::new(),
                routes: HashMap::default(),
            }
        });
        incident.add(request, range, nanos);
        let number = incident.number;
        if self.by_key.len() >= 2 * MAX_INCIDENTS {
            let mut all = Vec::from_iter(self.by_key.drain());
            all.sort_by_key(|(_, incident)| Reverse(incident.nanos));
            self.by_key.extend(all.into_iter().take(MAX_INCIDENTS));
        }
        Some(number)
    }

    /// Returns the ids of each group's example, and of the request that is most to blame for it.
    pub fn examples_and_culprits(&self) -> impl Iterator<Item = ShortId> {
        self.by_key.values().flat_map(|Incident { example, .. }| {
            let culprit = example.main_cause().and_then(|it| it.culprits.first());
            let culprit = culprit.and_then(|it| it.actor.request.as_ref());
            culprit.map(Identity::id).into_iter().chain([example.id])
        })
    }

    /// Returns the groups with the most time lost first.
    pub fn ranked(&self) -> Vec<Incident> {
        let mut all = Vec::from_iter(self.by_key.values().cloned());
        all.sort_by_cached_key(|it| (Reverse(it.nanos), it.range().start, it.example.id));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_times_that_lie_closest_together_are_joined() {
        assert_eq!(joined(vec![5..9, 0..3, 2..4, 6..7]), [0..4, 5..9]);
        let pairs = (0..MAX_TIMES as u64).flat_map(|it| [0, 2].map(|more| it * 100 + more));
        let times = joined(pairs.map(|start| start..start + 1).collect());
        assert_eq!((times.len(), &times[..2]), (MAX_TIMES, &[0..3, 100..103][..]));
    }
}
