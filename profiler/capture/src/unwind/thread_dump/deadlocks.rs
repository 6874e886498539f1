//! Finds the circles in who waits for whom.

use std::collections::BTreeMap;

/// `waits` gives the owner of the lock that each thread waits for.
pub fn circles(mut waits: BTreeMap<i64, i64>) -> Vec<Vec<i64>> {
    let mut circles = Vec::new();
    while let Some(mut thread) = waits.keys().next().copied() {
        let mut path = Vec::new();
        while let Some(owner) = waits.remove(&thread) {
            path.push(thread);
            thread = owner;
        }
        circles.extend(path.iter().position(|it| *it == thread).map(|start| path.split_off(start)));
    }
    circles
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_that_waits_for_a_circle_is_not_in_it() {
        let waits = [(1, 2), (2, 3), (3, 4), (4, 2), (5, 3), (6, 9), (7, 7)];
        assert_eq!(super::circles(waits.into()), [vec![2, 3, 4], vec![7]]);
    }
}
