//! What several sources have output becomes one request.

use jprof_model::request::Request;

use super::{
    labelled,
    opentelemetry::{SPAN, START, TRACE, request},
};
use crate::hotspot::context::{Context, Origin, output::slot};

type Items<'a> = &'a [(u8, &'a [u8])];

const TRACER: Items<'_> = &[
    (slot::TRACE_ID, TRACE.as_bytes()),
    (slot::SPAN_ID, SPAN.as_bytes()),
    (slot::NAME, b"pay"),
    (slot::START, &START.to_le_bytes()),
];
const SERVER: Items<'_> = &[(slot::METHOD, b"GET"), (slot::ROUTE, b"/pay")];

/// Decodes the output of one source for each of `parts`.
fn decode(origin: Origin, parts: &[Items<'_>]) -> Context {
    let mut output = Vec::new();
    for (part, source) in parts.iter().zip(0_u8..) {
        for (slot, bytes) in *part {
            output.extend([*slot, source << 1, bytes.len() as u8, 0]);
            output.extend(*bytes);
            output.resize(output.len().next_multiple_of(8), 0);
        }
    }
    Context::decode(&output, &[], origin, false)
}

fn combine(parts: &[Items<'_>]) -> Context {
    decode(Origin::default(), parts)
}

#[test]
fn one_source_gives_the_trace_and_another_the_route() {
    let expected = Request { route: "GET /pay".into(), ..request(SPAN, "pay") };
    assert_eq!(combine(&[TRACER, SERVER]), labelled(expected));
}

#[test]
fn a_malformed_trace_costs_its_own_name_and_start_but_not_the_route() {
    let malformed = [&[(slot::TRACE_ID, &b"xyz"[..])], &TRACER[1..]].concat();
    let route = Request { route: "GET /pay".into(), ..Request::default() };
    assert_eq!(combine(&[&malformed, SERVER]), Context { is_missed: true, ..labelled(route) });
}

#[test]
fn ids_can_be_numbers_and_those_of_two_tracers_are_never_mixed() {
    let numbers: Items<'_> = &[
        (slot::TRACE_ID_HIGH, &0x4bf9_2f35_77b3_4da6_u64.to_le_bytes()),
        (slot::TRACE_ID_LOW, &0xa3ce_929d_0e0e_4736_u64.to_le_bytes()),
        (slot::SPAN_ID_NUMBER, &0x00f0_67aa_0ba9_02b7_u64.to_le_bytes()),
    ];
    assert_eq!(combine(&[numbers, TRACER]), labelled(Request { start: 0, ..request(SPAN, "") }));
}

#[test]
fn the_first_route_that_has_a_pattern_wins() {
    let context = combine(&[&SERVER[..1], SERVER, &[(slot::ROUTE, b"/*")]]);
    assert_eq!(&*context.request.unwrap().route, "GET /pay");
}

#[test]
fn the_earliest_start_wins() {
    let millis = (START / 1_000_000 - 1).to_le_bytes();
    let context = combine(&[TRACER, &[(slot::START_MILLIS, &millis)]]);
    assert_eq!(context.request.unwrap().start, START - 1_000_000);
}

#[test]
fn a_start_on_the_clock_of_a_time_namespace_is_moved_to_the_hosts() {
    let start = |nano_time: i64| {
        let origin = Origin { pid: 1, clock_shift: -300 };
        decode(origin, &[&[(slot::START_NANO_TIME, &nano_time.to_le_bytes())]]).monotonic_start
    };
    assert_eq!([1000, 0, -1].map(start), [1300, 0, 0]);
}

#[test]
fn calls_with_the_same_id_in_two_jvms_have_different_numbers() {
    let call = |pid, id: &[u8]| {
        decode(Origin { pid, clock_shift: 0 }, &[&[(slot::CALL, id)]]).request.unwrap().call
    };
    assert_eq!(call(1, b"0"), call(1, b"0"));
    assert_ne!(call(1, b"0"), call(1, b"1"));
    assert_ne!(call(1, b"0"), call(2, b"0"));
}
