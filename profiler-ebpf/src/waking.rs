//! Notes when a blocked thread is woken, and samples a waker that hands it a lock. This hook runs
//! for every wake-up on the host, on the waker's stack.

use aya_ebpf::programs::RawTracePointContext;
use jprof_common::{
    lock::Lock,
    record::{EVENT_RELEASE, FLAG_SIGNALLED},
    wait::ThreadState,
};

use crate::{
    maps::layout_of,
    own_work,
    sample::Sample,
    switch::reentered_lock,
    target::{UserMemory, java_thread},
    task,
    threads::state_of,
    throttle,
};

/// Notes the wake-up. Returns the woken thread's state if its wait may be walked and the current
/// thread is its true waker.
#[inline(always)]
pub fn note(context: &RawTracePointContext) -> Option<&'static ThreadState> {
    let sleeper: u64 = context.arg(0);
    let state = state_of(sleeper).filter(|state| state.can_be_woken())?;
    let now = task::now();
    let is_signalled = wake(sleeper, state, now).is_some();
    own_work::end_hook(now);
    is_signalled.then_some(state)
}

#[inline(always)]
fn wake(sleeper: u64, state: &mut ThreadState, now: u64) -> Option<()> {
    state.wake(now);
    if !state.is_away() {
        return None;
    }
    if state.is_limited != 0 {
        throttle::report_if_throttled(sleeper, state, now);
    }
    if !state.may_be_walked() {
        return None;
    }
    // An interrupt wakes threads too, on whichever stack it finds. Only a true waker is in a system
    // call on the futex that the sleeper waits at.
    if task::process_id()? != state.process_id || !task::has_same_first_argument(sleeper)? {
        return None;
    }
    state.flags |= FLAG_SIGNALLED;
    state.waker = task::thread_id().unwrap_or(0).into();
    state.last_read_of_waker.address = 0;
    state.last_read_of_waker = state_of(task::current())?.last_read;
    Some(())
}

/// Returns a sample of the current thread if it is handing a lock on.
#[inline(always)]
pub fn begin(context: &RawTracePointContext) -> Option<Sample> {
    let state = note(context)?;
    let layout = layout_of(state.process_id)?;
    let lock = match Lock::awaited_by(&UserMemory, layout, java_thread(layout, context.arg(0))) {
        Some(lock) => lock,
        None => reentered_lock(state.thread_id, state.away_since)?,
    };
    let mut sample = Sample::begin(EVENT_RELEASE, state.process_id, state.woken)?;
    (sample.header().lock, sample.header().woken_thread) = (lock, state.thread_id.into());
    Some(sample)
}
