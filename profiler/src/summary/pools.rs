//! Adds up the time of each pool of threads, in all and for each state.

use std::{collections::BTreeSet, fmt::Write};

use foldhash::{HashMap, HashSet};

use crate::{
    frames::{Thread, names},
    profile::Profile,
    state::State,
    text::{number, short_name},
};

/// Threads can come and go without end, each with a name of its own.
const MAX_POOLS: usize = 2000;
const MAX_MEMBERS: usize = 1000;
const OTHER_THREADS: &str = "[other threads]";
const STATE_ROWS: usize = 8;

type ByState = [u64; State::ALL.len()];

#[derive(Default)]
pub struct Pools {
    pools: HashMap<String, Pool>,
    /// A collapsed file names only the threads that run no Java.
    has_unknown_threads: bool,
}

#[derive(Default)]
struct Pool {
    members: HashSet<Thread>,
    weight: u64,
    by_state: ByState,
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

    fn busy(&self) -> u64 {
        self.weight.saturating_sub(self.by_state[State::Idle as usize])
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
            for stack in stacks {
                let of_state = stack.state.map(|state| &mut pool.by_state[state as usize]);
                for total in of_state.into_iter().chain([&mut pool.weight]) {
                    *total = total.saturating_add(stack.sum.weight);
                }
            }
            if pool.members.len() < MAX_MEMBERS {
                pool.members.insert(thread.clone());
            }
        }
    }

    /// A pool's threads share a row.
    pub fn rows(&self) -> Vec<(String, u64)> {
        let pools = self.pools.iter().filter(|_| !self.has_unknown_threads);
        pools.map(|(pattern, pool)| (pool.title(pattern), pool.weight)).collect()
    }

    /// `None` if no sample has a state. It has a column for each state that there is.
    pub fn by_state(&self) -> Option<String> {
        let of_all =
            |state| self.pools.values().map(|it| it.by_state[state]).fold(0, u64::saturating_add);
        let all: ByState = std::array::from_fn(of_all);
        let states = Vec::from_iter(State::ALL.into_iter().filter(|it| all[*it as usize] != 0));
        states.first()?;
        let mut text = String::from("\n");
        let mut row = |cell: &dyn Fn(State) -> String, title: &str| {
            for state in &states {
                let _ = write!(text, "{:>1$}", cell(*state), state.name().len().max(6) + 2);
            }
            let _ = writeln!(text, "  {}", short_name(title));
        };
        let seconds = |weights: ByState| move |state| number(weights[state as usize] as f64 / 1e9);
        row(&|state| state.name().into(), "Threads, in seconds");
        let mut pools = Vec::from_iter(self.pools.iter().filter(|_| !self.has_unknown_threads));
        pools.sort_by_key(|(name, it)| (std::cmp::Reverse((it.busy(), it.weight)), *name));
        pools
            .iter()
            .take(STATE_ROWS)
            .for_each(|(name, it)| row(&seconds(it.by_state), &it.title(name)));
        row(&seconds(all), "[all threads]");
        Some(text)
    }
}
