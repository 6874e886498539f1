//! Hand-made batches and helpers for the agent's unit tests.

use std::sync::Arc;

use jprof_model::{
    events::Event,
    examples::{self, SECOND, START},
    samples::Batch,
};
use jprof_report::formats::Format;

use super::{Labels, SERVICE_NAME, metrics::Metrics};

pub fn labels(service: &str) -> Arc<Labels> {
    Arc::new([(SERVICE_NAME.into(), service.into())].into())
}

/// Returns a batch of `cpu` that covers one second, which is `second` seconds after
/// 2026-02-25T06:13:20Z. Its samples are in the middle of that second.
pub fn batch(service: &str, second: u64, samples: usize) -> (Arc<Labels>, Batch) {
    let mut batch = examples::empty(&[Event::CPU]);
    batch.range = START + second * SECOND..START + (second + 1) * SECOND;
    for _ in 0..samples {
        examples::add(&mut batch, Event::CPU, "main", "a.B.run", SECOND / 2);
    }
    (labels(service), batch)
}

pub fn format_named(name: &str) -> &'static Format {
    Format::FOR_AGENT.into_iter().find(|format| format.name == name).unwrap()
}

/// Returns the value of one series, as `/metrics` would give it.
pub fn metric(metrics: &Metrics, series: &str) -> u64 {
    let text = metrics.text();
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}
