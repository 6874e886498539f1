//! A file of native code, shared by all the JVMs that map it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
};

use jprof_common::{
    arch::NATIVE,
    rule::{Rule, RuleKind},
};

use super::{
    ElfFile, SymbolSource,
    eh_frame::{FrameTable, SharedTables},
};
use crate::{
    process::{Image, Region, Remote, Root},
    rules::{self, RuleTable},
};

/// How much code on each side of an instruction is read to work out its rule.
const INFERENCE_REACH: u64 = 16 << 10;
/// How far into `_start` its one call ends.
const START_ROUTINE_BYTES: u64 = 64;
/// The instruction after that call, on x86-64. No `_start` for aarch64 is so old.
const HALT: u8 = 0xf4;
const MAX_INFERRED_RULES: usize = 16_384;

pub struct Library {
    pub id: u32,
    pub path: PathBuf,
    /// `None` if it cannot be opened or is not ELF. Its frames then have offsets and no names.
    file: Option<ElfFile>,
    root: Option<Arc<Root>>,
    frames: OnceLock<Option<Arc<FrameTable>>>,
    tables: SharedTables,
    /// Rules for single offsets that `.eh_frame` leaves out, and the failures to find one.
    inferred: Mutex<BTreeMap<u64, Rule>>,
}

impl Library {
    pub fn build_id(&self) -> &[u8] {
        self.file.as_ref().map_or(&[], |file| &file.build_id)
    }

    /// The address that tools such as `addr2line` take for an offset in the file.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.file.as_ref().and_then(|file| file.address_of(offset)).unwrap_or(offset)
    }

    /// The function around each of `addresses`, which are in order.
    pub fn names(&self, addresses: &[u64]) -> Vec<Option<String>> {
        match &self.file {
            Some(file) => {
                SymbolSource { file, path: &self.path, root: self.root.as_deref() }.names(addresses)
            }
            None => vec![None; addresses.len()],
        }
    }

    /// The first call reads and indexes the whole of `.eh_frame`.
    pub(super) fn frames(&self) -> Option<&FrameTable> {
        let read = || {
            let (address, bytes) = self.file.as_ref()?.section(".eh_frame")?;
            Some(self.tables.get(address, bytes))
        };
        self.frames.get_or_init(read).as_deref()
    }

    /// The known rules for `offsets` of the file, which lie around the instruction at `within`.
    pub fn rules(&self, offsets: Range<u64>, within: u64) -> RuleTable {
        let mut known = Vec::new();
        if let Some(frames) = self.frames() {
            let shift = self.address_of(within).wrapping_sub(within);
            let addresses =
                offsets.start.saturating_add_signed(shift as i64)..offsets.end.wrapping_add(shift);
            frames.each_rule(addresses, |row, rule| {
                known.push((row.start.wrapping_sub(shift)..row.end.wrapping_sub(shift), rule));
            });
        }
        let inferred = self.inferred.lock().unwrap_or_else(PoisonError::into_inner);
        known.extend(inferred.range(offsets).map(|(offset, rule)| (*offset..offset + 1, *rule)));
        RuleTable::from_ranges(known)
    }

    /// Where `.eh_frame` is silent, as in hand-written assembly, the code itself tells.
    pub fn rule(&self, offset: u64, interrupted: bool) -> Rule {
        let rule = self.rules(offset..offset.saturating_add(1), offset).at(offset);
        let Some(file) = self.file.as_ref().filter(|_| rule == Rule::UNKNOWN) else { return rule };
        let mut inferred = self.inferred.lock().unwrap_or_else(PoisonError::into_inner);
        if inferred.contains_key(&offset) || inferred.len() == MAX_INFERRED_RULES {
            return rule;
        }
        let start = offset.saturating_sub(INFERENCE_REACH);
        let code = file.bytes(start, 2 * INFERENCE_REACH as usize);
        // For a return address, the unwinder asks about the byte before it.
        let next = (offset - start) as usize + usize::from(!interrupted);
        // Programs linked against an old C library do not say that they begin there.
        let is_start = self.address_of(offset).wrapping_sub(file.entry) < START_ROUTINE_BYTES
            && code.get(next) == Some(&HALT);
        let rule = if is_start {
            Rule::of_kind(RuleKind::ROOT)
        } else {
            rules::native_rule(NATIVE, &code, next)
        };
        inferred.insert(offset, rule);
        rule
    }
}

/// A file is known by where it is stored. A build id would let one JVM speak for another's files.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    File { device: u64, inode: u64, size: u64, modified: (i64, i64) },
    Image(Vec<u8>),
}

/// The libraries that some JVM still maps. Also hands out ids, which JVMs and libraries share.
#[derive(Default)]
pub struct Libraries {
    last_id: u32,
    open: HashMap<Key, Weak<Library>>,
    tables: SharedTables,
}

impl Libraries {
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn get(
        &mut self,
        process: &dyn Image,
        memory: &Remote,
        root: Option<&Arc<Root>>,
        region: &Region,
    ) -> Arc<Library> {
        let file = if region.is_vdso() { None } else { process.open_mapped(region).ok() };
        let key = match file.as_ref().and_then(|file| file.metadata().ok()) {
            Some(it) => Some(Key::File {
                device: it.dev(),
                inode: it.ino(),
                size: it.size(),
                modified: (it.mtime(), it.mtime_nsec()),
            }),
            None if region.is_vdso() => {
                memory.bytes(region.start, region.end - region.start).map(Key::Image)
            }
            None => None,
        };
        if let Some(shared) = key.as_ref().and_then(|key| self.open.get(key)?.upgrade()) {
            return shared;
        }
        let library = Arc::new(Library {
            id: self.next_id(),
            path: region.path().to_owned(),
            file: match &key {
                Some(Key::Image(bytes)) => ElfFile::from_bytes(bytes),
                _ => file.and_then(ElfFile::new),
            },
            // All JVMs share the vDSO, which must not keep the first one's container mounted.
            root: root.filter(|_| !region.is_vdso()).cloned(),
            frames: OnceLock::new(),
            tables: self.tables.clone(),
            inferred: Mutex::default(),
        });
        self.open.retain(|_, library| library.strong_count() > 0);
        self.open.extend(key.map(|key| (key, Arc::downgrade(&library))));
        library
    }
}
