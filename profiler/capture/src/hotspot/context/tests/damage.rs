//! Objects that a collector has moved or overwritten can cost a label, but must give no wrong one.

use jprof_model::request::Request;

use super::{
    MISSED, Sampler, assert_unreadable, labelled, logged,
    logging::{LOGBACK, Mdc},
    opentelemetry::{Otel, SPAN, SPAN_KEY, request},
};
use crate::hotspot::{
    context::{Finding, Wanted},
    fake::{FakeJvm, Mode},
};

/// Makes a thread that has a span and a logging context, and returns it with its request.
fn busy_thread(jvm: &FakeJvm) -> (u64, Request) {
    let values = [("user", "Ada")];
    let thread = Otel::load(jvm).thread_in_span("GET /pay");
    Mdc::load(jvm, LOGBACK).put(thread, &values);
    (thread, Request { context: logged(&values).context, ..request(SPAN, "GET /pay") })
}

#[test]
fn the_request_is_read_whole_after_every_object_has_been_forwarded() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let (thread, request) = busy_thread(&jvm);
        let mut sampler = Sampler::new(&jvm, &["user"]);
        for object in jvm.objects() {
            jvm.move_object(object);
        }
        assert_eq!(sampler.sample(thread), labelled(request), "{mode:?}");
    }
}

#[test]
fn a_write_to_the_new_copy_of_a_forwarded_span_is_seen() {
    let jvm = FakeJvm::new(Mode::SHENANDOAH);
    let otel = Otel::load(&jvm);
    let span = otel.span(SPAN, "GET");
    let thread = otel.thread(&[(SPAN_KEY, span)]);
    jvm.set(jvm.move_object(span), "name", jvm.string("GET /pay"));
    assert_eq!(Sampler::new(&jvm, &[]).sample(thread), labelled(request(SPAN, "GET /pay")));
}

#[test]
fn overwriting_any_one_object_gives_no_wrong_label() {
    fn is_true_or_unknown<T: PartialEq + Default>(read: T, truth: T) -> bool {
        read == truth || read == T::default()
    }
    let build = || {
        let jvm = FakeJvm::new(Mode::USUAL);
        let (thread, request) = busy_thread(&jvm);
        (jvm, thread, request)
    };
    let mut incomplete = 0;
    // Each build puts its objects at the same addresses.
    for object in build().0.objects() {
        let (jvm, thread, truth) = build();
        let mut sampler = Sampler::new(&jvm, &["user"]);
        jvm.overwrite(object, "java/lang/Object");
        let read = sampler.sample(thread).request.unwrap_or_default();
        incomplete += usize::from(read != truth);
        assert!(is_true_or_unknown((read.trace, read.span), (truth.trace, truth.span)));
        assert!(is_true_or_unknown(&*read.name, &*truth.name));
        assert!(is_true_or_unknown(read.start, truth.start));
        assert!(is_true_or_unknown(read.context, truth.context));
    }
    assert!(incomplete >= 20, "only {incomplete} objects were on the recipe's path");
}

#[test]
fn a_field_that_leads_to_the_wrong_class_or_to_no_memory_discards_all_output() {
    const UNMAPPED: u64 = 5 << 30;
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let otel = Otel::load(&jvm);
        let mut sampler = Sampler::new(&jvm, &[]);
        for name in [jvm.thread(), UNMAPPED] {
            // The name is read last, when the ids are already in the output.
            let span = otel.span(SPAN, "GET /pay");
            jvm.set(span, "name", name);
            assert_eq!(sampler.sample(otel.thread(&[(SPAN_KEY, span)])), MISSED, "{mode:?}");
        }
    }
}

#[test]
fn a_string_whose_array_has_been_replaced_by_another_object_is_not_output() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let otel = Otel::load(&jvm);
        let span = otel.span(SPAN, "GET /pay");
        jvm.set(jvm.get(span, "name"), "value", jvm.array(&[span; 8]));
        let thread = otel.thread(&[(SPAN_KEY, span)]);
        assert_eq!(Sampler::new(&jvm, &[]).sample(thread), MISSED, "{mode:?}");
    }
}

#[test]
fn userspace_reads_no_context_during_a_full_collection() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let (thread, request) = busy_thread(&jvm);
    let mut sampler = Sampler::new(&jvm, &["user"]);
    jvm.begin_full_collection();
    assert_eq!(sampler.read(thread), MISSED);
    jvm.end_collection();
    assert_eq!(sampler.read(thread), labelled(request));
}

#[test]
fn a_review_that_a_collection_interrupts_is_made_up_for() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let mut sampler = Sampler::new(&jvm, &["user"]);
    let (thread, request) = busy_thread(&jvm);
    jvm.begin_full_collection();
    assert!(!sampler.review());
    assert_eq!(*sampler.contexts.spans(), Finding::Absent);
    assert!(sampler.contexts.is_pending());
    jvm.end_collection();
    assert!(sampler.review());
    assert_eq!(sampler.sample(thread), labelled(request));
}

#[test]
fn a_collector_whose_moves_cannot_be_followed_gets_no_recipe() {
    let jvm = FakeJvm::new(Mode::USUAL);
    busy_thread(&jvm);
    let mut attached = jvm.attach();
    attached.remaps_lazily = true;
    let sampler = Sampler::wanting(
        attached,
        Wanted { spans: true, parents: false, keys: vec!["user".into()] },
    );
    assert_unreadable(sampler.contexts.spans(), "early ZGC");
    assert_unreadable(sampler.contexts.logging(), "early ZGC");
    assert!(!sampler.has_recipe());
}
