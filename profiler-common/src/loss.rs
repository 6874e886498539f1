//! Totals of the samples for which the ring buffer had no room at all. Userspace reads the totals
//! from a map, so a full ring buffer loses the samples' stacks and threads, but not the time or the
//! bytes that they stand for.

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
    /// Non-zero for waits that began with a preemption.
    pub is_preempted: u8,
    /// Non-zero for waits for a lock.
    pub has_lock: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Unsent {
    pub count: u64,
    /// The weights of the two parts of waits: blocked, and ready to run. Other samples use only the
    /// first.
    pub weights: [u64; 2],
    /// The start of the earliest sample.
    pub start: u64,
    /// The end of the latest sample.
    pub end: u64,
}
