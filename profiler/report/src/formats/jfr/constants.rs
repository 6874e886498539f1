//! Remembers which constants a chunk has, so that each is written only once however long it grows.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
};

use foldhash::{HashMap, quality::RandomState};

use super::{encoding::Encoder, schema::Type};

/// Only a hash of each constant is kept, since the agent has a growing chunk for every service. With
/// a million constants in a pool, two have the same hash in one chunk out of 30 million.
pub struct Constants {
    /// The JDK's parser keeps the meaning that a key had in the previous chunk, so chunks alternate
    /// between odd and even keys.
    parity: u64,
    hasher: RandomState,
    pools: BTreeMap<u64, Pool>,
}

#[derive(Default)]
struct Pool {
    keys: HashMap<u64, u64>,
    /// The constants that have not been written yet, each after its key.
    unwritten: Encoder,
    unwritten_count: u64,
}

impl Constants {
    pub fn new(chunk_number: u64) -> Self {
        Self { parity: chunk_number % 2, hasher: RandomState::default(), pools: BTreeMap::new() }
    }

    /// Returns the key of a constant, and whether it is new. The caller must then [`Self::define`] it.
    pub fn key(&mut self, kind: Type, constant: impl Hash) -> (u64, bool) {
        let keys = &mut self.pools.entry(kind as u64).or_default().keys;
        let next = 2 * keys.len() as u64 + 1 + self.parity;
        let key = *keys.entry(self.hasher.hash_one(constant)).or_insert(next);
        (key, key == next)
    }

    /// Returns where to write the fields of the constant with this key.
    pub fn define(&mut self, kind: Type, key: u64) -> &mut Encoder {
        let pool = self.pools.entry(kind as u64).or_default();
        pool.unwritten_count += 1;
        pool.unwritten.number(key)
    }

    /// Writes the pools of the constants that have been defined since the last call.
    pub fn write_new(&mut self, into: &mut Encoder) {
        // The JDK refuses an empty pool.
        let pools = Vec::from_iter(self.pools.iter_mut().filter(|(_, it)| it.unwritten_count != 0));
        into.number(pools.len() as u64);
        for (kind, pool) in pools {
            let count = std::mem::take(&mut pool.unwritten_count);
            into.numbers(&[*kind, count]).append(&std::mem::take(&mut pool.unwritten).0);
        }
    }
}
