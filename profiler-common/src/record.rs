//! The records in the ring buffer.

use bytemuck::{Pod, Zeroable};

use crate::{
    lock::Lock,
    opaque,
    switch::Blocking,
    unwind::{Rejoin, Start},
    wait::WaitTimes,
    wrap,
};

/// A deeper stack keeps half as many at each end.
pub const MAX_FRAMES: usize = 2048;
pub const END_FRAMES: usize = MAX_FRAMES / 2;
/// A walk gives up on the root here, since the thread stands still for as long as it goes on.
pub const MAX_DEPTH: usize = 16_384;
pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_THREAD_NAME_BYTES: usize = 512;
pub const PAGE_BYTES: usize = 4096;
/// The most stack that goes to userspace with one sample.
pub const MAX_STACK_PAGES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum FrameKind {
    /// `address` is a `Method*`, `identity` its cookie, and the position a bytecode index.
    Interpreted = 0,
    /// `address` is an nmethod, `identity` its compile id, and the position an offset from it.
    Compiled = 1,
    /// `address` is a pc in other generated code, and `identity` that of its blob, or zero.
    Stub = 2,
    /// `address` is an offset in the library `identity`, or with no library, a pc.
    Native = 3,
    /// Stands for native frames that were passed over to reach the Java ones.
    Gap = 4,
    /// Stands for frames of a virtual thread that could not be read from the heap.
    FrozenGap = 5,
    /// The frame of `Continuation.enterSpecial`, when it was found by its place and not by a pc.
    ContinuationEntry = 6,
    /// The class of an object or a lock: `address` is the `Symbol*` of its name, and `identity` that one's hash.
    Class = 7,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Frame {
    pub address: u64,
    pub identity: u32,
    detail: u32,
}

impl Frame {
    const KIND_SHIFT: u32 = 29;
    const INTERRUPTED_SHIFT: u32 = 28;
    const POSITION_MASK: u32 = (1 << Self::INTERRUPTED_SHIFT) - 1;

    /// Stands for the middle of a stack that is deeper than [`MAX_FRAMES`].
    pub const LEFT_OUT: Self = Self::new(FrameKind::Gap, 0, 0, 1);
    /// Stands for a whole stack for which the ring buffer had no room.
    pub const LOST: Self = Self::new(FrameKind::Gap, 0, 0, 2);
    /// Stands for the whole stack of a tick that fell in one of jprof's own programs.
    pub const OWN_WORK: Self = Self::new(FrameKind::Gap, 0, 0, 3);

    /// Where a walk puts its frame at `depth`. Past the leaf end, they go round in a ring.
    #[inline(always)]
    pub fn place(depth: u32) -> usize {
        const END: u32 = END_FRAMES as u32;
        // `END` from that depth on, by the borrow, and else zero. A branch would double the verifier's work.
        let ring = opaque((END - 1).wrapping_sub(depth) as usize) as u32 >> 16 & END;
        wrap::<MAX_FRAMES>((ring | depth & (END - 1)) as usize)
    }

    #[inline(always)]
    pub const fn new(kind: FrameKind, address: u64, identity: u32, position: u32) -> Self {
        let detail = (kind as u32) << Self::KIND_SHIFT | position & Self::POSITION_MASK;
        Self { address, identity, detail }
    }

    /// Marks the pc as that of the next instruction to run, and not a return address.
    #[inline(always)]
    pub fn interrupted(self, interrupted: bool) -> Self {
        Self { detail: self.detail | u32::from(interrupted) << Self::INTERRUPTED_SHIFT, ..self }
    }

    pub fn is_interrupted(&self) -> bool {
        self.detail >> Self::INTERRUPTED_SHIFT & 1 != 0
    }

    pub fn position(&self) -> u32 {
        self.detail & Self::POSITION_MASK
    }

    pub fn kind(&self) -> FrameKind {
        match self.detail >> Self::KIND_SHIFT {
            0 => FrameKind::Interpreted,
            1 => FrameKind::Compiled,
            2 => FrameKind::Stub,
            3 => FrameKind::Native,
            4 => FrameKind::Gap,
            5 => FrameKind::FrozenGap,
            6 => FrameKind::ContinuationEntry,
            _ => FrameKind::Class,
        }
    }
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Outcome {
    /// It reached the thread's first Java frame or, without Java frames, the thread's start.
    Whole = 0,
    /// The stack is deeper than the walk may go.
    Truncated = 1,
    UnreadableStack = 2,
    /// A pc lies in no blob and no library.
    UnknownCode = 3,
    /// A frame does not lie above the one that it called.
    BadFrame = 4,
}

impl Outcome {
    pub const ALL: [Self; 5] =
        [Self::Whole, Self::Truncated, Self::UnreadableStack, Self::UnknownCode, Self::BadFrame];

    pub fn from_code(code: u8) -> Self {
        Self::ALL.get(usize::from(code)).copied().unwrap_or(Self::BadFrame)
    }

    /// The name in marker frames, summaries and the manual.
    pub fn name(self) -> &'static str {
        match self {
            Self::Whole => "whole",
            Self::Truncated => "truncated",
            Self::UnreadableStack => "unreadable stack",
            Self::UnknownCode => "unknown code",
            Self::BadFrame => "bad frame",
        }
    }
}

pub const RECORD_SAMPLE: u16 = 0;
pub const RECORD_STACK_PAGE: u16 = 1;
pub const RECORD_START: u16 = 2;
pub const RECORD_UNWALKED_WAIT: u16 = 3;
pub const RECORD_PAUSE: u16 = 4;
pub const RECORD_THROTTLE: u16 = 5;
pub const RECORD_FATE: u16 = 6;
pub const RECORD_FULL_TLAB: u16 = 7;

/// Begins every record. The records of one sample share `source` and `serial`, and end with it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tag {
    pub kind: u16,
    /// Stands for one event on one CPU.
    pub source: u16,
    pub serial: u32,
}

/// The weight is the nanoseconds since this CPU's last tick. Ticks are dropped while a hypervisor
/// holds the CPU, so that can be far more than the period.
pub const EVENT_TIMER: u8 = 0;
/// A thread is back on a CPU after a wait.
pub const EVENT_SWITCH: u8 = 1;
/// The weight is bytes.
pub const EVENT_ALLOCATION: u8 = 2;
/// A thread lets go of a lock, and wakes one that waits for it.
pub const EVENT_RELEASE: u8 = 3;
/// The weight is bytes. It has the programs and the scratch of allocations.
pub const EVENT_NATIVE: u8 = 4;
/// The weight is a count of the perf event.
pub const EVENT_PERF: u8 = 5;

pub const FLAG_UTF16_NAME: u8 = 1;
/// The walk lacked a rule somewhere.
pub const FLAG_GUESSED: u8 = 2;
/// The name is that of a virtual thread.
pub const FLAG_VIRTUAL_NAME: u8 = 4;
/// The thread could have run on.
pub const FLAG_PREEMPTED: u8 = 8;
/// Another thread of the JVM ended the wait, and no timer or device.
pub const FLAG_SIGNALLED: u8 = 16;
/// The thread carries a virtual one.
pub const FLAG_CARRIER: u8 = 32;
/// It was woken just before it left its CPU. Unless it is woken again, that ended this wait.
pub const FLAG_WOKEN_EARLY: u8 = 64;
/// The thread may have a context that could not be read.
pub const FLAG_CONTEXT_MISSED: u8 = 128;

/// Followed by the frames, the kernel's return addresses, the thread's name, and its context.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SampleHeader {
    pub tag: Tag,
    /// On the monotonic clock, in nanoseconds.
    pub time: u64,
    /// In the event's unit.
    pub weight: u64,
    /// HotSpot's `Thread*`, or zero.
    pub thread: u64,
    pub jvm: u32,
    /// As jprof's pid namespace sees it.
    pub thread_id: u32,
    /// These are of an allocation. For the first two, see [`FrameKind::Class`].
    pub class_name: u64,
    pub class_hash: u32,
    pub object_bytes: u32,
    pub object: u64,
    /// The part of the weight that stands for objects outside any TLAB, which are seen exactly.
    pub outside_bytes: u64,
    /// The epoch of the TLAB that the object did not fit in, or [`crate::tlab::UNCOUNTABLE`].
    pub tlab_epoch: u64,
    /// Where the object is followed. Zero if it drew one that was taken, of `free_slots` that were not.
    pub slot: u32,
    pub free_slots: u32,
    /// These three describe the wait that a switch has ended.
    pub wait: WaitTimes,
    pub blocking: Blocking,
    /// Non-zero if a scan has caught the wait, so that userspace has its stack and its start.
    pub is_followed: u16,
    /// Non-zero if a tick was taken at a switch, because the scheduler had held it back.
    pub is_held_tick: u16,
    /// The lock that was awaited before a switch, or that a release hands on.
    pub lock: Lock,
    /// The id of the thread that a release has woken.
    pub woken_thread: u64,
    pub command: [u8; 16],
    /// How many frames were walked. At most [`MAX_FRAMES`] follow, each in its [`Frame::place`].
    pub depth: u16,
    pub name_bytes: u16,
    /// Any of the `FLAG_*` bits.
    pub flags: u8,
    pub kernel_frames: u8,
    pub outcome: u8,
    pub event: u8,
}

/// Part of the stack of a sample whose walk userspace must check.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackPage {
    pub tag: Tag,
    pub address: u64,
    pub bytes: [u8; PAGE_BYTES],
}

/// What else userspace needs to walk that stack again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StartRecord {
    pub tag: Tag,
    pub start: Start,
    pub rejoin: Rejoin,
    /// Where the sample's frozen frames begin, which only the first walk can read.
    pub thawed: u64,
}
