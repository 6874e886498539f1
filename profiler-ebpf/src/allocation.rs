//! Samples allocations on the Java heap. HotSpot shows an allocation only if the object does not
//! fit in its thread's TLAB, so that the thread takes a new TLAB or puts the object outside any.

use aya_ebpf::bindings::{BPF_ANY, BPF_RB_NO_WAKEUP};
use jprof_common::{
    budget::Budget,
    heap,
    layout::JvmLayout,
    memory::Memory,
    method::symbol_hash,
    probe::Role,
    record::{RECORD_FULL_TLAB, SampleHeader, Tag},
    tlab::{FullTlab, MAX_COUNTED_BYTES, Tlab, UNCOUNTABLE},
};

use crate::{
    maps::{ALLOCATION_BUDGET_SLOTS, ALLOCATION_BUDGETS, RECORDS, TLABS, is_ring_filling, setting},
    probe::{Call, sample_bytes},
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
    /// The epoch in which the thread took the TLAB, or `UNCOUNTABLE`.
    epoch: u64,
    /// Identifies the latest allocation that a watchpoint has reported. A thread can have two
    /// watchpoints, and the second report of an allocation must be dropped.
    pub last_watched: u64,
}

/// An object that did not fit in its thread's TLAB.
pub struct Allocation {
    pub class: u64,
    /// The object's address, or zero on the builds of JDK 8 that do not pass it.
    pub address: u64,
    pub object_bytes: u64,
    /// The size of the new TLAB that begins at `address`, or zero if the object is outside any.
    pub tlab_bytes: u64,
}

/// The values that [`Allocation::try_sample`] has worked out for the header of a sample.
pub struct SampledAllocation {
    weight: u64,
    outside_bytes: u64,
    tlab_epoch: u64,
}

impl Allocation {
    /// Reads the allocation from the arguments of the probed HotSpot function, which has this
    /// `role`.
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

    /// Updates what is known of the thread's TLAB, and decides at random whether this allocation
    /// gets a sample.
    #[inline(always)]
    pub fn try_sample(&self, layout: &JvmLayout, now: u64) -> Option<SampledAllocation> {
        let epoch = heap::epoch(&UserMemory, layout).into();
        let budget = budget_of(layout)?;
        let interval = interval_for(*budget, now);
        let (stands_for, tlab_epoch) = match current_tlab() {
            Some(known) => {
                let tlab_epoch = if known.epoch == epoch { epoch } else { UNCOUNTABLE };
                (self.weigh(layout, known, epoch, interval), tlab_epoch)
            }
            None => (self.weigh_first(epoch), UNCOUNTABLE),
        };
        let weight = sample_bytes(stands_for, interval)?;
        budget.pay(now, setting!(allocation_price));
        let outside_bytes = match self.tlab_bytes {
            0 if weight == stands_for => self.object_bytes,
            0 => self.object_bytes.wrapping_mul(weight).checked_div(stands_for)?,
            _ => 0,
        };
        Some(SampledAllocation { weight, outside_bytes, tlab_epoch })
    }

    /// Returns the bytes that this allocation stands for, and notes any new TLAB in `known`.
    #[inline(always)]
    fn weigh(&self, layout: &JvmLayout, known: &mut ThreadTlab, epoch: u64, interval: u32) -> u64 {
        if self.tlab_bytes == 0 {
            return known.weights.weigh_outside(self.object_bytes);
        }
        if known.epoch == epoch {
            report_full_tlab(layout, known, interval);
        }
        (known.start, known.bytes, known.epoch) =
            (self.address, self.tlab_bytes, self.countable_in(epoch));
        if self.object_bytes > self.tlab_bytes {
            // The new TLAB is too small for the object. C1's stub goes on to put the object outside
            // it, which is reported as an allocation of its own.
            known.weights.note_empty_refill(self.tlab_bytes);
            return 0;
        }
        known.weights.weigh_refill(self.tlab_bytes, self.object_bytes)
    }

    /// Weighs an allocation by a thread that has no entry in `TLABS` yet. The size of its previous
    /// TLAB is unknown, so the size of the new one is used in its place.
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

    /// Returns `epoch` if userspace can count the objects in the new TLAB, and otherwise
    /// `UNCOUNTABLE`.
    #[inline(always)]
    fn countable_in(&self, epoch: u64) -> u64 {
        if self.address != 0 && self.tlab_bytes <= MAX_COUNTED_BYTES { epoch } else { UNCOUNTABLE }
    }

    #[inline(always)]
    pub fn fill_header(
        &self,
        layout: &JvmLayout,
        sampled: &SampledAllocation,
        header: &mut SampleHeader,
    ) {
        (header.weight, header.outside_bytes) = (sampled.weight, sampled.outside_bytes);
        (header.object, header.tlab_epoch) = (self.address, sampled.tlab_epoch);
        header.object_bytes = self.object_bytes.min(u32::MAX.into()) as u32;
        header.class_name = UserMemory.field(self.class, layout.method.class_name).unwrap_or(0);
        header.class_hash =
            symbol_hash(&UserMemory, &layout.method, header.class_name).unwrap_or(0);
        survivor::start_following(layout, header);
    }
}

#[inline(always)]
fn budget_of(layout: &JvmLayout) -> Option<&'static mut Budget> {
    // SAFETY: an array's memory stays valid. A race can only lose the charge for a sample.
    unsafe { ALLOCATION_BUDGETS.get_ptr_mut(layout.id % ALLOCATION_BUDGET_SLOTS)?.as_mut() }
}

/// Returns the number of bytes for each sample, which grows while the JVM is over its budget.
#[inline(always)]
fn interval_for(budget: Budget, now: u64) -> u32 {
    (u64::from(setting!(heap_interval)) << budget.doublings(now)).min(u32::MAX.into()) as u32
}

/// Offers a full TLAB to userspace, which counts its objects to correct the weights. The record is
/// not a sample, so nothing counts as lost if the ring buffer has no room for it.
#[inline(always)]
fn report_full_tlab(layout: &JvmLayout, full: &ThreadTlab, interval: u32) -> Option<()> {
    let weight = sample_bytes(full.bytes, interval)?;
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
