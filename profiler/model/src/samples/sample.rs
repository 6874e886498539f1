//! One sample: what a thread was doing at an instant, or during a wait.

use crate::{
    attributes::AttributesId,
    events::{Event, Unit},
    state::State,
    time::TimeRange,
};

/// A sample holds only numbers. Its names are in the [`StackTable`](crate::frames::StackTable) of
/// its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub event: Event,
    /// When the sample began, in nanoseconds since 1970.
    pub time: u64,
    /// The length of a wait in nanoseconds, or zero for a sample of an instant. A short wait's
    /// weight can differ from its duration, because only some short waits are sampled.
    pub duration: u64,
    /// The number of samples, or of allocated objects. When a wait is split into parts, only the
    /// first part counts, and the others have zero.
    pub count: u64,
    /// For a total of samples with very unequal weights, this is the number of equal samples whose
    /// total would vary as much (Kish's effective sample size). Otherwise it is zero.
    pub effective_count: u32,
    /// The amount that the sample stands for, in the event's unit.
    pub weight: u64,
    /// The size of the sampled object, or zero if there is none or its size is unknown.
    pub object_bytes: u32,
    /// An index into the threads of the batch's table.
    pub thread: u32,
    /// An index into the stacks of the batch's table.
    pub stack: u32,
    /// Only some events have states, and a file may not store them.
    pub state: Option<State>,
    /// The other party of a lock. For a thread that waited this is the last holder, and for a holder
    /// it is the thread that waited.
    pub counterpart: Option<Counterpart>,
    /// An index into the requests of the batch's table. A lock holder's sample measures the time that
    /// another thread waited, so it has the waiter's request.
    pub request: Option<u32>,
    /// An id in the attributes of the batch's table.
    pub attributes: Option<AttributesId>,
}

impl Sample {
    /// Makes a sample with no time and no weight.
    pub fn new(event: Event, thread: u32, stack: u32) -> Self {
        Self {
            event,
            time: 0,
            duration: 0,
            count: 0,
            effective_count: 0,
            weight: 0,
            object_bytes: 0,
            thread,
            stack,
            state: None,
            counterpart: None,
            request: None,
            attributes: None,
        }
    }

    pub fn state_or_implied(&self) -> Option<State> {
        self.event.implied_state().or(self.state)
    }

    /// Returns how many times the profiler sampled to get this. A total of allocations counts objects
    /// and not samples, so the answer for it is zero, which means unknown.
    pub fn samples_taken(&self, is_timed: bool) -> u64 {
        match self.event.unit {
            Unit::Bytes => is_timed.into(),
            Unit::CpuTime | Unit::ThreadTime | Unit::Count => self.count,
        }
    }

    /// Keeps the part of the sample that lies in `range`, and returns whether there is such a part.
    pub fn clip(&mut self, range: &TimeRange) -> bool {
        if self.duration == 0 {
            return range.contains(&self.time);
        }
        let start = self.time.max(range.start);
        let duration = self.time.saturating_add(self.duration).min(range.end).saturating_sub(start);
        self.weight =
            (u128::from(self.weight) * u128::from(duration) / u128::from(self.duration)) as u64;
        // A wait counts only in the range where it began, so that the counts of ranges add up.
        self.count *= u64::from(start == self.time);
        (self.time, self.duration) = (start, duration);
        duration != 0
    }
}

/// The other thread in a contended lock. All fields are indices into the batch's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counterpart {
    pub thread: u32,
    pub stack: u32,
    /// This is the request of the lock's holder, even when the counterpart is the waiter.
    pub request: Option<u32>,
}
