//! Reads objects in the Java heap.

use crate::{
    forwarding::{self, AnyView},
    layout::{HeapLayout, JvmLayout},
    memory::Memory,
    opaque,
    record::MAX_THREAD_NAME_BYTES,
};

/// A reference is the object's address.
pub const REFERENCES_PLAIN: u32 = 0;
/// References in the heap are 32 bits, shifted and added to a base.
pub const REFERENCES_NARROW: u32 = 1;
/// Generational ZGC keeps a colour below the address.
pub const REFERENCES_COLOURED: u32 = 2;
/// Generational ZGC on aarch64 also keeps a colour below the address, but always in 16 bits.
pub const REFERENCES_SHIFTED: u32 = 3;

/// When the collector has moved an object, the old copy's mark word holds the new address with
/// these bits set.
pub const MOVED: u64 = 3;

/// The length and encoding of a Java string's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text {
    pub bytes: usize,
    pub is_utf16: bool,
}

/// Returns a number that changes with each collection. An address identifies an object only within
/// one epoch.
#[inline(always)]
pub fn epoch(memory: &impl Memory, layout: &JvmLayout) -> u16 {
    let count = memory.get::<u16>(layout.collection.epoch_count).unwrap_or(0);
    count << 1 | u16::from(memory.get::<u8>(layout.collection.is_active).unwrap_or(0) & 1)
}

/// Returns the size of an object whose class has this `Klass::_layout_helper`. `length` is used
/// only for an array.
#[inline(always)]
pub fn object_bytes(layout_helper: i32, length: u32, alignment: u32) -> u64 {
    // An array's helper is negative, and holds the size of the array's header and the logarithm of
    // an element's size.
    let bytes = match layout_helper {
        0.. => u64::from(layout_helper as u32 & !7),
        _ => u64::from((layout_helper >> 16) as u8) + (u64::from(length) << (layout_helper & 7)),
    };
    let mask = u64::from(alignment.wrapping_sub(1));
    (bytes + mask) & !mask
}

/// Follows the full-width reference at `address`. The VM's own structures hold references in this
/// form.
#[inline(always)]
pub fn wide_reference(memory: &impl Memory, heap: &HeapLayout, address: u64) -> Option<u64> {
    Some(object_of_wide(memory, heap, AnyView(memory, &heap.forwarding).get(address)?))
}

#[inline(always)]
fn object_of_wide(memory: &impl Memory, heap: &HeapLayout, reference: u64) -> u64 {
    let object = without_colour(heap, reference);
    forwarding::new_address(memory, &heap.forwarding, reference, object).unwrap_or(object)
}

#[inline(always)]
fn object_of_narrow(heap: &HeapLayout, reference: u64) -> u64 {
    heap.narrow_base.wrapping_add(reference << (heap.narrow_shift & 7))
}

/// Returns the address of the object that the value of a reference field refers to, or zero for
/// null.
#[inline(always)]
pub fn object_of(memory: &impl Memory, heap: &HeapLayout, reference: u64) -> u64 {
    match heap.references {
        _ if reference == 0 => 0,
        REFERENCES_NARROW => object_of_narrow(heap, reference),
        _ => object_of_wide(memory, heap, reference),
    }
}

#[inline(always)]
fn without_colour(heap: &HeapLayout, reference: u64) -> u64 {
    if heap.references != REFERENCES_COLOURED {
        return if heap.references == REFERENCES_SHIFTED { reference >> 16 } else { reference };
    }
    // One of bits 12 to 15 is set, and the address begins just above it.
    let remapped = reference >> 12 & 15;
    let lowest = remapped & remapped.wrapping_neg();
    reference >> (13 + (lowest >> 1) - (lowest >> 3))
}

/// Follows the reference field at `offset` in `object`.
#[inline(always)]
pub fn reference(memory: &impl Memory, heap: &HeapLayout, object: u64, offset: u32) -> Option<u64> {
    if heap.references == REFERENCES_NARROW {
        return stored_reference(memory, heap, object, offset);
    }
    wide_reference(memory, heap, object.wrapping_add(u64::from(offset)))
}

/// Follows a reference field as [`reference()`] does, but ignores ZGC's forwarding, and so may
/// return an object's old address. It compiles to far less code.
#[inline(always)]
pub fn stored_reference(
    memory: &impl Memory,
    heap: &HeapLayout,
    object: u64,
    offset: u32,
) -> Option<u64> {
    if heap.references != REFERENCES_NARROW {
        return Some(without_colour(
            heap,
            AnyView(memory, &heap.forwarding).field(object, offset)?,
        ));
    }
    let narrow: u32 = memory.field(object, offset)?;
    (narrow != 0).then_some(object_of_narrow(heap, narrow.into()))
}

/// Returns the `Klass*` of an object.
#[inline(always)]
pub fn class_of(memory: &impl Memory, heap: &HeapLayout, object: u64) -> Option<u64> {
    class_in(
        heap,
        AnyView(memory, &heap.forwarding).field(object, heap.array_length.wrapping_sub(8))?,
    )
}

/// Decodes the `Klass*` from `word`, which is the eight bytes of an object's header that end where
/// an array's length begins.
#[inline(always)]
pub fn class_in(heap: &HeapLayout, word: u64) -> Option<u64> {
    /// A compact header keeps the class in the mark word's top bits.
    const COMPACT_CLASS_SHIFT: u32 = 42;
    let narrow = match heap.array_length {
        8 if word & MOVED == MOVED => 0,
        8 => word >> COMPACT_CLASS_SHIFT,
        12 => word >> u32::BITS,
        _ => return Some(word),
    };
    (narrow != 0).then_some(heap.class_base.wrapping_add(narrow << (heap.class_shift & 63)))
}

/// Returns the `java.lang.Thread` of a `JavaThread`. Fails for the VM's own threads, and for an
/// object that the collector has moved and overwritten.
#[inline(always)]
pub fn thread_object(memory: &impl Memory, heap: &HeapLayout, thread: u64) -> Option<u64> {
    if heap.thread_object == 0 {
        return None;
    }
    let mut holder = thread.wrapping_add(u64::from(heap.thread_object));
    if heap.thread_object_is_handle != 0 {
        holder = memory.get(holder)?;
    }
    let object = wide_reference(memory, heap, holder)?;
    (thread_of(memory, heap, object)? == thread).then_some(object)
}

/// Returns the `java.lang.Thread` that is running on a `JavaThread`. For a carrier, that is the
/// mounted virtual thread.
#[inline(always)]
pub fn running_thread_object(
    memory: &impl Memory,
    layout: &JvmLayout,
    thread: u64,
    is_carrier: bool,
) -> Option<u64> {
    if !is_carrier {
        return thread_object(memory, &layout.heap, thread);
    }
    wide_reference(memory, &layout.heap, memory.field(thread, layout.continuation.virtual_thread)?)
}

/// Returns the `JavaThread` of a `java.lang.Thread`, or zero for a virtual thread.
#[inline(always)]
fn thread_of(memory: &impl Memory, heap: &HeapLayout, object: u64) -> Option<u64> {
    AnyView(memory, &heap.forwarding).field(object, heap.thread_back_pointer)
}

/// Copies as much of a `JavaThread`'s name as fits.
#[inline(always)]
pub fn thread_name(
    memory: &impl Memory,
    heap: &HeapLayout,
    thread: u64,
    into: &mut [u8; MAX_THREAD_NAME_BYTES],
) -> Option<Text> {
    name_of(memory, heap, thread_object(memory, heap, thread)?, into)
}

/// Copies the name of the virtual thread that `thread` carries. Fails if it has no name.
#[inline(always)]
pub fn virtual_thread_name(
    memory: &impl Memory,
    layout: &JvmLayout,
    thread: u64,
    into: &mut [u8; MAX_THREAD_NAME_BYTES],
) -> Option<Text> {
    let object = mounted_thread(memory, layout, thread)?;
    name_of(memory, &layout.heap, object, into).filter(|text| text.bytes != 0)
}

/// Returns the virtual thread that `thread` carries, if it has one.
#[inline(always)]
pub fn mounted_thread(memory: &impl Memory, layout: &JvmLayout, thread: u64) -> Option<u64> {
    let object = running_thread_object(memory, layout, thread, true)?;
    // Until a virtual thread has been mounted, the handle holds the carrier.
    (thread_of(memory, &layout.heap, object)? == 0).then_some(object)
}

/// Copies as much as fits of the name of `object`, which is any `java.lang.Thread`.
#[inline(always)]
pub fn name_of(
    memory: &impl Memory,
    heap: &HeapLayout,
    object: u64,
    into: &mut [u8; MAX_THREAD_NAME_BYTES],
) -> Option<Text> {
    let string = reference(memory, heap, object, heap.thread_name)?;
    let array = reference(memory, heap, string, heap.string_value)?;
    let memory = AnyView(memory, &heap.forwarding);
    let length = memory.field::<u32>(array, heap.array_length)? as usize;
    let (bytes, is_utf16) = match heap.string_coder {
        0 => (length * 2, true),
        coder => (length, memory.field::<u8>(string, coder)? != 0),
    };
    let bytes = opaque(bytes.min(MAX_THREAD_NAME_BYTES));
    memory.read(array.wrapping_add(u64::from(heap.array_data)), into.get_mut(..bytes)?)?;
    Some(Text { bytes, is_utf16 })
}
