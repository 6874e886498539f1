//! The stream that recordings and files give, and that filters and sinks take.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use jprof_common::record::Outcome;

use crate::{
    Pid,
    application::Application,
    events::{Event, Unit},
    frames::StackTable,
    loss::Loss,
    state::State,
};

/// Nanoseconds since 1970. A range that starts at zero has only a length.
pub type TimeRange = Range<u64>;

/// What tells one service's profiles from another's. A recording has none.
pub type Labels = BTreeMap<String, String>;
/// The one that all have.
pub const SERVICE_NAME: &str = "service_name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub event: Event,
    /// Its start, in nanoseconds since 1970.
    pub time: u64,
    /// Zero for a sample of one instant. A short wait can weigh more or less, since only some are walked.
    pub duration: u64,
    /// Samples, or allocated objects. Zero for the later parts of a wait.
    pub count: u64,
    /// For a total of samples of very unequal weights, the number of equal ones whose total would
    /// vary as much (Kish's effective sample size). Otherwise zero.
    pub effective_count: u32,
    /// In the event's unit.
    pub weight: u64,
    /// The size of the one object that was seen, if there is one and it is known.
    pub object_bytes: u32,
    /// An index in the batch's table, as `stack` is.
    pub thread: u32,
    pub stack: u32,
    /// For the events that have states, unless a file does not say.
    pub state: Option<State>,
    /// For a wait for a lock, its last holder. For a holder, the one that waited.
    pub counterpart: Option<Counterpart>,
    /// An index in the table. A holder's sample is time that another waited, and has that one's request.
    pub request: Option<u32>,
}

impl Sample {
    /// With no time and no weight.
    pub fn new(event: Event, thread: u32, stack: u32) -> Self {
        Self {
            event,
            time: 0,
            duration: 0,
            count: 0,
            effective_count: 0,
            weight: 0,
            object_bytes: 0,
            thread,
            stack,
            state: None,
            counterpart: None,
            request: None,
        }
    }

    pub fn state_or_implied(&self) -> Option<State> {
        self.event.implied_state().or(self.state)
    }

    /// How many samples were taken for it. Zero where a total does not say.
    pub fn samples_taken(&self, is_timed: bool) -> u64 {
        match self.event.unit {
            Unit::Bytes => is_timed.into(),
            Unit::CpuTime | Unit::ThreadTime | Unit::Count => self.count,
        }
    }

    /// Keeps the part of a wait that lies in `range`. Returns whether there is one.
    pub fn clip(&mut self, range: &TimeRange) -> bool {
        if self.duration == 0 {
            return range.contains(&self.time);
        }
        let start = self.time.max(range.start);
        let duration = self.time.saturating_add(self.duration).min(range.end).saturating_sub(start);
        self.weight =
            (u128::from(self.weight) * u128::from(duration) / u128::from(self.duration)) as u64;
        // It counts where it began, so that ranges add up.
        self.count *= u64::from(start == self.time);
        (self.time, self.duration) = (start, duration);
        duration != 0
    }
}

/// Indices in the batch's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counterpart {
    pub thread: u32,
    pub stack: u32,
    /// Always that of the lock's holder.
    pub request: Option<u32>,
}

/// A time for which a whole JVM was held up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub process: Pid,
    pub range: TimeRange,
    pub cause: StallCause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StallCause {
    Pause(Pause),
    Throttle(CpuLimit),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// Each of the texts is empty where the JVM does not give it.
    pub operation: String,
    pub collector: String,
    /// Why the collector ran.
    pub reason: String,
    /// The nanoseconds that it took to stop all threads.
    pub time_to_safepoint: u64,
    /// Pauses that follow each other too closely to be told apart come as one.
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuLimit {
    /// The last part of its path.
    pub cgroup: String,
    /// Whether it is above the JVM's own.
    pub is_inherited: bool,
    /// Both in nanoseconds.
    pub quota: u64,
    pub period: u64,
}

/// The samples of a stretch of time, with all that they refer to.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub range: TimeRange,
    /// If not, each sample is a total for the whole range.
    pub is_timed: bool,
    /// All that were recorded, with or without samples.
    pub events: BTreeMap<Event, Sampling>,
    pub table: StackTable,
    pub samples: Vec<Sample>,
    pub stalls: Vec<Stall>,
    pub losses: Vec<Loss>,
    /// What the samples could not see, with the fix.
    pub notes: BTreeSet<String>,
    /// The jar or main class of each process, where that is known.
    pub programs: BTreeMap<Pid, String>,
    pub services: Services,
    pub application: Application,
}

/// The service of each process, where that is known. Processes come and go without end, so only a
/// bounded number is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Services(BTreeMap<Pid, String>);

impl Services {
    const MAX_PROCESSES: usize = 4096;
    const MAX_NAME_BYTES: usize = 2048;

    pub fn insert(&mut self, process: Pid, name: &str) {
        if self.0.len() < Self::MAX_PROCESSES && name.len() <= Self::MAX_NAME_BYTES {
            self.0.insert(process, name.into());
        }
    }

    pub fn extend(&mut self, more: &Self) {
        more.iter().for_each(|(process, name)| self.insert(process, name));
    }

    pub fn retain(&mut self, keeps: impl Fn(Pid) -> bool) {
        self.0.retain(|process, _| keeps(*process));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pid, &str)> {
        self.0.iter().map(|(process, name)| (*process, &**name))
    }

    /// Each name once, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        BTreeSet::from_iter(self.0.values().map(String::as_str)).into_iter()
    }
}

/// How one event was sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// That of the timer. Never zero.
    pub period: Duration,
    pub quality: Quality,
}

impl Sampling {
    pub fn every(period: Duration) -> Self {
        Self { period, quality: Quality::default() }
    }
}

pub trait Sink {
    fn add(&mut self, batch: &Batch);
}

/// How far the samples that were kept can be trusted, in numbers of samples. All zero if a file does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quality {
    pub outcomes: BTreeMap<Outcome, u64>,
    /// With a frame whose code was freed before it could be named.
    pub stale: u64,
    /// In compiled code that records its inlining only at calls and polls.
    pub approximate: u64,
    /// Whole, but with a step for which there was no rule.
    pub guessed: u64,
    /// With a new stack once the room for stacks was full, so that only some were kept.
    pub thinned: u64,
    /// Whose thread may have had a context that could not be read.
    pub missed_contexts: u64,
    /// Of memory that could not be followed until its fate was known.
    pub untracked: u64,
}

impl Quality {
    pub fn samples(&self) -> u64 {
        self.outcomes.values().copied().fold(0, u64::saturating_add)
    }

    /// Makes the counts those of a part of the samples, from 0 to 1, as an estimate.
    pub fn scale(&mut self, part: f64) {
        let counts = [
            &mut self.stale,
            &mut self.approximate,
            &mut self.guessed,
            &mut self.thinned,
            &mut self.missed_contexts,
            &mut self.untracked,
        ];
        for count in self.outcomes.values_mut().chain(counts) {
            *count = (*count as f64 * part).round() as u64;
        }
        self.outcomes.retain(|_, count| *count != 0);
    }

    pub fn add(&mut self, more: &Self) {
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        for (outcome, count) in &more.outcomes {
            add(self.outcomes.entry(*outcome).or_default(), *count);
        }
        add(&mut self.stale, more.stale);
        add(&mut self.approximate, more.approximate);
        add(&mut self.guessed, more.guessed);
        add(&mut self.thinned, more.thinned);
        add(&mut self.missed_contexts, more.missed_contexts);
        add(&mut self.untracked, more.untracked);
    }
}
