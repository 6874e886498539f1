//! Summarises repeated measurements, and prints the tables that show them.

use std::fmt;

/// The values of one figure in several runs, sorted by size.
pub struct Runs(Vec<f64>);

impl Runs {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl FromIterator<f64> for Runs {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

/// Shows the median, and its 90% confidence interval. With only a few runs, the interval spans them
/// all.
impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The number of runs below the true median is binomial, with a chance of one half for each
        // run.
        let count = self.0.len() as f64;
        let outside = (((count - 1.645 * count.sqrt()) / 2.0 + 0.5) as usize).saturating_sub(1);
        let (least, most) = (self.0[outside], self.0[self.0.len() - 1 - outside]);
        let digits = f.precision().unwrap_or(1);
        write!(f, "{:.digits$} ({least:.digits$} to {most:.digits$})", self.median())
    }
}

/// Calls `round` `count` times. Each call measures several figures, so that a change in the
/// machine's speed affects them all alike.
pub fn rounds<const N: usize>(count: usize, mut round: impl FnMut() -> [f64; N]) -> [Runs; N] {
    columns(&Vec::from_iter((0..count).map(|_| round())))
}

pub fn columns<const N: usize>(rounds: &[[f64; N]]) -> [Runs; N] {
    std::array::from_fn(|index| rounds.iter().map(|round| round[index]).collect())
}

pub fn header(columns: &[&str]) {
    println!("\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}
