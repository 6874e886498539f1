//! A thread takes a new TLAB, or memory for an object that fits in none.

use aya_ebpf::bindings::BPF_ANY;
use jprof_common::{
    layout::JvmLayout, memory::Memory, method::symbol_hash, probe::Role, record::SampleHeader,
    tlab::Tlab,
};

use crate::{
    maps::{TLABS, setting},
    probe::{Call, Drawn},
    survivor,
    target::UserMemory,
    task,
};

#[inline(always)]
pub fn draw(layout: &JvmLayout, call: &Call<'_>, role: Role) -> Option<Drawn> {
    let [_, arguments @ ..] = call.arguments();
    let (taken, after) = match layout.allocation.has_object_argument {
        0 => (arguments[0], arguments[1]),
        _ => (arguments[1], arguments[2]),
    };
    let (object_bytes, weight) = if role == Role::NEW_TLAB {
        (after, replace_tlab(taken, after))
    } else {
        (taken, current_tlab().map_or(taken, |known| known.pass_over(taken)))
    };
    Drawn::by_chance(weight, object_bytes, setting!(heap_interval))
}

#[inline(always)]
pub fn describe(layout: &JvmLayout, call: &Call<'_>, header: &mut SampleHeader) {
    let [class, object, ..] = call.arguments();
    header.class_name = UserMemory.field(class, layout.method.class_name).unwrap_or(0);
    header.class_hash = symbol_hash(&UserMemory, &layout.method, header.class_name).unwrap_or(0);
    header.object = object;
    survivor::start_following(layout, header);
}

/// A thread's first TLAB stands in for the one before it, of which nothing is known.
#[inline(always)]
fn replace_tlab(bytes: u64, object_bytes: u64) -> u64 {
    match current_tlab() {
        Some(known) => known.replace(bytes, object_bytes),
        None => {
            let _ = TLABS.insert(task::current(), Tlab::new(bytes, object_bytes), BPF_ANY.into());
            bytes
        }
    }
}

#[inline(always)]
fn current_tlab() -> Option<&'static mut Tlab> {
    // SAFETY: the map is preallocated, so the memory stays valid, and the entry is this task's.
    unsafe { TLABS.get_ptr_mut(task::current())?.as_mut() }
}
