//! Tests of the cases in which aarch64 differs from x86-64.

use jprof_common::{
    arch::{
        SP,
        aarch64::{ARCH, LINK},
    },
    record::{
        FrameKind::{Compiled, Interpreted, Native, Stub},
        Outcome,
    },
    rule::{Place, Rule, RuleKind},
};

use super::{
    COMPILED, F, G, JUNK, METHOD, STUB, any_jvm_at, end_in_g,
    fake_jvm::{FakeJvm, INTERPRETER, LIBRARY, STACK},
};

const SIGNATURE: u64 = 0x003a << 48;

fn jvm_at(pc: u64, rule: Rule, link: u64) -> FakeJvm<true> {
    let mut jvm = any_jvm_at(pc, rule);
    jvm.start.registers.general[LINK as usize] = link;
    jvm.rules.insert(G + 0x90, COMPILED);
    jvm
}

#[test]
fn a_leaf_stub_returns_by_the_link_register_with_or_without_a_rule() {
    let mut jvm = jvm_at(STUB + 0x20, ARCH.frameless, G + 0x90);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Stub, STUB + 0x20, 0), (Compiled, G, 0x90)]);
    jvm.rules.clear();
    assert!(matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames.len() == 2));
}

#[test]
fn without_a_rule_the_link_register_tells_whether_a_method_has_its_frame() {
    let has_both = |mut jvm: FakeJvm<true>| {
        jvm.rules.clear();
        end_in_g(&mut jvm);
        matches!(jvm.walk(), (frames, Outcome::Whole, true) if frames.len() == 2)
    };
    assert!(has_both(jvm_at(F + 4, COMPILED, G + 0x90)));
    for link in [G + 0x90, F + 0x70, JUNK] {
        let mut jvm = jvm_at(F + 0x80, COMPILED, link);
        jvm.push(&[JUNK, JUNK, JUNK, (G + 0x90) | SIGNATURE]);
        assert!(has_both(jvm), "{link:x}");
    }
}

#[test]
fn the_link_register_serves_only_the_top_frame() {
    let mut jvm = jvm_at(LIBRARY + 0x10, ARCH.frameless, LIBRARY + 0x21);
    jvm.rules.insert(LIBRARY + 0x20, ARCH.frameless);
    assert!(matches!(jvm.walk(), (frames, Outcome::UnknownCode, _) if frames.len() == 2));
}

#[test]
fn return_addresses_lose_their_signatures() {
    let mut jvm = jvm_at(LIBRARY + 0x10, ARCH.frameless, (F + 0x80) | SIGNATURE);
    jvm.rules.insert(F + 0x80, COMPILED);
    jvm.push(&[JUNK, JUNK, JUNK, (G + 0x90) | SIGNATURE]);
    end_in_g(&mut jvm);
    assert_eq!(
        jvm.whole(),
        [(Native, LIBRARY + 0x10, 0), (Compiled, F, 0x80), (Compiled, G, 0x90)]
    );
}

#[test]
fn an_interpreted_callee_can_lie_above_its_callers_sp() {
    let mut jvm = jvm_at(INTERPRETER + 8, Rule::of_kind(RuleKind::INTERPRETED), 0);
    let fp = jvm.interpreted(METHOD, 12, INTERPRETER + 16, 9);
    jvm.set_fp(fp);
    jvm.put(fp - 8, &[STACK - 64]);
    let caller_fp = jvm.interpreted(METHOD + 0x1000, 30, G + 0x90, 0);
    end_in_g(&mut jvm);
    let callers = [(Interpreted, METHOD + 0x1000, 30), (Compiled, G, 0x90)];
    assert_eq!(jvm.whole(), [&[(Interpreted, METHOD, 12)][..], &callers].concat());

    let entering = Rule {
        kind: RuleKind::ENTERING,
        sp: Place::value(19, 0),
        method: Place::value(ARCH.method, 0),
        ..ARCH.frameless
    };
    jvm.rules.insert(INTERPRETER + 8, entering);
    jvm.rules.insert(INTERPRETER + 16, Rule::of_kind(RuleKind::INTERPRETED));
    let registers = &mut jvm.start.registers.general;
    (registers[19], registers[12], registers[30]) = (STACK - 64, METHOD, INTERPRETER + 16);
    jvm.set_fp(caller_fp);
    assert_eq!(jvm.whole(), [&[(Interpreted, METHOD, 0)][..], &callers].concat());
}

#[test]
fn a_signal_frame_restores_the_link_register() {
    let mut jvm = jvm_at(LIBRARY + 0x10, Rule::of_kind(RuleKind::SIGNAL), 0);
    jvm.rules.insert(F + 4, ARCH.frameless);
    jvm.push(&[JUNK; 39 + 30]);
    jvm.push(&[G + 0x90, jvm.top + 24, F + 4]);
    end_in_g(&mut jvm);
    assert_eq!(jvm.whole(), [(Native, LIBRARY + 0x10, 0), (Compiled, F, 4), (Compiled, G, 0x90)]);
    assert_eq!(ARCH.saved_word(SP), 31);
}
