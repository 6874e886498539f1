//! Holds one event's samples with their times, in bounded memory. When there are too many, their
//! times are rounded to steps, and rows that are then alike are merged. Every total therefore stays
//! exact.

use foldhash::HashMap;
use jprof_model::samples::TimeRange;

use super::data::{Columns, offset};

const MIN_STEP_NANOS: u64 = 10_000_000;
/// Where most samples have a stack of their own, merging gains little. Steps therefore stop growing
/// while the timeline still has this many, unless the rows exceed their limit by more than
/// [`MAX_EXCESS_FACTOR`].
const MIN_STEPS: u64 = 50;
const MAX_EXCESS_FACTOR: usize = 4;
/// One row in this many is reserved for the longest waits, which keep their exact times.
const EXACT_ONE_IN: usize = 4;
/// A request that has no more rows than this keeps their exact times.
const MAX_EXACT_IN_REQUEST: usize = 1000;

/// The fields that samples must share to be merged. Each is numbered as in its column of
/// [`Columns`].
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
    pub range: TimeRange,
    count: u64,
    weight: u64,
    is_rounded: bool,
}

impl Row {
    fn duration(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Rounds the row's start and end to multiples of `step`. A row that is no longer than a step
    /// gets the step that contains its middle.
    fn round_to_steps(&mut self, step: u64) {
        let TimeRange { start, end } = self.range;
        let [first, after] = match self.duration() <= step {
            true => [0, 1].map(|more| start.midpoint(end) / step + more),
            false => [start, end].map(|it| it.saturating_add(step / 2) / step),
        };
        (self.range, self.is_rounded) = (first * step..after.saturating_mul(step), true);
    }
}

#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    /// The length of a step in nanoseconds. It is zero as long as all times are exact.
    pub resolution: u64,
    /// Waits that are longer than this keep their exact times.
    pub exact_above: u64,
}

impl Rows {
    pub fn add(&mut self, key: Key, range: TimeRange, count: u64, weight: u64) {
        self.all.push(Row { key, range, count, weight, is_rounded: false });
    }

    /// Merges rows until about `max_rows` are left, not counting the rows of short requests.
    /// `length` is the length of the recording so far, in nanoseconds.
    pub fn coarsen(&mut self, max_rows: usize, length: u64) {
        let mut sizes = HashMap::<u32, usize>::default();
        let requests = self.all.iter().map(|row| row.key.request).filter(|request| *request != 0);
        requests.for_each(|request| *sizes.entry(request).or_default() += 1);
        sizes.retain(|_, size| *size <= MAX_EXACT_IN_REQUEST);
        let limit = max_rows.saturating_add(sizes.values().sum());
        if self.resolution == 0 && self.all.len() <= limit {
            return;
        }
        let may_round = |row: &Row| !row.is_rounded && !sizes.contains_key(&row.key.request);
        let mut durations =
            Vec::from_iter(self.all.iter().filter(|it| may_round(it)).map(Row::duration));
        if let Some(rank) = durations.len().checked_sub(max_rows / EXACT_ONE_IN + 1) {
            self.exact_above = self.exact_above.max(*durations.select_nth_unstable(rank).1);
        }
        self.resolution = self.resolution.max(MIN_STEP_NANOS);
        loop {
            let needs_rounding = |row: &&mut Row| {
                row.is_rounded || (may_round(row) && row.duration() <= self.exact_above)
            };
            self.all
                .iter_mut()
                .filter(needs_rounding)
                .for_each(|row| row.round_to_steps(self.resolution));
            self.merge();
            let is_far_over = self.all.len() > limit.saturating_mul(MAX_EXCESS_FACTOR);
            let min_steps = if is_far_over { 1 } else { MIN_STEPS };
            if self.all.len() <= limit || self.resolution > length / min_steps / 2 {
                return;
            }
            self.resolution *= 2;
        }
    }

    /// Drops all times, which leaves one row for each key.
    pub fn drop_times(&mut self) {
        self.all.iter_mut().for_each(|row| (row.range, row.is_rounded) = (0..0, true));
        self.merge();
        self.resolution = 0;
    }

    fn merge(&mut self) {
        // The stable sort is quick for rows that are mostly in order, as they are after the first
        // merge.
        self.all.sort_by_key(|row| (!row.is_rounded, row.key, row.range.start, row.range.end));
        self.all.dedup_by(|next, last| {
            let is_alike = next.is_rounded && next.key == last.key && next.range == last.range;
            if is_alike {
                last.count = last.count.saturating_add(next.count);
                last.weight = last.weight.saturating_add(next.weight);
            }
            is_alike
        });
    }

    /// Turns the rows into columns. `recorded` has the ranges that were recorded, in order. A
    /// rounded row can reach beyond them, so it is clipped to the ranges that it touches.
    pub fn columns(mut self, origin: u64, recorded: &[TimeRange]) -> Columns {
        for Row { range, .. } in self.all.iter_mut().filter(|row| row.is_rounded) {
            let from = recorded.partition_point(|it| it.end <= range.start);
            let touched =
                &recorded[from..recorded.partition_point(|it| it.start < range.end).max(from)];
            if let Some((first, last)) = touched.first().zip(touched.last()) {
                *range = range.start.max(first.start)..range.end.min(last.end);
            }
        }
        self.all.sort_unstable_by_key(|row| (row.range.start, row.range.end, row.key));
        let rows = &self.all;
        let mut last_start = origin;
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

/// Returns one field of all rows, without the zeroes at the end.
fn column<T: Default + PartialEq>(rows: &[Row], cell: impl FnMut(&Row) -> T) -> Vec<T> {
    let mut cells = Vec::from_iter(rows.iter().map(cell));
    cells.truncate(cells.iter().rposition(|it| *it != T::default()).map_or(0, |last| last + 1));
    cells.shrink_to_fit();
    cells
}
