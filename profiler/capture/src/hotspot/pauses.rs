//! Where a JVM counts its pauses and collections: mostly in the performance counters that `jstat` reads.

use std::collections::HashMap;

use jprof_common::{
    layout::{COLLECTORS, CollectionLayout, PauseLayout},
    memory::{Memory, slot},
};

use super::vm_structs::VmStructs;
use crate::target::process::Remote;

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
/// Offsets in the prologue.
const USED_BYTES: usize = 8;
const FIRST_ENTRY: usize = 24;
/// Offsets in an entry, which begins with its length.
const NAME: usize = 4;
const DATA: usize = 16;
/// The largest size that `-XX:PerfDataMemorySize` allows.
const MAX_BYTES: usize = 2 << 20;
const MAX_OPERATIONS: u32 = 256;

/// What the numbers in a record of a pause mean.
#[derive(Default)]
pub struct PauseNames {
    pub collectors: [String; COLLECTORS],
    operations: Option<u64>,
}

impl PauseNames {
    /// Returns the name of a VM operation, as `-Xlog:safepoint` gives it.
    pub fn operation(&self, memory: &Remote, number: u32) -> Option<String> {
        let names = self.operations.filter(|_| number < MAX_OPERATIONS)?;
        memory.c_string_at(slot(names, number as i32))
    }
}

/// Returns `None` under `-XX:-UsePerfData`. `operation` is the address of the latest operation's
/// number, and `operations` is the address of the table of names. Only libjvm's symbols give those
/// two addresses.
pub fn layout(
    memory: &Remote,
    counters: &Counters,
    operation: Option<u64>,
    operations: Option<u64>,
) -> Option<(PauseLayout, PauseNames)> {
    let address = |name: &str| counters.get(name).copied();
    memory.get::<u64>(address("sun.os.hrt.frequency")?).filter(|it| *it == 1_000_000_000)?;
    let of_collector =
        |index, name| address(&format!("sun.gc.collector.{index}.{name}")).unwrap_or(0);
    let layout = PauseLayout {
        pauses: address("sun.rt.safepoints")?,
        between_pauses: address("sun.rt.applicationTime")?,
        stopping: address("sun.rt.safepointSyncTime")?,
        paused: address("sun.rt.safepointTime")?,
        operation: operation.unwrap_or(0),
        collections: std::array::from_fn(|index| of_collector(index, "invocations")),
        causes: ["sun.gc.cause", "sun.gc.lastCause"].map(|name| address(name).unwrap_or(0)),
    };
    let name = |index| memory.c_string(of_collector(index, "name")).unwrap_or_default();
    Some((layout, PauseNames { collectors: std::array::from_fn(name), operations }))
}

pub fn collection_layout(
    memory: &Remote,
    structs: &VmStructs,
    counters: &Counters,
) -> CollectionLayout {
    let heap = structs.pointer(memory, &["Universe::_collectedHeap"], "heap").ok();
    let field = |names: &[&str]| Some(heap?.wrapping_add(structs.offset(names).ok()?.into()));
    // In every collector, the counters with index 1 are those of full collections.
    let of_full = |name| counters.get(&format!("sun.gc.collector.1.{name}")).copied().unwrap_or(0);
    CollectionLayout {
        is_active: field(&["CollectedHeap::_is_stw_gc_active", "CollectedHeap::_is_gc_active"])
            .unwrap_or(0),
        count: field(&["CollectedHeap::_total_collections"]).unwrap_or(0),
        full_times: ["lastEntryTime", "lastExitTime"].map(of_full),
        ..CollectionLayout::default()
    }
}

/// The address of each counter's value, by the counter's name.
type Counters = HashMap<String, u64>;

pub fn counters(memory: &Remote, structs: &VmStructs) -> Option<Counters> {
    let start = structs.pointer(memory, &["PerfMemory::_prologue"], "counters").ok()?;
    let used = memory.field::<u32>(start, USED_BYTES as u32)? as usize;
    let bytes =
        memory.bytes(start, used.min(MAX_BYTES) as u64).filter(|it| it.starts_with(&MAGIC))?;
    let number = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let next = |entry: &usize| Some(entry + number(*entry).filter(|length| *length > DATA)?);
    let counter = |entry: usize| {
        let own = bytes.get(entry..next(&entry)?)?;
        let name = own.get(number(entry + NAME)?..)?.split(|byte| *byte == 0).next()?;
        let value = start.wrapping_add((entry + number(entry + DATA)?) as u64);
        Some((String::from_utf8_lossy(name).into_owned(), value))
    };
    Some(std::iter::successors(number(FIRST_ENTRY), next).filter_map(counter).collect())
}
