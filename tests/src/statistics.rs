//! Tolerances that follow from the number of samples.

use std::fmt::Display;

/// Chance alone takes a share this many standard errors from the truth once in 150,000 checks.
const STANDARD_ERRORS: f64 = 4.5;

/// A share that a workload is built to have. All three are in percentage points.
#[derive(Clone, Copy, Debug)]
pub struct Planted {
    pub share: f64,
    /// How far the result may be from it however many samples there are, because the workload
    /// keeps its promise only so well.
    pub drift: f64,
    /// The widest tolerance at which the test is still worth passing.
    pub resolution: f64,
}

impl Planted {
    /// The error that chance can give a single sample. It falls with the root of their number.
    fn spread(self) -> f64 {
        STANDARD_ERRORS * (self.share * (100.0 - self.share)).sqrt()
    }

    pub fn samples_needed(self) -> u64 {
        (self.spread() / (self.resolution - self.drift)).powi(2).ceil() as u64
    }

    fn check(self, found: f64, samples: u64) -> Result<String, String> {
        let (Self { share, drift, .. }, needed) = (self, self.samples_needed());
        let tolerance = drift + self.spread() / (samples as f64).sqrt();
        let verdict = format!("{found:.2}% of {samples} samples, for {share}% ± {tolerance:.2}");
        match (found - share).abs() <= tolerance {
            _ if samples < needed => Err(format!("{verdict}, and {needed} samples are needed")),
            true => Ok(verdict),
            false => Err(verdict),
        }
    }

    /// `found` must rest on `samples` independent draws. On failure, shows `evidence`.
    #[track_caller]
    pub fn expect(self, found: f64, samples: u64, evidence: impl Display) {
        match self.check(found, samples) {
            Ok(verdict) => println!("{verdict}"),
            Err(verdict) => panic!("{verdict}:\n{evidence}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Planted;

    const HALF: Planted = Planted { share: 50.0, drift: 0.5, resolution: 2.75 };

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
}
