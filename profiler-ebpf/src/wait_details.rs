//! Notes what a wait that is being walked was for, who ended it, and who had the CPU meanwhile.

use jprof_common::{
    arch::NATIVE,
    details::{
        Details, ENDPOINT_NONE, ENDPOINT_PEER, ENDPOINT_PEER_OF_WAKER, Endpoint, RIVAL_KERNEL,
        RIVAL_OTHER_PROCESS, RIVAL_SAME_PROCESS,
    },
    layout::JvmLayout,
    lock::blocker_of,
    memory::{Memory, slot},
    record::{FLAG_SIGNALLED, SampleHeader},
    system_call::Subject,
    wait::{LONG_WAIT_NANOS, ThreadState, WaitTimes},
};

use crate::{
    endpoint,
    maps::setting,
    target::UserMemory,
    task::{self, KernelMemory},
    threads::state_of,
    timer,
};

/// A shorter wait for a CPU is mostly the time that an idle CPU takes to wake up.
const MIN_RIVALRY_NANOS: u64 = 100_000;
/// A task that has run for this long has had a share of the CPU, and has not just woken and slept.
const SLICE_NANOS: u64 = 700_000;

/// Describes the wait that the current task has just come back from.
#[inline(always)]
pub fn read(header: &SampleHeader, layout: &JvmLayout, into: &mut Details) -> Option<()> {
    let state = state_of(task::current())?;
    let WaitTimes { since, woken, end, weights } = header.wait;
    if weights[1] != 0 && end.wrapping_sub(woken) >= MIN_RIVALRY_NANOS {
        describe_rival(state, &header.wait, into);
    }
    if weights[0] == 0 || header.lock.address != 0 {
        return None;
    }
    describe_subject(header.blocking.system_call, &mut into.endpoint);
    if woken.wrapping_sub(since) < LONG_WAIT_NANOS {
        return None;
    }
    if state.flags & FLAG_SIGNALLED != 0 && into.endpoint.kind == ENDPOINT_NONE {
        into.waker = state.waker.into();
        let (socket, found) = (state.last_read_of_waker, &mut into.endpoint);
        endpoint::describe_socket(socket.address, found);
        let is_same =
            found.kind == ENDPOINT_PEER && u64::from(found.local_port) == socket.local_port;
        found.kind = u16::from(is_same) * ENDPOINT_PEER_OF_WAKER;
    }
    into.blocker = blocker_of(&UserMemory, layout, header.thread)?;
    Some(())
}

/// The system call still goes on, so the task's saved registers have its arguments.
#[inline(always)]
fn describe_subject(system_call: i16, into: &mut Endpoint) -> Option<()> {
    let registers = task::saved_registers().filter(|_| setting!(descriptors.task_files) != 0)?;
    let arguments = [
        KernelMemory.field(registers, setting!(descriptors.registers_first_argument))?,
        KernelMemory
            .get(slot(registers, const { NATIVE.saved_word(NATIVE.arguments[1]) as i32 }))?,
    ];
    match Subject::of(NATIVE.processor, system_call, arguments, &UserMemory)? {
        Subject::Descriptor(it) => endpoint::describe_descriptor(task::current(), it, into),
        Subject::Path(address) => endpoint::describe_path(address, into),
    }
}

/// Names one task that had this CPU during the wait. A tick picks one fairly. The task that ran last
/// is often one that only woke briefly, so it counts only if it ran for a good part of the time.
#[inline(always)]
fn describe_rival(state: &ThreadState, times: &WaitTimes, into: &mut Details) -> Option<()> {
    let rival = match timer::task_at_last_tick(times.woken..times.end) {
        Some(task) => task,
        None => {
            let enough = SLICE_NANOS.min(times.end.wrapping_sub(times.woken) / 2);
            (task::nanos_since_arrival(state.predecessor)? >= enough)
                .then_some(state.predecessor)?
        }
    };
    // The task that a CPU runs when it has nothing to do has the id zero.
    if KernelMemory.field::<u32>(rival, setting!(task_thread_id))? == 0 {
        return None;
    }
    into.rival_id = task::process_id_of(rival).unwrap_or(0);
    into.rival = if into.rival_id == state.process_id {
        RIVAL_SAME_PROCESS
    } else if task::is_kernel_thread(rival)? {
        RIVAL_KERNEL
    } else {
        let leader = KernelMemory.field(rival, setting!(task_group_leader))?;
        task::command_of(leader, &mut into.rival_name)?;
        RIVAL_OTHER_PROCESS
    };
    Some(())
}
