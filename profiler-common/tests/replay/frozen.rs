//! Tests of a virtual thread whose older frames are frozen in the heap.

use jprof_common::{
    layout::{AddressRange, ContinuationLayout, ForwardingLayout},
    record::FrameKind::{self, Compiled, ContinuationEntry, FrozenGap, Stub},
};

use super::{
    COMPILED, F, G, JUNK, SP, STUB, end_in_g,
    fake_jvm::{CODE, FakeJvm, STACK},
    jvm_at,
};

const BARRIER: u64 = CODE + 0x5040;
const CONTINUATION: u64 = 0x5000_0000;
const CHUNKS: [u64; 2] = [0x5001_0000, 0x5002_0000];
const ENTRY_AND_CARRIER: [(FrameKind, u64, u32); 2] =
    [(ContinuationEntry, 0, 0), (Compiled, G, 0x70)];

/// Returns a resumed virtual thread, whose only thawed frame is of `F`. Each of its two chunks
/// holds a frame of `G`, and a frame of `F` that called it.
fn resumed() -> FakeJvm {
    let mut jvm = jvm_at(F + 0x80, COMPILED);
    jvm.layout.continuation = ContinuationLayout {
        stubs: AddressRange { start: BARRIER - 0x40, length: 0x100 },
        return_barrier: BARRIER,
        entry_bytes: 32,
        tail: 8,
        target: 16,
        chunk_owner: 8,
        chunk_parent: 16,
        chunk_sp: 24,
        chunk_bottom: 32,
        chunk_stack: 40,
        ..ContinuationLayout::default()
    };
    jvm.push(&[JUNK, JUNK, JUNK, BARRIER]);
    jvm.start.continuation_entry = jvm.push(&[JUNK, 0, CONTINUATION, JUNK, JUNK, G + 0x70]);
    end_in_g(&mut jvm);
    jvm.put(CONTINUATION, &[0, CHUNKS[0], 0x7a50]);
    for (chunk, parent) in [(CHUNKS[0], CHUNKS[1]), (CHUNKS[1], 0)] {
        jvm.put(chunk, &[0, CONTINUATION, parent, 2, 10]);
        jvm.put(chunk + 40, &[JUNK, G + 0x90, JUNK, JUNK, JUNK, F + 0x94, JUNK, JUNK, JUNK, JUNK]);
    }
    jvm
}

fn expected(chunks: usize, has_gap: bool) -> Vec<(FrameKind, u64, u32)> {
    let frozen = [(Compiled, G, 0x90), (Compiled, F, 0x94)].repeat(chunks);
    let gap = Vec::from_iter(has_gap.then_some((FrozenGap, 0, 0)));
    [&[(Compiled, F, 0x80)][..], &frozen, &gap, &ENTRY_AND_CARRIER].concat()
}

#[test]
fn the_walk_goes_through_each_chunk_and_on_through_the_carrier() {
    assert_eq!(resumed().whole(), expected(2, false));
}

#[test]
fn objects_are_read_through_the_view_of_the_heap_that_has_them() {
    const VIEWS: [u64; 3] = [1 << 42, 1 << 43, 1 << 44];
    for (pointed_at, resident) in VIEWS.into_iter().flat_map(|one| VIEWS.map(|it| (one, it))) {
        let mut jvm = resumed();
        jvm.layout.heap.forwarding = ForwardingLayout {
            bad_colours: JUNK,
            offset_mask: VIEWS[0] - 1,
            ..ForwardingLayout::default()
        };
        jvm.put(jvm.start.continuation_entry + 16, &[CONTINUATION | pointed_at]);
        jvm.put(CONTINUATION + 8, &[CHUNKS[0] | pointed_at]);
        jvm.put(CHUNKS[0] + 16, &[CHUNKS[1] | pointed_at]);
        let heap = CONTINUATION..CHUNKS[1] + 0x1000;
        let in_view = |address| if heap.contains(&address) { address | resident } else { address };
        jvm.bytes = jvm.bytes.into_iter().map(|(at, byte)| (in_view(at), byte)).collect();
        assert_eq!(jvm.whole(), expected(2, false), "{pointed_at:x} in {resident:x}");
    }
}

#[test]
fn the_walk_notes_where_the_frozen_frames_begin() {
    let mut jvm = resumed();
    jvm.whole();
    assert_eq!(jvm.walk.thawed, 1);
    jvm.start.registers.pc = BARRIER + 7;
    jvm.whole();
    assert_eq!(jvm.walk.thawed, u64::MAX);
}

#[test]
fn a_chunk_that_belongs_to_another_thread_becomes_a_gap() {
    let mut jvm = resumed();
    jvm.put(CONTINUATION + 0x100, &[0, CHUNKS[1], 0x7a60]);
    jvm.put(CHUNKS[1] + 8, &[CONTINUATION + 0x100]);
    assert_eq!(jvm.whole(), expected(1, true));
}

#[test]
fn a_chunk_with_a_corrupt_return_address_gives_none_of_its_frames() {
    let mut jvm = resumed();
    jvm.put(CHUNKS[0] + 40 + 5 * 8, &[JUNK]);
    assert_eq!(jvm.whole(), expected(0, true));
}

#[test]
fn frames_that_are_being_frozen_are_not_given_twice() {
    let mut jvm = resumed();
    jvm.blob(STUB, b"native n", 0x100, 2, 3);
    jvm.rules.insert(STUB + 0x20, COMPILED);
    jvm.start.registers.pc = STUB + 0x20;
    jvm.start.registers.general[SP as usize] -= 16;
    jvm.put(STACK - 16, &[JUNK, G + 0x90]);
    let on_stack = [(Compiled, STUB, 0x20), (Compiled, G, 0x90), (FrozenGap, 0, 0)];
    assert_eq!(jvm.whole(), [&on_stack[..], &ENTRY_AND_CARRIER].concat());
}

#[test]
fn a_walk_after_the_sample_reads_no_chunk() {
    let mut jvm = resumed();
    jvm.start.is_late = 1;
    assert_eq!(jvm.whole(), expected(0, true));
}

#[test]
fn a_thaw_stub_is_followed_by_the_continuations_entry_frame() {
    let mut jvm = resumed();
    jvm.start.registers.pc = BARRIER + 7;
    assert_eq!(jvm.whole(), [&[(Stub, BARRIER + 7, 0)][..], &ENTRY_AND_CARRIER].concat());
}
