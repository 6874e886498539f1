//! The rules for one JVM's generated code: what is known at which entry points, for each kind.

use std::{collections::HashSet, num::NonZeroUsize, ops::Range, sync::Arc};

use jprof_common::{
    arch::{self, Arch, FP, NATIVE, SP},
    code_cache::{BLOB_JAVA_METHOD, BLOB_STUB, Blob, blob_containing},
    rule::{CodeId, Place, Rule, RuleKind},
};
use lru::LruCache;

use super::{
    RuleTable,
    flow::{Analysis, Shape},
    machine::{frame_setup, unpatch_entry},
};
use crate::{
    hotspot::{BlobHeader, Codelet, Jvm, is_stub_collection},
    target::{
        budget::cache::{Cache, bounded},
        process::Remote,
    },
};

/// How many rule tables are cached. The kernel holds the rules that are in use, so the cache only
/// spares a second analysis.
const CACHED_TABLES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// How much of a blob of many stubs is read on each side of an instruction.
const STUB_REACH: u64 = 48 << 10;
const MAX_FAILED_OFFSETS: usize = 4096;

/// Blobs that only ever hold jumps, and are rewritten all the time.
const FRAMELESS_BLOBS: [&str; 2] = ["vtable chunks", "InlineCacheBuffer"];
const ADAPTER_BLOB: &str = "I2C/C2I adapters";

const INTERPRETED_FRAME: Rule = Rule {
    kind: RuleKind::ENTERING,
    sp: Place::stored(FP, arch::SENDER_SP_SLOT * 8),
    pc: Place::stored(FP, arch::RETURN_ADDRESS_SLOT * 8),
    fp: Place::stored(FP, arch::SAVED_FP_SLOT * 8),
    method: Place::stored(FP, arch::METHOD_SLOT * 8),
};

pub struct GeneratedRules {
    tables: LruCache<CodeId, Arc<RuleTable>>,
    /// Instructions that an analysis has already failed on.
    failed: HashSet<(CodeId, u64)>,
}

impl Default for GeneratedRules {
    fn default() -> Self {
        Self { tables: bounded(CACHED_TABLES), failed: HashSet::new() }
    }
}

impl Cache for GeneratedRules {
    fn bytes(&self) -> usize {
        self.tables.iter().map(|(_, table)| table.bytes()).sum()
    }

    fn empty(&mut self) {
        *self = Self::default();
    }
}

impl GeneratedRules {
    /// Returns the rules of `code`, with one for the instruction at `offset` if any can be found.
    pub fn table(
        &mut self,
        jvm: &Jvm,
        cached: &Remote,
        code: CodeId,
        offset: u64,
    ) -> Arc<RuleTable> {
        let known = self.tables.get(&code).cloned().unwrap_or_default();
        if known.at(offset) != Rule::UNKNOWN || self.failed.contains(&(code, offset)) {
            return known;
        }
        let table = analyse(jvm, cached, code, offset)
            .map_or(known.clone(), |found| Arc::new(known.or(&found)));
        if table.at(offset) == Rule::UNKNOWN {
            if self.failed.len() == MAX_FAILED_OFFSETS {
                self.failed.clear();
            }
            self.failed.insert((code, offset));
        }
        self.tables.put(code, table.clone());
        table
    }
}

fn analyse(jvm: &Jvm, cached: &Remote, code: CodeId, offset: u64) -> Option<RuleTable> {
    let Jvm { memory, layout, .. } = jvm;
    if code.address == layout.interpreter.start {
        let bytes = memory.bytes(code.address, layout.interpreter.length)?;
        return Some(table_of(
            &interpreter(NATIVE, jvm.version, bytes, code.address, &jvm.codelets),
            0,
        ));
    }
    let find_blob = |memory: &Remote| {
        blob_containing(memory, layout, code.address).filter(|it| it.identity == code.identity)
    };
    let blob = find_blob(cached)?;
    let header = jvm.blobs.header(cached, &blob)?;
    let span = header.code().filter(|span| span.start >= blob.address)?;
    let table = if blob.kind == BLOB_STUB {
        stub(jvm, &blob, &header.name(memory)?, span, blob.address.wrapping_add(offset))?
    } else {
        nmethod(memory.bytes(span.start, span.end - span.start)?, span.start, &blob, &header)?
    };
    // The blob may have been freed while it was read.
    find_blob(memory).map(|_| table)
}

fn table_of(analysis: &Analysis, base: u64) -> RuleTable {
    let mut table = RuleTable::default();
    analysis.add_to(&mut table, base);
    table
}

/// Analyses the interpreter, which has a complete frame everywhere but on the way into and out of a
/// method.
pub(super) fn interpreter(
    arch: &'static Arch,
    version: u32,
    code: Vec<u8>,
    start: u64,
    codelets: &[Codelet],
) -> Analysis {
    let shape =
        Shape { usual: Some((INTERPRETED_FRAME, RuleKind::INTERPRETED)), ..Shape::default() };
    let mut analysis = Analysis::new(arch, code, shape);
    let offset = |address: u64| address.wrapping_sub(start) as usize;
    let arrival = Rule {
        kind: RuleKind::ENTERING,
        sp: Place::value(arch.sender_sp[usize::from(version >= 20)], 0),
        pc: arch.link_register.map_or(Place::stored(SP, 0), |link| Place::value(link, 0)),
        fp: Place::SAME_FP,
        method: Place::value(arch.method, 0),
    };
    let entries = codelets.iter().filter(|codelet| codelet.is_method_entry);
    analysis.explore(entries.map(|entry| (offset(entry.code.start), arrival)));
    for codelet in codelets {
        analysis.cover_all(
            offset(codelet.code.start)..offset(codelet.code.end),
            [],
            INTERPRETED_FRAME,
        );
    }
    analysis
}

fn nmethod(code: Vec<u8>, start: u64, blob: &Blob, header: &BlobHeader<'_>) -> Option<RuleTable> {
    let offset = |address: u64| address.wrapping_sub(start) as usize;
    let is_java = blob.kind == BLOB_JAVA_METHOD;
    let points = MethodPoints {
        entries: header.entries().map(offset).collect(),
        full_frame: header.full_frame_points().map(offset).collect(),
        trampolines: if is_java { offset(header.trampolines()?) } else { code.len() },
    };
    Some(compiled(
        NATIVE,
        code,
        blob.frame_bytes.try_into().ok()?,
        is_java,
        &points,
        start - blob.address,
    ))
}

/// Offsets in the code of an nmethod.
pub(super) struct MethodPoints {
    pub entries: Vec<usize>,
    pub full_frame: Vec<usize>,
    pub trampolines: usize,
}

pub(super) fn compiled(
    arch: &'static Arch,
    mut code: Vec<u8>,
    frame_bytes: i32,
    is_java: bool,
    points: &MethodPoints,
    base: u64,
) -> RuleTable {
    for entry in points.entries.iter().filter(|_| frame_bytes != 0) {
        unpatch_entry(arch, code.get_mut(*entry..).unwrap_or_default(), frame_bytes);
    }
    let length = code.len();
    let full = Rule::frame(Place::value(SP, frame_bytes));
    let shape = Shape {
        is_fp_free: is_java,
        usual: is_java.then_some((full, RuleKind::COMPILED)),
        ..Shape::default()
    };
    let mut analysis = Analysis::new(arch, code, shape);
    let body = match frame_bytes {
        // Only a method-handle intrinsic has no frame.
        0 => arch.frameless,
        _ if is_java => full,
        _ => Rule::FRAME_POINTER,
    };
    let framed = || points.full_frame.iter().map(|offset| (*offset, body));
    let entries = points.entries.iter().map(|offset| (*offset, arch.frameless));
    analysis.cover_all(0..points.trampolines, framed().chain(entries), body);
    analysis.explore(framed());

    // The code ends with trampolines, which are the jumps that static calls to the interpreter go
    // through.
    let mut trampolines = RuleTable::default();
    let rule = Rule { kind: RuleKind::TRAMPOLINE, ..arch.frameless };
    trampolines.push(base + points.trampolines.min(length) as u64, rule);
    trampolines.push(base + length as u64, Rule::UNKNOWN);
    table_of(&analysis, base).or(&trampolines)
}

fn stub(jvm: &Jvm, blob: &Blob, name: &str, span: Range<u64>, pc: u64) -> Option<RuleTable> {
    if FRAMELESS_BLOBS.contains(&name) {
        return Some(RuleTable::from_ranges(vec![(0..blob.size.into(), NATIVE.frameless)]));
    }
    let start = pc.saturating_sub(STUB_REACH).max(span.start);
    let end = pc.saturating_add(STUB_REACH).min(span.end);
    let code = jvm.memory.bytes(start, end.checked_sub(start)?)?;
    let thread = &jvm.layout.thread;
    let anchored_frame = (blob.frame_bytes as i32, (thread.anchor + thread.anchor_sp) as i32);
    let shape =
        Shape { anchored_frame: Some(anchored_frame).filter(|it| it.0 > 0), ..Shape::default() };
    let mut analysis = Analysis::new(NATIVE, code, shape);
    if name == ADAPTER_BLOB {
        analysis.cover_all(0..usize::MAX, [], NATIVE.frameless);
    } else {
        let entry = if is_stub_collection(name) {
            jvm.stubs.find(&jvm.memory, pc).map(|it| it.code.start)
        } else {
            Some(span.start)
        };
        let entry = entry.and_then(|entry| entry.checked_sub(start)).map(|entry| entry as usize);
        cover(&mut analysis, entry, pc.checked_sub(start)? as usize);
    }
    Some(table_of(&analysis, start - blob.address))
}

/// Finds a rule for the instruction at `offset` in a stub. Stubs lie among data, so only code that
/// is reached from a known instruction is ever decoded.
pub(super) fn cover(analysis: &mut Analysis, entry: Option<usize>, offset: usize) {
    let setup = frame_setup(analysis.arch);
    let before = analysis.code().get(..offset + setup.len()).unwrap_or_default();
    let entry = entry.or_else(|| before.array_windows().rposition(|bytes| *bytes == setup));
    if let Some(entry) = entry {
        analysis.infer_from(entry, true);
    }
    if analysis.rule_at(offset) == Rule::UNKNOWN {
        analysis.infer_from(offset, false);
    }
}
