//! The backlog, shared between the thread that makes profiles and the tasks that push them. All
//! that happens to it is counted, and what matters is logged.

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::timeout_at};

use super::{
    backlog::{Backlog, Entry, Next, Series},
    metrics::{Metrics, PushResult},
};

const NAMED_SERVICES: usize = 5;
/// A service that is throttled now and then must not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

struct State {
    backlog: Backlog,
    /// Once it is closed, the time after which nothing is sent.
    end: Option<Instant>,
    /// These two are reset when the backlog has cleared.
    reported_size: usize,
    has_dropped: bool,
    /// Since the server last answered for every service.
    has_reported_failure: bool,
    /// When each kind of failure was last logged.
    warned: Vec<(Option<u16>, Instant)>,
}

pub struct Queue {
    /// What the log calls the server.
    server: &'static str,
    state: Mutex<State>,
    changed: Notify,
    metrics: Arc<Metrics>,
}

impl Queue {
    pub fn new(server: &'static str, limit: u64, metrics: Arc<Metrics>) -> Self {
        let state = State {
            backlog: Backlog::new(limit, Instant::now()),
            end: None,
            reported_size: 0,
            has_dropped: false,
            has_reported_failure: false,
            warned: Vec::new(),
        };
        Self { server, state: state.into(), changed: Notify::new(), metrics }
    }

    pub fn add(&self, series: Series, body: Vec<u8>) {
        self.change(|state| {
            let dropped = state.backlog.add(series, body, Instant::now());
            self.metrics.add_pushes(PushResult::Dropped, dropped);
            if dropped > 0 && !std::mem::replace(&mut state.has_dropped, true) {
                log::warn!(
                    "dropping the oldest profiles for {}, which are past --queue-limit or an hour old",
                    self.server
                );
            }
        });
    }

    /// Call this before each round of profiles. It logs what earlier ones have left, each time
    /// that this has doubled.
    pub fn report_backlog(&self) {
        self.change(|state| {
            let size = size(&state.backlog);
            if size > 0 && size >= 2 * state.reported_size {
                log::warn!(
                    "the backlog is growing: {} has yet to take {}",
                    self.server,
                    describe(&state.backlog)
                );
                state.reported_size = size;
            } else if size == 0 && std::mem::take(&mut state.reported_size) > 0 {
                log::info!("the backlog has cleared for {}", self.server);
            }
            state.has_dropped &= size > 0;
        });
    }

    /// `None` once the queue is closed, and nothing more can be sent in time.
    pub async fn next(&self) -> Option<Entry> {
        loop {
            let (next, end, is_sending) = {
                let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
                (state.backlog.next(Instant::now()), state.end, state.backlog.is_sending())
            };
            match next {
                Next::Send(entry) => return Some(entry),
                Next::Wait(due)
                    if !is_sending && end.is_some_and(|end| due.is_none_or(|it| it > end)) =>
                {
                    return None;
                }
                Next::Wait(Some(due)) => {
                    drop(timeout_at(due.into(), self.changed.notified()).await)
                }
                Next::Wait(None) => self.changed.notified().await,
            }
        }
    }

    pub fn conclude(&self, entry: &Entry, result: PushResult) {
        self.metrics.add_pushes(result, 1);
        self.change(|state| {
            state.backlog.conclude(entry, Instant::now());
            if state.has_reported_failure && !state.backlog.is_failing() {
                log::info!("{} answers again", self.server);
                state.has_reported_failure = false;
            }
        });
    }

    /// `status` is `None` if the server gave none.
    pub fn retry(
        &self,
        entry: Entry,
        status: Option<u16>,
        reason: &str,
        demanded: Option<Duration>,
    ) {
        self.metrics.add_pushes(PushResult::Retried, 1);
        self.change(|state| {
            state.warned.retain(|(_, when)| when.elapsed() < WARNING_INTERVAL);
            if state.warned.iter().all(|(kind, _)| *kind != status) {
                let (server, service) = (self.server, entry.service());
                log::warn!("cannot push {service:?} to {server}, and will keep trying: {reason}");
                state.warned.push((status, Instant::now()));
                state.has_reported_failure = true;
            }
            state.backlog.put_back(entry, demanded, Instant::now());
        });
    }

    pub fn close(&self, end: Instant) {
        self.change(|state| state.end = Some(end));
    }

    pub fn report_unsent(&self) {
        self.change(|State { backlog, .. }| {
            if size(backlog) > 0 {
                log::warn!(
                    "{} did not take the last {} in time, which are lost",
                    self.server,
                    describe(backlog)
                );
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let measure = |backlog: &Backlog| (backlog.bytes() as i64, size(backlog) as i64);
        let before = measure(&state.backlog);
        change(&mut state);
        // The queues of all servers add up.
        let after = measure(&state.backlog);
        self.metrics.queue_bytes.inc_by(after.0 - before.0);
        self.metrics.queue_profiles.inc_by(after.1 - before.1);
        self.changed.notify_one();
    }
}

fn size(backlog: &Backlog) -> usize {
    backlog.counts().map(|(_, count)| count).sum()
}

/// Such as `7 profiles (5 of "cart", 2 of "shop")`.
fn describe(backlog: &Backlog) -> String {
    let mut counts: Vec<_> = backlog.counts().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let named =
        counts.iter().take(NAMED_SERVICES).map(|(name, count)| format!("{count} of {name:?}"));
    let others = (counts.len() > NAMED_SERVICES)
        .then(|| format!("the rest of {} other services", counts.len() - NAMED_SERVICES));
    format!("{} profiles ({})", size(backlog), Vec::from_iter(named.chain(others)).join(", "))
}
