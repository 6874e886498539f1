//! A request with its causes, as plain data.

use std::sync::Arc;

use jprof_model::{libraries::pools::PoolKind, request::Request, samples::TimeRange, state::State};

use super::{Actor, Place, Placement, StallReason, length};
use crate::filter::{Footprint, Identity, ShortId};

/// Where the time of one request went.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub id: ShortId,
    pub footprint: Footprint,
    pub service: Option<Arc<str>>,
    /// Its trace and earliest span, with the fullest route and logging context that were seen.
    pub request: Request,
    /// The name under which it is listed: its route, or else its span's name. For work that has
    /// neither a call nor a span, this is the `method`.
    pub route: Option<Arc<str>>,
    /// The application's outermost method that says what the work was.
    pub method: Option<Arc<str>>,
    /// The name of the first thread that was seen with it.
    pub thread: Option<Arc<str>>,
    /// Whether it is known only as a thread's work between two idle waits.
    pub is_task: bool,
    /// Whether it may be several calls or tasks in a row, which one thread took without a break.
    pub may_be_many: bool,
    /// The time that it is known to have taken, including any in the server's queue.
    pub range: TimeRange,
    /// How much of its start it spent before a thread of the server took it up.
    pub nanos_in_server_queue: u64,
    /// How long it had been going on when the recording began. `range` includes that time only if a
    /// response or the server gives it.
    pub nanos_before_recording: u64,
    /// Whether it still went on when the recording ended.
    pub outlasts_recording: bool,
    /// How long the server went on with it after the last write that was seen.
    pub nanos_after_response: u64,
    /// The largest comes first, and they add up to the duration exactly. There is at most one cause
    /// for each kind and resource.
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

    /// Returns the largest cause. Time that was not seen counts only if it is most of the request.
    pub fn main_cause(&self) -> Option<&Cause> {
        self.causes
            .iter()
            .find(|it| it.kind != CauseKind::Unknown || it.nanos >= self.duration() / 2)
    }

    /// Returns the known causes beside the main one that have each taken a tenth of the time.
    pub fn lesser_causes(&self) -> impl Iterator<Item = &Cause> {
        let others = self.causes.iter().filter(|it| Some(*it) != self.main_cause());
        others.filter(|it| it.kind != CauseKind::Unknown && it.nanos >= self.duration() / 10)
    }
}

/// How far the figures of one request can be trusted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precision {
    /// Whether both its arrival and its end are known. Otherwise it took at least its duration.
    pub is_exact: bool,
    /// How many nanoseconds the ends of its virtual threads' waits can be off.
    pub error: u64,
    /// Whether there were so many unmounted virtual threads that only some were sampled each time.
    pub is_thinly_sampled: bool,
    /// Whether it had so many samples that the later ones kept only their weight and state.
    pub is_abridged: bool,
    /// Whether the JVM had so many stalls since its start that the earlier ones are forgotten.
    pub lacks_stalls: bool,
    /// Whether so much went on that what other threads did meanwhile is forgotten.
    pub lacks_surroundings: bool,
}

/// One part of a request's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub kind: CauseKind,
    pub nanos: u64,
    pub placement: Placement,
    /// The application's methods in which most of this time was spent, the largest first.
    pub places: Vec<Place>,
    /// What the request waited for.
    pub resource: Option<Resource>,
    /// The name of the span for the call to a peer.
    pub client_span: Option<Arc<str>>,
    /// How many members a pool had.
    pub pool_size: Option<u32>,
    /// What the culprits of a pause did.
    pub pause_blame: Option<PauseBlame>,
    /// The thread whose result the request waited for, if this is what that thread did meanwhile.
    pub helper: Option<Arc<str>>,
    /// About how many waits or round trips it was. It is `None` for time that is no wait, and
    /// where the samples do not show where a wait begins.
    pub count: Option<u64>,
    /// Who had the resource meanwhile, the largest first.
    pub culprits: Vec<Culprit>,
}

impl Cause {
    pub(super) fn new(kind: CauseKind, nanos: u64) -> Self {
        Self {
            kind,
            nanos,
            placement: Placement::default(),
            places: Vec::new(),
            resource: None,
            client_span: None,
            pool_size: None,
            pause_blame: None,
            helper: None,
            count: None,
            culprits: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum CauseKind {
    Cpu,
    /// A wait for a CPU, or a virtual thread's wait for a platform thread to run on.
    CpuWait,
    Throttled,
    Pause,
    Lock,
    /// A wait for a member of a pool, such as a connection.
    Pool,
    Network,
    /// A wait for a file or a pipe.
    File,
    /// A wait for I/O whose stack does not show whether that is a socket or a file.
    OtherIo,
    /// No thread of the server had taken the request up, or none of an executor its task.
    Queue,
    /// A sleep, or a wait for a result on which no thread of the request was seen to work.
    Sleep,
    /// Time that no sample covers.
    #[default]
    Unknown,
}

impl CauseKind {
    /// Returns the name that JSON, spans and metrics have for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuWait => "cpu-wait",
            Self::Throttled => "throttled",
            Self::Pause => "pause",
            Self::Lock => "lock",
            Self::Pool => "pool",
            Self::Network => "network",
            Self::File => "file",
            Self::Queue => "queue",
            Self::Sleep => "sleep",
            Self::OtherIo | Self::Unknown => "unknown",
        }
    }

    /// Returns the state that a thread has meanwhile, if the request has a thread and that is known.
    pub fn state(self) -> Option<State> {
        match self {
            Self::Cpu => Some(State::Running),
            Self::CpuWait => Some(State::Runnable),
            Self::Throttled => Some(State::Throttled),
            Self::Pause => Some(State::Safepoint),
            Self::Lock => Some(State::Lock),
            Self::Network | Self::File | Self::OtherIo => Some(State::Io),
            Self::Sleep | Self::Pool => Some(State::Waiting),
            Self::Queue | Self::Unknown => None,
        }
    }
}

/// What a request waited for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Lock {
        class: Arc<str>,
    },
    /// Another thread is running the static initialiser of a class.
    Initializer {
        class: Option<Arc<str>>,
    },
    /// A server as `address:port`, or the request's own client.
    Peer(Arc<str>),
    /// A path or a pipe.
    File(Arc<str>),
    Pool {
        kind: &'static PoolKind,
        name: Option<Arc<str>>,
    },
    /// `name` is that of the event loop's thread, or the one that the pool's threads share.
    Queue {
        kind: QueueKind,
        name: Arc<str>,
    },
    /// A pause of the JVM, or a CPU limit.
    Stall(Arc<StallReason>),
    /// A platform thread for a virtual thread to run on.
    CarrierThread,
    /// The end of a sleep.
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueKind {
    Server,
    EventLoop,
    Executor,
}

/// How a culprit has brought a pause about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PauseBlame {
    Allocation,
    /// It has allocated far more than it usually does.
    Surge,
    /// It has asked for the pause, as `System.gc()` does.
    Request,
    /// All other threads have stood still while the JVM waited for it to stop.
    SlowToStop,
}

/// Those that had what a request was waiting for, and that share a route and a method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    /// The one among them that cost most.
    pub actor: Actor,
    /// How long the request waited because of them.
    pub nanos: u64,
    /// The first few of their requests, the largest first, and the number of them all.
    pub requests: Vec<Identity>,
    pub request_count: usize,
    pub thread_count: usize,
    /// Whether it is the very request that was held up.
    pub is_self: bool,
    /// What took most of `actor`'s own time meanwhile. Only the largest culprit has this.
    pub doing: Option<Doing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doing {
    pub kind: CauseKind,
    pub resource: Option<Resource>,
    /// Whether it was computing, but spent more time waiting for a CPU than on one.
    pub is_short_of_cpu: bool,
    /// Who held the lock that it waited for.
    pub holder: Option<Actor>,
}
