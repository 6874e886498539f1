//! Reads the JVM's counters of pauses whenever the VM thread, which runs the pauses, leaves its
//! CPU.

use jprof_common::{
    layout::JvmLayout,
    memory::Memory,
    record::{RECORD_PAUSE, Tag},
    stall::{PauseCounters, PauseRecord},
    wait::{ROLE_OTHER, ROLE_UNKNOWN, ROLE_VM_THREAD, ThreadState},
};

use crate::{
    maps::{layout_of, send},
    target::{UserMemory, java_thread},
    task,
};

/// Sends the counters if the current task is the VM thread and they have changed. `state` must be
/// the current task's. The first call for a thread finds out whether it is the VM thread.
#[inline(never)]
pub fn observe(state: &mut ThreadState, now: u64) -> Option<()> {
    let is_new = state.role == ROLE_UNKNOWN;
    state.role = ROLE_OTHER;
    let layout = layout_of(state.process_id)?;
    if is_new && !is_vm_thread(layout)? {
        return None;
    }
    state.role = ROLE_VM_THREAD;
    let counters = PauseCounters::read(&UserMemory, &layout.pause)?;
    let sum = counters.pauses.wrapping_add(counters.paused);
    if core::mem::replace(&mut state.counters, sum) == sum {
        return None;
    }
    send(|record: &mut PauseRecord| {
        record.tag = Tag { kind: RECORD_PAUSE, ..Tag::default() };
        (record.time, record.jvm, record.counters) = (now, state.jvm, counters);
        record.read_details(&UserMemory, &layout.pause);
    })
}

#[inline(always)]
fn is_vm_thread(layout: &JvmLayout) -> Option<bool> {
    let name = UserMemory.field(java_thread(layout, task::current()), layout.thread.vm_name)?;
    Some(UserMemory.get::<u64>(name)? == u64::from_le_bytes(*b"VM Threa"))
}
