//! `jprof codecache`: what is in a JVM's code cache.

use std::{fmt::Write, ops::Range};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use jprof_capture::{
    hotspot::{AttachError, BlobEntry, CodeMap, Content, HeapMap, attach},
    target::process::Process,
};
use jprof_common::code_cache::BLOB_NATIVE_METHOD;
use jprof_model::text::{printable, table};

use super::{perf_map::write_perf_map, print, say};
use crate::cli::CodeCacheArguments;

const COLUMNS: [&str; 6] = ["ADDRESS", "SIZE", "KIND", "TIER", "ID", "NAME"];

pub fn run(arguments: &CodeCacheArguments) -> Result<()> {
    let pid = arguments.pid;
    let attached = attach(&Process::open(pid)?, || true)?;
    let unsupported = |error| AttachError::Unsupported(pid, error);
    let map = CodeMap::new(&attached).map_err(unsupported)?;
    if let Some(address) = arguments.address {
        let bounds = attached.jvm.layout.code_cache;
        let entry = map.entry_at(address).ok_or_else(|| {
            anyhow!(
                "process {pid} has no generated code at {address:#x}; give an address in a blob between {:#x} and {:#x}",
                bounds.start,
                bounds.end()
            )
        })?;
        return print(explain(&map, &entry, address));
    }
    let heaps = map.heaps().map_err(unsupported)?;
    let pieces = heaps.iter().flat_map(|heap| &heap.blobs).flat_map(pieces);
    if arguments.perf_map {
        let path = write_perf_map(pid, pieces.map(|piece| (piece.code, piece.name)))?;
        say(format_args!("Wrote {}", path.display()));
        return Ok(());
    }
    let rows: Vec<_> =
        [COLUMNS.map(String::from)].into_iter().chain(pieces.map(Piece::row)).collect();
    let interpreter = attached.jvm.layout.interpreter.start;
    print(format_args!("{}\n{}", heap_table(&heaps, interpreter), table(&rows)))
}

/// A range of code that has one name: a whole blob, or one of the stubs in a blob.
struct Piece {
    code: Range<u64>,
    kind: &'static str,
    /// The tier and the compile id.
    compilation: Option<(i64, u32)>,
    name: String,
}

impl Piece {
    fn row(self) -> [String; 6] {
        let (tier, id) = self
            .compilation
            .map_or(("-".into(), "-".into()), |(tier, id)| (tier.to_string(), id.to_string()));
        let Range { start, end } = self.code;
        [format!("{start:#018x}"), (end - start).to_string(), self.kind.into(), tier, id, self.name]
    }
}

fn whole(entry: &BlobEntry) -> Piece {
    let code = entry.code.clone();
    let nmethod = match &entry.content {
        Content::Nmethod(nmethod) => nmethod,
        Content::Other { name, .. } => {
            let kind = if name.contains("I2C") { "adapter" } else { "stub" };
            return Piece { code, kind, compilation: None, name: name.clone() };
        }
    };
    let mut name = match &nmethod.method {
        Some((method, signature)) => method.full_name() + signature,
        None => "[unloaded]".into(),
    };
    if !nmethod.is_entrant {
        name += " [not entrant]";
    }
    let kind = match entry.blob.kind {
        BLOB_NATIVE_METHOD => "native",
        _ if nmethod.is_osr => "osr",
        _ => "nmethod",
    };
    Piece { code, kind, compilation: Some((nmethod.tier, entry.blob.identity)), name }
}

/// Returns the stubs of a blob if it has any, and otherwise the whole blob, so that no two pieces overlap.
fn pieces(entry: &BlobEntry) -> Vec<Piece> {
    match &entry.content {
        Content::Other { stubs, .. } if !stubs.is_empty() => stubs
            .iter()
            .map(|it| Piece {
                code: it.code.clone(),
                kind: "stub",
                compilation: None,
                name: it.name.clone(),
            })
            .collect(),
        _ => vec![whole(entry)],
    }
}

fn heap_table(heaps: &[HeapMap], interpreter: u64) -> String {
    let columns = ["HEAP", "ADDRESS", "RESERVED", "COMMITTED", "USED", "FULL", "BLOBS"];
    let row = |(index, heap): (usize, &HeapMap)| {
        // HotSpot does not export the heaps' names, but has always put the non-profiled heap last.
        let name = match heaps.len() {
            1 => "all",
            _ if heap.reserved.contains(&interpreter) => "non-nmethods",
            count if index + 1 == count => "non-profiled nmethods",
            _ => "profiled nmethods",
        };
        let reserved = heap.reserved.end - heap.reserved.start;
        let [reserved_text, committed, used] =
            [reserved, heap.committed, heap.used].map(|it| ByteSize(it).to_string());
        let full = format!("{:.1}%", 100.0 * heap.used as f64 / reserved as f64);
        let address = format!("{:#018x}", heap.reserved.start);
        [name.into(), address, reserved_text, committed, used, full, heap.blobs.len().to_string()]
    };
    table(&Vec::from_iter(
        [columns.map(String::from)].into_iter().chain(heaps.iter().enumerate().map(row)),
    ))
}

fn explain(map: &CodeMap<'_>, entry: &BlobEntry, address: u64) -> String {
    let piece = pieces(entry).into_iter().find(|piece| piece.code.contains(&address));
    let piece = piece.unwrap_or_else(|| whole(entry));
    let chain = piece.code.contains(&address).then(|| map.inline_chain(&entry.blob, address));
    let mut text = table(&[COLUMNS.map(String::from), piece.row()]);
    for (depth, (method, index)) in chain.flatten().into_iter().flatten().enumerate() {
        let file = method.source_file.as_deref().unwrap_or("Unknown Source");
        let line = Some(method.line_at(index)).filter(|line| *line != 0);
        let place = line.map_or(file.into(), |line| format!("{file}:{line}"));
        let frame = format!("{}({place})", method.full_name());
        let lead = if depth == 0 { "\nin" } else { "inlined into" };
        let _ = writeln!(text, "{lead} {}, bytecode {index}", printable(&frame));
    }
    text
}
