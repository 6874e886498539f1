//! Totals of the samples for which the ring buffer had no room at all. Userspace reads them from a
//! map, so that a full ring costs stacks and threads, but neither time nor bytes.

use bytemuck::{Pod, Zeroable};

pub const MAX_TOTALS: u32 = 2048;
/// A total covers about a quarter of a second.
pub const SLICE_SHIFT: u32 = 28;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnsentKey {
    /// The samples' time, shifted by [`SLICE_SHIFT`].
    pub slice: u64,
    pub jvm: u32,
    /// One of the `EVENT_*` values.
    pub event: u16,
    /// These two are non-zero for waits after a preemption, and for waits for a lock.
    pub is_preempted: u8,
    pub has_lock: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Unsent {
    pub count: u64,
    /// The weights of the two parts of waits. Other samples have only the first.
    pub weights: [u64; 2],
    /// The start of the earliest sample, and the end of the latest.
    pub start: u64,
    pub end: u64,
}
