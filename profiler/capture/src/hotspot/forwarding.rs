//! Where ZGC keeps its tables of moved objects.

use jprof_common::{layout::ForwardingLayout, memory::Memory};

use super::vm_structs::VmStructs;
use crate::target::process::Remote;

/// Returns `None` for JDK 11, which keeps the tables inside its pages.
pub fn layout(
    memory: &Remote,
    structs: &VmStructs,
    is_generational: bool,
) -> Option<ForwardingLayout> {
    // While there were two kinds of ZGC, the older one's names began with X.
    let z = if is_generational || !structs.has("XCollectedHeap::_heap") { 'Z' } else { 'X' };
    let offset = |name: &str| structs.offset(&[&format!("{z}{name}")]).ok();
    let globals = structs.address(&[&format!("{z}GlobalsForVMStructs::_instance_p")]).ok()?;
    let global = |name: &str| -> Option<u64> {
        memory.field(memory.get(globals)?, offset(&format!("GlobalsForVMStructs::_{z}{name}"))?)
    };
    let collected_heap: u64 = memory.get(structs.address(&["Universe::_collectedHeap"]).ok()?)?;
    let heap = collected_heap.wrapping_add(offset("CollectedHeap::_heap")?.into());
    let map = offset("ForwardingTable::_map")? + offset("GranuleMapForForwarding::_map")?;
    let tables = if is_generational {
        generations(memory, structs, heap, map)?
    } else {
        [memory.field(heap, offset("Heap::_forwarding_table")? + map)?, 0]
    };
    Some(ForwardingLayout {
        bad_colours: global(if is_generational {
            "PointerLoadBadMask"
        } else {
            "AddressWeakBadMask"
        })?,
        offset_mask: memory.get(global("AddressOffsetMask")?)?,
        tables,
        page_start: offset("Forwarding::_virtual")? + offset("VirtualMemory::_start")?,
        page_shift: offset("Forwarding::_object_alignment_shift")?,
        page_length: offset("Forwarding::_entries")?
            + offset("AttachedArrayForForwarding::_length")?,
        page_bytes: structs.size(&[&format!("{z}Forwarding")]).ok()?,
    })
}

/// Returns the forwarding tables of the young and the old generation. No JDK exports where in
/// `ZHeap` the generations are, so this searches for them. Each has its number, then pointers to
/// two other parts of `ZHeap`, and then its table.
fn generations(memory: &Remote, structs: &VmStructs, heap: u64, map: u32) -> Option<[u64; 2]> {
    let part = |name| Some(heap.wrapping_add(structs.offset(&[name]).ok()?.into()));
    let parts = [part("ZHeap::_page_allocator")?, part("ZHeap::_page_table")?];
    let bytes = memory.bytes(heap, structs.size(&["ZHeap"]).ok()?.into())?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let table = |number: u8| {
        let at = words.windows(3).position(|it| it[0] as u8 == number && it[1..] == parts)?;
        words.get(at + 3 + map as usize / 8).copied()
    };
    Some([table(0)?, table(1)?])
}
