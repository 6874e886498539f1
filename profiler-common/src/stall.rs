//! The records of what stalls all of a JVM's threads at once: its own pauses, and its CPU limit.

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
    /// The number of pauses. It grows as a pause begins.
    pub pauses: u64,
    /// The time between pauses. It grows as a pause begins.
    pub between_pauses: u64,
    /// The time spent waiting for threads to stop. It grows once all of them have stopped.
    pub stopping: u64,
    /// The time spent in pauses. It grows as a pause ends.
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

/// This record is sent when the VM thread leaves its CPU, if a pause has begun or ended since it
/// last left.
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
    /// The cause of the collection that is under way, and the cause of the last one.
    pub causes: [[u8; CAUSE_BYTES]; 2],
}

impl PauseRecord {
    /// Fills in all that comes from the JVM's memory, except the counters.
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

/// Reports that a thread could run, but a cgroup above it has used up its CPU time.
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
    /// How many levels the throttled cgroup is above the thread's own.
    pub levels_up: u64,
    pub cgroup: [u8; CGROUP_NAME_BYTES],
}
