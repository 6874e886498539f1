//! The distinct stacks of a profile, in bounded memory.
//!
//! Once the memory is full, stacks are thinned: a new stack is admitted only by chance, and its sum
//! is scaled up to stand for those that were not. So every share stays unbiased, and the stacks
//! that were admitted earlier stay exact.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Sum;

const EXACT_BYTES: usize = 48 << 20;
/// Each time the stacks grow by another `1 / THINNING_PARTS` of [`EXACT_BYTES`], the chance that a
/// new stack is admitted drops to a quarter.
const THINNING_PARTS: usize = 8;
const MAX_THINNINGS: usize = 12;
/// The memory for an entry in the map, with the allocator's overhead.
const ENTRY_BYTES: usize = 64;

pub struct Stacks {
    sums: IndexMap<Box<[u32]>, Sum, RandomState>,
    exact_bytes: usize,
    bytes: usize,
    /// How many new stacks came after the memory was full, whether or not they were admitted.
    pub thinned: u64,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { sums: IndexMap::default(), exact_bytes: EXACT_BYTES, bytes: 0, thinned: 0 }
    }
}

impl Stacks {
    /// Adds to a stack's sum. Returns the stack's index and the sum that was added, which may have
    /// been scaled up, or `None` if the stack was not admitted.
    pub fn add(&mut self, key: &[u32], sum: Sum) -> Option<(usize, Sum)> {
        if let Some((index, _, known)) = self.sums.get_full_mut(key) {
            *known += sum;
            return Some((index, sum));
        }
        let factor = self.admit()?;
        self.bytes += size_of_val(key) + ENTRY_BYTES;
        let [count, weight] = [sum.count, sum.weight].map(|it| it.saturating_mul(factor));
        let variance = sum.variance * (factor as f64).powi(2);
        let sum = Sum { count, weight, variance };
        Some((self.sums.insert_full(key.into(), sum).0, sum))
    }

    /// Returns the stacks with their sums, in the order of their indices.
    pub fn into_sums(self) -> impl Iterator<Item = (Box<[u32]>, Sum)> {
        self.sums.into_iter()
    }

    /// Decides whether to admit a new stack. If so, returns how many stacks it stands for.
    fn admit(&mut self) -> Option<u64> {
        let Some(excess) = self.bytes.checked_sub(self.exact_bytes) else { return Some(1) };
        let thinnings = (1 + excess * THINNING_PARTS / self.exact_bytes).min(MAX_THINNINGS);
        self.thinned += 1;
        let factor = 1 << (2 * thinnings);
        // A hash of a counter serves as the random number, so that the same input gives the same result.
        let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.thinned);
        random.is_multiple_of(factor).then_some(factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_times_the_stacks_take_little_more_room_and_keep_their_shares() {
        const ROOM: usize = 20_000 * (8 + ENTRY_BYTES);
        let mut stacks = Stacks { exact_bytes: ROOM, ..Stacks::default() };
        let one = Sum { count: 1, weight: 10, variance: 100.0 };
        for index in 0..2_000_000 {
            stacks.add(&[u32::from(index % 4 == 0), index], one);
            stacks.add(&[2, 0], one);
        }
        // The first four extra eighths of the memory take 850,000 stacks. The remaining stacks fill
        // less than half of the fifth.
        assert!(stacks.bytes < ROOM * 13 / 8);
        let mut counts = [0; 3];
        stacks.into_sums().for_each(|(key, sum)| counts[key[0] as usize] += sum.count);
        assert_eq!(counts[2], 2_000_000);
        assert!(
            counts[0].abs_diff(1_500_000) < 75_000 && counts[1].abs_diff(500_000) < 40_000,
            "{counts:?}"
        );
    }
}
