//! The limits on the length of texts, of a recipe and of its output, and on the steps taken.

use jprof_model::request::MAX_TEXT_CHARACTERS;

use super::{
    MISSED, Sampler, assert_unreadable, labelled, logged,
    logging::{LOG4J, LOGBACK, Mdc},
    opentelemetry::{Otel, SPAN, SPAN_KEY, request},
};
use crate::hotspot::{
    context::Context,
    fake::{FakeJvm, Mode, NULL},
};

#[test]
fn long_names_and_values_are_cut_at_the_same_character_in_every_encoding() {
    for (mode, character) in Mode::all().flat_map(|mode| [(mode, "x"), (mode, "支")]) {
        let jvm = FakeJvm::new(mode);
        let long = character.repeat(1000);
        let in_span = Otel::load(&jvm).thread_in_span(&long);
        let logging = Mdc::load(&jvm, LOGBACK).thread(&[("user", &long)]);
        let mut sampler = Sampler::new(&jvm, &["user"]);
        let cut = character.repeat(MAX_TEXT_CHARACTERS);
        assert_eq!(sampler.sample(in_span), labelled(request(SPAN, &cut)), "{mode:?}");
        assert_eq!(sampler.sample(logging), labelled(logged(&[("user", &cut)])), "{mode:?}");
    }
}

#[test]
fn the_longest_values_fit_even_if_both_logging_libraries_have_them() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let keys = ["a", "b", "c", "d"];
    let long = "x".repeat(1000);
    let values = keys.map(|key| (key, &*long));
    let thread = Mdc::load(&jvm, LOGBACK).thread(&values);
    let log4j = Mdc::load(&jvm, LOG4J);
    let mut sampler = Sampler::new(&jvm, &keys);
    log4j.put(thread, &values);
    let cut = keys.map(|key| (key, &long[..MAX_TEXT_CHARACTERS]));
    assert_eq!(sampler.sample(thread), labelled(logged(&cut)));
}

#[test]
fn a_span_that_takes_too_many_steps_to_find_is_missed() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let thread_with_entries = |count| {
        let mut entries = vec![("baggage", jvm.string("x")); count];
        entries.push((SPAN_KEY, otel.span(SPAN, "job")));
        otel.thread(&entries)
    };
    let mut sampler = Sampler::new(&jvm, &[]);
    assert_eq!(sampler.sample(thread_with_entries(20)), labelled(request(SPAN, "job")));
    assert_eq!(sampler.sample(thread_with_entries(300)), MISSED);
}

#[test]
fn a_cycle_in_a_logging_map_costs_its_values_and_keeps_the_span() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = Otel::load(&jvm).thread_in_span("job");
    // "Aa" and "BB" have the same hash code.
    let table = jvm.get(Mdc::load(&jvm, LOGBACK).put(thread, &[("BB", "other")]), "table");
    let node = (0..16).map(|index| jvm.element(table, index)).find(|it| *it != NULL).unwrap();
    jvm.set(node, "next", node);
    let expected = Context { request: Some(request(SPAN, "job")), ..MISSED };
    assert_eq!(Sampler::new(&jvm, &["Aa"]).sample(thread), expected);
}

#[test]
fn keys_that_make_the_recipe_too_long_are_refused_with_the_fix() {
    let jvm = FakeJvm::new(Mode::USUAL);
    Otel::load(&jvm);
    let keys = ["a", "b", "c", "d"].map(|letter| letter.repeat(2000));
    let mut sampler = Sampler::new(&jvm, &keys.each_ref().map(String::as_str));
    assert!(sampler.has_recipe());
    Mdc::load(&jvm, LOGBACK);
    assert!(sampler.review(), "the kernel is not told to drop its recipe");
    assert_unreadable(sampler.contexts.spans(), "fewer or shorter keys");
    assert_unreadable(sampler.contexts.logging(), "fewer or shorter keys");
    assert!(!sampler.has_recipe());
}
