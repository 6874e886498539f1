//! Attributes each moment of a wait for a lock to the thread that is next seen to hold the lock.
//!
//! No release is seen at the end of a virtual thread's wait, or while the hooks are detached. Such a
//! wait's last moments go to the owner that was last read during it.

use foldhash::HashMap;
use jprof_model::{
    Pid,
    frames::Thread,
    samples::{TimeRange, merge_ranges},
};

use super::{LockId, WaitSegment};
use crate::unwind::symbolize::NamedStack;

/// A wait that times out sees no release of its own. It is blamed on the next holder that is seen,
/// if the lock still had a waiter at most this long before that holder was seen.
const REACH_NANOS: u64 = 10_000_000;
/// If a holder's stack was not captured, it borrows the stack of one of that thread's timer samples
/// or waits, at most this far away in time.
const NEARNESS_NANOS: u64 = 100_000_000;
/// A wait at the end of a long queue outlasts many holders. This many are chosen at random to stand
/// for them all.
const MAX_BLAMED_HOLDERS: u64 = 4;

/// A moment at which a thread is known to have held a lock.
pub struct LockHold {
    pub lock: LockId,
    pub time: u64,
    pub holder: Holder,
    /// Whether the thread woke one of the lock's waiters then. Otherwise it was read as the owner.
    pub is_release: bool,
}

#[derive(Clone, Copy)]
pub enum Holder {
    Walked(NamedStack),
    /// The index of a thread in the batch's table. Its stack is unknown, unless the round has a
    /// sample of it from about that time.
    Thread(u32),
}

impl Holder {
    fn key(self) -> (u32, Option<u32>) {
        match self {
            Self::Walked(named) => (named.thread, Some(named.stack)),
            Self::Thread(thread) => (thread, None),
        }
    }
}

/// What is known of one lock. Both lists are in order of time.
#[derive(Default)]
struct LockHistory {
    holds: Vec<LockHold>,
    /// The times at which any thread was waiting. A release in those times wakes a waiter, which
    /// jprof records, so the lock cannot have changed hands unseen.
    contended: Vec<TimeRange>,
}

pub struct HolderHistory(HashMap<LockId, LockHistory>);

impl HolderHistory {
    pub fn new(
        holds: Vec<LockHold>,
        ticks: &[(u64, NamedStack)],
        segments: &[WaitSegment],
        threads: &[Thread],
    ) -> Self {
        // Threads are matched by id, since a carrier takes the name of the virtual thread on it.
        let id = |thread: u32| (threads[thread as usize].process, threads[thread as usize].id);
        let mut activities: HashMap<(Pid, Pid), Vec<(TimeRange, NamedStack)>> = HashMap::default();
        for hold in &holds {
            if let Holder::Thread(thread) = hold.holder {
                activities.entry(id(thread)).or_default();
            }
        }
        let waits = segments.iter().map(|it| (it.range.clone(), it.named));
        for (range, named) in ticks.iter().map(|(time, named)| (*time..*time, *named)).chain(waits)
        {
            activities
                .get_mut(&id(named.thread))
                .into_iter()
                .for_each(|own| own.push((range.clone(), named)));
        }
        for own in activities.values_mut() {
            own.sort_by_key(|(range, _)| range.start);
            // A tick within a wait is dropped. One can fall there when a thread checks whether a
            // monitor is free.
            own.dedup_by(|(next, _), (last, _)| next.end < last.end);
        }

        let mut locks: HashMap<LockId, LockHistory> = HashMap::default();
        for mut hold in holds {
            if let Holder::Thread(thread) = hold.holder
                && let Some(named) = nearest(&activities[&id(thread)], hold.time)
            {
                hold.holder = Holder::Walked(named);
            }
            locks.entry(hold.lock).or_default().holds.push(hold);
        }
        for segment in segments {
            let history = segment.lock().and_then(|lock| locks.get_mut(&lock.id));
            history.into_iter().for_each(|it| {
                it.contended.push(segment.range.start..segment.range.end + REACH_NANOS)
            });
        }
        for LockHistory { holds, contended } in locks.values_mut() {
            holds.sort_by_key(|hold| hold.time);
            prefer_reads_to_releases(holds);
            merge_ranges(contended, 0);
        }
        Self(locks)
    }

    /// Cuts a wait into parts, each with its holder if that is known.
    pub fn share_out(
        &self,
        wait: &WaitSegment,
        lock: LockId,
    ) -> Vec<(WaitSegment, Option<Holder>)> {
        let TimeRange { start, end } = wait.range;
        let Some(LockHistory { holds, contended }) = self.0.get(&lock) else {
            return vec![(wait.clone(), None)];
        };
        let reach =
            contended.get(contended.partition_point(|it| it.end < end)).map_or(end, |it| it.end);
        let after = |time: u64| holds.partition_point(|hold| hold.time <= time);
        let within = &holds[after(start)..after(end - 1)];
        // Each cut has the end of a part, and the moment whose holder stands for it.
        let cuts: Vec<(u64, u64)> = if (within.len() as u64) < MAX_BLAMED_HOLDERS {
            within.iter().map(|hold| hold.time).chain([end]).map(|cut| (cut, cut - 1)).collect()
        } else {
            let length = (end - start) / MAX_BLAMED_HOLDERS;
            let cut = |index| {
                if index + 1 == MAX_BLAMED_HOLDERS { end } else { start + (index + 1) * length }
            };
            (0..MAX_BLAMED_HOLDERS)
                .map(|it| (cut(it), start + it * length + fastrand::u64(..=length)))
                .collect()
        };
        let mut parts: Vec<(TimeRange, Option<Holder>)> = Vec::new();
        for (cut, moment) in cuts {
            let is_other = |hold: &&LockHold| {
                hold.time <= reach && (hold.time <= end || hold.holder.key().0 != wait.named.thread)
            };
            let last_owner = || within.last().filter(|hold| !hold.is_release);
            let hold = holds.get(after(moment)).filter(is_other).or_else(last_owner);
            let holder = hold.map(|hold| hold.holder);
            let from = parts.last().map_or(start, |last| last.0.end);
            match parts.last_mut() {
                Some(last) if last.1.map(Holder::key) == holder.map(Holder::key) => {
                    last.0.end = cut
                }
                _ if cut == from => {}
                _ => parts.push((from..cut, holder)),
            }
        }
        parts.into_iter().map(|(range, holder)| (wait.part(range), holder)).collect()
    }
}

/// Gives a release the stack that was read earlier in the same hold, if there is one. That stack
/// shows where the holder spent its time, and a release shows only where it let go.
fn prefer_reads_to_releases(holds: &mut [LockHold]) {
    for index in 1..holds.len() {
        if let [read, release] = &mut holds[index - 1..=index]
            && !read.is_release
            && release.is_release
            && let Holder::Walked(named) = read.holder
            && named.thread == release.holder.key().0
        {
            release.holder = read.holder;
        }
    }
}

/// Returns the stack of the tick or wait that is nearest to `time`, if it is near enough.
/// `activities` are those of one thread, in order of time.
fn nearest(activities: &[(TimeRange, NamedStack)], time: u64) -> Option<NamedStack> {
    let next = activities.partition_point(|(range, _)| range.start <= time);
    let distance =
        |range: &TimeRange| range.start.saturating_sub(time).max(time.saturating_sub(range.end));
    let around = activities[next.saturating_sub(1)..].iter().take(2);
    let (range, named) = around.min_by_key(|(range, _)| distance(range))?;
    (distance(range) <= NEARNESS_NANOS).then_some(*named)
}
