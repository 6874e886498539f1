//! What the summary keeps of one event, by the names of functions and threads.

use std::time::Duration;

use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexMap;
use jprof_model::{
    application::library_row,
    events::Event,
    frames::{FRAMES_LEFT_OUT, Location},
    state::State,
};

use super::{
    application,
    functions::{Times, times},
    pools::Pools,
    routes::Routes,
};
use crate::profile::Profile;

const NEARLY_ALL: f64 = 0.95;

pub struct Tally {
    /// It has no stacks.
    pub overview: Profile,
    pub functions: IndexMap<String, Times, RandomState>,
    /// The stacks that are charged to each of the application's methods, and to each of a library's.
    charges: [HashMap<String, u64>; 2],
    /// Between the application's methods, by their places in `functions`.
    calls: HashMap<[usize; 2], f64>,
    pub pools: Pools,
    pub routes: Routes,
    /// The idle time that is in the overview and the pools, and in nothing else.
    pub idle: u64,
    /// The weight of the stacks that lack their middle.
    pub too_deep: u64,
}

impl Tally {
    pub fn new(event: Event, period: Duration) -> Self {
        Self {
            overview: Profile::empty(event, period),
            functions: IndexMap::default(),
            charges: Default::default(),
            calls: HashMap::default(),
            pools: Pools::default(),
            routes: Routes::default(),
            idle: 0,
            too_deep: 0,
        }
    }

    pub fn add(&mut self, mut profile: Profile, shows_idle: bool) {
        self.overview.add_overview(&profile);
        self.pools.add(&profile);
        let is_mark =
            |it: &Location| it.lines.iter().any(|line| line.function.name == FRAMES_LEFT_OUT);
        if let Some(mark) = profile.locations.iter().position(is_mark) {
            let stacks = profile.stacks.iter().filter(|it| it.locations.contains(&(mark as u32)));
            self.too_deep = stacks.fold(self.too_deep, |sum, it| sum.saturating_add(it.sum.weight));
        }
        for idle in profile.stacks.extract_if(.., |it| !shows_idle && it.state == Some(State::Idle))
        {
            self.idle = self.idle.saturating_add(idle.sum.weight);
        }
        let profile = &profile;
        for (name, more) in times(profile) {
            let times = self.functions.entry(name.into()).or_default();
            times.own += more.own;
            times.total += more.total;
            times.is_java |= more.is_java;
        }
        for (charges, more) in self.charges.iter_mut().zip(application::charge(profile)) {
            for (name, more) in more {
                let weight = charges.entry(name.into()).or_default();
                *weight = weight.saturating_add(more.weight);
            }
        }
        self.add_calls(profile);
    }

    fn add_calls(&mut self, profile: &Profile) {
        let from_outermost = |location: &Location| {
            let own = location
                .lines
                .iter()
                .rev()
                .filter(|it| it.kind.is_java() && profile.application.owns(&it.function.name));
            Vec::from_iter(own.filter_map(|line| self.functions.get_index_of(&line.function.name)))
        };
        let of_locations = Vec::from_iter(profile.locations.iter().map(from_outermost));
        let mut counted_in = HashMap::default();
        for (number, stack) in profile.stacks.iter().enumerate() {
            let path = stack.locations.iter().rev().flat_map(|it| &of_locations[*it as usize]);
            for (caller, callee) in path.clone().zip(path.skip(1)) {
                if caller != callee && counted_in.insert(*caller, number) != Some(number) {
                    *self.calls.entry([*caller, *callee]).or_default() += stack.sum.weight as f64;
                }
            }
        }
    }

    /// Where no application is known, the libraries are the application.
    pub fn application_methods(&self) -> Vec<(String, u64)> {
        let [own, of_libraries] = &self.charges;
        if self.overview.application.is_empty() {
            return of_libraries.clone().into_iter().collect();
        }
        let mut rows = own.clone();
        // What a library waits for on its own is more work, and that is of no interest.
        if own.is_empty() || !self.overview.event.has_states() {
            for (method, more) in of_libraries {
                let weight = rows.entry(library_row(method)).or_default();
                *weight = weight.saturating_add(*more);
            }
        }
        rows.into_iter().collect()
    }

    /// The methods that spend nearly all their time in one other. A chain of such calls would fill
    /// a table with one number.
    pub fn only_passing_on(&self) -> HashSet<&str> {
        let callers = self.calls.iter().filter_map(|([caller, _], weight)| {
            self.functions
                .get_index(*caller)
                .filter(|(_, times)| *weight >= NEARLY_ALL * times.total.weight as f64)
        });
        callers.map(|(name, _)| &**name).collect()
    }
}
