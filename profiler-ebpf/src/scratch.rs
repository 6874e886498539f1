//! The working memory of a sample. It lives in a map, because the BPF stack has only 512 bytes.

use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use jprof_common::{
    context::{MAX_OUTPUT_BYTES, Reader},
    details::Details,
    record::{
        EVENT_ALLOCATION, EVENT_NATIVE, EVENT_PERF, EVENT_RELEASE, EVENT_REPLY, EVENT_RESPONSE,
        EVENT_SWITCH, Frame, MAX_FRAMES, SampleHeader, StartRecord,
    },
    unwind::Walk,
};

use crate::{
    maps::{self, SCRATCH, setting},
    target::StackWindow,
    task::SavedRegisters,
};

/// The size of a record's body. The verifier assumes that every length is the largest that its mask
/// allows, so the body is larger than any real record needs.
const BODY_BYTES: usize = MAX_FRAMES * size_of::<Frame>() + 2048 + MAX_OUTPUT_BYTES;

#[repr(C)]
pub struct Record {
    pub header: SampleHeader,
    pub body: [u64; BODY_BYTES / 8],
}

impl Record {
    #[inline(always)]
    pub fn frames(&mut self) -> &mut [Frame; MAX_FRAMES] {
        // SAFETY: the body is large enough and aligned for the frames, and any bytes are a valid
        // frame.
        unsafe { &mut *self.body.as_mut_ptr().cast() }
    }
}

#[repr(C)]
pub struct Scratch {
    users: u64,
    pub process_id: u32,
    /// Non-zero if the sample has no kernel frames, or only ones that would tell the user nothing.
    pub omits_kernel: u32,
    /// Non-zero if the timer's tick fell in another of jprof's programs.
    pub is_own_work: u32,
    pub last_wakeup: u64,
    /// When this CPU's last tick was taken, whichever task was running.
    pub last_tick: u64,
    /// The task that was running then.
    pub last_tick_task: u64,
    pub details: Details,
    pub saved_registers: SavedRegisters,
    pub start: StartRecord,
    pub window: StackWindow,
    pub walk: Walk,
    pub context: Reader,
    /// The JVM's stage of collection at the time when the reading of the context began.
    pub collection_stage: u64,
    pub record: Record,
}

impl Scratch {
    /// Returns the index of this CPU's entry for `event`. One event can interrupt another's walk,
    /// so they have separate entries. The two kinds of uprobe share one.
    #[inline(always)]
    pub fn index(event: u8) -> u32 {
        let first = match event {
            EVENT_SWITCH => setting!(first_switch_scratch),
            EVENT_RELEASE => setting!(first_release_scratch),
            EVENT_ALLOCATION | EVENT_NATIVE => setting!(first_allocation_scratch),
            EVENT_RESPONSE | EVENT_REPLY => setting!(first_response_scratch),
            EVENT_PERF => setting!(first_perf_scratch),
            _ => 0,
        };
        // SAFETY: the helper takes no arguments.
        first + unsafe { bpf_get_smp_processor_id() }
    }

    #[inline(always)]
    pub fn at(index: u32) -> Option<&'static mut Self> {
        // SAFETY: most programs run one at a time on a CPU, and the others take turns by
        // `claim`. A tick that is taken at a switch uses the timer's entry, but interrupts are off
        // there, so the timer cannot fire.
        unsafe { SCRATCH.get_ptr_mut(index)?.as_mut() }
    }

    /// Returns whether the caller may use this entry. The program of a uprobe or of a socket
    /// can be preempted by another thread's on the same CPU, which must then give up its sample.
    #[inline(always)]
    pub fn claim(&mut self, event: u8) -> bool {
        let is_on_socket = event == EVENT_RESPONSE || event == EVENT_REPLY;
        !(is_uprobe(event) || is_on_socket) || maps::claim(&mut self.users)
    }

    #[inline(always)]
    pub fn release(&mut self) {
        // Only programs that can be preempted count themselves as users.
        if self.users != 0 {
            maps::add_atomically(&mut self.users, -1);
        }
    }
}

#[inline(always)]
pub fn is_uprobe(event: u8) -> bool {
    event == EVENT_ALLOCATION || event == EVENT_NATIVE
}
