//! A thread takes a new TLAB, or memory for an object that fits in none.
//!
//! The first object that does not fit in a TLAB is a fair sample of its bytes, and stands for them.
//! The one that brings a new TLAB would not be: HotSpot puts larger objects outside, and goes on.

use aya_ebpf::{bindings::BPF_ANY, programs::ProbeContext};
use jprof_common::{
    arch::{NATIVE, PC},
    memory::Memory,
    method::symbol_hash,
    record::EVENT_ALLOCATION,
};

use crate::{
    maps::{TLABS, layout_of},
    sample::Sample,
    target::UserMemory,
    task,
};

/// Less memory than this is walked with a chance in proportion, and then weighs this much.
const MIN_WEIGHT: u64 = 512 << 10;
/// An object of over this part of a TLAB can miss it at any point, and stands only for itself.
const FAIR_PART: u64 = 4;
/// Where in the saved registers the pc and the arguments are.
const WORDS: [usize; 5] = {
    let [a, b, c, d] = NATIVE.arguments;
    [
        NATIVE.saved_word(PC),
        NATIVE.saved_word(a),
        NATIVE.saved_word(b),
        NATIVE.saved_word(c),
        NATIVE.saved_word(d),
    ]
};

#[inline(always)]
pub fn begin(context: &ProbeContext) -> Option<Sample> {
    let process_id = task::process_id()?;
    let layout = layout_of(process_id)?;
    // SAFETY: the kernel passes valid registers. The verifier wants each read at a fixed place.
    let read = |word: usize| unsafe { context.regs.cast::<u64>().add(word).read_volatile() };
    let [pc, class, arguments @ ..] =
        [read(WORDS[0]), read(WORDS[1]), read(WORDS[2]), read(WORDS[3]), read(WORDS[4])];
    let (taken, after) = match layout.allocation.has_object_argument {
        0 => (arguments[0], arguments[1]),
        _ => (arguments[1], arguments[2]),
    };
    let (object_bytes, weight) = if pc == layout.allocation.new_tlab {
        (after, replace_tlab(taken))
    } else {
        (taken, taken + claim_tlab(taken).unwrap_or(0))
    };
    if u64::from(task::random()) % MIN_WEIGHT >= weight {
        return None;
    }

    let mut sample = Sample::begin(EVENT_ALLOCATION, process_id, task::now())?;
    let header = sample.header();
    header.weight = weight.max(MIN_WEIGHT);
    header.object_bytes = object_bytes.min(u32::MAX.into()) as u32;
    header.class_name = UserMemory.field(class, layout.method.class_name).unwrap_or(0);
    header.class_hash = symbol_hash(&UserMemory, &layout.method, header.class_name).unwrap_or(0);
    Some(sample)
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
