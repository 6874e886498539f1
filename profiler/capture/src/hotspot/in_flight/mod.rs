//! Lists the requests in flight in servers whose requests no thread-local shows.
//!
//! Each [`Server`] leads from one of its own threads to its requests. A poll reads only the start of
//! most of them, and the rest only of those that are old. No address is kept from one poll to the
//! next, since objects move and servers recycle them.

mod jetty;
mod netty;
mod reactor_netty;
mod server;
mod servlet;
mod spans;
#[cfg(test)]
mod tests;
mod tomcat;
mod undertow;
mod vertx;

use foldhash::HashMap;

use self::server::Server;
pub use self::{
    server::{Description, Ports, Start},
    spans::PolledSpan,
};
use super::{
    Jvm, Objects,
    heap::{ClassNames, Heap},
    threads,
};

static SERVERS: [&dyn Server; 5] = [
    &tomcat::Tomcat,
    &jetty::Jetty,
    &undertow::Undertow,
    &reactor_netty::ReactorNetty,
    &vertx::Vertx,
];
/// A poll describes at most this many requests of one thread, and leaves the rest to the next.
const MAX_DESCRIPTIONS: usize = 512;
/// Likewise, a poll searches for what at most this many requests of one thread are waiting for.
const MAX_SEARCHES: usize = 16;
/// What is known of threads and classes is forgotten after this many polls, since another can have
/// taken the address of one that is gone.
const POLLS_PER_REFRESH: u32 = 100;

/// Whether a class of this name shows that the JVM has a server that can be polled.
pub fn is_marker_class(name: &str) -> bool {
    SERVERS.iter().any(|it| it.marker_classes().contains(&name))
}

/// Tells one request from all others that a JVM serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey {
    pub ports: Ports,
    pub start: Start,
}

/// The thread that serves a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Worker {
    /// Its `Thread.tid`.
    pub id: i64,
    /// Its `JavaThread*`, which a virtual thread does not have.
    pub address: Option<u64>,
}

/// An old request that a poll has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub key: RequestKey,
    pub worker: Option<Worker>,
    /// This is read only if the caller has asked for it.
    pub description: Option<Description>,
    /// Whether the request has no thread, and waits for another server. This too is read only if
    /// the caller has asked for it.
    pub is_calling: Option<bool>,
}

/// Which of the costly reads a poll should make for a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub description: bool,
    pub call: bool,
}

#[derive(Default)]
pub struct Poll {
    pub sightings: Vec<Sighting>,
    /// Whether a collection kept the requests of some thread from being read.
    pub is_partial: bool,
}

/// What the polls have found of one server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// The server's classes are loaded, but none of its threads has been found.
    #[default]
    NotStarted,
    /// The server's structures are not those that jprof knows.
    Unknown,
    Readable,
}

/// The reason, with the fix, that goes with [`Readiness::Unknown`].
pub const UNKNOWN_LAYOUT: &str =
    "jprof does not know this release or its transport; report this, with its version";

struct LoadedServer {
    server: &'static dyn Server,
    readiness: Readiness,
}

#[derive(Clone, Copy, Default)]
struct KnownThread {
    /// Its `Thread.tid`.
    id: i64,
    /// Whether the thread leads to the requests of a loaded server.
    has_root: bool,
}

/// The servers of one JVM that can be polled, and their threads.
#[derive(Default)]
pub struct Servers {
    loaded: Vec<LoadedServer>,
    /// The `JavaThread*`s of the last poll, if all of them are in `threads`.
    addresses: Vec<u64>,
    threads: HashMap<u64, KnownThread>,
    /// The `JavaThread*` for each `Thread.tid`.
    by_id: HashMap<i64, u64>,
    /// The `JavaThread*` and the server's index of one thread for each root.
    roots: Vec<(u64, usize)>,
    names: ClassNames,
    polls: u32,
}

impl Servers {
    /// Adds the servers whose marker classes have been loaded. This reads nothing.
    pub fn notice(&mut self, jvm: &Jvm, is_loaded: impl Fn(&str) -> bool) {
        for server in SERVERS.into_iter().filter(|_| !jvm.remaps_lazily) {
            let is_new = self.loaded.iter().all(|it| it.server.name() != server.name());
            if is_new && server.marker_classes().iter().any(|it| is_loaded(it)) {
                self.loaded.push(LoadedServer { server, readiness: Readiness::NotStarted });
                self.forget_threads();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.loaded.is_empty()
    }

    /// Returns the name of each loaded server, and the best that any poll has found of it.
    pub fn readiness(&self) -> impl Iterator<Item = (&'static str, Readiness)> {
        self.loaded.iter().map(|it| (it.server.name(), it.readiness))
    }

    /// Returns the requests in flight that are old, with what `wanted` asks of each.
    /// `is_old` must accept no time from after this call.
    pub fn poll(
        &mut self,
        jvm: &Jvm,
        is_old: impl Fn(Start) -> bool,
        wanted: impl Fn(&RequestKey) -> Reads,
    ) -> Poll {
        match threads::list(&jvm.memory.cached(), &jvm.structs) {
            Ok(addresses) => self.poll_threads(jvm, addresses, &is_old, &wanted),
            Err(_) => Poll { is_partial: true, ..Poll::default() },
        }
    }

    fn poll_threads(
        &mut self,
        jvm: &Jvm,
        addresses: Vec<u64>,
        is_old: &dyn Fn(Start) -> bool,
        wanted: &dyn Fn(&RequestKey) -> Reads,
    ) -> Poll {
        self.polls += 1;
        if self.polls > POLLS_PER_REFRESH {
            self.forget_threads();
        }
        let mut poll = Poll { is_partial: !self.examine(jvm, addresses), ..Poll::default() };
        for &(thread, index) in &self.roots {
            let server = self.loaded[index].server;
            let read = |objects: &Objects<'_>| self.read(objects, server, thread, is_old, wanted);
            let Some((readiness, sightings)) = Objects::between_collections(jvm, read) else {
                poll.is_partial = true;
                continue;
            };
            self.loaded[index].readiness = self.loaded[index].readiness.max(readiness);
            poll.sightings.extend(sightings);
        }
        poll
    }

    fn forget_threads(&mut self) {
        *self = Self { loaded: std::mem::take(&mut self.loaded), ..Self::default() };
    }

    /// Looks at the threads that have started since the last poll. Returns whether it could.
    fn examine(&mut self, jvm: &Jvm, addresses: Vec<u64>) -> bool {
        if addresses == self.addresses {
            return true;
        }
        let examine_all = |objects: &Objects<'_>| {
            let heap = Heap::new(objects, &self.names);
            let examine = |address: u64| {
                let thread = heap.thread(address)?;
                let task = heap.task_of(thread);
                let has_root = self.loaded.iter().any(|it| it.server.root(&heap, task).is_some());
                Some(KnownThread { id: heap.value(thread, "tid")?, has_root })
            };
            let known =
                |it: &u64| Some((*it, self.threads.get(it).copied().or_else(|| examine(*it))?));
            let threads = HashMap::from_iter(addresses.iter().filter_map(known));
            let has_root = |it: &u64| threads.get(it).is_some_and(|it| it.has_root);
            let roots = self.distinct_roots(&heap, addresses.iter().copied().filter(has_root));
            (threads, roots)
        };
        let Some((threads, roots)) = Objects::between_collections(jvm, examine_all) else {
            return false;
        };
        self.by_id = threads.iter().map(|(address, it)| (it.id, *address)).collect();
        self.roots = roots;
        // A thread that has no object yet is looked at again.
        self.addresses = if threads.len() == addresses.len() { addresses } else { Vec::new() };
        self.threads = threads;
        true
    }

    /// Chooses one of `threads` for each root of each server, since all threads of a pool can lead
    /// to the same root.
    fn distinct_roots(
        &self,
        heap: &Heap<'_>,
        threads: impl Iterator<Item = u64>,
    ) -> Vec<(u64, usize)> {
        let mut chosen = HashMap::default();
        for (address, thread) in threads.filter_map(|it| Some((it, heap.thread(it)?))) {
            for (index, LoadedServer { server, .. }) in self.loaded.iter().enumerate() {
                if let Some(root) = server.root(heap, heap.task_of(thread)) {
                    chosen.insert((root, index), (address, index));
                }
            }
        }
        chosen.into_values().collect()
    }

    /// Reads the old requests that one of a server's threads leads to.
    fn read(
        &self,
        objects: &Objects<'_>,
        server: &dyn Server,
        thread: u64,
        is_old: &dyn Fn(Start) -> bool,
        wanted: &dyn Fn(&RequestKey) -> Reads,
    ) -> (Readiness, Vec<Sighting>) {
        let heap = Heap::new(objects, &self.names);
        let task = heap.thread(thread).map(|it| heap.task_of(it));
        let Some(root) = task.and_then(|it| server.root(&heap, it)) else {
            return (Readiness::NotStarted, Vec::new());
        };
        let Some(requests) = server.list(&heap, root) else {
            return (Readiness::Unknown, Vec::new());
        };
        let (mut descriptions, mut searches) = (0, 0);
        let sight = |request| {
            let start = server.start(&heap, request).filter(|it| is_old(*it))?;
            let key = RequestKey { ports: server.ports(&heap, request)?, start };
            let id = server.thread(&heap, request);
            let worker = id.map(|id| Worker { id, address: self.by_id.get(&id).copied() });
            let reads = wanted(&key);
            let describes = descriptions < MAX_DESCRIPTIONS && reads.description;
            descriptions += usize::from(describes);
            let description = describes.then(|| server.describe(&heap, request));
            let is_searched = reads.call && worker.is_none() && searches < MAX_SEARCHES;
            searches += usize::from(is_searched);
            let is_calling = is_searched.then(|| server.is_calling(&heap, request));
            Some((request, Sighting { key, worker, description, is_calling }))
        };
        let mut sighted = Vec::from_iter(requests.into_iter().filter_map(sight));
        // A request's objects can have gone on to another request while they were read. Its start
        // then differs in a view that has cached nothing. What was not described has no text that
        // could be wrong, and its key is checked against those that were.
        let afresh = Objects::new(objects.jvm);
        let afresh = Heap::new(&afresh, &self.names);
        sighted.retain(|(request, Sighting { key, worker, description, .. })| {
            (description.is_none() && worker.is_none())
                || server.start(&afresh, *request) == Some(key.start)
        });
        (Readiness::Readable, sighted.into_iter().map(|(_, sighting)| sighting).collect())
    }
}
