//! Groups slow requests by their main cause and its culprit.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use jprof_model::{frames::names, samples::TimeRange};

use super::{
    Cause, CauseKind, Explainer, Explanation, Resource, TrackedRequest, alike, length, part_of,
    ranked,
};

/// When there are twice this many groups, those that have lost least are left out.
const MAX_INCIDENTS: usize = 1000;
const MAX_ROUTES: usize = 100;

/// The slow requests that have one cause and one culprit.
#[derive(Clone, Debug)]
pub struct Incident {
    /// The request that lost most to the cause. Its main cause stands for them all.
    pub example: Explanation,
    /// The time that all requests together lost to the cause.
    pub nanos: u64,
    pub count: u64,
    /// From the start of the first request to the end of the last.
    pub range: TimeRange,
    routes: HashMap<Option<Arc<str>>, u64>,
}

impl Incident {
    /// Returns each route with its number of requests, the most first.
    pub fn routes(&self) -> Vec<(Option<&str>, u64)> {
        ranked(self.routes.iter().map(|(route, count)| (route.as_deref(), *count)))
    }

    /// Counts a request that has taken `range`, and has the route and the cause of `request`.
    fn add(&mut self, request: &Explanation, range: &TimeRange, nanos: u64) {
        self.nanos = self.nanos.saturating_add(nanos);
        self.count += 1;
        self.range = self.range.start.min(range.start)..self.range.end.max(range.end);
        if self.routes.len() < MAX_ROUTES || self.routes.contains_key(&request.route) {
            *self.routes.entry(request.route.clone()).or_default() += 1;
        }
        let lost = |it: &Explanation| (it.main_cause().map(|it| it.nanos), Reverse(it.id));
        if lost(request) > lost(&self.example) {
            self.example = request.clone();
        }
    }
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
                let pool = || actor.thread.as_deref().map(|it| names::pool(it).into());
                let name = actor.route.clone().or_else(|| actor.method.clone()).or_else(pool);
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
pub(super) struct Incidents(HashMap<Key, Incident>);

impl Incidents {
    pub fn add_all<'a>(
        &mut self,
        explainer: &Explainer,
        requests: impl Iterator<Item = &'a TrackedRequest>,
    ) {
        let requests = requests.filter(|it| !explainer.is_awaited_task(it));
        let ranged = Vec::from_iter(requests.map(|it| (it, explainer.range(it))));
        for similar in alike::groups(&ranged, |(request, range)| (request, range)) {
            let slowest = explainer.explain(similar[0].0);
            similar.iter().for_each(|(_, range)| self.add(&slowest, range));
        }
    }

    /// Adds a request that has taken `range`, and whose time divides as that of `request` does.
    fn add(&mut self, request: &Explanation, range: &TimeRange) {
        let Some(cause) = request.main_cause() else { return };
        let nanos = part_of(length(range), cause.nanos, request.duration());
        let new = || Incident {
            example: request.clone(),
            nanos: 0,
            count: 0,
            range: request.range.clone(),
            routes: HashMap::default(),
        };
        self.0.entry(Key::of(request, cause)).or_insert_with(new).add(request, range, nanos);
        if self.0.len() >= 2 * MAX_INCIDENTS {
            let mut all = Vec::from_iter(self.0.drain());
            all.sort_by_key(|(_, incident)| Reverse(incident.nanos));
            self.0.extend(all.into_iter().take(MAX_INCIDENTS));
        }
    }

    /// Returns the groups with the most time lost first.
    pub fn ranked(&self) -> Vec<Incident> {
        let mut all = Vec::from_iter(self.0.values().cloned());
        all.sort_by_key(|it| (Reverse(it.nanos), it.range.start, it.example.id));
        all
    }
}
