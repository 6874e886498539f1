//! Tests how a request's time is divided among its causes.

use jprof_model::{
    examples::{SECOND, empty, varied},
    frames::{ASYNCHRONOUS_CALL, Kind, Thread},
    samples::{Counterpart, Stall},
    wait_facts::WaitFacts,
};

use super::*;
use crate::explain::{
    Actor, Cause, Culprit, Doing, Place, Resource, StallReason, stall::MAX_STALLS,
};

#[test]
fn a_lock_wait_has_its_method_class_count_and_holder() {
    let holding = Identity::Span(Pid(0), Id([1; 16]), Id([1; 8]));
    let actor = Actor {
        method: Some("shop.Shop.price".into()),
        thread: Some("a".into()),
        request: Some(holding.clone()),
        trace: Some(Id([1; 16])),
        route: Some("GET /1\x1b[2J".into()),
        ..Actor::default()
    };
    let culprit = Culprit {
        actor,
        nanos: 500 * MILLI,
        requests: vec![holding],
        request_count: 1,
        thread_count: 1,
        is_self: false,
        doing: Some(Doing {
            kind: CauseKind::Cpu,
            resource: None,
            is_short_of_cpu: false,
            holder: None,
        }),
    };
    let range = START + 300 * MILLI..START + 800 * MILLI;
    let expected = Cause {
        placement: crate::explain::Placement { range, ..Default::default() },
        places: vec![Place { method: "shop.Shop.pay".into(), ..Place::default() }],
        resource: Some(Resource::Lock { class: "shop.Till".into() }),
        count: Some(1),
        culprits: vec![culprit],
        ..Cause::new(CauseKind::Lock, 500 * MILLI)
    };
    assert_eq!(explained(three_requests())[2].causes, [expected]);
}

#[test]
fn a_wait_for_another_thread_of_the_request_counts_as_what_that_thread_did() {
    let calling = &explained(three_requests())[0];
    assert_eq!(kinds_and_millis(calling), [(CauseKind::Network, 900), (CauseKind::Sleep, 10)]);
    let callee = Some("java.net.Socket.read".into());
    let place = Place { method: "shop.Shop.fetch".into(), callee, caller: None };
    assert_eq!(calling.causes[0].places, [place]);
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
        [(CauseKind::Unknown, 650), (CauseKind::OtherIo, 250), (CauseKind::Cpu, 100)]
    );
    assert_eq!(Vec::from_iter(explanation.causes.iter().map(|it| it.count)), [None, Some(2), None]);
}

#[test]
fn a_pause_is_the_resource_only_of_requests_in_its_own_jvm() {
    let resource = |process| {
        let mut batch = Batch { stalls: varied().stalls, ..empty(&[Event::WALL]) };
        batch.stalls.retain(|it| StallReason::of(&it.cause).state() == State::Safepoint);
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
fn threads_that_wait_at_once_count_once() {
    let mut batch = shop();
    let request = request(&mut batch, 1, 0);
    let joining = ("a", "shop.Shop.ask java.util.concurrent.CompletableFuture.join");
    wait(&mut batch, Event::WALL, request, joining, 0..1211, State::Waiting);
    for (thread, millis) in [("pool-1", 5..1205), ("pool-2", 6..1100)] {
        let sleeping = (thread, "shop.Shop.nap java.lang.Thread.sleep");
        wait(&mut batch, Event::WALL, request, sleeping, millis, State::Waiting);
    }
    let explanation = &explained(batch)[0];
    assert_eq!(kinds_and_millis(explanation), [(CauseKind::Sleep, 1200), (CauseKind::Sleep, 11)]);
    assert_eq!(&*explanation.causes[0].places[0].method, "shop.Shop.nap");
}

#[test]
fn a_thread_that_the_request_did_not_wait_for_is_not_its_cause() {
    let mut batch = shop();
    let request = request(&mut batch, 1, 0);
    run(&mut batch, request, ("a", "shop.Shop.price"), 0..1000);
    wait(&mut batch, Event::WALL, request, ("pool", FETCH), 5..900, State::Io);
    assert_eq!(kinds_and_millis(&explained(batch)[0]), [(CauseKind::Cpu, 995)]);
}

#[test]
fn ticks_stand_for_the_short_runs_between_waits_and_take_nothing_from_those() {
    let mut batch = shop();
    let request = request(&mut batch, 1, 0);
    for start in (0..1000).step_by(20) {
        wait(&mut batch, Event::WALL, request, ("a", FETCH), start + 2..start + 20, State::Io);
    }
    // A fifth of the runs of 2 ms get a tick of 10 ms.
    for time in (1..1000).step_by(100) {
        wait(
            &mut batch,
            Event::WALL,
            request,
            ("a", "shop.Shop.parse"),
            time..time,
            State::Running,
        )
        .weight = 10 * MILLI;
    }
    let explanation = &explained(batch)[0];
    assert_eq!(kinds_and_millis(explanation), [(CauseKind::Network, 900), (CauseKind::Cpu, 100)]);
    assert_eq!(explanation.causes[0].count, Some(50));
}

#[test]
fn a_wait_for_io_is_for_the_network_or_a_file_only_where_its_stack_shows_that() {
    for (frames, kind) in [
        ("shop.A.b sun.nio.ch.NioSocketImpl.read sun.nio.ch.Net.poll", CauseKind::Network),
        (ASYNCHRONOUS_CALL, CauseKind::Network),
        ("shop.A.b java.io.FileOutputStream.write", CauseKind::File),
        ("java.io.FileInputStream.read shop.A.b org.vendor.Native.call", CauseKind::OtherIo),
    ] {
        let mut batch = shop();
        let request = request(&mut batch, 1, 0);
        wait(&mut batch, Event::WALL, request, ("a", frames), 0..300, State::Io);
        assert_eq!(kinds_and_millis(&explained(batch)[0]), [(kind, 300)]);
    }
}

#[test]
fn each_class_of_lock_is_a_cause_however_many_holders_share_its_time() {
    let mut batch = empty(&[Event::WALL, Event::LOCK_HOLDER]);
    let request = request(&mut batch, 1, 0);
    let holders =
        [("x", "shop.Till", 0..200), ("y", "shop.Till", 200..400), ("z", "shop.Log", 400..700)];
    for millis in [0..400, 400..700] {
        wait(&mut batch, Event::WALL, request, ("a", "shop.Shop.pay"), millis, State::Lock);
    }
    let waiter = Counterpart { thread: 0, stack: 0, request: None };
    for (thread, class, millis) in holders {
        let holder = (thread, &*format!("shop.Shop.pay {class}"));
        wait(&mut batch, Event::LOCK_HOLDER, request, holder, millis, State::Lock).counterpart =
            Some(waiter);
    }
    batch.table.locations[1..].iter_mut().for_each(|it| it.lines[0].kind = Kind::Class);
    let causes = explained(batch).remove(0).causes;
    let found = causes.iter().map(|it| (it.resource.clone(), it.nanos / MILLI, it.culprits.len()));
    let lock = |class: &str| Some(Resource::Lock { class: class.into() });
    assert_eq!(Vec::from_iter(found), [(lock("shop.Till"), 400, 2), (lock("shop.Log"), 300, 1)]);
}

#[test]
fn a_request_whose_stalls_had_to_be_forgotten_says_so() {
    let lacks_stalls = |count: usize| {
        let mut batch = shop();
        let request = request(&mut batch, 1, 0);
        wait(&mut batch, Event::WALL, request, ("a", FETCH), 0..1000, State::Io);
        let cause = varied().stalls.remove(0).cause;
        let stall =
            |it| Stall { process: Pid(0), range: START + it..START + it + 1, cause: cause.clone() };
        batch.stalls = (0..count as u64).map(stall).collect();
        explained(batch)[0].precision.lacks_stalls
    };
    assert_eq!([MAX_STALLS, MAX_STALLS + 1].map(lacks_stalls), [false, true]);
}

#[test]
fn a_history_has_one_activity_for_each_long_wait_and_one_for_the_work_after_it() {
    let mut batch = three_requests();
    batch.samples.retain(|sample| sample.request == Some(2));
    run(&mut batch, Some(2), ("c", "shop.Shop.render"), 800..1100);
    let mut explainer = Explainer::new(Selection::default());
    assert!(explainer.add(&batch).is_empty());
    let request = explainer.finish().remove(0);
    let history = explainer.history(&request);
    let found = history.activities.iter().map(|it| (&it.states[..], it.locks.len()));
    assert_eq!(
        Vec::from_iter(found),
        [(&[(State::Lock, 500 * MILLI)][..], 1), (&[(State::Running, 295 * MILLI)][..], 0)]
    );
}

proptest::proptest! {
    #[test]
    fn the_causes_add_up_to_the_duration_whatever_the_samples(
        steps in proptest::collection::vec((0..3_usize, 0..1500_u64, 0..400_u64, 0..8_usize, 0..3_u64), 1..40),
        times in proptest::array::uniform3(0..2000_u64),
    ) {
        let mut batch = shop();
        let request = request(&mut batch, 1, 0);
        for (thread, start, length, state, extra) in steps {
            let thread = (["a", "b", "c"][thread], FETCH);
            let millis = start..start + length * (length % 2);
            wait(&mut batch, Event::WALL, request, thread, millis, State::ALL[state]).weight += extra * 5 * MILLI;
        }
        respond(&mut batch, request, "a", times);
        for explanation in explained(batch) {
            let sum: u64 = explanation.causes.iter().map(|cause| cause.nanos).sum();
            proptest::prop_assert_eq!(sum, explanation.duration());
        }
    }
}

#[test]
fn a_followed_wait_has_its_own_error_and_a_random_sample_is_only_as_exact_as_its_interval() {
    let precision = |followed_error: Option<u64>| {
        let mut batch = shop();
        let request = labels(&mut batch, call(1, "GET /pay", 100));
        let thread = ("virtual thread", FETCH);
        wait(&mut batch, Event::WALL, request, thread, 100..130, State::Io).weight *= 150;
        let attributes =
            followed_error.map(|it| WaitFacts::default().with_error(it * MILLI).attributes());
        let id = batch.table.attributes.intern(&attributes.unwrap_or_default());
        wait(&mut batch, Event::WALL, request, thread, 130..1300, State::Io).attributes = id;
        batch.table.threads[0] = Thread { process: Pid(1), ..Thread::named(thread.0) };
        let explanation = &explained(batch)[0];
        assert_eq!(kinds_and_millis(explanation), [(CauseKind::Network, 1200)]);
        (explanation.precision.error / MILLI, explanation.precision.is_thinly_sampled)
    };
    assert_eq!(precision(Some(60)), (60, false));
    assert_eq!(precision(None), (1170, true));
}

#[test]
fn a_heavy_sample_from_before_a_request_was_slow_adds_neither_time_nor_round_trips() {
    let mut batch = shop();
    let request = request(&mut batch, 1, 0);
    wait(&mut batch, Event::WALL, request, ("a", FETCH), 2..3, State::Io).weight = 268 * MILLI;
    run(&mut batch, request, ("a", "shop.Shop.price"), 10..410);
    wait(&mut batch, Event::WALL, request, ("a", FETCH), 410..1110, State::Io);
    let [waiting, running] = &explained(batch)[0].causes[..] else { panic!() };
    assert!(running.nanos > 370 * MILLI && waiting.count == Some(2), "{running:?} {waiting:?}");
}
