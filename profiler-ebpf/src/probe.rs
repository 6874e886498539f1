//! Handles the uprobes on functions that allocate or free memory. The [`Role`] of the probed
//! address says what the function does and what its arguments mean.

use aya_ebpf::{helpers::generated::bpf_get_smp_processor_id, programs::ProbeContext};
use jprof_common::{
    arch::{FP, NATIVE, PC, RESULT, SP},
    memory::Memory,
    probe::Role,
    probe::{MemoryStatus, MemoryStatusRecord},
    record::{EVENT_ALLOCATION, EVENT_NATIVE, RECORD_MEMORY_STATUS, Tag},
    unwind::Anchor,
};

use crate::{
    allocation::Allocation,
    maps::{layout_of, send},
    native,
    sample::Sample,
    target::UserMemory,
    task,
};

/// The registers at a probe.
pub struct Call<'a>(pub &'a ProbeContext);

impl Call<'_> {
    /// Reads one register. The verifier requires each read of the context to have a constant
    /// offset.
    #[inline(always)]
    fn register<const REGISTER: u8>(&self) -> u64 {
        // SAFETY: the kernel passes valid registers.
        unsafe {
            self.0.regs.cast::<u64>().add(const { NATIVE.saved_word(REGISTER) }).read_volatile()
        }
    }

    #[inline(always)]
    pub fn pc(&self) -> u64 {
        self.register::<PC>()
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.register::<SP>()
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.register::<RESULT>()
    }

    #[inline(always)]
    pub fn arguments(&self) -> [u64; 4] {
        [
            self.register::<{ NATIVE.arguments[0] }>(),
            self.register::<{ NATIVE.arguments[1] }>(),
            self.register::<{ NATIVE.arguments[2] }>(),
            self.register::<{ NATIVE.arguments[3] }>(),
        ]
    }

    /// Returns the caller's registers. The probed function must not have changed its stack yet.
    #[inline(always)]
    pub fn caller(&self) -> Anchor {
        const LINK: u8 = match NATIVE.link_register {
            Some(link) => link,
            None => PC,
        };
        let (sp, fp) = (self.sp(), self.register::<FP>());
        match LINK {
            PC => Anchor { sp: sp + 8, pc: UserMemory.get(sp).unwrap_or(0), fp },
            _ => Anchor { sp, pc: self.register::<LINK>(), fp },
        }
    }
}

/// A call that allocates native memory, and gets a sample.
pub struct SampledCall {
    pub weight: u64,
    pub bytes: u64,
}

/// Decides at random whether `bytes` get a sample, and returns its weight if so. An amount under
/// `interval` is sampled with a probability of `bytes / interval`, and weighs `interval`. A larger
/// amount is always sampled, and weighs its own size.
#[inline(always)]
pub fn sample_bytes(bytes: u64, interval: u32) -> Option<u64> {
    let threshold = (u64::from(task::random()) * u64::from(interval)) >> u32::BITS;
    (threshold < bytes).then_some(bytes.max(interval.into()))
}

#[inline(always)]
pub fn begin(context: &ProbeContext) -> Option<Sample> {
    let (process_id, call) = (task::process_id()?, Call(context));
    let layout = layout_of(process_id)?;
    let role = layout.probes.role_at(call.pc());
    if role == Role::FREE || role == Role::MUNMAP {
        native::release(layout, &call, role);
        return None;
    }
    // The time also identifies the sample, so its low byte is replaced with the CPU's number to
    // keep two CPUs from using the same time.
    // SAFETY: the helper takes no arguments.
    let now = task::now() & !0xff | u64::from(unsafe { bpf_get_smp_processor_id() } as u8);
    if role == Role::NEW_TLAB || role == Role::OUTSIDE_TLAB {
        let allocation = Allocation::of_call(layout, &call, role);
        let sampled = allocation.try_sample(layout, now)?;
        let mut sample = Sample::begin(EVENT_ALLOCATION, process_id, now)?;
        allocation.fill_header(layout, &sampled, sample.header());
        return Some(sample);
    }
    let sampled = native::enter(layout, &call, role, now)?;
    let mut sample = Sample::begin(EVENT_NATIVE, process_id, now)?;
    let header = sample.header();
    (header.weight, header.object_bytes) =
        (sampled.weight, sampled.bytes.min(u32::MAX.into()) as u32);
    Some(sample)
}

/// Tells userspace what has become of sampled memory. [`MemoryStatusRecord`] explains `subject`.
#[inline(always)]
pub fn send_status(jvm: u32, status: MemoryStatus, subject: u64, [address, length]: [u64; 2]) {
    send(|record: &mut MemoryStatusRecord| {
        let tag = Tag { kind: RECORD_MEMORY_STATUS, ..Tag::default() };
        *record =
            MemoryStatusRecord { tag, time: task::now(), jvm, status, subject, address, length };
    });
}
