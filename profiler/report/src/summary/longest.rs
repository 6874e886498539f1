//! Finds the longest single waits, and adds up the waits of pinned and unmounted virtual threads.

use std::{cmp::Reverse, fmt::Write};

use foldhash::{HashMap, HashSet};
use jprof_common::wait::LONG_WAIT_NANOS;
use jprof_model::{
    frames::{Kind, PINNED, Thread},
    samples::{Batch, Sample, TimeRange},
    state::State,
    text::{number, short_name},
};

use super::offset;
use crate::explain::{Methods, place_of};

const SHOWN: usize = 6;
/// At most this many waits are remembered, and this many places of pinned threads.
const KEPT: usize = 64;
/// The parts of a wait follow each other at least this closely.
const MAX_GAP_NANOS: u64 = 1_000_000;

#[derive(Clone)]
struct Wait {
    range: TimeRange,
    state: State,
    thread: Thread,
    place: String,
}

/// The longest waits of one event.
#[derive(Default)]
pub struct LongestWaits {
    /// Only the longest wait is kept for each state and place, so that one pool cannot fill the table.
    longest: Vec<Wait>,
    /// The waits that reached the end of their batch, and so may go on in the next.
    unfinished: HashMap<Thread, Wait>,
    /// The nanoseconds of all waits of unmounted virtual threads.
    unmounted: u64,
    /// The nanoseconds for which virtual threads waited while pinned, by place.
    pinned: HashMap<String, u64>,
}

impl LongestWaits {
    pub fn add<'a>(
        &mut self,
        batch: &Batch,
        samples: impl Iterator<Item = &'a Sample>,
        methods: &mut Methods,
    ) {
        let table = &batch.table;
        let mut places = HashMap::default();
        let mut unfinished = HashMap::default();
        // A wait can be shown only if it is the longest so far with its stack and state.
        let mut longest_so_far: HashMap<(u32, State), u64> = HashMap::default();
        for sample in samples
            .filter(|it| it.state.is_some_and(|it| ![State::Running, State::Idle].contains(&it)))
        {
            let thread = &table.threads[sample.thread as usize];
            let state = sample.state.unwrap_or(State::Waiting);
            let (place, is_pinned, has_java) = places.entry(sample.stack).or_insert_with(|| {
                let is_pinned = table
                    .lines(sample.stack)
                    .any(|it| it.kind == Kind::Marker && it.function.name == PINNED);
                (
                    short_name(&place_of(batch, sample.stack, methods)),
                    is_pinned,
                    table.lines(sample.stack).any(|it| it.kind.is_java()),
                )
            });
            if *is_pinned && (self.pinned.len() < KEPT || self.pinned.contains_key(place)) {
                let sum = self.pinned.entry(place.clone()).or_default();
                *sum = sum.saturating_add(sample.weight);
            }
            // Samples do not show when the wait of an unmounted virtual thread began.
            if thread.is_unmounted() {
                self.unmounted = self.unmounted.saturating_add(sample.weight);
                continue;
            }
            let mut range = sample.time..sample.time.saturating_add(sample.duration);
            let is_its_start = |it: &&Wait| {
                it.state == state && it.range.end.abs_diff(range.start) <= MAX_GAP_NANOS
            };
            if sample.count == 0
                && let Some(earlier) = self.unfinished.get(thread).filter(is_its_start)
            {
                range.start = earlier.range.start.min(range.start);
            }
            let longest = longest_so_far.entry((sample.stack, state)).or_insert(LONG_WAIT_NANOS);
            let is_long = range.end - range.start >= *longest;
            let may_go_on = range.end >= batch.range.end;
            *longest = (range.end - range.start).max(*longest);
            if batch.is_timed && *has_java && (is_long || may_go_on) {
                let wait = Wait { range, state, thread: thread.clone(), place: place.clone() };
                unfinished.extend(may_go_on.then(|| (thread.clone(), wait.clone())));
                self.longest.extend(is_long.then_some(wait));
            }
        }
        // Batches of other JVMs can come between the two parts of a wait, so their waits are kept.
        let processes = HashSet::from_iter(table.threads.iter().map(|it| it.process));
        self.unfinished.retain(|thread, it| {
            !processes.contains(&thread.process) && it.range.end >= batch.range.start
        });
        self.unfinished.extend(unfinished);
        self.longest.sort_by_key(|it| (Reverse(it.range.end - it.range.start), it.range.start));
        let mut seen = HashSet::default();
        self.longest.retain(|it| seen.len() < KEPT && seen.insert((it.state, it.place.clone())));
    }

    pub fn text(&self, origin: u64) -> String {
        let mut text = String::new();
        if !self.longest.is_empty() {
            text += "\n seconds    from  state      Longest waits, one for each place\n";
        }
        for Wait { range, state, thread, place } in self.longest.iter().take(SHOWN) {
            let seconds = number((range.end - range.start) as f64 / 1e9);
            let from = offset(range.start, origin);
            let _ = writeln!(
                text,
                "{seconds:>8}{from:>8}  {:10} {place} ({})",
                state.name(),
                short_name(&thread.name)
            );
        }
        if let Some((place, _)) =
            self.pinned.iter().max_by_key(|(place, weight)| (**weight, *place))
        {
            let seconds = number(self.pinned.values().map(|it| *it as f64 / 1e9).sum());
            let _ = writeln!(
                text,
                "\nVirtual threads waited {seconds} s pinned to their carriers (the platform threads that run them), mainly in {place}."
            );
        }
        if self.unmounted != 0 {
            let seconds = number(self.unmounted as f64 / 1e9);
            let _ = writeln!(
                text,
                "\nUnmounted virtual threads have {seconds} s of this time. They are only sampled, so their single waits are not listed."
            );
        }
        text
    }
}
