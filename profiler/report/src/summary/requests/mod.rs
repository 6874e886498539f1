//! Rebuilds single requests from their samples, to list the slowest or to tell the story of one.

mod list;
mod outline;
mod story;
#[cfg(test)]
mod tests;
mod trail;
mod verdict;

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    Pid,
    events::Event,
    request::{ContextValues, NO_REQUESTS, Request, TraceId},
    samples::{Batch, Sink, TimeRange},
    state::State,
};

pub use self::outline::Outline;
use self::trail::{Doings, Trail};
use super::stalls::{self, millis};
use crate::profile::Coverage;

/// A request that has had no sample for this long is taken to be over.
const QUIET_NANOS: u64 = 30_000_000_000;
const MAX_ROUTES: usize = 200;
const MAX_STALLS: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Slowest(usize),
    /// Of all samples together, since a filter has left only one request's.
    Story,
}

/// Without traces, samples with the same logging context count as one request.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Trace(TraceId),
    Context(ContextValues),
}

struct Stall {
    process: Pid,
    range: TimeRange,
    /// That of the threads which it holds up.
    state: State,
    title: Arc<str>,
}

pub struct Requests {
    pub question: Question,
    /// So many of each route are kept as well, however quick they are beside other routes'.
    of_each_route: usize,
    trails: HashMap<Key, Trail>,
    has_forgotten: bool,
    has_traces: bool,
    stalls: Vec<Stall>,
    coverage: Coverage,
    /// The longest of the timer.
    period: u64,
    events: HashSet<Event>,
}

impl Sink for Requests {
    fn add(&mut self, batch: &Batch) {
        if !batch.is_timed {
            return;
        }
        self.coverage.add(batch.range.clone());
        self.events.extend(batch.events.keys());
        self.period =
            batch.events.values().map(|it| it.period.as_nanos() as u64).fold(self.period, u64::max);
        if batch.table.requests.is_empty() {
            return;
        }
        self.add_stalls(batch);
        if !self.has_traces && batch.table.requests.iter().any(|it| it.trace.is_known()) {
            self.has_traces = true;
            self.trails.retain(|_, _| self.question == Question::Story);
        }
        let mut doings = Doings::new(batch);
        for mut sample in batch.samples.iter().copied() {
            let Some(request) = batch.table.request(sample.request) else { continue };
            // What goes on after a span has ended does not make its request slower.
            let is_cut = request.end != 0 && self.question != Question::Story;
            if (!is_cut || sample.clip(&(0..request.end)))
                && !doings.is_left_over(&sample, request)
                && let Some(key) = self.key(request)
            {
                self.trails.entry(key).or_default().add(&sample, request, &mut doings);
            }
        }
        self.trails.retain(|_, trail| trail.has_steps() || self.question == Question::Story);
        self.forget_quick(batch.range.start.saturating_sub(QUIET_NANOS));
    }
}

impl Requests {
    pub fn new(question: Question) -> Self {
        let (trails, has_traces, stalls, coverage, period, events) = Default::default();
        Self {
            question,
            of_each_route: 0,
            trails,
            has_forgotten: false,
            has_traces,
            stalls,
            coverage,
            period,
            events,
        }
    }

    pub fn for_browsing(slowest: usize, of_each_route: usize) -> Self {
        Self { of_each_route, ..Self::new(Question::Slowest(slowest)) }
    }

    /// Of those that it remembers.
    pub fn count(&self) -> usize {
        self.trails.len()
    }

    /// Whether the request may yet be among the slowest.
    pub fn remembers(&self, key: &Key) -> bool {
        self.trails.contains_key(key)
    }

    pub fn key(&self, request: &Request) -> Option<Key> {
        match self.question {
            Question::Story => Some(Key::Trace(TraceId::default())),
            _ if self.has_traces => request.trace.is_known().then_some(Key::Trace(request.trace)),
            _ => (!request.context.is_empty()).then(|| Key::Context(request.context.clone())),
        }
    }

    fn add_stalls(&mut self, batch: &Batch) {
        let mut titles = HashSet::<Arc<str>>::default();
        for stall in batch.stalls.iter().take(MAX_STALLS - self.stalls.len()) {
            let (state, title) = stalls::describe(&stall.cause);
            let title = titles.get(&*title).cloned().unwrap_or_else(|| title.into());
            titles.insert(title.clone());
            self.stalls.push(Stall {
                process: stall.process,
                range: stall.range.clone(),
                state,
                title,
            });
        }
    }

    /// Of the requests that were over by `time`, keeps only those that can be among the slowest.
    fn forget_quick(&mut self, time: u64) {
        if self.question == Question::Story {
            return;
        }
        let start = self.start();
        let mut over =
            Vec::from_iter(self.trails.extract_if(|_, trail| trail.range(start).end < time));
        over.sort_by_key(|(_, trail)| Reverse(trail.duration(start)));
        let count = over.len();
        self.keep_slowest(&mut over, |(_, trail)| trail);
        self.has_forgotten |= over.len() < count;
        self.trails.extend(over);
    }

    /// `all` are slowest first.
    fn keep_slowest<T>(&self, all: &mut Vec<T>, trail: impl Fn(&T) -> &Trail) {
        let Question::Slowest(count) = self.question else { return };
        let (mut rank, mut ranks_in_routes) = (0, HashMap::<Arc<str>, usize>::default());
        all.retain(|item| {
            let route = &trail(item).request.name;
            let has_room =
                ranks_in_routes.len() < MAX_ROUTES || ranks_in_routes.contains_key(route);
            let rank_in_route = has_room.then(|| {
                *ranks_in_routes.entry(route.clone()).and_modify(|it| *it += 1).or_default()
            });
            rank += 1;
            rank <= count || rank_in_route.is_some_and(|it| it < self.of_each_route)
        });
    }

    fn slowest_first(&self) -> Vec<(&Key, &Trail)> {
        let mut trails = Vec::from_iter(self.trails.iter().filter(|(_, trail)| trail.has_steps()));
        trails.sort_by_cached_key(|(key, trail)| (Reverse(trail.duration(self.start())), *key));
        self.keep_slowest(&mut trails, |(_, trail)| trail);
        trails
    }

    /// For when there is no text.
    pub fn why_none(&self) -> &'static str {
        match self.has_traces {
            true => {
                "the samples that know their request say nothing of its time; record, and keep, -e wall or -e all"
            }
            false => NO_REQUESTS,
        }
    }

    fn start(&self) -> u64 {
        self.coverage.start().unwrap_or(0)
    }

    /// `None` if no request has any time. Times are given as offsets from `origin`.
    pub fn text(&self, origin: u64) -> Option<String> {
        let trails = Vec::from_iter(self.slowest_first().into_iter().map(|(_, trail)| trail));
        let text = match (self.question, *trails.first()?) {
            (Question::Story, trail) => story::write(self, trail, origin),
            (Question::Slowest(_), _) => list::write(self, &trails, origin),
        };
        Some(text + &self.exactness(&trails))
    }

    fn exactness(&self, trails: &[&Trail]) -> String {
        let error = trails.iter().map(|it| it.coarsest).fold(self.period, u64::max);
        let (start, errors) = match trails.iter().all(|it| it.has_exact_start()) {
            true => ("its span's own start", "can be off by"),
            false => {
                ("its span's own start, or else its first sample,", "each such end can be off by")
            }
        };
        let mut text = format!(
            "\nA duration runs from {start} to its last sample or wait, and {errors} about {} ms.\n",
            millis(error)
        );
        if !self.events.contains(&Event::WALL) {
            text += "These samples have only a part of each request's time, so it can be far longer; -e all records all of it.\n";
        } else if !self.events.contains(&Event::LOCK_HOLDER)
            && trails.iter().any(|it| it.has_state(State::Lock))
        {
            text += "The holders of locks are not in these samples; -e all records them.\n";
        }
        if trails.iter().any(|it| it.is_thinly_sampled) {
            text += "There were too many unmounted virtual threads to look at each, so their waits are rough, and some requests are missed.\n";
        }
        if !self.has_traces && self.question != Question::Story {
            text += "There are no traces, so samples with the same logging context count as one request.\n";
        }
        text
    }
}

fn overlap(a: &TimeRange, b: &TimeRange) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// The amounts of equal keys added up, largest first.
fn ranked<K: Ord + std::hash::Hash>(amounts: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = HashMap::<K, u64>::default();
    for (key, amount) in amounts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(amount);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    sums
}
