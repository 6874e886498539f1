//! Compares two profiles of one event.

mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::table::{NOISE, table};
use crate::{
    frames::{Function, StackTable, names},
    profile::{Profile, Sum, usual_weight, weight_of_one},
    summary::Scale,
};

pub struct Comparison {
    pub before: Profile,
    pub after: Profile,
    /// Of each. They make the two alike in length, or where a length is unknown, in total.
    pub scales: [Scale; 2],
    /// The name of the file or folder of each.
    pub sources: [String; 2],
}

impl Comparison {
    pub fn new(before: Profile, after: Profile) -> Self {
        let scales = match [&before, &after].map(Scale::per_second) {
            [Some(before), Some(after)] => [before, after],
            _ => [&before, &after].map(Scale::percent),
        };
        Self { before, after, scales, sources: Default::default() }
    }

    /// What a weight from before is multiplied by, to stand beside one from after.
    pub fn factor(&self) -> f64 {
        self.scales[0].of(1.0) / self.scales[1].of(1.0)
    }

    /// That of the difference between two sums, in the unit of the scales, if nothing has changed.
    /// A function that is missing from a short profile has a variance there too.
    pub fn variance(&self, sums: [Sum; 2]) -> f64 {
        let sides = [(0, &self.before), (1, &self.after)].map(|(side, profile)| {
            let (Sum { weight, variance, .. }, scale) = (sums[side], self.scales[side]);
            let usual = usual_weight(profile.event.unit, profile.period) as f64;
            let lump = if weight == 0 { usual } else { variance / weight as f64 };
            (scale.of(weight as f64), scale.of(lump.max(1.0)))
        });
        // Their mean, weighted by their numbers of samples, times the sum of their lumps.
        let [(before, lump_before), (after, lump_after)] = sides;
        before * lump_after + after * lump_before
    }

    /// A sum from before and one from after, in the unit of the amounts after.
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
