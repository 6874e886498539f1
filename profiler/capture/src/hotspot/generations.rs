//! Where the Java heap and its young generation are.

use jprof_common::{
    layout::{AddressRange, GenerationLayout},
    memory::Memory,
};

use super::{LayoutError, flags::Flags, vm_structs::VmStructs};
use crate::target::process::Remote;

/// The flag and the name of each collector under which objects cannot be followed.
const OTHER_COLLECTORS: [(&str, &str); 5] = [
    ("UseZGC", "ZGC"),
    ("UseShenandoahGC", "Shenandoah"),
    ("UseEpsilonGC", "Epsilon"),
    ("UseConcMarkSweepGC", "CMS"),
    ("UseParNewGC", "ParNew"),
];

fn heap(memory: &Remote, structs: &VmStructs) -> Result<u64, LayoutError> {
    structs.pointer(memory, &["Universe::_collectedHeap"], "heap")
}

fn word(memory: &Remote, base: u64, offset: u32) -> Result<u64, LayoutError> {
    memory.field(base, offset).ok_or(LayoutError::Implausible("heap"))
}

pub fn reserved(memory: &Remote, structs: &VmStructs) -> Result<AddressRange, LayoutError> {
    let region =
        heap(memory, structs)?.wrapping_add(structs.offset(&["CollectedHeap::_reserved"])?.into());
    let field = |name| word(memory, region, structs.offset(&[name])?);
    Ok(AddressRange {
        start: field("MemRegion::_start")?,
        length: field("MemRegion::_word_size")?.wrapping_mul(8),
    })
}

/// Finds the young generation. The error says why objects cannot be followed through collections,
/// and what to do.
pub fn layout(
    memory: &Remote,
    structs: &VmStructs,
    flags: &Flags,
) -> Result<GenerationLayout, String> {
    if let Some((_, name)) = OTHER_COLLECTORS.iter().find(|(flag, _)| flags.is_set(memory, flag)) {
        return Err(format!(
            "it uses {name}, and objects can be followed only under G1, Parallel and Serial; use --event alloc, or a heap dump"
        ));
    }
    read(memory, structs, flags)
        .map_err(|error| format!("{error}; report this, with the JDK's version"))
}

fn read(
    memory: &Remote,
    structs: &VmStructs,
    flags: &Flags,
) -> Result<GenerationLayout, LayoutError> {
    let whole = reserved(memory, structs)?;
    let age_shift = structs.constant(&["markWord::age_shift", "markOopDesc::age_shift"])? as u32;
    let layout = GenerationLayout { young: whole, age_shift, ..GenerationLayout::default() };
    if flags.is_set(memory, "UseG1GC") {
        return with_regions(memory, structs, layout);
    }
    let length =
        flags.size(memory, "MaxNewSize").ok_or(LayoutError::Missing("MaxNewSize".into()))?;
    let is_last = flags.is_set(memory, "UseParallelGC");
    let start = if is_last { whole.end().saturating_sub(length) } else { whole.start };
    Ok(GenerationLayout { young: AddressRange { start, length }, ..layout })
}

fn with_regions(
    memory: &Remote,
    structs: &VmStructs,
    layout: GenerationLayout,
) -> Result<GenerationLayout, LayoutError> {
    const MANAGER: &str = "G1CollectedHeap::_hrm";
    let mut manager = heap(memory, structs)?.wrapping_add(structs.offset(&[MANAGER])?.into());
    if structs.has_type(MANAGER, "HeapRegionManager*") {
        manager = word(memory, manager, 0)?;
    }
    let table =
        structs.offset(&["G1HeapRegionManager::_regions", "HeapRegionManager::_regions"])?;
    let field = |name| word(memory, manager, table + structs.offset(&[name])?);
    let tops = [
        "G1HeapRegion::_top",
        "HeapRegion::_top",
        "G1ContiguousSpace::_top",
        "G1OffsetTableContigSpace::_top",
    ];
    Ok(GenerationLayout {
        regions: field("G1HeapRegionTable::_biased_base")?,
        region_shift: field("G1HeapRegionTable::_shift_by")? as u32,
        region_top: structs.offset(&tops)?,
        ..layout
    })
}
