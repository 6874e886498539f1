//! Tests what the responses at a server's sockets add to requests, and when they are not believed.

use super::*;

const ON_LOOP: &str = "io.netty.util.concurrent.SingleThreadEventExecutor$4.run shop.Shop.parse";

#[test]
fn a_queued_request_is_listed_although_it_has_no_sample() {
    for has_labels in [true, false] {
        let mut batch = shop();
        let request = labels(&mut batch, call(1, "GET /pay", 1300)).filter(|_| has_labels);
        respond(&mut batch, request, "exec-1", [100, 1300, 1301]);
        let [request] = &explained(batch)[..] else { panic!() };
        assert_eq!(kinds_and_millis(request), [(CauseKind::Queue, 1200), (CauseKind::Unknown, 1)]);
        assert!(request.precision.is_exact && !request.is_task);
        assert_eq!(request.route.is_some(), has_labels);
    }
}

#[test]
fn a_response_with_no_request_goes_to_what_its_thread_worked_for_last() {
    let mut batch = shop();
    for (number, start) in [(1, 300), (2, 700)] {
        let request = labels(&mut batch, call(number, "GET /pay", start));
        fetch(&mut batch, request, ("exec-1", SERVED_FETCH), start..start + 400);
        respond(&mut batch, None, "exec-1", [100, start, start + 400]);
    }
    // This one ran too briefly to be sampled, and must not be taken for the one before it.
    respond(&mut batch, None, "exec-1", [200, 1100, 1101]);
    let requests = explained(batch);
    assert_eq!(durations(&requests), [1000, 901, 600]);
    assert_eq!(
        kinds_and_millis(&requests[0]),
        [(CauseKind::Queue, 600), (CauseKind::Network, 400)]
    );
    assert_eq!(requests[1].route, None);
}

#[test]
fn a_request_that_was_read_at_once_has_queued_if_its_thread_was_busy_until_it_began() {
    let listed = |is_thread_busy: bool| {
        let mut batch = shop();
        idle(&mut batch, "exec-1", 0..if is_thread_busy { 50 } else { 1000 });
        if is_thread_busy {
            let earlier = labels(&mut batch, call(1, "GET /slow", 50));
            fetch(&mut batch, earlier, ("exec-1", SERVED_FETCH), 50..1000);
        }
        let request = labels(&mut batch, call(2, "GET /pay", 1000));
        fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 1000..1020);
        respond(&mut batch, request, "exec-1", [200, 200, 1020]);
        explained(batch).pop().map(|it| (kinds_and_millis(&it), it.precision.is_exact)).unwrap()
    };
    assert_eq!(listed(true), (vec![(CauseKind::Queue, 800), (CauseKind::Network, 20)], true));
    // With an idle thread, this is a quick request that pushes a message to a quiet WebSocket.
    assert_eq!(listed(false), (vec![(CauseKind::Network, 20)], false));
}

#[test]
fn a_response_has_the_work_of_a_thread_that_only_waited_for_a_cpu_before_the_read() {
    let is_answered = |state| {
        let mut batch = shop();
        idle(&mut batch, "exec-1", 0..100);
        wait(&mut batch, Event::WALL, None, ("exec-1", SERVED_FETCH), 100..160, state);
        for range in [160..230, 232..900] {
            fetch(&mut batch, None, ("exec-1", SERVED_FETCH), range);
        }
        respond(&mut batch, None, "exec-1", [160, 160, 900]);
        explained(batch).iter().any(|it| it.precision.is_exact && it.duration() == 740 * MILLI)
    };
    assert_eq!([State::Runnable, State::Waiting].map(is_answered), [true, false]);
}

#[test]
fn a_response_has_the_work_of_a_thread_that_was_made_for_it_and_was_slow_to_start() {
    let is_answered = |arrived| {
        let mut batch = shop();
        idle(&mut batch, "exec-1", 0..2000);
        let in_task = format!("java.util.concurrent.ThreadPoolExecutor.runWorker {SERVED_FETCH}");
        wait(&mut batch, Event::WALL, None, ("exec-2", &in_task), 200..210, State::Runnable);
        for range in [400..600, 602..1000] {
            fetch(&mut batch, None, ("exec-2", &in_task), range);
        }
        respond(&mut batch, None, "exec-2", [arrived, 340, 1000]);
        explained(batch).iter().any(|it| !it.is_task && it.duration() == (1000 - arrived) * MILLI)
    };
    // A thread that is older than the request was made for some other work.
    assert_eq!([190, 340].map(is_answered), [true, false]);
}

#[test]
fn a_response_whose_wait_was_not_sampled_is_listed_if_its_thread_went_straight_to_it() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /pay", 0));
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 0..400);
    respond(&mut batch, request, "exec-1", [0, 0, 400]);
    respond(&mut batch, None, "exec-1", [100, 401, 600]);
    // The thread was with the request before when this data was read, so the write can be a push.
    respond(&mut batch, None, "exec-1", [200, 200, 900]);
    let Ranking { requests, unlisted, .. } = ranking(Selection::default(), &[batch]);
    assert_eq!((durations(&requests), unlisted.responses), (vec![500, 400], 1));
    assert_eq!(
        kinds_and_millis(&requests[0]),
        [(CauseKind::Queue, 301), (CauseKind::Unknown, 199)]
    );
}

#[test]
fn a_push_that_nothing_explains_is_counted_and_not_listed() {
    let mut batch = shop();
    wait(
        &mut batch,
        Event::WALL,
        None,
        ("pusher", "shop.Feed.run java.lang.Thread.sleep"),
        0..1500,
        State::Waiting,
    );
    respond(&mut batch, None, "pusher", [0, 0, 1500]);
    let ranking = ranking(Selection::default(), &[batch]);
    assert!(ranking.requests.is_empty());
    assert_eq!((ranking.unlisted.responses, ranking.unlisted.longest_response), (1, 1500 * MILLI));
}

#[test]
fn an_event_loop_gives_a_response_only_to_a_request_that_began_at_its_read() {
    let mut batch = shop();
    let other = labels(&mut batch, call(1, "GET /quick", 1180));
    run(&mut batch, None, ("loop-1", ON_LOOP), 0..1180);
    run(&mut batch, other, ("loop-1", ON_LOOP), 1180..1200);
    respond(&mut batch, None, "loop-1", [100, 100, 1200]);
    assert_eq!(durations(&explained(batch)), [15]);
}

#[test]
fn later_writes_move_only_the_end() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /feed", 100));
    respond(&mut batch, request, "loop-1", [100, 100, 300]);
    respond(&mut batch, request, "loop-1", [0, 0, 900]).is_first = false;
    respond(&mut batch, None, "loop-1", [0, 0, 1900]).is_first = false;
    let [request] = &explained(batch)[..] else { panic!() };
    assert_eq!(request.range, START + 100 * MILLI..START + 900 * MILLI);
    assert_eq!(kinds_and_millis(request), [(CauseKind::Unknown, 800)]);
}

#[test]
fn a_response_that_another_thread_writes_is_found_by_its_start_and_its_end() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /async", 300));
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 300..310);
    fetch(&mut batch, request, ("task-1", FETCH), 310..1000);
    respond(&mut batch, None, "exec-2", [100, 300, 1000]);
    let [request] = &explained(batch)[..] else { panic!() };
    assert_eq!(kinds_and_millis(request), [(CauseKind::Network, 700), (CauseKind::Queue, 200)]);
}

#[test]
fn a_response_cuts_a_request_out_of_the_work_of_a_server_that_jprof_does_not_know() {
    let mut batch = shop();
    idle(&mut batch, "worker-1", 0..100);
    for start in [100, 600] {
        run(&mut batch, None, ("worker-1", "shop.Shop.price"), start..start + 500);
        respond(&mut batch, None, "worker-1", [100, start, start + 500]);
    }
    idle(&mut batch, "worker-1", 1100..2000);
    let requests = explained(batch);
    assert_eq!(durations(&requests), [1000, 500]);
    assert_eq!(kinds_and_millis(&requests[0]), [(CauseKind::Cpu, 500), (CauseKind::Queue, 500)]);
    assert_eq!(requests[0].route.as_deref(), Some("shop.Shop.price"));
}

#[test]
fn the_work_of_a_server_before_and_after_it_has_the_context_counts_for_the_call() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /pay", 100));
    idle(&mut batch, "exec-1", 0..100);
    for (request, millis) in [(None, 100..500), (request, 500..600), (None, 600..1000)] {
        fetch(&mut batch, request, ("exec-1", SERVED_FETCH), millis);
    }
    respond(&mut batch, None, "exec-1", [100, 100, 1000]);
    idle(&mut batch, "exec-1", 1000..2000);
    let [request] = &explained(batch)[..] else { panic!() };
    assert_eq!(kinds_and_millis(request), [(CauseKind::Network, 900)]);
}

#[test]
fn a_task_that_begins_and_ends_with_an_asynchronous_request_is_its_cause() {
    let causes = |tasks: &[(&str, std::ops::Range<u64>)]| {
        let mut batch = shop();
        let request = labels(&mut batch, call(1, "GET /async", 300));
        for (thread, millis) in tasks {
            idle(&mut batch, thread, 0..millis.start);
            fetch(&mut batch, None, (thread, FETCH), millis.clone());
            idle(&mut batch, thread, millis.end..2000);
        }
        respond(&mut batch, request, "exec-2", [300, 300, 1000]);
        kinds_and_millis(explained(batch).iter().find(|it| !it.is_task).unwrap())
    };
    let unknown = [(CauseKind::Unknown, 700)];
    assert_eq!(
        causes(&[("task-1", 304..998)]),
        [(CauseKind::Network, 694), (CauseKind::Unknown, 6)]
    );
    assert_eq!(causes(&[("task-1", 250..998)]), unknown);
    assert_eq!(causes(&[("task-1", 304..950)]), unknown);
    assert_eq!(causes(&[("task-1", 304..998), ("task-2", 302..996)]), unknown);
}

#[test]
fn an_asynchronous_request_keeps_its_task_if_the_writer_of_its_response_waits_for_a_cpu() {
    let first_cause = |state| {
        let mut batch = shop();
        let request = labels(&mut batch, call(1, "GET /async", 300));
        idle(&mut batch, "task-1", 0..304);
        fetch(&mut batch, None, ("task-1", FETCH), 304..950);
        idle(&mut batch, "task-1", 950..2000);
        idle(&mut batch, "exec-2", 0..950);
        for millis in [950..970, 972..999] {
            wait(&mut batch, Event::WALL, None, ("exec-2", "a.B.write"), millis, state);
        }
        respond(&mut batch, request, "exec-2", [300, 300, 1000]);
        kinds_and_millis(explained(batch).iter().find(|it| !it.is_task).unwrap())[0]
    };
    assert_eq!(first_cause(State::Runnable), (CauseKind::Network, 646));
    assert_eq!(first_cause(State::Lock).0, CauseKind::Unknown);
}

#[test]
fn a_new_threads_first_task_counts_although_the_thread_was_seen_before_it_ran_java() {
    let mut batch = shop();
    idle(&mut batch, "task-1", 0..2000);
    wait(
        &mut batch,
        Event::WALL,
        None,
        ("task-2", "thread_native_entry"),
        301..302,
        State::Runnable,
    );
    batch.table.locations.last_mut().unwrap().lines[0].kind = jprof_model::frames::Kind::Native;
    let in_task = format!("java.util.concurrent.ThreadPoolExecutor.runWorker {FETCH}");
    fetch(&mut batch, None, ("task-2", &in_task), 304..998);
    idle(&mut batch, "task-2", 998..2000);
    assert_eq!(durations(&explained(batch)), [694]);
}

#[test]
fn a_servers_own_start_wins_over_a_sample_that_a_late_poll_has_dated_too_early() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /pay", 500));
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 430..440);
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 500..900);
    respond(&mut batch, request, "exec-1", [500, 500, 900]);
    assert_eq!(durations(&explained(batch)), [400]);
}

#[test]
fn a_later_write_answers_a_request_whose_first_write_was_a_part_of_tls() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /pay", 880));
    respond(&mut batch, None, "exec-1", [100, 880, 881]);
    respond(&mut batch, request, "task-1", [100, 880, 1100]).is_first = false;
    let [request] = &explained(batch)[..] else { panic!() };
    assert_eq!(kinds_and_millis(request), [(CauseKind::Queue, 780), (CauseKind::Unknown, 220)]);
}

#[test]
fn a_request_without_a_thread_that_outlasts_the_recording_is_listed_as_going_on() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /hang", 100));
    fetch(&mut batch, request, ("exec-1", SERVED_FETCH), 100..110);
    let poll = ("asynchronous request", jprof_model::frames::IN_FLIGHT);
    wait(&mut batch, Event::WALL, request, poll, 1950..1950, State::Waiting);
    let [request] = &explained(batch)[..] else { panic!() };
    assert_eq!(kinds_and_millis(request), [(CauseKind::Unknown, 1840), (CauseKind::Network, 10)]);
    assert!(request.outlasts_recording && !request.precision.is_exact);
}

#[test]
fn a_servers_wait_for_the_body_of_a_request_is_one_for_the_network() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "POST /upload", 100));
    let frames = "shop.Shop.upload org.apache.tomcat.util.net.NioEndpoint$NioSocketWrapper.fillReadBuffer java.lang.Object.wait";
    wait(&mut batch, Event::WALL, request, ("exec-1", frames), 100..900, State::Waiting);
    assert_eq!(kinds_and_millis(&explained(batch)[0]), [(CauseKind::Network, 800)]);
}
