//! What tells one request from all others, and the short id under which a user knows it.

use std::sync::Arc;

use foldhash::HashSet;
use jprof_model::{
    Pid,
    events::Waits,
    request::{ContextValues, Id, Request, SpanId, TraceId},
    samples::{Sample, TimeRange},
};

const ID_BYTES: usize = 6;

/// The id of a request, as `--slowest` lists it and `--trace` takes it.
pub type ShortId = Id<ID_BYTES>;

/// What some samples of one request have in common. A request can have several identities, since
/// its threads do not all know the same of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    /// The samples have the server's number for the call.
    Call(Pid, u64),
    Span(Pid, TraceId, SpanId),
    /// The samples have neither, and are what the thread with this name did from this time on.
    Work(Pid, Arc<str>, u64),
}

impl Identity {
    /// Returns `None` for a request that is known only by its logging context or its trace.
    pub fn of(process: Pid, request: &Request) -> Option<Self> {
        match request.call {
            0 => {
                request.span.is_known().then_some(Self::Span(process, request.trace, request.span))
            }
            call => Some(Self::Call(process, call)),
        }
    }

    pub fn process(&self) -> Pid {
        let (Self::Call(process, _) | Self::Span(process, ..) | Self::Work(process, ..)) = self;
        *process
    }

    /// Users paste an id from one machine to another, so this is 64-bit FNV-1a. The hashers of
    /// Rust's maps may differ between processors and releases.
    pub fn id(&self) -> ShortId {
        const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
        const PRIME: u64 = 0x100_0000_01b3;
        let hash = |parts: [&[u8]; 2]| {
            // The process comes last, so that it spreads a small difference over all digits.
            let process = u64::from(self.process().0).to_le_bytes();
            let bytes = parts.into_iter().flatten().copied().chain(process);
            bytes.fold(OFFSET_BASIS, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME))
        };
        let hash = match self {
            Self::Call(_, call) => hash([&call.to_le_bytes(), &[]]),
            Self::Span(_, trace, span) => hash([&trace.0, &span.0]),
            Self::Work(_, thread, time) => hash([&time.to_le_bytes(), thread.as_bytes()]),
        };
        let bytes = hash.to_be_bytes();
        Id(std::array::from_fn(|index| bytes[index]))
    }
}

/// Says which samples belong to one request that has been rebuilt.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub process: Pid,
    pub identities: HashSet<Identity>,
    /// The name of each thread that worked for the request with no identity in its samples, and when.
    pub threads: Vec<(Arc<str>, TimeRange)>,
    pub context: ContextValues,
}

impl Footprint {
    /// Whether the request includes what the thread called `name` did during `time`, given that the
    /// samples of that time have no identity.
    pub fn has_work(&self, name: &str, time: &TimeRange, context: &ContextValues) -> bool {
        let middle = time.start.midpoint(time.end);
        let is_within = |range: &TimeRange| (range.start..=range.end).contains(&middle);
        context.iter().all(|pair| self.context.contains(pair))
            && self.threads.iter().any(|(thread, range)| **thread == *name && is_within(range))
    }
}

/// Returns the thread and the stack whose time a sample measures. For a lock holder's sample these
/// are the waiter's.
pub fn worker_of(sample: &Sample) -> (u32, u32) {
    let waiter = sample.counterpart.filter(|_| sample.event.waits == Waits::LockHolders);
    waiter.map_or((sample.thread, sample.stack), |it| (it.thread, it.stack))
}
