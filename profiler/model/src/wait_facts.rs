//! What is known of a wait beside its stack, and the attributes in which a sample stores that.

use std::sync::Arc;

use crate::{Pid, attributes::Attributes, state::State};

/// The peer of a wait for one of the JVM's own clients, whose address is not recorded.
pub const CLIENT: &str = "the client";
/// These stand for a rival that has no name of its own, or whose name must not be recorded.
pub const SAME_JVM: &str = "[this JVM]";
pub const KERNEL: &str = "[the kernel]";
pub const UNNAMED_PROCESS: &str = "[another process]";

pub const PEER: &str = "peer";
const CLIENT_SPAN: &str = "client_span";
pub const FILE: &str = "file";
const POOL: &str = "pool";
const POOL_SIZE: &str = "pool_size";
const POOLS: &str = "pools";
const WAKER: &str = "waker";
const WAKER_ID: &str = "waker_id";
const WAKER_PEER: &str = "waker_peer";
const RIVAL: &str = "rival";
const RIVAL_POD: &str = "rival_pod";
const ERROR_MS: &str = "error_ms";
const WAITS: &str = "waits";
const NANOS_PER_MILLI: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WaitFacts {
    /// The other end of the socket, as `address:port`, or [`CLIENT`].
    pub peer: Option<Arc<str>>,
    /// The name of the span for an outgoing call, if one was current.
    pub client_span: Option<Arc<str>>,
    /// A path, or a pipe as `pipe:[inode]`.
    pub file: Option<Arc<str>>,
    /// The name of the pool of connections, and how many it had.
    pub pool: Option<Arc<str>>,
    pub pool_size: Option<u32>,
    /// How many pools of that kind the JVM has.
    pub pools: Option<u32>,
    /// The thread that ended the wait.
    pub waker: Option<Arc<str>>,
    pub waker_id: Option<Pid>,
    /// The server whose data that thread had just read.
    pub waker_peer: Option<Arc<str>>,
    /// The process that had the CPU at one moment of a wait for it.
    pub rival: Option<Arc<str>>,
    /// That process's pod, as `namespace/name`.
    pub rival_pod: Option<Arc<str>>,
    /// Marks a wait of an unmounted virtual thread that jprof has followed from its start to its end,
    /// and says by how many nanoseconds either can be off. Without it, such a wait is a random sample.
    pub error: Option<u64>,
    /// If the thread was seen to run and come back during a followed wait, this is how many waits that
    /// has been at least, from its first part on.
    pub waits: Option<u32>,
}

impl WaitFacts {
    /// Rounds the error up to one digit of milliseconds, so that a file has few different sets.
    pub fn with_error(self, nanos: u64) -> Self {
        let millis = nanos.div_ceil(NANOS_PER_MILLI).max(10);
        let rounded = millis.next_multiple_of(10_u64.pow(millis.ilog10()));
        Self { error: Some(rounded.saturating_mul(NANOS_PER_MILLI)), ..self }
    }

    /// Returns the facts that concern the part of a wait in which its thread had this state.
    pub fn in_state(&self, state: State) -> Self {
        let all = self.clone();
        let none = Self { error: all.error, waits: all.waits, ..Self::default() };
        match state {
            State::Runnable => Self { rival: all.rival, rival_pod: all.rival_pod, ..none },
            State::Io => {
                Self { peer: all.peer, client_span: all.client_span, file: all.file, ..none }
            }
            State::Waiting => Self { peer: None, file: None, rival: None, rival_pod: None, ..all },
            State::Idle => Self { waker: all.waker, waker_id: all.waker_id, ..none },
            State::Running | State::Throttled | State::Safepoint | State::Lock => none,
        }
    }

    pub fn attributes(&self) -> Attributes {
        let texts = [
            (PEER, &self.peer),
            (CLIENT_SPAN, &self.client_span),
            (FILE, &self.file),
            (POOL, &self.pool),
            (WAKER, &self.waker),
            (WAKER_PEER, &self.waker_peer),
            (RIVAL, &self.rival),
            (RIVAL_POD, &self.rival_pod),
        ];
        let numbers = [
            (POOL_SIZE, self.pool_size.map(u64::from)),
            (POOLS, self.pools.map(u64::from)),
            (WAKER_ID, self.waker_id.map(|it| it.0.into())),
            (WAITS, self.waits.map(u64::from)),
            (ERROR_MS, self.error.map(|it| it / NANOS_PER_MILLI)),
        ];
        let numbers = numbers.map(|(key, number)| (key, number.map(|it| it.to_string())));
        let texts = texts.iter().map(|(key, text)| (*key, text.as_deref()));
        let all = numbers.iter().map(|(key, text)| (*key, text.as_deref())).chain(texts);
        Attributes::new(all.filter_map(|(key, text)| Some((key, text?))))
    }

    /// Reads the facts back. Other attributes, and numbers that are none, are ignored.
    pub fn of(attributes: &Attributes) -> Self {
        let value = |key: &str| attributes.iter().find(|it| it.0 == key).map(|it| it.1);
        let text = |key| value(key).map(Arc::from);
        let number = |key| value(key)?.parse::<u32>().ok();
        Self {
            peer: text(PEER),
            client_span: text(CLIENT_SPAN),
            file: text(FILE),
            pool: text(POOL),
            pool_size: number(POOL_SIZE),
            pools: number(POOLS),
            waker: text(WAKER),
            waker_id: number(WAKER_ID).map(Pid),
            waker_peer: text(WAKER_PEER),
            rival: text(RIVAL),
            rival_pod: text(RIVAL_POD),
            error: number(ERROR_MS).map(|it| u64::from(it) * NANOS_PER_MILLI),
            waits: number(WAITS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn everything() -> WaitFacts {
        let text = |text: &str| Some(text.into());
        WaitFacts {
            peer: text("[::1]:5432"),
            client_span: text("SELECT shop"),
            file: text("/tmp/a"),
            pool: text("HikariPool-1"),
            pool_size: Some(5),
            pools: Some(2),
            waker: text("task-1"),
            waker_id: Some(Pid(7)),
            waker_peer: text("10.0.3.7:80"),
            rival: text("backup"),
            rival_pod: text("ops/backup-1"),
            error: Some(30_000_000),
            waits: Some(3),
        }
    }

    #[test]
    fn the_facts_of_every_state_fit_a_samples_attributes_and_come_back_from_them() {
        // Only the kernel knows a waker, and it sees nothing of a wait that jprof follows.
        let measured = WaitFacts { error: None, waits: None, ..everything() };
        let followed = WaitFacts { waker: None, waker_id: None, waker_peer: None, ..everything() };
        for facts in
            State::ALL.iter().flat_map(|it| [measured.in_state(*it), followed.in_state(*it)])
        {
            assert_eq!(WaitFacts::of(&facts.attributes()), facts);
        }
    }

    #[test]
    fn an_idle_thread_keeps_no_peer_and_a_blocked_one_no_rival() {
        let [idle, blocked] = [State::Idle, State::Io].map(|it| everything().in_state(it));
        assert_eq!((idle.peer, idle.waker_id), (None, Some(Pid(7))));
        assert_eq!((blocked.rival, blocked.peer), (None, everything().peer));
    }

    #[test]
    fn the_error_of_a_followed_wait_is_rounded_up() {
        for (nanos, millis) in [(0, 10), (20_000_001, 30), (100_000_000, 100), (1 << 30, 2000)] {
            let error = WaitFacts::default().with_error(nanos).error;
            assert_eq!(error, Some(millis * NANOS_PER_MILLI));
        }
    }
}
