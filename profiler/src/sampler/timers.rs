//! One timer for each CPU. That sees every thread, however short its life.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, time::Duration};

use aya::{
    programs::{
        PerfEvent,
        perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::online_cpus,
};

use super::SamplerError;

#[derive(Default)]
pub struct Timers {
    /// By the CPU and its [`incarnation`].
    running: HashMap<(u32, u64), PerfEventLink>,
}

impl Timers {
    /// Starts one on each CPU that has none, and returns whether there was such a CPU.
    pub fn cover(
        &mut self,
        program: &mut PerfEvent,
        period: Duration,
    ) -> Result<bool, SamplerError> {
        let online = online_cpus().map_err(|(_, error)| SamplerError::from_aya(error))?;
        let mut earlier = std::mem::take(&mut self.running);
        let (mut has_started, mut failure) = (false, None);
        for key @ (cpu, _) in online.into_iter().map(|cpu| (cpu, incarnation(cpu))) {
            let start = || {
                has_started = true;
                let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
                let period = SamplePolicy::Period(period.as_nanos() as u64);
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                program.attach(clock, scope, period, false).and_then(|link| program.take_link(link))
            };
            match earlier.remove(&key).map_or_else(start, Ok) {
                Ok(link) => drop(self.running.insert(key, link)),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(has_started), |error| Err(SamplerError::from_aya(error)))
    }
}

/// A timer ends for good when its CPU goes offline, however briefly. This folder is then made anew.
fn incarnation(cpu: u32) -> u64 {
    fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology")).map_or(0, |it| it.ino())
}
