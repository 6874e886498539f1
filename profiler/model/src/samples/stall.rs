//! Times during which a whole JVM was held up, by a pause of its own or by a CPU limit.

use crate::{Pid, time::TimeRange};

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

/// A safepoint, in which the JVM stops all Java threads. A text is empty if the JVM does not give it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// The name of the VM operation, such as `G1CollectFull`.
    pub operation: String,
    pub collector: String,
    /// Why the collector ran.
    pub reason: String,
    /// The nanoseconds that it took to stop all threads.
    pub time_to_safepoint: u64,
    /// Pauses that follow each other too closely to be told apart are recorded as one. This is
    /// their number.
    pub count: u64,
}

/// A cgroup's limit on CPU time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuLimit {
    /// The last part of the cgroup's path.
    pub cgroup: String,
    /// Whether the limit is set on an ancestor of the JVM's own cgroup.
    pub is_inherited: bool,
    /// The nanoseconds of CPU time that the cgroup may use in each period.
    pub quota: u64,
    /// The length of a period, in nanoseconds.
    pub period: u64,
}
