//! Finds the chain of methods that are inlined at a pc in an nmethod.

use std::ops::Range;

use jprof_common::memory::{Memory, slot};

use super::compressed::Encoding;
use crate::target::process::Remote;

/// A `PcDesc` has four ints: the pc's offset, its scope's offset, and two that do not matter here.
type PcDesc = [i32; 4];
/// A scope begins with three numbers, of at most five bytes each.
const SCOPE_BYTES: u64 = 15;
/// Forced inlining, as of method handles, stops at a depth of 100.
pub(super) const MAX_INLINE_DEPTH: usize = 256;
/// A larger table would take too long to decode for code that may never be sampled again.
const MAX_COPIED_PC_DESCS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub method: u64,
    pub bytecode_index: u32,
}

/// A range of instructions with the same scopes.
#[derive(Clone, Copy)]
pub struct Place {
    /// The address after the range. A safepoint's call returns to the end of its own range. The
    /// call of a leaf, such as an intrinsic's stub, may have no range of its own.
    pub end: u64,
    scope: u32,
}

/// A copy of all the scopes of one nmethod, by the address after each range. It outlives the nmethod.
pub struct ScopeTable(Vec<(u64, Vec<Scope>)>);

impl ScopeTable {
    /// Estimates the memory that the table takes, with four scopes in each range.
    pub fn bytes(&self) -> usize {
        self.0.len() * (size_of::<(u64, Vec<Scope>)>() + 4 * size_of::<Scope>())
    }

    /// Returns the scopes of the instruction at `pc`, which has yet to run, innermost first.
    pub fn at_instruction(&self, pc: u64) -> &[Scope] {
        self.0.get(self.0.partition_point(|(end, _)| *end <= pc)).map_or(&[], |(_, scopes)| scopes)
    }
}

/// Where an nmethod keeps its debug information.
#[derive(Clone, Debug)]
pub struct DebugInfo {
    pub(super) encoding: Encoding,
    pub(super) code_start: u64,
    pub(super) pc_descs: Range<u64>,
    pub(super) scopes: u64,
    pub(super) metadata: u64,
}

impl DebugInfo {
    /// The addresses that have a scope.
    pub fn places(&self, memory: &Remote) -> Option<Vec<u64>> {
        let places = self.all_places(memory)?.into_iter();
        Some(places.filter(|it| it.scope != 0).map(|it| it.end).collect())
    }

    /// Returns a copy of all scopes, unless there are many.
    pub fn copy_if_small(&self, memory: &Remote) -> Option<ScopeTable> {
        let bytes = self.pc_descs.end - self.pc_descs.start;
        if bytes > (MAX_COPIED_PC_DESCS * size_of::<PcDesc>()) as u64 {
            return None;
        }
        let places = self.all_places(memory)?.into_iter();
        let entries = places.map(|place| Some((place.end, self.scopes_of(memory, place)?)));
        entries.collect::<Option<_>>().map(ScopeTable)
    }

    fn all_places(&self, memory: &Remote) -> Option<Vec<Place>> {
        let table = memory.bytes(self.pc_descs.start, self.pc_descs.end - self.pc_descs.start)?;
        let entries = table.as_chunks::<{ size_of::<PcDesc>() }>().0.iter();
        Some(entries.map(|entry| self.place(bytemuck::cast(*entry))).collect())
    }

    fn place(&self, [end, scope, ..]: PcDesc) -> Place {
        Place { end: self.code_start.wrapping_add_signed(end.into()), scope: scope as u32 }
    }

    /// Returns the scopes at `pc`, innermost first, or none if the nmethod says nothing of this pc.
    pub fn scopes_at(&self, memory: &Remote, pc: u64, interrupted: bool) -> Option<Vec<Scope>> {
        self.scopes_of(memory, self.place_at(memory, pc, interrupted)?)
    }

    pub fn scopes_of(&self, memory: &Remote, place: Place) -> Option<Vec<Scope>> {
        let mut next = place.scope;
        let mut scopes = Vec::new();
        while next != 0 {
            if scopes.len() == MAX_INLINE_DEPTH {
                return None;
            }
            let bytes = memory.bytes_at_most(self.scopes.wrapping_add(next.into()), SCOPE_BYTES)?;
            let mut stream = self.encoding.stream(&bytes);
            next = stream.unsigned()?;
            let index = i32::try_from(stream.unsigned()?.checked_sub(1)?).ok()?;
            // The index is stored plus one, since -1 stands for the method's entry.
            let bytecode_index = stream.unsigned()?.saturating_sub(1);
            scopes.push(Scope { method: memory.get(slot(self.metadata, index))?, bytecode_index });
        }
        Some(scopes)
    }

    pub fn place_at(&self, memory: &Remote, pc: u64, interrupted: bool) -> Option<Place> {
        const SIZE: u64 = size_of::<PcDesc>() as u64;
        let count = (self.pc_descs.end - self.pc_descs.start) / SIZE;
        let entry = |index| memory.get(self.pc_descs.start + index * SIZE);
        let offset = pc.wrapping_sub(self.code_start) as i64;
        find_pc_desc(count, entry, offset, interrupted).map(|it| self.place(it))
    }
}

/// Finds the `PcDesc` for a pc by binary search. A `PcDesc` marks the end of its range. So a return
/// address has an entry of its own, and an interrupted instruction, which has yet to run, belongs
/// to the first entry after it.
fn find_pc_desc(
    count: u64,
    entry: impl Fn(u64) -> Option<PcDesc>,
    pc_offset: i64,
    interrupted: bool,
) -> Option<PcDesc> {
    let first_end = pc_offset.saturating_add(interrupted.into());
    let mut left = 0..count;
    let mut found = PcDesc::default();
    while !left.is_empty() {
        let middle = left.start.midpoint(left.end);
        match entry(middle)? {
            [end, ..] if i64::from(end) < first_end => left.start = middle + 1,
            later => (left.end, found) = (middle, later),
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: [PcDesc; 4] = [[-1, 0, 0, 0], [20, 7, 0, 0], [48, 9, 0, 0], [101, 0, 0, 0]];

    #[test]
    fn a_pc_desc_marks_the_end_of_its_range() {
        let scope = |pc, interrupted| {
            find_pc_desc(4, |index| Some(TABLE[index as usize]), pc, interrupted).unwrap()[1]
        };
        assert_eq!([0, 19, 20, 47, 48, 200].map(|pc| scope(pc, true)), [7, 7, 9, 9, 0, 0]);
        assert_eq!([20, 48].map(|pc| scope(pc, false)), [7, 9]);
    }

    #[test]
    fn a_copied_table_gives_an_instruction_the_scopes_of_the_next_end() {
        let scopes = |method| vec![Scope { method, bytecode_index: 0 }];
        let table = ScopeTable(vec![(20, scopes(7)), (48, scopes(9)), (101, Vec::new())]);
        let method = |pc| table.at_instruction(pc).first().map_or(0, |it| it.method);
        assert_eq!([0, 19, 20, 47, 48, 200].map(method), [7, 7, 9, 9, 0, 0]);
    }
}
