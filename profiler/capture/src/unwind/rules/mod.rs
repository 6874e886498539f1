//! Derives unwind rules from machine code.
//!
//! There is one mechanism: run the code on symbolic values, and at each instruction see where the
//! caller's sp, pc and frame pointer are now. Which values those are is known at an entry point,
//! or else inferred from how the code returns.

mod aarch64;
pub mod bare_library;
mod flow;
mod generated;
mod machine;
mod symbolic;
mod table;
mod x86_64;

use jprof_common::{arch::Arch, rule::Rule};

pub use self::{generated::GeneratedRules, table::RuleTable};

/// Works out the rule for the instruction at `offset` in native `code` that has no unwind
/// information.
pub fn native_rule(arch: &'static Arch, code: &[u8], offset: usize) -> Rule {
    if let Some(rule) = machine::system_call_rule(arch, code, offset) {
        return rule;
    }
    let mut analysis = flow::Analysis::new(arch, code.to_vec(), flow::Shape::default());
    analysis.infer_from(offset, false);
    analysis.rule_at(offset)
}

#[cfg(test)]
mod tests;
