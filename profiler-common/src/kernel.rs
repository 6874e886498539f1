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
    /// Each event has a scratch entry for each CPU. Those of the timer begin at zero.
    pub first_switch_scratch: u32,
    pub first_allocation_scratch: u32,
    /// Non-zero if threads that wait for a CPU are timed, and not only those that block.
    pub times_preemption: u32,
    /// In the long run, a CPU walks at most one switch in this time.
    pub switch_walk_nanos: u32,
    pub task_state: u32,
    pub task_run_time: u32,
    pub task_run_time_at_arrival: u32,
    pub task_command: u32,
    pub task_thread_id: u32,
    pub task_process_id: u32,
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
/// That of the switches that were timed and not walked.
pub const UNWALKED_SWITCHES: u32 = 1;

/// The programs of the tail-call driver, by their index in the program array.
pub const TAIL_WALK: u32 = 0;
pub const TAIL_FINISH: u32 = 1;
