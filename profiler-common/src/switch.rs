//! The structures that the scheduler's hooks and the scan of threads share with userspace.

use bytemuck::{Pod, Zeroable};

use crate::{
    method::slot_for,
    record::Tag,
    unwind::{Anchor, Registers},
    wait::{ThreadState, WaitTimes},
};

pub const MAX_THREADS: u32 = 65_536;
pub const THREAD_SLOTS: usize = 16_384;

/// The place of a thread's state, unless another thread has it. It is far quicker to reach than an
/// entry in a hash map.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadSlot {
    /// The address of the task that has it, or zero.
    pub task: u64,
    /// How many have it or are trying to get it.
    pub takers: u64,
    /// How many threads belong here, and are in the hash map instead.
    pub displaced: u64,
    pub state: ThreadState,
}

impl ThreadSlot {
    #[inline(always)]
    pub fn index(task: u64) -> u32 {
        slot_for::<THREAD_SLOTS>(task) as u32
    }
}

/// What the kernel knows of why a thread is blocked. Unlike its stack, this needs no symbols.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Blocking {
    /// The number of the system call that the thread is in. It is negative in a page fault.
    pub system_call: i16,
    /// Any of the `TASK_*` bits.
    pub run_state: u16,
}

/// A thread is back from a wait, and the chance to walk it has passed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UnwalkedWait {
    pub tag: Tag,
    pub times: WaitTimes,
    pub jvm: u32,
    pub thread_id: u32,
    pub flags: u64,
}

/// What a scan says of each thread. A [`Whereabouts`] follows if it has caught a wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Sighting {
    /// The address of its task.
    pub task: u64,
    pub state: ThreadState,
    pub is_caught: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Whereabouts {
    pub registers: Registers,
    pub probed_caller: Anchor,
    pub thread_pointer: u64,
    pub command: [u8; 16],
    pub blocking: Blocking,
    pub kernel_depth: u32,
    pub kernel_frames: [u64; 64],
}
