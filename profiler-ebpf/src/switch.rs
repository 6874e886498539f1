//! A thread leaves its CPU, and comes back. This runs for every switch on the host.

use aya_ebpf::{bindings::BPF_ANY, programs::RawTracePointContext};
use jprof_common::{
    kernel::LOST_SAMPLES,
    lock::Lock,
    record::{EVENT_SWITCH, FLAG_PREEMPTED, RECORD_UNWALKED_WAIT, Tag},
    short_waits::{Budget, Lots, THREAD_WALK_NANOS},
    switch::{LONG_WAIT_NANOS, ROLE_OTHER, ThreadState, UnwalkedWait, WaitTimes},
};

use crate::{
    maps::{CPU_BUDGET, THREADS, count, layout_of, send, setting},
    pause,
    sample::Sample,
    target::{UserMemory, java_thread},
    task, throttle,
};

pub const TASK_RUNNING: u32 = 0;
pub const TASK_DEAD: u32 = 0x80;

#[inline(always)]
pub fn note(context: &RawTracePointContext) {
    if setting!(returns_at_system_call) != 0
        && let Some(arriving) = state_of(context.arg(2))
    {
        arriving.back = task::now();
    }
    leave(context.arg(1), context.arg::<u64>(0) as u8 != 0);
}

#[inline(always)]
fn leave(task: u64, is_forced: bool) -> Option<()> {
    let state = match state_of(task) {
        Some(known) => known,
        None => add(task, &first_state(task)?, BPF_ANY)?,
    };
    let (run_state, now) = (task::run_state(task)?, task::now());
    if state.away_since != 0 {
        // On some kernels the tracepoints miss a few switches.
        let unseen = state.unseen_arrival(now, task::nanos_since_arrival(task)?);
        if let Some(times) = end_wait(state, unseen) {
            report_unwalked(state, &times);
        }
    }
    if run_state == TASK_DEAD {
        return THREADS.remove(task).ok();
    }
    if state.role != ROLE_OTHER {
        pause::observe(state, now);
    }
    let is_preempted = is_forced || run_state == TASK_RUNNING;
    if is_preempted {
        throttle::check(task, state, now);
        if setting!(times_preemption) == 0 {
            return None;
        }
    }
    if setting!(returns_at_system_call) != 0 {
        (state.back, state.place) = (0, task::user_place()?);
    }
    begin_wait(state, now, is_preempted);
    Some(())
}

#[inline(always)]
pub fn begin_wait(state: &mut ThreadState, now: u64, is_preempted: bool) {
    (state.flags, state.woken) = if is_preempted { (FLAG_PREEMPTED, now) } else { (0, 0) };
    state.away_since = now;
}

/// The current task is back from the scheduler. Returns a sample if its wait is to be walked.
#[inline(always)]
pub fn begin<Context>(_: &Context) -> Option<Sample> {
    let task = task::current();
    let state = state_of(task).filter(|state| state.away_since != 0)?;
    let (now, is_followed) = (task::now(), state.is_followed());
    let times = end_wait(state, now)?;
    if setting!(returns_at_system_call) != 0 && task::user_place()? != state.place {
        // It waited outside a system call, and has run on since.
        return report_unwalked(state, &times).and(None);
    }
    let Some(layout) = layout_of(state.process_id) else {
        // The JVM is no longer profiled.
        return THREADS.remove(task).ok().and(None);
    };
    let lock = match times.weights[0] {
        0 => None,
        _ => Lock::awaited_by(&UserMemory, layout, java_thread(layout, task)),
    };
    if lock.is_none() && setting!(walks_only_locks) != 0 && !is_followed {
        return None;
    }
    let mut sample = Sample::begin(EVENT_SWITCH, state.process_id, now)?;
    let header = sample.header();
    (header.wait, header.lock) = (times, lock.unwrap_or_default());
    header.flags |= state.flags;
    Some(sample)
}

/// Returns the wait if it has any weight.
#[inline(always)]
fn end_wait(state: &mut ThreadState, now: u64) -> Option<WaitTimes> {
    let mut times = state.wait_until(if state.back == 0 { now } else { state.back });
    let is_certain = state.is_followed() || times.end - times.since >= LONG_WAIT_NANOS;
    state.away_since = 0;
    if is_certain {
        return Some(times);
    }
    let lots = Budgets { thread: state.budget, now };
    let blocked = state.short_waits.weigh(times.weights[0] as u32, &lots);
    let ready = state.short_waits.weigh(times.weights[1] as u32, &lots);
    if blocked | ready == 0 {
        return None;
    }
    times.weights = [blocked, ready];
    state.budget.pay(now, THREAD_WALK_NANOS);
    cpu_budget()?.pay(now, setting!(switch_walk_nanos).into());
    Some(times)
}

struct Budgets {
    thread: Budget,
    now: u64,
}

impl Lots for Budgets {
    #[inline(always)]
    fn period(&self) -> u32 {
        self.thread.period(cpu_budget().copied().unwrap_or_default(), self.now)
    }

    #[inline(always)]
    fn random(&self) -> u32 {
        task::random()
    }
}

#[inline(always)]
fn cpu_budget() -> Option<&'static mut Budget> {
    // SAFETY: the entry belongs to this CPU, and any number is a budget.
    unsafe { CPU_BUDGET.get_ptr_mut(0)?.as_mut() }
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
fn report_unwalked(state: &ThreadState, times: &WaitTimes) -> Option<()> {
    send(|record: &mut UnwalkedWait| {
        *record = UnwalkedWait {
            tag: Tag { kind: RECORD_UNWALKED_WAIT, ..Tag::default() },
            times: *times,
            jvm: state.jvm,
            thread_id: state.thread_id,
            flags: state.flags.into(),
        }
    })
}
