use jprof_model::{
    Pid,
    events::Event,
    examples::{self, SECOND, START},
    samples::{Batch, Sink},
    state::State,
};

use super::{Question, Requests};
use crate::explain::examples::{MILLI, request, run, three_requests, wait};

fn answer(question: Question, batches: &[Batch]) -> String {
    let mut requests = Requests::new(question);
    batches.iter().for_each(|batch| requests.add(batch));
    requests.text(START).unwrap()
}

#[track_caller]
fn expect_in_order(text: &str, parts: &[&str]) {
    let found = parts.iter().try_fold(text, |rest, part| rest.split_once(part).map(|it| it.1));
    assert!(found.is_some() && !text.contains('\x1b'), "{text}");
}

#[test]
fn the_slowest_requests_are_listed_first_each_with_its_cause() {
    let held = format!("shop.Till, held by shop.Shop.price (a, trace {})", "01".repeat(16));
    let parts = [
        "910    0.20s  0202",
        "io 900 ms, waiting 10.0 ms.",
        "for I/O, in shop.Shop.fetch > java.net.Socket.read",
        "700    0.10s  0101",
        "Ran for 700 ms, in shop.Shop.price > java.util.HashMap.get",
        "500    0.30s  0303",
        "Waited 500 ms for a lock, in shop.Shop.pay",
        &held,
        "about 10.0 ms",
    ];
    expect_in_order(&answer(Question::Slowest(5), &[three_requests()]), &parts);
    assert!(!answer(Question::Slowest(1), &[three_requests()]).contains("0101"));
}

#[test]
fn a_request_in_two_batches_is_joined_and_is_kept_while_quicker_ones_follow() {
    let mut batches = Vec::new();
    for number in 0..40 {
        let mut batch = examples::empty(&[Event::WALL]);
        batch.range = START + 2 * number * SECOND..START + 2 * (number + 1) * SECOND;
        let (own, millis) = match number {
            0 => (request(&mut batch, 1, 1500), 1500..2000),
            1 => (request(&mut batch, 1, 1500), 0..300),
            _ => (request(&mut batch, number as u8, 2000 * number), 0..700),
        };
        wait(&mut batch, Event::WALL, own, ("a", "shop.Shop.fetch"), millis, State::Io);
        batches.push(batch);
    }
    expect_in_order(&answer(Question::Slowest(1), &batches), &["800    1.50s  0101", "io 800 ms"]);
    expect_in_order(
        &answer(Question::Story, &batches[..2]),
        &["Took 800 ms", "0     800  io         [a] shop.Shop.fetch\n\n"],
    );
}

#[test]
fn a_story_has_its_threads_holders_and_pauses_in_order() {
    let mut batch = three_requests();
    batch.samples.retain(|sample| sample.request == Some(2));
    run(&mut batch, Some(2), ("c", "shop.Shop.render"), 800..1100);
    batch.stalls = examples::varied().stalls;
    batch.stalls.iter_mut().for_each(|stall| stall.process = Pid(0));
    let parts = [
        "Took 800 ms",
        "0     500  lock       [c] shop.Shop.pay",
        "500 ms for shop.Till, held by shop.Shop.price",
        "500     300  running    [c] shop.Shop.render",
        "700    10.0  safepoint  [all threads] G1CollectFull (System.gc())",
        "throttled  [all threads] the CPU limit of",
    ];
    expect_in_order(&answer(Question::Story, &[batch]), &parts);
}

#[test]
fn a_start_before_the_recording_or_after_the_first_sample_is_not_counted() {
    let mut batch = examples::empty(&[Event::WALL]);
    let [early, late] = [request(&mut batch, 1, 0), request(&mut batch, 2, 1900)];
    batch.table.requests[0].start -= 60 * SECOND;
    wait(&mut batch, Event::WALL, early, ("a", "shop.Shop.poll"), 0..2000, State::Io);
    run(&mut batch, late, ("b", "shop.Shop.price"), 100..200);
    let parts =
        ["2000    0.00s", "began 60000 ms before", "goes on after", "100    0.10s", "first sample"];
    expect_in_order(&answer(Question::Slowest(2), &[batch]), &parts);
}

#[test]
fn a_stale_context_on_a_thread_does_not_make_a_request_slow() {
    let mut batch = three_requests();
    let [unrecorded, ended] = [4, 5].map(|number| request(&mut batch, number, 0));
    batch.table.requests[3].start = 0;
    batch.table.requests[4].end = START + MILLI;
    run(&mut batch, unrecorded, ("poller", "sun.nio.ch.Poller.subPollerLoop a.B.poll"), 0..2000);
    wait(&mut batch, Event::WALL, unrecorded, ("timer", "a.B.run"), 0..2000, State::Idle);
    wait(&mut batch, Event::WALL, ended, ("mailer", "a.B.send"), 1..2000, State::Io);
    assert_eq!(
        answer(Question::Slowest(5), &[batch]),
        answer(Question::Slowest(5), &[three_requests()])
    );
}

#[test]
fn a_wait_that_outlasts_its_span_counts_up_to_the_spans_end() {
    let mut batch = examples::empty(&[Event::WALL]);
    let timed_out = request(&mut batch, 1, 100);
    batch.table.requests[0].end = START + 700 * MILLI;
    wait(&mut batch, Event::WALL, timed_out, ("pool", "a.B.fetch"), 100..1900, State::Io);
    expect_in_order(&answer(Question::Slowest(1), &[batch]), &["600    0.10s", "io 600 ms."]);
}

#[test]
fn threads_with_the_same_name_in_two_jvms_each_keep_their_time() {
    let mut caller = examples::empty(&[Event::WALL]);
    let mut callee = examples::empty(&[Event::WALL]);
    let requests = [request(&mut caller, 1, 100), request(&mut callee, 1, 100)];
    wait(&mut caller, Event::WALL, requests[0], ("exec-1", "a.B.call"), 100..800, State::Io);
    run(&mut callee, requests[1], ("exec-1", "a.C.serve"), 100..800);
    callee.table.threads[0].process = Pid(7);
    expect_in_order(
        &answer(Question::Story, &[caller, callee]),
        &["running 700 ms, io 700 ms, on several"],
    );
}

#[test]
fn only_a_virtual_thread_is_said_to_wait_for_a_platform_thread() {
    for (id, expected) in
        [(41, "for a CPU, in a.B.run."), (0, "for a CPU or for a platform thread")]
    {
        let mut batch = examples::empty(&[Event::WALL]);
        let queued = request(&mut batch, 1, 100);
        wait(&mut batch, Event::WALL, queued, ("a", "a.B.run"), 100..200, State::Runnable);
        batch.table.threads[0].process = Pid(40);
        batch.table.threads[0].id = Pid(id);
        expect_in_order(&answer(Question::Slowest(1), &[batch]), &[expected]);
    }
}
