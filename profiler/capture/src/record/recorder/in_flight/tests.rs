//! Tests of how the sightings of polls become labels, on planted polls, writes and samples.

use jprof_model::{
    Pid,
    events::Event,
    frames::Thread,
    request::{Id, Request},
    samples::Sample,
};

use super::{SlowWrite, Tracker, combine, label_samples, tracker::Clocks};
use crate::{
    hotspot::{
        context::{Context, Origin},
        in_flight::{Description, Poll, Ports, RequestKey, Sighting, Start, Worker},
    },
    record::waits::{Phase, WaitLog, WaitSegment},
    unwind::symbolize::StackNamer,
};

const MILLI: u64 = 1_000_000;
const PROCESS: Pid = Pid(40);
const PORTS: Ports = Ports { peer: 50_000, local: 8080 };
const CLOCKS: Clocks = Clocks { jvm: Origin { pid: 40, clock_shift: 0 }, wall_origin: 1 << 60 };
/// In these tests, a platform thread's id is its address.
const WORKER: Worker = Worker { id: 31, address: Some(41) };

fn key(start: u64) -> RequestKey {
    RequestKey { ports: PORTS, start: Start::NanoTime((start * MILLI) as i64) }
}

/// All times in the tests are in milliseconds. `route` has a method, and may have a pattern.
fn sighting(start: u64, route: &str, worker: Option<Worker>) -> Sighting {
    let mut words = route.split(' ').map(String::from);
    let description = Description {
        method: words.next(),
        pattern: words.next(),
        thread_name: Some("exec-1".into()),
        ..Description::default()
    };
    Sighting { key: key(start), worker, description: Some(description), is_calling: None }
}

fn poll(tracker: &mut Tracker, time: u64, sightings: &[Sighting]) {
    let poll = Poll { sightings: sightings.into(), is_partial: false };
    tracker.take(poll, time * MILLI..time * MILLI + 1, CLOCKS);
}

fn claim(tracker: &mut Tracker, [read, written]: [u64; 2], writer: &str) -> Option<Request> {
    let write = SlowWrite { ports: PORTS, read: read * MILLI, written: written * MILLI };
    tracker.claim(write, writer)?.request.clone()
}

fn claimed_route(tracker: &mut Tracker, times: [u64; 2]) -> String {
    claim(tracker, times, "").map_or_else(String::new, |it| it.route.to_string())
}

/// Returns the route that a sample of `thread` at each of these times gets. A wait that begins at
/// that time must get the same.
fn routes_at<const COUNT: usize>(
    tracker: &Tracker,
    thread: (u32, &str),
    times: [u64; COUNT],
) -> [String; COUNT] {
    let mut namer = StackNamer::default();
    let thread = Thread { process: PROCESS, id: Pid(thread.0), name: thread.1.into() };
    let named = namer.marker_stack(&thread, "work");
    let sample = Sample::new(Event::WALL, named.thread, named.stack);
    let mut samples = times.map(|time| Sample { time: time * MILLI, ..sample });
    let wait = |time| {
        let range = time * MILLI..(time + 500) * MILLI;
        WaitSegment {
            named,
            range,
            weight: 1,
            is_first: true,
            phase: Phase::Preempted,
            facts: None,
        }
    };
    let mut waits = WaitLog::default();
    waits.segments.extend(times.map(wait));
    let assignments = tracker.assignments(PROCESS, |address| vec![Pid(address as u32)]);
    label_samples(assignments, &mut samples, &mut waits, &mut namer);
    assert!(waits.segments.iter().map(|it| it.named.request).eq(samples.map(|it| it.request)));
    samples.map(|it| namer.context(it.request).request.unwrap_or_default().route.to_string())
}

#[test]
fn a_thread_is_labelled_from_the_requests_start_to_the_last_poll_that_saw_it() {
    let mut tracker = Tracker::default();
    poll(&mut tracker, 1100, &[sighting(1000, "GET /a", Some(WORKER))]);
    poll(&mut tracker, 1200, &[sighting(1000, "GET /a", Some(WORKER))]);
    poll(&mut tracker, 1300, &[]);
    let times = [999, 1000, 1200, 1201];
    assert_eq!(routes_at(&tracker, (41, "exec-1"), times), ["", "GET /a", "GET /a", ""]);
    assert_eq!(routes_at(&tracker, (42, "exec-1"), times), [""; 4]);
}

#[test]
fn only_the_threads_own_write_extends_its_label_beyond_the_last_poll() {
    for (writer, expected) in [("exec-1", "GET /a"), ("exec-2", "")] {
        let mut tracker = Tracker::default();
        poll(&mut tracker, 1100, &[sighting(1000, "GET /a", Some(WORKER))]);
        poll(&mut tracker, 1200, &[]);
        assert!(claim(&mut tracker, [1000, 1180], writer).is_some());
        assert_eq!(routes_at(&tracker, (41, "exec-1"), [1180, 1181]), [expected, ""]);
    }
}

#[test]
fn a_thread_is_not_labelled_for_a_time_at_which_a_poll_saw_the_request_without_it() {
    let mut tracker = Tracker::default();
    for (time, worker) in [(1100, None), (1200, Some(WORKER)), (1300, None), (1400, Some(WORKER))] {
        poll(&mut tracker, time, &[sighting(1000, "GET /a", worker)]);
    }
    assert!(claim(&mut tracker, [1000, 1450], "exec-1").is_some());
    let routes = routes_at(&tracker, (41, "exec-1"), [1150, 1200, 1250, 1420]);
    assert_eq!(routes, ["", "GET /a", "", ""]);
}

#[test]
fn a_virtual_thread_is_found_by_its_name_unless_others_have_that_name_too() {
    let virtual_thread = |id| Some(Worker { id, address: None });
    let mut tracker = Tracker::default();
    poll(&mut tracker, 1100, &[sighting(1000, "GET /a", virtual_thread(70))]);
    assert_eq!(routes_at(&tracker, (0, "exec-1"), [1010]), ["GET /a"]);
    assert_eq!(routes_at(&tracker, (0, "exec-2"), [1010]), [""]);
    poll(&mut tracker, 1200, &[sighting(1050, "GET /b", virtual_thread(71))]);
    assert_eq!(routes_at(&tracker, (0, "exec-1"), [1010]), [""]);
}

#[test]
fn the_request_of_a_virtual_thread_is_listed_by_the_threads_id_while_it_is_in_flight() {
    let mut tracker = Tracker::default();
    let worker = Worker { id: 70, address: None };
    poll(&mut tracker, 1100, &[sighting(1000, "GET /a", Some(worker))]);
    let request = tracker.on_virtual_threads()[&70].request.clone().unwrap();
    assert_eq!(&*request.route, "GET /a");
    poll(&mut tracker, 1200, &[sighting(1150, "GET /b", Some(WORKER))]);
    assert!(tracker.on_virtual_threads().is_empty());
}

#[test]
fn an_idle_wait_cuts_off_the_part_of_an_assignment_that_no_poll_has_seen() {
    let mut tracker = Tracker::default();
    poll(&mut tracker, 1100, &[sighting(1000, "GET /a", Some(WORKER))]);
    claim(&mut tracker, [1000, 1190], "exec-1");
    let mut assignment = tracker.assignments(PROCESS, |_| vec![Pid(41)]).remove(0);
    assignment.exclude(&(1010 * MILLI..1030 * MILLI));
    assignment.exclude(&(1150 * MILLI..1170 * MILLI));
    assert_eq!(assignment.range, 1030 * MILLI..1150 * MILLI - 1);
}

#[test]
fn each_write_on_a_connection_gets_its_own_request_and_an_unseen_one_gets_none() {
    let mut tracker = Tracker::default();
    poll(&mut tracker, 1100, &[sighting(1000, "POST /a", None)]);
    poll(&mut tracker, 1200, &[sighting(1140, "POST /b", None)]);
    poll(&mut tracker, 1300, &[]);
    assert_eq!(claimed_route(&mut tracker, [1000, 1139]), "POST /a");
    assert_eq!(claimed_route(&mut tracker, [1140, 1260]), "POST /b");
    // These are a request that was queued and then ran at once, an earlier request, and a push.
    for times in [[1270, 1271], [800, 990], [1140, 1400]] {
        assert_eq!(claimed_route(&mut tracker, times), "", "{times:?}");
    }
    let [first, second] =
        [[1000, 1139], [1140, 1260]].map(|it| claim(&mut tracker, it, "").unwrap());
    assert!(first.call != 0 && first.call != second.call);
}

#[test]
fn a_client_on_another_host_with_the_same_port_does_not_get_the_request() {
    let mut tracker = Tracker::default();
    poll(&mut tracker, 3000, &[sighting(1000, "GET /a", None), sighting(1500, "GET /b", None)]);
    assert_eq!(claimed_route(&mut tracker, [1000, 3010]), "GET /a");
    assert_eq!(claimed_route(&mut tracker, [1500, 3010]), "GET /b");
    assert_eq!(claimed_route(&mut tracker, [2000, 2001]), "");
}

#[test]
fn a_request_is_described_again_at_twice_its_age_until_it_has_a_pattern() {
    let mut tracker = Tracker::default();
    let wants =
        |tracker: &Tracker, time| tracker.wanted_reads(&key(1000), time * MILLI).description;
    assert!(wants(&tracker, 1400));
    poll(&mut tracker, 1400, &[sighting(1000, "GET", None)]);
    assert_eq!([1700, 1800].map(|time| wants(&tracker, time)), [false, true]);
    poll(&mut tracker, 1800, &[sighting(1000, "GET /a", None)]);
    assert!(!wants(&tracker, 9000));
    assert_eq!(claimed_route(&mut tracker, [1000, 1810]), "GET /a");
}

#[test]
fn a_request_is_forgotten_only_some_time_after_a_whole_poll_has_missed_it() {
    let mut tracker = Tracker::default();
    let retire = |tracker: &mut Tracker, time| {
        tracker.retire(time * MILLI, PROCESS, |_| vec![Pid(41)]).len()
    };
    poll(&mut tracker, 1100, &[sighting(1000, "GET /a", Some(WORKER))]);
    let partial = Poll { is_partial: true, ..Poll::default() };
    tracker.take(partial, 1200 * MILLI..1201 * MILLI, CLOCKS);
    assert_eq!(retire(&mut tracker, 9000), 0);
    poll(&mut tracker, 9000, &[]);
    assert_eq!([9100, 12_000, 13_000].map(|time| retire(&mut tracker, time)), [0, 1, 0]);
    assert_eq!(claimed_route(&mut tracker, [1000, 1150]), "");
}

#[test]
fn a_start_on_the_wall_clock_is_the_requests_own() {
    let start = CLOCKS.wall_origin + 1000 * MILLI;
    let key = RequestKey { ports: PORTS, start: Start::Wall(start) };
    let mut tracker = Tracker::default();
    poll(&mut tracker, 1100, &[Sighting { key, ..sighting(0, "GET /a", None) }]);
    assert_eq!(claim(&mut tracker, [1000, 1150], "").unwrap().start, start);
}

#[test]
fn a_threads_own_context_is_kept_unless_it_is_that_of_another_request() {
    let combined = |own: &Request, polled: &Request| {
        let [own, polled] =
            [own, polled].map(|it| Context { request: Some(it.clone()), ..Context::default() });
        combine(own, &polled).request.unwrap()
    };
    let polled = Request { route: "GET /*".into(), call: 7, start: 10, ..Request::default() };
    let traced = Request {
        trace: Id([1; 16]),
        span: Id([1; 8]),
        start: 20,
        context: [("user".into(), "ada".into())].into(),
        ..Request::default()
    };
    let both = Request { route: polled.route.clone(), call: 7, start: 10, ..traced.clone() };
    assert_eq!(combined(&traced, &polled), both);
    let routed = Request { route: "GET /pay".into(), ..traced.clone() };
    assert_eq!(&*combined(&routed, &polled).route, "GET /pay");
    let other_call = Request { call: 8, ..traced.clone() };
    assert_eq!(combined(&other_call, &polled), other_call);
    let other_trace = Request { trace: Id([2; 16]), span: Id([2; 8]), ..polled };
    assert_eq!(combined(&traced, &other_trace), other_trace);
}

#[test]
fn a_call_stands_for_the_time_since_the_last_search_unless_that_was_long_ago() {
    let mut tracker = Tracker::default();
    let searches = [
        (1100, Some(true)),
        (1200, None),
        (1300, Some(true)),
        (1400, Some(false)),
        (3000, Some(true)),
    ];
    let calls = searches.into_iter().flat_map(|(time, is_calling)| {
        let sightings = vec![Sighting { is_calling, ..sighting(1000, "GET /a", None) }];
        tracker.take(Poll { sightings, is_partial: false }, time * MILLI..time * MILLI, CLOCKS)
    });
    let found =
        Vec::from_iter(calls.map(|it| (it.range.start / MILLI, it.range.end / MILLI, it.is_first)));
    assert_eq!(found, [(1000, 1100, true), (1100, 1300, false), (2550, 3000, true)]);
    let is_due = [3100, 3200].map(|time| tracker.wanted_reads(&key(1000), time * MILLI).call);
    assert_eq!(is_due, [false, true]);
}

#[test]
fn a_request_whose_server_takes_no_time_begins_at_its_read_and_claims_no_other_write() {
    let mut tracker = Tracker::default();
    let key = RequestKey { ports: PORTS, start: Start::Unknown(7) };
    poll(&mut tracker, 1100, &[Sighting { key, ..sighting(0, "GET /pay", None) }]);
    poll(&mut tracker, 1200, &[]);
    assert_eq!(claimed_route(&mut tracker, [800, 1050]), "");
    assert_eq!(claimed_route(&mut tracker, [1110, 1190]), "");
    let write = SlowWrite { ports: PORTS, read: 1060 * MILLI, written: 1190 * MILLI };
    assert_eq!(tracker.claim(write, "").unwrap().monotonic_start, 1060 * MILLI);
}
