//! Samples with their times, in bounded memory. Past a number of them, those that are alike and near
//! in time are merged, so time gets coarser and every total stays exact.

use super::data::{Columns, offset};
use crate::samples::Span;

pub const MAX_ROWS: usize = 1_000_000;
const FINEST_NANOS: u64 = 10_000_000;
/// Where most samples have a stack of their own, merging gains little. So it leaves a timeline at
/// least this many steps.
const FEWEST_STEPS: u64 = 32;

/// What samples must share to be merged. Each is as its column in [`Columns`] has it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub event: u8,
    pub state: u8,
    pub thread: u32,
    pub stack: u32,
    pub label: u32,
    pub request: u32,
    pub holder_request: u32,
    pub waiter_thread: u32,
    pub waiter_stack: u32,
}

pub struct Row {
    pub key: Key,
    pub span: Span,
    pub count: u64,
    pub weight: u64,
}

pub struct Rows {
    pub all: Vec<Row>,
    /// Zero as long as all times are exact.
    pub resolution: u64,
    room: usize,
    /// It is above `room` where merging could not make enough.
    next_merge: usize,
}

impl Rows {
    pub fn with_room(room: usize) -> Self {
        Self { all: Vec::new(), resolution: 0, room, next_merge: room }
    }

    pub fn is_full(&self) -> bool {
        self.all.len() > self.next_merge
    }

    /// Makes room. `length` is that of the recording so far.
    pub fn coarsen(&mut self, length: u64) {
        self.resolution = self.resolution.max(FINEST_NANOS);
        self.sort_alike();
        self.merge();
        while self.all.len() > self.room * 3 / 4 && self.resolution < length / FEWEST_STEPS / 2 {
            self.resolution *= 2;
            self.merge();
        }
        self.next_merge = self.room.max(self.all.len() * 4 / 3);
    }

    /// Leaves one row for each key.
    pub fn forget_time(&mut self) {
        self.all.iter_mut().for_each(|row| row.span = 0..0);
        self.coarsen(0);
        self.resolution = 0;
    }

    fn sort_alike(&mut self) {
        self.all.sort_unstable_by_key(|row| (row.key, row.span.start));
    }

    /// A merged row spans just its samples, so one that has no like near it stays as it is.
    fn merge(&mut self) {
        let steps = |row: &Row| [row.span.start, row.span.end].map(|it| it / self.resolution);
        self.all.dedup_by(|next, last| {
            let is_alike = next.key == last.key && steps(next) == steps(last);
            if is_alike {
                last.span.end = last.span.end.max(next.span.end);
                last.count = last.count.saturating_add(next.count);
                last.weight = last.weight.saturating_add(next.weight);
            }
            is_alike
        });
    }

    /// Those of each event together, in order of time.
    pub fn sort(&mut self) {
        self.all.sort_unstable_by_key(|row| (row.key.event, row.span.start, row.key));
    }

    /// The rows must have been sorted.
    pub fn columns(&self, event: u8, origin: u64) -> Columns {
        let [first, end] =
            [event, event + 1].map(|event| self.all.partition_point(|it| it.key.event < event));
        let (rows, mut last_start) = (&self.all[first..end], origin);
        Columns {
            length: rows.len(),
            gaps: column(rows, |it| {
                offset(it.span.start, std::mem::replace(&mut last_start, it.span.start))
            }),
            durations: column(rows, |it| it.span.end - it.span.start),
            surpluses: column(rows, |it| {
                it.weight.wrapping_sub(it.span.end - it.span.start) as i64
            }),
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
