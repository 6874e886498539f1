//! Begins the sample for a tick of a CPU's timer.

use core::{mem::replace, ops::Range};

use aya_ebpf::programs::PerfEventContext;
use jprof_common::{own_work::TickOwner, record::EVENT_TIMER};

use crate::{own_work, perf::interrupted_pc, sample::Sample, scratch::Scratch, task};

#[inline(always)]
pub fn begin(context: &PerfEventContext) -> Option<Sample> {
    let now = task::now();
    // SAFETY: the kernel passes a valid context.
    let period = unsafe { (*context.ctx).sample_period };
    let owner = own_work::take_tick(context, now, period).unwrap_or(TickOwner::CurrentTask);
    if owner == TickOwner::EarlierTask {
        return None;
    }
    let last_tick = replace_last_tick(now)?;
    let mut sample = Sample::begin(EVENT_TIMER, task::process_id()?, now)?;
    sample.header().weight = if last_tick == 0 { period } else { now.wrapping_sub(last_tick) };
    sample.note_interrupted_pc(interrupted_pc(context));
    sample.note_own_work(owner == TickOwner::Jprof);
    Some(sample)
}

/// Begins a sample of the task that is leaving the CPU, for a tick that is due and has not fired.
///
/// The scheduler runs with interrupts off, so that tick would land in the next task. A thread that
/// switches very often would lose a tenth of its running time that way.
#[inline(always)]
pub fn begin_held_tick(now: u64) -> Option<Sample> {
    let owner = own_work::take_held_tick(now)?;
    let last_tick = replace_last_tick(now)?;
    let mut sample = Sample::begin(EVENT_TIMER, task::process_id()?, now)?;
    sample.header().weight = now.wrapping_sub(last_tick);
    sample.header().is_held_tick = 1;
    sample.note_own_work(owner == TickOwner::Jprof);
    Some(sample)
}

#[inline(always)]
fn replace_last_tick(now: u64) -> Option<u64> {
    let scratch = Scratch::at(Scratch::index(EVENT_TIMER))?;
    scratch.last_tick_task = task::current();
    Some(replace(&mut scratch.last_tick, now))
}

/// Returns the task that this CPU's last tick has found, if that tick lies in `range`.
#[inline(always)]
pub fn task_at_last_tick(range: Range<u64>) -> Option<u64> {
    let scratch = Scratch::at(Scratch::index(EVENT_TIMER))?;
    let task = scratch.last_tick_task;
    (range.contains(&scratch.last_tick) && task != task::current()).then_some(task)
}
