//! What a thread was doing with its time.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    Running,
    Runnable,
    Throttled,
    Safepoint,
    Lock,
    Io,
    Waiting,
    Idle,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Runnable,
        Self::Throttled,
        Self::Safepoint,
        Self::Lock,
        Self::Io,
        Self::Waiting,
        Self::Idle,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn help(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Running => ("running", "On a CPU"),
            Self::Runnable => (
                "runnable",
                "Waiting for a CPU. A virtual thread can also be waiting for a platform thread to run on",
            ),
            Self::Throttled => ("throttled", "Held back by a cgroup's CPU limit"),
            Self::Safepoint => ("safepoint", "Stopped by the JVM, as for a GC pause"),
            Self::Lock => ("lock", "Waiting for a monitor or a java.util.concurrent lock"),
            Self::Io => ("io", "Waiting for a socket, a pipe or a disk"),
            Self::Waiting => ("waiting", "In a sleep, a park or Object.wait"),
            Self::Idle => ("idle", "A pool or an event loop with no work"),
        }
    }

    /// Whether the thread lacked nothing but a CPU.
    pub fn can_run(self) -> bool {
        self <= Self::Throttled
    }
}
