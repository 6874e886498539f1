//! Every thread's stack at one moment. The types here are what `jprof stack --json` writes.

mod capture;
mod deadlocks;
mod text;
mod unmounted;

use jprof_model::frames::Kind;
use serde::{Serialize, Serializer};

pub use self::capture::Capture;
use crate::hotspot::{State, Wait};

#[derive(Serialize)]
pub struct ThreadDump {
    pid: u32,
    jdk: String,
    threads: Vec<Thread>,
    /// The `java_id`s of each cycle of threads, in which each waits for the next.
    deadlocks: Vec<Vec<i64>>,
    /// What the dump lacks, and why.
    pub notes: Vec<String>,
    #[serde(skip)]
    is_mixed: bool,
}

#[derive(Default, Serialize)]
struct Thread {
    name: String,
    thread_id: Option<u32>,
    java_id: Option<i64>,
    /// Whether this is a virtual thread that is on no carrier.
    unmounted: bool,
    daemon: Option<bool>,
    priority: Option<i32>,
    state: Option<State>,
    waits_for: Option<Lock>,
    /// The frames, innermost first.
    frames: Vec<Frame>,
    /// HotSpot's `Thread*`.
    #[serde(skip)]
    address: u64,
}

#[derive(Serialize)]
struct Lock {
    how: Wait,
    address: String,
    class: String,
    owner: Option<Owner>,
}

#[derive(Serialize)]
struct Owner {
    name: String,
    java_id: Option<i64>,
}

#[derive(Serialize)]
struct Frame {
    name: String,
    /// The source file, or a native frame's library.
    file: Option<String>,
    line: Option<u32>,
    #[serde(serialize_with = "kind_by_name")]
    kind: Kind,
}

impl State {
    /// Returns the name that `Thread.State` has for this state.
    fn name(self) -> &'static str {
        match self {
            Self::New => "NEW",
            Self::Runnable => "RUNNABLE",
            Self::Blocked => "BLOCKED",
            Self::Terminated => "TERMINATED",
            Self::InObjectWait { is_timed: false } | Self::Parked { is_timed: false } => "WAITING",
            Self::InObjectWait { .. } | Self::Parked { .. } | Self::Sleeping => "TIMED_WAITING",
        }
    }
}

impl Wait {
    fn name(self) -> &'static str {
        match self {
            Self::Enter => "enter",
            Self::Notification => "wait",
            Self::Park => "park",
        }
    }
}

macro_rules! serialize_by_name {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    )*};
}
serialize_by_name!(State, Wait);

fn kind_by_name<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}
