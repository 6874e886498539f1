//! Tests when requests end, and which of them are kept.

use jprof_model::examples::SECOND;

use super::*;
use crate::explain::MAX_OPEN_REQUESTS;

fn empty_at(second: u64) -> Batch {
    let start = START + second * SECOND;
    Batch { range: start..start + 2 * SECOND, ..shop() }
}

/// Returns a batch that begins at `second`, in which one request waits for I/O from the start.
fn one_wait(second: u64, number: u8, millis: u64) -> Batch {
    let mut batch = empty_at(second);
    let request = request(&mut batch, number, second * 1000);
    fetch(&mut batch, request, ("a", FETCH), 0..millis);
    batch
}

#[test]
fn each_request_is_given_once_when_it_has_been_quiet_for_long_or_else_at_the_end() {
    let mut explainer = Explainer::new(Selection::default());
    assert!(explainer.add(&one_wait(0, 1, 400)).is_empty());
    assert!(explainer.add(&one_wait(20, 2, 500)).is_empty());
    for (ended, expected) in [(explainer.add(&empty_at(40)), [400]), (explainer.finish(), [500])] {
        assert_eq!(Vec::from_iter(ended.iter().map(|it| explainer.duration(it) / MILLI)), expected);
    }
}

#[test]
fn quick_requests_are_forgotten_once_they_have_ended() {
    let mut slowest = Slowest::new(3, 0, Selection::default());
    (1..=100).for_each(|it| slowest.add(&one_wait(it * 60, it as u8, 1000 - it)));
    assert_eq!((slowest.explainer().open_count(), slowest.so_far().count()), (1, 3));
    let ranking = slowest.finish();
    assert_eq!((durations(&ranking.requests), ranking.is_partial()), (vec![999, 998, 997], true));
}

#[test]
fn the_slowest_of_each_route_are_kept_however_quick_they_are() {
    let mut slowest = Slowest::new(1, 1, Selection::default());
    slowest.add(&three_requests());
    let ranking = slowest.finish();
    assert_eq!((ranking.requests.len(), ranking.is_partial()), (3, false));
}

#[test]
fn the_oldest_requests_are_ended_early_if_too_many_are_open() {
    let mut explainer = Explainer::new(Selection::default());
    let mut batch = one_wait(0, 1, 10);
    let sample = batch.samples.remove(0);
    let count = MAX_OPEN_REQUESTS / 2 + 1;
    let ended = [0, count].map(|first| {
        let numbers = (first + 1..=first + count).map(|it| it as u64);
        batch.table.requests = numbers.map(|call| Request { call, ..Request::default() }).collect();
        batch.samples = (0..count as u32)
            .map(|it| jprof_model::samples::Sample { request: Some(it), ..sample })
            .collect();
        explainer.add(&batch).len()
    });
    assert_eq!((ended, explainer.recorded().has_overflowed), ([0, count], true));
}
