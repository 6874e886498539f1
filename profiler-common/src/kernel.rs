//! What the loader tells the BPF program about the running kernel, and the program's counters.

use bytemuck::{Pod, Zeroable};

/// Read-only to the program, so the verifier removes the branches that it rules out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub ring_size: u32,
    /// Non-zero where `bpf_task_pt_regs` exists.
    pub has_task_registers: u32,
    /// Otherwise, how far above the base of a task's kernel stack its user registers are.
    pub registers_in_stack: u32,
    /// The inode of jprof's pid namespace, or zero if that is the initial one.
    pub pid_namespace: u32,
    pub task_stack: u32,
    pub task_memory: u32,
    pub task_thread_pointer: u32,
    pub task_group_leader: u32,
    pub task_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
}

/// Index, in the per-CPU counters, of the samples that did not fit in the ring buffer.
pub const LOST_SAMPLES: u32 = 0;

/// The programs of the tail-call driver, by their index in the program array.
pub const TAIL_WALK: u32 = 0;
pub const TAIL_FINISH: u32 = 1;
