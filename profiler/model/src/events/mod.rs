//! What jprof can measure. An event is one file here, and one line in [`Event::ALL`].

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

#[derive(Clone, Copy)]
pub struct Event(&'static Definition);

impl Event {
    /// All but perf events.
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
    /// Only stored profiles have it, so it is not in [`Self::ALL`].
    pub const UNKNOWN: Self = Self(&unknown::EVENT);

    pub fn named(name: &str) -> Option<Self> {
        let is_it = |own: &&str| own.eq_ignore_ascii_case(name);
        let fixed = Self::ALL
            .into_iter()
            .find(|event| is_it(&event.name) || event.aliases.iter().any(is_it));
        fixed.or_else(|| perf::named(name))
    }

    /// The event that a file names, which may be one that cannot be recorded.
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

    /// Whether its samples say what the thread was doing.
    pub fn has_states(self) -> bool {
        matches!(self.waits, Waits::Blocked | Waits::All)
    }

    pub fn is_of_locks(self) -> bool {
        matches!(self.waits, Waits::Locks | Waits::LockHolders)
    }

    /// Whether `--frequency` applies to it.
    pub fn is_periodic(self) -> bool {
        self.instants == Some(Instants::Periodic)
    }

    /// Events without states have just one each.
    pub fn implied_state(self) -> Option<State> {
        (!self.has_states()).then_some(if self.is_of_locks() {
            State::Lock
        } else {
            State::Running
        })
    }

    /// No other has the same, for as long as jprof runs.
    pub fn number(self) -> usize {
        self.place().unwrap_or_else(|| Self::ALL.len() + 1 + perf::number(self))
    }

    fn place(self) -> Option<usize> {
        Self::ALL.into_iter().chain([Self::UNKNOWN]).position(|event| event == self)
    }
}

pub struct Definition {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// Whether `--event all` has it.
    pub is_in_all: bool,
    pub unit: Unit,
    /// Whether its stacks end in a class.
    pub has_class_leaf: bool,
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

/// What a weight is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Nanoseconds, of which each sample has about as many.
    CpuTime,
    /// Nanoseconds.
    ThreadTime,
    Bytes,
    /// How often something has happened.
    Count,
}

/// When an event has samples of one moment, as against samples of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instants {
    /// At the ticks of a timer.
    Periodic,
    /// When something happens, such as an allocation.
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
    /// For `bytes` in objects like one that was seen.
    pub fn of_objects(bytes: u64, object_bytes: u32) -> Self {
        let count = bytes.checked_div(object_bytes.into()).unwrap_or(1).max(1);
        Self { count, weight: bytes, object_bytes }
    }
}

/// Which of a thread's times away from a CPU are samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    None,
    Blocked,
    /// Also those for which it was preempted.
    All,
    /// Those for which another thread had its lock.
    Locks,
    /// The same, put down to that other thread.
    LockHolders,
}

/// For the summary.
pub struct Words {
    /// Follows the total, as in "8.82 s of CPU time".
    pub total: &'static str,
    /// The title of the table of leaves.
    pub leaves: &'static str,
    /// What a reader could take it for, and it is not.
    pub caveat: Option<&'static str>,
    pub why_empty: &'static str,
    /// What to do about too few samples. `None` where a few are as good as many.
    pub more_samples: Option<&'static str>,
}

pub struct PprofNames {
    pub count: &'static str,
    /// In a file with several events, where each needs a name of its own.
    pub own_count: &'static str,
    pub weight: &'static str,
    pub period: &'static str,
    /// What other tools call the weight.
    pub foreign: &'static [&'static str],
}

pub struct PyroscopeNames {
    pub profile: &'static str,
    /// Those of the count and of the weight.
    pub types: [&'static str; 2],
}

pub struct JfrTypes {
    /// Holds any sample exactly.
    pub own: &'static str,
    /// What other tools read.
    pub standard: Option<StandardType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandardType {
    Execution,
    WallClock,
    Allocation,
    LiveObject,
    Malloc,
    /// One type for monitors, and one for parks.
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
        let key = |event: &Self| (event.place().unwrap_or(usize::MAX), event.0.name);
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

/// Such as "cpu, wall".
pub fn listed(events: impl IntoIterator<Item = Event>) -> String {
    Vec::from_iter(events.into_iter().map(|event| event.name)).join(", ")
}
