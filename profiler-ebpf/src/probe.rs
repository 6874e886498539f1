//! A thread is in a function that gives or frees memory. Its role says what that means.

use aya_ebpf::{helpers::generated::bpf_get_smp_processor_id, programs::ProbeContext};
use jprof_common::{
    arch::{FP, NATIVE, PC, RESULT, SP},
    memory::Memory,
    probe::Role,
    probe::{Fate, FateRecord},
    record::{EVENT_ALLOCATION, EVENT_NATIVE, RECORD_FATE, Tag},
    unwind::Anchor,
};

use crate::{
    allocation,
    maps::{layout_of, send},
    native,
    sample::Sample,
    target::UserMemory,
    task,
};

/// The registers at a probe.
pub struct Call<'a>(pub &'a ProbeContext);

impl Call<'_> {
    /// The verifier wants each read at a fixed place.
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

    /// For a function that has not yet touched its stack.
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

/// Memory that has been chosen for a sample.
pub struct Drawn {
    pub weight: u64,
    pub bytes: u64,
}

impl Drawn {
    /// Less than `interval` is chosen with a chance in proportion, and then weighs that much.
    #[inline(always)]
    pub fn by_chance(weight: u64, bytes: u64, interval: u32) -> Option<Self> {
        let lot = (u64::from(task::random()) * u64::from(interval)) >> u32::BITS;
        (lot < weight).then_some(Self { weight: weight.max(interval.into()), bytes })
    }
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
    // It also names the sample, so no other CPU may have the same.
    // SAFETY: the helper takes no arguments.
    let now = task::now() & !0xff | u64::from(unsafe { bpf_get_smp_processor_id() } as u8);
    let (event, drawn) = match role {
        Role::NEW_TLAB | Role::OUTSIDE_TLAB => {
            (EVENT_ALLOCATION, allocation::draw(layout, &call, role)?)
        }
        _ => (EVENT_NATIVE, native::enter(layout, &call, role, now)?),
    };
    let mut sample = Sample::begin(event, process_id, now)?;
    let header = sample.header();
    (header.weight, header.object_bytes) = (drawn.weight, drawn.bytes.min(u32::MAX.into()) as u32);
    if header.event == EVENT_ALLOCATION {
        allocation::describe(layout, &call, header);
    }
    Some(sample)
}

#[inline(always)]
pub fn tell(jvm: u32, fate: Fate, subject: u64, [address, length]: [u64; 2]) {
    send(|record: &mut FateRecord| {
        let tag = Tag { kind: RECORD_FATE, ..Tag::default() };
        *record = FateRecord { tag, time: task::now(), jvm, fate, subject, address, length };
    });
}
