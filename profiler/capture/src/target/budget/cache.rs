//! Bounds the memory of caches.

use std::{cmp::Reverse, hash::Hash, num::NonZeroUsize};

use lru::LruCache;

/// Makes a cache that takes memory only as it fills, unlike `LruCache::new`.
pub fn bounded<K: Hash + Eq, V>(capacity: NonZeroUsize) -> LruCache<K, V> {
    let mut cache = LruCache::unbounded();
    cache.resize(capacity);
    cache
}

pub trait Cache {
    /// Estimates the memory that the cache holds.
    fn bytes(&self) -> usize;
    fn empty(&mut self);
}

/// Empties the largest caches, until the others fit in `budget` bytes.
pub fn fit(caches: Vec<&mut dyn Cache>, budget: usize) {
    let mut sized: Vec<_> = caches.into_iter().map(|cache| (cache.bytes(), cache)).collect();
    sized.sort_by_key(|(bytes, _)| Reverse(*bytes));
    let mut total: usize = sized.iter().map(|(bytes, _)| bytes).sum();
    for (bytes, cache) in sized {
        if total <= budget {
            break;
        }
        total -= bytes;
        cache.empty();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Cache for usize {
        fn bytes(&self) -> usize {
            *self
        }

        fn empty(&mut self) {
            *self = 0;
        }
    }

    #[test]
    fn only_the_largest_caches_are_emptied_to_fit_the_budget() {
        for (budget, left) in [(100, [20, 50, 30]), (99, [20, 0, 30]), (49, [20, 0, 0])] {
            let mut sizes = [20_usize, 50, 30];
            fit(sizes.iter_mut().map(|it| it as &mut dyn Cache).collect(), budget);
            assert_eq!(sizes, left);
        }
    }
}
