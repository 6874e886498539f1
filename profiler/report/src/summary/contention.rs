//! Adds up which code waited for which lock, and which code held it.

use std::{cmp::Reverse, fmt::Write};

use foldhash::HashMap;
use jprof_model::{
    events::Waits,
    frames::{UNKNOWN_HOLDER, names},
    samples::Batch,
    text::{number, share, short_name},
};

use crate::explain::{Methods, place_of};

const SHOWN: usize = 5;
const MAX_PAIRS: usize = 10_000;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Pair {
    waiter: String,
    lock: String,
    holder: String,
    /// The pool of the holder's thread.
    pool: String,
}

#[derive(Default)]
pub struct Contention {
    pairs: HashMap<Pair, u64>,
    total: u64,
    /// The part of `total` whose holder is unknown.
    unknown: u64,
}

impl Contention {
    pub fn add(&mut self, batch: &Batch, methods: &mut Methods) {
        let table = &batch.table;
        let mut sums = HashMap::<_, u64>::default();
        for sample in batch.samples.iter().filter(|it| it.event.waits == Waits::LockHolders) {
            let sum = sums
                .entry((sample.counterpart.map(|it| it.stack), sample.stack, sample.thread))
                .or_default();
            *sum = sum.saturating_add(sample.weight);
        }
        let mut places = HashMap::default();
        let mut place = |stack| {
            places
                .entry(stack)
                .or_insert_with(|| short_name(&place_of(batch, stack, methods)))
                .clone()
        };
        for ((waiter, stack, thread), weight) in sums {
            let holder = place(stack);
            self.total = self.total.saturating_add(weight);
            self.unknown =
                self.unknown.saturating_add(u64::from(holder == UNKNOWN_HOLDER) * weight);
            let Some(waiter) = waiter.map(&mut place) else { continue };
            let lock = short_name(table.lines(stack).next().map_or("", |it| &it.function.name));
            let pool = names::pool(&short_name(&table.threads[thread as usize].name));
            let pair = Pair { waiter, lock, holder, pool };
            if self.pairs.len() < MAX_PAIRS || self.pairs.contains_key(&pair) {
                let sum = self.pairs.entry(pair).or_default();
                *sum = sum.saturating_add(weight);
            }
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let mut pairs = Vec::from_iter(&self.pairs);
        pairs.sort_by_key(|(pair, weight)| (Reverse(**weight), *pair));
        if !pairs.is_empty() {
            text += "\n seconds   share  Who waited, and who held the lock\n";
        }
        for (Pair { waiter, lock, holder, pool }, weight) in pairs.into_iter().take(SHOWN) {
            let seconds = number(*weight as f64 / 1e9);
            let share = share(*weight, self.total);
            let _ = writeln!(text, "{seconds:>8}{share:>8}  {waiter} waited for {lock}");
            let _ = writeln!(text, "{:20}held by {holder} ({pool})", "");
        }
        if self.unknown != 0 {
            let _ =
                writeln!(text, "\nFor {} the holder is unknown.", share(self.unknown, self.total));
        }
        text
    }
}
