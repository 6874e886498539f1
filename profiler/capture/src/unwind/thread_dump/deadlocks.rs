//! Finds the cycles among threads that wait for each other's locks.

use std::collections::BTreeMap;

/// Returns each cycle of threads. `waits` gives the owner of the lock that each thread waits for.
pub fn cycles(mut waits: BTreeMap<i64, i64>) -> Vec<Vec<i64>> {
    let mut cycles = Vec::new();
    while let Some(mut thread) = waits.keys().next().copied() {
        let mut path = Vec::new();
        while let Some(owner) = waits.remove(&thread) {
            path.push(thread);
            thread = owner;
        }
        cycles.extend(path.iter().position(|it| *it == thread).map(|start| path.split_off(start)));
    }
    cycles
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_that_waits_for_a_cycle_is_not_in_it() {
        let waits = [(1, 2), (2, 3), (3, 4), (4, 2), (5, 3), (6, 9), (7, 7)];
        assert_eq!(super::cycles(waits.into()), [vec![2, 3, 4], vec![7]]);
    }
}
