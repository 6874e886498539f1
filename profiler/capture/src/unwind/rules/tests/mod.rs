//! Hand-built code for each awkward place. Every row is an instruction's bytes, its disassembly,
//! and the rule that must hold before it runs.

mod aarch64;
mod x86_64;

use jprof_common::{
    arch::{self, Arch, Processor, SP, aarch64::number},
    rule::{Place, Rule, RuleKind},
};
use proptest::prelude::*;

use super::{
    bare_library,
    flow::{Analysis, Shape},
    generated::{MethodPoints, compiled, cover, interpreter},
    native_rule,
};
use crate::hotspot::Codelet;

type Listing = [(&'static str, &'static str, &'static str)];

const BODY: &str = "compiled";
const FRAME: &str = "interpreted";
/// The expected rule for bytes that never run.
const ANY: &str = "";

fn describe(arch: &Arch, rule: Rule) -> String {
    let base = |base: u8| match (arch.processor, base) {
        (_, Place::CALLER_SP) => "cfa".into(),
        (Processor::X86_64, 0..8) => {
            format!("r{}", ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"][usize::from(base)])
        }
        (Processor::X86_64, _) => format!("r{base}"),
        (Processor::Aarch64, SP) => "sp".into(),
        (Processor::Aarch64, _) => format!("x{}", number(base)),
    };
    let signed = |number: i32| if number == 0 { String::new() } else { format!("{number:+}") };
    let place = |place: Place| {
        let sum = format!("{}{}", base(place.base), signed(place.offset));
        if place.load == 0 { sum } else { format!("[{sum}]{}", signed(place.addend.into())) }
    };
    let places = format!("sp={} pc={} fp={}", place(rule.sp), place(rule.pc), place(rule.fp));
    match rule.kind {
        RuleKind::PLACES => places,
        RuleKind::ENTERING => format!("{places} method={}", place(rule.method)),
        RuleKind::COMPILED => BODY.into(),
        RuleKind::INTERPRETED => FRAME.into(),
        RuleKind::TRAMPOLINE => "trampoline".into(),
        other => format!("{other:?}"),
    }
}

fn code_of(listing: &Listing) -> Vec<u8> {
    listing.iter().flat_map(|row| hex::decode(row.0).unwrap()).collect()
}

fn offset_of(listing: &Listing, row: usize) -> usize {
    code_of(&listing[..row]).len()
}

#[track_caller]
fn check(arch: &Arch, listing: &Listing, rule_at: impl Fn(usize) -> Rule) {
    for (row, (_, instruction, expected)) in
        listing.iter().enumerate().filter(|(_, it)| it.2 != ANY)
    {
        assert_eq!(
            describe(arch, rule_at(offset_of(listing, row))),
            *expected,
            "at row {row}, {instruction}"
        );
    }
}

/// Checks the rules of a compiled method. `entries`, `full_frame` and `trampolines` are rows of the
/// listing.
#[track_caller]
fn check_method(
    arch: &'static Arch,
    listing: &Listing,
    frame_bytes: i32,
    entries: &[usize],
    full_frame: &[usize],
    trampolines: usize,
) {
    let offsets = |rows: &[usize]| rows.iter().map(|row| offset_of(listing, *row)).collect();
    let trampolines = offset_of(listing, trampolines);
    let points =
        MethodPoints { entries: offsets(entries), full_frame: offsets(full_frame), trampolines };
    let table = compiled(arch, code_of(listing), frame_bytes, true, &points, 0);
    check(arch, listing, |offset| table.at(offset as u64));
}

/// Analyses the stub afresh for each instruction, as if the first sample had landed there.
#[track_caller]
fn check_stub(arch: &'static Arch, listing: &Listing, shape: Shape, entry: Option<usize>) {
    check(arch, listing, |offset| {
        let mut analysis = Analysis::new(arch, code_of(listing), shape);
        cover(&mut analysis, entry, offset);
        analysis.rule_at(offset)
    });
}

/// Each codelet is its first row, the row after its last, and whether calls arrive there.
#[track_caller]
fn check_interpreter(arch: &'static Arch, listing: &Listing, codelets: &[(usize, usize, bool)]) {
    let codelet = |(first, end, is_method_entry): &_| Codelet {
        code: offset_of(listing, *first) as u64..offset_of(listing, *end) as u64,
        is_method_entry: *is_method_entry,
    };
    let analysis =
        interpreter(arch, 21, code_of(listing), 0, &Vec::from_iter(codelets.iter().map(codelet)));
    check(arch, listing, |offset| analysis.rule_at(offset));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]

    #[test]
    fn any_bytes_can_be_analysed(
        code in prop::collection::vec(prop_oneof![any::<u8>(), 0x48..0x60u8, Just(0xc9), Just(0x74)], 0..2000),
        offsets in any::<[u16; 3]>(),
        frame_bytes in any::<i32>(),
        arch in prop_oneof![Just(&arch::x86_64::ARCH), Just(&arch::aarch64::ARCH)],
    ) {
        let [first, second, third] = offsets.map(|offset| usize::from(offset) % 2100);
        native_rule(arch, &code, first);
        bare_library::rules(arch, code.clone(), 7, &[first as u64, second as u64]);
        let points = MethodPoints { entries: vec![first, usize::MAX], full_frame: vec![second], trampolines: third };
        let table = compiled(arch, code.clone(), frame_bytes, true, &points, 0);
        prop_assert_eq!(table.at(code.len() as u64), Rule::UNKNOWN);
        interpreter(arch, 21, code.clone(), 7, &[Codelet { code: first as u64..second as u64, is_method_entry: true }]);
        let shape = Shape { anchored_frame: Some((frame_bytes, 0)), ..Shape::default() };
        cover(&mut Analysis::new(arch, code, shape), Some(first), second);
    }
}
