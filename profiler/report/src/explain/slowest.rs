//! The sink that keeps the slowest requests, and forgets the others once they have ended.

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::samples::{Batch, Sink, TimeRange};

use super::{
    Explainer, Explanation, History, Incident, TrackedRequest, Unlisted, breakdown::Breakdown,
    incidents::Incidents,
};
use crate::filter::{Identity, Pattern, RequestId, ShortId};

/// Only this many routes have requests kept for their own sake.
const MAX_ROUTES: usize = 200;
/// The history of a kept request has at most this many activities, and as many stalls.
const MAX_ACTIVITIES: usize = 100;
/// What counts as slow unless the user says otherwise.
pub const DEFAULT_SLOW_NANOS: u64 = 250_000_000;

/// Which requests are of interest. A field that is empty keeps all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Without this, only tasks must be slow to be kept, since most of them are no requests.
    pub slower_than: Option<u64>,
    pub routes: Vec<Pattern>,
    pub request: Option<RequestId>,
    /// A request that reaches into this range is kept whole.
    pub range: Option<TimeRange>,
    pub omits_tasks: bool,
}

impl Selection {
    pub(super) fn slow_nanos(&self) -> u64 {
        self.slower_than.unwrap_or(DEFAULT_SLOW_NANOS)
    }

    pub(super) fn overlaps(&self, time: &TimeRange) -> bool {
        self.range.as_ref().is_none_or(|range| time.start < range.end && time.end > range.start)
    }

    pub(super) fn has_route(&self, route: &str) -> bool {
        self.routes.is_empty() || self.routes.iter().any(|pattern| pattern.is_in(route))
    }

    fn keeps(&self, request: &TrackedRequest, duration: u64) -> bool {
        let is_of_interest = match &self.request {
            Some(id) => request.is_wanted || id.short_id().is_some_and(|id| request.has_id(id)),
            None if request.is_task() => duration > self.slow_nanos(),
            None => duration != 0 && request.seen.is_some(),
        };
        is_of_interest
            && !(self.omits_tasks && request.is_task())
            && self.slower_than.is_none_or(|limit| duration > limit)
            && (self.routes.is_empty() || request.route().is_some_and(|it| self.has_route(&it)))
    }
}

pub struct Slowest {
    explainer: Explainer,
    count: usize,
    per_route: usize,
    /// The slowest comes first.
    kept: Vec<Kept>,
    /// If this is set, it gets every slow request that the selection keeps.
    incidents: Option<Incidents>,
    keeps_details: bool,
    ended: u64,
    matching: u64,
}

struct Kept {
    duration: u64,
    route: Option<Arc<str>>,
    identity: Identity,
    /// The samples are kept only until they have been explained, unless the user asked for this request.
    tracked: Option<TrackedRequest>,
    explanation: Option<Explanation>,
    details: Option<Details>,
}

impl Kept {
    fn is_among(&self, ids: &HashSet<ShortId>) -> bool {
        let is_wanted = |it: &Identity| ids.contains(&it.id());
        match (&self.explanation, &self.tracked) {
            _ if ids.is_empty() => false,
            (Some(explanation), _) => explanation.footprint.identities.iter().any(is_wanted),
            (None, tracked) => tracked.iter().flat_map(|it| &it.identities).any(is_wanted),
        }
    }
}

/// What [`Slowest::with_details`] keeps of a request beside its explanation.
#[derive(Clone)]
pub struct Details {
    pub history: History,
    /// The [`Incident::number`] of the group under which it is counted, if it was slow.
    pub incident: Option<u64>,
}

pub struct Ranking {
    /// The slowest comes first.
    pub requests: Vec<Explanation>,
    /// It has an entry for each of `requests` after [`Slowest::with_details`], and is empty otherwise.
    pub details: Vec<Details>,
    /// The most time lost comes first. It is empty after [`Slowest::new`].
    pub incidents: Vec<Incident>,
    /// How many requests and tasks there were in all.
    pub ended: u64,
    /// How many of them the [`Selection`] matched, including those too quick to be listed.
    pub matching: u64,
    pub unlisted: Unlisted,
}

impl Ranking {
    /// Whether there were more requests than these.
    pub fn is_partial(&self) -> bool {
        self.matching > self.requests.len() as u64
    }
}

impl Sink for Slowest {
    fn add(&mut self, batch: &Batch) {
        let ended = self.explainer.add(batch);
        self.keep_slowest(ended);
    }
}

impl Slowest {
    /// Keeps the `count` slowest requests, and also the `per_route` slowest of each route, however
    /// quick those are beside the requests of other routes.
    pub fn new(count: usize, per_route: usize, selection: Selection) -> Self {
        Self {
            explainer: Explainer::new(selection),
            count,
            per_route,
            kept: Vec::new(),
            incidents: None,
            keeps_details: false,
            ended: 0,
            matching: 0,
        }
    }

    /// Keeps no single request, but groups all that the selection keeps by their causes.
    pub fn by_cause(selection: Selection) -> Self {
        Self { incidents: Some(Incidents::default()), ..Self::new(0, 0, selection) }
    }

    /// Does what [`Self::new`] and [`Self::by_cause`] do together, and keeps each request's
    /// [`Details`]. Each group's example and its culprit are kept too, however quick they were.
    pub fn with_details(count: usize, per_route: usize, selection: Selection) -> Self {
        Self { count, per_route, keeps_details: true, ..Self::by_cause(selection) }
    }

    /// Returns the nanoseconds that a request must exceed to count as slow.
    pub fn slow_nanos(&self) -> u64 {
        self.explainer.selection.slow_nanos()
    }

    /// Sets the selection's range, which can be known only once the first batch has been read.
    pub fn set_range(&mut self, range: Option<TimeRange>) {
        self.explainer.selection.range = range;
    }

    pub fn explainer(&self) -> &Explainer {
        &self.explainer
    }

    /// Returns the slowest of the requests that have ended, slowest first.
    pub fn so_far(&self) -> impl Iterator<Item = &Explanation> {
        self.kept.iter().filter_map(|it| it.explanation.as_ref())
    }

    /// Ends all requests, and returns the slowest. It follows the last batch.
    pub fn finish(&mut self) -> Ranking {
        let ended = self.explainer.finish();
        self.keep_slowest(ended);
        Ranking {
            requests: self.so_far().cloned().collect(),
            details: self.kept.iter().filter_map(|it| it.details.clone()).collect(),
            incidents: self.incidents.as_ref().map_or_else(Vec::new, Incidents::ranked),
            ended: self.ended,
            matching: self.matching,
            unlisted: self.explainer.unlisted.clone(),
        }
    }

    /// Returns the samples of the kept requests, slowest first, if the selection names a request.
    pub fn tracked(&self) -> impl Iterator<Item = &TrackedRequest> {
        self.kept.iter().filter_map(|it| it.tracked.as_ref())
    }

    fn keep_slowest(&mut self, ended: Vec<TrackedRequest>) {
        if ended.is_empty() {
            return;
        }
        for request in ended {
            if !self.explainer.selection.overlaps(&request.range()) {
                continue;
            }
            let duration = self.explainer.duration(&request);
            self.ended += u64::from(request.seen.is_some());
            if self.explainer.selection.keeps(&request, duration) {
                self.matching += 1;
                let (route, identity) = (request.route(), request.identity().clone());
                self.kept.push(Kept {
                    duration,
                    route,
                    identity,
                    tracked: Some(request),
                    explanation: None,
                    details: None,
                });
            }
        }
        let slow_nanos = self.slow_nanos();
        let is_new_and_slow = |it: &&Kept| it.explanation.is_none() && it.duration > slow_nanos;
        let slow = self.kept.iter().filter(is_new_and_slow).filter_map(|it| it.tracked.as_ref());
        let groups = self.incidents.as_mut().map(|it| it.add_all(&self.explainer, slow));
        self.drop_quicker();
        for kept in self.kept.iter_mut().filter(|it| it.explanation.is_none()) {
            let Some(request) = &kept.tracked else { continue };
            let breakdown = Breakdown::new(&self.explainer, request);
            kept.explanation = Some(breakdown.explanation());
            kept.details = self.keeps_details.then(|| {
                let mut history = History::new(&breakdown);
                history.keep_longest(MAX_ACTIVITIES);
                let incident = groups.as_ref().and_then(|it| it.get(&kept.identity)).copied();
                Details { history, incident }
            });
            kept.tracked.take_if(|_| self.explainer.selection.request.is_none());
        }
    }

    /// Puts the kept requests in order, and drops those that no longer have a reason to be kept.
    fn drop_quicker(&mut self) {
        let incidents = self.incidents.iter().filter(|_| self.keeps_details);
        let pinned = HashSet::from_iter(incidents.flat_map(Incidents::examples_and_culprits));
        self.kept.sort_by(|a, b| {
            (Reverse(a.duration), &a.identity).cmp(&(Reverse(b.duration), &b.identity))
        });
        let mut rank = 0;
        let mut ranks_in_routes = HashMap::<Option<Arc<str>>, usize>::default();
        self.kept.retain(|kept| {
            let route = &kept.route;
            let has_room =
                ranks_in_routes.len() < MAX_ROUTES || ranks_in_routes.contains_key(route);
            let rank_in_route = has_room.then(|| {
                *ranks_in_routes.entry(route.clone()).and_modify(|it| *it += 1).or_default()
            });
            rank += 1;
            rank <= self.count
                || rank_in_route.is_some_and(|it| it < self.per_route)
                || kept.is_among(&pinned)
        });
    }
}
