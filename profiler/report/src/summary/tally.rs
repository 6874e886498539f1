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

/// A method that spends this share of its time in one other method only passes the call on.
const NEARLY_ALL: f64 = 0.95;

pub struct Tally {
    /// The totals of the whole event, in a profile that has no stacks.
    pub overview: Profile,
    pub functions: IndexMap<String, Times, RandomState>,
    /// The weight that is charged to each of the application's methods.
    application_charges: HashMap<String, u64>,
    /// The weight that is charged to each method of a library, for want of one of the application.
    library_charges: HashMap<String, u64>,
    /// The weight of the calls between the application's methods, by the indices in `functions` of
    /// the caller and the callee.
    calls: HashMap<[usize; 2], f64>,
    pub pools: Pools,
    pub routes: Routes,
    /// The idle time. The overview and the pools include it, and the other fields leave it out.
    pub idle: u64,
    /// The weight of the stacks that were too deep to keep their middle frames.
    pub too_deep: u64,
}

impl Tally {
    pub fn new(event: Event, period: Duration) -> Self {
        Self {
            overview: Profile::empty(event, period),
            functions: IndexMap::default(),
            application_charges: HashMap::default(),
            library_charges: HashMap::default(),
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
        let is_marker =
            |it: &Location| it.lines.iter().any(|line| line.function.name == FRAMES_LEFT_OUT);
        if let Some(marker) = profile.locations.iter().position(is_marker) {
            let stacks = profile.stacks.iter().filter(|it| it.locations.contains(&(marker as u32)));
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
        let charged = application::charge(profile);
        for (charges, more) in [
            (&mut self.application_charges, charged.application),
            (&mut self.library_charges, charged.libraries),
        ] {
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
        // A caller counts once for each stack, even if it recurses.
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

    /// Returns the rows of the table of the application's methods. Where no application is known,
    /// the libraries' methods take their place.
    pub fn application_methods(&self) -> Vec<(String, u64)> {
        if self.overview.application.is_empty() {
            return self.library_charges.clone().into_iter().collect();
        }
        let mut rows = self.application_charges.clone();
        // A library's own thread mostly waits for more work, so its waits get no rows.
        if rows.is_empty() || !self.overview.event.has_states() {
            for (method, more) in &self.library_charges {
                let weight = rows.entry(library_row(method)).or_default();
                *weight = weight.saturating_add(*more);
            }
        }
        rows.into_iter().collect()
    }

    /// Returns the methods that spend nearly all their time in one other method. A chain of such
    /// calls would fill a table with the same number.
    pub fn pass_through_methods(&self) -> HashSet<&str> {
        let callers = self.calls.iter().filter_map(|([caller, _], weight)| {
            self.functions
                .get_index(*caller)
                .filter(|(_, times)| *weight >= NEARLY_ALL * times.total.weight as f64)
        });
        callers.map(|(name, _)| &**name).collect()
    }
}
