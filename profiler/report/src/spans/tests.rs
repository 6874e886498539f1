use jprof_model::{
    events::Event,
    examples::START,
    request::Parent,
    samples::{Batch, SERVICE_NAME},
    state::State,
};

use super::*;
use crate::explain::examples::{MILLI, labels, request, run, shop, three_requests, wait};

const CLOCK_ORIGIN: u64 = 1_000_000 * MILLI;
const QUERY: (&str, &str) = ("exec-1", "shop.Shop.load java.net.Socket.read");

fn spans_of(batch: Batch) -> Vec<Span> {
    let mut live = Live::new(250 * MILLI, true);
    live.add(&batch);
    let slow = live.take_slow(false);
    let findings = live.triage(slow, usize::MAX);
    let source = Source {
        labels: &Labels::from([(SERVICE_NAME.into(), "shop".into())]),
        node: "node-1",
        report_command: Some("jprof report files".into()),
        clock_origin: CLOCK_ORIGIN,
        lost_until: 0,
    };
    let mut export = SpanWriter::default().export(&Vec::from_iter(&findings), &source, &live);
    export.resource_spans.remove(0).scope_spans.remove(0).spans
}

fn text<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    span.attributes.iter().find(|it| it.key == key)?.value.as_ref()?.text.as_deref()
}

fn millis(span: &Span) -> [u64; 2] {
    [span.start_time_unix_nano, span.end_time_unix_nano].map(|it| (it - START) / MILLI)
}

fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    spans.iter().find(|it| it.name == name).unwrap()
}

/// Adds request 1 as it is seen under another current span.
fn under(batch: &mut Batch, parent: Parent) -> Option<u32> {
    let index = request(batch, 1, 100);
    batch.table.requests.last_mut().unwrap().parent = parent;
    index
}

fn child(number: u8) -> Parent {
    Parent { span: Id([number; 8]), ..Parent::default() }
}

#[test]
fn a_wait_for_a_lock_is_a_leaf_of_its_request_that_names_and_links_its_holder() {
    let spans = spans_of(three_requests());
    let lock = named(&spans, "jprof lock");
    assert_eq!((&*lock.trace_id, &*lock.parent_span_id), (&[3; 16][..], &[3; 8][..]));
    assert_eq!(millis(lock), [300, 800]);
    assert_eq!(lock.links, [Link { trace_id: vec![1; 16], span_id: vec![1; 8] }]);
    assert_eq!(text(lock, "jprof.culprit.method"), Some("shop.Shop.price"));
    assert_eq!(text(lock, "jprof.resource"), Some("shop.Till"));
    assert_eq!(text(lock, "code.function.name"), Some("shop.Shop.pay"));
    let id = text(lock, "jprof.request.id").unwrap();
    let times = "--from 2026-02-25T06:13:20Z --to 2026-02-25T06:13:21Z";
    assert_eq!(
        text(lock, "jprof.command").unwrap(),
        format!("jprof report files {times} --trace {id}")
    );
    assert!(spans.len() == 3 && spans.iter().all(|it| it.kind == KIND_INTERNAL));
    assert!(!format!("{spans:?}").contains("\\u{1b}"), "{spans:?}");
}

#[test]
fn a_cause_goes_under_the_span_that_was_current_for_nearly_all_of_it() {
    for (second_span, parent, times) in [(7, 7, [200, 1000]), (8, 1, [200, 1000])] {
        let mut batch = shop();
        for (span, millis) in [(7, 200..600), (second_span, 600..1000)] {
            let request = under(&mut batch, child(span));
            wait(&mut batch, Event::WALL, request, QUERY, millis, State::Io);
        }
        let request = under(&mut batch, child(1));
        run(&mut batch, request, ("exec-1", "shop.Shop.parse"), 100..200);
        run(&mut batch, request, ("exec-1", "shop.Shop.render"), 1000..1100);
        let spans = spans_of(batch);
        let [network, cpu] = &spans[..] else { panic!("{spans:?}") };
        assert_eq!((&*network.parent_span_id, millis(network)), (&[parent; 8][..], times));
        assert_eq!((&*cpu.name, &*cpu.parent_span_id), ("jprof cpu", &[1; 8][..]));
        assert_eq!([network, cpu].map(|it| text(it, "jprof.node")), [Some("node-1"), None]);
    }
}

#[test]
fn times_are_those_of_the_tracers_clock() {
    let mut batch = shop();
    let request = under(&mut batch, Parent { clock_origin: CLOCK_ORIGIN - 40 * MILLI, ..child(1) });
    wait(&mut batch, Event::WALL, request, QUERY, 100..600, State::Io);
    assert_eq!(millis(&spans_of(batch)[0]), [60, 560]);
}

#[test]
fn a_request_whose_trace_is_not_exported_gets_a_root_to_which_others_link() {
    for has_trace in [true, false] {
        let mut batch = three_requests();
        let holder = &mut batch.table.requests[0];
        holder.parent.is_unsampled = true;
        if !has_trace {
            *holder = Request { call: 5, start: holder.start, ..Request::default() };
        }
        let spans = spans_of(batch);
        let [root, cpu, lock] = [ROOT_NAME, "jprof cpu", "jprof lock"].map(|it| named(&spans, it));
        assert!(root.parent_span_id.is_empty() && text(root, "jprof.node").is_some());
        assert_eq!((&cpu.trace_id, &cpu.parent_span_id), (&root.trace_id, &root.span_id));
        assert_eq!(root.trace_id == [1; 16], has_trace);
        let link = Link { trace_id: root.trace_id.clone(), span_id: root.span_id.clone() };
        assert_eq!(lock.links, [link]);
    }
}

#[test]
fn a_jvm_that_only_passes_its_callers_span_on_is_explained_under_that_span() {
    let mut batch = shop();
    let passed_on = Request { trace: Id([1; 16]), call: 5, parent: child(9), ..Request::default() };
    let request = labels(&mut batch, passed_on);
    wait(&mut batch, Event::WALL, request, QUERY, 100..600, State::Io);
    assert_eq!(Vec::from_iter(spans_of(batch).into_iter().map(|it| it.parent_span_id)), [[9; 8]]);
}

#[test]
fn a_deep_stack_keeps_its_leaf_and_the_applications_frames_within_tempos_limit() {
    let stack_with = |own: &str| {
        let library = "org.vendor.Layer.pass ".repeat(100);
        let frames = format!("{library}{own} {library}java.net.Socket.read");
        let mut batch = shop();
        let request = request(&mut batch, 1, 100);
        wait(&mut batch, Event::WALL, request, ("exec-1", &frames), 100..600, State::Io);
        text(&spans_of(batch)[0], "code.stacktrace").unwrap().to_owned()
    };
    let layers = "at org.vendor.Layer.pass\n".repeat(5);
    let expected =
        format!("at java.net.Socket.read\n{layers}... 95 more\nat shop.Shop.load\n... 100 more");
    assert_eq!(stack_with("shop.Shop.load"), expected);
    let long = stack_with(format!("shop.{}.load ", "Long".repeat(40)).repeat(20).trim());
    assert!((1800..=2048).contains(&long.len()) && long.ends_with(" more"), "{long}");
}

#[test]
fn a_span_of_another_trace_within_the_same_call_is_no_parent() {
    let mut batch = shop();
    for (trace, millis) in [(1, 100..110), (2, 110..700)] {
        let request = under(&mut batch, child(trace));
        let own = batch.table.requests.last_mut().unwrap();
        (own.call, own.trace) = (5, Id([trace; 16]));
        wait(&mut batch, Event::WALL, request, QUERY, millis, State::Io);
    }
    let span = &spans_of(batch)[0];
    assert_eq!((&*span.trace_id, &*span.parent_span_id), (&[1; 16][..], &[1; 8][..]));
}
