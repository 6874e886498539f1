//! Keeps the table of a JVM's sampled objects up to date, within each of its collections.

use jprof_common::{
    layout::JvmLayout,
    probe::{Fate, Role},
    record::SampleHeader,
    survivor::{Followed, FollowedObjects, NO_SLOT, SLOTS},
    wrap,
};

use crate::{
    maps::{FOLLOWED, add_atomically, layout_of, wake_if_filling},
    probe::{Call, tell},
    target::UserMemory,
    task,
};

/// Few enough for Linux 5.10's verifier, and enough for the tail calls that it allows.
const SLOTS_AT_ONCE: usize = 1024;
/// With fewer, an object that found one would stand for too many that did not.
const FEWEST_FREE_SLOTS: u64 = SLOTS as u64 / 16;

#[inline(always)]
fn table_of(layout: &JvmLayout) -> Option<&'static mut FollowedObjects> {
    // SAFETY: the map is preallocated. No thread allocates during a collection, and two that draw
    // one slot at once can only cost each other a sample.
    unsafe { FOLLOWED.get_ptr_mut(layout.generations.table.checked_sub(1)?)?.as_mut() }
}

/// Draws one slot, so that the chance of finding it free is known.
#[inline(always)]
pub fn start_following(layout: &JvmLayout, header: &mut SampleHeader) -> Option<()> {
    header.slot = NO_SLOT;
    let table = table_of(layout)?;
    let object = Followed::new(&layout.generations, header.object, header.object_bytes.into())?;
    let free_slots =
        (SLOTS as u64).checked_sub(table.taken).filter(|it| *it >= FEWEST_FREE_SLOTS)?;
    let index = wrap::<SLOTS>(task::random() as usize);
    (header.slot, header.free_slots) = (0, free_slots as u32);
    if table.slots[index].0 == 0 {
        (table.slots[index], header.slot) = (object, index as u32 + 1);
        add_atomically(&mut table.taken, 1);
    }
    Some(())
}

/// Returns whether it must run again, for further slots.
#[inline(always)]
pub fn note_collection(call: &Call<'_>) -> Option<bool> {
    let layout = layout_of(task::process_id()?)?;
    let (table, role) = (table_of(layout)?, layout.probes.role_at(call.pc()));
    if role == Role::EVACUATION_FAILURE {
        table.has_failed = 1;
        return None;
    }
    for offset in 0..SLOTS_AT_ONCE {
        let index = wrap::<SLOTS>(table.next as usize + offset);
        let object = &mut table.slots[index];
        if object.0 == 0 {
            continue;
        }
        // A full collection leaves no trace of where objects have gone.
        let fate = match role {
            Role::YOUNG_COLLECTION_END => {
                object.follow(&UserMemory, &layout.generations, table.has_failed != 0)
            }
            _ => Fate::LOST_TRACK,
        };
        if fate != Fate::SURVIVED {
            object.0 = 0;
        }
        table.next_taken += u32::from(fate == Fate::SURVIVED);
        tell(layout.id, fate, index as u64 + 1, [0; 2]);
    }
    table.next = wrap::<SLOTS>(table.next as usize + SLOTS_AT_ONCE) as u32;
    if table.next == 0 {
        wake_if_filling();
        (table.taken, table.has_failed) = (core::mem::take(&mut table.next_taken).into(), 0);
    }
    Some(table.next != 0)
}
