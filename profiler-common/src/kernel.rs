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
    /// Where those registers have the number of the current system call.
    pub registers_system_call: u32,
    /// The inode of jprof's pid namespace, or zero if that is the initial one.
    pub pid_namespace: u32,
    /// Each event has a scratch entry for each CPU. Those of the timer begin at zero.
    pub first_switch_scratch: u32,
    pub first_release_scratch: u32,
    pub first_allocation_scratch: u32,
    pub first_perf_scratch: u32,
    /// The bytes for each sample of the Java heap, and of native memory. The second is zero if that is not sampled.
    pub heap_interval: u32,
    pub native_interval: u32,
    /// Non-zero if sampled native memory is followed until it is freed.
    pub follows_blocks: u32,
    /// Non-zero if threads that wait for a CPU are timed, and not only those that block.
    pub times_preemption: u32,
    /// Non-zero if no other waits are walked than those for locks.
    pub walks_only_locks: u32,
    /// Non-zero where a thread's return is seen only at the end of its system call.
    pub returns_at_system_call: u32,
    /// In the long run, a CPU walks at most one short wait in this time.
    pub switch_walk_nanos: u32,
    pub task_on_cpu: u32,
    pub task_state: u32,
    pub task_run_time: u32,
    pub task_run_time_at_arrival: u32,
    pub task_command: u32,
    pub task_thread_id: u32,
    pub task_process_id: u32,
    pub task_stack: u32,
    pub task_memory: u32,
    pub memory_stack_start: u32,
    pub task_thread_pointer: u32,
    pub task_group_leader: u32,
    pub task_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    /// These two lead from the timer's context to the time at which its tick was due. They are
    /// zero unless the timer runs beside other programs, whose work it could sample.
    pub context_event: u32,
    pub event_due: u32,
    /// Those for CPU limits, which are all zero in a kernel without them. An entity is a task or a
    /// cgroup in the scheduler's eyes, and waits in the queue of the cgroup above it.
    pub task_entity: u32,
    pub entity_parent: u32,
    pub entity_queue: u32,
    pub queue_throttled: u32,
    pub queue_throttle_count: u32,
    pub queue_group: u32,
    pub group_quota: u32,
    pub group_period: u32,
    pub group_refill: u32,
    pub group_cgroup: u32,
    pub cgroup_node: u32,
    pub node_name: u32,
}

/// The index, in the per-CPU counters, of the records that could not be made or sent.
pub const LOST_SAMPLES: u32 = 0;
/// The index of the probed calls that give or free native memory.
pub const NATIVE_CALLS_SEEN: u32 = 1;
