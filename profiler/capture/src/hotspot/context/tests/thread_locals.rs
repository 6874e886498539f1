//! Finding a thread's value of a thread-local, with which every source begins.

use super::{
    MISSED, NO_CONTEXT, Sampler, assert_unreadable, labelled, logged,
    logging::{LOGBACK, Mdc},
    opentelemetry::{Otel, SPAN, request},
};
use crate::hotspot::fake::{FakeJvm, Mode, NULL};

const USER: [(&str, &str); 1] = [("user", "Ada")];

fn local_with_hash(jvm: &FakeJvm, hash: u64) -> u64 {
    let local = jvm.thread_local();
    jvm.set(local, "threadLocalHashCode", hash);
    local
}

#[test]
fn probing_passes_other_and_stale_entries_and_wraps_round_the_table() {
    for mode in Mode::all() {
        let jvm = FakeJvm::new(mode);
        let thread = jvm.thread();
        // All four hashes lead to the last slot but one.
        let other_map = jvm.hash_map(&[("user", jvm.string("Bob"))]);
        let entries = [0x1e, 0x2e, 0x3e]
            .map(|hash| jvm.set_local(thread, local_with_hash(&jvm, hash), other_map));
        let mdc = Mdc::load_with_local(&jvm, LOGBACK, local_with_hash(&jvm, 0x4e));
        let mut sampler = Sampler::new(&jvm, &["user"]);
        assert_eq!(sampler.sample(thread), NO_CONTEXT, "{mode:?}");

        mdc.put(thread, &USER);
        jvm.set(entries[1], "referent", NULL);
        assert_eq!(sampler.sample(thread), labelled(logged(&USER)), "{mode:?}");
    }
}

#[test]
fn probing_a_table_with_no_free_slot_ends_as_a_miss() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = jvm.thread();
    for hash in 0..16 {
        jvm.set_local(thread, local_with_hash(&jvm, hash), NULL);
    }
    Mdc::load_with_local(&jvm, LOGBACK, local_with_hash(&jvm, 16));
    assert_eq!(Sampler::new(&jvm, &["user"]).sample(thread), MISSED);
}

#[test]
fn an_inheritable_thread_local_is_found_in_its_own_map() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let thread = Mdc::load_with_local(&jvm, LOGBACK, jvm.inheritable_thread_local()).thread(&USER);
    assert_eq!(jvm.get(thread, "threadLocals"), NULL);
    assert_eq!(Sampler::new(&jvm, &["user"]).sample(thread), labelled(logged(&USER)));
}

#[test]
fn a_carrier_has_the_span_of_the_virtual_thread_that_it_mounts() {
    let jvm = FakeJvm::new(Mode::USUAL);
    let otel = Otel::load(&jvm);
    let carrier = jvm.thread();
    let mut sampler = Sampler::new(&jvm, &[]);
    for name in ["first", "second"] {
        jvm.mount(carrier, otel.thread_in_span(name));
        assert_eq!(sampler.sample(carrier), labelled(request(SPAN, name)));
    }
}

#[test]
fn a_jdk_without_virtual_threads_is_readable() {
    let jvm = FakeJvm::new(Mode::USUAL);
    jvm.rename_field("java/lang/Thread", "cont");
    let thread = Mdc::load(&jvm, LOGBACK).thread(&USER);
    assert_eq!(Sampler::new(&jvm, &["user"]).sample(thread), labelled(logged(&USER)));
}

#[test]
fn a_jdk_that_keeps_thread_locals_in_other_fields_gets_no_recipe() {
    for (class, field) in [
        ("java/lang/Thread", "threadLocals"),
        ("java/lang/ThreadLocal$ThreadLocalMap", "table"),
        ("java/lang/ThreadLocal$ThreadLocalMap$Entry", "value"),
        ("java/lang/ref/Reference", "referent"),
    ] {
        let jvm = FakeJvm::new(Mode::USUAL);
        jvm.rename_field(class, field);
        Otel::load(&jvm);
        Mdc::load(&jvm, LOGBACK);
        let sampler = Sampler::new(&jvm, &["user"]);
        assert_unreadable(sampler.contexts.spans(), "other fields");
        assert_unreadable(sampler.contexts.logging(), "other fields");
        assert!(!sampler.has_recipe(), "{class}.{field}");
    }
}
