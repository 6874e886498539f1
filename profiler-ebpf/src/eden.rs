//! Samples the allocations that generated code makes directly in eden on JDK 8. No probed function
//! sees them, so a watchpoint on the top of eden reports them.

use aya_ebpf::programs::PerfEventContext;
use jprof_common::{
    arch::{
        PC,
        x86_64::{ARCH, RAX, RBX, RCX, RDX, RSI},
    },
    eden::SwapRegisters,
    heap,
    layout::JvmLayout,
    memory::Memory,
    record::{EVENT_ALLOCATION, EVENT_PERF},
};

use crate::{
    allocation::{Allocation, current_tlab},
    sample::Sample,
    target::UserMemory,
    task,
};

#[inline(always)]
pub fn begin(context: &PerfEventContext, process_id: u32, layout: &JvmLayout) -> Option<Sample> {
    // The VM's own code also moves the top, but it then calls a probed function, which reports the
    // allocation.
    if !layout.code_cache.contains(register::<PC>(context)) {
        return None;
    }
    let registers = SwapRegisters {
        rax: register::<RAX>(context),
        rbx: register::<RBX>(context),
        rcx: register::<RCX>(context),
        rdx: register::<RDX>(context),
        rsi: register::<RSI>(context),
    };
    let (in_eden, address) = (registers.allocation()?, registers.rax);
    if let Some(known) = current_tlab() {
        let allocation_id = address ^ u64::from(heap::epoch(&UserMemory, layout)) << 48;
        if core::mem::replace(&mut known.last_watched, allocation_id) == allocation_id {
            return None;
        }
    }
    let helper = UserMemory.field(in_eden.class, layout.allocation.layout_helper)?;
    let needed =
        heap::object_bytes(helper, registers.rbx as u32, layout.allocation.object_alignment);
    let (object_bytes, tlab_bytes) =
        if in_eden.is_tlab { (needed, in_eden.bytes) } else { (in_eden.bytes, 0) };
    let allocation = Allocation { class: in_eden.class, address, object_bytes, tlab_bytes };
    let sampled = allocation.try_sample(layout, task::now())?;
    // A watchpoint is a perf event, so the walk uses the scratch entry of perf events.
    let mut sample = Sample::begin(EVENT_PERF, process_id, task::now())?;
    sample.header().event = EVENT_ALLOCATION;
    allocation.fill_header(layout, &sampled, sample.header());
    Some(sample)
}

#[inline(always)]
fn register<const REGISTER: u8>(context: &PerfEventContext) -> u64 {
    // SAFETY: the context begins with the registers. The read is volatile, because the verifier
    // requires each read of the context to have a constant offset.
    unsafe { context.ctx.cast::<u64>().add(const { ARCH.saved_word(REGISTER) }).read_volatile() }
}
