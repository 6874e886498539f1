//! The rules for a stretch of code.

use std::ops::Range;

use jprof_common::rule::Rule;

/// Each rule holds from its offset until the next one's. Before the first, none is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleTable(Vec<(u64, Rule)>);

impl RuleTable {
    /// Builds a table from ranges in any order. If two overlap, the one that starts later wins.
    pub fn from_ranges(mut ranges: Vec<(Range<u64>, Rule)>) -> Self {
        ranges.sort_by_key(|(range, _)| range.start);
        let mut table = Self::default();
        for (range, rule) in ranges {
            table.push(range.start, rule);
            table.push(range.end, Rule::UNKNOWN);
        }
        table
    }

    /// Makes `rule` hold from `offset` on.
    pub fn push(&mut self, offset: u64, rule: Rule) {
        while self.0.pop_if(|(start, _)| *start >= offset).is_some() {}
        if self.0.last().map_or(Rule::UNKNOWN, |(_, last)| *last) != rule {
            self.0.push((offset, rule));
        }
    }

    /// Returns these rules, with their gaps filled from `other`.
    pub fn or(&self, other: &Self) -> Self {
        let mut offsets: Vec<u64> =
            self.0.iter().chain(&other.0).map(|(offset, _)| *offset).collect();
        offsets.sort_unstable();
        let mut merged = Self::default();
        for offset in offsets {
            let own = self.at(offset);
            merged.push(offset, if own == Rule::UNKNOWN { other.at(offset) } else { own });
        }
        merged
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(u64, Rule)>()
    }

    pub fn at(&self, offset: u64) -> Rule {
        let after = self.0.partition_point(|(start, _)| *start <= offset);
        after.checked_sub(1).map_or(Rule::UNKNOWN, |index| self.0[index].1)
    }

    /// Returns the rule at the start of `offsets`, and each change of rule within them.
    pub fn rows(&self, offsets: Range<u64>) -> impl Iterator<Item = (u64, Rule)> {
        let after = self.0.partition_point(|(start, _)| *start <= offsets.start);
        let changes =
            self.0[after..].iter().copied().take_while(move |(start, _)| *start < offsets.end);
        std::iter::once((offsets.start, self.at(offsets.start))).chain(changes)
    }
}
