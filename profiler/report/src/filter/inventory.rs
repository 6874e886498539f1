//! Notes what the samples contain, to tell a user whose filter has matched none of them.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use jprof_model::{
    events::Event,
    frames::{Thread, names},
    loss::Losses,
    samples::{Batch, Sink},
    state::State,
    text::short_name,
};

use super::{route_or_name, time::local};
use crate::profile::Coverage;

const SHOWN: usize = 8;
const MAX_NAMES: usize = 10_000;

#[derive(Default)]
pub struct Inventory {
    pub events: BTreeSet<Event>,
    pub has_samples: bool,
    pub has_requests: bool,
    pub has_traces: bool,
    pub has_contexts: bool,
    pub has_unnamed_threads: bool,
    coverage: Coverage,
    states: BTreeSet<Option<State>>,
    /// The losses within the range of time that was asked for.
    pub losses: Losses,
    pub services: NameCounts,
    pub pods: NameCounts,
    pub threads: NameCounts,
    pub routes: NameCounts,
    /// This counts the innermost Java method of each stack, or else its leaf.
    pub frames: NameCounts,
}

impl Sink for Inventory {
    fn add(&mut self, batch: &Batch) {
        self.has_samples |= !batch.samples.is_empty();
        self.has_requests |= !batch.table.requests.is_empty();
        self.coverage.add(batch.range.clone());
        let table = &batch.table;
        for request in &table.requests {
            self.has_traces |= request.trace.is_known();
            self.has_contexts |= !request.context.is_empty();
            self.routes.add(route_or_name(request), 1);
        }
        self.has_unnamed_threads |= table.threads.contains(&Thread::named(""));
        let mut threads = vec![0; table.threads.len()];
        let mut stacks = vec![0; table.stacks.len()];
        for sample in &batch.samples {
            self.states.insert(sample.state_or_implied());
            threads[sample.thread as usize] += 1;
            stacks[sample.stack as usize] += 1;
        }
        for (thread, count) in table.threads.iter().zip(threads) {
            self.threads.add(&names::pool(&thread.name), count);
        }
        for (stack, count) in (0..).zip(stacks) {
            let line =
                table.lines(stack).find(|it| it.kind.is_java()).or(table.lines(stack).next());
            self.frames.add(line.map_or("", |it| &it.function.name), count);
        }
    }
}

impl Inventory {
    /// Says which states the samples have.
    pub fn states(&self) -> String {
        if self.states.contains(&None) {
            return "the file does not say what threads were doing, so record to a .jfr or .pb.gz file with this release".into();
        }
        let names = Vec::from_iter(self.states.iter().flatten().map(|state| state.name()));
        format!("there is only {}, and -e wall records all states", names.join(", "))
    }

    /// Says which time the samples cover.
    pub fn time(&self) -> String {
        let start = self.coverage.start().unwrap_or(0);
        let end = self.coverage.ranges().next_back().map_or(start, |last| last.end);
        let [first, last] = [start, end].map(local);
        format!(
            "the samples are from 0s to {:.1}s, or {first} to {last}",
            (end - start) as f64 / 1e9
        )
    }
}

/// How often each name occurs, for a bounded number of names.
#[derive(Default)]
pub struct NameCounts(HashMap<String, u64>);

impl NameCounts {
    pub fn add(&mut self, name: &str, count: u64) {
        if let Some(known) = self.0.get_mut(name) {
            *known += count;
        } else if count != 0 && !name.is_empty() && self.0.len() < MAX_NAMES {
            self.0.insert(short_name(name), count);
        }
    }

    /// Lists the commonest names. `what` is a plural, such as "threads".
    pub fn describe(&self, what: &str) -> String {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|(name, count)| (Reverse(**count), *name));
        match Vec::from_iter(all.iter().take(SHOWN).map(|(name, _)| name.as_str())).join(", ") {
            names if names.is_empty() => format!("the samples name no {what}"),
            names => format!("the commonest {what} are {names}"),
        }
    }
}
