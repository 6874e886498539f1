//! Tests which samples are joined into one request.

use super::*;

fn with_span(call: Request, number: u8) -> Request {
    Request { trace: Id([1; 16]), span: Id([number; 8]), ..call }
}

#[test]
fn the_calls_of_one_trace_are_separate_requests() {
    let kinds: [fn(u8, u64) -> Request; 3] = [
        |number, start| with_span(call(number.into(), "GET /a", start), 1),
        |number, start| Request {
            name: "GET /a".into(),
            start: START + start * MILLI,
            ..span(number)
        },
        |number, _| span(number),
    ];
    for kind in kinds {
        let mut batch = shop();
        for number in 1..=20 {
            let start = u64::from(number) * 90;
            let request = labels(&mut batch, kind(number, start));
            fetch(&mut batch, request, ("exec-1", FETCH), start..start + 20);
            idle(&mut batch, "exec-1", start + 20..start + 90);
        }
        assert_eq!(durations(&explained(batch)), [20; 20]);
    }
}

#[test]
fn calls_of_one_trace_that_overlap_are_separate_requests() {
    let mut batch = shop();
    for (number, thread, millis) in [(1, "exec-1", 0..900), (2, "exec-2", 100..400)] {
        let request = labels(&mut batch, span(number));
        fetch(&mut batch, request, (thread, SERVED_FETCH), millis);
    }
    assert_eq!(durations(&explained(batch)), [900, 300]);
}

#[test]
fn a_filter_before_the_span_and_a_pool_with_only_a_span_are_parts_of_the_call() {
    // The pool's thread has either the server's span, or a child of that.
    for pool_span in [1, 2] {
        let mut batch = shop();
        let in_filter = labels(&mut batch, call(7, "GET", 0));
        let in_handler = labels(&mut batch, with_span(call(7, "GET /order", 0), 1));
        let in_pool = labels(&mut batch, span(pool_span));
        fetch(&mut batch, in_filter, ("exec-1", SERVED_FETCH), 0..200);
        wait(
            &mut batch,
            Event::WALL,
            in_handler,
            ("exec-1", SERVED_JOIN),
            200..900,
            State::Waiting,
        );
        fetch(&mut batch, in_pool, ("task-1", FETCH), 200..900);
        let [request] = &explained(batch)[..] else { panic!() };
        assert_eq!(kinds_and_millis(request), [(CauseKind::Network, 900)]);
        assert_eq!(request.route.as_deref(), Some("GET /order"));
        assert_eq!(
            (request.request.trace, request.id),
            (Id([1; 16]), Identity::Call(Pid(0), 7).id())
        );
    }
}

#[test]
fn spans_that_are_current_in_turn_on_one_thread_are_one_request() {
    let mut batch = shop();
    for (number, millis) in [(1, 0..100), (2, 100..400), (1, 400..500), (3, 500..800)] {
        let request = labels(&mut batch, span(number));
        fetch(&mut batch, request, ("exec-1", FETCH), millis);
    }
    assert_eq!(durations(&explained(batch)), [800]);
}

#[test]
fn work_in_the_background_does_not_make_its_request_slow() {
    let mut batch = shop();
    let request = labels(&mut batch, with_span(call(7, "POST /mail", 0), 1));
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 0..40);
    fetch(&mut batch, request, ("task-1", FETCH), 30..1900);
    assert_eq!(durations(&explained(batch)), [40]);
}

#[test]
fn a_request_that_has_only_a_logging_context_is_listed_beside_traced_ones() {
    let mut batch = three_requests();
    let request = labels(&mut batch, context("requestId", "r-1"));
    wait(&mut batch, Event::WALL, request, ("exec-1", SERVED_JOIN), 100..1500, State::Waiting);
    fetch(&mut batch, request, ("task-1", FETCH), 100..1500);
    idle(&mut batch, "exec-1", 0..100);
    let requests = explained(batch);
    assert_eq!(durations(&requests), [1400, 910, 695, 500]);
    assert_eq!(kinds_and_millis(&requests[0]), [(CauseKind::Network, 1400)]);
}

#[test]
fn a_tenant_is_split_at_idle_waits() {
    let mut batch = shop();
    let tenant = labels(&mut batch, context("tenant", "north"));
    for (thread, offset) in [("exec-1", 0), ("exec-2", 10)] {
        for start in (offset..1900).step_by(50) {
            idle(&mut batch, thread, start..start + 20);
            fetch(&mut batch, tenant, (thread, FETCH), start + 20..start + 50);
        }
    }
    let longest = durations(&explained(batch)).into_iter().max();
    assert_eq!(longest, Some(30));
}

#[test]
fn a_tenant_that_keeps_a_thread_busy_is_not_one_request() {
    let mut batch = shop();
    let tenant = labels(&mut batch, context("tenant", "north"));
    for start in (0..2000).step_by(20) {
        fetch(&mut batch, tenant, ("exec-1", FETCH), start..start + 20);
    }
    let ranking = ranking(Selection::default(), &[batch]);
    assert_eq!((ranking.requests.len(), ranking.unlisted.busy_periods), (0, 1));
}

#[test]
fn a_route_selects_whole_requests_although_only_some_samples_know_it() {
    let mut batch = three_requests();
    let [early, late] = ["GET", "GET /pay"].map(|route| labels(&mut batch, call(7, route, 0)));
    fetch(&mut batch, early, ("exec-1", SERVED_FETCH), 0..200);
    fetch(&mut batch, late, ("exec-1", SERVED_FETCH), 200..300);
    let selection = Selection { routes: vec!["/pay".parse().unwrap()], ..Selection::default() };
    let requests = ranking(selection, &[batch]).requests;
    assert_eq!(
        Vec::from_iter(requests.iter().map(kinds_and_millis)),
        [[(CauseKind::Network, 300)]]
    );
}

#[test]
fn calls_that_have_only_their_callers_trace_are_not_merged() {
    let mut batch = shop();
    let request = labels(&mut batch, Request { trace: Id([1; 16]), ..Request::default() });
    for number in 0..20 {
        let (thread, start) = (format!("worker-{}", number % 2), 100 + number * 32);
        idle(&mut batch, &thread, start - 34..start);
        fetch(&mut batch, request, (&thread, FETCH), start..start + 30);
    }
    let durations = durations(&explained(batch));
    assert!(durations.len() >= 19 && durations.iter().all(|it| *it == 30), "{durations:?}");
}
