//! One timer or counter on each CPU. Unlike a timer for each thread, this sees every thread,
//! however short its life.

use std::{
    collections::HashMap,
    hint::spin_loop,
    time::{Duration, Instant},
};

use aya::programs::{
    PerfEvent, ProgramError,
    perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy},
};

use super::cpus::OnlineCpu;

/// A program has recovered from the pause of one sample after this long.
const LONGEST_STAGGER: Duration = Duration::from_micros(200);

pub struct Timers {
    /// The name of the BPF program that the timers run.
    pub program: &'static str,
    source: PerfEventConfig,
    policy: SamplePolicy,
    running: HashMap<OnlineCpu, PerfEventLink>,
}

impl Timers {
    pub fn new(program: &'static str, source: PerfEventConfig, policy: SamplePolicy) -> Self {
        Self { program, source, policy, running: HashMap::new() }
    }

    /// Starts a timer on each CPU that has none, and returns whether there was such a CPU.
    pub fn cover(
        &mut self,
        program: &mut PerfEvent,
        online: &[OnlineCpu],
    ) -> Result<bool, ProgramError> {
        let mut earlier = std::mem::take(&mut self.running);
        let (mut has_started, mut failure) = (false, None);
        let stagger = stagger(self.policy, online.len() as u32);
        let mut next_start = Instant::now();
        for cpu in online {
            let start = || {
                has_started = true;
                // A sleep would be too inexact for so short a time.
                while Instant::now() < next_start {
                    spin_loop();
                }
                next_start = Instant::now() + stagger;
                let scope = PerfEventScope::AllProcessesOneCpu { cpu: cpu.number };
                let link = program.attach(self.source, scope, self.policy, false);
                link.and_then(|link| program.take_link(link))
            };
            match earlier.remove(cpu).map_or_else(start, Ok) {
                Ok(link) => drop(self.running.insert(*cpu, link)),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(has_started), Err)
    }
}

/// Returns the time to leave between the starts of two CPUs' timers, and so between their ticks.
///
/// A sample pauses its thread. If the next CPU ticked just then, it would always find that thread's
/// partners waiting for it, and would misjudge how much they run.
fn stagger(policy: SamplePolicy, cpus: u32) -> Duration {
    match policy {
        SamplePolicy::Period(nanos) => (Duration::from_nanos(nanos) / cpus).min(LONGEST_STAGGER),
        SamplePolicy::Frequency(_) => Duration::ZERO,
    }
}
