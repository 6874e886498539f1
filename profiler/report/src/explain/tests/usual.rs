//! Tests the totals that say what was usual before an incident.

use super::{
    scene::{Scene, helper},
    *,
};
use crate::explain::{surroundings::Topic, usual::Usual};

fn allocations(millis: impl IntoIterator<Item = u64>) -> Batch {
    let mut scene = Scene::new();
    millis.into_iter().for_each(|it| scene.allocate(helper("task-3"), "shop.News.send", it, 10));
    Batch { range: START..START + 40_000 * MILLI, ..scene.finish() }
}

fn count_and_bytes(explainer: &Explainer, millis: u64) -> (usize, u64) {
    let usual = Usual::before(explainer, &Topic::Allocations(Pid(0)), START + millis * MILLI);
    assert_eq!(usual.totals.len(), 1);
    usual.totals.values().map(|it| (it.count, it.weight)).next().unwrap()
}

#[test]
fn each_sample_of_the_last_half_minute_counts_once() {
    let mut explainer = Explainer::new(Selection::default());
    assert!(explainer.add(&allocations((0..40_000).step_by(100))).is_empty());
    for (millis, count) in [(35_000, 300), (35_250, 300), (2550, 26)] {
        assert_eq!(count_and_bytes(&explainer, millis), (count, 10 * count as u64));
    }
}

#[test]
fn a_sample_that_comes_late_counts_although_its_second_has_been_added_up() {
    let mut explainer = Explainer::new(Selection::default());
    for count in [1, 2] {
        assert!(explainer.add(&allocations([2500])).is_empty());
        assert_eq!(count_and_bytes(&explainer, 5000).0, count);
    }
}
