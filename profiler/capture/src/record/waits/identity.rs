//! Works out which addresses belong to the same lock.
//!
//! A `java.util.concurrent` lock is an object in the heap. A collection can move it and put another
//! at its address, so an address names a lock only within one epoch, which is the time between two
//! collections. A thread that waits across a collection shows which lock of one epoch is which of
//! the next.

use foldhash::HashMap;
use jprof_model::{Pid, frames::Thread, samples::TimeRange};

use super::{LockHold, Phase, WaitSegment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockId {
    pub process: Pid,
    pub address: u64,
    pub epoch: u16,
}

/// A moment at which a thread is known to have been waiting for a lock.
pub struct LockSighting {
    /// The id of the waiting thread.
    pub waiter: Pid,
    pub time: u64,
    pub lock: LockId,
}

/// Gives each lock one id in all segments and holds.
pub fn unify(
    segments: &mut [WaitSegment],
    holds: &mut [LockHold],
    sightings: &[LockSighting],
    threads: &[Thread],
) {
    let mut aliases = Aliases::default();
    let mut waits: HashMap<Pid, Vec<(TimeRange, LockId)>> = HashMap::default();
    let mut last_at_place: HashMap<(u32, u32), LockId> = HashMap::default();
    for segment in segments.iter() {
        let Some(lock) = segment.lock().filter(|lock| !lock.is_monitor) else { continue };
        let (thread, stack) = (segment.named.thread, segment.named.stack);
        // If a thread waits again with the same stack and at the same address, its lock did not
        // move.
        let last = last_at_place.insert((thread, stack), lock.id);
        if let Some(last) = last.filter(|last| last.address == lock.id.address) {
            aliases.join(last, lock.id);
        }
        waits
            .entry(threads[thread as usize].id)
            .or_default()
            .push((segment.range.clone(), lock.id));
    }
    for LockSighting { waiter, time, lock } in sightings {
        let own = waits.get(waiter).map_or(&[][..], Vec::as_slice);
        let wait = own.get(own.partition_point(|(range, _)| range.end < *time));
        if let Some((_, awaited)) = wait.filter(|(range, _)| range.start <= *time) {
            aliases.join(*awaited, *lock);
        }
    }
    for segment in segments {
        if let Phase::Blocked(blocked) = &mut segment.phase {
            blocked.lock.iter_mut().for_each(|lock| lock.id = aliases.first(lock.id));
        }
    }
    holds.iter_mut().for_each(|hold| hold.lock = aliases.first(hold.lock));
}

/// A union-find: each id leads to an earlier one of the same lock, unless it is the first.
#[derive(Default)]
struct Aliases(HashMap<LockId, LockId>);

impl Aliases {
    fn first(&mut self, id: LockId) -> LockId {
        let first = std::iter::successors(Some(id), |it| self.0.get(it).copied()).last();
        let first = first.unwrap_or(id);
        self.0.entry(id).and_modify(|earlier| *earlier = first);
        first
    }

    fn join(&mut self, earlier: LockId, later: LockId) {
        let (earlier, later) = (self.first(earlier), self.first(later));
        if earlier != later {
            self.0.insert(later, earlier);
        }
    }
}
