//! What all readers share: their errors, their limits, and the table that they fill.
//!
//! A file is not trusted. It can refer to one huge name a million times, so a table is charged for
//! each use of a name or a frame, and not for the bytes in the file.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    time::Duration,
};

use foldhash::{HashSet, fast::RandomState};
use indexmap::IndexSet;
use jprof_model::{
    attributes::{AttributeTable, Attributes, AttributesId},
    events::Event,
    frames::{Location, StackTable, Thread},
    request::Request,
    samples::Batch,
};

/// The sampling period of a file that does not state one. It is jprof's own default.
pub const ASSUMED_PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 99);
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const MAX_STACK_FRAMES: usize = 1 << 17;
const MAX_BATCH_FRAMES: usize = 250_000_000;
/// The limit for one table, which counts the bytes of names and the frames of stacks.
const MAX_TABLE_COST: usize = 512 << 20;
/// The cost of any entry, in addition to its names or frames.
const ENTRY_COST: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}; give a file or folder that exists, and that you may read")]
    Unreadable(io::Error),
    #[error(
        "it is not a JFR file, a pprof file, collapsed text or a jprof flame graph; give a file of one of those kinds"
    )]
    UnknownFormat,
    #[error("it is cut short; copy it again, or wait until it has been written")]
    Cut,
    #[error("it is damaged: {0}; copy or record it again")]
    Damaged(String),
    #[error("it is a difference; give the profiles that it was made from")]
    Difference,
    #[error("{0}")]
    Unsuitable(String),
    #[error("{0}, which is past jprof's limit; record less into one file")]
    PastLimit(&'static str),
    #[error(
        "it unpacks to over 256 MiB, which is past jprof's limit; if that is no mistake, unpack it first, with gunzip, unzip or unlz4"
    )]
    UnpacksTooLarge,
    #[error(
        "it has totals and no times, so --from, --to and --slowest cannot apply; record to a .jfr file for that"
    )]
    NoTime,
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(own) => own,
            Err(error) if error.raw_os_error().is_some() => Self::Unreadable(error),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::Cut,
            Err(error) => Self::Damaged(error.to_string()),
        }
    }
}

impl ReadError {
    pub fn damaged(what: &str) -> Self {
        Self::Damaged(what.into())
    }
}

/// A reader that fails once it has passed a size. `Read::take` would silently end there instead.
pub struct Limited<R> {
    source: R,
    left: u64,
    error: fn() -> ReadError,
}

impl<R> Limited<R> {
    pub fn new(source: R, limit: u64, error: fn() -> ReadError) -> Self {
        Self { source, left: limit, error }
    }

    pub fn unpacking(source: R) -> Self {
        Self::new(source, MAX_UNPACKED_BYTES, || ReadError::UnpacksTooLarge)
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(into)?;
        self.left =
            self.left.checked_sub(length as u64).ok_or_else(|| io::Error::other((self.error)()))?;
        Ok(length)
    }
}

/// The options for reading one file, and the place where its batches and notices go.
pub struct Reading<'a> {
    /// The event to assume if the file does not say what it holds.
    pub assumed_event: Event,
    /// The events that were asked for by name. If there are any, a reader may skip the samples of
    /// others. Another tool's waits for locks are read only when asked for, so that its file stays
    /// one of CPU time.
    pub wanted: BTreeSet<Event>,
    /// Warnings for the user. Each is printed after the file's name, as in "is cut short".
    pub notices: Vec<String>,
    needs_time: bool,
    take: &'a mut dyn FnMut(Batch),
}

impl<'a> Reading<'a> {
    pub fn new(assumed_event: Event, needs_time: bool, take: &'a mut dyn FnMut(Batch)) -> Self {
        Self { assumed_event, wanted: BTreeSet::new(), notices: Vec::new(), needs_time, take }
    }

    pub fn deliver(&mut self, batch: Batch) -> Result<(), ReadError> {
        if self.needs_time && !batch.is_timed {
            return Err(ReadError::NoTime);
        }
        // Totals keep a copy of a stack for each thread that has it, so a small file could fill the
        // memory by using one deep stack in many threads.
        let depths = Vec::from_iter(
            (0..batch.table.stacks.len() as u32).map(|it| batch.table.lines(it).count()),
        );
        let frames = || {
            let keys = batch.samples.iter().map(|it| (it.event, it.thread, it.stack));
            HashSet::from_iter(keys).iter().map(|it| depths[it.2 as usize]).sum::<usize>()
        };
        let at_most = batch.samples.len() * depths.iter().max().unwrap_or(&0);
        if at_most > MAX_BATCH_FRAMES && frames() > MAX_BATCH_FRAMES {
            return Err(ReadError::PastLimit(
                "its threads' stacks have over 250 million frames at once",
            ));
        }
        (self.take)(batch);
        Ok(())
    }
}

#[derive(Default)]
pub struct TableBuilder {
    threads: IndexSet<Thread, RandomState>,
    locations: IndexSet<Location, RandomState>,
    stacks: IndexSet<Box<[u32]>, RandomState>,
    requests: IndexSet<Request, RandomState>,
    attributes: AttributeTable,
    pub cost: usize,
}

impl TableBuilder {
    pub fn charge(&mut self, cost: usize) -> Result<(), ReadError> {
        self.cost += cost + ENTRY_COST;
        match self.cost {
            ..=MAX_TABLE_COST => Ok(()),
            _ => Err(ReadError::PastLimit("its names and stacks come to over 512 MiB at once")),
        }
    }

    pub fn thread(&mut self, thread: Thread) -> Result<u32, ReadError> {
        self.charge(thread.name.len())?;
        Ok(self.threads.insert_full(thread).0 as u32)
    }

    /// Returns `None` for a request of which nothing is known.
    pub fn request(&mut self, request: Request) -> Result<Option<u32>, ReadError> {
        let context =
            request.context.iter().map(|(key, value)| key.len() + value.len() + ENTRY_COST);
        self.charge(request.name.len() + request.route.len() + context.sum::<usize>())?;
        Ok((request != Request::default()).then(|| self.requests.insert_full(request).0 as u32))
    }

    /// Returns `None` for the empty set.
    pub fn attributes(
        &mut self,
        attributes: &Attributes,
    ) -> Result<Option<AttributesId>, ReadError> {
        self.charge(attributes.bytes())?;
        Ok(self.attributes.intern(attributes))
    }

    pub fn location(&mut self, location: Location) -> Result<u32, ReadError> {
        for function in location.lines.iter().map(|line| &line.function) {
            self.charge(function.name.len() + function.file.len() + function.descriptor.len())?;
        }
        self.charge(
            location.native.as_ref().map_or(0, |(it, _)| it.path.len() + it.build_id.len()),
        )?;
        Ok(self.locations.insert_full(location).0 as u32)
    }

    pub fn known(&self, location: u32) -> &Location {
        &self.locations[location as usize]
    }

    pub fn known_stack(&self, stack: u32) -> &[u32] {
        &self.stacks[stack as usize]
    }

    /// Returns the index of a stack, whose `locations` are leaf first.
    pub fn stack(&mut self, locations: &[u32]) -> Result<u32, ReadError> {
        if let Some(known) = self.stacks.get_index_of(locations) {
            return Ok(known as u32);
        }
        let frames = locations.iter().map(|it| self.known(*it).lines.len()).sum();
        check_depth(frames)?;
        self.charge(frames)?;
        Ok(self.stacks.insert_full(locations.into()).0 as u32)
    }

    pub fn finish(self) -> StackTable {
        let Self { threads, locations, stacks, requests, attributes, .. } = self;
        StackTable {
            threads: Vec::from_iter(threads),
            locations: Vec::from_iter(locations),
            stacks: Vec::from_iter(stacks),
            requests: Vec::from_iter(requests),
            attributes,
        }
    }
}

pub fn check_depth(frames: usize) -> Result<(), ReadError> {
    match frames {
        ..=MAX_STACK_FRAMES => Ok(()),
        _ => Err(ReadError::PastLimit("a stack has over 131,072 frames")),
    }
}
