//! The programs: two drivers for the one step function. The loader picks one.
#![no_std]
#![no_main]

mod maps;
mod sample;
mod target;
mod task;

use core::ffi::c_void;

use aya_ebpf::{helpers::generated::bpf_loop, macros::perf_event, programs::PerfEventContext};
use jprof_common::{
    kernel::{TAIL_FINISH, TAIL_WALK},
    unwind::MAX_STEPS,
};

use crate::{maps::PROGRAMS, sample::Sample};

/// With `TAIL_CALLS`, enough steps for the deepest stack, and few enough for Linux 5.10's verifier.
const STEPS_PER_TAIL_CALL: u32 = 72;
/// The kernel allows 32, and the last must be left for `tail_finish`.
const TAIL_CALLS: u32 = 31;

#[perf_event]
pub fn cpu_loop(context: PerfEventContext) -> u32 {
    extern "C" fn step(_index: u64, sample: &mut Sample) -> i64 {
        sample.step().into()
    }
    if let Some(mut sample) = Sample::begin(&context) {
        // SAFETY: `step` has the signature of a loop callback, and `sample` outlives the call.
        unsafe { bpf_loop(MAX_STEPS, step as *mut c_void, (&raw mut sample).cast(), 0) };
        sample.log_failure(&context);
        sample.finish(&context);
    }
    0
}

#[perf_event]
pub fn cpu_tail(context: PerfEventContext) -> u32 {
    if Sample::begin(&context).is_some() {
        tail_call(&context, TAIL_WALK);
    }
    0
}

#[perf_event]
pub fn tail_walk(context: PerfEventContext) -> u32 {
    let Some(mut sample) = Sample::resume() else { return 0 };
    if !(0..STEPS_PER_TAIL_CALL).any(|_| sample.step()) && sample.count_tail_call() < TAIL_CALLS {
        tail_call(&context, TAIL_WALK);
    }
    tail_call(&context, TAIL_FINISH);
    0
}

#[perf_event]
pub fn tail_finish(context: PerfEventContext) -> u32 {
    if let Some(sample) = Sample::resume() {
        sample.finish(&context);
    }
    0
}

#[inline(always)]
fn tail_call(context: &PerfEventContext, program: u32) {
    // SAFETY: this program holds no reference that the kernel would need it to release.
    unsafe { PROGRAMS.tail_call(context, program) };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can come here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
