//! The table that `jprof diff` prints: the functions that changed most.

use std::{collections::BTreeSet, fmt::Write};

use jprof_model::{
    state::State,
    text::{number, share, short_name},
};

use super::{application::charge, functions::times, heading};
use crate::{
    diff::{Comparison, Uncertainty, Verdict},
    profile::{Profile, Sum},
};

const ROWS: usize = 12;

/// The change of one row. Each array has the value before, and then the value after.
#[derive(Clone, Copy)]
struct Change {
    weights: [u64; 2],
    amounts: [f64; 2],
    /// How large the change can be by chance alone.
    margin: f64,
    verdict: Verdict,
}

impl Change {
    fn new(comparison: &Comparison, uncertainty: &Uncertainty, sums: [Sum; 2]) -> Self {
        let amounts = [0, 1].map(|side| comparison.scales[side].of(sums[side].weight as f64));
        let margin = uncertainty.margin([0, 1].map(|side| comparison.variance(side, sums[side])));
        let verdict = uncertainty.verdict(amounts[1] - amounts[0], margin);
        Self { weights: sums.map(|it| it.weight), amounts, margin, verdict }
    }

    fn size(&self) -> f64 {
        self.amounts[1] - self.amounts[0]
    }

    /// Returns a key for sorting, where the highest comes first. On a busy CPU, what one function
    /// gains the others lose, so a rise comes before any fall that is not clearly larger.
    fn rank(&self) -> f64 {
        match self.verdict {
            Verdict::Changed if self.size() > 0.0 => self.size() + self.margin,
            Verdict::Changed => -self.size(),
            Verdict::Noise | Verdict::MaybeLost => -1.0 / self.size().abs(),
        }
    }

    fn signed(&self) -> String {
        let sign = if self.size() < 0.0 { '-' } else { '+' };
        match self.verdict {
            Verdict::Changed => format!("{sign}{} ", number(self.size().abs())),
            Verdict::Noise => format!("{sign}{}~", number(self.size().abs())),
            Verdict::MaybeLost => "? ".into(),
        }
    }
}

pub fn table(comparison: &Comparison) -> String {
    let Comparison { before, after, scales, .. } = comparison;
    let unit = scales[1].unit;
    let uncertainty = Uncertainty::new(comparison);
    let change = |sums| Change::new(comparison, &uncertainty, sums);
    let shown = [before, after].map(|profile| shown_part(profile, comparison.shows_idle));
    let total = change(shown.each_ref().map(|it| it.total));
    let mut text = format!(
        "== {}\nBefore: {}\nAfter:  {}\n",
        after.event.name,
        heading(before),
        heading(after)
    );
    comparison.caveats().iter().for_each(|caveat| _ = writeln!(text, "{caveat}"));
    if shown[0].stacks.len() + shown[1].stacks.len() < before.stacks.len() + after.stacks.len() {
        text += "Idle time is left out from here on; --state idle shows it.\n";
    }
    let _ = if [before, after].iter().any(|it| it.coverage.duration().is_zero()) {
        writeln!(text, "A recording's length is unknown, so shares are compared, in percent.")
    } else if total.verdict == Verdict::MaybeLost {
        writeln!(text, "Change: unknown, since what was lost can explain the difference")
    } else {
        writeln!(text, "Change: {} {unit}", total.signed().trim_end())
    };

    let sides = shown.each_ref().map(times);
    let names = BTreeSet::from_iter(sides.iter().flat_map(|side| side.keys().copied()));
    let mut changes = Vec::from_iter(names.into_iter().map(|name| {
        let times = sides.each_ref().map(|side| side.get(name).copied().unwrap_or_default());
        (name, [times.map(|it| it.own), times.map(|it| it.total)].map(change))
    }));
    for (column, title) in ["self", "total"].into_iter().enumerate() {
        // The sort is stable, and the first one is by self time. So where a caller and its callee
        // changed by the same total, the callee that caused the change stays first.
        changes.sort_by(|a, b| b.1[column].rank().total_cmp(&a.1[column].rank()));
        let rows = changes.iter().map(|(name, changes)| (*name, changes[column]));
        write_rows(&mut text, &format!("{title}, in {unit}"), rows, total.weights);
    }
    let charges = shown.each_ref().map(|profile| charge(profile).application);
    let methods = BTreeSet::from_iter(charges.iter().flat_map(|side| side.keys().copied()));
    let mut own = Vec::from_iter(methods.into_iter().map(|name| {
        (name, change(charges.each_ref().map(|side| side.get(name).copied().unwrap_or_default())))
    }));
    own.sort_by(|a, b| b.1.rank().total_cmp(&a.1.rank()));
    let title = format!("application methods, with their libraries, in {unit}");
    write_rows(&mut text, &title, own.iter().copied(), total.weights);

    let all = || changes.iter().flat_map(|it| it.1).chain(own.iter().map(|it| it.1));
    let has = |verdict| all().any(|it| it.verdict == verdict);
    text += match (has(Verdict::Changed), has(Verdict::MaybeLost)) {
        (false, false) => "\nNothing changed by more than sampling noise (~).\n",
        (true, false) => "\n~ marks a change that is within sampling noise.\n",
        (_, true) => {
            "\n~ marks a change that is within sampling noise, and ? a difference that what was lost can explain.\n"
        }
    };
    text
}

/// Returns the profile without its idle stacks, unless those are asked for. The page starts with
/// the same stacks.
fn shown_part(profile: &Profile, shows_idle: bool) -> Profile {
    let mut shown = profile.clone();
    shown.stacks.retain(|stack| shows_idle || stack.state != Some(State::Idle));
    shown.total = Sum::default();
    shown.stacks.iter().for_each(|stack| shown.total += stack.sum);
    shown
}

fn write_rows<'a>(
    text: &mut String,
    title: &str,
    rows: impl Iterator<Item = (&'a str, Change)>,
    totals: [u64; 2],
) {
    let rows = rows.filter(|(_, change)| change.size() != 0.0).take(ROWS);
    for (index, (name, change)) in rows.enumerate() {
        if index == 0 {
            let columns = "  change   before   after            share";
            let _ = writeln!(text, "\n{columns}  Largest changes in {title}");
        }
        let [before, after] = change.amounts.map(number);
        let [was, is] = [0, 1].map(|side| share(change.weights[side], totals[side]));
        let _ = writeln!(
            text,
            "{:>9}{before:>8}{after:>8}  {was:>6} → {is:>6}  {}",
            change.signed(),
            short_name(name)
        );
    }
}
