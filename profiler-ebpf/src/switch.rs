//! A CPU goes from one task to another. This runs for every switch on the host.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_RB_NO_WAKEUP},
    programs::RawTracePointContext,
};
use jprof_common::{
    kernel::{LOST_SAMPLES, UNWALKED_SWITCHES},
    method::mix,
    record::{EVENT_SWITCH, FLAG_PREEMPTED, RECORD_RETURN, Tag},
    switch::{ReturnRecord, SITE_WALK_NANOS, ThreadState},
    wrap,
};

use crate::{
    maps::{CPU_BUDGET, RECORDS, SITE_BUDGETS, SITES, THREADS, count, layout_of, setting},
    sample::Sample,
    task,
};

pub const TASK_RUNNING: u32 = 0;
pub const TASK_DEAD: u32 = 0x80;

/// Returns a sample if the task that leaves is to be walked.
#[inline(always)]
pub fn begin(context: &RawTracePointContext) -> Option<Sample> {
    arrive(context.arg(2));
    leave(context.arg(1), context.arg::<u64>(0) as u8 != 0)
}

#[inline(always)]
fn arrive(task: u64) -> Option<()> {
    let state = state_of(task)?;
    if state.away_since != 0 {
        end_wait(state, task::now());
    }
    Some(())
}

#[inline(always)]
fn end_wait(state: &mut ThreadState, time: u64) {
    let wait = time.wrapping_sub(state.away_since);
    if !state.is_followed() || report(state, time).is_none() {
        let total = &mut state.unreported[wrap::<2>(state.is_preempted.into())];
        *total = total.wrapping_add(wait);
    }
    state.away_since = 0;
}

#[inline(always)]
fn leave(task: u64, is_forced: bool) -> Option<Sample> {
    let state = match state_of(task) {
        Some(known) => known,
        None => add(task, &first_state(task)?, BPF_ANY)?,
    };
    let (run_state, now) = (task::run_state(task)?, task::now());
    // On some kernels the tracepoint misses a few switches.
    if state.away_since != 0 {
        end_wait(state, state.unseen_arrival(now, task::nanos_since_arrival(task)?));
    }
    if run_state == TASK_DEAD {
        state.has_exited = 1;
        report(state, now);
        let _ = THREADS.remove(task);
        return None;
    }
    let is_preempted = is_forced || run_state == TASK_RUNNING;
    if is_preempted && setting!(times_preemption) == 0 {
        return None;
    }
    (state.away_since, state.is_preempted, state.is_walked) = (now, is_preempted.into(), 0);
    // The first walk gives userspace the thread's name.
    let stands_for = if state.was_ever_walked == 0 { 1 } else { draw(now)? };

    let Some(mut sample) = Sample::begin(EVENT_SWITCH, state.process_id, now) else {
        // The JVM is no longer profiled.
        let _ = THREADS.remove(task);
        return None;
    };
    let header = sample.header();
    (header.weight, header.thread_id) = (stands_for, state.thread_id);
    header.flags = u8::from(is_preempted) * FLAG_PREEMPTED;
    (state.is_walked, state.was_ever_walked) = (1, 1);
    Some(sample)
}

/// If this switch is to be walked, returns how many it stands for. The user's sp tells places
/// apart, so that a thread's rare waits are still walked beside its frequent ones.
#[inline(always)]
fn draw(now: u64) -> Option<u64> {
    let index = wrap::<SITES>((mix(task::user_sp()?) >> 40) as usize);
    // SAFETY: any number is a budget, and a race with another CPU loses no more than a payment.
    let (site, cpu) = unsafe {
        (SITE_BUDGETS.get_ptr_mut(index as u32)?.as_mut()?, CPU_BUDGET.get_ptr_mut(0)?.as_mut()?)
    };
    let stands_for = 1u64 << (site.halvings(now) + cpu.halvings(now));
    if u64::from(task::random()) & (stands_for - 1) != 0 {
        count(UNWALKED_SWITCHES);
        return None;
    }
    site.pay(now, SITE_WALK_NANOS);
    cpu.pay(now, setting!(switch_walk_nanos).into());
    Some(stands_for)
}

#[inline(always)]
pub fn state_of(task: u64) -> Option<&'static mut ThreadState> {
    // SAFETY: the map is preallocated, so the memory stays valid. Any bytes are a state.
    unsafe { THREADS.get_ptr_mut(task)?.as_mut() }
}

/// `None` for a task that is in no profiled JVM.
#[inline(always)]
pub fn first_state(task: u64) -> Option<ThreadState> {
    let process_id = task::process_id_of(task)?;
    let (jvm, thread_id) = (layout_of(process_id)?.id, task::thread_id_of(task)?);
    Some(ThreadState { jvm, process_id, thread_id, ..ThreadState::default() })
}

#[inline(always)]
pub fn add(task: u64, state: &ThreadState, mode: u32) -> Option<&'static mut ThreadState> {
    let _ = THREADS.insert(task, state, mode.into());
    state_of(task).or_else(|| {
        count(LOST_SAMPLES);
        None
    })
}

#[inline(always)]
fn report(state: &ThreadState, time: u64) -> Option<()> {
    let Some(mut entry) = RECORDS.reserve::<ReturnRecord>(0) else {
        count(LOST_SAMPLES);
        return None;
    };
    entry.write(ReturnRecord {
        tag: Tag { kind: RECORD_RETURN, ..Tag::default() },
        time,
        state: *state,
    });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}
