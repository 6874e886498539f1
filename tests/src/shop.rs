//! Runs a Spring Boot service under OpenTelemetry's Java agent, and sends requests to it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Instant,
};

use crate::{Jdk, Workload};

pub struct Shop {
    pub workload: Workload,
    port: u16,
}

/// The trace that a caller sends with its request. A caller can ask for it not to be sampled.
#[derive(Clone, Copy)]
pub struct Trace {
    pub number: u32,
    pub is_sampled: bool,
}

impl Trace {
    pub fn sampled(number: u32) -> Self {
        Self { number, is_sampled: true }
    }

    pub fn id(self) -> String {
        format!("{:032x}", 0xabc_0000 + self.number)
    }
}

impl Shop {
    pub fn start(jdk: &Jdk, flags: &str) -> Self {
        let mut workload =
            Workload::spawn(jdk.with_libraries("spring", &format!("$AGENT {flags} shop.Shop")));
        Self { port: workload.wait_for("port ").parse().unwrap(), workload }
    }

    /// Sends a request, and returns the milliseconds that it took.
    pub fn get(&self, path: &str, trace: Option<Trace>) -> f64 {
        let parent = trace.map(|it| {
            format!("traceparent: 00-{}-00000000000000ff-0{}\r\n", it.id(), u8::from(it.is_sampled))
        });
        let (began, mut answer) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream
            .write_all(
                format!("GET {path} HTTP/1.0\r\n{}\r\n", parent.unwrap_or_default()).as_bytes(),
            )
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        began.elapsed().as_secs_f64() * 1e3
    }
}
