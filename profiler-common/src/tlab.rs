//! How many bytes an object stands for. HotSpot shows only those that do not fit in their
//! thread's TLAB, and either puts them outside it or starts a new one with them.
//!
//! The first that does not fit lies across the TLAB's end, so it was drawn in proportion to its
//! size, and stands for the whole. Its weight must not also grow with its size, so what it has
//! beyond the end is carried over to the next TLAB. If it goes outside, smaller objects go on to
//! fill the gap, and one of those stands for that in turn. An object too large to have fitted is
//! always seen, and stands for itself.
//!
//! A program that repeats itself can fall in step with its TLABs, and then the same object misses
//! each one. So userspace also counts the objects in some full TLABs, and corrects the weights.

use bytemuck::{Pod, Zeroable};

use crate::record::Tag;

/// Counting the objects in a larger TLAB would keep userspace from its samples for too long.
pub const MAX_COUNTED_BYTES: u64 = 8 << 20;
/// Stands for the epoch of a TLAB that is too large, or that a collection has ended.
pub const UNCOUNTABLE: u64 = u64::MAX;

/// A thread has filled a TLAB, whose objects stay in place until the epoch ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FullTlab {
    pub tag: Tag,
    pub time: u64,
    pub start: u64,
    pub bytes: u64,
    /// The bytes that it stands for, since a small one is sent only by chance.
    pub weight: u64,
    pub epoch: u64,
    pub jvm: u32,
    pub thread_id: u32,
}

/// What is known of one thread's TLAB.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tlab {
    /// The largest object that may still fit.
    room: u64,
    /// Bytes from earlier TLABs that nothing has stood for.
    carried: u64,
    /// Non-zero once only a gap is left. That is on average half of `room`.
    has_only_a_gap: u64,
}

impl Tlab {
    #[inline(always)]
    pub fn new(bytes: u64, first_object: u64) -> Self {
        Self { room: bytes.saturating_sub(first_object), ..Self::default() }
    }

    /// Returns the weight of an object that was put outside.
    #[inline(always)]
    pub fn pass_over(&mut self, object: u64) -> u64 {
        if object > self.room {
            return object;
        }
        let weight = self.stand_for_the_rest(object / 2);
        (self.room, self.has_only_a_gap) = (object.saturating_sub(1), 1);
        weight
    }

    /// Returns the weight of an object that starts a new TLAB of `bytes`.
    #[inline(always)]
    pub fn replace(&mut self, bytes: u64, object: u64) -> u64 {
        let weight = if object > self.room {
            // A collection may have ended the old one unused, so this must not pile up.
            self.carried = (self.carried + self.rest()).min(bytes);
            object
        } else {
            self.stand_for_the_rest(object)
        };
        *self = Self { carried: self.carried, ..Self::new(bytes, object) };
        weight
    }

    /// Takes a new TLAB that is too small for the object that asked for it.
    #[inline(always)]
    pub fn renew(&mut self, bytes: u64) {
        *self = Self { carried: (self.carried + self.rest()).min(bytes), ..Self::new(bytes, 0) };
    }

    #[inline(always)]
    fn rest(&self) -> u64 {
        if self.has_only_a_gap == 0 { self.room } else { self.room / 2 }
    }

    #[inline(always)]
    fn stand_for_the_rest(&mut self, beyond_the_end: u64) -> u64 {
        match self.has_only_a_gap {
            0 => self.rest() + core::mem::replace(&mut self.carried, beyond_the_end),
            _ => self.rest() + beyond_the_end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Tlab;

    const TLAB: u64 = 512 * 1024;

    /// A thread under HotSpot's policy. It keeps a TLAB whose end is worth keeping, and is a
    /// little less strict about that each time.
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
                self.known.pass_over(object)
            } else {
                (self.free, self.may_waste) = (TLAB, TLAB / 64);
                self.known.replace(TLAB + object, object)
            }
        }
    }

    /// Returns by how many points the large objects' share is off, and the total by how many percent.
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
    fn shares_and_totals_come_out_for_like_sizes_and_for_buffers_among_small_objects() {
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
            assert_eq!(known.replace(TLAB, 300_000), 300_000);
        }
        assert!(known.replace(TLAB, 16) <= 2 * TLAB);
    }
}
