//! Tests of reading the heap while a collector moves objects.

use jprof_common::{
    context::collection_stage,
    heap::{self, REFERENCES_PLAIN},
    layout::{CollectionLayout, ForwardingLayout},
    memory::Memory,
};

use super::{COMPILED, F, JUNK, fake_jvm::FakeJvm, jvm_at};

const VIEW: u64 = 1 << 42;
const OLD_ADDRESS: u64 = VIEW | 0x40;
const NEW_OFFSET: u64 = 0x20_0000;
const COLLECTOR: u64 = 0x6000_0000;
const TABLE: u64 = 0x6001_0000;
const PAGE: u64 = 0x6002_0000;

/// Returns a JVM in which every entry of a page's forwarding table is `entry`, and the address that
/// a stale reference into that page leads to.
fn object_with(entry: u64) -> (FakeJvm, u64) {
    let mut jvm = jvm_at(F, COMPILED);
    jvm.layout.heap.references = REFERENCES_PLAIN;
    jvm.layout.heap.forwarding = ForwardingLayout {
        bad_colours: COLLECTOR,
        offset_mask: VIEW - 1,
        tables: [TABLE, 0],
        page_start: 0,
        page_shift: 8,
        page_length: 16,
        page_bytes: 24,
    };
    jvm.put(COLLECTOR, &[VIEW]);
    jvm.put(TABLE, &[PAGE]);
    jvm.put(PAGE, &[0, 3, 64]);
    jvm.put(PAGE + 24, &[entry; 64]);
    jvm.put(OLD_ADDRESS, &[JUNK]);
    let object = heap::object_of(&jvm, &jvm.layout.heap, OLD_ADDRESS);
    (jvm, object)
}

#[test]
fn an_object_whose_forwarding_entry_is_not_found_is_not_read_from_its_old_address() {
    let entry_for = |offset: u64| offset >> 3 << 46 | NEW_OFFSET << 1 | 1;
    assert_eq!(object_with(0).1, OLD_ADDRESS);
    assert_eq!(object_with(entry_for(0x40)).1, VIEW << 2 | NEW_OFFSET);
    let (jvm, object) = object_with(entry_for(0x80));
    assert_eq!(jvm.get::<u64>(object), None);
}

#[test]
fn the_collection_stage_changes_at_both_ends_of_a_pause() {
    let mut jvm = jvm_at(F, COMPILED);
    jvm.layout.collection =
        CollectionLayout { count: COLLECTOR, is_active: COLLECTOR + 8, ..Default::default() };
    let [before, during, after] = [[7, 0], [8, 1], [8, 0]].map(|words| {
        jvm.put(COLLECTOR, &words);
        collection_stage(&jvm, &jvm.layout)
    });
    assert!(before != during && during != after && before != after);
}
