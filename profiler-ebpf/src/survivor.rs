//! Follows a JVM's sampled objects through its collections. The table of objects is updated during
//! each collection's pause.

use jprof_common::{
    layout::JvmLayout,
    probe::{MemoryStatus, Role},
    record::SampleHeader,
    survivor::{Followed, FollowedObjects, NO_SLOT, SLOTS},
    wrap,
};

use crate::{
    maps::{FOLLOWED, add_atomically, layout_of, wake_if_filling},
    probe::{Call, send_status},
    target::UserMemory,
    task,
};

/// The table is processed in parts of this size, each by one call of a global function. The
/// verifier then checks the loop over only one part.
const SLOTS_PER_PART: usize = 64;
/// No new object is followed while fewer slots than this are free. An object that found a free slot
/// would otherwise stand for too many that did not.
const MIN_FREE_SLOTS: u64 = SLOTS as u64 / 16;

#[inline(always)]
fn table_of(layout: &JvmLayout) -> Option<&'static mut FollowedObjects> {
    // SAFETY: the map is preallocated. No thread allocates during a collection, and two threads
    // that pick the same slot at once can only cost each other a sample.
    unsafe { FOLLOWED.get_ptr_mut(layout.generations.table.checked_sub(1)?)?.as_mut() }
}

/// Starts following the sample's object if one slot, picked at random, is free. No second slot is
/// tried, so that userspace knows the probability of success and can correct the weight.
#[inline(always)]
pub fn start_following(layout: &JvmLayout, header: &mut SampleHeader) -> Option<()> {
    header.slot = NO_SLOT;
    let table = table_of(layout)?;
    let object = Followed::new(&layout.generations, header.object, header.object_bytes.into())?;
    let free_slots =
        (SLOTS as u64).checked_sub(table.used_slots).filter(|it| *it >= MIN_FREE_SLOTS)?;
    let index = wrap::<SLOTS>(task::random() as usize);
    (header.slot, header.free_slots) = (0, free_slots as u32);
    if table.slots[index].0 == 0 {
        (table.slots[index], header.slot) = (object, index as u32 + 1);
        add_atomically(&mut table.used_slots, 1);
    }
    Some(())
}

/// Handles the probes at a young collection's end, a full collection's start and a failed
/// evacuation.
#[inline(always)]
pub fn note_collection(call: &Call<'_>) -> Option<()> {
    let process_id = task::process_id()?;
    let layout = layout_of(process_id)?;
    let (table, role) = (table_of(layout)?, layout.probes.role_at(call.pc()));
    if role == Role::EVACUATION_FAILURE {
        table.has_failed = 1;
        return None;
    }
    let is_young = u32::from(role == Role::YOUNG_COLLECTION_END);
    let mut survivors = 0;
    for part in 0..(SLOTS / SLOTS_PER_PART) as u32 {
        survivors += follow_part(process_id, part, is_young);
    }
    wake_if_filling();
    (table.used_slots, table.has_failed) = (survivors.into(), 0);
    Some(())
}

/// Follows the objects in one part of the table, and returns how many are still followed. This is a
/// global function, as those of the [driver](crate::driver) are.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follow_part(process_id: u32, part: u32, is_young: u32) -> u32 {
    let Some(layout) = layout_of(process_id) else { return 0 };
    let Some(table) = table_of(layout) else { return 0 };
    // The count is kept in the map, because the verifier would explore the loop again for each
    // value of a local variable.
    table.survivors_in_part = 0;
    for offset in 0..SLOTS_PER_PART {
        let index = wrap::<SLOTS>(part as usize * SLOTS_PER_PART + offset);
        let object = &mut table.slots[index];
        if object.0 == 0 {
            continue;
        }
        // A full collection leaves no trace of where objects have gone.
        let status = match is_young {
            0 => MemoryStatus::LOST_TRACK,
            _ => object.follow(&UserMemory, &layout.generations, table.has_failed != 0),
        };
        if status != MemoryStatus::SURVIVED {
            object.0 = 0;
        }
        add_atomically(&mut table.survivors_in_part, (status == MemoryStatus::SURVIVED).into());
        send_status(layout.id, status, index as u64 + 1, [0; 2]);
    }
    table.survivors_in_part as u32
}
