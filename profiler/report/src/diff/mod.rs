//! Compares two profiles of one event. This is only the data, which the terminal, the page and the
//! formats each present in their own way.

mod uncertainty;

use std::{collections::BTreeSet, sync::Arc};

use jprof_model::{
    frames::{Function, StackTable, names},
    text::printable,
};

pub use self::uncertainty::{Uncertainty, Verdict};
use crate::profile::{Profile, Scale, Sum, weight_of_one};

pub struct Comparison {
    pub before: Profile,
    pub after: Profile,
    /// The scales of `before` and of `after`. They give rates, so that recordings of different
    /// lengths can be compared. Where a length is unknown, they give percentages.
    pub scales: [Scale; 2],
    /// The names of the files or folders that `before` and `after` were read from.
    pub sources: [String; 2],
    /// Unless this is set, the table leaves idle time out, and the page hides it at first.
    pub shows_idle: bool,
}

impl Comparison {
    pub fn new(mut before: Profile, mut after: Profile) -> Self {
        // Idle time that only one side can leave out would pass for a change.
        let lacks_states = |it: &Profile| {
            !it.stacks.is_empty() && it.stacks.iter().all(|stack| stack.state.is_none())
        };
        if lacks_states(&before) || lacks_states(&after) {
            before.stacks.iter_mut().chain(&mut after.stacks).for_each(|stack| stack.state = None);
        }
        before.application.merge(&after.application);
        after.application.clone_from(&before.application);
        uncertainty::cap_variance_of_steady_waits([&mut before, &mut after]);
        let scales = match [&before, &after].map(Scale::per_second) {
            [Some(before), Some(after)] => [before, after],
            _ => [&before, &after].map(Scale::percent),
        };
        Self { before, after, scales, sources: Default::default(), shows_idle: false }
    }

    /// Returns the factor that makes a weight from before comparable with one from after.
    pub fn factor(&self) -> f64 {
        self.scales[0].of(1.0) / self.scales[1].of(1.0)
    }

    /// Returns the variance of a sum from before (side 0) or after (side 1), in the square of the
    /// scales' unit.
    pub fn variance(&self, side: usize, sum: Sum) -> f64 {
        self.scales[side].of(self.scales[side].of(sum.variance))
    }

    /// Returns the sentences that a reader needs before trusting the figures.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        for (side, profile) in [("Before", &self.before), ("After", &self.after)] {
            let losses = profile.losses.describe(profile.taken());
            caveats.extend(losses.map(|text| format!("{side}, {text}.")));
        }
        let [before, after] = [&self.before, &self.after].map(|it| Vec::from_iter(it.notes.iter()));
        for note in BTreeSet::from_iter(before.iter().chain(&after)) {
            let sides = match (before.contains(note), after.contains(note)) {
                (true, true) => "Before and after",
                (true, false) => "Before",
                (false, _) => "After",
            };
            caveats.push(format!("{sides}, {}.", printable(note)));
        }
        let lacks_counts = |it: &Profile| it.samples == 0 && it.total.weight != 0;
        if self.after.event.has_waits() && [&self.before, &self.after].into_iter().any(lacks_counts)
        {
            caveats.push("A file does not say how many waits it adds up, so each of its stacks counts as one, and most changes as noise. Compare .jfr or .pb.gz files.".into());
        }
        caveats
    }

    /// Converts a sum from before and one from after to the unit of [`Profile::amount`] in `after`.
    pub fn amounts(&self, [before, after]: [Sum; 2]) -> [f64; 2] {
        let one = weight_of_one(self.after.event.unit, self.after.period) as f64;
        [before.weight as f64 * self.factor() / one, after.weight as f64 / one]
    }
}

/// Gives each Java method and class the same name in any run, whichever tool recorded it.
pub fn make_comparable(table: &mut StackTable) {
    for line in table.locations.iter_mut().flat_map(|location| &mut location.lines) {
        if line.kind.is_java() {
            let name = names::respelled(&line.function.name);
            if name != line.function.name {
                line.function = Arc::new(Function { name, ..Function::clone(&line.function) });
            }
        }
    }
}
