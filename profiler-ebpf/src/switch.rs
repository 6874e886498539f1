//! A thread leaves its CPU, and comes back. This runs for every switch on the host.

use aya_ebpf::programs::RawTracePointContext;
use jprof_common::{
    context::is_compacting,
    lock::Lock,
    record::{EVENT_SWITCH, FLAG_PREEMPTED, FLAG_WOKEN_EARLY, RECORD_UNWALKED_WAIT, Tag},
    short_waits::{Budget, Lots, THREAD_WALK_NANOS},
    switch::{
        LONG_WAIT_NANOS, ROLE_OTHER, TASK_DEAD, TASK_RUNNING, ThreadState, UnwalkedWait, WaitTimes,
        is_spot_check,
    },
};

use crate::{
    loss,
    maps::{CPU_BUDGET, REENTRIES, layout_of, send, setting},
    own_work, pause,
    sample::Sample,
    target::{UserMemory, java_thread},
    task,
    threads::{self, first_state, state_of},
    throttle,
};

/// A thread can be woken while it is on its way into the scheduler, which takes at most this.
const FALLING_ASLEEP_NANOS: u64 = 20_000;

#[inline(always)]
pub fn note(context: &RawTracePointContext) {
    let (leaving, arriving) = (own_state(context.arg(1)), state_of(context.arg(2)));
    if leaving.is_none() && arriving.is_none() {
        return;
    }
    let now = task::now();
    if let Some(state) = arriving {
        state.back = now;
    }
    if let Some(state) = leaving {
        leave(context.arg(1), state, now, context.arg::<u64>(0) as u8 != 0);
    }
    own_work::end_hook(now);
}

/// `task` is the current one.
#[inline(always)]
fn own_state(task: u64) -> Option<&'static mut ThreadState> {
    match state_of(task) {
        Some(known) => Some(known),
        None => threads::add(task, &first_state(task, task::process_id()?)?),
    }
}

#[inline(always)]
fn leave(task: u64, state: &mut ThreadState, now: u64, is_forced: bool) -> Option<()> {
    let run_state = task::own_run_state()?;
    if state.away_since != 0 {
        // On some kernels the tracepoints miss a few switches.
        let unseen = state.unseen_arrival(now, task::nanos_since_arrival(task)?);
        if let Some(times) = end_wait(state, if state.back == 0 { unseen } else { state.back }) {
            report_unwalked(state, &times);
        }
    }
    if run_state == TASK_DEAD {
        threads::remove(task);
        return None;
    }
    if state.role != ROLE_OTHER {
        pause::observe(state, now);
    }
    let run_state = if is_forced { TASK_RUNNING } else { run_state };
    if run_state == TASK_RUNNING {
        if throttle::may_hold_current() {
            throttle::check(task, state, now);
        }
        if setting!(times_preemption) == 0 {
            return None;
        }
    }
    if setting!(returns_at_system_call) != 0 {
        state.place = task::user_place()?;
    }
    begin_wait(state, now, run_state);
    Some(())
}

#[inline(always)]
pub fn begin_wait(state: &mut ThreadState, now: u64, run_state: u32) {
    let is_preempted = run_state == TASK_RUNNING;
    let early = u8::from(now.abs_diff(state.woken) < FALLING_ASLEEP_NANOS) * FLAG_WOKEN_EARLY;
    (state.flags, state.woken) = if is_preempted { (FLAG_PREEMPTED, now) } else { (early, 0) };
    (state.back, state.away_since, state.run_state) = (0, now, run_state.into());
}

/// The lock that a thread has been seen to take back, within its wait that began at `since`.
#[inline(always)]
pub fn reentered_lock(thread_id: u32, since: u64) -> Option<Lock> {
    // SAFETY: the map is preallocated, so the memory stays valid, and any bytes are an entry.
    let reentry = unsafe { REENTRIES.get(thread_id) }?;
    (reentry.seen_at >= since).then_some(reentry.lock)
}

/// The current task is back from the scheduler. Returns a sample if its wait is to be walked.
#[inline(always)]
pub fn begin<Context>(_: &Context) -> Option<Sample> {
    let task = task::current();
    let state = state_of(task).filter(|state| state.away_since != 0)?;
    let (now, is_followed) =
        (if state.back == 0 { task::now() } else { state.back }, state.is_followed());
    let times = end_wait(state, now)?;
    if setting!(returns_at_system_call) != 0 && task::user_place()? != state.place {
        // It waited outside a system call, and has run on since.
        return report_unwalked(state, &times).and(None);
    }
    let is_same_process = task::process_id() == Some(state.process_id);
    let Some(layout) = layout_of(state.process_id).filter(|_| is_same_process) else {
        // The JVM is no longer profiled, or another task has the address of one that ended unseen.
        threads::remove(task);
        return None;
    };
    let lock = match times.weights[0] {
        0 => None,
        _ => Lock::awaited_by(&UserMemory, layout, java_thread(layout, task)),
    };
    let is_unwanted = setting!(walks_only_locks) != 0
        && lock.is_none()
        && !is_followed
        && !is_spot_check(&times, state.thread_id)
        && reentered_lock(state.thread_id, times.since).is_none();
    if is_unwanted {
        return None;
    }
    let blocking = task::blocking(task::saved_registers()?, state.run_state);
    state.owes_context = (layout.has_recipe != 0 && is_compacting(&UserMemory, layout)).into();
    let mut sample = Sample::begin(EVENT_SWITCH, state.process_id, now)?;
    let header = sample.header();
    (header.wait, header.lock) = (times, lock.unwrap_or_default());
    (header.blocking, header.is_followed) = (blocking, is_followed.into());
    header.flags |= state.flags;
    Some(sample)
}

/// Returns the wait if it has any weight.
#[inline(always)]
fn end_wait(state: &mut ThreadState, now: u64) -> Option<WaitTimes> {
    if state.woken == 0 && state.flags & FLAG_WOKEN_EARLY != 0 {
        state.woken = state.away_since;
    }
    let mut times = state.wait_until(now);
    if state.is_followed() {
        state.caught_end = times.end;
    }
    let is_needed = state.is_followed() || state.owes_context != 0;
    let is_certain = is_needed || times.end - times.since >= LONG_WAIT_NANOS;
    (state.away_since, state.woken, state.owes_context) = (0, 0, 0);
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
fn report_unwalked(state: &ThreadState, times: &WaitTimes) -> Option<()> {
    let sent = send(|record: &mut UnwalkedWait| {
        *record = UnwalkedWait {
            tag: Tag { kind: RECORD_UNWALKED_WAIT, ..Tag::default() },
            times: *times,
            jvm: state.jvm,
            thread_id: state.thread_id,
            flags: state.flags.into(),
        }
    });
    if sent.is_none() {
        loss::add_unwalked_wait(state, times);
    }
    sent
}
