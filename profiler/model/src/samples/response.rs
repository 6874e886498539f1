//! A slow response, as the server's socket shows it.

/// A write to a client's connection that came long after the client's last data. Its times give a
/// request its true length, even if the request waited in a queue or had no thread meanwhile.
///
/// The kernel does not know the protocol. On a WebSocket or HTTP/2 connection the write need not
/// answer that data, so these times count only where they fit what else is known of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// The thread that wrote, as an index into the threads of the batch's table.
    pub thread: u32,
    /// The request that was being answered, as an index into the requests of the batch's table. It
    /// is unknown if the server writes only after it has cleared the thread's context.
    pub request: Option<u32>,
    /// When the client's last data arrived, in nanoseconds since 1970. The kernel knows this only
    /// to one of its own ticks, which last 1 to 10 ms.
    pub arrived: u64,
    /// When the server first read that data. Until then the request was in the server's queue.
    pub read: u64,
    pub written: u64,
    /// The port of the client's end of the connection, or zero if that is unknown.
    pub client_port: u16,
    /// Whether this is the first write since the data arrived. A later one continues a response.
    pub is_first: bool,
}
