//! Runs a small Spring Boot service, and sends requests to it.

use crate::{
    Jdk, Workload,
    services::{Client, Trace},
};

pub struct Shop {
    pub workload: Workload,
    port: u16,
}

impl Shop {
    /// Starts the service under OpenTelemetry's Java agent.
    pub fn start(jdk: &Jdk, flags: &str) -> Self {
        Self::without_tracing(jdk, &format!("$AGENT {flags}"))
    }

    pub fn without_tracing(jdk: &Jdk, flags: &str) -> Self {
        let mut workload =
            Workload::spawn(jdk.with_libraries("spring", &format!("{flags} shop.Shop")));
        Self { port: workload.wait_for("port ").parse().unwrap(), workload }
    }

    pub fn client(&self) -> Client {
        Client::new(self.port)
    }

    /// Sends a request on a connection of its own, and returns the milliseconds that it took.
    pub fn get(&self, path: &str, trace: Option<Trace>) -> f64 {
        self.client().get(path, trace).millis
    }
}
