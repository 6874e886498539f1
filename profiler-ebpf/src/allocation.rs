//! A thread takes a new TLAB, or memory for an object that fits in none.

use aya_ebpf::bindings::{BPF_ANY, BPF_RB_NO_WAKEUP};
use jprof_common::{
    heap,
    layout::JvmLayout,
    memory::Memory,
    method::symbol_hash,
    probe::Role,
    record::{RECORD_FULL_TLAB, SampleHeader, Tag},
    tlab::{FullTlab, MAX_COUNTED_BYTES, Tlab, UNCOUNTABLE},
};

use crate::{
    maps::{RECORDS, TLABS, is_ring_filling, setting},
    probe::{Call, weight_by_chance},
    survivor,
    target::UserMemory,
    task,
};

/// What the kernel keeps about one thread's TLAB.
#[repr(C)]
pub struct ThreadTlab {
    weights: Tlab,
    start: u64,
    bytes: u64,
    /// The epoch in which it was taken, or `UNCOUNTABLE`.
    epoch: u64,
    /// The latest allocation that a watchpoint has shown. A thread can have two watchpoints.
    pub last_watched: u64,
}

/// An object that did not fit in its thread's TLAB.
pub struct Allocation {
    pub class: u64,
    /// Zero on the builds of JDK 8 that do not tell.
    pub address: u64,
    pub object_bytes: u64,
    /// The size of the new TLAB that begins at `address`, or zero if the object is outside any.
    pub tlab_bytes: u64,
}

/// An allocation that has been chosen for a sample.
pub struct Chosen {
    weight: u64,
    outside_bytes: u64,
    tlab_epoch: u64,
}

impl Allocation {
    /// Reads the arguments of HotSpot's function for this role.
    #[inline(always)]
    pub fn of_call(layout: &JvmLayout, call: &Call<'_>, role: Role) -> Self {
        let [class, arguments @ ..] = call.arguments();
        let (address, taken, after) = match layout.allocation.has_object_argument {
            0 => (0, arguments[0], arguments[1]),
            _ => (arguments[0], arguments[1], arguments[2]),
        };
        let (object_bytes, tlab_bytes) =
            if role == Role::NEW_TLAB { (after, taken) } else { (taken, 0) };
        Self { class, address, object_bytes, tlab_bytes }
    }

    #[inline(always)]
    pub fn choose(&self, layout: &JvmLayout) -> Option<Chosen> {
        let epoch = heap::epoch(&UserMemory, layout).into();
        let (stands_for, tlab_epoch) = match current_tlab() {
            Some(known) => {
                let tlab_epoch = if known.epoch == epoch { epoch } else { UNCOUNTABLE };
                (self.weigh(layout, known, epoch), tlab_epoch)
            }
            None => (self.weigh_first(epoch), UNCOUNTABLE),
        };
        let weight = weight_by_chance(stands_for, setting!(heap_interval))?;
        let outside_bytes = match self.tlab_bytes {
            0 if weight == stands_for => self.object_bytes,
            0 => self.object_bytes.wrapping_mul(weight).checked_div(stands_for)?,
            _ => 0,
        };
        Some(Chosen { weight, outside_bytes, tlab_epoch })
    }

    #[inline(always)]
    fn weigh(&self, layout: &JvmLayout, known: &mut ThreadTlab, epoch: u64) -> u64 {
        if self.tlab_bytes == 0 {
            return known.weights.pass_over(self.object_bytes);
        }
        if known.epoch == epoch {
            report_full(layout, known);
        }
        (known.start, known.bytes, known.epoch) =
            (self.address, self.tlab_bytes, self.countable_in(epoch));
        if self.object_bytes > self.tlab_bytes {
            // C1's stub puts the object outside next, which is seen by itself.
            known.weights.renew(self.tlab_bytes);
            return 0;
        }
        known.weights.replace(self.tlab_bytes, self.object_bytes)
    }

    /// A thread's first TLAB stands in for the one before it, of which nothing is known.
    #[inline(always)]
    fn weigh_first(&self, epoch: u64) -> u64 {
        let first = ThreadTlab {
            weights: Tlab::new(self.tlab_bytes, self.object_bytes),
            start: self.address,
            bytes: self.tlab_bytes,
            epoch: self.countable_in(epoch),
            last_watched: 0,
        };
        if self.tlab_bytes == 0 {
            return self.object_bytes;
        }
        let _ = TLABS.insert(task::current(), &first, BPF_ANY.into());
        self.tlab_bytes
    }

    #[inline(always)]
    fn countable_in(&self, epoch: u64) -> u64 {
        if self.address != 0 && self.tlab_bytes <= MAX_COUNTED_BYTES { epoch } else { UNCOUNTABLE }
    }

    #[inline(always)]
    pub fn describe(&self, layout: &JvmLayout, chosen: &Chosen, header: &mut SampleHeader) {
        (header.weight, header.outside_bytes) = (chosen.weight, chosen.outside_bytes);
        (header.object, header.tlab_epoch) = (self.address, chosen.tlab_epoch);
        header.object_bytes = self.object_bytes.min(u32::MAX.into()) as u32;
        header.class_name = UserMemory.field(self.class, layout.method.class_name).unwrap_or(0);
        header.class_hash =
            symbol_hash(&UserMemory, &layout.method, header.class_name).unwrap_or(0);
        survivor::start_following(layout, header);
    }
}

/// The record is no sample, so it is no loss if there is no room for it.
#[inline(always)]
fn report_full(layout: &JvmLayout, full: &ThreadTlab) -> Option<()> {
    let weight = weight_by_chance(full.bytes, setting!(heap_interval))?;
    let thread_id = task::thread_id().filter(|_| !is_ring_filling())?;
    let mut entry = RECORDS.reserve::<FullTlab>(0)?;
    entry.write(FullTlab {
        tag: Tag { kind: RECORD_FULL_TLAB, ..Tag::default() },
        time: task::now(),
        start: full.start,
        bytes: full.bytes,
        weight,
        epoch: full.epoch,
        jvm: layout.id,
        thread_id,
    });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}

#[inline(always)]
pub fn current_tlab() -> Option<&'static mut ThreadTlab> {
    // SAFETY: the map is preallocated, so the memory stays valid, and the entry is this task's.
    unsafe { TLABS.get_ptr_mut(task::current())?.as_mut() }
}
