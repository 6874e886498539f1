//! What holds up all of a JVM's threads at once: its own pauses, and its CPU limit.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{COLLECTORS, PauseLayout},
    memory::Memory,
    record::Tag,
};

pub const CAUSE_BYTES: usize = 48;
pub const CGROUP_NAME_BYTES: usize = 128;

/// The JVM's running totals. Times are nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PauseCounters {
    /// These two grow as a pause begins.
    pub pauses: u64,
    pub between_pauses: u64,
    /// Grows once all threads have stopped.
    pub stopping: u64,
    /// Grows as a pause ends.
    pub paused: u64,
}

impl PauseCounters {
    #[inline(always)]
    pub fn read(memory: &impl Memory, layout: &PauseLayout) -> Option<Self> {
        Some(Self {
            pauses: memory.get(layout.pauses)?,
            between_pauses: memory.get(layout.between_pauses)?,
            stopping: memory.get(layout.stopping)?,
            paused: memory.get(layout.paused)?,
        })
    }
}

/// The VM thread leaves its CPU, and a pause has begun or ended since it last did.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PauseRecord {
    pub tag: Tag,
    pub time: u64,
    pub jvm: u32,
    /// The number of the latest pause's operation.
    pub operation: u32,
    pub counters: PauseCounters,
    /// How often each collector has run.
    pub collections: [u64; COLLECTORS],
    /// Those of the collection that is under way, and of the last.
    pub causes: [[u8; CAUSE_BYTES]; 2],
}

impl PauseRecord {
    /// Fills in all that comes from the JVM, beside the counters.
    #[inline(always)]
    pub fn read_details(&mut self, memory: &impl Memory, layout: &PauseLayout) {
        self.operation = memory.get(layout.operation).unwrap_or(u32::MAX);
        for (count, address) in self.collections.iter_mut().zip(&layout.collections) {
            *count = memory.get(*address).unwrap_or(0);
        }
        for (cause, address) in self.causes.iter_mut().zip(&layout.causes) {
            if memory.read(*address, cause).is_none() {
                cause[0] = 0;
            }
        }
    }
}

/// A thread could run, but a cgroup above it has used up its CPU time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThrottleRecord {
    pub tag: Tag,
    pub time: u64,
    pub jvm: u32,
    pub thread_id: u32,
    /// When the cgroup next gets `quota`, which it does once in each `period`.
    pub refill: u64,
    pub quota: u64,
    pub period: u64,
    /// How far that cgroup is above the thread's own.
    pub levels_up: u64,
    pub cgroup: [u8; CGROUP_NAME_BYTES],
}
