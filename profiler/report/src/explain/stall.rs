//! The pauses and CPU limits that held up whole JVMs, kept for the requests that they hit.

use std::sync::Arc;

use foldhash::HashSet;
use jprof_model::{
    Pid,
    samples::{Batch, CpuLimit, Pause, StallCause, TimeRange},
    state::State,
    text::short_name,
};

use super::overlap;

const MAX_STALLS: usize = 1_000_000;

/// A time for which all threads of a JVM were held up.
#[derive(Clone, Debug)]
pub struct Stall {
    pub process: Pid,
    pub range: TimeRange,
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

/// The stalls of all batches so far, up to a limit.
#[derive(Default)]
pub(super) struct Stalls(Vec<Stall>);

impl Stalls {
    pub fn add(&mut self, batch: &Batch) {
        let mut shared = HashSet::<Arc<StallReason>>::default();
        for stall in batch.stalls.iter().take(MAX_STALLS - self.0.len()) {
            let reason = StallReason::of(&stall.cause);
            let reason = shared.get(&reason).cloned().unwrap_or_else(|| reason.into());
            shared.insert(reason.clone());
            self.0.push(Stall { process: stall.process, range: stall.range.clone(), reason });
        }
    }

    /// Returns the stalls of these processes, each cut to its part within `range`.
    pub fn within(&self, range: &TimeRange, processes: &[Pid]) -> Vec<Stall> {
        let is_hit =
            |it: &&Stall| overlap(&it.range, range) != 0 && processes.contains(&it.process);
        let cut = |stall: &Stall| Stall {
            range: stall.range.start.max(range.start)..stall.range.end.min(range.end),
            ..stall.clone()
        };
        self.0.iter().filter(is_hit).map(cut).collect()
    }
}
