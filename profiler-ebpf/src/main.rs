//! The programs: for each event, two drivers of the one step function. The loader picks one.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod allocation;
mod eden;
mod loss;
mod maps;
mod native;
mod own_work;
mod pause;
mod perf;
mod probe;
mod sample;
mod scratch;
mod survivor;
mod switch;
mod target;
mod task;
mod thread_scan;
mod threads;
mod throttle;
mod waking;

use core::{ffi::c_void, mem::replace};

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_loop,
    macros::{kprobe, perf_event, raw_tracepoint, uprobe, uretprobe},
    maps::ProgramArray,
    programs::{
        PerfEventContext, ProbeContext, RawTracePointContext, RetProbeContext, TracePointContext,
    },
};
use jprof_common::{
    arch::{NATIVE, PC, Processor},
    context::{MAX_STEPS_TAKEN, Recipe},
    kernel::{TAIL_CONTEXT, TAIL_FINISH, TAIL_WALK},
    record::{EVENT_ALLOCATION, EVENT_PERF, EVENT_RELEASE, EVENT_SWITCH, EVENT_TIMER},
    unwind::MAX_STEPS,
};

use crate::{
    maps::{
        ALLOCATION_PARTS, COLLECTION_PARTS, KPROBE_PARTS, PERF_PARTS, RELEASE_PARTS, SWITCH_PARTS,
        TIMER_PARTS, TRACED_PARTS, layout_of,
    },
    probe::Call,
    sample::Sample,
    scratch::Scratch,
};

/// With `TAIL_CALLS`, enough steps for the deepest stack, and few enough for Linux 5.10's verifier.
const STEPS_PER_TAIL_CALL: u32 = 72;
/// The kernel allows 32, and the last must be left for the program that finishes.
const TAIL_CALLS: u32 = 31;
/// So many of those may go to the context.
const CONTEXT_TAIL_CALLS: u32 = 2;

#[perf_event]
pub fn timer_loop(context: PerfEventContext) -> u32 {
    if let Some(sample) = begin_timer(&context).map(walk_in_loop) {
        sample.log_failure(&context);
        sample.finish(&context);
    }
    0
}

#[raw_tracepoint]
pub fn note_switch(context: RawTracePointContext) -> u32 {
    switch::note(&context);
    0
}

/// Where the holders of locks are wanted, the programs for releases do this too.
#[raw_tracepoint]
pub fn note_waking(context: RawTracePointContext) -> u32 {
    waking::note(&context);
    0
}

#[uretprobe]
pub fn note_return(context: RetProbeContext) -> u32 {
    native::leave(&Call(&ProbeContext::new(context.as_ptr())));
    0
}

#[uprobe]
#[inline(always)]
pub fn note_collection(context: ProbeContext) -> u32 {
    if survivor::note_collection(&Call(&context)) == Some(true) {
        tail_call(&context, &COLLECTION_PARTS, 0);
    }
    0
}

trait Verdict {
    /// What a driver returns. With zero, the kernel records nothing itself.
    const VERDICT: u32 = 0;
}

impl Verdict for PerfEventContext {}
impl Verdict for ProbeContext {}
impl Verdict for RawTracePointContext {}

impl Verdict for TracePointContext {
    /// Zero would hide the event from every other tool. aya's attribute always returns that, so
    /// these programs do without it.
    const VERDICT: u32 = 1;
}

macro_rules! loop_driver {
    ($(#[$kind:meta])+ $context:ty, $begin:path, $name:ident) => {
        $(#[$kind])+
        pub fn $name(context: $context) -> u32 {
            if let Some(sample) = $begin(&context).map(walk_in_loop) {
                sample.finish(&context);
            }
            <$context>::VERDICT
        }
    };
}

loop_driver!(
    #[raw_tracepoint]
    RawTracePointContext,
    switch::begin,
    switch_loop
);
loop_driver!(
    #[kprobe]
    ProbeContext,
    switch::begin,
    kprobe_loop
);
loop_driver!(
    #[raw_tracepoint]
    RawTracePointContext,
    waking::begin,
    release_loop
);
loop_driver!(
    #[uprobe]
    ProbeContext,
    probe::begin,
    allocation_loop
);
loop_driver!(
    #[perf_event]
    PerfEventContext,
    begin_counter,
    perf_loop
);
loop_driver!(
    #[unsafe(no_mangle)]
    #[unsafe(link_section = "tracepoint")]
    TracePointContext,
    begin_tracepoint,
    traced_loop
);

/// aya has no attribute for iterators.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn scan_threads(context: &thread_scan::TaskContext) -> i32 {
    thread_scan::visit(context);
    0
}

#[inline(always)]
fn begin_timer(context: &PerfEventContext) -> Option<Sample> {
    let now = task::now();
    let last_tick = replace(&mut Scratch::at(Scratch::index(EVENT_TIMER))?.last_tick, now);
    // SAFETY: the kernel passes a valid context.
    let period = unsafe { (*context.ctx).sample_period };
    let is_own_work = own_work::take_tick(context, now, period) == Some(true);
    let mut sample = Sample::begin(EVENT_TIMER, task::process_id()?, now)?;
    sample.header().weight = if last_tick == 0 { period } else { now.wrapping_sub(last_tick) };
    sample.note_interrupted_pc(interrupted_pc(context));
    sample.note_own_work(is_own_work);
    Some(sample)
}

#[inline(always)]
fn begin_counter(context: &PerfEventContext) -> Option<Sample> {
    let process_id = task::process_id()?;
    let layout = layout_of(process_id)?;
    // SAFETY: the kernel passes a valid context.
    let (count, address) = unsafe { ((*context.ctx).sample_period, (*context.ctx).addr) };
    let is_watchpoint = const { matches!(NATIVE.processor, Processor::X86_64) }
        && address != 0
        && address == layout.allocation.eden_top;
    let mut sample = match is_watchpoint {
        true => eden::begin(context, process_id, layout)?,
        false => perf::begin(process_id, count)?,
    };
    sample.note_interrupted_pc(interrupted_pc(context));
    Some(sample)
}

#[inline(always)]
fn begin_tracepoint(_: &TracePointContext) -> Option<Sample> {
    let process_id = task::process_id()?;
    layout_of(process_id)?;
    perf::begin(process_id, 1)
}

#[inline(always)]
fn interrupted_pc(context: &PerfEventContext) -> u64 {
    // SAFETY: the context begins with the registers.
    unsafe { *context.as_ptr().cast::<u64>().add(const { NATIVE.saved_word(PC) }) }
}

#[inline(always)]
fn walk_in_loop(mut sample: Sample) -> Sample {
    extern "C" fn step(_index: u64, sample: &mut Sample) -> i64 {
        sample.fast_forward();
        sample.step().into()
    }
    extern "C" fn context_step(_index: u64, (sample, recipe): &mut (Sample, &Recipe)) -> i64 {
        sample.context_step(recipe).into()
    }
    if let Some(recipe) = sample.begin_context() {
        let mut both = (sample, recipe);
        // SAFETY: `context_step` has the signature of a loop callback, and `both` outlives the call.
        unsafe {
            bpf_loop(MAX_STEPS_TAKEN, context_step as *mut c_void, (&raw mut both).cast(), 0)
        };
        sample = both.0;
    }
    // SAFETY: the same holds for `step` and `sample`.
    unsafe { bpf_loop(MAX_STEPS, step as *mut c_void, (&raw mut sample).cast(), 0) };
    sample
}

/// A tail call reaches only programs of the caller's own type, so each event has its own four.
macro_rules! tail_call_driver {
    ($(#[$kind:meta])+ $context:ty, $event:ident, $begin:path, $parts:ident, $first:ident, $read:ident, $walk:ident, $finish:ident) => {
        $(#[$kind])+
        pub fn $first(context: $context) -> u32 {
            let Some(mut sample) = $begin(&context) else { return <$context>::VERDICT };
            if sample.begin_context().is_some() {
                tail_call(&context, &$parts, TAIL_CONTEXT);
            }
            tail_call(&context, &$parts, TAIL_WALK);
            <$context>::VERDICT
        }

        $(#[$kind])+
        pub fn $read(context: $context) -> u32 {
            let Some(mut sample) = Sample::resume($event) else { return <$context>::VERDICT };
            let is_over = sample.context_steps(MAX_STEPS_TAKEN / CONTEXT_TAIL_CALLS);
            if sample.count_tail_call() < CONTEXT_TAIL_CALLS && !is_over {
                tail_call(&context, &$parts, TAIL_CONTEXT);
            }
            tail_call(&context, &$parts, TAIL_WALK);
            <$context>::VERDICT
        }

        $(#[$kind])+
        pub fn $walk(context: $context) -> u32 {
            let Some(mut sample) = Sample::resume($event) else { return <$context>::VERDICT };
            if !sample.steps(STEPS_PER_TAIL_CALL) && sample.count_tail_call() < TAIL_CALLS {
                tail_call(&context, &$parts, TAIL_WALK);
            }
            tail_call(&context, &$parts, TAIL_FINISH);
            <$context>::VERDICT
        }

        $(#[$kind])+
        pub fn $finish(context: $context) -> u32 {
            if let Some(sample) = Sample::resume($event) {
                sample.finish(&context);
            }
            <$context>::VERDICT
        }
    };
}

tail_call_driver!(
    #[perf_event]
    #[inline(always)]
    PerfEventContext,
    EVENT_TIMER,
    begin_timer,
    TIMER_PARTS,
    timer_first,
    timer_context,
    timer_walk,
    timer_finish
);
tail_call_driver!(
    #[raw_tracepoint]
    #[inline(always)]
    RawTracePointContext,
    EVENT_SWITCH,
    switch::begin,
    SWITCH_PARTS,
    switch_first,
    switch_context,
    switch_walk,
    switch_finish
);
tail_call_driver!(
    #[kprobe]
    #[inline(always)]
    ProbeContext,
    EVENT_SWITCH,
    switch::begin,
    KPROBE_PARTS,
    kprobe_first,
    kprobe_context,
    kprobe_walk,
    kprobe_finish
);
tail_call_driver!(
    #[raw_tracepoint]
    #[inline(always)]
    RawTracePointContext,
    EVENT_RELEASE,
    waking::begin,
    RELEASE_PARTS,
    release_first,
    release_context,
    release_walk,
    release_finish
);
tail_call_driver!(
    #[uprobe]
    #[inline(always)]
    ProbeContext,
    EVENT_ALLOCATION,
    probe::begin,
    ALLOCATION_PARTS,
    allocation_first,
    allocation_context,
    allocation_walk,
    allocation_finish
);
tail_call_driver!(
    #[perf_event]
    #[inline(always)]
    PerfEventContext,
    EVENT_PERF,
    begin_counter,
    PERF_PARTS,
    perf_first,
    perf_context,
    perf_walk,
    perf_finish
);
tail_call_driver!(
    #[unsafe(no_mangle)]
    #[unsafe(link_section = "tracepoint")]
    TracePointContext,
    EVENT_PERF,
    begin_tracepoint,
    TRACED_PARTS,
    traced_first,
    traced_context,
    traced_walk,
    traced_finish
);

#[inline(always)]
fn tail_call(context: &impl EbpfContext, parts: &ProgramArray, index: u32) {
    // SAFETY: this program holds no reference that the kernel would need it to release.
    unsafe { parts.tail_call(context, index) };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can come here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
