//! Adds up the time of each pool of threads, in all and for each state.

use std::{collections::BTreeSet, fmt::Write};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    frames::{Thread, names},
    state::State,
    text::{number, short_name},
};

use crate::profile::Profile;

/// Pools are limited, since threads can come and go without end, each with a name of its own.
const MAX_POOLS: usize = 2000;
const MAX_MEMBERS: usize = 1000;
const OTHER_THREADS: &str = "[other threads]";
const STATE_ROWS: usize = 8;

/// A total weight, and the part of it that is in each state.
#[derive(Clone, Copy, Default)]
pub struct StateSums {
    pub weight: u64,
    by_state: [u64; State::ALL.len()],
}

impl StateSums {
    pub fn add(&mut self, state: Option<State>, weight: u64) {
        let of_state = state.map(|state| &mut self.by_state[state as usize]);
        for total in of_state.into_iter().chain([&mut self.weight]) {
            *total = total.saturating_add(weight);
        }
    }

    pub fn add_all(&mut self, more: &Self) {
        self.add(None, more.weight);
        for (total, more) in self.by_state.iter_mut().zip(more.by_state) {
            *total = total.saturating_add(more);
        }
    }

    fn busy(&self) -> u64 {
        self.weight.saturating_sub(self.by_state[State::Idle as usize])
    }
}

#[derive(Default)]
pub struct Pools {
    pools: HashMap<String, Pool>,
    /// Whether some threads have no name, in which case no pool is listed. A collapsed file names
    /// only the threads that run no Java.
    has_unknown_threads: bool,
}

#[derive(Default)]
struct Pool {
    members: HashSet<Thread>,
    sums: StateSums,
}

impl Pool {
    fn title(&self, pattern: &str) -> String {
        let names = BTreeSet::from_iter(self.members.iter().map(|thread| &*thread.name));
        let name = names.first().filter(|_| names.len() == 1).map_or(pattern, |only| only);
        match self.members.len() {
            1 => name.into(),
            MAX_MEMBERS => format!("{name} ({MAX_MEMBERS} threads or more)"),
            count => format!("{name} ({count} threads)"),
        }
    }
}

impl Pools {
    pub fn add(&mut self, profile: &Profile) {
        let mut of_threads = vec![Vec::new(); profile.threads.len()];
        profile.stacks.iter().for_each(|stack| of_threads[stack.thread as usize].push(stack));
        for (thread, stacks) in profile.threads.iter().zip(of_threads) {
            self.has_unknown_threads |= *thread == Thread::named("");
            let name = Some(names::pool(&thread.name))
                .filter(|it| self.pools.len() < MAX_POOLS || self.pools.contains_key(it));
            let pool = self.pools.entry(name.unwrap_or(OTHER_THREADS.into())).or_default();
            stacks.iter().for_each(|stack| pool.sums.add(stack.state, stack.sum.weight));
            if pool.members.len() < MAX_MEMBERS {
                pool.members.insert(thread.clone());
            }
        }
    }

    /// Returns the title and the weight of each pool.
    pub fn rows(&self) -> Vec<(String, u64)> {
        let pools = self.pools.iter().filter(|_| !self.has_unknown_threads);
        pools.map(|(pattern, pool)| (pool.title(pattern), pool.sums.weight)).collect()
    }

    /// Returns the table of pools by state, or `None` if no sample has a state.
    pub fn by_state(&self) -> Option<String> {
        let mut all = StateSums::default();
        for (pool, state) in self.pools.values().flat_map(|pool| State::ALL.map(|it| (pool, it))) {
            all.add(Some(state), pool.sums.by_state[state as usize]);
        }
        let pools = self.pools.iter().filter(|_| !self.has_unknown_threads);
        let rows = pools.map(|(pattern, pool)| (pool.title(pattern), pool.sums));
        state_table("Threads", rows.collect(), Some(("[all threads]".into(), all)))
    }
}

/// Returns a table of the busiest rows and then `last`, with a column for each state that occurs.
/// Returns `None` if no state occurs.
pub fn state_table(
    title: &str,
    mut rows: Vec<(String, StateSums)>,
    last: Option<(String, StateSums)>,
) -> Option<String> {
    rows.sort_by(|a, b| (b.1.busy(), b.1.weight, &a.0).cmp(&(a.1.busy(), a.1.weight, &b.0)));
    rows.truncate(STATE_ROWS);
    rows.extend(last);
    let is_there = |state: &State| rows.iter().any(|row| row.1.by_state[*state as usize] != 0);
    let states = Vec::from_iter(State::ALL.into_iter().filter(is_there));
    states.first()?;
    let mut text = String::from("\n");
    let mut row = |cell: &dyn Fn(State) -> String, title: &str| {
        for state in &states {
            let _ = write!(text, "{:>1$}", cell(*state), state.name().len().max(6) + 2);
        }
        let _ = writeln!(text, "  {}", short_name(title));
    };
    row(&|state| state.name().into(), &format!("{title}, in seconds"));
    for (name, sums) in &rows {
        row(&|state| number(sums.by_state[state as usize] as f64 / 1e9), name);
    }
    Some(text)
}
