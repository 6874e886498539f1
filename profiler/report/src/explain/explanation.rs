//! A request with its causes, as plain data.

use std::sync::Arc;

use jprof_model::{request::Request, samples::TimeRange, state::State};

use super::{Holder, Place, RequestKey, StallReason, length};

/// Where the time of one request went.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub key: RequestKey,
    /// The trace and route of its earliest span, with the fullest logging context that was seen.
    pub request: Request,
    /// Whether its samples are of several traces, as when a user asks for a tenant's name.
    pub has_several_traces: bool,
    /// The part of the request that lies within the recording.
    pub range: TimeRange,
    /// How long its span had been open when the recording began.
    pub nanos_before_recording: u64,
    /// Whether it still went on when the recording ended.
    pub outlasts_recording: bool,
    /// There is at most one cause of each kind, and the largest comes first. They add up to the
    /// duration, or to more if several threads worked for the request at once.
    pub causes: Vec<Cause>,
    pub allocated_bytes: u64,
    /// Whether any of its samples was a wait for a lock, however short.
    pub has_lock_wait: bool,
    pub precision: Precision,
}

impl Explanation {
    pub fn duration(&self) -> u64 {
        length(&self.range)
    }

    /// Returns the nanoseconds that its threads were seen in each state, the largest first.
    pub fn states(&self) -> impl Iterator<Item = (State, u64)> {
        self.causes.iter().filter_map(|cause| Some((cause.kind.state()?, cause.nanos)))
    }
}

/// How far the figures of one request can be trusted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precision {
    /// Whether the start is that of its span, and not that of its first sample.
    pub has_exact_start: bool,
    /// The most nanoseconds that one sample of an unmounted virtual thread stands for.
    pub unmounted_period: u64,
    /// Whether there were so many unmounted virtual threads that only some were sampled each time.
    pub is_thinly_sampled: bool,
    /// Whether it had so many samples that the later ones kept only their weight and state.
    pub is_abridged: bool,
}

/// One part of a request's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub kind: CauseKind,
    pub nanos: u64,
    /// The application's methods in which most of this time was spent, the largest first.
    pub places: Vec<Place>,
    /// What the request waited for. If there were several, this is the one that cost most.
    pub resource: Option<Resource>,
    /// How many of the recorded waits began in this cause. It is `None` for time that is no wait,
    /// and for unmounted virtual threads, whose samples do not show where a wait begins.
    pub count: Option<u64>,
    /// Who had the resource meanwhile, the largest first.
    pub culprits: Vec<Culprit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CauseKind {
    Cpu,
    /// A wait for a CPU, or a virtual thread's wait for a platform thread to run on.
    CpuWait,
    Throttled,
    Pause,
    Lock,
    /// A wait for the network or for a file. Samples do not tell the two apart.
    Io,
    /// A sleep, or a wait for a result on which no thread of the request was seen to work.
    Sleep,
    /// Time that no sample covers.
    Unknown,
}

impl CauseKind {
    pub(super) fn of(state: State) -> Self {
        match state {
            State::Running => Self::Cpu,
            State::Runnable => Self::CpuWait,
            State::Throttled => Self::Throttled,
            State::Safepoint => Self::Pause,
            State::Lock => Self::Lock,
            State::Io => Self::Io,
            State::Waiting | State::Idle => Self::Sleep,
        }
    }

    /// Returns the state that a thread has meanwhile, if that is known.
    pub fn state(self) -> Option<State> {
        match self {
            Self::Cpu => Some(State::Running),
            Self::CpuWait => Some(State::Runnable),
            Self::Throttled => Some(State::Throttled),
            Self::Pause => Some(State::Safepoint),
            Self::Lock => Some(State::Lock),
            Self::Io => Some(State::Io),
            Self::Sleep => Some(State::Waiting),
            Self::Unknown => None,
        }
    }
}

/// What a request waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Lock {
        class: Arc<str>,
    },
    /// A pause of the JVM, or a CPU limit.
    Stall(Arc<StallReason>),
    /// A platform thread for a virtual thread to run on.
    CarrierThread,
}

/// A thread that had what a request was waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub holder: Holder,
    /// How long the request waited because of it.
    pub nanos: u64,
}
