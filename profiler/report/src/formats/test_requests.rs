//! Checks what each format keeps of routes, calls and slow responses.

use jprof_model::{
    events::Event,
    examples::{SECOND, START, add, empty},
    frames::Thread,
    request::{Id, Request},
    samples::{Batch, Labels, Reply, Response, Sink},
};
use jprof_proto::{otlp::ExportRequest, pprof};
use prost::Message;

use super::{
    otlp,
    pyroscope::push_requests,
    tests::{gunzipped, read, read_as, written},
};
use crate::profile::Totals;

const ROUTE: &str = "GET /größe/{id}";

/// Returns a batch with a sample of `cpu` for each request, and three responses. The first response
/// arrived before the batch began, and the last has a thread and a request that no sample has.
pub fn with_calls() -> Batch {
    let call = |call, route: &str| Request {
        route: route.into(),
        call,
        start: START + call % SECOND,
        ..Request::default()
    };
    let traced = Request { trace: Id([1; 16]), name: "http get".into(), ..call(3, "GET") };
    let mut batch = with_requests(vec![call(1, ROUTE), call(u64::MAX, ROUTE), traced, call(4, "")]);
    batch.table.requests.push(call(5, "POST /pay"));
    batch.table.threads.push(Thread::named("event loop"));
    let response = |thread, request, arrived, is_first| Response {
        thread,
        request,
        arrived,
        read: arrived + SECOND / 4,
        written: START + SECOND,
        client_port: 50_000,
        is_first,
    };
    let reply = |thread, request, peer: &str, count| Reply {
        thread,
        request,
        peer: peer.parse().unwrap(),
        local_port: 40_000,
        sent: START - SECOND,
        arrived: START + 7,
        read: START + SECOND,
        count,
    };
    batch.replies = vec![reply(0, Some(1), "10.0.3.7:8080", 1), reply(1, None, "[::1]:5432", 8)];
    batch.responses = vec![
        response(0, Some(1), START - 5 * SECOND, true),
        response(0, None, START, false),
        response(1, Some(4), START + 1, true),
    ];
    batch
}

fn with_requests(requests: Vec<Request>) -> Batch {
    let mut batch = empty(&[Event::CPU]);
    for index in 0..requests.len() as u32 {
        add(&mut batch, Event::CPU, "main", "a.B.run", 0).request = Some(index);
    }
    batch.table.requests = requests;
    batch
}

/// Returns each response with the thread and the request that it refers to.
fn responses(batch: &Batch) -> Vec<(Response, &Thread, Option<&Request>)> {
    let table = &batch.table;
    let resolve = |it: &Response| {
        let times = Response { thread: 0, request: None, ..*it };
        (times, &table.threads[it.thread as usize], table.request(it.request))
    };
    batch.responses.iter().map(resolve).collect()
}

fn replies(batch: &Batch) -> Vec<(Reply, &Thread, Option<&Request>)> {
    let table = &batch.table;
    let resolve = |it: &Reply| {
        (
            Reply { thread: 0, request: None, ..*it },
            &table.threads[it.thread as usize],
            table.request(it.request),
        )
    };
    batch.replies.iter().map(resolve).collect()
}

/// Returns the request and the count of each sample.
fn counts(batch: &Batch) -> Vec<(Option<&Request>, u64)> {
    batch.samples.iter().map(|it| (batch.table.request(it.request), it.count)).collect()
}

#[test]
fn jfr_gives_back_routes_calls_responses_and_replies() {
    let mut without_requests = Batch { samples: Vec::new(), ..with_calls() };
    without_requests.table.requests.clear();
    without_requests.responses.iter_mut().for_each(|response| response.request = None);
    without_requests.replies.iter_mut().for_each(|reply| reply.request = None);
    let batches = [with_calls(), without_requests, empty(&[Event::CPU])];
    let (back, notices) = read_as(&[], &written("jfr", &batches)).unwrap();
    assert_eq!((back.len(), &*notices), (3, ""));
    for (batch, back) in batches.iter().zip(&back) {
        assert_eq!(counts(back), counts(batch));
        assert_eq!(responses(back), responses(batch));
        assert_eq!(replies(back), replies(batch));
    }
}

#[test]
fn the_times_of_a_stored_response_are_read_in_order() {
    for (stored, expected) in [([5, 3, 9], [5, 5, 9]), ([5, 9, 7], [5, 7, 7]), ([5, 4, 3], [5; 3])]
    {
        let mut batch = with_calls();
        let response = &mut batch.responses[0];
        [response.arrived, response.read, response.written] = stored.map(|it| START + it);
        let back = read(&written("jfr", &[batch]))[0].responses[0];
        assert_eq!([back.arrived, back.read, back.written].map(|it| it - START), expected);
    }
}

#[test]
fn pprof_adds_up_the_calls_of_a_route() {
    let (back, notices) = read_as(&[], &written("pprof", &[with_calls()])).unwrap();
    let untraced = Request { route: ROUTE.into(), ..Request::default() };
    let traced = Request { call: 0, start: 0, ..with_calls().table.requests[2].clone() };
    assert_eq!(counts(&back[0]), [(Some(&untraced), 2), (Some(&traced), 1), (None, 1)]);
    assert_eq!(notices, "");
}

#[test]
fn otlp_has_the_route_as_an_attribute() {
    let mut totals = Totals::with_requests();
    totals.add(&with_calls());
    let body = push_requests(&totals.finish()[0], &Labels::new(), false, 0, otlp::encode).remove(0);
    let dictionary = ExportRequest::decode(&*gunzipped(&body)).unwrap().dictionary.unwrap();
    let attributes = dictionary.attributes.iter().filter_map(|it| {
        Some((&*dictionary.strings[it.key as usize], it.value.as_ref()?.text.as_deref()?))
    });
    assert_eq!(
        Vec::from_iter(attributes),
        [("route", ROUTE), ("span_name", "http get"), ("route", "GET")]
    );
}

#[test]
fn a_context_key_named_route_is_kept_apart_from_the_route_in_pprof() {
    let context = [("route".into(), "blue".into())].into();
    let request = Request { route: ROUTE.into(), context, ..Request::default() };
    let back = read(&written("pprof", &[with_requests(vec![request.clone()])]));
    assert_eq!(back[0].table.requests, [request]);
}

#[test]
fn a_context_key_named_route_is_read_from_the_pprof_files_of_releases_without_routes() {
    let request =
        Request { context: [("route".into(), "blue".into())].into(), ..Request::default() };
    let bytes = gunzipped(&written("pprof", &[with_requests(vec![request.clone()])]));
    let mut file = pprof::Profile::decode(&*bytes).unwrap();
    *file.string_table.iter_mut().find(|it| *it == "context_route").unwrap() = "route".into();
    assert_eq!(read(&file.encode_to_vec())[0].table.requests, [request]);
}
