//! Remembers the old requests that polls have seen, until nothing more can come that is theirs.

use foldhash::HashMap;
use jprof_common::connection::SLOW_RESPONSE_NANOS;
use jprof_model::{
    Pid,
    request::{Request, has_pattern, route_of},
    samples::TimeRange,
};

use super::labels::{Assignment, ThreadMatch};
use crate::hotspot::{
    context::{Context, Origin},
    in_flight::{Description, Poll, PolledSpan, Ports, Reads, RequestKey, Sighting, Start, Worker},
};

/// Bounds the memory for one JVM. Further requests get no label.
const MAX_CONNECTIONS: usize = 1 << 15;
const MAX_REQUESTS_OF_CONNECTION: usize = 32;
/// A request is kept for this long after its end, since the record of its response comes later.
const KEEP_NANOS: u64 = 2_000_000_000;
/// The header of a request can come in several packets, up to this long after the first.
const HEADER_NANOS: u64 = 50_000_000;

/// What a request waits for is looked up again after this fraction of its age, or at the next poll.
const SEARCHES_PER_AGE: u64 = 16;
const MAX_SEARCH_INTERVAL_NANOS: u64 = 300_000_000;
/// A call that is found stands for the time since the last search, but for no more than this.
const MAX_CALL_NANOS: u64 = 450_000_000;

/// A time at whose end a request had no thread, and was waiting for another server.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub range: TimeRange,
    pub context: Context,
    /// Whether the search before has found no call.
    pub is_first: bool,
}

/// Converts a server's times to the monotonic clock.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub jvm: Origin,
    /// When the monotonic clock was at zero, in nanoseconds since 1970.
    pub wall_origin: u64,
}

impl Clocks {
    pub fn monotonic(self, start: Start) -> Option<u64> {
        match start {
            Start::NanoTime(time) => Some(self.jvm.host_time(time)).filter(|it| *it != 0),
            Start::Wall(time) => time.checked_sub(self.wall_origin),
            Start::Unknown(_) => None,
        }
    }
}

/// A slow response, as the kernel has reported it.
#[derive(Clone, Copy)]
pub struct SlowWrite {
    pub ports: Ports,
    /// When the server first read the client's last data.
    pub read: u64,
    pub written: u64,
}

/// The time for which one thread is known to have served a request.
struct Service {
    worker: Worker,
    name: Option<String>,
    range: TimeRange,
    seen_at: u64,
    /// Whether the thread had not let go of the request at the last poll that saw the request.
    goes_on: bool,
}

/// All times are on the monotonic clock.
struct Tracked {
    key: RequestKey,
    context: Context,
    /// For a request whose server takes no time, this is when a poll first saw it.
    start: u64,
    /// The request was still in flight at this time.
    last_seen: u64,
    /// The request had ended by this time.
    gone_at: Option<u64>,
    described_at: u64,
    /// When a poll last looked whether the request was calling, and what it found.
    searched: (u64, bool),
    service: Option<Service>,
    /// Whether its call keeps its number from poll to poll, and no slow write has answered it yet.
    is_unanswered_call: bool,
}

impl Tracked {
    fn route(&self) -> &str {
        self.context.request.as_ref().map_or("", |it| &it.route)
    }

    /// Whether a write on a connection with the request's ports can be its response. Clients on
    /// two hosts can have the same port.
    fn fits(&self, write: SlowWrite) -> bool {
        let has_body = !self.route().starts_with("GET");
        let last_data = if has_body { u64::MAX } else { self.start + HEADER_NANOS };
        // Data that the server has read after it last had this request can be the next request.
        write.read <= self.last_seen.min(last_data)
            && (self.start..=self.gone_at.unwrap_or(u64::MAX)).contains(&write.written)
    }

    /// Notes the thread that had the request at `time`. `from` is when it is taken to have begun,
    /// if no thread had the request before.
    fn note_worker(&mut self, worker: Option<Worker>, from: u64, time: u64) {
        match (&mut self.service, worker) {
            (None, Some(worker)) => {
                self.service = Some(Service {
                    worker,
                    name: None,
                    range: from..time,
                    seen_at: time,
                    goes_on: true,
                });
            }
            (Some(service), Some(worker)) if service.goes_on && service.worker.id == worker.id => {
                service.range.end = time;
            }
            (Some(service), _) => service.goes_on = false,
            (None, None) => {}
        }
    }

    fn describe(&mut self, description: Description, time: u64, jvm: Origin) {
        let RequestKey { ports, start } = self.key;
        let (monotonic_start, wall_start) = match start {
            Start::NanoTime(_) | Start::Unknown(_) => (self.start, 0),
            Start::Wall(time) => (0, time),
        };
        let own_identity = || {
            let time = match start {
                Start::NanoTime(time) => time as u64,
                Start::Wall(number) | Start::Unknown(number) => number,
            };
            bytemuck::bytes_of(&[time, ports.peer.into(), ports.local.into()]).to_vec()
        };
        if self.context.request.is_none() {
            self.is_unanswered_call =
                description.identity.is_some() || !matches!(start, Start::Unknown(_));
        }
        let [method, pattern] =
            [description.method, description.pattern].map(Option::unwrap_or_default);
        let request = self.context.request.get_or_insert_with(|| Request {
            call: jvm.call(&description.identity.unwrap_or_else(own_identity)),
            start: wall_start,
            ..Request::default()
        });
        // A server clears a request's fields as it ends, so a later look can find less.
        if !method.is_empty() {
            request.route = route_of(&method, &pattern).into();
        }
        if let Some(PolledSpan { trace, span, is_unsampled }) = description.span {
            (request.trace, request.span, request.parent.is_unsampled) =
                (trace, span, is_unsampled);
        }
        self.context.monotonic_start = monotonic_start;
        self.described_at = time;
        if let Some(service) = self.service.as_mut().filter(|it| it.goes_on && it.name.is_none()) {
            service.name = description.thread_name;
        }
    }

    fn assignments(&self, process: Pid, ids_of: &impl Fn(u64) -> Vec<Pid>) -> Vec<Assignment> {
        let Some(Service { worker, name, range, seen_at, .. }) = &self.service else {
            return Vec::new();
        };
        let threads = match worker.address {
            Some(address) => ids_of(address).into_iter().map(ThreadMatch::Id).collect(),
            // The samples of a virtual thread have only its name. Tomcat numbers its threads, but a
            // name without a number can be that of many.
            None => {
                let name =
                    name.as_deref().filter(|it| it.ends_with(|it: char| it.is_ascii_digit()));
                Vec::from_iter(name.map(|it| ThreadMatch::Name(it.into())))
            }
        };
        let assign = |thread| Assignment {
            process,
            thread,
            range: range.clone(),
            seen_at: *seen_at,
            context: self.context.clone(),
        };
        threads.into_iter().map(assign).collect()
    }
}

/// The old requests of one JVM, by the ports of their connections.
#[derive(Default)]
pub struct Tracker(HashMap<Ports, Vec<Tracked>>);

impl Tracker {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns what a poll at `time` should read of a request. One that has no pattern yet is
    /// described again each time that its age has doubled, since it may never get one.
    pub fn wanted_reads(&self, key: &RequestKey, time: u64) -> Reads {
        let known = self.0.get(&key.ports).and_then(|all| all.iter().find(|it| it.key == *key));
        let Some(known) = known else { return Reads { description: true, call: true } };
        let age = time.saturating_sub(known.start);
        let interval = (age / SEARCHES_PER_AGE).min(MAX_SEARCH_INTERVAL_NANOS);
        Reads {
            description: !has_pattern(known.route()) && age / 2 >= known.described_at - known.start,
            call: time.saturating_sub(known.searched.0) >= interval,
        }
    }

    /// Takes a poll that has read the JVM within `during`, and returns the calls that it has found.
    pub fn take(&mut self, poll: Poll, during: TimeRange, clocks: Clocks) -> Vec<Call> {
        let sightings = poll.sightings.into_iter();
        let calls = sightings.filter_map(|it| self.see(it, during.start, clocks)).collect();
        let unseen = self.0.values_mut().flatten().filter(|it| it.last_seen < during.start);
        for request in unseen.filter(|_| !poll.is_partial) {
            request.gone_at.get_or_insert(during.end);
        }
        calls
    }

    fn see(&mut self, sighting: Sighting, time: u64, clocks: Clocks) -> Option<Call> {
        let Sighting { key, worker, description, is_calling } = sighting;
        let start = match key.start {
            Start::Unknown(_) => time,
            known => clocks.monotonic(known).filter(|it| *it <= time)?,
        };
        if self.0.len() >= MAX_CONNECTIONS && !self.0.contains_key(&key.ports) {
            return None;
        }
        let all = self.0.entry(key.ports).or_default();
        // A request that had no thread at an earlier poll has got it some time after its start.
        let (request, served_from) = match all.iter().position(|it| it.key == key) {
            Some(index) => (&mut all[index], time),
            None if description.is_none() || all.len() == MAX_REQUESTS_OF_CONNECTION => {
                return None;
            }
            None => {
                let new = Tracked {
                    key,
                    context: Context::default(),
                    start,
                    last_seen: time,
                    gone_at: None,
                    described_at: time,
                    searched: (start, false),
                    service: None,
                    is_unanswered_call: false,
                };
                (all.push_mut(new), start)
            }
        };
        (request.last_seen, request.gone_at) = (time, None);
        request.note_worker(worker, served_from, time);
        if let Some(description) = description {
            request.describe(description, time, clocks.jvm);
        }
        let (since, was_calling) = std::mem::replace(&mut request.searched, (time, is_calling?));
        let range = since.max(time.saturating_sub(MAX_CALL_NANOS))..time;
        is_calling?.then(|| Call {
            range,
            context: request.context.clone(),
            is_first: !was_calling,
        })
    }

    /// Returns the request that a write answers. `writer` is the name of the thread that wrote.
    pub fn claim(&mut self, write: SlowWrite, writer: &str) -> Option<&Context> {
        let fitting = self.0.get_mut(&write.ports)?.iter_mut().filter(|it| it.fits(write));
        let request = fitting.min_by_key(|it| it.start.abs_diff(write.read))?;
        request.is_unanswered_call = false;
        // The poll has shown that the write answers this data, so the request had begun by its read.
        if matches!(request.key.start, Start::Unknown(_)) {
            request.context.monotonic_start = request.context.monotonic_start.min(write.read);
        }
        // The write shows that the thread has served the request beyond the last poll.
        if let Some(service) = &mut request.service
            && service.goes_on
            && service.name.as_deref() == Some(writer)
        {
            service.range.end = service.range.end.max(write.written);
        }
        Some(&request.context)
    }

    /// Returns each slow request that had no thread at the last poll and has had no response, with
    /// the time of that poll.
    pub fn hanging(&self) -> impl Iterator<Item = (u64, &Context)> {
        let is_hanging = |it: &&Tracked| {
            let has_thread = it.service.as_ref().is_some_and(|it| it.goes_on);
            let is_slow = it.last_seen - it.start >= SLOW_RESPONSE_NANOS;
            it.gone_at.is_none() && it.is_unanswered_call && is_slow && !has_thread
        };
        self.0.values().flatten().filter(is_hanging).map(|it| (it.last_seen, &it.context))
    }

    /// Returns the request of each virtual thread that served one at the last poll, by its id.
    pub fn on_virtual_threads(&self) -> HashMap<i64, Context> {
        let in_flight = self.0.values().flatten().filter(|it| it.gone_at.is_none());
        let served = in_flight.filter_map(|request| {
            let Service { worker, goes_on, .. } = request.service.as_ref()?;
            (*goes_on && worker.address.is_none()).then(|| (worker.id, request.context.clone()))
        });
        served.collect()
    }

    /// Forgets the requests that had ended long before `time`, and returns which threads served
    /// them. `ids_of` gives the ids of the threads that have had a `JavaThread*`.
    pub fn retire(
        &mut self,
        time: u64,
        process: Pid,
        ids_of: impl Fn(u64) -> Vec<Pid>,
    ) -> Vec<Assignment> {
        let is_over = |it: &mut Tracked| it.gone_at.is_some_and(|end| end + KEEP_NANOS < time);
        let over = self.0.values_mut().flat_map(|all| all.extract_if(.., is_over));
        let assignments = over.flat_map(|it| it.assignments(process, &ids_of)).collect();
        self.0.retain(|_, all| !all.is_empty());
        assignments
    }

    /// Returns which threads have served the requests that are still remembered.
    pub fn assignments(&self, process: Pid, ids_of: impl Fn(u64) -> Vec<Pid>) -> Vec<Assignment> {
        self.0.values().flatten().flat_map(|it| it.assignments(process, &ids_of)).collect()
    }
}
