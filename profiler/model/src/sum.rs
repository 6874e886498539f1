//! Adds up numbers that come from a file or a JVM, and so can be of any size.

pub trait SaturatingSum: Iterator<Item = u64> + Sized {
    /// Returns the sum, or the largest `u64` if the sum is larger.
    fn saturating_sum(self) -> u64 {
        self.fold(0, u64::saturating_add)
    }
}

impl<I: Iterator<Item = u64>> SaturatingSum for I {}
