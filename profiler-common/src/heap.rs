//! Reads objects in the Java heap.

use crate::{layout::HeapLayout, memory::Memory, opaque, record::MAX_THREAD_NAME_BYTES};

/// A reference is the object's address.
pub const REFERENCES_PLAIN: u32 = 0;
/// References in the heap are 32 bits, shifted and added to a base.
pub const REFERENCES_NARROW: u32 = 1;
/// Generational ZGC keeps a colour below the address.
pub const REFERENCES_COLOURED: u32 = 2;

/// The length and encoding of a Java string's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text {
    pub bytes: usize,
    pub is_utf16: bool,
}

/// Follows a full-width reference, as the VM's own structures hold them.
#[inline(always)]
fn wide_reference(memory: &impl Memory, heap: &HeapLayout, address: u64) -> Option<u64> {
    let reference: u64 = memory.get(address)?;
    if heap.references != REFERENCES_COLOURED {
        return Some(reference);
    }
    // One of bits 12 to 15 is set, and the address begins just above it.
    let remapped = reference >> 12 & 15;
    let lowest = remapped & remapped.wrapping_neg();
    Some(reference >> (13 + (lowest >> 1) - (lowest >> 3)))
}

/// Follows the reference field at `offset` in `object`.
#[inline(always)]
pub fn reference(memory: &impl Memory, heap: &HeapLayout, object: u64, offset: u32) -> Option<u64> {
    if heap.references != REFERENCES_NARROW {
        return wide_reference(memory, heap, object.wrapping_add(u64::from(offset)));
    }
    let narrow: u32 = memory.field(object, offset)?;
    let address = heap.narrow_base.wrapping_add(u64::from(narrow) << (heap.narrow_shift & 7));
    (narrow != 0).then_some(address)
}

/// The `java.lang.Thread` of a `JavaThread`. Fails for the VM's own threads, and for an object
/// that the collector has moved and overwritten.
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
    (memory.field::<u64>(object, heap.thread_back_pointer)? == thread).then_some(object)
}

/// Copies as much of a Java thread's name as fits.
#[inline(always)]
pub fn thread_name(
    memory: &impl Memory,
    heap: &HeapLayout,
    thread: u64,
    into: &mut [u8; MAX_THREAD_NAME_BYTES],
) -> Option<Text> {
    let object = thread_object(memory, heap, thread)?;
    let string = reference(memory, heap, object, heap.thread_name)?;
    let array = reference(memory, heap, string, heap.string_value)?;
    let length = memory.field::<u32>(array, heap.array_length)? as usize;
    let (bytes, is_utf16) = match heap.string_coder {
        0 => (length * 2, true),
        coder => (length, memory.field::<u8>(string, coder)? != 0),
    };
    let bytes = opaque(bytes.min(MAX_THREAD_NAME_BYTES));
    memory.read(array.wrapping_add(u64::from(heap.array_data)), into.get_mut(..bytes)?)?;
    Some(Text { bytes, is_utf16 })
}
