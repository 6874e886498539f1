//! One timer or counter on each CPU. Unlike a timer for each thread, this sees every thread,
//! however short its life.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt};

use aya::{
    programs::{
        PerfEvent, ProgramError,
        perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy},
    },
    util::online_cpus,
};

pub struct Timers {
    /// The name of the BPF program that the timers run.
    pub program: &'static str,
    source: PerfEventConfig,
    policy: SamplePolicy,
    /// The running timers, by their CPU and its [`incarnation`].
    running: HashMap<(u32, u64), PerfEventLink>,
}

impl Timers {
    pub fn new(program: &'static str, source: PerfEventConfig, policy: SamplePolicy) -> Self {
        Self { program, source, policy, running: HashMap::new() }
    }

    /// Starts a timer on each CPU that has none, and returns whether there was such a CPU.
    pub fn cover(&mut self, program: &mut PerfEvent) -> Result<bool, ProgramError> {
        let online = online_cpus().map_err(|(_, error)| error)?;
        let mut earlier = std::mem::take(&mut self.running);
        let (mut has_started, mut failure) = (false, None);
        for key @ (cpu, _) in online.into_iter().map(|cpu| (cpu, incarnation(cpu))) {
            let start = || {
                has_started = true;
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                let link = program.attach(self.source, scope, self.policy, false);
                link.and_then(|link| program.take_link(link))
            };
            match earlier.remove(&key).map_or_else(start, Ok) {
                Ok(link) => drop(self.running.insert(key, link)),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(has_started), Err)
    }
}

/// Returns a number that changes whenever the CPU goes offline, however briefly, which ends its
/// timers for good. The kernel then makes the CPU's `topology` folder anew, with another inode.
fn incarnation(cpu: u32) -> u64 {
    fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology")).map_or(0, |it| it.ino())
}
