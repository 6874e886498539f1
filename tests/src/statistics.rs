//! Checks of a share, with a tolerance that follows from how much was measured.
//!
//! [`Planted`] is for a share that is estimated from random samples, and [`Timed`] is for a share
//! of time that jprof measures exactly. Both fail if too little was measured to notice an error.

use std::{fmt::Display, time::Duration};

/// Chance alone takes a share this many standard errors from the truth once in 150,000 checks.
const STANDARD_ERRORS: f64 = 4.5;
/// A timed share that is wrong by more than this many percentage points never passes.
const TIMED_RESOLUTION: f64 = 5.0;

/// A share that a workload is built to have, and that jprof estimates from samples. All three
/// fields are in percentage points.
#[derive(Clone, Copy, Debug)]
pub struct Planted {
    pub share: f64,
    /// The systematic error that is allowed however many samples there are, because the workload
    /// keeps its share only approximately.
    pub drift: f64,
    /// The largest tolerance that is acceptable. With so few samples that the tolerance would be
    /// larger, the check fails.
    pub resolution: f64,
}

impl Planted {
    /// Returns the allowance for chance in a single sample. For more samples, it is divided by the
    /// square root of their number.
    fn spread(self) -> f64 {
        STANDARD_ERRORS * (self.share * (100.0 - self.share)).sqrt()
    }

    pub fn samples_needed(self) -> u64 {
        (self.spread() / (self.resolution - self.drift)).powi(2).ceil() as u64
    }

    fn check(self, found: f64, samples: u64) -> Result<String, String> {
        let Self { share, drift, .. } = self;
        let needed = self.samples_needed();
        let tolerance = drift + self.spread() / (samples as f64).sqrt();
        let verdict = format!("{found:.2}% of {samples} samples, for {share}% ± {tolerance:.2}");
        match (found - share).abs() <= tolerance {
            _ if samples < needed => Err(format!("{verdict}, and {needed} samples are needed")),
            true => Ok(verdict),
            false => Err(verdict),
        }
    }

    /// Checks the percentage `found`, which must come from `samples` independent samples. A failure
    /// prints `evidence`.
    #[track_caller]
    pub fn expect(self, found: f64, samples: u64, evidence: impl Display) {
        report(self.check(found, samples), evidence);
    }
}

/// A share of time that a workload is built to have, and that jprof measures without sampling.
///
/// The kernel times every wait, so such a share has no standard error. What shrinks as the
/// recording grows is the error from its two ends, which cut through the workload's cycle.
#[derive(Clone, Copy, Debug)]
pub struct Timed {
    share: f64,
    drift: f64,
    /// The most that a partial cycle can move the share of one second, in percentage points. For a
    /// longer time, it is divided by the number of seconds.
    partial_cycle_error: f64,
    seconds_needed: f64,
}

impl Timed {
    /// Describes a share that is the same at every moment, such as that of a thread that is stuck.
    /// `share` and `drift` are as in [`Planted`]. The profile must hold at least `least` of time.
    pub const fn steady(share: f64, drift: f64, least: Duration) -> Self {
        assert!(drift <= TIMED_RESOLUTION);
        Self { share, drift, partial_cycle_error: 0.0, seconds_needed: least.as_secs_f64() }
    }

    /// Describes a share that is one unbroken part of a repeating cycle. `cycle` is the time that
    /// one cycle adds to the profile, over all its threads. The profile must hold so many cycles
    /// that the tolerance is within five points.
    pub const fn cyclic(share: f64, drift: f64, cycle: Duration) -> Self {
        assert!(drift < TIMED_RESOLUTION);
        // In the worst case, the partial cycle is exactly the part that counts, or exactly the rest.
        let partial_cycle_error = share * (100.0 - share) / 100.0 * cycle.as_secs_f64();
        let seconds_needed = partial_cycle_error / (TIMED_RESOLUTION - drift);
        Self { share, drift, partial_cycle_error, seconds_needed }
    }

    fn check(self, found: f64, seconds: f64) -> Result<String, String> {
        let Self { share, seconds_needed: needed, .. } = self;
        let tolerance = self.drift + self.partial_cycle_error / seconds;
        let verdict = format!("{found:.2}% of {seconds:.3} s, for {share:.2}% ± {tolerance:.2}");
        match (found - share).abs() <= tolerance {
            _ if seconds < needed => Err(format!("{verdict}, and {needed:.3} s are needed")),
            true => Ok(verdict),
            false => Err(verdict),
        }
    }

    /// Checks the percentage `found`, which is a share of `seconds`. A failure prints `evidence`.
    #[track_caller]
    pub(crate) fn expect(self, found: f64, seconds: f64, evidence: impl Display) {
        report(self.check(found, seconds), evidence);
    }
}

/// Prints a passing verdict too, so that `--nocapture` shows how much room each check has.
#[track_caller]
fn report(verdict: Result<String, String>, evidence: impl Display) {
    match verdict {
        Ok(verdict) => println!("{verdict}, at {}", std::panic::Location::caller()),
        Err(verdict) => panic!("{verdict}:\n{evidence}"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Planted, Timed};

    const HALF: Planted = Planted { share: 50.0, drift: 0.5, resolution: 2.75 };
    const HALF_OF_A_CYCLE: Timed = Timed::cyclic(50.0, 2.5, Duration::from_secs(1));

    #[test]
    fn more_samples_narrow_the_tolerance() {
        assert!(HALF.check(52.7, 10_000).is_ok() && HALF.check(52.8, 10_000).is_err());
        assert!(HALF.check(50.7, 1_000_000).is_ok() && HALF.check(50.8, 1_000_000).is_err());
    }

    #[test]
    fn too_few_samples_or_no_share_at_all_cannot_pass() {
        assert_eq!(HALF.samples_needed(), 10_000);
        assert!(HALF.check(50.0, 9_999).is_err() && HALF.check(f64::NAN, 10_000).is_err());
    }

    #[test]
    fn more_cycles_narrow_the_tolerance_of_a_timed_share() {
        let passes = |found, seconds| HALF_OF_A_CYCLE.check(found, seconds).is_ok();
        assert!(passes(54.9, 10.0) && !passes(55.1, 10.0));
        assert!(passes(47.3, 100.0) && !passes(47.2, 100.0));
    }

    #[test]
    fn the_worst_partial_cycle_is_within_the_tolerance() {
        let quarter = Timed::cyclic(25.0, 0.001, Duration::from_secs(1));
        assert!(quarter.check(100.0 * 2.75 / 10.25, 10.25).is_ok());
        assert!(quarter.check(100.0 * 2.5 / 10.75, 10.75).is_ok());
        assert!(quarter.check(100.0 * 2.76 / 10.25, 10.25).is_err());
    }

    #[test]
    fn a_timed_share_of_too_little_time_cannot_pass() {
        assert!(HALF_OF_A_CYCLE.check(50.0, 9.9).is_err());
        let always = Timed::steady(100.0, 3.0, Duration::from_secs(1));
        assert!(always.check(97.5, 1.0).is_ok() && always.check(96.5, 100.0).is_err());
        assert!(always.check(100.0, 0.9).is_err() && always.check(f64::NAN, 0.0).is_err());
    }
}
