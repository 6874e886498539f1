//! Reads the kernel's own structures for the current task, at offsets that come from BTF.

use aya_ebpf::helpers::generated::{
    bpf_get_current_pid_tgid, bpf_get_current_task, bpf_get_current_task_btf,
    bpf_probe_read_kernel, bpf_task_pt_regs,
};
use jprof_common::{memory::Memory, unwind::Registers, x86_64 as arch};

use crate::maps::setting;

/// How deep jprof's pid namespace may be nested.
const MAX_PID_LEVEL: u32 = 8;
/// A `struct upid` is a number, then a pointer to its namespace.
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

struct KernelMemory;

impl Memory for KernelMemory {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: the helper writes no more than the slice holds, and checks the address itself.
        let status = unsafe {
            bpf_probe_read_kernel(into.as_mut_ptr().cast(), into.len() as u32, address as _)
        };
        (status == 0).then_some(())
    }
}

#[inline(always)]
fn current() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_task() }
}

#[inline(always)]
fn initial_namespace_ids() -> Option<u64> {
    // SAFETY: the helper takes no arguments.
    (setting!(pid_namespace) == 0).then(|| unsafe { bpf_get_current_pid_tgid() })
}

/// The process id as jprof sees it.
#[inline(always)]
pub fn process_id() -> Option<u32> {
    match initial_namespace_ids() {
        Some(ids) => Some((ids >> 32) as u32),
        None => visible_id(KernelMemory.field(current(), setting!(task_group_leader))?),
    }
}

/// The thread id as jprof sees it.
#[inline(always)]
pub fn thread_id() -> Option<u32> {
    match initial_namespace_ids() {
        Some(ids) => Some(ids as u32),
        None => visible_id(current()),
    }
}

/// `bpf_get_ns_current_pid_tgid` would not do: it fails for tasks in namespaces below jprof's.
#[inline(always)]
fn visible_id(task: u64) -> Option<u32> {
    let pid: u64 = KernelMemory.field(task, setting!(task_pid))?;
    let deepest: u32 = KernelMemory.field(pid, setting!(pid_level))?;
    for level in (1..=MAX_PID_LEVEL).take_while(|level| *level <= deepest) {
        let entry = setting!(pid_numbers) + level * UPID_BYTES;
        let namespace: u64 = KernelMemory.field(pid, entry + UPID_NAMESPACE)?;
        if KernelMemory.field::<u32>(namespace, setting!(namespace_inode))?
            == setting!(pid_namespace)
        {
            return KernelMemory.field(pid, entry);
        }
    }
    None
}

/// False at the end of a thread's exit, when it has no user stack any more.
#[inline(always)]
pub fn has_memory() -> bool {
    KernelMemory.field::<u64>(current(), setting!(task_memory)).is_some_and(|memory| memory != 0)
}

/// The base of the thread's local storage.
#[inline(always)]
pub fn thread_pointer() -> Option<u64> {
    KernelMemory.field(current(), setting!(task_thread_pointer))
}

/// The registers that the task left in user mode, whether the sample came there or in the kernel.
#[inline(always)]
pub fn user_registers(saved: &mut [u64; arch::PT_REGS_WORDS], into: &mut Registers) -> Option<()> {
    let address = if setting!(has_task_registers) != 0 {
        // SAFETY: the loader has seen that both helpers exist, and the task is the current one.
        unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 }
    } else {
        let stack: u64 = KernelMemory.field(current(), setting!(task_stack))?;
        stack + u64::from(setting!(registers_in_stack))
    };
    KernelMemory.read(address, bytemuck::bytes_of_mut(saved))?;
    for (index, register) in arch::PT_REGS_ORDER.into_iter().enumerate() {
        into.general[register as usize] = saved[index];
    }
    into.general[arch::SP as usize] = saved[arch::PT_REGS_SP];
    into.pc = saved[arch::PT_REGS_PC];
    Some(())
}
