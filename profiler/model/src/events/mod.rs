//! The events that jprof can measure. Each has one file here with its [`Definition`], and a
//! constant that is listed in [`Event::ALL`].

mod alloc;
mod cpu;
mod lock;
mod lock_holder;
mod native_alloc;
mod native_leak;
mod off_cpu;
mod perf;
mod survivor;
mod unknown;
mod wall;

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
};

pub use self::perf::{HELP as PERF_HELP, PREFIX as PERF_PREFIX};
use crate::state::State;

/// A handle to a [`Definition`]. Two events are equal if they point to the same one.
#[derive(Clone, Copy)]
pub struct Event(&'static Definition);

impl Event {
    /// Every event that can be recorded, except perf events, which are defined when they are first
    /// named.
    pub const ALL: [Self; 9] = [
        Self::CPU,
        Self::WALL,
        Self::OFF_CPU,
        Self::ALLOC,
        Self::LOCK,
        Self::LOCK_HOLDER,
        Self::SURVIVOR,
        Self::NATIVE_ALLOC,
        Self::NATIVE_LEAK,
    ];
    pub const CPU: Self = Self(&cpu::EVENT);
    pub const WALL: Self = Self(&wall::EVENT);
    pub const OFF_CPU: Self = Self(&off_cpu::EVENT);
    pub const ALLOC: Self = Self(&alloc::EVENT);
    pub const LOCK: Self = Self(&lock::EVENT);
    pub const LOCK_HOLDER: Self = Self(&lock_holder::EVENT);
    pub const SURVIVOR: Self = Self(&survivor::EVENT);
    pub const NATIVE_ALLOC: Self = Self(&native_alloc::EVENT);
    pub const NATIVE_LEAK: Self = Self(&native_leak::EVENT);
    /// The event of a file that does not say what it measures. It cannot be recorded, so it is not
    /// in [`Self::ALL`].
    pub const UNKNOWN: Self = Self(&unknown::EVENT);

    pub fn named(name: &str) -> Option<Self> {
        let is_match = |own: &&str| own.eq_ignore_ascii_case(name);
        let fixed = Self::ALL
            .into_iter()
            .find(|event| is_match(&event.name) || event.aliases.iter().any(is_match));
        fixed.or_else(|| perf::named(name))
    }

    /// Returns the event that a file names. Unlike [`Self::named`], this also accepts
    /// [`Self::UNKNOWN`].
    pub fn stored(name: &str) -> Option<Self> {
        if name == Self::UNKNOWN.name { Some(Self::UNKNOWN) } else { Self::named(name) }
    }

    /// Whether the amounts are from a file that does not say what they measure.
    pub fn is_unknown(self) -> bool {
        self == Self::UNKNOWN
    }

    pub fn has_waits(self) -> bool {
        self.waits != Waits::None
    }

    /// Whether the event's samples say what the thread was doing.
    pub fn has_states(self) -> bool {
        matches!(self.waits, Waits::Blocked | Waits::All)
    }

    pub fn is_of_locks(self) -> bool {
        matches!(self.waits, Waits::Locks | Waits::LockHolders)
    }

    /// Whether `--frequency` applies to the event.
    pub fn is_periodic(self) -> bool {
        self.instants == Some(Instants::Periodic)
    }

    /// Returns the one state that all samples are in, for an event whose samples store none.
    pub fn implied_state(self) -> Option<State> {
        (!self.has_states()).then_some(if self.is_of_locks() {
            State::Lock
        } else {
            State::Running
        })
    }

    /// Returns a small number that no other event has for as long as jprof runs.
    pub fn number(self) -> usize {
        self.position().unwrap_or_else(|| Self::ALL.len() + 1 + perf::number(self))
    }

    fn position(self) -> Option<usize> {
        Self::ALL.into_iter().chain([Self::UNKNOWN]).position(|event| event == self)
    }
}

/// Everything that the formats and the summary need to know about an event.
pub struct Definition {
    /// The name on the command line and in stored files.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// Whether `--event all` includes the event.
    pub is_in_all: bool,
    pub unit: Unit,
    /// Whether the leaf of each stack is a class: that of an allocated object, or of a lock.
    pub has_class_leaf: bool,
    /// Whether the weights add up to all the bytes that were allocated in the heap, and not only to
    /// a part of them, such as those that survived.
    pub is_heap_allocation: bool,
    /// Whether a sample can come in a batch that begins long after its own time.
    pub is_known_late: bool,
    pub instants: Option<Instants>,
    /// Some events are known only when a recording ends, so the agent, which never ends, cannot
    /// record them. For such an event, this names the nearest one that it can record.
    pub continuous_substitute: Option<&'static str>,
    pub waits: Waits,
    pub words: Words,
    pub pprof: PprofNames,
    pub pyroscope: PyroscopeNames,
    pub jfr: JfrTypes,
}

/// The unit of a sample's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Nanoseconds on a CPU. Each sample weighs about one period of the timer.
    CpuTime,
    /// Nanoseconds of a thread's time. Samples can differ widely in weight.
    ThreadTime,
    Bytes,
    /// The number of times that something has happened.
    Count,
}

/// When an event takes samples of an instant, as opposed to samples of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instants {
    /// A sample is taken at each tick of a timer.
    Periodic,
    /// A sample is taken when something happens, such as an allocation.
    Occurrences,
}

/// What one sample stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measure {
    pub count: u64,
    pub weight: u64,
    pub object_bytes: u32,
}

impl Measure {
    /// Returns the measure of a sample that stands for `bytes`, assuming that all those bytes were
    /// in objects of the sampled object's size.
    pub fn of_objects(bytes: u64, object_bytes: u32) -> Self {
        let count = bytes.checked_div(object_bytes.into()).unwrap_or(1).max(1);
        Self { count, weight: bytes, object_bytes }
    }
}

/// Which of a thread's waits, its times off a CPU, become samples of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    None,
    /// Only waits in which the thread was blocked count.
    Blocked,
    /// Every wait counts, whether the thread was blocked or preempted.
    All,
    /// Only waits for a lock that another thread held count.
    Locks,
    /// Waits for locks count, but each is charged to the thread that held the lock.
    LockHolders,
}

/// The wording that the summary uses for an event.
pub struct Words {
    /// The words that follow the total, as in "8.82 s of CPU time".
    pub total: &'static str,
    /// The title of the table of leaves.
    pub leaves: &'static str,
    /// A warning against a likely misreading of the event.
    pub caveat: Option<&'static str>,
    pub why_empty: &'static str,
    /// Advice for a profile with too few samples. It is `None` if a few are as good as many.
    pub more_samples: Option<&'static str>,
    /// Why some sampled memory could not be followed, for an event that follows it.
    pub why_untracked: Option<&'static str>,
}

/// The names of an event's sample types and period type in pprof.
pub struct PprofNames {
    pub count: &'static str,
    /// The name of the count in a file with several events, where each needs a name of its own.
    pub own_count: &'static str,
    pub weight: &'static str,
    pub period: &'static str,
    /// What other tools call the weight.
    pub foreign: &'static [&'static str],
}

/// The names under which the agent pushes an event.
pub struct PyroscopeNames {
    pub profile: &'static str,
    /// The sample types of the count and of the weight.
    pub types: [&'static str; 2],
}

/// The types in which a JFR file stores an event's samples.
pub struct JfrTypes {
    /// The name of jprof's own type for the event, which holds any sample exactly.
    pub own: &'static str,
    /// The type that other tools understand, if there is one.
    pub standard: Option<StandardType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandardType {
    Execution,
    WallClock,
    Allocation,
    LiveObject,
    Malloc,
    /// This stands for two JFR types: one for monitors, and one for parks.
    Lock,
}

impl Deref for Event {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.0
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Event {}

impl Hash for Event {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl Ord for Event {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |event: &Self| (event.position().unwrap_or(usize::MAX), event.0.name);
        if self == other { Ordering::Equal } else { key(self).cmp(&key(other)) }
    }
}

impl PartialOrd for Event {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Joins the names of events, as in "cpu, wall".
pub fn listed(events: impl IntoIterator<Item = Event>) -> String {
    Vec::from_iter(events.into_iter().map(|event| event.name)).join(", ")
}
