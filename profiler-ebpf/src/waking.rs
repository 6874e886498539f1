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

/// Notes the wake-up. Returns the woken task if its wait may be walked and the current thread is its
/// true waker.
#[inline(always)]
pub fn note(context: &RawTracePointContext) -> Option<u64> {
    let sleeper: u64 = context.arg(0);
    let state = state_of(sleeper).filter(|state| state.can_be_woken())?;
    let now = task::now();
    state.wake(now);
    if state.is_away() && state.is_limited != 0 {
        throttle::report_if_throttled(sleeper, state, now);
    }
    let is_signalled =
        state.is_away() && state.may_be_walked() && note_waker(sleeper, state).is_some();
    own_work::end_hook(now);
    is_signalled.then_some(sleeper)
}

#[inline(never)]
fn note_waker(sleeper: u64, state: &mut ThreadState) -> Option<()> {
    // An interrupt wakes threads too, on whichever stack it finds. Only a true waker is in a system
    // call on the futex that the sleeper waits at.
    if task::process_id()? != state.process_id || !task::has_same_first_argument(sleeper)? {
        return None;
    }
    state.flags |= FLAG_SIGNALLED;
    state.waker = task::thread_id().unwrap_or(0);
    state.last_read_of_waker.address = 0;
    state.last_read_of_waker = state_of(task::current())?.last_read;
    Some(())
}

/// Returns a sample of the current thread if it is handing a lock on to `sleeper`.
#[inline(always)]
pub fn begin_release(sleeper: u64) -> Option<Sample> {
    let state = state_of(sleeper)?;
    let layout = layout_of(state.process_id)?;
    let lock = match Lock::awaited_by(&UserMemory, layout, java_thread(layout, sleeper)) {
        Some(lock) => lock,
        None => reentered_lock(state.thread_id, state.away_since)?,
    };
    let mut sample = Sample::begin(EVENT_RELEASE, state.process_id, state.woken)?;
    (sample.header().lock, sample.header().woken_thread) = (lock, state.thread_id.into());
    Some(sample)
}
