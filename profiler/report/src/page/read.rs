//! Reads the totals back out of a page. A page's times may have been rounded, so they are not read.

use std::{
    io::{BufRead, Read},
    sync::Arc,
    time::Duration,
};

use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use flate2::read::GzDecoder;
use foldhash::HashMap;
use jprof_model::{
    Pid, SaturatingSum,
    attributes::Attributes,
    events::{Event, Unit},
    frames::{Function, Kind, Line, Location, Module, Thread},
    request::Request,
    samples::{Batch, Sample, Sampling},
    state::State,
};
use serde::de::DeserializeOwned;

use super::{
    data::{Data, EventData, Label, THREAD_KIND},
    read_legacy,
};
use crate::formats::{
    Limited, ReadError, Reading,
    reading::{TableBuilder, check_depth},
    remarks::Remarks,
};

const DATA_START: &str = r#"<script id="recording" type="text/plain">"#;
/// Limits the size of the page, and separately the size of all the data that it unpacks to.
pub const MAX_BYTES: u64 = 256 << 20;

pub fn read(source: &mut dyn BufRead, reading: &mut Reading<'_>) -> Result<(), ReadError> {
    let mut page = String::new();
    let mut bytes_left = MAX_BYTES;
    Limited::new(source, MAX_BYTES, too_large).read_to_string(&mut page)?;
    let Some((_, rest)) = page.split_once(DATA_START) else {
        return read_legacy::read(&page, reading);
    };
    let data: Data = unpack(rest.split_once('<').ok_or(ReadError::Cut)?.0, &mut bytes_left)?;
    let parents = parents(&data.tree.rises)?;
    data.events.iter().try_for_each(|event| reading.deliver(batch(&data, event, &parents)?))
}

fn too_large() -> ReadError {
    ReadError::PastLimit("it has over 256 MiB of page")
}

/// Returns the error for an index that points past the end of its table.
pub fn dangling() -> ReadError {
    ReadError::damaged("it refers to something that it lacks")
}

/// Decodes a page's data. The unpacked size is subtracted from `bytes_left`, and must not exceed
/// it.
pub fn unpack<T: DeserializeOwned>(packed: &str, bytes_left: &mut u64) -> Result<T, ReadError> {
    let mut json = Vec::new();
    let unpacked = GzDecoder::new(DecoderReader::new(packed.trim().as_bytes(), &STANDARD));
    *bytes_left -= Limited::new(unpacked, *bytes_left, too_large).read_to_end(&mut json)? as u64;
    serde_json::from_slice(&json).map_err(|error| ReadError::Damaged(error.to_string()))
}

/// Returns the parent of each node.
fn parents(rises: &[u32]) -> Result<Vec<u32>, ReadError> {
    let (mut parents, mut path) = (vec![0], vec![0]);
    for (node, rise) in (1..).zip(rises) {
        path.truncate(path.len().saturating_sub(*rise as usize));
        parents.push(*path.last().ok_or_else(dangling)?);
        path.push(node);
    }
    Ok(parents)
}

fn batch(data: &Data, stored: &EventData, parents: &[u32]) -> Result<Batch, ReadError> {
    if stored.difference.is_some() {
        return Err(ReadError::Difference);
    }
    let event =
        Event::stored(&stored.name).ok_or_else(|| ReadError::damaged("it names no event"))?;
    let rows = &stored.rows;
    let period = stored.period.max(1);
    let mut stacks = StackReader::new(&data.names, &data.files, &data.frames)?;
    let mut known_stacks = HashMap::default();
    let mut known_threads = HashMap::default();
    let mut known_labels = HashMap::default();
    let mut samples = Vec::new();
    // The stored length is not trusted. Rows past the end of these three columns have no weight and
    // no count, so they are no samples.
    for row in
        0..rows.length.min(rows.durations.len().max(rows.surpluses.len()).max(rows.counts.len()))
    {
        let stack = cached(&mut known_stacks, cell(&rows.stacks, row), |mut node| {
            let mut path = Vec::new();
            while node != 0 {
                path.push(u64::from(
                    *data.tree.frames.get(node as usize - 1).ok_or_else(dangling)?,
                ));
                node = *parents.get(node as usize).ok_or_else(dangling)?;
            }
            path.reverse();
            let locations = stacks.locations(&path)?;
            stacks.table.stack(&locations)
        })?;
        let thread = cached(&mut known_threads, cell(&rows.threads, row), |thread| {
            let stored = data.threads.get(thread as usize).ok_or_else(dangling)?;
            // The page has no thread ids. A thread with a process and no id would be taken for an
            // unmounted virtual thread, so the process is dropped.
            stacks.table.thread(Thread::named(&stored.name))
        })?;
        let (request, attributes) = cached(&mut known_labels, cell(&rows.labels, row), |label| {
            let Label { route, context, attributes } =
                data.labels.get(label as usize).ok_or_else(dangling)?;
            let context =
                context.iter().map(|(key, value)| (Arc::from(&**key), Arc::from(&**value)));
            let request = stacks.table.request(Request {
                name: Arc::from(&**route),
                context: context.collect(),
                ..Request::default()
            })?;
            let pairs = attributes.iter().map(|(key, value)| (&**key, &**value));
            Ok((request, stacks.table.attributes(&Attributes::new(pairs))?))
        })?;
        let state =
            usize::from(cell(&rows.states, row)).checked_sub(1).and_then(|it| data.states.get(it));
        let state = state.and_then(|(name, _)| State::named(name)).filter(|_| event.has_states());
        let weight = cell(&rows.durations, row).wrapping_add_signed(cell(&rows.surpluses, row));
        let count = match event.unit {
            Unit::CpuTime if stored.has_mixed_periods => weight.saturating_add(period / 2) / period,
            _ => cell(&rows.counts, row),
        };
        samples.push(Sample {
            count,
            weight,
            state,
            request,
            attributes,
            ..Sample::new(event, thread, stack)
        });
    }
    let start = stored.covered.first().map_or(0, |it| data.origin.saturating_add_signed(it.0));
    let mut batch = Batch {
        range: start..start.saturating_add(stored.length),
        events: [(event, Sampling::every(Duration::from_nanos(period)))].into(),
        table: stacks.table.finish(),
        samples,
        programs: data.programs.iter().map(|(pid, name)| (Pid(*pid), name.clone())).collect(),
        ..Batch::default()
    };
    if let Some(lines) = &data.remarks {
        let mut remarks = Remarks::default();
        lines.iter().for_each(|line| remarks.read(line));
        remarks.apply(&mut batch);
    } else {
        let kept = batch.samples.iter().map(|it| it.samples_taken(true)).saturating_sum();
        read_legacy::add_losses(&mut batch, &stored.quality, kept);
    }
    Ok(batch)
}

/// Returns a row's value in a column, which leaves out the zeroes at its end.
fn cell<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).copied().unwrap_or_default()
}

fn cached<T: Copy>(
    known: &mut HashMap<u32, T>,
    key: u32,
    read: impl FnOnce(u32) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    if let Some(value) = known.get(&key) {
        return Ok(*value);
    }
    read(key).inspect(|value| _ = known.insert(key, *value))
}

/// Turns a page's frames into locations, and joins inlined frames to the frame that owns them.
pub struct StackReader {
    pub table: TableBuilder,
    /// An entry is `None` for a frame that only names a thread.
    frames: Vec<Option<(Line, Option<Arc<Module>>)>>,
    locations: HashMap<Box<[u64]>, u32>,
}

impl StackReader {
    pub fn new(
        names: &[String],
        files: &[String],
        frames: &[(u32, u32, u32, String)],
    ) -> Result<Self, ReadError> {
        let mut table = TableBuilder::default();
        let frame = |(name, file, number, kind): &(u32, u32, u32, String)| {
            let (name, file) =
                names.get(*name as usize).zip(files.get(*file as usize)).ok_or_else(dangling)?;
            table.charge(name.len() + file.len())?;
            if kind == THREAD_KIND {
                return Ok(None);
            }
            let kind = Kind::ALL.into_iter().find(|it| it.name() == kind).ok_or_else(dangling)?;
            let is_library = kind == Kind::Native && !file.is_empty();
            let module = is_library
                .then(|| Arc::new(Module { path: file.clone(), build_id: String::new() }));
            let file = if is_library { String::new() } else { file.clone() };
            let function = Arc::new(Function { name: name.clone(), file, ..Function::default() });
            Ok(Some((Line { function, number: *number, kind }, module)))
        };
        let frames = frames.iter().map(frame).collect::<Result<_, ReadError>>()?;
        Ok(Self { table, frames, locations: HashMap::default() })
    }

    /// Returns the locations of a stack, leaf first. The frames in `path` run from the root.
    pub fn locations(&mut self, path: &[u64]) -> Result<Vec<u32>, ReadError> {
        check_depth(path.len())?;
        self.table.charge(path.len())?;
        if path.iter().any(|frame| *frame >= self.frames.len() as u64) {
            return Err(dangling());
        }
        let frame = |index: &u64| self.frames[*index as usize].as_ref();
        let is_inlined =
            |_: &u64, next: &u64| frame(next).is_some_and(|it| it.0.kind == Kind::Inlined);
        let mut stack = Vec::new();
        for group in path.chunk_by(is_inlined).rev() {
            let Some((_, module)) = group.iter().find_map(frame) else { continue };
            if !self.locations.contains_key(group) {
                let lines = group.iter().rev().filter_map(frame).map(|it| it.0.clone()).collect();
                let native = module.clone().map(|module| (module, 0));
                self.locations
                    .insert(group.into(), self.table.location(Location { lines, native })?);
            }
            stack.push(self.locations[group]);
        }
        Ok(stack)
    }
}
