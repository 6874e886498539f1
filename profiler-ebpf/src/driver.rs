//! Repeats the steps of a sample until its context is read and its stack is walked.
//!
//! The verifier follows every round of a loop, and gives up after a million instructions. But it
//! checks a *global* function only once, whoever calls it. So the steps lie in global functions,
//! and the loops around those cost the verifier only a call for each round.
//!
//! `no_mangle` makes a function global. Linux 5.10 lets such a function take and return only
//! numbers, so each takes the index of the sample's scratch entry and looks the sample up again.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use jprof_common::{context::MAX_STEPS_TAKEN, unwind::MAX_STEPS};

use crate::{sample::Sample, scratch::Scratch, switch, wait_details};

/// Several steps share a call, since each call looks up the JVM in a hash map.
const WALK_STEPS_PER_CALL: u32 = 3;
const CONTEXT_STEPS_PER_CALL: u32 = 8;
/// The walk has two nested loops, so that the verifier follows their sum and not their product.
const INNER_ROUNDS: u32 = 96;
const OUTER_ROUNDS: u32 = MAX_STEPS.div_ceil(INNER_ROUNDS * WALK_STEPS_PER_CALL);

/// What a global function returns: whether its work is over.
const OVER: i32 = 1;
const UNFINISHED: i32 = 0;

/// Stands for no sample, in place of the index of a scratch entry.
pub const NO_SAMPLE: u32 = u32::MAX;

/// Takes a sample if `begin` starts one.
///
/// All functions in a chain of calls share 512 bytes of stack. So each stage is a function of its
/// own, and this one, which lies under them all, keeps next to nothing on the stack.
#[inline(always)]
pub fn sample<C: EbpfContext>(context: &C, begin: impl FnOnce(&C) -> Option<Sample>) {
    let index = begin_sample(context, begin);
    if index != NO_SAMPLE {
        read_context(index);
        walk_stack(index);
        finish_sample(context.as_ptr(), index);
    }
}

/// Takes a sample as [`sample`] does, and sends the details of the wait that has just ended.
#[inline(always)]
pub fn sample_wait<C: EbpfContext>(context: &C) {
    if !switch::may_have_wait() {
        return;
    }
    let index = begin_sample(context, |_| switch::begin());
    if index != NO_SAMPLE {
        describe_wait(index);
        read_context(index);
        walk_stack(index);
        finish_sample(context.as_ptr(), index);
    }
}

/// Takes a sample as [`sample`] does, but reads only the thread's context and not its stack.
#[inline(always)]
pub fn sample_context<C: EbpfContext>(context: &C, begin: impl FnOnce(&C) -> Option<Sample>) {
    let index = begin_sample(context, begin);
    if index != NO_SAMPLE {
        read_context(index);
        finish_sample(context.as_ptr(), index);
    }
}

#[inline(never)]
fn begin_sample<C>(context: &C, begin: impl FnOnce(&C) -> Option<Sample>) -> u32 {
    begin(context).map_or(NO_SAMPLE, |sample| sample.index())
}

#[inline(never)]
fn finish_sample(context: *mut c_void, index: u32) {
    // The JVM can have been removed from the map during the walk.
    if let Some(sample) = Sample::resume(index) {
        sample.finish(context);
    }
    if let Some(scratch) = Scratch::at(index) {
        scratch.release();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn describe_wait(index: u32) -> i32 {
    let Some(mut sample) = Sample::resume(index) else { return UNFINISHED };
    sample.send_details(wait_details::read);
    OVER
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_context(index: u32) -> i32 {
    if Sample::resume(index).and_then(|mut sample| sample.begin_context()).is_none() {
        return OVER;
    }
    repeat(MAX_STEPS_TAKEN.div_ceil(CONTEXT_STEPS_PER_CALL), context_steps, index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn context_steps(index: u32) -> i32 {
    let Some(mut sample) = Sample::resume(index) else { return OVER };
    let Some(recipe) = sample.recipe() else { return OVER };
    for _ in 0..CONTEXT_STEPS_PER_CALL {
        if sample.context_step(recipe) {
            return OVER;
        }
    }
    UNFINISHED
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_stack(index: u32) -> i32 {
    repeat(OUTER_ROUNDS, walk_stretch, index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_stretch(index: u32) -> i32 {
    repeat(INNER_ROUNDS, walk_steps, index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_steps(index: u32) -> i32 {
    let Some(mut sample) = Sample::resume(index) else { return OVER };
    for _ in 0..WALK_STEPS_PER_CALL {
        sample.fast_forward();
        if sample.step() {
            return OVER;
        }
    }
    UNFINISHED
}

#[inline(always)]
fn repeat(rounds: u32, function: extern "C" fn(u32) -> i32, index: u32) -> i32 {
    for _ in 0..rounds {
        if function(index) != UNFINISHED {
            return OVER;
        }
    }
    UNFINISHED
}
