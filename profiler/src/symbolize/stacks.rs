//! The distinct stacks of a profile, in bounded memory.
//!
//! Once they fill their room, a new stack gets in only by chance, and then counts for those that
//! did not. So every share stays unbiased, and stacks that are in stay exact.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

const EXACT_BYTES: usize = 48 << 20;
/// Each further part of this size quarters the chance.
const THINNING_PARTS: usize = 8;
const MAX_THINNINGS: usize = 12;
/// An entry in the map, and the allocator's share.
const ENTRY_BYTES: usize = 64;

/// The count and the weight.
pub type Totals = (u64, u64);

pub struct Stacks {
    totals: IndexMap<Box<[u32]>, Totals, RandomState>,
    exact_bytes: usize,
    bytes: usize,
    /// How many new stacks have had to draw.
    pub draws: u64,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { totals: IndexMap::default(), exact_bytes: EXACT_BYTES, bytes: 0, draws: 0 }
    }
}

impl Stacks {
    /// Returns the stack's index, if it is in.
    pub fn add(&mut self, key: &[u32], (count, weight): Totals) -> Option<usize> {
        let (index, factor) = match self.totals.get_index_of(key) {
            Some(index) => (index, 1),
            None => {
                let factor = self.draw()?;
                self.bytes += size_of_val(key) + ENTRY_BYTES;
                (self.totals.insert_full(key.into(), (0, 0)).0, factor)
            }
        };
        let add = |total: u64, more: u64| total.saturating_add(more.saturating_mul(factor));
        let totals = &mut self.totals[index];
        *totals = (add(totals.0, count), add(totals.1, weight));
        Some(index)
    }

    pub fn add_weight(&mut self, index: usize, weight: u64) {
        self.totals[index].1 = self.totals[index].1.saturating_add(weight);
    }

    pub fn into_totals(self) -> impl Iterator<Item = (Box<[u32]>, Totals)> {
        self.totals.into_iter().filter(|(_, totals)| *totals != (0, 0))
    }

    /// If a new stack may come in, how many it stands for.
    fn draw(&mut self) -> Option<u64> {
        let Some(excess) = self.bytes.checked_sub(self.exact_bytes) else { return Some(1) };
        let thinnings = (1 + excess * THINNING_PARTS / self.exact_bytes).min(MAX_THINNINGS);
        self.draws += 1;
        let (factor, lot) =
            (1 << (2 * thinnings), BuildHasherDefault::<DefaultHasher>::new().hash_one(self.draws));
        (lot % factor == 0).then_some(factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_times_the_stacks_take_little_more_room_and_keep_their_shares() {
        const ROOM: usize = 20_000 * (8 + ENTRY_BYTES);
        let mut stacks = Stacks { exact_bytes: ROOM, ..Stacks::default() };
        for index in 0..2_000_000 {
            stacks.add(&[u32::from(index % 4 == 0), index], (1, 10));
            stacks.add(&[2, 0], (1, 10));
        }
        // Four further eighths take 850,000 stacks, and the rest fill under half of a fifth.
        assert!(stacks.bytes < ROOM * 13 / 8);
        let mut counts = [0; 3];
        stacks.into_totals().for_each(|(key, totals)| counts[key[0] as usize] += totals.0);
        assert_eq!(counts[2], 2_000_000);
        assert!(
            counts[0].abs_diff(1_500_000) < 75_000 && counts[1].abs_diff(500_000) < 40_000,
            "{counts:?}"
        );
    }
}
