//! The perf event that the user has named has happened.

use jprof_common::record::EVENT_PERF;

use crate::{maps::THINNING, sample::Sample, task};

/// `count` is how many times it has happened, in the profiled JVM with this `process_id`.
#[inline(always)]
pub fn begin(process_id: u32, count: u64) -> Option<Sample> {
    // SAFETY: the entry is this CPU's, and the kernel runs one such program at a time on it.
    let stands_for = unsafe { THINNING.get_ptr_mut(0)?.as_mut() }?.next(task::now, task::random);
    if stands_for == 0 {
        return None;
    }
    let mut sample = Sample::begin(EVENT_PERF, process_id, task::now())?;
    sample.header().weight = count.wrapping_mul(stands_for);
    Some(sample)
}
