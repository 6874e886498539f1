//! The kernel keeps a thread's span from one sample to the next, and must notice each change.

use jprof_model::request::Request;

use super::{
    NO_CONTEXT, Sampler, labelled,
    opentelemetry::{
        OTHER_SPAN, Otel, ROOT_KEY, ROUTE_KEY, SPAN, SPAN_KEY, START, request, unsampled_request,
    },
};
use crate::hotspot::{
    context::Context,
    fake::{FakeJvm, Mode, NULL},
};

/// A thread whose span is in the sampler's memo.
struct Memoized<'a> {
    jvm: &'a FakeJvm,
    otel: Otel<'a>,
    thread: u64,
    span: u64,
}

/// Checks that after `change` the next sample reads the heap again, and finds `expected`.
#[track_caller]
fn assert_noticed(change: impl Fn(&Memoized<'_>), expected: Context) {
    for mode in Mode::PAUSING {
        let jvm = FakeJvm::new(mode);
        let otel = Otel::load(&jvm);
        let span = otel.span(SPAN, "GET");
        let thread = otel.thread(&[(SPAN_KEY, span)]);
        let mut sampler = Sampler::new(&jvm, &[]);
        for uses_memo in [false, true] {
            assert_eq!(sampler.sample(thread), labelled(request(SPAN, "GET")), "{mode:?}");
            assert_eq!(sampler.used_memo, uses_memo, "{mode:?}");
        }
        change(&Memoized { jvm: &jvm, otel, thread, span });
        assert_eq!(sampler.sample(thread), expected, "{mode:?}");
        assert!(!sampler.used_memo, "{mode:?}");
    }
}

#[test]
fn renaming_the_span_invalidates_the_memo() {
    assert_noticed(
        |it| it.jvm.set(it.span, "name", it.jvm.string("GET /pay")),
        labelled(request(SPAN, "GET /pay")),
    );
}

#[test]
fn ending_the_span_invalidates_the_memo() {
    assert_noticed(
        |it| it.jvm.set(it.span, "endEpochNanos", START + 5),
        labelled(Request { end: START + 5, ..request(SPAN, "GET") }),
    );
}

#[test]
fn making_another_context_current_invalidates_the_memo() {
    assert_noticed(
        |it| it.otel.make_current(it.thread, &[(SPAN_KEY, it.otel.span(OTHER_SPAN, "job"))]),
        labelled(request(OTHER_SPAN, "job")),
    );
}

#[test]
fn leaving_the_context_invalidates_the_memo() {
    assert_noticed(|it| _ = it.jvm.set_local(it.thread, it.otel.local, NULL), NO_CONTEXT);
}

#[test]
fn a_span_is_seen_although_it_comes_in_a_new_entry_of_the_thread_locals() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let thread = jvm.thread();
    jvm.set_local(thread, otel.local, NULL);
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(thread), NO_CONTEXT);
    // `ThreadLocal.remove` takes the entry out of the table.
    jvm.set(jvm.get(thread, "threadLocals"), "table", jvm.array(&[NULL; 16]));
    otel.make_current(thread, &[(SPAN_KEY, otel.span(SPAN, "job"))]);
    assert_eq!(sampler.sample(thread), labelled(request(SPAN, "job")));
}

#[test]
fn dropping_all_thread_locals_invalidates_the_memo() {
    assert_noticed(|it| it.jvm.set(it.thread, "threadLocals", NULL), NO_CONTEXT);
}

#[test]
fn a_collection_invalidates_the_memo() {
    let collect = |it: &Memoized<'_>| {
        it.jvm.begin_full_collection();
        it.jvm.end_collection();
    };
    assert_noticed(collect, labelled(request(SPAN, "GET")));
}

#[test]
fn learning_the_route_of_an_unsampled_request_invalidates_the_memo() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let root = otel.unsampled_span(SPAN);
    let route = otel.route("GET", "/*");
    let thread = otel.thread(&[(SPAN_KEY, root), (ROUTE_KEY, route), (ROOT_KEY, root)]);
    let mut sampler = Sampler::new(&jvm, &[]);
    sampler.sample(thread);
    assert_eq!(sampler.sample(thread), labelled(unsampled_request(SPAN, "GET /*")));
    assert!(sampler.used_memo);
    jvm.set(route, "route", jvm.string("/pay"));
    assert_eq!(sampler.sample(thread), labelled(unsampled_request(SPAN, "GET /pay")));
}

#[test]
fn threads_that_outnumber_the_memos_never_get_each_others_span() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let names: Vec<_> = (0..100).map(|index| format!("job {index}")).collect();
    let threads: Vec<_> = names.iter().map(|name| otel.thread_in_span(name)).collect();
    let mut sampler = Sampler::new(&jvm, &[]);
    for (thread, name) in threads.iter().zip(&names).cycle().take(2 * threads.len()) {
        assert_eq!(sampler.sample(*thread), labelled(request(SPAN, name)));
    }
}

#[test]
fn no_memo_is_kept_under_a_collector_that_moves_objects_concurrently() {
    for mode in Mode::CONCURRENT {
        let jvm = FakeJvm::new(mode);
        let thread = Otel::load(&jvm).thread_in_span("job");
        let mut sampler = Sampler::new(&jvm, &[]);
        sampler.sample(thread);
        assert_eq!(sampler.sample(thread), labelled(request(SPAN, "job")));
        assert!(!sampler.used_memo, "{mode:?}");
    }
}

#[test]
fn a_span_that_is_too_long_for_a_memo_is_read_whole_each_time() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let name = "支".repeat(120);
    let thread = Otel::load(&jvm).thread_in_span(&name);
    let mut sampler = Sampler::new(&jvm, &[]);
    sampler.sample(thread);
    assert_eq!(sampler.sample(thread), labelled(request(SPAN, &name)));
    assert!(!sampler.used_memo);
}
