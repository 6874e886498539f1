//! A thread takes a new TLAB, or memory for an object that fits in none.
//!
//! The first object that does not fit in a TLAB is a fair sample of its bytes, and stands for them.
//! The one that brings a new TLAB would not be: HotSpot puts larger objects outside, and goes on.

use aya_ebpf::bindings::BPF_ANY;
use jprof_common::{
    layout::JvmLayout, memory::Memory, method::symbol_hash, probe::Role, record::SampleHeader,
};

use crate::{
    maps::{TLABS, setting},
    probe::{Call, Drawn},
    survivor,
    target::UserMemory,
    task,
};

/// An object of over this part of a TLAB can miss it at any point, and stands only for itself.
const FAIR_PART: u64 = 4;

#[inline(always)]
pub fn draw(layout: &JvmLayout, call: &Call<'_>, role: Role) -> Option<Drawn> {
    let [_, arguments @ ..] = call.arguments();
    let (taken, after) = match layout.allocation.has_object_argument {
        0 => (arguments[0], arguments[1]),
        _ => (arguments[1], arguments[2]),
    };
    let (object_bytes, weight) = if role == Role::NEW_TLAB {
        (after, replace_tlab(taken))
    } else {
        (taken, taken + claim_tlab(taken).unwrap_or(0))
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

/// Returns the bytes of the old TLAB that nothing has stood for, or for a first one, its own.
#[inline(always)]
fn replace_tlab(bytes: u64) -> u64 {
    match current_tlab() {
        Some(known) => core::mem::replace(known, bytes),
        None => {
            let _ = TLABS.insert(task::current(), bytes, BPF_ANY.into());
            bytes
        }
    }
}

#[inline(always)]
fn claim_tlab(object_bytes: u64) -> Option<u64> {
    current_tlab().filter(|bytes| object_bytes <= **bytes / FAIR_PART).map(core::mem::take)
}

#[inline(always)]
fn current_tlab() -> Option<&'static mut u64> {
    // SAFETY: the map is preallocated, so the memory stays valid, and the entry is this task's.
    unsafe { TLABS.get_ptr_mut(task::current())?.as_mut() }
}
