//! A sample as the kernel sent it, before its stack is walked again or its frames are named.

use std::{borrow::Cow, collections::BTreeMap};

use jprof_common::{
    details::Details,
    record::{Frame, PAGE_BYTES, SampleHeader},
    unwind::{Rejoin, Start},
};

pub struct RawSample<'a> {
    pub header: &'a SampleHeader,
    /// The frames that the kernel found, leaf first.
    pub frames: Cow<'a, [Frame]>,
    pub kernel_frames: &'a [u64],
    /// The thread's Java name, in Latin-1 or UTF-16 as the header's flags say.
    pub thread_name: &'a [u8],
    /// What the kernel has read of the thread's span and logging context.
    pub context: &'a [u8],
    /// A copy of the stack, which the kernel sends when it had to guess or could not finish.
    pub snapshot: Option<Box<Snapshot>>,
    /// Only a wait or a reply can have these.
    pub details: Option<Box<Details>>,
}

/// A thread's registers and the top of its stack, at the moment of a sample.
pub struct Snapshot {
    pub start: Start,
    pub rejoin: Rejoin,
    pub thawed: u64,
    pub pages: BTreeMap<u64, Box<[u8; PAGE_BYTES]>>,
}
