//! The pauses and CPU limits that held up whole JVMs, kept for the requests that they hit.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use jprof_model::{
    Pid,
    samples::{Batch, CpuLimit, Pause, StallCause, TimeRange},
    state::State,
    text::short_name,
};

use super::{length, overlap};

/// A request is explained soon after it has ended, so only the latest stalls are kept.
pub(super) const MAX_STALLS: usize = 100_000;

/// A time for which all threads of a JVM were held up.
#[derive(Clone, Debug)]
pub struct Stall {
    pub process: Pid,
    pub range: TimeRange,
    /// This has all of the stall, even where `range` has been cut.
    pub whole: TimeRange,
    pub time_to_safepoint: u64,
    pub reason: Arc<StallReason>,
}

/// Why a JVM was held up. Unlike a [`StallCause`], it is equal for all stalls of one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StallReason {
    Pause {
        /// The JVM's operation, or else the collector that ran.
        operation: Option<String>,
        /// Why the collector ran.
        gc_cause: Option<String>,
        /// Whether the operation is unknown because this is the rest of a pause that began earlier.
        began_earlier: bool,
    },
    Throttle(CpuLimit),
}

impl StallReason {
    pub fn of(cause: &StallCause) -> Self {
        match cause {
            StallCause::Pause(Pause { operation, collector, reason, count, .. }) => {
                let known = |text: &str| (!text.is_empty()).then(|| short_name(text));
                let operation = known(operation).or_else(|| known(collector));
                let began_earlier = operation.is_none() && *count == 0;
                Self::Pause { operation, gc_cause: known(reason), began_earlier }
            }
            StallCause::Throttle(limit) => {
                Self::Throttle(CpuLimit { cgroup: short_name(&limit.cgroup), ..*limit })
            }
        }
    }

    /// Returns the state of the threads that it holds up.
    pub fn state(&self) -> State {
        match self {
            Self::Pause { .. } => State::Safepoint,
            Self::Throttle(_) => State::Throttled,
        }
    }
}

/// The latest stalls of all JVMs.
#[derive(Default)]
pub(super) struct Stalls {
    by_start: BTreeMap<StallKey, Stall>,
    /// The keys in the order in which they were added.
    order: VecDeque<StallKey>,
    longest: u64,
    /// For each process, the end of the last stall that has made room for others.
    forgotten_until: HashMap<Pid, u64>,
}

/// A process cannot begin two stalls in the same state at once.
type StallKey = (Pid, u64, State);

impl Stalls {
    pub fn add(&mut self, batch: &Batch) {
        let mut shared = HashSet::<Arc<StallReason>>::default();
        for stall in &batch.stalls {
            let reason = StallReason::of(&stall.cause);
            let reason = shared.get(&reason).cloned().unwrap_or_else(|| reason.into());
            shared.insert(reason.clone());
            self.longest = self.longest.max(length(&stall.range));
            let key = (stall.process, stall.range.start, reason.state());
            let time_to_safepoint = match &stall.cause {
                StallCause::Pause(pause) => pause.time_to_safepoint,
                StallCause::Throttle(_) => 0,
            };
            let (range, whole) = (stall.range.clone(), stall.range.clone());
            self.by_start.insert(
                key,
                Stall { process: stall.process, range, whole, time_to_safepoint, reason },
            );
            self.order.push_back(key);
        }
        let excess = self.order.len().saturating_sub(MAX_STALLS);
        for stall in self.order.drain(..excess).filter_map(|key| self.by_start.remove(&key)) {
            let until = self.forgotten_until.entry(stall.process).or_default();
            *until = stall.range.end.max(*until);
        }
    }

    /// Returns the stalls of a process, each cut to its part within `range`.
    pub fn within(&self, process: Pid, range: &TimeRange) -> Vec<Stall> {
        let first = (process, range.start.saturating_sub(self.longest), State::Running);
        let near = self.by_start.range(first..=(process, range.end, State::Idle));
        let cut = |stall: &Stall| Stall {
            range: stall.range.start.max(range.start)..stall.range.end.min(range.end),
            ..stall.clone()
        };
        near.map(|(_, stall)| stall).filter(|it| overlap(&it.range, range) != 0).map(cut).collect()
    }

    /// Whether [`Self::within`] may lack some stalls of this range.
    pub fn has_forgotten(&self, process: Pid, range: &TimeRange) -> bool {
        self.forgotten_until.get(&process).is_some_and(|until| range.start < *until)
    }
}
