//! Named frames, threads and stacks: what every sample refers to.

pub mod ends;
pub mod names;

use std::{hash::Hash, sync::Arc};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::{Pid, attributes::AttributeTable, loss::STACK_LOST, request::Request};

pub const TRUNCATED: &str = "[truncated]";
pub const FRAMES_LEFT_OUT: &str = "[frames left out]";
pub const STALE_CODE: &str = "[stale code]";
pub const UNKNOWN_CODE: &str = "[unknown code]";
pub const UNKNOWN_NATIVE_FRAMES: &str = "[unknown native frames]";
pub const UNKNOWN_FROZEN_FRAMES: &str = "[unknown frozen frames]";
pub const NOT_SAMPLED: &str = "[not sampled]";
/// The whole stack of a sample that fell in jprof's own BPF programs or probes.
pub const OWN_WORK: &str = "[jprof]";
pub const NOT_STARTED: &str = "[not started]";
pub const PINNED: &str = "[pinned virtual thread]";
/// The whole stack of a request that has no thread while it waits for another server.
pub const ASYNCHRONOUS_CALL: &str = "[asynchronous HTTP call]";
/// The whole stack of a sample without weight, which notes that a request with no thread goes on.
pub const IN_FLIGHT: &str = "[request in flight]";
pub const UNKNOWN_LOCK: &str = "[unknown lock]";
pub const UNKNOWN_HOLDER: &str = "[unknown holder]";
pub const UNKNOWN_THREAD: &str = "unknown thread";
/// The name of the thread of each [`ASYNCHRONOUS_CALL`] and [`IN_FLIGHT`].
pub const ASYNCHRONOUS_REQUEST: &str = "asynchronous request";
pub const UNNAMED_VIRTUAL_THREAD: &str = "virtual thread";

/// Whether this marker takes the place of a whole stack. Unlike the stacks of the VM's own threads,
/// it gets no frame for its thread, which would take its self time.
pub fn replaces_stack(marker: &str) -> bool {
    [OWN_WORK, STACK_LOST].contains(&marker)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Interpreted,
    C1,
    C2,
    Inlined,
    /// A Java method from a file that does not say whether it was interpreted or compiled.
    Java,
    /// The Java side of a native method.
    NativeMethod,
    Stub,
    Native,
    Kernel,
    /// The class of an allocated object, or of a lock.
    Class,
    /// A note from jprof, such as `[truncated]`.
    Marker,
}

impl Kind {
    pub const ALL: [Self; 11] = [
        Self::Interpreted,
        Self::C1,
        Self::C2,
        Self::Inlined,
        Self::Java,
        Self::NativeMethod,
        Self::Stub,
        Self::Native,
        Self::Kernel,
        Self::Class,
        Self::Marker,
    ];

    /// Returns the name that flame graphs and thread dumps show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Interpreted => "interpreted",
            Self::C1 => "C1",
            Self::C2 => "C2",
            Self::Inlined => "inlined",
            Self::Java => "Java",
            Self::NativeMethod => "native method",
            Self::Stub => "stub",
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Class => "class",
            Self::Marker => "marker",
        }
    }

    pub fn is_java(self) -> bool {
        matches!(
            self,
            Self::Interpreted
                | Self::C1
                | Self::C2
                | Self::Inlined
                | Self::Java
                | Self::NativeMethod
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// A Java method is named by its package, class and name, with dots between all parts.
    pub name: String,
    /// The source file, or empty if it is unknown.
    pub file: String,
    /// A Java method's parameter and return types, such as `(I)V`, or empty if they are unknown.
    pub descriptor: String,
}

/// Few functions share a name, so hashing the other texts too would double the cost for little
/// gain.
impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        self.descriptor.len().hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: Arc<Function>,
    /// The line number, or zero if it is unknown.
    pub number: u32,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    pub build_id: String,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// One physical frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The methods in the frame, innermost first. The last owns the frame, and the others are
    /// inlined.
    pub lines: Vec<Line>,
    /// The library and the address in it, for native code.
    pub native: Option<(Arc<Module>, u64)>,
}

impl Location {
    pub fn named(name: impl Into<String>, kind: Kind) -> Self {
        let function = Arc::new(Function { name: name.into(), ..Function::default() });
        Self { lines: vec![Line { function, number: 0, kind }], native: None }
    }
}

/// A thread. An id of zero or an empty name means unknown.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: Pid,
    pub id: Pid,
    pub name: Arc<str>,
}

impl Thread {
    pub fn named(name: &str) -> Self {
        Self { process: Pid(0), id: Pid(0), name: name.into() }
    }

    /// Whether the thread of a sampled wait is a virtual thread that has no OS thread under it.
    pub fn is_unmounted(&self) -> bool {
        self.id.0 == 0 && self.process.0 != 0
    }
}

/// The threads, stacks, requests and attributes that the samples of a batch refer to by index.
#[derive(Clone, Debug, Default)]
pub struct StackTable {
    pub threads: Vec<Thread>,
    pub locations: Vec<Location>,
    /// Each stack lists indices into `locations`, leaf first.
    pub stacks: Vec<Box<[u32]>>,
    pub requests: Vec<Request>,
    pub attributes: AttributeTable,
}

impl StackTable {
    pub fn request(&self, index: Option<u32>) -> Option<&Request> {
        index.map(|index| &self.requests[index as usize])
    }

    /// Returns a stack's frames, leaf first, including inlined ones.
    pub fn lines(&self, stack: u32) -> impl DoubleEndedIterator<Item = &Line> {
        self.stacks[stack as usize].iter().flat_map(|it| &self.locations[*it as usize].lines)
    }
}

/// Returns the index of an item in a set. The item is cloned into the set only if it is new.
pub fn intern<T: Clone + Eq + Hash>(set: &mut IndexSet<T, RandomState>, item: &T) -> u32 {
    set.get_index_of(item).unwrap_or_else(|| set.insert_full(item.clone()).0) as u32
}
