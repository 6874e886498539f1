//! Derives unwind rules from machine code.
//!
//! There is one mechanism: run the code on symbolic values, and at each instruction see where the
//! caller's sp, pc and frame pointer are now. Which values those are is known at an entry point,
//! or else inferred from how the code returns.

mod flow;
mod generated;
mod symbolic;
mod table;
mod x86_64;

use jprof_common::rule::{Rule, RuleKind};

pub use self::{generated::GeneratedRules, table::RuleTable};

/// The rule for the instruction at `offset` in native `code` that has no unwind information.
pub fn native_rule(code: &[u8], offset: usize) -> Rule {
    if x86_64::is_signal_return(code, offset) {
        return Rule::of_kind(RuleKind::SIGNAL);
    }
    if x86_64::is_after_clone(code, offset) {
        return Rule { kind: RuleKind::CLONING, ..Rule::FRAMELESS };
    }
    let mut analysis = flow::Analysis::new(code.to_vec(), flow::Shape::default());
    analysis.infer_from(offset, false);
    analysis.rule_at(offset)
}

#[cfg(test)]
mod tests;
