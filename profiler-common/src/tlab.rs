//! Works out how many allocated bytes a sampled object stands for.
//!
//! HotSpot reports only the objects that do not fit in their thread's TLAB (thread-local allocation
//! buffer). It either puts such an object outside the TLAB, or starts a new TLAB with it.
//!
//! The first object that does not fit lies across the TLAB's end. So it was sampled with a chance
//! in proportion to its size, and it stands for the whole TLAB. Its weight must not also grow with
//! its size, so its bytes beyond the end are carried over to the next TLAB. If the object goes
//! outside, smaller objects go on to fill the gap, and one of those later stands for the gap. An
//! object too large to have fitted is always reported, and stands only for itself.
//!
//! A program that repeats itself can fall in step with its TLABs, and then the same allocation
//! overflows each one. So userspace also counts the objects in some full TLABs, and corrects the
//! weights.

use bytemuck::{Pod, Zeroable};

use crate::record::Tag;

/// Counting the objects in a larger TLAB would keep userspace from its samples for too long.
pub const MAX_COUNTED_BYTES: u64 = 8 << 20;
/// This value replaces the epoch of a TLAB whose objects cannot be counted, because it is too large
/// or because a collection has ended it.
pub const UNCOUNTABLE: u64 = u64::MAX;

/// Reports that a thread has filled a TLAB. Its objects stay in place until the epoch ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FullTlab {
    pub tag: Tag,
    pub time: u64,
    pub start: u64,
    pub bytes: u64,
    /// The bytes that the TLAB stands for. A small TLAB is only sampled, and then stands for more
    /// than its size.
    pub weight: u64,
    pub epoch: u64,
    pub jvm: u32,
    pub thread_id: u32,
}

/// What is known of one thread's TLAB.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tlab {
    /// The size of the largest object that may still fit.
    room: u64,
    /// The bytes from earlier TLABs that no object has stood for yet.
    carried: u64,
    /// Non-zero once an object has overflowed the TLAB, so that only a gap is left. On average,
    /// that gap is half of `room`.
    has_only_a_gap: u64,
}

impl Tlab {
    #[inline(always)]
    pub fn new(bytes: u64, first_object: u64) -> Self {
        Self { room: bytes.saturating_sub(first_object), ..Self::default() }
    }

    /// Returns the weight of an object of `object` bytes that was put outside the TLAB.
    #[inline(always)]
    pub fn weigh_outside(&mut self, object: u64) -> u64 {
        if object > self.room {
            return object;
        }
        let weight = self.weigh_overflow(object / 2);
        (self.room, self.has_only_a_gap) = (object.saturating_sub(1), 1);
        weight
    }

    /// Returns the weight of an object of `object` bytes that starts a new TLAB of `bytes`.
    #[inline(always)]
    pub fn weigh_refill(&mut self, bytes: u64, object: u64) -> u64 {
        let weight = if object > self.room {
            // A collection may have ended the old TLAB unused, so the carried bytes are capped to
            // keep them from piling up.
            self.carried = (self.carried + self.expected_room()).min(bytes);
            object
        } else {
            self.weigh_overflow(object)
        };
        *self = Self { carried: self.carried, ..Self::new(bytes, object) };
        weight
    }

    /// Notes a new TLAB that is too small for the object that caused the refill, and so starts
    /// empty.
    #[inline(always)]
    pub fn note_empty_refill(&mut self, bytes: u64) {
        *self = Self {
            carried: (self.carried + self.expected_room()).min(bytes),
            ..Self::new(bytes, 0)
        };
    }

    #[inline(always)]
    fn expected_room(&self) -> u64 {
        if self.has_only_a_gap == 0 { self.room } else { self.room / 2 }
    }

    #[inline(always)]
    fn weigh_overflow(&mut self, beyond_the_end: u64) -> u64 {
        match self.has_only_a_gap {
            0 => self.expected_room() + core::mem::replace(&mut self.carried, beyond_the_end),
            _ => self.expected_room() + beyond_the_end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Tlab;

    const TLAB: u64 = 512 * 1024;

    /// Simulates HotSpot's policy. A thread keeps its TLAB while that has more free space than may
    /// be wasted, and the limit rises a little with each object that goes outside.
    #[derive(Default)]
    struct Thread {
        free: u64,
        may_waste: u64,
        known: Tlab,
    }

    impl Thread {
        fn allocate(&mut self, object: u64) -> u64 {
            if object <= self.free {
                self.free -= object;
                0
            } else if self.free > self.may_waste {
                self.may_waste += 32;
                self.known.weigh_outside(object)
            } else {
                (self.free, self.may_waste) = (TLAB, TLAB / 64);
                self.known.weigh_refill(TLAB + object, object)
            }
        }
    }

    /// Allocates objects of two sizes, of which the large ones have `share` of the bytes. Returns
    /// the error of that share in percentage points, and the error of the total in percent.
    fn errors(large: u64, share: f64, small: u64) -> (f64, f64) {
        let chance = 1.0 / (1.0 + (1.0 - share) / share * large as f64 / small as f64);
        let (mut thread, mut random) = (Thread::default(), fastrand::Rng::with_seed(1));
        let (mut truth, mut found) = ([0.0; 2], [0.0; 2]);
        let total = |bytes: [f64; 2]| bytes[0] + bytes[1];
        while total(truth) < 2e10 {
            let (kind, object) = if random.f64() < chance { (0, large) } else { (1, small) };
            truth[kind] += object as f64;
            found[kind] += thread.allocate(object) as f64;
        }
        let share_error = found[0] / total(found) - truth[0] / total(truth);
        (100.0 * share_error.abs(), 100.0 * (total(found) / total(truth) - 1.0).abs())
    }

    #[test]
    fn shares_and_totals_are_accurate_for_similar_sizes_and_for_buffers_among_small_objects() {
        let alike = [3_000, 8_000, 20_000, 50_000, 100_000, 400_000].map(|it| (3 * it, 0.75, it));
        let buffers = [64_000, 130_000, 200_000, 1_000_000]
            .into_iter()
            .flat_map(|it| [(it, 0.05, 3_000), (it, 0.5, 3_000)]);
        for (large, share, small) in alike.into_iter().chain(buffers) {
            let (points, percent) = errors(large, share, small);
            assert!(points < 1.5 && percent < 1.5, "{large} at {share}: {points}, {percent}");
        }
    }

    #[test]
    fn the_worst_random_mixes_keep_their_total_and_roughly_their_shares() {
        for large in (2..16).map(|sixteenths| sixteenths * TLAB / 16) {
            for (share, small) in [(0.5, 3_000), (0.9, 3_000), (0.75, TLAB / 8)] {
                let (points, percent) = errors(large, share, small);
                assert!(points < 11.0 && percent < 1.5, "{large} at {share}: {points}, {percent}");
            }
        }
    }

    #[test]
    fn tlabs_that_were_never_filled_do_not_pile_up_on_a_later_object() {
        let mut known = Tlab::default();
        for _ in 0..1000 {
            assert_eq!(known.weigh_refill(TLAB, 300_000), 300_000);
        }
        assert!(known.weigh_refill(TLAB, 16) <= 2 * TLAB);
    }
}
