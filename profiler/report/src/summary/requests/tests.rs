use jprof_model::{
    Pid,
    events::Event,
    examples::{self, SECOND, START},
    samples::{Batch, Sink},
    state::State,
};

use super::{Answer, Question, Requests};
use crate::explain::{
    Selection,
    examples::{MILLI, call, idle, labels, request, respond, run, shop, three_requests, wait},
};

fn ask(question: Question, selection: Selection, batches: &[Batch]) -> Answer {
    let mut requests = Requests::new(question, selection);
    batches.iter().for_each(|batch| requests.add(batch));
    requests.finish()
}

fn list(count: usize, batches: &[Batch]) -> String {
    ask(Question::Slowest(count), Selection::default(), batches).text(START).unwrap()
}

fn story(id: &str, batches: &[Batch]) -> String {
    let selection = Selection { request: id.parse().ok(), ..Selection::default() };
    ask(Question::Story, selection, batches).text(START).unwrap()
}

fn trace(number: u8) -> String {
    format!("{number:02x}").repeat(16)
}

#[track_caller]
fn expect_in_order(text: &str, parts: &[&str]) {
    let found = parts.iter().try_fold(text, |rest, part| rest.split_once(part).map(|it| it.1));
    assert!(found.is_some() && !text.contains('\x1b'), "{text}");
}

#[test]
fn the_slowest_requests_are_listed_first_each_with_its_cause() {
    let held = format!(
        "held by GET /1\u{fffd}[2J (trace {}) in shop.Shop.price, which was running.",
        trace(1)
    );
    let parts = [
        "910    0.20s",
        "  0202",
        "io 900 ms, waiting 10.0 ms.",
        "for another server, in shop.Shop.fetch > java.net.Socket.read",
        "695    0.10s",
        "  0101",
        "Ran for 695 ms, in shop.Shop.price > java.util.HashMap.get",
        "500    0.30s",
        "  0303",
        "Waited 500 ms for a lock (shop.Till), in shop.Shop.pay",
        &held,
        "at least",
    ];
    expect_in_order(&list(5, &[three_requests()]), &parts);
    assert!(!list(1, &[three_requests()]).contains(&trace(1)));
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
        wait(&mut batch, Event::WALL, own, ("a", "shop.Shop.fetch"), millis, State::Io).count =
            u64::from(number != 1);
        batches.push(batch);
    }
    expect_in_order(&list(1, &batches), &["800    1.50s", "  0101", "io 800 ms"]);
    expect_in_order(
        &story(&trace(1), &batches[..2]),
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
        "Took 795 ms",
        "0     500  lock       [c] shop.Shop.pay",
        "500 ms for shop.Till, held by GET /1",
        "500     295  running    [c] shop.Shop.render",
        "700    10.0  safepoint  [all threads] G1CollectFull (System.gc())",
        "throttled  [all threads] the CPU limit of",
    ];
    expect_in_order(&story(&trace(3), &[batch]), &parts);
}

#[test]
fn a_start_before_the_recording_or_after_the_first_sample_is_not_counted() {
    let mut batch = examples::empty(&[Event::WALL]);
    let [early, late] = [request(&mut batch, 1, 0), request(&mut batch, 2, 1900)];
    batch.table.requests[0].start -= 60 * SECOND;
    wait(&mut batch, Event::WALL, early, ("a", "shop.Shop.poll"), 0..2000, State::Io);
    run(&mut batch, late, ("b", "shop.Shop.price"), 100..200);
    let parts = [
        "2000    0.00s",
        "began 60000 ms before",
        "goes on after",
        "90.0    0.10s",
        "first sample",
    ];
    expect_in_order(&list(2, &[batch]), &parts);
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
    assert_eq!(list(5, &[batch]), list(5, &[three_requests()]));
}

#[test]
fn a_wait_that_outlasts_its_span_counts_up_to_the_spans_end() {
    let mut batch = examples::empty(&[Event::WALL]);
    let timed_out = request(&mut batch, 1, 100);
    batch.table.requests[0].end = START + 700 * MILLI;
    wait(&mut batch, Event::WALL, timed_out, ("pool", "a.B.fetch"), 100..1900, State::Io);
    expect_in_order(&list(1, &[batch]), &["600    0.10s", "io 600 ms."]);
}

#[test]
fn the_story_of_a_trace_has_its_calls_into_each_jvm() {
    let mut caller = examples::empty(&[Event::WALL]);
    let mut callee = examples::empty(&[Event::WALL]);
    let requests = [request(&mut caller, 1, 100), request(&mut callee, 1, 100)];
    wait(&mut caller, Event::WALL, requests[0], ("exec-1", "a.B.call"), 100..800, State::Io);
    run(&mut callee, requests[1], ("exec-1", "a.C.serve"), 100..800);
    (callee.table.threads[0].process, callee.table.threads[0].id) = (Pid(7), Pid(8));
    expect_in_order(
        &story(&trace(1), &[caller, callee]),
        &["2 calls", "io 700 ms", "running 695 ms", "700  io ", "695  running "],
    );
}

#[test]
fn only_a_virtual_thread_is_said_to_wait_for_a_platform_thread() {
    for (id, expected) in [
        (41, "for a CPU, in a.B.run."),
        (0, "for one of the platform threads that run virtual threads"),
    ] {
        let mut batch = examples::empty(&[Event::WALL]);
        let queued = request(&mut batch, 1, 100);
        wait(&mut batch, Event::WALL, queued, ("a", "a.B.run"), 100..200, State::Runnable);
        batch.table.threads[0].process = Pid(40);
        batch.table.threads[0].id = Pid(id);
        expect_in_order(&list(1, &[batch]), &[expected]);
    }
}

/// One request waits 900 ms in the queue and then 100 ms for a query. Another has no samples.
fn queued_and_reactive() -> Batch {
    let mut batch = shop();
    batch.services.insert(Pid(0), "shop");
    let queued = labels(&mut batch, call(1, "GET /pay", 1000));
    let query = ("exec-1", "shop.Shop.pay java.net.Socket.read");
    wait(&mut batch, Event::WALL, queued, query, 1000..1100, State::Io);
    respond(&mut batch, queued, "exec-1", [100, 1000, 1100]);
    let reactive = labels(&mut batch, call(2, "GET /flux", 200));
    respond(&mut batch, reactive, "loop-1", [200, 200, 800]);
    batch
}

#[test]
fn time_in_the_queue_and_time_that_was_not_seen_are_named_as_such() {
    let text = list(5, &[queued_and_reactive()]);
    let parts =
        ["1000    0.10s", "GET /pay", "queue 900 ms, io 100 ms.\n", "900 ms in the server's queue"];
    expect_in_order(&text, &parts);
    expect_in_order(
        &text,
        &["600    0.20s", "GET /flux", "not seen 600 ms.\n", "The cause is unknown"],
    );
    assert!(!text.contains("at least"), "{text}");
}

#[test]
fn the_id_in_the_list_leads_to_the_story() {
    let batches = [queued_and_reactive()];
    let text = list(1, &batches);
    let id = text.lines().nth(1).unwrap().split_whitespace().nth(2).unwrap();
    expect_in_order(
        &story(id, &batches),
        &[id, "Took 1000 ms", "0     900  queue", "900     100  io"],
    );
}

#[test]
fn json_has_each_request_with_its_causes_and_null_for_what_is_unknown() {
    let json = ask(Question::Slowest(1), Selection::default(), &[queued_and_reactive()]).json();
    let found: serde_json::Value = serde_json::from_str(&json).unwrap();
    let expected = serde_json::json!([{
        "id": crate::filter::Identity::Call(Pid(0), 1).id().to_string(),
        "service": "shop", "route": "GET /pay", "trace_id": null,
        "start": "2026-02-25T06:13:20.100000Z", "duration_ms": 1000.0,
        "is_exact": true, "outlasts_recording": false, "is_task": false, "may_be_many": false,
        "method": "shop.Shop.pay", "thread": "exec-1", "context": {},
        "causes": [
            {
                "kind": "queue", "ms": 900.0, "method": null, "caller": null, "resource": null, "count": null, "culprits": [],
                "text": "Waited 900 ms in the server's queue for a thread to take it up.",
            },
            {
                "kind": "network", "ms": 100.0, "method": "shop.Shop.pay", "caller": null, "resource": null, "count": 1, "culprits": [],
                "text": "Waited 100 ms for another server, in shop.Shop.pay > java.net.Socket.read.",
            },
        ],
    }]);
    assert_eq!(found["requests"], expected);
}

#[test]
fn a_group_of_causes_has_an_example_whose_id_leads_to_its_story_and_the_same_as_json() {
    let batches = [three_requests()];
    let answer = ask(Question::Causes, Selection::default(), &batches);
    let text = answer.text(START).unwrap();
    let parts = [
        "0.900      1    0.20s  Waited for another server",
        "It hit GET /2",
        "The worst took 910 ms",
        "Ran in",
        "Waited for a lock",
    ];
    expect_in_order(&text, &parts);
    let id = text.split_once("--trace ").unwrap().1.lines().next().unwrap();
    expect_in_order(&story(id, &batches), &["Took 910 ms"]);
    let json: serde_json::Value = serde_json::from_str(&answer.json()).unwrap();
    let [first, lock] = [0, 2].map(|it| &json["causes"][it]);
    assert_eq!((&first["ms"], &first["example"]["id"]), (&900.0.into(), &id.into()));
    assert_eq!(lock["culprits"][0]["trace_id"], trace(1));
}

#[test]
fn a_limit_that_no_request_reaches_is_an_answer_and_no_error() {
    let selection = Selection { slower_than: Some(2 * SECOND), ..Selection::default() };
    let text = ask(Question::Slowest(5), selection, &[three_requests()]).text(START);
    assert_eq!(text.unwrap(), "No request is known to have taken longer than 2000 ms.\n");
}

#[test]
fn what_is_too_uncertain_to_list_is_named_below_the_list() {
    let mut batch = three_requests();
    batch.application = shop().application;
    respond(&mut batch, None, "pusher", [0, 0, 1500]);
    for (thread, end) in [("pool-1", 900), ("pool-2", 300)] {
        idle(&mut batch, thread, 0..100);
        run(&mut batch, None, (thread, "shop.Jobs.sum"), 100..end);
        idle(&mut batch, thread, end..2000);
    }
    let parts =
        ["1 write to a client came up to 1500 ms", "[pool-1] was busy for 800 ms", "shop.Jobs.sum"];
    expect_in_order(&list(5, &[batch]), &parts);
}
