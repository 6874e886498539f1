//! Puts the ring buffer's records back together into samples.

use std::collections::BTreeMap;

use bytemuck::{bytes_of_mut, try_cast_slice, try_from_bytes};
use foldhash::HashMap;
use jprof_common::{
    details::Details,
    probe::MemoryStatusRecord,
    record::{
        Frame, MAX_FRAMES, RECORD_DETAILS, RECORD_FULL_TLAB, RECORD_MEMORY_STATUS, RECORD_PAUSE,
        RECORD_SAMPLE, RECORD_STACK_PAGE, RECORD_START, RECORD_THROTTLE, RECORD_UNWALKED_WAIT,
        SampleHeader, StackPage, StartRecord, Tag,
    },
    stall::{PauseRecord, ThrottleRecord},
    switch::UnwalkedWait,
    tlab::FullTlab,
    unwind::Start,
};

use crate::unwind::{
    ends::in_order,
    raw_sample::{RawSample, Snapshot},
};

pub enum Record<'a> {
    Sample(RawSample<'a>),
    UnwalkedWait(&'a UnwalkedWait),
    Pause(&'a PauseRecord),
    Throttle(&'a ThrottleRecord),
    MemoryStatus(&'a MemoryStatusRecord),
    FullTlab(&'a FullTlab),
}

impl Record<'_> {
    pub fn jvm_and_time(&self) -> (u32, u64) {
        match self {
            Self::Sample(sample) => (sample.header.jvm, sample.header.time),
            Self::UnwalkedWait(wait) => (wait.jvm, wait.times.end),
            Self::Pause(pause) => (pause.jvm, pause.time),
            Self::Throttle(throttle) => (throttle.jvm, throttle.time),
            Self::MemoryStatus(status) => (status.jvm, status.time),
            Self::FullTlab(tlab) => (tlab.jvm, tlab.time),
        }
    }
}

/// Holds each snapshot and all details until their sample arrives. The records of different CPUs and events are
/// interleaved, so it keeps one for each such source.
#[derive(Default)]
pub struct Assembler {
    unfinished: HashMap<u16, (u32, Box<Snapshot>)>,
    details: HashMap<u16, Box<Details>>,
}

impl Assembler {
    pub fn add<'a>(&mut self, record: &'a [u8]) -> Option<Record<'a>> {
        let tag: &Tag = try_from_bytes(record.get(..size_of::<Tag>())?).ok()?;
        match tag.kind {
            RECORD_START => {
                let StartRecord { start, rejoin, thawed, .. } = *try_from_bytes(record).ok()?;
                let start = Start { is_late: 1, ..start };
                let snapshot = Snapshot { start, rejoin, thawed, pages: BTreeMap::new() };
                self.unfinished.insert(tag.source, (tag.serial, Box::new(snapshot)));
            }
            RECORD_STACK_PAGE => {
                let page: &StackPage = try_from_bytes(record).ok()?;
                self.unfinished
                    .get_mut(&tag.source)?
                    .1
                    .pages
                    .insert(page.address, Box::new(page.bytes));
            }
            RECORD_DETAILS => {
                let mut details: Box<Details> = bytemuck::zeroed_box();
                bytes_of_mut(&mut *details).get_mut(..record.len())?.copy_from_slice(record);
                self.details.insert(tag.source, details);
            }
            RECORD_SAMPLE => {
                let details =
                    self.details.remove(&tag.source).filter(|it| it.tag.serial == tag.serial);
                let unfinished =
                    self.unfinished.remove(&tag.source).filter(|(serial, _)| *serial == tag.serial);
                return sample(record, unfinished.map(|(_, snapshot)| snapshot), details)
                    .map(Record::Sample);
            }
            RECORD_UNWALKED_WAIT => return try_from_bytes(record).ok().map(Record::UnwalkedWait),
            RECORD_PAUSE => return try_from_bytes(record).ok().map(Record::Pause),
            RECORD_THROTTLE => return try_from_bytes(record).ok().map(Record::Throttle),
            RECORD_MEMORY_STATUS => return try_from_bytes(record).ok().map(Record::MemoryStatus),
            RECORD_FULL_TLAB => return try_from_bytes(record).ok().map(Record::FullTlab),
            _ => {}
        }
        None
    }
}

fn sample(
    mut record: &[u8],
    snapshot: Option<Box<Snapshot>>,
    details: Option<Box<Details>>,
) -> Option<RawSample<'_>> {
    let header: &SampleHeader =
        try_from_bytes(record.split_off(..size_of::<SampleHeader>())?).ok()?;
    let depth = usize::from(header.depth);
    let frames = record.split_off(..depth.min(MAX_FRAMES) * size_of::<Frame>())?;
    let kernel_frames = record.split_off(..usize::from(header.kernel_frames) * 8)?;
    Some(RawSample {
        header,
        frames: in_order(try_cast_slice(frames).ok()?, depth),
        kernel_frames: try_cast_slice(kernel_frames).ok()?,
        thread_name: record.split_off(..header.name_bytes.into())?,
        context: record,
        snapshot,
        details,
    })
}
