//! The interface between jprof and a server that can list its requests in flight.

use super::PolledSpan;

use crate::hotspot::heap::Heap;

/// A server whose own structures lead from one of its threads to its requests in flight.
///
/// The methods are in the order of their cost, and each is called for fewer requests than the one
/// before it. A server keeps no state. All numbers that stand for objects are their addresses.
pub trait Server: Sync {
    /// The server's name, as users see it.
    fn name(&self) -> &'static str;

    /// A JVM with this server has loaded one of these classes. Each must extend `Object` directly.
    fn marker_classes(&self) -> &'static [&'static str];

    /// Returns the object from which [`Server::list`] starts, if `task` is the `Runnable` of one of
    /// the server's threads. A thread that has none is its own task. No two roots may lead to the same
    /// request.
    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64>;

    /// Returns the requests in flight, or `None` if this release has other fields.
    fn list(&self, heap: &Heap<'_>, root: u64) -> Option<Vec<Listed>>;

    /// Returns when a request began, or `None` if it has ended.
    fn start(&self, heap: &Heap<'_>, request: Listed) -> Option<Start>;

    /// Returns the connection of a request that is old.
    fn ports(&self, heap: &Heap<'_>, request: Listed) -> Option<Ports>;

    /// Returns the `Thread.tid` of the thread that serves a request, if the server gives each
    /// request to one thread from its start to its end.
    fn thread(&self, _heap: &Heap<'_>, _request: Listed) -> Option<i64> {
        None
    }

    /// Reads the rest of what is known of a request that is old. This is called only a few times for
    /// one request.
    fn describe(&self, heap: &Heap<'_>, request: Listed) -> Description;

    /// Whether a request that is old and has no thread is waiting for another server to answer.
    /// In most servers, nothing leads from a request to what it waits for.
    fn is_calling(&self, _heap: &Heap<'_>, _request: Listed) -> bool {
        false
    }
}

/// A request, as a server has listed it.
#[derive(Clone, Copy)]
pub struct Listed {
    pub request: u64,
    /// The object in which the server has found the request.
    pub holder: u64,
}

/// When a request began, by the clock that its server has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    /// A value of `System.nanoTime`.
    NanoTime(i64),
    /// Nanoseconds since 1970.
    Wall(u64),
    /// The server takes no time. The number tells the request from the others on its connection.
    Unknown(u64),
}

/// The TCP ports of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ports {
    pub peer: u16,
    pub local: u16,
}

impl Ports {
    /// Reads the ports of a channel of the JDK or of Netty.
    pub(super) fn of_channel(heap: &Heap<'_>, channel: u64) -> Option<Self> {
        let read = |object, [peer, local]: [&'static str; 2]| {
            Some(Self { peer: heap.port(object, peer)?, local: heap.port(object, local)? })
        };
        // Netty fills its first pair of fields only on demand. Each of its transports has another.
        let usual = ["remoteAddress", "localAddress"];
        read(channel, usual)
            .or_else(|| read(channel, ["remote", "local"]))
            .or_else(|| read(heap.get(channel, "ch")?, usual))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub method: Option<String>,
    /// The pattern that the request's path has matched. It must never be the path itself.
    pub pattern: Option<String>,
    /// The bytes from which the recipe makes the number of this call, if it can see the request
    /// too.
    pub identity: Option<Vec<u8>>,
    /// The ids of the server's span.
    pub span: Option<PolledSpan>,
    /// The name of the thread that serves the request.
    pub thread_name: Option<String>,
}
