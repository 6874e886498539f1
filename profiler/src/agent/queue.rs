//! The backlog, shared between the thread that makes profiles and the tasks that push them. The
//! queue counts every change in the metrics, and logs failures and drops without flooding the log.

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::timeout_at};

use super::{
    backlog::{Backlog, Body, Entry, Next, Series},
    metrics::{Metrics, PushResult},
    settings::Protocol,
};

/// A message about the backlog names at most this many services.
const NAMED_SERVICES: usize = 5;
/// Each kind of failure is logged at most this often, so that a throttled service does not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

struct State {
    backlog: Backlog,
    /// Once the queue is closed, this is the time at which it gives up. Retries that would come
    /// later are abandoned.
    deadline: Option<Instant>,
    /// The number of profiles in the last warning about the backlog, or zero once that has cleared.
    reported_size: usize,
    /// Whether a drop has been logged since the backlog was last clear.
    has_reported_drop: bool,
    /// Whether a failure has been logged since the last time at which no service's pushes were
    /// failing.
    has_reported_failure: bool,
    /// When a failure with each HTTP status, or with none, was last logged.
    warned: Vec<(Option<u16>, Instant)>,
}

pub struct Queue {
    /// What the log calls the server.
    server: &'static str,
    /// What the log calls several pushes.
    pushes: &'static str,
    state: Mutex<State>,
    changed: Notify,
    metrics: Arc<Metrics>,
}

impl Queue {
    pub fn new(protocol: Protocol, limit: u64, metrics: Arc<Metrics>) -> Self {
        let state = State {
            backlog: Backlog::new(limit, Instant::now()),
            deadline: None,
            reported_size: 0,
            has_reported_drop: false,
            has_reported_failure: false,
            warned: Vec::new(),
        };
        let (server, [_, pushes]) = (protocol.server_name(), protocol.push_names());
        Self { server, pushes, state: state.into(), changed: Notify::new(), metrics }
    }

    pub fn add(&self, series: Series, body: impl Into<Body>) {
        self.change(|state| {
            let dropped = state.backlog.add(series, body, Instant::now());
            dropped.iter().for_each(|it| self.metrics.add_push(PushResult::Dropped, it.requests));
            if !dropped.is_empty() && !std::mem::replace(&mut state.has_reported_drop, true) {
                log::warn!(
                    "dropping the oldest {} for {}, which are past --queue-limit or an hour old",
                    self.pushes,
                    self.server
                );
            }
        });
    }

    /// Logs how many profiles are left from earlier intervals, each time that their number has
    /// doubled. Call this before adding the profiles of an interval.
    pub fn report_backlog(&self) {
        self.change(|state| {
            let size = size(&state.backlog);
            if size > 0 && size >= 2 * state.reported_size {
                log::warn!(
                    "the backlog is growing: {} has yet to take {}",
                    self.server,
                    describe(&state.backlog, self.pushes)
                );
                state.reported_size = size;
            } else if size == 0 && std::mem::take(&mut state.reported_size) > 0 {
                log::info!("the backlog has cleared for {}", self.server);
            }
            state.has_reported_drop &= size > 0;
        });
    }

    /// Waits for an entry to send. Returns `None` once the queue is closed and nothing more can be
    /// sent before the deadline.
    pub async fn next(&self) -> Option<Entry> {
        loop {
            let (next, deadline, is_sending) = {
                let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
                (state.backlog.next(Instant::now()), state.deadline, state.backlog.is_sending())
            };
            match next {
                Next::Send(entry) => return Some(entry),
                Next::Wait(due)
                    if !is_sending
                        && deadline.is_some_and(|deadline| due.is_none_or(|it| it > deadline)) =>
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

    /// Removes an entry that the server has accepted, or has refused for good.
    pub fn conclude(&self, entry: &Entry, result: PushResult) {
        self.metrics.add_push(result, entry.requests);
        self.change(|state| {
            state.backlog.conclude(entry, Instant::now());
            if state.has_reported_failure && !state.backlog.is_failing() {
                log::info!("{} answers again", self.server);
                state.has_reported_failure = false;
            }
        });
    }

    /// Takes back an entry whose push has failed. `status` is `None` if the server did not answer.
    pub fn retry(
        &self,
        entry: Entry,
        status: Option<u16>,
        reason: &str,
        retry_after: Option<Duration>,
    ) {
        self.metrics.add_push(PushResult::Retried, 0);
        self.change(|state| {
            state.warned.retain(|(_, when)| when.elapsed() < WARNING_INTERVAL);
            if state.warned.iter().all(|(kind, _)| *kind != status) {
                let server = self.server;
                let service = entry.service();
                log::warn!("cannot push {service:?} to {server}, and will keep trying: {reason}");
                state.warned.push((status, Instant::now()));
                state.has_reported_failure = true;
            }
            state.backlog.put_back(entry, retry_after, Instant::now());
        });
    }

    pub fn close(&self, deadline: Instant) {
        self.change(|state| state.deadline = Some(deadline));
    }

    pub fn report_unsent(&self) {
        self.change(|State { backlog, .. }| {
            if size(backlog) > 0 {
                log::warn!(
                    "{} did not take the last {} in time, which are lost",
                    self.server,
                    describe(backlog, self.pushes)
                );
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let measure = |backlog: &Backlog| (backlog.bytes() as i64, size(backlog) as i64);
        let before = measure(&state.backlog);
        change(&mut state);
        // The queues of all servers share these gauges, so each adds only its own change.
        let after = measure(&state.backlog);
        self.metrics.queue_bytes.inc_by(after.0 - before.0);
        self.metrics.queue_profiles.inc_by(after.1 - before.1);
        self.changed.notify_one();
    }
}

fn size(backlog: &Backlog) -> usize {
    backlog.counts().map(|(_, count)| count).sum()
}

/// Returns text such as `7 profiles (5 of "cart", 2 of "shop")`.
fn describe(backlog: &Backlog, pushes: &str) -> String {
    let mut counts: Vec<_> = backlog.counts().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let named =
        counts.iter().take(NAMED_SERVICES).map(|(name, count)| format!("{count} of {name:?}"));
    let others = (counts.len() > NAMED_SERVICES)
        .then(|| format!("the rest of {} other services", counts.len() - NAMED_SERVICES));
    format!("{} {pushes} ({})", size(backlog), Vec::from_iter(named.chain(others)).join(", "))
}
