//! Begins the sample for a perf event that the user has named, or for a watchpoint.

use aya_ebpf::{EbpfContext, programs::PerfEventContext};
use jprof_common::{
    arch::{NATIVE, PC, Processor},
    record::EVENT_PERF,
};

use crate::{
    eden,
    maps::{THINNING, layout_of},
    sample::Sample,
    task,
};

#[inline(always)]
pub fn begin_counter(context: &PerfEventContext) -> Option<Sample> {
    let process_id = task::process_id()?;
    let layout = layout_of(process_id)?;
    // SAFETY: the kernel passes a valid context.
    let (count, address) = unsafe { ((*context.ctx).sample_period, (*context.ctx).addr) };
    let is_watchpoint = const { matches!(NATIVE.processor, Processor::X86_64) }
        && address != 0
        && address == layout.allocation.eden_top;
    let mut sample = match is_watchpoint {
        true => eden::begin(context, process_id, layout)?,
        false => begin(process_id, count)?,
    };
    sample.note_interrupted_pc(interrupted_pc(context));
    Some(sample)
}

#[inline(always)]
pub fn begin_tracepoint() -> Option<Sample> {
    let process_id = task::process_id()?;
    layout_of(process_id)?;
    begin(process_id, 1)
}

/// Begins a sample, unless thinning skips this event. `count` is how many times the event has
/// happened in the profiled JVM with this `process_id`.
#[inline(always)]
fn begin(process_id: u32, count: u64) -> Option<Sample> {
    // SAFETY: the entry is this CPU's, and the kernel runs one such program at a time on it.
    let stands_for = unsafe { THINNING.get_ptr_mut(0)?.as_mut() }?.next(task::now, task::random);
    if stands_for == 0 {
        return None;
    }
    let mut sample = Sample::begin(EVENT_PERF, process_id, task::now())?;
    sample.header().weight = count.wrapping_mul(stands_for);
    Some(sample)
}

#[inline(always)]
pub fn interrupted_pc(context: &PerfEventContext) -> u64 {
    // SAFETY: the context begins with the registers.
    unsafe { *context.as_ptr().cast::<u64>().add(const { NATIVE.saved_word(PC) }) }
}
