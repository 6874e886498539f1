//! Another server's reply to a call of the JVM, as the connection's socket shows it.

use std::net::SocketAddr;

/// A reply names the peer of a wait whose thread was in no system call on the socket, as when a
/// selector does the I/O or the thread is virtual. A connection that the JVM closes while it still
/// waits has a reply too, which arrives at that moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The thread that read it, as an index into the threads of the batch's table.
    pub thread: u32,
    /// That thread's request, as an index into the requests of the batch's table.
    pub request: Option<u32>,
    pub peer: SocketAddr,
    /// The port of the JVM's end, by which the peer knows the connection.
    pub local_port: u16,
    /// When the JVM last sent data, and when the reply arrived, in nanoseconds since 1970. The kernel
    /// knows these only to one of its own ticks.
    pub sent: u64,
    pub arrived: u64,
    pub read: u64,
    /// The number of round trips that it stands for. That is one for a slow reply, zero for a later
    /// part of one, and more for a random sample of a virtual thread's quick ones.
    pub count: u32,
}
