//! Tests that each slow request is reported once, as soon as it has ended, and in parts while it hangs.

use std::ops::Range;

use super::*;
use crate::explain::{Finding, Live};

/// Feeds a [`Live`] with batches. All times are milliseconds from [`START`].
struct Stream {
    live: Live,
    end: u64,
}

impl Stream {
    fn new() -> Self {
        Self { live: Live::new(250 * MILLI, true), end: 0 }
    }

    /// Adds a batch that reaches to `end`, and returns at most `limit` chosen findings among others.
    fn limited(&mut self, end: u64, limit: usize, fill: impl Fn(&mut Batch)) -> Vec<Finding> {
        let mut batch = shop();
        fill(&mut batch);
        idle(&mut batch, "spare", self.end..end);
        batch.range = START + std::mem::replace(&mut self.end, end) * MILLI..START + end * MILLI;
        self.live.add(&batch);
        let slow = self.live.take_slow(false);
        self.live.triage(slow, limit)
    }

    /// Adds a batch, and returns the times that are reported, with whether their requests go on.
    fn until(&mut self, end: u64, fill: impl Fn(&mut Batch)) -> Vec<(Range<u64>, bool)> {
        let millis = |time: u64| (time - START) / MILLI;
        let findings = self.limited(end, usize::MAX, fill).into_iter();
        findings
            .map(|it| {
                (millis(it.explanation.range.start)..millis(it.explanation.range.end), it.goes_on)
            })
            .collect()
    }
}

/// Adds a part of a wait of a call that began at `start`.
fn blocked(batch: &mut Batch, number: u64, start: u64, millis: Range<u64>) -> Option<u32> {
    let (request, is_first) =
        (labels(batch, call(number, "GET /pay", start)), millis.start == start);
    let thread = format!("exec-{number}");
    wait(batch, Event::WALL, request, (&thread, SERVED_FETCH), millis, State::Io).count =
        is_first.into();
    request
}

#[test]
fn a_slow_request_is_reported_once_when_it_has_settled_and_a_quick_one_never() {
    let mut stream = Stream::new();
    let first = stream.until(2000, |batch| {
        blocked(batch, 1, 100, 100..500);
        blocked(batch, 2, 100, 100..300);
        blocked(batch, 3, 1000, 1000..1800);
        blocked(batch, 4, 1000, 1000..2000);
    });
    assert_eq!(first, [(100..500, false)]);
    let second = stream.until(4000, |batch| _ = blocked(batch, 4, 1000, 2000..2500));
    assert_eq!(second, [(1000..2500, false), (1000..1800, false)]);
    assert!((3..60).all(|it| stream.until(it * 2000, |_| {}).is_empty()));
    assert_eq!(stream.live.labels_of(&Identity::Call(Pid(0), 1)), None);
}

#[test]
fn a_request_that_hangs_is_reported_in_growing_parts_that_cover_it_once() {
    let (mut stream, mut parts) = (Stream::new(), Vec::new());
    for end in (1..=20).map(|it| it * 5000) {
        let start = (end - 5000).max(100);
        let wait = |batch: &mut Batch| _ = blocked(batch, 1, 100, start..end.min(97_000));
        parts.extend(stream.limited(end, usize::MAX, wait));
    }
    let ends = parts.iter().map(|it| ((it.explanation.range.end - START) / MILLI, it.goes_on));
    assert_eq!(
        Vec::from_iter(ends),
        [(15_000, true), (30_000, true), (60_000, true), (97_000, false)]
    );
    assert_eq!(parts.iter().map(|it| it.lost_nanos).sum::<u64>(), 96_900 * MILLI);
    assert_eq!(parts.iter().map(|it| it.new_requests).sum::<u64>(), 1);
    assert!(parts.iter().all(|it| it.kind() == CauseKind::Network));
}

#[test]
fn time_in_a_queue_counts_whether_or_not_the_response_knows_its_request() {
    let mut stream = Stream::new();
    let reported = stream.until(3000, |batch| {
        blocked(batch, 1, 1000, 1000..1100);
        respond(batch, None, "writer", [100, 1000, 1100]);
        respond(batch, None, "exec-2", [200, 1500, 1501]);
    });
    assert_eq!(reported, [(200..1501, false), (100..1100, false)]);
    assert_eq!(stream.until(6000, |_| {}), []);
}

#[test]
fn work_that_goes_on_after_the_response_is_not_reported_again() {
    let mut stream = Stream::new();
    let background = |batch: &mut Batch, millis| {
        let request = labels(batch, call(1, "GET /pay", 100));
        fetch(batch, request, ("mailer", FETCH), millis);
    };
    let first = stream.until(2000, |batch| {
        let request = blocked(batch, 1, 100, 100..600);
        respond(batch, request, "exec-1", [100, 100, 600]);
        background(batch, 600..2000);
    });
    assert_eq!(first, [(100..600, false)]);
    assert_eq!(stream.until(4000, |batch| background(batch, 2000..3000)), []);
}

#[test]
fn a_task_is_no_request() {
    let reported = Stream::new().until(2000, |batch| {
        idle(batch, "single", 0..100);
        fetch(batch, None, ("single", FETCH), 100..1100);
        idle(batch, "single", 1100..2000);
    });
    assert_eq!(reported, []);
}

#[test]
fn in_a_storm_each_distinct_cause_and_the_slowest_are_chosen_and_all_are_counted() {
    let findings = Stream::new().limited(3000, 3, |batch| {
        (1..=500).for_each(|it| _ = blocked(batch, it, 100, 100..1000 + it));
        let request = labels(batch, call(999, "GET /nap", 100));
        let frames = "shop.Shop.nap java.lang.Thread.sleep";
        wait(batch, Event::WALL, request, ("napper", frames), 100..400, State::Waiting);
    });
    let chosen = findings.iter().filter(|it| it.is_chosen);
    let chosen = chosen.map(|it| (it.kind(), it.explanation.duration() / MILLI, it.left_out));
    assert_eq!(
        Vec::from_iter(chosen),
        [
            (CauseKind::Network, 1400, 498),
            (CauseKind::Network, 1399, 0),
            (CauseKind::Sleep, 300, 0)
        ]
    );
    assert!(findings.len() <= 10, "{}", findings.len());
    assert_eq!(findings.iter().map(|it| it.new_requests).sum::<u64>(), 501);
    let lost = 300 + (1..=500).map(|it| 900 + it).sum::<u64>();
    assert_eq!(findings.iter().map(|it| it.lost_nanos).sum::<u64>(), lost * MILLI);
}

#[test]
fn a_quick_request_that_is_seen_only_through_its_background_work_is_not_slow() {
    let reported = Stream::new().until(4000, |batch| {
        let index = request(batch, 1, 100);
        batch.table.requests[0].end = START + 120 * MILLI;
        fetch(batch, index, ("mailer", FETCH), 130..2000);
    });
    assert_eq!(reported, []);
}

#[test]
fn a_stream_is_reported_once_however_long_it_is_silent_between_its_writes() {
    let (mut stream, mut reported) = (Stream::new(), Vec::new());
    for second in 0..40 {
        reported.extend(stream.until((second + 1) * 5000, |batch| {
            let request = labels(batch, call(1, "GET /events", 100));
            if [0, 1, 10, 30].contains(&second) {
                respond(batch, request, "exec-1", [100, 100, second * 5000 + 600]).is_first =
                    second == 0;
            }
        }));
    }
    assert_eq!(reported, [(100..600, false)]);
}

#[test]
fn a_request_that_has_hung_gets_its_time_in_the_queue_with_its_response() {
    let mut stream = Stream::new();
    assert_eq!(
        stream.until(20_000, |it| _ = blocked(it, 1, 5000, 5000..20_000)),
        [(5000..20_000, true)]
    );
    let last = stream.limited(25_000, usize::MAX, |batch| {
        let request = blocked(batch, 1, 5000, 20_000..21_000);
        respond(batch, request, "exec-1", [1000, 5000, 21_000]);
    });
    let lost =
        Vec::from_iter(last.iter().map(|it| (it.kind(), it.lost_nanos / MILLI, it.new_requests)));
    assert_eq!(lost, [(CauseKind::Queue, 4000, 0), (CauseKind::Network, 1000, 0)]);
}

#[test]
fn a_rare_cause_is_explained_among_more_busy_routes_than_can_be() {
    let findings = Stream::new().limited(3000, 0, |batch| {
        for number in 1..=800 {
            blocked(batch, number, 100, 100..1000 + number);
            batch.table.requests.last_mut().unwrap().route =
                format!("GET /{}", number % 100).into();
        }
        let request = labels(batch, call(999, "GET /nap", 100));
        let frames = "shop.Shop.nap java.lang.Thread.sleep";
        wait(batch, Event::WALL, request, ("napper", frames), 100..400, State::Waiting);
    });
    let count =
        |kind| findings.iter().filter(|it| it.kind() == kind).map(|it| it.parts).sum::<u64>();
    assert_eq!([CauseKind::Sleep, CauseKind::Network].map(count), [1, 800]);
}
