//! Times the waits of threads, from when they leave a CPU until they return. These hooks run for
//! every context switch on the host.

use core::{hint::cold_path, mem::take};

use aya_ebpf::programs::RawTracePointContext;
use jprof_common::{
    context::is_compacting,
    lock::Lock,
    memory::Memory,
    opaque,
    record::{EVENT_SWITCH, RECORD_UNWALKED_WAIT, Tag},
    switch::UnwalkedWait,
    wait::{Budgets, Prices, ROLE_OTHER, TASK_DEAD, TASK_RUNNING, ThreadState, WaitTimes},
};

use crate::{
    cpu::{self, CpuState},
    driver::NO_SAMPLE,
    idle::{self, is_known_idle},
    lookout, loss,
    maps::{INTERRUPTS, REENTRIES, layout_of, send, setting},
    own_work, pause,
    sample::Sample,
    target::{UserMemory, java_thread},
    task::{self, KernelMemory},
    threads::{self, initial_state, state_of},
    throttle,
};

/// Notes a switch between two tasks. Returns its time if a tick is due in the leaving task.
///
/// A call costs as much as all that a usual switch needs, so only what is rare lies in functions.
/// Those cannot be `#[cold]`, which would move them to a section that aya does not link.
#[inline(always)]
pub fn note(context: &RawTracePointContext) -> Option<u64> {
    if setting!(returns_in_interrupt) == 0 {
        cpu::current()?.has_nothing_to_walk = 1;
    }
    let (leaving, arriving) = (current_task_state(context.arg(1)), state_of(context.arg(2)));
    if leaving.is_none() {
        // This keeps the optimiser from testing both pointers at once, which older verifiers refuse.
        opaque(0);
        arriving.as_ref()?;
    }
    let cpu = cpu::current()?;
    let now = time_of_switch(cpu);
    if let Some(state) = arriving {
        state.arrive(now);
        state.predecessor = context.arg(1);
        cpu.has_nothing_to_walk = state.pass_over_wait().into();
        if setting!(returns_in_interrupt) != 0 && cpu.has_nothing_to_walk == 0 {
            cold_path();
            cpu.interrupted_task = context.arg(2);
            raise_interrupt(context, state);
        }
    }
    if let Some(state) = leaving {
        leave(context.arg(1), state, now, context.arg::<u64>(0) as u8 != 0, &cpu.budgets);
    }
    own_work::end_switch(&mut cpu.own_work, now).then_some(now)
}

/// An always-on recording takes the scheduler's time if the leaving task has blocked and no tick is
/// due. When a task is preempted or a CPU stops idling, that time can be as old as the wake-up.
#[inline(always)]
fn time_of_switch(cpu: &mut CpuState) -> u64 {
    let is_fresh = setting!(is_always_on) != 0 && task::own_run_state() != Some(TASK_RUNNING);
    let time = if is_fresh { task::scheduler_time() } else { None };
    time.map(|time| cpu.clock.monotonic(time, task::now))
        .filter(|time| !cpu.own_work.is_around_tick(*time))
        .unwrap_or_else(task::now)
}

/// Has the arriving task interrupted as soon as the scheduler allows interrupts again. By then its
/// memory is mapped, and it has not yet left the place where it waited.
#[inline(never)]
fn raise_interrupt(context: &RawTracePointContext, state: &mut ThreadState) {
    let registers = task::saved_registers_at(context.arg(2));
    state.place = registers.and_then(task::user_position_hash).unwrap_or(0);
    INTERRUPTS.output(context, 0, 0);
}

/// Whether the current task is back from the scheduler, and can have a wait to report.
#[inline(always)]
pub fn may_have_wait() -> bool {
    let Some(cpu) = cpu::current() else { return false };
    // Either note is used up, since the next switch may be one that the tracepoint misses.
    match setting!(returns_in_interrupt) {
        0 => take(&mut cpu.has_nothing_to_walk) == 0,
        _ => take(&mut cpu.interrupted_task) == task::current(),
    }
}

/// Returns the state of `task`, which must be the current task. Adds a state if the task is a new
/// thread of a profiled JVM.
#[inline(always)]
fn current_task_state(task: u64) -> Option<&'static mut ThreadState> {
    match state_of(task) {
        Some(known) => Some(known),
        None => {
            let process_id = task::possible_jvm()?;
            cold_path();
            add_state(task, process_id);
            state_of(task)
        }
    }
}

#[inline(never)]
fn add_state(task: u64, process_id: u32) {
    initial_state(task, process_id).and_then(|state| threads::add(task, &state));
}

/// Ends a wait that the hook at the return has missed. That is usual if the hook sees only the ends
/// of system calls.
#[inline(never)]
fn end_missed_wait(task: u64, state: &mut ThreadState, now: u64) {
    let Some(nanos) = task::nanos_since_arrival(task) else { return };
    state.infer_arrival(now, nanos);
    infer_wake();
    if let Some(times) = end_wait(state) {
        report_unwalked(state, &times);
    }
}

#[inline(never)]
fn end_rest_if_over(state: &mut ThreadState, stack_pointer: u64, now: u64) {
    if let Some(times) = state.end_rest_if_over(stack_pointer, now) {
        report_unwalked(state, &times);
    }
}

#[inline(always)]
fn infer_wake() {
    if setting!(lookout.task_run_delay) != 0 {
        infer_wake_of(task::current());
    }
}

/// Works out the current task's wake-up if no hook has seen it, and returns whether that was possible.
/// The function is global, so that its branches do not multiply the verifier's work on its callers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn infer_wake_of(task: u64) -> i32 {
    let Some(state) = state_of(task) else { return 0 };
    // If a blocked task is moved while it is still in its queue, some kernels count the rest of its
    // sleep as a wait for a CPU.
    let migrations: u64 = KernelMemory.field(task, setting!(lookout.task_migrations)).unwrap_or(0);
    let is_right = state.migrations == 0 || state.migrations == migrations + 1;
    let run_delay = task::own_run_delay().filter(|_| is_right);
    run_delay.map(|it| state.infer_wake(it)).is_some().into()
}

#[inline(always)]
fn end_wait(state: &mut ThreadState) -> Option<WaitTimes> {
    let prices = Prices {
        short_wait: setting!(wait_prices.short_wait),
        slow_work: setting!(wait_prices.slow_work),
        long_wait: setting!(wait_prices.long_wait),
    };
    state.end_wait(&mut cpu::current()?.budgets, prices, task::random)
}

#[inline(always)]
fn leave(
    task: u64,
    state: &mut ThreadState,
    now: u64,
    is_preemption: bool,
    budgets: &Budgets,
) -> Option<()> {
    let run_state = task::own_run_state()?;
    if state.is_away() {
        cold_path();
        end_missed_wait(task, state, now);
    }
    let is_dead = run_state == TASK_DEAD;
    let run_state = if is_preemption { TASK_RUNNING } else { run_state };
    let is_always_on = setting!(is_always_on) != 0;
    let is_blocked = run_state != TASK_RUNNING && !is_dead;
    let stack_pointer = if is_always_on && is_blocked { task::user_stack_pointer()? } else { 0 };
    if state.rest.is_interrupted() {
        cold_path();
        end_rest_if_over(state, stack_pointer, now);
    }
    if is_dead {
        cold_path();
        threads::remove(task);
        return None;
    }
    if state.role != ROLE_OTHER {
        cold_path();
        pause::observe(state, now);
    }
    if run_state == TASK_RUNNING {
        if throttle::may_be_throttled() {
            cold_path();
            throttle::report_if_throttled(task, state, now);
        }
        if setting!(times_preemption) == 0 {
            return None;
        }
    }
    if setting!(returns_at_system_call) != 0 {
        state.place = task::user_position_hash(task::saved_registers()?)?;
    }
    state.run_delay = task::own_run_delay().unwrap_or(0);
    state.migrations = task::migrations_if_delayed();
    state.leave(now, run_state);
    if state.rest.is_interrupted() {
        state.resume_rest();
    } else if is_always_on {
        let process_id = state.process_id;
        state.plan_wait(stack_pointer, budgets, || awaits_lock(task, process_id) != 0);
    }
    Some(())
}

/// Returns non-zero if `task`, which must be the current task, is about to wait for a lock. The
/// function is global for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn awaits_lock(task: u64, process_id: u32) -> i32 {
    let Some(layout) = layout_of(process_id) else { return 0 };
    Lock::awaited_by(&UserMemory, layout, java_thread(layout, task)).is_some().into()
}

/// Returns the lock that userspace has seen the thread taking back after a notification, during the
/// wait that began at `since`.
#[inline(always)]
pub fn reentered_lock(thread_id: u32, since: u64) -> Option<Lock> {
    // SAFETY: the map is preallocated, so the memory stays valid, and any bytes are an entry.
    let reentry = unsafe { REENTRIES.get(thread_id) }?;
    (reentry.seen_at >= since).then_some(reentry.lock)
}

/// Ends the wait of the current task, which is back from the scheduler. Returns a sample if the
/// wait is to be walked.
#[inline(always)]
pub fn begin() -> Option<Sample> {
    let task = task::current();
    let state = state_of(task).filter(|state| state.is_away())?;
    if state.back == 0 {
        state.arrive(task::now());
    }
    infer_wake();
    if state.may_rest() && is_known_idle(state) {
        state.interrupt_rest();
        return None;
    }
    let (now, is_followed) = (state.back, state.is_followed());
    let times = end_wait(state)?;
    let can_be_late = setting!(returns_at_system_call) != 0 || setting!(returns_in_interrupt) != 0;
    if can_be_late && task::user_position_hash(task::saved_registers()?)? != state.place {
        // The thread has run on since it came back, so its stack is no longer that of the wait.
        return report_unwalked(state, &times).and(None);
    }
    let is_same_process = task::process_id() == Some(state.process_id);
    let Some(layout) = layout_of(state.process_id).filter(|_| is_same_process) else {
        // Either the JVM is no longer profiled, or a thread ended unnoticed and another task has
        // its address.
        threads::remove(task);
        return None;
    };
    // An `Option` would leave its fields unwritten, and older verifiers refuse to copy those.
    let lock = match times.weights[0] {
        0 => Lock::default(),
        _ => Lock::awaited_by(&UserMemory, layout, java_thread(layout, task)).unwrap_or_default(),
    };
    let place = match setting!(is_always_on) {
        0 => 0,
        _ => review_wait(times.since, times.woken, times.end, lock.address),
    };
    let is_unwanted = setting!(walks_only_locks) != 0
        && lock.address == 0
        && !is_followed
        && !times.is_spot_check(state.thread_id)
        && reentered_lock(state.thread_id, times.since).is_none();
    if is_unwanted {
        return None;
    }
    if idle::is_known_place(state.thread_id, place, now) {
        return report(state, &times, place).and(None);
    }
    let blocking = task::blocking(task::saved_registers()?, state.run_state);
    state.owes_context = (layout.has_recipe != 0 && is_compacting(&UserMemory, layout)).into();
    let mut sample = Sample::resume(begin_wait_sample(state.process_id, now))?;
    let header = sample.header();
    (header.wait, header.lock, header.place) = (times, lock, place);
    (header.blocking, header.is_followed) = (blocking, is_followed.into());
    header.flags |= state.flags;
    Some(sample)
}

/// Returns the index of the sample's scratch entry, or `NO_SAMPLE`. It is global, since
/// many paths lead here, and the verifier would follow it for each.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_wait_sample(process_id: u32, time: u64) -> u32 {
    Sample::begin(EVENT_SWITCH, process_id, time).map_or(NO_SAMPLE, |sample| sample.index())
}

/// Does what an always-on recording adds to the return of the current task, which may have waited for
/// a `lock`. Returns the hash of its idle place, or zero. It is global for the verifier's sake too.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn review_wait(since: u64, woken: u64, end: u64, lock: u64) -> u64 {
    let times = WaitTimes { since, woken, end, weights: [0; 2] };
    if lock != 0 {
        lookout::note_lock_wait(&times);
        return 0;
    }
    let Some(state) = state_of(task::current()) else { return 0 };
    layout_of(state.process_id).map_or(0, |layout| idle::place_of(state, layout, &times))
}

/// Reports a wait for which there is no stack.
#[inline(always)]
fn report_unwalked(state: &ThreadState, times: &WaitTimes) -> Option<()> {
    report(state, times, 0)
}

/// Reports a wait without a walk. `place` is zero unless userspace already has its stack.
#[inline(always)]
fn report(state: &ThreadState, times: &WaitTimes, place: u64) -> Option<()> {
    let sent = send(|record: &mut UnwalkedWait| {
        *record = UnwalkedWait {
            tag: Tag { kind: RECORD_UNWALKED_WAIT, ..Tag::default() },
            times: *times,
            jvm: state.jvm,
            thread_id: state.thread_id,
            flags: state.flags.into(),
            place,
        }
    });
    if sent.is_none() {
        loss::add_unwalked_wait(state, times);
    }
    sent
}
