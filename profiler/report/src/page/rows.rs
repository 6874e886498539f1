//! One event's samples with their times, in bounded memory. To make room, samples are moved to
//! steps of time, and those that are then alike are merged. So every total stays exact.

use foldhash::HashMap;
use jprof_model::samples::TimeRange;

use super::data::{Columns, offset};

const FINEST_NANOS: u64 = 10_000_000;
/// Where most samples have a stack of their own, merging gains little. So it leaves a timeline at
/// least this many steps, as long as that takes no more than so many times the room.
const FEWEST_STEPS: u64 = 50;
const MAX_OVERDRAFT: usize = 4;
/// This part of the room is for the longest waits, which keep their times.
const EXACT_PART: usize = 4;
/// A request with no more rows keeps their times.
const MAX_EXACT_IN_REQUEST: usize = 1000;

/// What samples must share to be merged. Each is as its column in [`Columns`] has it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub state: u8,
    pub stack: u32,
    pub thread: u32,
    pub label: u32,
    pub request: u32,
    pub holder_request: u32,
    pub waiter_thread: u32,
    pub waiter_stack: u32,
}

pub struct Row {
    pub key: Key,
    range: TimeRange,
    count: u64,
    weight: u64,
    is_in_steps: bool,
}

impl Row {
    fn duration(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn move_to_steps(&mut self, step: u64) {
        let TimeRange { start, end } = self.range;
        let [first, after] = match self.duration() <= step {
            true => [0, 1].map(|more| start.midpoint(end) / step + more),
            false => [start, end].map(|it| it.saturating_add(step / 2) / step),
        };
        (self.range, self.is_in_steps) = (first * step..after.saturating_mul(step), true);
    }
}

#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    /// The length of a step. Zero as long as all times are exact.
    pub resolution: u64,
    /// Waits that are longer keep their times.
    pub exact_above: u64,
}

impl Rows {
    pub fn add(&mut self, key: Key, range: TimeRange, count: u64, weight: u64) {
        self.all.push(Row { key, range, count, weight, is_in_steps: false });
    }

    /// Leaves about `room` rows, and those of short requests. `length` is that of the recording so far.
    pub fn coarsen(&mut self, room: usize, length: u64) {
        let mut sizes = HashMap::<u32, usize>::default();
        let requests = self.all.iter().map(|row| row.key.request).filter(|request| *request != 0);
        requests.for_each(|request| *sizes.entry(request).or_default() += 1);
        sizes.retain(|_, size| *size <= MAX_EXACT_IN_REQUEST);
        let limit = room.saturating_add(sizes.values().sum());
        if self.resolution == 0 && self.all.len() <= limit {
            return;
        }
        let is_free = |row: &Row| !row.is_in_steps && !sizes.contains_key(&row.key.request);
        let mut durations =
            Vec::from_iter(self.all.iter().filter(|it| is_free(it)).map(Row::duration));
        if let Some(rank) = durations.len().checked_sub(room / EXACT_PART + 1) {
            self.exact_above = self.exact_above.max(*durations.select_nth_unstable(rank).1);
        }
        self.resolution = self.resolution.max(FINEST_NANOS);
        loop {
            let is_moved = |row: &&mut Row| {
                row.is_in_steps || (is_free(row) && row.duration() <= self.exact_above)
            };
            self.all.iter_mut().filter(is_moved).for_each(|row| row.move_to_steps(self.resolution));
            self.merge();
            let is_far_over = self.all.len() > limit.saturating_mul(MAX_OVERDRAFT);
            let fewest_steps = if is_far_over { 1 } else { FEWEST_STEPS };
            if self.all.len() <= limit || self.resolution > length / fewest_steps / 2 {
                return;
            }
            self.resolution *= 2;
        }
    }

    /// Leaves one row for each key.
    pub fn forget_time(&mut self) {
        self.all.iter_mut().for_each(|row| (row.range, row.is_in_steps) = (0..0, true));
        self.merge();
        self.resolution = 0;
    }

    fn merge(&mut self) {
        // This sort is quick for rows that are mostly in order, as they are after the first time.
        self.all.sort_by_key(|row| (!row.is_in_steps, row.key, row.range.start, row.range.end));
        self.all.dedup_by(|next, last| {
            let is_alike = next.is_in_steps && next.key == last.key && next.range == last.range;
            if is_alike {
                last.count = last.count.saturating_add(next.count);
                last.weight = last.weight.saturating_add(next.weight);
            }
            is_alike
        });
    }

    /// `recorded` has the times that were, in order. A step can reach beyond them.
    pub fn columns(mut self, origin: u64, recorded: &[TimeRange]) -> Columns {
        for Row { range, .. } in self.all.iter_mut().filter(|row| row.is_in_steps) {
            let from = recorded.partition_point(|it| it.end <= range.start);
            let touched =
                &recorded[from..recorded.partition_point(|it| it.start < range.end).max(from)];
            if let Some((first, last)) = touched.first().zip(touched.last()) {
                *range = range.start.max(first.start)..range.end.min(last.end);
            }
        }
        self.all.sort_unstable_by_key(|row| (row.range.start, row.range.end, row.key));
        let (rows, mut last_start) = (&self.all, origin);
        Columns {
            length: rows.len(),
            resolution: self.resolution,
            exact_above: self.exact_above,
            gaps: column(rows, |it| {
                offset(it.range.start, std::mem::replace(&mut last_start, it.range.start))
            }),
            durations: column(rows, Row::duration),
            surpluses: column(rows, |it| it.weight.wrapping_sub(it.duration()) as i64),
            counts: column(rows, |it| it.count),
            threads: column(rows, |it| it.key.thread),
            stacks: column(rows, |it| it.key.stack),
            states: column(rows, |it| it.key.state),
            requests: column(rows, |it| it.key.request),
            holder_requests: column(rows, |it| it.key.holder_request),
            labels: column(rows, |it| it.key.label),
            waiter_threads: column(rows, |it| it.key.waiter_thread),
            waiter_stacks: column(rows, |it| it.key.waiter_stack),
        }
    }
}

fn column<T: Default + PartialEq>(rows: &[Row], cell: impl FnMut(&Row) -> T) -> Vec<T> {
    let mut cells = Vec::from_iter(rows.iter().map(cell));
    cells.truncate(cells.iter().rposition(|it| *it != T::default()).map_or(0, |last| last + 1));
    cells.shrink_to_fit();
    cells
}
