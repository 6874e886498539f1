//! The one model of a profile, from which every output is written.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jprof_common::record::Outcome;

use crate::process::Pid;

pub const TRUNCATED: &str = "[truncated]";
pub const STALE_CODE: &str = "[stale code]";
pub const UNKNOWN_CODE: &str = "[unknown code]";
pub const UNKNOWN_NATIVE_FRAMES: &str = "[unknown native frames]";
pub const UNKNOWN_FROZEN_FRAMES: &str = "[unknown frozen frames]";
pub const NOT_SAMPLED: &str = "[not sampled]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum Event {
    /// Time that threads spend running
    Cpu,
    /// All of each thread's time: running, blocked, and waiting for a CPU
    Wall,
    /// Time that threads spend blocked
    #[value(alias = "offcpu", alias = "off_cpu")]
    OffCpu,
    /// Bytes allocated. Sets two uprobes in the JVM, which go when jprof does
    Alloc,
}

impl Event {
    /// What outputs with one number for each stack count in.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "samples",
            Self::Wall | Self::OffCpu => "µs",
            Self::Alloc => "bytes",
        }
    }

    /// Whether its stacks can end where a thread left its CPU.
    pub fn has_waits(self) -> bool {
        matches!(self, Self::Wall | Self::OffCpu)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Interpreted,
    C1,
    C2,
    Inlined,
    /// The Java side of a native method.
    NativeMethod,
    Stub,
    Native,
    Kernel,
    /// The class of an allocated object.
    Class,
    /// A note from jprof, such as `[truncated]`.
    Marker,
}

impl Kind {
    /// As flame graphs and thread dumps give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Interpreted => "interpreted",
            Self::C1 => "C1",
            Self::C2 => "C2",
            Self::Inlined => "inlined",
            Self::NativeMethod => "native method",
            Self::Stub => "stub",
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Class => "class",
            Self::Marker => "marker",
        }
    }

    pub fn is_java(self) -> bool {
        matches!(self, Self::Interpreted | Self::C1 | Self::C2 | Self::Inlined | Self::NativeMethod)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Empty if unknown.
    pub file: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: Arc<Function>,
    /// Zero if unknown.
    pub number: u32,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    pub build_id: String,
}

/// One physical frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// Innermost first. The last is the method that owns the frame.
    pub lines: Vec<Line>,
    /// The library and the address in it, for native code.
    pub native: Option<(Arc<Module>, u64)>,
}

impl Location {
    pub fn named(name: impl Into<String>, kind: Kind) -> Self {
        let function = Arc::new(Function { name: name.into(), file: String::new() });
        Self { lines: vec![Line { function, number: 0, kind }], native: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: Pid,
    pub id: Pid,
    pub name: Arc<str>,
}

/// All the samples of one thread that had one stack.
#[derive(Clone, Debug)]
pub struct Sample {
    /// An index in [`Profile::threads`].
    pub thread: u32,
    /// Indices in [`Profile::locations`], leaf first.
    pub stack: Box<[u32]>,
    /// Samples, or allocated objects.
    pub count: u64,
    /// Nanoseconds, or allocated bytes.
    pub weight: u64,
}

/// How far a profile can be trusted, in numbers of samples.
#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Taken, but dropped for want of room in the ring buffer.
    pub lost: u64,
    /// With a frame whose code was freed before it could be named.
    pub stale: u64,
    /// In compiled code that records its inlining only at calls and polls.
    pub approximate: u64,
    /// Whole, but with a step for which there was no rule.
    pub guessed: u64,
    /// With a new stack once the room for stacks was full, so that only some were kept.
    pub thinned: u64,
}

impl Quality {
    pub fn samples(&self) -> u64 {
        self.outcomes.values().sum()
    }
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub event: Event,
    pub start: SystemTime,
    pub duration: Duration,
    pub period: Duration,
    pub threads: Vec<Thread>,
    pub locations: Vec<Location>,
    pub samples: Vec<Sample>,
    pub quality: Quality,
}

impl Profile {
    /// In the event's [unit](Event::unit). Never zero.
    pub fn amount(&self, sample: &Sample) -> u64 {
        match self.event {
            Event::Cpu => sample.count,
            Event::Wall | Event::OffCpu => (sample.weight.saturating_add(500) / 1000).max(1),
            Event::Alloc => sample.weight,
        }
    }

    /// A sample's frames from the root, given those of each location. Only its name tells one of
    /// the VM's threads from another, so it gets `thread` as a frame. Java threads get none.
    pub fn frames_from_root(
        &self,
        sample: &Sample,
        of_locations: &[Vec<u32>],
        thread: impl FnOnce() -> u32,
    ) -> Vec<u32> {
        let frames = sample.stack.iter().rev().flat_map(|it| &of_locations[*it as usize]);
        let mut frames = Vec::from_iter(frames.copied());
        if !self.lines(sample).any(|line| line.kind.is_java()) {
            let root = self.lines(sample).next_back();
            frames.insert(root.is_some_and(|it| it.kind == Kind::Marker).into(), thread());
        }
        frames
    }

    /// A sample's frames, inlined ones too, leaf first.
    pub fn lines<'a>(&'a self, sample: &'a Sample) -> impl DoubleEndedIterator<Item = &'a Line> {
        sample.stack.iter().flat_map(|location| &self.locations[*location as usize].lines)
    }
}
