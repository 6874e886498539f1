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
pub const UNKNOWN_LOCK: &str = "[unknown lock]";
pub const UNKNOWN_HOLDER: &str = "[unknown holder]";
pub const UNKNOWN_THREAD: &str = "unknown thread";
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
    /// From a file that does not say how the method ran.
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

    /// As flame graphs and thread dumps give it.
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
    /// For a Java method, its class and its name, with a dot between all parts.
    pub name: String,
    /// Empty if unknown.
    pub file: String,
    /// A Java method's types, such as `(I)V`. Empty if unknown.
    pub descriptor: String,
}

/// Few functions share a name, and the other texts would double the cost.
impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        self.descriptor.len().hash(state);
    }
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

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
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
        let function = Arc::new(Function { name: name.into(), ..Function::default() });
        Self { lines: vec![Line { function, number: 0, kind }], native: None }
    }
}

/// Zero, or an empty name, is unknown.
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

    /// For a sample of a wait: whether it is a virtual thread with no OS thread under it.
    pub fn is_unmounted(&self) -> bool {
        self.id.0 == 0 && self.process.0 != 0
    }
}

/// Samples hold indices into this.
#[derive(Clone, Debug, Default)]
pub struct StackTable {
    pub threads: Vec<Thread>,
    pub locations: Vec<Location>,
    /// Each has indices of locations, leaf first.
    pub stacks: Vec<Box<[u32]>>,
    pub requests: Vec<Request>,
    pub attributes: AttributeTable,
}

impl StackTable {
    pub fn request(&self, index: Option<u32>) -> Option<&Request> {
        index.map(|index| &self.requests[index as usize])
    }

    /// A stack's frames, inlined ones too, leaf first.
    pub fn lines(&self, stack: u32) -> impl DoubleEndedIterator<Item = &Line> {
        self.stacks[stack as usize].iter().flat_map(|it| &self.locations[*it as usize].lines)
    }
}

/// The index of an item, which is copied in only if it is new.
pub fn intern<T: Clone + Eq + Hash>(set: &mut IndexSet<T, RandomState>, item: &T) -> u32 {
    set.get_index_of(item).unwrap_or_else(|| set.insert_full(item.clone()).0) as u32
}
