//! Warns the user where the events of memory cost more, or show less, than one would expect.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jprof_common::record::SampleHeader;
use jprof_model::{Pid, text::number};

/// The mean cost of probing a call that allocates or frees, as `cargo xtask bench native` measures
/// it.
const PROBE_SECONDS: f64 = 2e-6;
/// The user is warned once probes take more than this much of a core.
const WARNING_CORES: f64 = 0.05;
const RATE_WINDOW: Duration = Duration::from_secs(1);

pub struct NativeCallRate {
    since: Instant,
    calls_before: u64,
    has_warned: bool,
}

impl NativeCallRate {
    pub fn new() -> Self {
        Self { since: Instant::now(), calls_before: 0, has_warned: false }
    }

    /// Returns a warning, at most once, if probing native memory is costly. `calls` gives the
    /// number of probed calls so far.
    pub fn review(&mut self, calls: impl FnOnce() -> u64) -> Option<String> {
        let elapsed =
            Some(self.since.elapsed()).filter(|it| *it >= RATE_WINDOW && !self.has_warned)?;
        let calls = calls();
        let rate = calls.saturating_sub(self.calls_before) as f64 / elapsed.as_secs_f64();
        *self = Self {
            since: Instant::now(),
            calls_before: calls,
            has_warned: rate * PROBE_SECONDS > WARNING_CORES,
        };
        self.has_warned.then(|| {
            let cores = number(rate * PROBE_SECONDS);
            format!("native memory is allocated or freed {rate:.0} times a second, and probing that takes about {cores} cores or more from the JVMs; keep the recording short")
        })
    }
}

/// Measures how many bytes each sample of one JVM's heap stands for beyond its own object, which is
/// about the size of its TLABs.
#[derive(Default)]
pub struct TlabSizes {
    samples: u64,
    bytes: u64,
}

impl TlabSizes {
    pub fn add(&mut self, header: &SampleHeader) {
        self.samples += 1;
        self.bytes =
            self.bytes.saturating_add(header.weight.saturating_sub(header.object_bytes.into()));
    }

    /// Returns a note if samples come much less often than every `interval` bytes, which the user
    /// asked for.
    pub fn note(&self, pid: Pid, interval: u32) -> Option<String> {
        (self.bytes.checked_div(self.samples)? > 2 * u64::from(interval)).then(|| {
            let kibibytes = (interval >> 10).max(2);
            let interval = ByteSize(interval.into()).display().iec();
            format!("the heap of process {pid} is sampled less often than every {interval}, since a TLAB gives one sample at most, and jprof cannot safely make those smaller; start it with -XX:TLABSize={kibibytes}k -XX:-ResizeTLAB")
        })
    }
}
