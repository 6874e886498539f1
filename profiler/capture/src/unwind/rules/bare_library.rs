//! The rules for a library that was built without unwind tables, as musl is.
//!
//! A function has no frame at its entry, so all its rules follow from there. The entries are the
//! library's exports, the targets of its calls, and the code whose address it takes.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashSet;
use jprof_common::{
    arch::Arch,
    rule::{Rule, RuleKind},
};

use super::{
    RuleTable,
    flow::{Analysis, Shape},
    machine::{Flow, Reference, machine, references, system_call_rule},
    symbolic::State,
};

/// Works out the rules for `code`, which begins at `address` in its file. `exports` and the offsets
/// in the result are such addresses too.
pub fn rules(arch: &'static Arch, code: Vec<u8>, address: u64, exports: &[u64]) -> RuleTable {
    let references = references(arch, &code, address);
    let exported = exports.iter().map(|it| Reference::Call(it.wrapping_sub(address) as usize));
    // Each entry has whether it is called by name, and not only through a pointer.
    let mut entries = BTreeMap::<usize, bool>::new();
    for reference in references.iter().map(|it| it.1).chain(exported) {
        let (Reference::Call(entry) | Reference::Address(entry)) = reference;
        *entries.entry(entry).or_default() |= matches!(reference, Reference::Call(_));
    }
    entries.retain(|entry, _| *entry < code.len());

    let (mut special, mut endless) = (Vec::new(), HashSet::default());
    let ends = entries.keys().skip(1).copied().chain([code.len()]);
    let addresses = |it: Range<usize>| address + it.start as u64..address + it.end as u64;
    for ((entry, is_named), end) in entries.iter().zip(ends) {
        let function = survey(arch, &code, *entry..end);
        if !function.can_leave {
            endless.insert(*entry);
        }
        // A thread begins in a function that is called through a pointer and never returns.
        if !function.can_leave && !is_named && function.system_calls.is_empty() {
            special.push((addresses(*entry..end), Rule::of_kind(RuleKind::ROOT)));
        }
        special.extend(function.system_calls.into_iter().map(|(it, rule)| (addresses(it), rule)));
    }

    let mut analysis = Analysis::new(arch, code, Shape { is_fp_free: true, ..Shape::default() });
    let is_last = |it: &Reference| matches!(it, Reference::Call(entry) if endless.contains(entry));
    analysis.last_calls = references.iter().filter(|it| is_last(&it.1)).map(|it| it.0).collect();
    analysis.explore(entries.keys().map(|entry| (*entry, arch.frameless)));
    let mut table = RuleTable::default();
    analysis.add_to(&mut table, address);
    RuleTable::from_ranges(special).or(&table)
}

#[derive(Default)]
struct Function {
    /// Whether it has a return, or a jump that may be a tail call.
    can_leave: bool,
    /// The instructions at the system calls that change the stack, each with its rule.
    system_calls: Vec<(Range<usize>, Rule)>,
}

/// Reads the instructions from one entry to the next, in order of address.
fn survey(arch: &Arch, code: &[u8], extent: Range<usize>) -> Function {
    let (mut machine, mut state) = (machine(arch, code, false), State::open());
    let (mut function, mut offset) = (Function::default(), extent.start);
    let mut has_branched = false;
    while offset < extent.end {
        let (next, flow) = machine.run(offset, &mut state);
        // A function that only crashes, as `__stack_chk_fail` does, can still end with a return.
        if flow == Flow::Stop && !has_branched {
            break;
        }
        has_branched |= !matches!(flow, Flow::Next | Flow::Call);
        function.can_leave |= match flow {
            Flow::Return | Flow::IndirectJump => true,
            Flow::Jump(target) | Flow::Branch(target) => !extent.contains(&target),
            Flow::Next | Flow::Call | Flow::Stop => false,
        };
        if let Some(rule) = system_call_rule(arch, code, offset) {
            // A handler returns to the trampoline's start, and the unwinder asks for the byte before.
            let start = offset.saturating_sub((rule.kind == RuleKind::SIGNAL).into());
            function.system_calls.push((start..next, rule));
        }
        offset = next;
    }
    function
}
