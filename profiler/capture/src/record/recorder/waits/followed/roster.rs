//! Keeps the list of one JVM's virtual threads. It learns of their starts and ends from the JDK's
//! hash tables alone, and chooses the threads that get the next looks.

use std::{collections::VecDeque, ops::Range};

use foldhash::HashMap;

use super::track::{Journal, Track};
use crate::hotspot::{Membership, Objects, SetId, ThreadSet};

/// At most this many threads of a JVM are tracked. Idle ones make room for others.
const MAX_TRACKED: usize = 32_768;
/// The threads that were made between two polls are looked for at each of these ages. A quick
/// request has ended by the first. The second finds a thread that was started late.
const SEARCH_AGES: [u64; 2] = [10_000_000, 500_000_000];
/// Threads without a request get one look in this time, all together.
const NANOS_PER_IDLE_LOOK: u64 = 1_000_000;
/// Each thread in a wait delays the next check of the tables for ended threads by this much.
const NANOS_PER_END_CHECK: u64 = 8_000;
/// A look that is this late can miss a request of a second.
const MAX_LATENESS_NANOS: u64 = 500_000_000;
const BUCKETS_PER_LISTING: u32 = 64;

pub struct Tracked {
    pub track: Track,
    /// The set in which the last look found the thread.
    set: Option<SetId>,
    /// The thread's node, if that is the first of its bucket.
    first_node: Option<u64>,
}

impl Tracked {
    /// Finds the thread in its set, or in any set before its first look.
    pub fn find(&mut self, id: i64, objects: &Objects<'_>, sets: &[ThreadSet]) -> Membership {
        let mut result = Membership::Absent;
        for set in sets.iter().filter(|set| self.set.is_none_or(|own| own == set.id)) {
            match set.find(objects, id) {
                member @ Membership::Member { is_first, .. } => {
                    self.set = Some(set.id);
                    self.first_node = set.first_node(objects, id).filter(|_| is_first);
                    return member;
                }
                Membership::Unreadable => result = Membership::Unreadable,
                Membership::Absent => {}
            }
        }
        result
    }
}

/// The ids that the JVM gave out between two polls.
struct Births {
    ids: Range<i64>,
    times: Range<u64>,
}

#[derive(Default)]
pub struct Roster {
    pub by_id: HashMap<i64, Tracked>,
    /// The id that the next thread was going to get at the last poll, and the time of that poll.
    next_id: Option<(i64, u64)>,
    /// For each of [`SEARCH_AGES`], the threads that have not yet been looked for at that age.
    births: [VecDeque<Births>; SEARCH_AGES.len()],
    /// For each set, how many buckets have been listed for the threads that it had to begin with.
    listed: HashMap<SetId, u32>,
    has_listed_all: bool,
    next_end_check: u64,
    /// The stage of collection in which the tables were last checked for ended threads.
    checked_stage: u64,
    /// Whether a thread has been left out for lack of room or time.
    pub has_fallen_behind: bool,
}

impl Roster {
    /// Takes the value of the JVM's counter of ids.
    pub fn note_next_id(&mut self, next_id: i64, now: u64) {
        let Some((first, since)) = self.next_id.replace((next_id, now)) else { return };
        let ids = first.max(next_id.saturating_sub(MAX_TRACKED as i64))..next_id;
        if !ids.is_empty() {
            self.births[0].push_back(Births { ids, times: since..now });
        }
    }

    pub fn has_births(&self) -> bool {
        self.births.iter().any(|it| !it.is_empty())
    }

    /// Whether a poll would have nothing to do.
    pub fn is_at_rest(&self) -> bool {
        self.has_listed_all && self.by_id.is_empty() && !self.has_births()
    }

    /// Tracks the new threads that may still exist. Whether one does shows at its first look.
    pub fn add_newborn(&mut self, objects: &Objects<'_>, sets: &[ThreadSet], now: u64) {
        let mut allowance = MAX_TRACKED;
        for (search, age) in SEARCH_AGES.into_iter().enumerate() {
            while let Some(births) =
                self.births[search].pop_front_if(|it| it.times.end + age <= now)
            {
                self.has_fallen_behind |= search == 0 && allowance == 0;
                for id in births.ids.clone().take(allowance) {
                    allowance -= 1;
                    if sets.iter().any(|set| set.first_node(objects, id).is_some()) {
                        let since = if search == 0 { births.times.start } else { now };
                        self.add(id, since, search == 0);
                    }
                }
                if let Some(next) = self.births.get_mut(search + 1) {
                    next.push_back(births);
                }
            }
        }
    }

    /// Tracks a few more of the threads that were there before their set was first seen. Returns
    /// false if there are no more.
    pub fn add_older(&mut self, objects: &Objects<'_>, sets: &[ThreadSet], now: u64) -> bool {
        self.listed.retain(|id, _| sets.iter().any(|set| set.id == *id));
        let is_unfinished = |set: &&ThreadSet| {
            self.listed.get(&set.id).is_none_or(|listed| *listed < set.bucket_count())
        };
        let unfinished = sets.iter().find(is_unfinished);
        self.has_listed_all = unfinished.is_none();
        let Some(set) = unfinished else { return false };
        let first = self.listed.get(&set.id).copied().unwrap_or(0);
        let end = (first + BUCKETS_PER_LISTING).min(set.bucket_count());
        for bucket in first..end {
            for id in set.ids_in(objects, bucket) {
                self.add(id, now, false);
            }
        }
        // A table that grows later has nothing new to list. Half of the room is left for new threads.
        let is_done = end == set.bucket_count() || self.by_id.len() >= MAX_TRACKED / 2;
        self.listed.insert(set.id, if is_done { u32::MAX } else { end });
        true
    }

    /// Takes a thread that a random sample has found in a request, and tracks it if it is new.
    pub fn hurry(&mut self, id: i64, now: u64) {
        self.add(id, now, false);
        if let Some(Tracked { track, .. }) = self.by_id.get_mut(&id) {
            track.hurry();
        }
    }

    fn add(&mut self, id: i64, time: u64, is_newborn: bool) {
        if self.by_id.len() >= MAX_TRACKED {
            self.has_fallen_behind |= !self.by_id.contains_key(&id);
            return;
        }
        self.by_id.entry(id).or_insert_with(|| Tracked {
            track: Track::new(id, time, is_newborn),
            set: None,
            first_node: None,
        });
    }

    /// Reads the bucket of each thread that is in a wait, if that is due. Pass the result to
    /// [`Self::end_threads`] if no collection has come between.
    pub fn read_first_nodes(
        &self,
        objects: &Objects<'_>,
        sets: &[ThreadSet],
        now: u64,
    ) -> Vec<(i64, Option<u64>)> {
        if now < self.next_end_check {
            return Vec::new();
        }
        let waiting = self.by_id.iter().filter(|(_, it)| it.track.is_in_wait());
        let first_node = |id: i64, tracked: &Tracked| {
            sets.iter().find(|set| Some(set.id) == tracked.set)?.first_node(objects, id)
        };
        waiting.map(|(id, tracked)| (*id, first_node(*id, tracked))).collect()
    }

    /// Ends the threads whose bucket is empty, and hurries those whose node has been replaced.
    pub fn end_threads(
        &mut self,
        first_nodes: Vec<(i64, Option<u64>)>,
        stage: u64,
        now: u64,
        journal: &mut Journal,
    ) {
        if first_nodes.is_empty() {
            return;
        }
        self.next_end_check = now + first_nodes.len() as u64 * NANOS_PER_END_CHECK;
        let has_collected = std::mem::replace(&mut self.checked_stage, stage) != stage;
        for (id, node) in first_nodes {
            let Some(tracked) = self.by_id.get_mut(&id) else { continue };
            // After a collection, a node at another address is most likely still the thread's own,
            // unless so much time has passed that a new thread can have come to its bucket.
            let has_moved = has_collected && tracked.track.was_just_alive(now);
            match (tracked.first_node, node) {
                (_, None) => self.end(id, now, journal),
                (Some(own), Some(node)) if has_moved || (own == node && !has_collected) => {
                    tracked.first_node = Some(node);
                    tracked.track.note_alive(now);
                }
                (Some(_), Some(_)) => {
                    tracked.first_node = None;
                    tracked.track.is_urgent = true;
                }
                (None, Some(_)) => {}
            }
        }
    }

    pub fn end(&mut self, id: i64, now: u64, journal: &mut Journal) {
        if let Some(tracked) = self.by_id.remove(&id) {
            tracked.track.end(now, journal);
        }
    }

    /// Returns the threads whose look is due, with those first that are latest in proportion to
    /// their interval. So where the budget is short, all intervals grow by the same factor. Quick
    /// requests then end before they have cost anything, and slow ones are still seen.
    pub fn due(&mut self, now: u64) -> Vec<i64> {
        if self.by_id.len() >= MAX_TRACKED {
            self.by_id.retain(|_, it| !it.track.is_idle());
        }
        let idle = self.by_id.values().filter(|it| it.track.is_idle()).count() as u64;
        let mut due = Vec::new();
        for (id, Tracked { track, .. }) in &self.by_id {
            let least = if track.is_idle() { idle * NANOS_PER_IDLE_LOOK } else { 0 };
            let interval = track.interval().max(least);
            let elapsed = now.saturating_sub(track.looked_at());
            if elapsed >= interval || track.is_urgent {
                due.push((elapsed as f32 / interval as f32 + f32::from(track.is_urgent), *id));
            }
            let lacks_stack = !track.is_idle() && !track.is_in_wait();
            self.has_fallen_behind |= lacks_stack && elapsed > interval + MAX_LATENESS_NANOS;
        }
        due.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        due.into_iter().map(|(_, id)| id).collect()
    }
}
