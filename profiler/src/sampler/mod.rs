//! Loads the BPF programs, attaches them, and hands over what they record.

mod btf;
mod host;
mod programs;
mod records;
mod switches;
mod tables;
mod thread_scan;
mod timers;

use std::{
    fs::File,
    io,
    num::NonZeroU32,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel, include_bytes_aligned,
    maps::{Map, MapData, PerCpuArray, RingBuf},
    programs::{
        ProgramError, UProbe,
        uprobe::{UProbeLink, UProbeScope},
    },
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use jprof_common::{
    kernel::{LOST_SAMPLES, Settings},
    switch::{MAX_THREADS, Sighting, THREAD_SLOTS},
};

use self::{
    host::Driver,
    programs::{load_family, program},
    records::Assembler,
    switches::{ReturnHook, Switches},
    thread_scan::{Sightings, ThreadScanner},
    timers::Timers,
};
pub use self::{
    host::{BTF_PATH, LIFTED_LIMITS, check_privileges, highest_frequency, lockdown_mode},
    programs::Trigger,
    records::{RawSample, Record, Snapshot},
    switches::Interest,
    tables::Tables,
};
use crate::{privileges::how_to_gain, process::Pid};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/aarch64.o");
/// Of short waits, on all CPUs together, in the long run. One thread must take them in.
const SWITCH_WALKS_A_SECOND: u32 = 4000;
/// More CPUs run more JVMs, and so more code that needs rules.
const CHUNKS_A_CPU: u32 = 512;

#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    #[error(
        "not allowed to load BPF programs or sample CPUs; {}",
        how_to_gain(
            "CAP_BPF and CAP_PERFMON (CAP_SYS_ADMIN where kernel.perf_event_paranoid is above 2)"
        )
    )]
    Privileges,
    #[error(
        "not allowed to load BPF programs or sample CPUs, although jprof has the capabilities; let its seccomp filter pass bpf and perf_event_open, in the chart with seccompProfile.type=Unconfined"
    )]
    Seccomp,
    #[error(
        "the kernel is locked down for confidentiality, which keeps BPF from reading it; boot with lockdown=integrity"
    )]
    Lockdown,
    #[error(
        "this kernel lacks {0}; jprof needs Linux 5.10 or later, built with CONFIG_BPF_SYSCALL, CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF"
    )]
    KernelLacks(String),
    #[error(
        "this kernel allows at most {0} samples a second; lower --frequency, or raise kernel.perf_event_max_sample_rate"
    )]
    Frequency(u32),
    #[error(
        "not allowed to set the uprobes that --event alloc needs; {}",
        how_to_gain("CAP_SYS_ADMIN")
    )]
    ProbePrivileges,
    #[error(
        "this kernel offers no uprobes, which --event alloc needs; use one that is built with CONFIG_UPROBE_EVENTS, and mount /sys"
    )]
    NoProbes,
    #[error("jprof follows at most 1,024 JVMs; narrow it with --pid or --cgroup")]
    TooManyJvms,
    #[error(
        "the kernel refused jprof's BPF program: {0}; report this with the output of `JPROF_LOG=debug jprof doctor`"
    )]
    Refused(String),
}

impl SamplerError {
    fn from_aya(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        const STATISTICS: [&str; 4] =
            ["processed ", "verification time", "stack depth", "subprog "];
        let error = anyhow::Error::new(error);
        log::debug!("{error:#}");
        let os_error =
            error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        let verdict = match error.downcast_ref() {
            Some(ProgramError::LoadError { verifier_log, .. }) => verifier_log.to_string(),
            _ => String::new(),
        };
        // The verifier, too, says "permission denied", but it gives a reason.
        let is_statistic = |line: &str| STATISTICS.iter().any(|start| line.starts_with(start));
        let mut reasons =
            verdict.lines().rev().filter(|line| !line.is_empty() && !is_statistic(line));
        match (reasons.next(), os_error.map(rustix::io::Errno::from_raw_os_error)) {
            (Some(reason), _) => Self::Refused(reason.to_owned()),
            (None, Some(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS)) => {
                host::cause_of_refusal()
            }
            // Some filters answer as a kernel without the call would.
            (None, Some(rustix::io::Errno::NOSYS)) if crate::privileges::has_seccomp_filter() => {
                host::cause_of_refusal()
            }
            (None, Some(rustix::io::Errno::NOSYS)) => {
                Self::KernelLacks("BPF or perf events".into())
            }
            _ => Self::Refused(format!("{error:#}").replace('\n', " ")),
        }
    }
}

/// Nothing is pinned, so the kernel drops all of this when the process ends, however it ends.
pub struct Sampler {
    object: Ebpf,
    driver: Driver,
    triggers: Vec<Trigger>,
    period: Duration,
    timers: Option<Timers>,
    hook: Option<ReturnHook>,
    switches: Option<Switches>,
    scanner: Option<ThreadScanner>,
    ring: RingBuf<MapData>,
    assembler: Assembler,
    counters: PerCpuArray<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Sampler {
    pub fn load(
        wanted: &[Trigger],
        interest: Interest,
        frequency: u32,
    ) -> Result<(Self, Tables), SamplerError> {
        check_privileges()?;
        host::lift_limits();
        let mut triggers = Trigger::ALL.to_vec();
        triggers.retain(|trigger| wanted.contains(trigger));
        if triggers.contains(&Trigger::Timer) {
            host::check_frequency(frequency)?;
        }
        triggers.iter().try_for_each(|trigger| trigger.check())?;
        let has_allocations = triggers.contains(&Trigger::Allocation);
        let has_switches = triggers.contains(&Trigger::Switch);
        let cpus = nr_cpus().map_err(|(_, error)| SamplerError::from_aya(error))? as u32;
        // A virtual machine can have room for far more than it has.
        let online =
            online_cpus().map_err(|(_, error)| SamplerError::from_aya(error))?.len() as u32;
        let first_scratch =
            |trigger| cpus * triggers.iter().take_while(|it| **it != trigger).count() as u32;
        let driver = host::driver()?;
        host::check_lockdown()?;
        let (of_kernel, hook) = host::settings(has_switches)?;
        let settings = Settings {
            ring_size: ring_size(online, frequency),
            first_switch_scratch: first_scratch(Trigger::Switch),
            first_release_scratch: first_scratch(Trigger::Release),
            first_allocation_scratch: first_scratch(Trigger::Allocation),
            times_preemption: (interest == Interest::All).into(),
            walks_only_locks: (interest == Interest::Locks).into(),
            switch_walk_nanos: (1_000_000_000 / SWITCH_WALKS_A_SECOND * online).max(1_000_000),
            ..of_kernel
        };
        let is_logging = log::log_enabled!(log::Level::Debug);
        let log_level = if is_logging { aya_log::Level::Debug as u8 } else { 0 };
        let mut object = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(if is_logging {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::STATS
            })
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .map_max_entries("SCRATCH", cpus * triggers.len() as u32)
            .map_max_entries("CHUNKS", (online * CHUNKS_A_CPU).clamp(16_384, 131_072))
            .map_max_entries("THREAD_SLOTS", if has_switches { THREAD_SLOTS as u32 } else { 1 })
            .map_max_entries("THREADS", if has_switches { MAX_THREADS } else { 1 })
            .map_max_entries("TLABS", if has_allocations { MAX_THREADS } else { 1 })
            .map_max_entries("RECORDS", settings.ring_size)
            .load(OBJECT)
            .map_err(SamplerError::from_aya)?;

        for trigger in &triggers {
            let hook = hook.as_ref().filter(|_| *trigger == Trigger::Switch);
            load_family(&mut object, hook.map_or(trigger.family(), ReturnHook::family), driver)?;
        }
        if has_switches {
            switches::load(&mut object, triggers.contains(&Trigger::Release))?;
        }
        let tables = Tables::new(&mut object)?;
        let sampler = Self {
            scanner: has_switches.then(|| ThreadScanner::load(&mut object)).transpose()?,
            ring: take_map(&mut object, "RECORDS")?,
            counters: take_map(&mut object, "COUNTERS")?,
            logger: is_logging.then(|| EbpfLogger::init(&mut object).ok()).flatten(),
            period: Duration::from_secs(1) / frequency,
            timers: None,
            hook,
            switches: None,
            assembler: Assembler::default(),
            object,
            driver,
            triggers,
        };
        Ok((sampler, tables))
    }

    pub fn has(&self, trigger: Trigger) -> bool {
        self.triggers.contains(&trigger)
    }

    /// With its limit.
    pub fn driver_name(&self) -> &'static str {
        match self.driver {
            Driver::Loop => "bpf_loop, for 2,048 frames",
            Driver::TailCalls => {
                "tail calls, for 2,048 frames, or about 700 in code that it has not seen"
            }
        }
    }

    /// What this kernel does not show of waits, with the fix.
    pub fn lack(&self) -> Option<&'static str> {
        self.hook.as_ref()?.lack()
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        if let Some(hook) = &self.hook {
            let has_releases = self.has(Trigger::Release);
            self.switches =
                Some(Switches::attach(&mut self.object, self.driver, hook, has_releases)?);
        }
        self.timers = self.has(Trigger::Timer).then(Timers::default);
        self.cover_new_cpus().map(drop)
    }

    /// Returns whether any had come online.
    pub fn cover_new_cpus(&mut self) -> Result<bool, SamplerError> {
        let Some(timers) = &mut self.timers else { return Ok(false) };
        timers.cover(
            program(&mut self.object, &self.driver.entry(Trigger::Timer.family()))?,
            self.period,
        )
    }

    /// Samples allocations at an offset in a library, in one process, until the result is dropped.
    pub fn probe(&mut self, pid: Pid, library: &File, offset: u64) -> Result<Probe, SamplerError> {
        let program: &mut UProbe =
            program(&mut self.object, &self.driver.entry(Trigger::Allocation.family()))?;
        // No other path is sure to name the very file that the process has mapped.
        let path = format!("/proc/self/fd/{}", library.as_raw_fd());
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid.0).unwrap_or(NonZeroU32::MAX));
        let link = program.attach(offset, path, scope).and_then(|link| program.take_link(link));
        link.map_err(|error| match SamplerError::from_aya(error) {
            SamplerError::Privileges | SamplerError::Seccomp => SamplerError::ProbePrivileges,
            other => other,
        })
    }

    pub fn stop(&mut self) {
        self.timers = None;
        self.switches = None;
    }

    /// Visits the waiting records, until there are none or `deadline` has passed.
    pub fn drain(&mut self, deadline: Instant, mut visit: impl FnMut(Record<'_>)) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        while let Some(bytes) = self.ring.next() {
            if let Some(record) = self.assembler.add(&bytes) {
                visit(record);
                if Instant::now() > deadline {
                    break;
                }
            }
        }
    }

    /// `None` unless switches are being timed.
    pub fn scan_threads(&mut self, cutoff: u64) -> Option<Sightings> {
        let scanned =
            self.switches.as_ref().and(self.scanner.as_mut())?.scan(&mut self.object, cutoff);
        scanned.inspect_err(|error| log::warn!("cannot look for blocked threads: {error}")).ok()
    }

    pub fn is_still_away(&self, sighting: &Sighting) -> bool {
        self.scanner.as_ref().is_some_and(|scanner| scanner.is_still_away(sighting))
    }

    /// How many samples have not fitted in the ring buffer since the programs were loaded.
    pub fn lost(&self) -> u64 {
        self.counters.get(&LOST_SAMPLES, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}

pub type Probe = UProbeLink;

/// Readable while samples wait. The program wakes a waiter only for those that are urgent.
impl AsFd for Sampler {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

/// Room for a quarter of a second of deep stacks from every CPU.
fn ring_size(cpus: u32, frequency: u32) -> u32 {
    const SAMPLE_BYTES: u64 = 4096;
    /// Other events than the timer, and copies of stacks, come whatever the frequency.
    const LEAST_FREQUENCY: u32 = 64;
    let bytes = u64::from(cpus) * u64::from(frequency.max(LEAST_FREQUENCY)) * SAMPLE_BYTES / 4;
    bytes.clamp(4 << 20, 128 << 20).next_power_of_two() as u32
}

fn take_map<T>(program: &mut Ebpf, name: &str) -> Result<T, SamplerError>
where
    T: TryFrom<Map, Error = aya::maps::MapError>,
{
    program.take_map(name).ok_or_else(|| missing(name))?.try_into().map_err(SamplerError::from_aya)
}

fn missing(name: &str) -> SamplerError {
    SamplerError::Refused(format!("the embedded object has no {name}"))
}
