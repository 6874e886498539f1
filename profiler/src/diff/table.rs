//! Ranks the functions that changed most.

use std::{collections::BTreeSet, fmt::Write};

use super::Comparison;
use crate::{
    profile::Sum,
    summary::{Times, heading, times},
    text::{number, share, short_name},
};

const ROWS: usize = 12;
/// Standard errors. Chance goes beyond this for one unchanged function in 2,000, and a profile has
/// about that many.
pub const NOISE: f64 = 3.5;

#[derive(Clone, Copy)]
struct Change {
    weights: [u64; 2],
    amounts: [f64; 2],
    error: f64,
}

impl Change {
    fn new(comparison: &Comparison, sums: [Sum; 2]) -> Self {
        let amount = |side: usize| comparison.scales[side].of(sums[side].weight as f64);
        Self {
            weights: sums.map(|it| it.weight),
            amounts: [0, 1].map(amount),
            error: comparison.variance(sums).sqrt(),
        }
    }

    fn size(&self) -> f64 {
        self.amounts[1] - self.amounts[0]
    }

    fn is_noise(&self) -> bool {
        self.size().abs() <= NOISE * self.error
    }

    /// On a busy CPU, what one function gains the others lose. So a rise comes before any fall
    /// that is not clearly larger.
    fn rank(&self) -> f64 {
        self.size().abs()
            + if self.size() > 0.0 && !self.is_noise() { NOISE * self.error } else { 0.0 }
    }

    fn signed(&self) -> String {
        let sign = if self.size() < 0.0 { '-' } else { '+' };
        format!("{sign}{}{}", number(self.size().abs()), if self.is_noise() { '~' } else { ' ' })
    }
}

pub fn table(comparison: &Comparison) -> String {
    let Comparison { before, after, scales, .. } = comparison;
    let (unit, totals) = (scales[1].unit, [before.total, after.total]);
    let mut text = format!(
        "== {}\nBefore: {}\nAfter:  {}\n",
        after.event.name,
        heading(before),
        heading(after)
    );
    let _ = match [before, after].iter().any(|it| it.coverage.duration().is_zero()) {
        true => writeln!(text, "A length is unknown, so shares are compared, in percent."),
        false => {
            writeln!(text, "Change: {} {unit}", Change::new(comparison, totals).signed().trim_end())
        }
    };
    let sides = [before, after].map(times);
    let names = BTreeSet::from_iter(sides.iter().flat_map(|side| side.keys().copied()));
    let changes = names.into_iter().map(|name| {
        let times: [Times; 2] =
            sides.each_ref().map(|side| side.get(name).copied().unwrap_or_default());
        (
            name,
            [times.map(|it| it.own), times.map(|it| it.total)]
                .map(|it| Change::new(comparison, it)),
        )
    });
    let mut changes = Vec::from_iter(changes);
    for (column, title) in ["self", "total"].into_iter().enumerate() {
        // The sort is stable, so of callers and callees that changed alike, the cause stays first.
        let key = |change: &Change| (change.is_noise(), -change.rank());
        changes.sort_by(|a, b| {
            key(&a.1[column]).partial_cmp(&key(&b.1[column])).unwrap_or(std::cmp::Ordering::Equal)
        });
        let rows = changes.iter().filter(|it| it.1[column].size() != 0.0).take(ROWS);
        for (index, (name, changes)) in rows.enumerate() {
            if index == 0 {
                let _ = writeln!(
                    text,
                    "\n  change   before   after            share  Largest changes in {title}, in {unit}"
                );
            }
            let change = &changes[column];
            let ([before, after], [was, is]) = (
                change.amounts.map(number),
                [0, 1].map(|it| share(change.weights[it], totals[it].weight)),
            );
            let _ = writeln!(
                text,
                "{:>9}{before:>8}{after:>8}  {was:>6} → {is:>6}  {}",
                change.signed(),
                short_name(name)
            );
        }
    }
    let is_all_noise = changes.iter().all(|(_, changes)| changes.iter().all(Change::is_noise));
    text + if is_all_noise {
        "\nNothing changed by more than sampling noise (~).\n"
    } else {
        "\n~ marks a change that is within sampling noise.\n"
    }
}
