//! A file of native code, as one JVM has mapped it.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jprof_common::{
    arch::NATIVE,
    rule::{Rule, RuleKind},
};

use super::{eh_frame::FrameTable, stored::StoredFile};
use crate::{
    target::{
        budget::cache::Cache,
        elf::{ElfFile, Function, SymbolSource},
        process::{Deadline, Root, RootId},
    },
    unwind::rules::{self, RuleTable, bare_library},
};

/// How much code on each side of an instruction is read to work out its rule.
const INFERENCE_REACH: u64 = 16 << 10;
/// The one call in `_start` ends within this many bytes of the entry point.
const START_ROUTINE_BYTES: u64 = 64;
/// The `hlt` that follows the call in `_start` on x86-64. On aarch64, every `_start` is recent
/// enough to be marked in `.eh_frame`.
const HALT: u8 = 0xf4;
const MAX_INFERRED_RULES: usize = 16_384;
/// A library with no unwind tables is analysed whole if it has at most this much code. musl has half
/// of that.
const MAX_BARE_CODE_BYTES: u64 = 1 << 20;

/// How to unwind a library. All files with the same bytes share one of these, and with it their
/// rules in the kernel.
pub struct Unwinding {
    pub id: u32,
    known: Mutex<Known>,
    /// This is set whenever a table is read, so that the caches are held to their budget at once.
    has_grown: Arc<AtomicBool>,
}

#[derive(Default)]
struct Known {
    frames: Option<FrameTable>,
    /// The rules of a library that `.eh_frame` hardly covers, by address.
    derived: RuleTable,
    /// Rules for single offsets that `.eh_frame` leaves out, and the failures to find one.
    inferred: BTreeMap<u64, Rule>,
}

impl Unwinding {
    pub(super) fn new(id: u32, has_grown: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Self { id, known: Mutex::default(), has_grown })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cache for Arc<Unwinding> {
    fn bytes(&self) -> usize {
        let known = self.known();
        known.frames.as_ref().map_or(0, FrameTable::bytes)
            + known.derived.bytes()
            + known.inferred.len() * 2 * size_of::<Rule>()
    }

    fn empty(&mut self) {
        *self.known() = Known::default();
    }
}

/// Libraries with the same key have the same names at the same addresses.
#[derive(PartialEq, Eq, Hash)]
pub struct SymbolsKey(u32, Option<(RootId, PathBuf)>);

pub struct Library {
    /// A number that no other `Library` has, even one for the same file.
    pub serial: u32,
    pub path: PathBuf,
    pub(super) unwinding: Arc<Unwinding>,
    /// This is `None` if the file cannot be opened or is not ELF. Its frames then have offsets and
    /// no names.
    pub(super) file: Option<Arc<StoredFile>>,
    pub(super) root: Option<Arc<Root>>,
    pub(super) deadline: Deadline,
}

impl Library {
    /// Returns the id that this library's frames carry, and by which the kernel knows its rules.
    pub fn id(&self) -> u32 {
        self.unwinding.id
    }

    pub fn build_id(&self) -> &[u8] {
        self.file.as_ref().map_or(&[], |file| &file.headers.build_id)
    }

    /// Converts an offset in the file to the address that tools such as `addr2line` take.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.file.as_ref().and_then(|file| file.headers.address_of(offset)).unwrap_or(offset)
    }

    /// Returns the key under which libraries share their symbols. A stripped library gets its names
    /// from other files, which one container may have and another lack, so its key includes its
    /// root.
    pub fn symbols_key(&self) -> SymbolsKey {
        let is_stripped = self.file.as_ref().is_some_and(|it| !it.headers.has_section(".symtab"));
        let root = self.root.as_ref().filter(|_| is_stripped);
        SymbolsKey(self.id(), root.map(|root| (root.id, self.path.clone())))
    }

    /// Finds the function around each of `addresses`, which must be sorted. Returns `None` if the
    /// file cannot be read now.
    pub fn functions(&self, addresses: &[u64]) -> Option<Vec<Option<Function>>> {
        let (path, root, addresses) = (self.path.clone(), self.root.clone(), addresses.to_vec());
        let functions = self.file.as_ref()?.read(&self.deadline, move |file| {
            SymbolSource { file, path: &path, root: root.as_deref() }.functions(&addresses)
        });
        functions.ok()?
    }

    /// Reads and indexes the whole of `.eh_frame`, or works out the rules that it lacks, unless that
    /// has been done. Returns whether the table is available.
    pub(super) fn read_table(&self) -> bool {
        if self.unwinding.known().frames.is_some() {
            return true;
        }
        let Some(file) = &self.file else { return false };
        let table = file.read(&self.deadline, |file| {
            let (address, bytes) = file.section(".eh_frame").unwrap_or_default();
            let frames = FrameTable::new(address, bytes);
            (derive_if_bare(file, &frames).unwrap_or_default(), frames)
        });
        let Ok(Some((derived, frames))) = table else { return false };
        *self.unwinding.known() = Known { frames: Some(frames), derived, ..Known::default() };
        self.unwinding.has_grown.store(true, Relaxed);
        true
    }

    /// Returns the known rules for `offsets` of the file, which lie around the instruction at
    /// `within`.
    pub fn rules(&self, offsets: Range<u64>, within: u64) -> RuleTable {
        self.read_table();
        let (known, mut rules) = (self.unwinding.known(), Vec::new());
        let shift = self.address_of(within).wrapping_sub(within);
        let addresses =
            offsets.start.saturating_add_signed(shift as i64)..offsets.end.wrapping_add(shift);
        if let Some(frames) = &known.frames {
            frames.each_rule(addresses.clone(), |row, rule| {
                rules.push((row.start.wrapping_sub(shift)..row.end.wrapping_sub(shift), rule));
            });
        }
        let inferred = known.inferred.range(offsets.clone());
        rules.extend(inferred.map(|(offset, rule)| (*offset..offset + 1, *rule)));
        let rules = RuleTable::from_ranges(rules);
        if known.derived.is_empty() {
            return rules;
        }
        let mut derived = RuleTable::default();
        for (address, rule) in known.derived.rows(addresses) {
            derived.push(address.wrapping_sub(shift), rule);
        }
        derived.push(offsets.end, Rule::UNKNOWN);
        rules.or(&derived)
    }

    /// Returns the rule for one instruction. Where `.eh_frame` has none, as in hand-written
    /// assembly, the rule is worked out from the machine code.
    pub fn rule(&self, offset: u64, interrupted: bool) -> Rule {
        let rule = self.rules(offset..offset.saturating_add(1), offset).at(offset);
        let Some(file) = self.file.as_ref().filter(|_| rule == Rule::UNKNOWN) else { return rule };
        let mut known = self.unwinding.known();
        let is_decided =
            known.inferred.contains_key(&offset) || known.inferred.len() == MAX_INFERRED_RULES;
        if is_decided || known.frames.is_none() {
            return rule;
        }
        let start = offset.saturating_sub(INFERENCE_REACH);
        let read =
            file.read(&self.deadline, move |it| it.bytes(start, 2 * INFERENCE_REACH as usize));
        let Ok(Some(code)) = read else { return rule };
        // For a return address, the unwinder asks about the byte before it.
        let next = (offset - start) as usize + usize::from(!interrupted);
        // In a program that was linked against an old C library, `.eh_frame` does not mark `_start`
        // as the root of the stack.
        let is_start = self.address_of(offset).wrapping_sub(file.headers.entry)
            < START_ROUTINE_BYTES
            && code.get(next) == Some(&HALT);
        let rule = if is_start {
            Rule::of_kind(RuleKind::ROOT)
        } else {
            rules::native_rule(NATIVE, &code, next)
        };
        known.inferred.insert(offset, rule);
        rule
    }
}

/// Works out all rules from the machine code, if `frames` lacks most of the file's exported functions.
fn derive_if_bare(file: &ElfFile, frames: &FrameTable) -> Option<RuleTable> {
    if file.headers().section_bytes(".text")? > MAX_BARE_CODE_BYTES {
        return None;
    }
    let mut functions = Vec::new();
    file.each_symbol_in(".dynsym", ".dynstr", &mut |symbol| {
        functions.extend(symbol.is_function.then_some(symbol.address));
    });
    functions.sort_unstable();
    functions.dedup();
    if 2 * frames.function_count() >= functions.len() {
        return None;
    }
    // The rules are kept by address, so a forged one must leave room for the code.
    let (address, code) = file.section(".text").filter(|it| it.0 <= u32::MAX.into())?;
    Some(bare_library::rules(NATIVE, code, address, &functions))
}
