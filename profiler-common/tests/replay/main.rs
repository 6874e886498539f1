//! Tests of the unwinder on the memory of a fake JVM. Each test covers one awkward case.

mod aarch64;
mod fake_jvm;
mod frozen;
mod memory_events;
mod moved_objects;

use fake_jvm::{CALL_STUB, CODE, DEOPT_HANDLER, FakeJvm, INTERPRETER, LIBRARY, STACK};
use jprof_common::{
    arch::{
        self, SP,
        x86_64::{ARCH, RBX},
    },
    code_cache::is_block_start,
    record::{
        FrameKind::{Compiled, Gap, Interpreted, Native, Stub},
        MAX_DEPTH, Outcome,
    },
    rule::{Place, Rule, RuleKind},
    unwind::Anchor,
};
use proptest::prelude::*;

const F: u64 = CODE + 0x1010;
const G: u64 = CODE + 0x2010;
const STUB: u64 = CODE + 0x3010;
const METHOD: u64 = 0x4000_0000;
const PAUSES: u64 = 0x5000_0000;
const JUNK: u64 = 0x5555;
const FRAMELESS: Rule = ARCH.frameless;
const COMPILED: Rule = Rule::of_kind(RuleKind::COMPILED);

/// Returns a JVM that is interrupted at `pc`, where `rule` applies. It has the methods `F` and `G`,
/// whose frames have four words, and a stub that claims a frame size of -1.
fn jvm_at(pc: u64, rule: Rule) -> FakeJvm {
    any_jvm_at(pc, rule)
}

fn any_jvm_at<const IS_AARCH64: bool>(pc: u64, rule: Rule) -> FakeJvm<IS_AARCH64> {
    let mut jvm = FakeJvm::interrupted_at(pc);
    jvm.blob(F, b"nmethod\0", 0x100, 4, 1);
    jvm.blob(G, b"nmethod\0", 0x100, 4, 2);
    jvm.blob(STUB, b"C1 stub\0", 0x100, -1, 0);
    jvm.rules.insert(pc, rule);
    jvm
}

/// Completes the stack with a frame of `G`, which the VM called.
fn end_in_g<const IS_AARCH64: bool>(jvm: &mut FakeJvm<IS_AARCH64>) {
    jvm.push(&[JUNK, JUNK]);
    jvm.root();
}

fn f_called_by_g() -> FakeJvm {
    let mut jvm = jvm_at(F + 0x80, COMPILED);
    jvm.push(&[JUNK, JUNK, JUNK, G + 0x90]);
    end_in_g(&mut jvm);
    jvm
}

#[test]
fn compiled_frames_are_unwound_by_their_size_whatever_the_frame_pointer_holds() {
    let mut jvm = f_called_by_g();
    assert_eq!(jvm.whole(), [(Compiled, F, 0x80), (Compiled, G, 0x90)]);
    let frames = jvm.walk().0;
    assert_eq!(
        frames.iter().map(|it| (it.identity, it.is_interrupted())).collect::<Vec<_>>(),
        [(1, true), (2, false)]
    );
}

#[test]
fn without_a_rule_the_alignment_of_sp_guides_a_guess() {
    let mut jvm = f_called_by_g();
    jvm.rules.clear();
    assert!(matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames.len() == 2));
    jvm.start.registers.general[SP as usize] += 24;
    assert!(matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames.len() == 2));
}

#[test]
fn without_a_rule_the_instruction_tells_that_only_the_frame_pointer_is_pushed() {
    let (pop_rbp, mov_rbp_rsp, short_sub, long_sub) = (0xc35d, 0xec_8b48, 0x10ec_8348, 0xec_8148);
    for code in [pop_rbp, mov_rbp_rsp, short_sub, long_sub] {
        let mut jvm = f_called_by_g();
        jvm.rules.clear();
        jvm.put(F + 0x80, &[code]);
        jvm.start.registers.general[SP as usize] += 16;
        assert!(matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames.len() == 2));
    }
}

#[test]
fn a_large_blob_is_found_through_many_hops_of_the_segment_map() {
    const LARGE: u64 = CODE + 0x10_0010;
    let mut jvm = jvm_at(LARGE + 500_000, COMPILED);
    jvm.blob(LARGE, b"nmethod\0", 512 << 10, 4, 3);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Compiled, LARGE, 500_000)]);
}

#[test]
fn the_blob_cache_never_returns_freed_or_replaced_code() {
    let mut jvm = f_called_by_g();
    jvm.whole();
    jvm.free(G);
    assert_eq!(jvm.walk().1, Outcome::UnknownCode);

    for compile_id in [2, 8] {
        jvm.blob(G, b"nmethod\0", 0x100, 4, compile_id);
        assert_eq!(u64::from(jvm.walk().0[1].identity), compile_id);
    }
    // The new blob begins lower, and the old header is still in memory.
    jvm.free(G);
    jvm.blob(G - 0x100, b"nmethod\0", 0x200, 4, 9);
    assert_eq!(jvm.whole()[1], (Compiled, G - 0x100, 0x190));
}

/// Makes the JVM one that frees code only in pauses. It counts them at `PAUSES`, and adds up their
/// time in the next word.
fn freeing_only_in_pauses(mut jvm: FakeJvm) -> FakeJvm {
    (jvm.layout.pause.pauses, jvm.layout.pause.paused) = (PAUSES, PAUSES + 8);
    jvm.layout.frees_only_in_pauses = 1;
    jvm.put(PAUSES, &[7, 7000]);
    jvm
}

#[test]
fn a_check_of_an_nmethod_lasts_until_a_pause_begins_or_ends() {
    for counters in [[8, 7000], [7, 7001]] {
        let mut jvm = freeing_only_in_pauses(f_called_by_g());
        jvm.whole();
        jvm.blob(G, b"nmethod\0", 0x100, 4, 8);
        assert_eq!(jvm.walk().0[1].identity, 2, "it is not read again");
        jvm.put(PAUSES, &counters);
        assert_eq!(jvm.walk().0[1].identity, 8);
    }
}

#[test]
fn a_stub_is_checked_in_every_walk_since_it_can_be_freed_at_any_time() {
    let mut jvm = freeing_only_in_pauses(jvm_at(STUB + 0x40, FRAMELESS));
    jvm.rules.insert(G + 0x90, COMPILED);
    jvm.push(&[G + 0x90]);
    end_in_g(&mut jvm);
    jvm.whole();
    jvm.free(STUB);
    assert_eq!(jvm.walk().1, Outcome::UnknownCode);
}

#[test]
fn a_buffer_over_the_header_of_freed_code_does_not_revive_it() {
    let mut jvm = f_called_by_g();
    jvm.whole();
    // The old block is split: a buffer keeps the old compile id, and new code has the rest.
    jvm.blob(G, b"C2 temp\0", 0x60, 0, 2);
    jvm.blob(G + 0x80, b"nmethod\0", 0x60, 4, 9);
    assert_eq!(jvm.whole()[1], (Compiled, G + 0x80, 0x10));
}

#[test]
fn the_end_of_a_blob_over_the_header_of_freed_code_does_not_revive_it() {
    let mut jvm = f_called_by_g();
    jvm.whole();
    jvm.free(G);
    // The new blob's last bytes overwrite the old block's length, and the flag that marks that
    // block as used.
    jvm.blob(G - 0x80, b"nmethod\0", 0x80, 4, 8);
    jvm.put(G - 16, &[0, 0x0201_0101]);
    jvm.blob(G + 0x80, b"nmethod\0", 0x60, 4, 9);
    assert_eq!(jvm.whole()[1], (Compiled, G + 0x80, 0x10));
    let starts = [G - 0x80, G, G + 0x80].map(|it| is_block_start(&jvm, &jvm.layout, it - 16));
    assert_eq!(starts, [true, false, true]);
}

#[test]
fn a_frame_keeps_its_bytecode_index_during_a_full_collection_in_jdk_8() {
    let mut jvm = jvm_at(INTERPRETER + 8, Rule::of_kind(RuleKind::INTERPRETED));
    let fp = jvm.interpreted(METHOD, 12, CALL_STUB, 6);
    jvm.set_fp(fp);
    jvm.entry(0, [0; 3]);
    for (saved, index) in [(12, 12), (99, 99), (100, 0), (JUNK, 0)] {
        jvm.put(fp - 64, &[saved]);
        assert_eq!(jvm.whole(), [(Interpreted, METHOD, index)]);
    }
}

#[test]
fn a_deoptimized_caller_has_its_real_pc_in_its_frame() {
    for handler in [DEOPT_HANDLER, DEOPT_HANDLER + 8] {
        let mut jvm = jvm_at(F + 0x80, COMPILED);
        jvm.push(&[JUNK, JUNK, JUNK, G + handler]);
        let saved_pc = jvm.push(&[G + 0x94, JUNK]);
        jvm.root();
        assert_eq!(jvm.whole()[1], (Compiled, G, 0x94));
        jvm.put(saved_pc, &[JUNK]);
        assert_eq!(jvm.walk().1, Outcome::BadFrame);
    }
}

#[test]
fn an_interpreted_frame_gives_a_compiled_caller_its_own_sp() {
    let mut jvm = jvm_at(INTERPRETER + 8, Rule::of_kind(RuleKind::INTERPRETED));
    let fp = jvm.interpreted(METHOD, 12, G + 0x90, 0);
    jvm.set_fp(fp);
    jvm.push(&[JUNK; 600]);
    jvm.put(fp - 8, &[jvm.top]);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Interpreted, METHOD, 12), (Compiled, G, 0x90)]);

    jvm.start.registers.general[ARCH.bytecode_pointer as usize] = jvm.method(METHOD, 7) + 40;
    assert_eq!(jvm.whole()[0], (Interpreted, METHOD, 40), "the register is newer than the slot");
}

#[test]
fn a_method_that_reuses_an_address_gets_a_different_cookie() {
    let entering =
        Rule { kind: RuleKind::ENTERING, method: Place::value(ARCH.method, 0), ..FRAMELESS };
    let mut jvm = freeing_only_in_pauses(jvm_at(INTERPRETER, entering));
    jvm.start.registers.general[ARCH.method as usize] = METHOD;
    jvm.rules.insert(G + 0x90, COMPILED);
    jvm.push(&[G + 0x90]);
    end_in_g(&mut jvm);
    assert!(
        matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames[0].identity == 0),
        "unreadable"
    );

    jvm.method(METHOD, 1);
    assert_eq!(jvm.whole(), [(Interpreted, METHOD, 0), (Compiled, G, 0x90)]);
    let first = jvm.walk().0[0].identity;
    jvm.method(METHOD, 2);
    jvm.put(PAUSES, &[8]);
    assert_ne!(jvm.walk().0[0].identity, first);
}

#[test]
fn a_leaf_call_returns_into_a_frame_that_its_size_does_not_describe() {
    let mut jvm = jvm_at(LIBRARY + 0x10, FRAMELESS);
    jvm.rules.insert(STUB + 0x20, FRAMELESS);
    jvm.rules.insert(F + 0x80, Rule::frame(Place::value(SP, 48)));
    // A stale return address lies where the frame's size would lead.
    jvm.push(&[STUB + 0x20, F + 0x80, JUNK, JUNK, JUNK, F + 0x88, JUNK, G + 0x90]);
    jvm.rules.insert(G + 0x90, COMPILED);
    end_in_g(&mut jvm);
    let expected = [
        (Native, LIBRARY + 0x10, 0),
        (Stub, STUB + 0x20, 0),
        (Compiled, F, 0x80),
        (Compiled, G, 0x90),
    ];
    assert_eq!(jvm.whole(), expected);
}

#[test]
fn a_call_that_never_returns_may_be_followed_by_code_with_no_frame() {
    let mut jvm = jvm_at(STUB + 0x20, FRAMELESS);
    jvm.rules.insert(G + 0x90, FRAMELESS);
    jvm.push(&[G + 0x90]);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Stub, STUB + 0x20, 0), (Compiled, G, 0x90)]);
}

#[test]
fn the_anchor_leads_past_native_code_that_cannot_be_unwound() {
    let wrong = Rule::frame(Place::value(RBX, 64));
    for rule in [Rule::UNKNOWN, wrong, Rule::of_kind(RuleKind::ROOT)] {
        let mut jvm = jvm_at(LIBRARY + 0x10, rule);
        jvm.push(&[JUNK, JUNK, G + 0x90]);
        jvm.start.anchor = Anchor { sp: jvm.top, pc: 0, fp: 0 };
        end_in_g(&mut jvm);
        let (frames, outcome, _) = jvm.walk();
        assert_eq!(
            frames.iter().map(|frame| frame.kind()).collect::<Vec<_>>(),
            [Native, Gap, Compiled]
        );
        assert_eq!((outcome, frames[2].position()), (Outcome::Whole, 0x90));
    }
}

#[test]
fn an_upcall_stub_and_its_native_caller_come_before_the_anchor() {
    let mut jvm = jvm_at(LIBRARY + 0x10, FRAMELESS);
    jvm.rules.extend([(STUB + 0x20, FRAMELESS), (LIBRARY + 0x30, FRAMELESS)]);
    jvm.push(&[STUB + 0x20, LIBRARY + 0x31, G + 0x90]);
    jvm.start.anchor = Anchor { sp: jvm.top, pc: G + 0x94, fp: 0 };
    end_in_g(&mut jvm);
    assert_eq!(
        jvm.whole()[1..],
        [(Stub, STUB + 0x20, 0), (Native, LIBRARY + 0x30, 0), (Compiled, G, 0x94)]
    );
}

#[test]
fn only_an_anchor_in_the_threads_own_stack_counts() {
    let mut jvm = f_called_by_g();
    let (mut start, layout) = (jvm.start, jvm.layout);
    for (sp, expected) in [(STACK + 32, STACK + 32), (STACK - 8, 0), (STACK + 0x2000, 0)] {
        jvm.put(METHOD, &[sp, 0, 0, STACK + 0x1000]);
        start.read_thread(&jvm, &layout, METHOD);
        assert_eq!(start.anchor.sp, expected);
    }
}

#[test]
fn an_entry_frame_leads_through_the_vm_to_older_java_frames() {
    let mut jvm = jvm_at(F + 0x80, COMPILED);
    jvm.push(&[JUNK, JUNK, STACK + 32 + 48, CALL_STUB]);
    jvm.entry(LIBRARY + 0x21, [STACK + 128, G + 0x90, 0]);
    jvm.rules.insert(LIBRARY + 0x20, Rule { sp: Place::value(SP, 32), ..FRAMELESS });
    jvm.push(&[G + 0x70]);
    end_in_g(&mut jvm);
    let expected = [
        (Compiled, F, 0x80),
        (Stub, CALL_STUB, 0),
        (Native, LIBRARY + 0x20, 0),
        (Compiled, G, 0x90),
    ];
    assert_eq!(jvm.whole(), expected);
}

#[test]
fn a_signal_frame_restores_an_interrupted_frame() {
    let mut jvm = jvm_at(LIBRARY + 0x10, Rule::of_kind(RuleKind::SIGNAL));
    jvm.rules.insert(F + 4, FRAMELESS);
    jvm.rules.insert(G + 0x90, COMPILED);
    jvm.push(&[JUNK; 5 + 15]);
    jvm.push(&[jvm.top + 16, F + 4, G + 0x90]);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Native, LIBRARY + 0x10, 0), (Compiled, F, 4), (Compiled, G, 0x90)]);
    assert!(jvm.walk().0[1].is_interrupted());
}

#[test]
fn a_new_thread_is_at_its_root_and_its_parent_is_not() {
    let mut jvm = jvm_at(LIBRARY + 0x10, Rule { kind: RuleKind::CLONING, ..FRAMELESS });
    jvm.rules.insert(LIBRARY + 0x20, Rule::of_kind(RuleKind::ROOT));
    jvm.push(&[LIBRARY + 0x21]);
    assert_eq!(jvm.whole().len(), 1);
    jvm.start.registers.general[arch::RESULT as usize] = 1234;
    assert_eq!(jvm.whole().len(), 2);
}

#[test]
fn the_second_half_of_a_plt_entry_has_one_more_word_on_the_stack() {
    let mut jvm = jvm_at(LIBRARY + 11, Rule { kind: RuleKind::PLT, ..FRAMELESS });
    jvm.rules.insert(LIBRARY + 0x20, Rule::of_kind(RuleKind::ROOT));
    jvm.push(&[JUNK, LIBRARY + 0x21]);
    assert_eq!(jvm.whole()[1], (Native, LIBRARY + 0x20, 0));
}

#[test]
fn a_stack_is_truncated_only_beyond_the_maximum_depth() {
    for (depth, outcome) in [(MAX_DEPTH, Outcome::Whole), (MAX_DEPTH + 1, Outcome::Truncated)] {
        let mut jvm = jvm_at(F + 0x80, COMPILED);
        (1..depth).for_each(|_| _ = jvm.push(&[JUNK, JUNK, JUNK, G + 0x90]));
        end_in_g(&mut jvm);
        let (frames, found, _) = jvm.walk();
        assert_eq!((frames.len(), found), (MAX_DEPTH, outcome));
    }
}

#[test]
fn a_walk_that_meets_an_unreadable_stack_keeps_the_frames_it_has_found() {
    let mut jvm = f_called_by_g();
    jvm.bytes.retain(|address, _| *address < STACK + 32);
    assert!(matches!(jvm.walk(), (frames, Outcome::UnreadableStack, _) if frames.len() == 2));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn corrupt_memory_and_rules_never_make_a_walk_panic_or_loop(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![
            any::<u64>(), Just(0), Just(u64::MAX), STACK..STACK + 256, CODE..CODE + 0x3200, Just(CALL_STUB),
        ]), 1..8),
        kind in 0..10u64,
        places in any::<[u64; 4]>(),
        keeps_rule in any::<bool>(),
    ) {
        let mut jvm = jvm_at(F + 0x80, COMPILED);
        jvm.push(&[JUNK, JUNK, STACK + 32 + 64, INTERPRETER + 8]);
        jvm.interpreted(METHOD, 3, CALL_STUB, 6);
        jvm.entry(0, [0; 3]);
        prop_assert_eq!(jvm.whole().len(), 2);

        let words: Vec<u64> = jvm.bytes.keys().copied().filter(|address| address % 8 == 0).collect();
        damage.iter().for_each(|(index, word)| jvm.put(*index.get(&words), &[*word]));
        if !keeps_rule {
            let [sp, pc, fp, method] = places.map(bytemuck::cast);
            jvm.rules.insert(F + 0x80, Rule { kind: RuleKind(kind), sp, pc, fp, method });
        }
        // The stack has room for few frames, so only a walk that goes in circles meets the limit.
        let (frames, outcome, _) = jvm.walk();
        prop_assert!(outcome != Outcome::Truncated && frames.len() <= words.len(), "{frames:x?}");
    }
}
