//! Some of what jprof assumes about HotSpot's layouts is in none of the tables that the JVM
//! exports. This module checks those assumptions against values that are known, so that a layout
//! which jprof does not understand gives a message instead of wrong names.

use jprof_common::{context::is_compacting, heap, memory::Memory};

use super::{Jvm, LayoutError, objects::Objects, vm_structs::VmStructs};

/// Checks the layout of `PcDesc`, which says which method an instruction belongs to.
pub fn check_debug_information(structs: &VmStructs) -> Result<(), LayoutError> {
    let shape = [
        structs.size(&["PcDesc"])?,
        structs.offset(&["PcDesc::_pc_offset"])?,
        structs.offset(&["PcDesc::_scope_decode_offset"])?,
    ];
    if shape == [16, 0, 4] { Ok(()) } else { Err(LayoutError::Implausible("PcDesc layout")) }
}

/// Whether the objects of `threads` show that headers are not as the JVM's flags suggest.
pub fn are_objects_misread(jvm: &Jvm, threads: &[u64]) -> bool {
    /// Only this many threads are checked, since one that is read correctly settles the question.
    const THREADS: usize = 8;
    let Jvm { memory, layout, .. } = jvm;
    let objects = Objects::uncached(jvm);
    let is_right = |thread: u64| {
        let name = heap::reference(memory, &layout.heap, thread, layout.heap.thread_name)?;
        let text = heap::reference(memory, &layout.heap, name, layout.heap.string_value)?;
        let helper: u32 = objects.member(objects.class_of(text)?, "Klass::_layout_helper")?;
        let header_bytes = helper >> 16 & 0xff;
        Some(
            objects.is_kind_of(thread, "java/lang/Thread")
                && header_bytes == layout.heap.array_data,
        )
    };
    // Under a collector that updates references lazily, a failed read proves nothing.
    if jvm.remaps_lazily {
        return false;
    }
    // A collector that moves objects overwrites their headers.
    let collections = || {
        let is_active = memory.get::<u8>(layout.collection.is_active).is_some_and(|it| it != 0);
        (!is_active && !is_compacting(memory, layout))
            .then(|| memory.get::<u32>(layout.collection.count))
    };
    let before = collections();
    let found = threads.iter().filter_map(|it| heap::thread_object(memory, &layout.heap, *it));
    let verdicts = Vec::from_iter(found.take(THREADS).map(|it| is_right(it) == Some(true)));
    // The very first thread has no name for a while.
    verdicts.len() > 1 && !verdicts.contains(&true) && before.is_some() && before == collections()
}
