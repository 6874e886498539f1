//! The profiles that wait for the server: which one is sent next, and which is dropped.
//!
//! Each service has its own queue and its own back-off, so a throttled service holds up no other.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use hyper::body::Bytes;
use jprof_model::events::Event;

use super::{Labels, SERVICE_NAME};

/// A profile that has waited this long is dropped, since Pyroscope would refuse it. The limit also
/// ends the retries of a push that always fails.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// The delay before a service's first retry. It doubles with each failure.
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// The longest delay of the back-off before jitter is added, which can double it.
const MAX_DELAY: Duration = Duration::from_millis(2400);
/// The least time between any two retries while none succeeds, so that an outage brings no flood of them.
const RETRY_SPACING: Duration = Duration::from_millis(50);

/// The profiles of a series are sent one at a time and in order, because Pyroscope 1 drops a
/// profile that is older than the last of its series.
pub type Series = (Arc<Labels>, Event);

/// What is to be pushed.
pub struct Body {
    pub bytes: Vec<u8>,
    /// How many slow requests it explains. A profile explains none.
    pub requests: u64,
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, requests: 0 }
    }
}

/// One encoded push.
#[derive(Clone)]
pub struct Entry {
    pub series: Series,
    pub body: Bytes,
    pub requests: u64,
    added: Instant,
}

impl Entry {
    pub fn service(&self) -> &str {
        &self.series.0[SERVICE_NAME]
    }
}

struct Retry {
    due: Instant,
    delays: ExponentialBackoff,
    /// Whether the server chose `due`, with a `Retry-After` header.
    is_set_by_server: bool,
}

#[derive(Default)]
struct Service {
    /// The oldest entry is at the front.
    waiting: VecDeque<Entry>,
    sending: Vec<Entry>,
    bytes: u64,
    /// This is set from a failed push until the server accepts or refuses one of the service's profiles.
    retry: Option<Retry>,
    last_turn: u64,
}

impl Service {
    /// Returns the index of the first waiting entry that may be sent. While the service's pushes
    /// fail, only one is sent at a time, which is enough to notice when the server recovers.
    fn next(&self) -> Option<usize> {
        let is_free = |entry: &Entry| self.sending.iter().all(|it| it.series != entry.series);
        (self.retry.is_none() || self.sending.is_empty())
            .then(|| self.waiting.iter().position(is_free))?
    }

    fn drop_oldest(&mut self) -> Option<Entry> {
        self.waiting.pop_front().inspect(|entry| self.bytes -= entry.body.len() as u64)
    }
}

pub enum Next {
    Send(Entry),
    /// Nothing can be sent before this time. With `None`, nothing can be sent until a push ends or
    /// a profile is added.
    Wait(Option<Instant>),
}

pub struct Backlog {
    services: BTreeMap<String, Service>,
    limit: u64,
    bytes: u64,
    turns: u64,
    next_retry: Instant,
}

impl Backlog {
    pub fn new(limit: u64, now: Instant) -> Self {
        Self { services: BTreeMap::new(), limit, bytes: 0, turns: 0, next_retry: now }
    }

    /// Returns the entries that were dropped, for their age or to make room. To make room, the
    /// service with the most bytes loses its oldest. The last entry stays even if it is over the limit.
    pub fn add(&mut self, series: Series, body: impl Into<Body>, now: Instant) -> Vec<Entry> {
        let Body { bytes, requests } = body.into();
        let entry = Entry { series, body: bytes.into_boxed_slice().into(), requests, added: now };
        let service = self.services.entry(entry.service().to_owned()).or_default();
        service.bytes += entry.body.len() as u64;
        self.bytes += entry.body.len() as u64;
        service.waiting.push_back(entry);

        let mut dropped = Vec::new();
        for service in self.services.values_mut() {
            while service.waiting.front().is_some_and(|oldest| now - oldest.added > MAX_AGE) {
                dropped.extend(service.drop_oldest());
            }
        }
        self.bytes -= dropped.iter().map(|it| it.body.len() as u64).sum::<u64>();
        while self.bytes > self.limit
            && self.services.values().map(|it| it.waiting.len()).sum::<usize>() > 1
        {
            let droppable = self.services.values_mut().filter(|it| !it.waiting.is_empty());
            let oldest = droppable.max_by_key(|it| it.bytes).and_then(Service::drop_oldest);
            dropped.extend(oldest.inspect(|entry| self.bytes -= entry.body.len() as u64));
        }
        self.forget_idle();
        dropped
    }

    /// Chooses the entry to send, with the services taking turns. The caller must later hand that
    /// entry to [`Self::conclude`] or [`Self::put_back`].
    pub fn next(&mut self, now: Instant) -> Next {
        let due = |it: &Service| {
            it.retry.as_ref().map_or(now, |retry| retry.due.max(self.next_retry).max(now))
        };
        let ready = self.services.values_mut().filter_map(|it| Some((due(it), it.next()?, it)));
        let first = ready.min_by_key(|(due, _, service)| (*due, service.last_turn));
        let Some((due, index, service)) = first else { return Next::Wait(None) };
        let Some(entry) = (due <= now).then(|| service.waiting.remove(index)).flatten() else {
            return Next::Wait(Some(due));
        };
        if service.retry.is_some() {
            self.next_retry = now + RETRY_SPACING;
        }
        self.turns += 1;
        service.last_turn = self.turns;
        service.sending.push(entry.clone());
        Next::Send(entry)
    }

    /// Removes an entry that the server has accepted, or has refused for good.
    pub fn conclude(&mut self, entry: &Entry, now: Instant) {
        let Some(service) = self.services.get_mut(entry.service()) else { return };
        service.sending.retain(|it| it.series != entry.series);
        // This push may have been sent before the server asked for a delay, so it does not cancel that delay.
        service.retry.take_if(|retry| !retry.is_set_by_server || retry.due <= now);
        service.bytes -= entry.body.len() as u64;
        self.bytes -= entry.body.len() as u64;
        self.next_retry = now;
        self.forget_idle();
    }

    /// Takes back an entry whose push has failed. Its service then waits for the next delay of its
    /// back-off, or for `retry_after` if that is longer.
    pub fn put_back(&mut self, entry: Entry, retry_after: Option<Duration>, now: Instant) {
        let Some(service) = self.services.get_mut(entry.service()) else { return };
        service.sending.retain(|it| it.series != entry.series);
        let index = service.waiting.partition_point(|it| it.added < entry.added);
        service.waiting.insert(index, entry);
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(MAX_DELAY);
        let delays = delays.with_jitter().without_max_times().build();
        let retry =
            service.retry.get_or_insert(Retry { due: now, delays, is_set_by_server: false });
        // Requests that fail together count as one failure.
        if retry.due <= now {
            retry.due = now + retry.delays.next().unwrap_or(MAX_DELAY);
            retry.is_set_by_server = false;
        }
        if let Some(delay) = retry_after {
            retry.due = retry.due.max(now + delay.min(MAX_AGE));
            retry.is_set_by_server = true;
        }
    }

    fn forget_idle(&mut self) {
        self.services.retain(|_, it| !it.waiting.is_empty() || !it.sending.is_empty());
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_failing(&self) -> bool {
        self.services.values().any(|service| service.retry.is_some())
    }

    pub fn is_sending(&self) -> bool {
        self.services.values().any(|service| !service.sending.is_empty())
    }

    /// Returns each service's number of entries, including those that are being sent.
    pub fn counts(&self) -> impl Iterator<Item = (&str, usize)> {
        self.services.iter().map(|(name, it)| (&**name, it.waiting.len() + it.sending.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(service: &str, event: Event) -> Series {
        (Arc::new([(SERVICE_NAME.to_owned(), service.to_owned())].into()), event)
    }

    /// Adds a profile for each word of `services`, and also returns how many were dropped. Each
    /// profile is 100 copies of a byte that holds its number.
    fn backlog(limit: u64, services: &str, now: Instant) -> (Backlog, u64) {
        let mut backlog = Backlog::new(limit, now);
        let add = |(name, number)| {
            backlog.add(series(name, Event::CPU), vec![number; 100], now).len() as u64
        };
        let dropped = services.split(' ').zip(0..).map(add).sum();
        (backlog, dropped)
    }

    fn take(backlog: &mut Backlog, now: Instant) -> Option<Entry> {
        if let Next::Send(entry) = backlog.next(now) { Some(entry) } else { None }
    }

    fn drain(backlog: &mut Backlog, now: Instant) -> Vec<u8> {
        let send =
            || take(backlog, now).inspect(|it| backlog.conclude(it, now)).map(|it| it.body[0]);
        std::iter::from_fn(send).collect()
    }

    #[test]
    fn services_take_turns_and_a_series_has_one_request_at_a_time() {
        let now = Instant::now();
        let (mut backlog, _) = backlog(u64::MAX, "a a a b b", now);
        assert_eq!(drain(&mut backlog, now), [0, 3, 1, 4, 2]);
        for event in [Event::CPU, Event::CPU, Event::WALL] {
            backlog.add(series("a", event), vec![0], now);
        }
        let events = std::iter::from_fn(|| take(&mut backlog, now)).map(|it| it.series.1);
        assert_eq!(Vec::from_iter(events), [Event::CPU, Event::WALL]);
    }

    #[test]
    fn past_the_limit_the_service_with_the_most_bytes_loses_its_oldest_profile() {
        let now = Instant::now();
        let (mut backlog, dropped) = backlog(350, "quiet loud loud loud loud", now);
        assert_eq!((dropped, drain(&mut backlog, now), backlog.bytes()), (2, vec![3, 0, 4], 0));
    }

    #[test]
    fn a_throttled_service_waits_as_told_keeps_its_order_and_holds_up_no_other() {
        let now = Instant::now();
        let minute = Duration::from_secs(60);
        let (mut backlog, _) = backlog(u64::MAX, "a a b", now);
        let first = take(&mut backlog, now).unwrap();
        backlog.put_back(first, Some(minute), now);
        assert_eq!(drain(&mut backlog, now + minute / 2), [2]);
        assert!(matches!(backlog.next(now), Next::Wait(Some(due)) if due == now + minute));
        assert_eq!(drain(&mut backlog, now + minute), [0, 1]);
    }

    #[test]
    fn retries_are_spaced_until_one_succeeds() {
        let now = Instant::now();
        let later = now + 2 * MAX_DELAY;
        let (mut backlog, _) = backlog(u64::MAX, "a b c", now);
        while let Some(entry) = take(&mut backlog, now) {
            backlog.put_back(entry, None, now);
        }
        let probe = take(&mut backlog, later).unwrap();
        assert!(take(&mut backlog, later).is_none());
        backlog.conclude(&probe, later);
        assert_eq!(drain(&mut backlog, later), [1, 2]);
    }

    #[test]
    fn a_profile_that_has_waited_for_over_an_hour_is_dropped() {
        let start = Instant::now();
        let mut backlog = Backlog::new(250, start);
        let at = |minutes: u8| start + Duration::from_mins(minutes.into());
        let dropped =
            [0, 30, 61].map(|it| backlog.add(series("a", Event::CPU), vec![it], at(it)).len());
        assert_eq!((dropped, drain(&mut backlog, at(61))), ([0, 0, 1], vec![30, 61]));
    }
}
