//! Puts the ring buffer's records back together into samples.

use std::collections::{BTreeMap, HashMap};

use bytemuck::{try_cast_slice, try_from_bytes};
use jprof_common::{
    record::{
        Frame, PAGE_BYTES, RECORD_SAMPLE, RECORD_STACK_PAGE, RECORD_START, SampleHeader, StackPage,
        StartRecord, Tag,
    },
    unwind::{Rejoin, Start},
};

pub struct RawSample<'a> {
    pub header: &'a SampleHeader,
    /// Leaf first.
    pub frames: &'a [Frame],
    pub kernel_frames: &'a [u64],
    /// In the JVM's own encoding, which the header gives.
    pub thread_name: &'a [u8],
    /// Present when the kernel had to guess, or could not finish.
    pub snapshot: Option<Snapshot>,
}

/// A thread at the moment of a sample.
pub struct Snapshot {
    pub start: Start,
    pub rejoin: Rejoin,
    pub pages: BTreeMap<u64, Box<[u8; PAGE_BYTES]>>,
}

/// Holds each CPU's snapshot until its sample arrives.
#[derive(Default)]
pub struct Assembler {
    unfinished: HashMap<u16, (u32, Snapshot)>,
}

impl Assembler {
    pub fn add<'a>(&mut self, record: &'a [u8]) -> Option<RawSample<'a>> {
        let tag: &Tag = try_from_bytes(record.get(..size_of::<Tag>())?).ok()?;
        match tag.kind {
            RECORD_START => {
                let StartRecord { start, rejoin, .. } = *try_from_bytes(record).ok()?;
                self.unfinished.insert(
                    tag.cpu,
                    (tag.serial, Snapshot { start, rejoin, pages: BTreeMap::new() }),
                );
            }
            RECORD_STACK_PAGE => {
                let page: &StackPage = try_from_bytes(record).ok()?;
                self.unfinished
                    .get_mut(&tag.cpu)?
                    .1
                    .pages
                    .insert(page.address, Box::new(page.bytes));
            }
            RECORD_SAMPLE => {
                let unfinished =
                    self.unfinished.remove(&tag.cpu).filter(|(serial, _)| *serial == tag.serial);
                return sample(record, unfinished.map(|(_, snapshot)| snapshot));
            }
            _ => {}
        }
        None
    }
}

fn sample(mut record: &[u8], snapshot: Option<Snapshot>) -> Option<RawSample<'_>> {
    let header: &SampleHeader =
        try_from_bytes(record.split_off(..size_of::<SampleHeader>())?).ok()?;
    let frames = record.split_off(..usize::from(header.frames) * size_of::<Frame>())?;
    let kernel_frames = record.split_off(..usize::from(header.kernel_frames) * 8)?;
    Some(RawSample {
        header,
        frames: try_cast_slice(frames).ok()?,
        kernel_frames: try_cast_slice(kernel_frames).ok()?,
        thread_name: record,
        snapshot,
    })
}
