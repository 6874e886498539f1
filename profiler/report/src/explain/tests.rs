use jprof_model::{
    Pid,
    events::Event,
    examples::{SECOND, START, empty, varied},
    request::Id,
    samples::{Batch, Sink},
    state::State,
};

use super::{
    Cause, CauseKind, Culprit, Explainer, Explanation, Holder, Place, RequestKey, Resource,
    Slowest, StallReason,
    examples::{MILLI, request, run, three_requests, wait},
};

fn slowest(count: usize, per_route: usize, batches: &[Batch]) -> Slowest {
    let mut slowest = Slowest::new(count, per_route);
    batches.iter().for_each(|batch| slowest.add(batch));
    slowest
}

fn explained(batch: Batch) -> Vec<Explanation> {
    slowest(usize::MAX, 0, &[batch]).ranking().requests
}

fn kinds_and_millis(explanation: &Explanation) -> Vec<(CauseKind, u64)> {
    explanation.causes.iter().map(|cause| (cause.kind, cause.nanos / MILLI)).collect()
}

/// Returns a batch that begins at `second`, in which one request waits for I/O from the start.
fn one_wait(second: u64, number: u8, millis: u64) -> Batch {
    let start = START + second * SECOND;
    let mut batch = Batch { range: start..start + 2 * SECOND, ..empty(&[Event::WALL]) };
    let request = request(&mut batch, number, second * 1000);
    wait(&mut batch, Event::WALL, request, ("a", "shop.Shop.fetch"), 0..millis, State::Io);
    batch
}

#[test]
fn a_lock_wait_has_its_method_class_count_and_holder() {
    let holder = Holder {
        method: Some("shop.Shop.price".into()),
        thread: "a".into(),
        trace: Some(Id([1; 16])),
    };
    let expected = Cause {
        kind: CauseKind::Lock,
        nanos: 500 * MILLI,
        places: vec![Place { method: "shop.Shop.pay".into(), callee: None }],
        resource: Some(Resource::Lock { class: "shop.Till".into() }),
        count: Some(1),
        culprits: vec![Culprit { holder, nanos: 500 * MILLI }],
    };
    assert_eq!(explained(three_requests())[2].causes, [expected]);
}

#[test]
fn a_wait_for_another_thread_of_the_request_counts_as_what_that_thread_did() {
    let calling = &explained(three_requests())[0];
    assert_eq!(kinds_and_millis(calling), [(CauseKind::Io, 900), (CauseKind::Sleep, 10)]);
    let callee = Some("java.net.Socket.read".into());
    assert_eq!(calling.causes[0].places, [Place { method: "shop.Shop.fetch".into(), callee }]);
}

#[test]
fn time_that_no_sample_covers_is_unknown_so_that_the_causes_add_up() {
    let mut batch = empty(&[Event::WALL]);
    let request = request(&mut batch, 1, 0);
    run(&mut batch, request, ("a", "shop.Shop.price"), 0..100);
    for millis in [700..800, 850..1000] {
        wait(&mut batch, Event::WALL, request, ("a", "shop.Shop.fetch"), millis, State::Io);
    }
    let explanation = &explained(batch)[0];
    assert_eq!(explanation.duration(), SECOND);
    assert_eq!(
        kinds_and_millis(explanation),
        [(CauseKind::Unknown, 650), (CauseKind::Io, 250), (CauseKind::Cpu, 100)]
    );
    assert_eq!(Vec::from_iter(explanation.causes.iter().map(|it| it.count)), [None, Some(2), None]);
}

#[test]
fn a_pause_is_the_resource_only_of_requests_in_its_own_jvm() {
    let resource = |process| {
        let mut batch = Batch { stalls: varied().stalls, ..empty(&[Event::WALL]) };
        let request = request(&mut batch, 1, 1000);
        wait(&mut batch, Event::WALL, request, ("a", "a.B.run"), 1000..1010, State::Safepoint);
        batch.table.threads[0].process = Pid(process);
        batch.table.threads[0].id = Pid(1);
        explained(batch).remove(0).causes.remove(0).resource
    };
    let reason = StallReason::Pause {
        operation: Some("G1CollectFull".into()),
        gc_cause: Some("System.gc()".into()),
        began_earlier: false,
    };
    assert_eq!(resource(40), Some(Resource::Stall(reason.into())));
    assert_eq!(resource(41), None);
}

#[test]
fn without_wall_the_time_comes_from_cpu_and_the_widest_event_of_waits() {
    for events in [&[Event::CPU, Event::LOCK][..], &[Event::CPU, Event::OFF_CPU, Event::LOCK]] {
        let mut batch = empty(events);
        let request = request(&mut batch, 1, 0);
        wait(&mut batch, Event::CPU, request, ("a", "a.B.run"), 5..5, State::Running).weight =
            10 * MILLI;
        for event in &events[1..] {
            wait(&mut batch, *event, request, ("a", "a.B.run"), 10..300, State::Lock);
        }
        let explanation = &explained(batch)[0];
        assert_eq!(kinds_and_millis(explanation), [(CauseKind::Lock, 290), (CauseKind::Cpu, 10)]);
        assert!(explanation.causes[0].culprits.is_empty());
    }
}

#[test]
fn each_request_is_given_once_when_it_has_been_quiet_for_long_or_else_at_the_end() {
    let mut explainer = Explainer::default();
    assert!(explainer.add(&one_wait(0, 1, 400)).is_empty());
    assert!(explainer.add(&one_wait(20, 2, 500)).is_empty());
    let ended = explainer.add(&one_wait(40, 3, 600));
    assert_eq!(Vec::from_iter(ended.iter().map(|it| explainer.duration(it) / MILLI)), [400]);
    assert_eq!(explainer.explain(&ended[0]).key, RequestKey::Trace(Id([1; 16])));
    let mut rest = Vec::from_iter(explainer.remaining().map(|it| explainer.duration(it) / MILLI));
    rest.sort_unstable();
    assert_eq!(rest, [500, 600]);
}

#[test]
fn quick_requests_are_forgotten_once_they_have_ended() {
    let batches = Vec::from_iter((1..=100).map(|it| one_wait(it * 60, it as u8, 1000 - it)));
    let slowest = slowest(3, 0, &batches);
    assert_eq!(slowest.candidate_count(), 4);
    let ranking = slowest.ranking();
    assert_eq!(
        Vec::from_iter(ranking.requests.iter().map(|it| it.duration() / MILLI)),
        [999, 998, 997]
    );
    assert!(ranking.is_partial);
}

#[test]
fn the_slowest_of_each_route_are_kept_however_quick_they_are() {
    let ranking = slowest(1, 1, &[three_requests()]).ranking();
    assert_eq!((ranking.requests.len(), ranking.is_partial), (3, false));
}

#[test]
fn a_slow_request_that_has_ended_still_gains_its_part_from_a_later_file() {
    let mut callee = empty(&[Event::WALL]);
    let request = request(&mut callee, 1, 100);
    run(&mut callee, request, ("b", "stock.Stock.count"), 100..300);
    let ranking = slowest(1, 0, &[one_wait(0, 1, 400), one_wait(60, 2, 10), callee]).ranking();
    assert_eq!(
        kinds_and_millis(&ranking.requests[0]),
        [(CauseKind::Io, 400), (CauseKind::Cpu, 200)]
    );
}

#[test]
fn a_history_has_one_activity_for_each_long_wait_and_one_for_the_work_after_it() {
    let mut batch = three_requests();
    batch.samples.retain(|sample| sample.request == Some(2));
    run(&mut batch, Some(2), ("c", "shop.Shop.render"), 800..1100);
    let mut explainer = Explainer::of_one_request();
    assert!(explainer.add(&batch).is_empty());
    let history = explainer.history(explainer.remaining().next().unwrap());
    let found = history.activities.iter().map(|it| (&it.states[..], it.locks.len()));
    assert_eq!(
        Vec::from_iter(found),
        [(&[(State::Lock, 500 * MILLI)][..], 1), (&[(State::Running, 300 * MILLI)][..], 0)]
    );
}
