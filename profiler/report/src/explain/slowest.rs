//! The sink that keeps the slowest requests, and forgets the others once they have ended.

use std::{borrow::Borrow, cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use jprof_model::samples::{Batch, Sink};

use super::{Explainer, Explanation, RequestKey, TrackedRequest};

/// Only this many routes have requests kept for their own sake.
const MAX_ROUTES: usize = 200;

pub struct Slowest {
    explainer: Explainer,
    count: usize,
    per_route: usize,
    has_forgotten: bool,
}

#[derive(Default)]
pub struct Ranking {
    /// The slowest comes first.
    pub requests: Vec<Explanation>,
    /// Whether there were more requests than these.
    pub is_partial: bool,
}

impl Sink for Slowest {
    fn add(&mut self, batch: &Batch) {
        let mut ended = self.explainer.add(batch);
        let count = ended.len();
        ended.sort_by_cached_key(|request| Reverse(self.explainer.duration(request)));
        self.keep_slowest(&mut ended);
        self.has_forgotten |= ended.len() < count;
        // These end again with the next batch, and then compete with the others that end.
        ended.into_iter().for_each(|request| self.explainer.reopen(request));
    }
}

impl Slowest {
    /// Keeps the `count` slowest requests, and also the `per_route` slowest of each route, however
    /// quick those are beside the requests of other routes.
    pub fn new(count: usize, per_route: usize) -> Self {
        Self { explainer: Explainer::default(), count, per_route, has_forgotten: false }
    }

    pub fn explainer(&self) -> &Explainer {
        &self.explainer
    }

    /// Returns how many requests may yet be among the slowest.
    pub fn candidate_count(&self) -> usize {
        self.explainer.open.len()
    }

    /// Whether this request may yet be among the slowest.
    pub fn is_candidate(&self, key: &RequestKey) -> bool {
        self.explainer.open.contains_key(key)
    }

    /// Explains the slowest requests of the batches so far.
    pub fn ranking(&self) -> Ranking {
        let mut requests = Vec::from_iter(self.explainer.remaining());
        let count = requests.len();
        requests.sort_by_cached_key(|&it| (Reverse(self.explainer.duration(it)), &it.key));
        self.keep_slowest(&mut requests);
        Ranking {
            is_partial: self.has_forgotten || requests.len() < count,
            requests: requests.into_iter().map(|it| self.explainer.explain(it)).collect(),
        }
    }

    /// Drops the requests that are too quick to be kept. The slowest must come first.
    fn keep_slowest<T: Borrow<TrackedRequest>>(&self, requests: &mut Vec<T>) {
        let mut rank = 0;
        let mut ranks_in_routes = HashMap::<Arc<str>, usize>::default();
        requests.retain(|tracked| {
            let route = &tracked.borrow().request.name;
            let has_room =
                ranks_in_routes.len() < MAX_ROUTES || ranks_in_routes.contains_key(route);
            let rank_in_route = has_room.then(|| {
                *ranks_in_routes.entry(route.clone()).and_modify(|it| *it += 1).or_default()
            });
            rank += 1;
            rank <= self.count || rank_in_route.is_some_and(|it| it < self.per_route)
        });
    }
}
