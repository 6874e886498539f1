//! Works out from async-profiler's calls of `malloc` and `free` which blocks were never freed.

use foldhash::HashMap;
use jprof_model::{
    events::Event,
    frames::StackTable,
    samples::{Batch, Sample, Sampling, TimeRange},
};

use super::{
    chunk::{Chunk, Reference},
    schema::{FREE, MALLOC},
};
use crate::formats::{
    ReadError,
    reading::{ASSUMED_PERIOD, TableBuilder},
};

const MAX_LIVE_BLOCKS: usize = 4_000_000;
/// How long a thread may be kept off its CPU between a free and the record of it.
const MAX_FREE_DELAY_NANOS: u64 = 1_000_000_000;

/// The blocks that are in use. A block can be freed many chunks after its allocation, so this keeps
/// a table of its own.
#[derive(Default)]
pub struct Leaks {
    table: TableBuilder,
    /// The sample of each block that has not been freed, by the block's address.
    live: HashMap<u64, Sample>,
    range: Option<TimeRange>,
    /// Whether the file has any call of `free`. With its option `nofree` async-profiler records
    /// none, and every block would seem to leak.
    has_frees: bool,
}

impl Leaks {
    /// Applies the calls in a chunk. `batch` was read from `chunk`, and has a sample for each of
    /// its calls of `malloc`, in order.
    pub fn add(&mut self, chunk: &Chunk<'_>, batch: &Batch) -> Result<(), ReadError> {
        let range = self.range.get_or_insert(batch.range.clone());
        *range = range.start.min(batch.range.start)..range.end.max(batch.range.end);
        let calls = calls(chunk, batch)?;
        self.has_frees |= calls.iter().any(|call| call.sample.is_none());
        let mut new_blocks = HashMap::default();
        // The calls of `malloc` that returned an address whose free had not been recorded yet.
        let mut early_reuses = HashMap::default();
        for call in &calls {
            let address = call.address;
            let reuse = early_reuses.remove(&address);
            if reuse.is_some_and(|reuse| call.is_late_free_before(reuse)) {
                continue;
            }
            let was_live =
                self.live.remove(&address).is_some() | new_blocks.remove(&address).is_some();
            if let Some(sample) = call.sample {
                new_blocks.insert(address, sample);
                early_reuses.extend(was_live.then_some((address, call)));
            }
        }
        if self.live.len() + new_blocks.len() > MAX_LIVE_BLOCKS {
            return Err(ReadError::Unsuitable(
                "over 4 million of its blocks of native memory are in use at once, which is past jprof's limit for native-leak; choose other events with -e, or record with a larger nativemem interval".into(),
            ));
        }
        let mut copies = Copies::default();
        for (address, sample) in new_blocks {
            let thread = copies.thread(sample.thread, &batch.table, &mut self.table)?;
            let stack = copies.stack(sample.stack, &batch.table, &mut self.table)?;
            // async-profiler stores none of the last three. If a corrupt file does, they refer to
            // the chunk's table, and would be out of range in this one.
            let leak = Sample {
                event: Event::NATIVE_LEAK,
                thread,
                stack,
                counterpart: None,
                request: None,
                attributes: None,
                ..*sample
            };
            self.live.insert(address, leak);
        }
        Ok(())
    }

    /// Returns the blocks that are still in use at the end of the file, or `None` if the file
    /// records no frees.
    pub fn finish(self) -> Option<Batch> {
        let range = self.range.filter(|_| self.has_frees)?;
        let mut blocks = Vec::from_iter(self.live);
        blocks.sort_unstable_by_key(|(address, sample)| (sample.time, *address));
        Some(Batch {
            range,
            is_timed: true,
            events: [(Event::NATIVE_LEAK, Sampling::every(ASSUMED_PERIOD))].into(),
            table: self.table.finish(),
            samples: blocks.into_iter().map(|(_, sample)| sample).collect(),
            ..Batch::default()
        })
    }
}

struct Call<'a> {
    time: u64,
    thread: Option<Reference>,
    address: u64,
    /// The sample of a call of `malloc`, or `None` for a call of `free`.
    sample: Option<&'a Sample>,
}

impl Call<'_> {
    /// async-profiler takes the time of a free after the call. By then another thread can have been
    /// given the same address, in `reuse`, and that new block is not the one that was freed.
    fn is_late_free_before(&self, reuse: &Self) -> bool {
        self.sample.is_none()
            && self.thread != reuse.thread
            && self.time - reuse.time <= MAX_FREE_DELAY_NANOS
    }
}

/// Returns a chunk's calls, sorted by time. Threads write to separate buffers, so the chunk has
/// them in another order.
fn calls<'a>(chunk: &Chunk<'_>, batch: &'a Batch) -> Result<Vec<Call<'a>>, ReadError> {
    let types = [(MALLOC, true), (FREE, false)]
        .map(|(name, is_malloc)| Some((chunk.used_type(name)?, is_malloc)));
    let mut samples = batch.samples.iter().filter(|it| it.event == Event::NATIVE_ALLOC);
    let mut calls = Vec::new();
    chunk.each_event(&Vec::from_iter(types.into_iter().flatten()), |call, is_malloc| {
        calls.push(Call {
            time: chunk.header.time(call.number("startTime").unwrap_or(0)),
            thread: call.reference("eventThread"),
            address: call.number("address").unwrap_or(0),
            sample: if *is_malloc { samples.next() } else { None },
        });
        Ok(())
    })?;
    calls.sort_by_key(|call| call.time);
    Ok(calls)
}

/// Maps indices in one chunk's table to indices in the table that [`Leaks`] keeps.
#[derive(Default)]
struct Copies {
    threads: HashMap<u32, u32>,
    locations: HashMap<u32, u32>,
    stacks: HashMap<u32, u32>,
}

impl Copies {
    fn thread(
        &mut self,
        index: u32,
        from: &StackTable,
        into: &mut TableBuilder,
    ) -> Result<u32, ReadError> {
        copy_once(&mut self.threads, index, || into.thread(from.threads[index as usize].clone()))
    }

    fn stack(
        &mut self,
        index: u32,
        from: &StackTable,
        into: &mut TableBuilder,
    ) -> Result<u32, ReadError> {
        copy_once(&mut self.stacks, index, || {
            let locations = from.stacks[index as usize].iter().map(|&location| {
                copy_once(&mut self.locations, location, || {
                    into.location(from.locations[location as usize].clone())
                })
            });
            let locations = locations.collect::<Result<Vec<_>, _>>()?;
            into.stack(&locations)
        })
    }
}

fn copy_once(
    copies: &mut HashMap<u32, u32>,
    index: u32,
    copy: impl FnOnce() -> Result<u32, ReadError>,
) -> Result<u32, ReadError> {
    if let Some(known) = copies.get(&index) {
        return Ok(*known);
    }
    Ok(*copies.entry(index).or_insert(copy()?))
}
