//! Sends requests to a service, and times them as a user would see them.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use super::http::read_message;

/// A test fails, and does not hang, if a service is silent for this long.
const TIMEOUT: Duration = Duration::from_secs(90);

/// The trace that a caller sends with its request. A caller can ask for it not to be sampled.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    pub number: u32,
    pub is_sampled: bool,
}

impl Trace {
    /// The first half of the id of every trace that a client sends. It is not zero, since some
    /// tracers keep the halves apart, and jprof must read both.
    pub const PREFIX: &str = "f00dfeed0000cafe";

    pub fn sampled(number: u32) -> Self {
        Self { number, is_sampled: true }
    }

    pub fn id(self) -> String {
        format!("{}{:016x}", Self::PREFIX, 0xabc_0000 + self.number)
    }
}

/// A request that has been answered.
#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub trace: Option<Trace>,
    /// When the request was sent, in milliseconds since 1970.
    pub start: f64,
    pub millis: f64,
}

/// A client keeps its connection for as long as the server allows.
pub struct Client {
    port: u16,
    connection: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(port: u16) -> Self {
        Self { port, connection: None }
    }

    /// Sends a request, which must succeed, and waits for the whole answer.
    pub fn get(&mut self, path: &str, trace: Option<Trace>) -> Call {
        let parent = trace.map(|it| {
            format!("traceparent: 00-{}-00000000000000ff-0{}\r\n", it.id(), u8::from(it.is_sampled))
        });
        let request =
            format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{}\r\n", parent.unwrap_or_default());
        let mut connection = self.connection.take().unwrap_or_else(|| {
            let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            BufReader::new(stream)
        });
        let (start, began) = (SystemTime::now(), Instant::now());
        connection.get_mut().write_all(request.as_bytes()).unwrap();
        let head = read_message(&mut connection).unwrap_or_else(|error| panic!("{path}: {error}"));
        let millis = began.elapsed().as_secs_f64() * 1e3;
        assert!(head.first_line().starts_with("http/1.1 200"), "{path}: {}", head.first_line());
        self.connection = (head.header("connection") != Some("close")).then_some(connection);
        let start = start.duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1e3;
        Call { path: path.into(), trace, start, millis }
    }
}
