//! Loads the BPF programs, attaches them, and hands over what they record.

mod btf;
mod error;
mod host;
mod perf;
mod programs;
mod records;
mod sizes;
mod switches;
mod tables;
mod thread_scan;
mod timers;
mod watchpoints;

use std::{
    fs::File,
    num::NonZeroU32,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    time::Instant,
};

use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel, include_bytes_aligned,
    maps::{Map, MapData, PerCpuArray, RingBuf},
    programs::{
        PerfEvent, ProgramError, TracePoint, UProbe,
        perf_event::{PerfEventConfig, SamplePolicy, SoftwareEvent},
        trace_point::TracePointLink,
        uprobe::{UProbeLink, UProbeScope},
    },
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use jprof_common::{
    arch::{NATIVE, Processor},
    context::MAX_RECIPES,
    kernel::{LOST_SAMPLES, NATIVE_CALLS_SEEN, Settings},
    probe::MAX_BLOCKS,
    survivor::MAX_TABLES,
    switch::{MAX_THREADS, Sighting, THREAD_SLOTS},
};
use jprof_model::Pid;
use rustix::io::Errno;

pub use self::{
    error::SamplerError,
    host::{BTF_PATH, LIFTED_LIMITS, check_privileges, highest_frequency, lockdown_mode},
    programs::{Handler, Trigger},
    records::Record,
    switches::Interest,
    tables::Tables,
};
use self::{
    host::Driver,
    perf::{COUNTER_FAMILY, PerfSource},
    programs::{load_family, program},
    records::Assembler,
    sizes::Sizes,
    switches::{ReturnHook, Switches},
    thread_scan::{Sightings, ThreadScanner},
    timers::Timers,
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/aarch64.o");
/// The long-run limit on walks of short waits, over all CPUs. One thread in userspace must keep up
/// with their records.
const SWITCH_WALKS_A_SECOND: u32 = 4000;
/// The usual number of bytes for each sample of the Java heap, and of native memory. The second is
/// smaller, since native leaks grow far more slowly than the heap churns.
const HEAP_INTERVAL: u32 = 512 << 10;
const NATIVE_INTERVAL: u32 = 64 << 10;
/// How many threads can be known at once to be taking a lock back after a notification. One
/// `notifyAll` can wake many.
const MAX_REENTRIES: u32 = 4096;

/// On aarch64 a watchpoint fires before its instruction, and the kernel does not step over that
/// for a BPF program.
const HAS_WATCHPOINTS: bool = matches!(NATIVE.processor, Processor::X86_64);

/// What the kernel should sample, and how often.
pub struct SamplerOptions {
    pub triggers: Vec<Trigger>,
    pub interest: Interest,
    pub frequency: u32,
    /// The number of bytes for each sample of memory, in place of the defaults.
    pub interval: Option<u32>,
    /// How many JVMs will be profiled, if that is known. The maps are sized by it.
    pub jvms: Option<u32>,
}

impl SamplerOptions {
    pub fn only(triggers: &[Trigger], frequency: u32) -> Self {
        let (triggers, interest) = (triggers.into(), Interest::All);
        Self { triggers, interest, frequency, interval: None, jvms: Some(1) }
    }
}

/// The loaded BPF programs, and their attachments. Nothing is pinned, so the kernel drops them all
/// when jprof ends, however it ends.
pub struct Sampler {
    object: Ebpf,
    driver: Driver,
    triggers: Vec<Trigger>,
    frequency: u32,
    perf: Option<PerfSource>,
    /// Whether the programs for perf counters are loaded. Watchpoints use the same programs.
    has_counter_programs: bool,
    timers: Option<Timers>,
    perf_counters: Option<Timers>,
    tracepoint: Option<TracePointLink>,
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
        SamplerOptions { mut triggers, interest, frequency, interval, jvms }: SamplerOptions,
    ) -> Result<(Self, Tables), SamplerError> {
        check_privileges()?;
        host::lift_limits();
        triggers.sort_unstable();
        triggers.dedup();
        let perf = match Vec::from_iter(triggers.iter().filter_map(|it| it.perf_name()))[..] {
            [] => None,
            [name] => Some(PerfSource::named(name)?),
            _ => return Err(SamplerError::SeveralPerfEvents),
        };
        if triggers.contains(&Trigger::Timer) || matches!(perf, Some(PerfSource::Counter(_))) {
            host::check_frequency(frequency)?;
        }
        triggers.iter().try_for_each(|trigger| trigger.check())?;
        let room = |trigger, entries| if triggers.contains(&trigger) { entries } else { 1 };
        let has_switches = triggers.contains(&Trigger::Switch);
        let cpus = nr_cpus().map_err(|(_, error)| SamplerError::from_aya(error))? as u32;
        // A virtual machine can have far more possible CPUs than online ones, so the maps are sized
        // by the online ones.
        let online =
            online_cpus().map_err(|(_, error)| SamplerError::from_aya(error))?.len() as u32;
        let mut walking =
            Vec::from_iter(triggers.iter().copied().filter(|it| it.family().is_some()));
        // A watchpoint's walk uses the scratch entries of perf events, so those must exist.
        let may_watch = HAS_WATCHPOINTS && triggers.contains(&Trigger::Allocation);
        walking.extend((may_watch && perf.is_none()).then_some(Trigger::Perf("")));
        let first_scratch = |trigger| cpus * walking.partition_point(|it| *it < trigger) as u32;
        let driver = host::driver()?;
        host::check_lockdown()?;
        let (kernel_settings, hook) = host::settings(&triggers)?;
        let sizes = Sizes::new(online, frequency, jvms, triggers == [Trigger::Timer]);
        let settings = Settings {
            ring_size: sizes.ring_bytes,
            first_switch_scratch: first_scratch(Trigger::Switch),
            first_release_scratch: first_scratch(Trigger::Release),
            first_allocation_scratch: first_scratch(Trigger::Allocation),
            first_perf_scratch: first_scratch(Trigger::Perf("")),
            heap_interval: interval.unwrap_or(HEAP_INTERVAL),
            native_interval: if triggers.contains(&Trigger::Native) {
                interval.unwrap_or(NATIVE_INTERVAL)
            } else {
                0
            },
            follows_blocks: triggers.contains(&Trigger::Free).into(),
            times_preemption: (interest == Interest::All).into(),
            walks_only_locks: (interest == Interest::Locks).into(),
            switch_walk_nanos: (1_000_000_000 / SWITCH_WALKS_A_SECOND * online).max(1_000_000),
            ..kernel_settings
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
            .map_max_entries("SCRATCH", cpus * walking.len() as u32)
            .map_max_entries("JVMS", sizes.jvms)
            .map_max_entries("RECIPES", sizes.jvms.min(MAX_RECIPES))
            .map_max_entries("CHUNKS", sizes.chunks)
            .map_max_entries("THREAD_SLOTS", room(Trigger::Switch, THREAD_SLOTS as u32))
            .map_max_entries("THREADS", room(Trigger::Switch, MAX_THREADS))
            .map_max_entries("REENTRIES", room(Trigger::Switch, MAX_REENTRIES))
            .map_max_entries("TLABS", room(Trigger::Allocation, MAX_THREADS))
            .map_max_entries("NATIVE_CALLS", room(Trigger::Native, MAX_THREADS))
            .map_max_entries("BLOCKS", room(Trigger::Free, MAX_BLOCKS))
            .map_max_entries("FOLLOWED", room(Trigger::Collection, MAX_TABLES))
            .map_max_entries("RECORDS", settings.ring_size)
            .load(OBJECT)
            .map_err(SamplerError::from_aya)?;

        for trigger in &triggers {
            let family = match trigger {
                Trigger::Switch => hook.as_ref().map(ReturnHook::family),
                Trigger::Perf(_) => perf.as_ref().map(PerfSource::family),
                _ => trigger.family(),
            };
            match family {
                Some(family) => load_family(&mut object, family, driver)?,
                None => programs::load_helper(&mut object, *trigger)?,
            }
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
            frequency,
            has_counter_programs: perf.as_ref().is_some_and(|it| it.family() == COUNTER_FAMILY),
            perf,
            timers: None,
            perf_counters: None,
            tracepoint: None,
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

    /// Describes how this kernel repeats the step of a walk, and the depth that this allows.
    pub fn driver_name(&self) -> &'static str {
        match self.driver {
            Driver::Loop => "bpf_loop, to a depth of 16,384 frames",
            Driver::TailCalls => {
                "tail calls, to a depth of about 2,200 frames, or about 700 in code that it has not seen"
            }
        }
    }

    /// Says what this kernel cannot show of waits, and how to change that.
    pub fn lack(&self) -> Option<&'static str> {
        self.hook.as_ref()?.lack()
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        if let Some(hook) = &self.hook {
            let has_releases = self.has(Trigger::Release);
            self.switches =
                Some(Switches::attach(&mut self.object, self.driver, hook, has_releases)?);
        }
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let period = SamplePolicy::Period(1_000_000_000 / u64::from(self.frequency));
        self.timers = self
            .has(Trigger::Timer)
            .then(|| Timers::new(self.driver.entry("timer"), clock, period));
        self.start_perf()?;
        self.cover_new_cpus().map(drop)
    }

    fn start_perf(&mut self) -> Result<(), SamplerError> {
        let Some(source) = &self.perf else { return Ok(()) };
        let entry = self.driver.entry(source.family());
        let (config, policy) = match source {
            PerfSource::Software(config) => (config, SamplePolicy::Period(1)),
            PerfSource::Counter(config) => (config, SamplePolicy::Frequency(self.frequency.into())),
            PerfSource::Tracepoint { category, name } => {
                let program: &mut TracePoint = program(&mut self.object, &entry)?;
                let link = program.attach(category, name).and_then(|link| program.take_link(link));
                self.tracepoint = Some(link.map_err(SamplerError::from_aya)?);
                return Ok(());
            }
        };
        let mut counters = Timers::new(entry.clone(), *config, policy);
        counters.cover(program(&mut self.object, &entry)?).map_err(|error| match &error {
            ProgramError::SyscallError(it)
                if matches!(
                    Errno::from_io_error(&it.io_error),
                    Some(Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV)
                ) =>
            {
                SamplerError::NoCounter
            }
            _ => SamplerError::from_aya(error),
        })?;
        self.perf_counters = Some(counters);
        Ok(())
    }

    /// Starts the timers and counters on each online CPU that lacks them. Returns whether there was
    /// such a CPU.
    pub fn cover_new_cpus(&mut self) -> Result<bool, SamplerError> {
        let mut has_started = false;
        for timers in self.timers.iter_mut().chain(&mut self.perf_counters) {
            let program = program(&mut self.object, &timers.program)?;
            has_started |= timers.cover(program).map_err(SamplerError::from_aya)?;
        }
        Ok(has_started)
    }

    /// Sets a uprobe at an offset in a library, in one process, until the result is dropped.
    pub fn probe(
        &mut self,
        handler: Handler,
        pid: Pid,
        library: &File,
        offset: u64,
    ) -> Result<Probe, SamplerError> {
        let program: &mut UProbe = program(&mut self.object, &handler.program(self.driver))?;
        // No other path is sure to name the very file that the process has mapped.
        let path = format!("/proc/self/fd/{}", library.as_raw_fd());
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid.0).unwrap_or(NonZeroU32::MAX));
        let link = program.attach(offset, path, scope).and_then(|link| program.take_link(link));
        let link = link.map_err(|error| match SamplerError::from_aya(error) {
            SamplerError::Privileges | SamplerError::Seccomp => SamplerError::ProbePrivileges,
            other => other,
        })?;
        Ok(Probe { _uprobe: Some(link), _watchpoints: Vec::new() })
    }

    /// Samples the writes of one process to the top of its eden, until the result is dropped.
    /// Returns `None` on a processor whose watchpoints jprof cannot use.
    pub fn watch_eden(&mut self, pid: Pid, address: u64) -> Result<Option<Probe>, SamplerError> {
        if !HAS_WATCHPOINTS {
            return Ok(None);
        }
        if !self.has_counter_programs {
            load_family(&mut self.object, COUNTER_FAMILY, self.driver)?;
            self.has_counter_programs = true;
        }
        let program: &mut PerfEvent =
            program(&mut self.object, &self.driver.entry(COUNTER_FAMILY))?;
        let program = program.fd().map_err(SamplerError::from_aya)?.as_fd();
        let watchpoints =
            watchpoints::watch(program, pid, address).map_err(SamplerError::Watchpoint)?;
        Ok(Some(Probe { _uprobe: None, _watchpoints: watchpoints }))
    }

    pub fn stop(&mut self) {
        self.timers = None;
        self.perf_counters = None;
        self.tracepoint = None;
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

    /// Looks at every thread for waits that began before `cutoff` and still go on. Returns `None`
    /// if the scheduler's hooks are not attached, or the scan fails.
    pub fn scan_threads(&mut self, cutoff: u64) -> Option<Sightings> {
        let scanned =
            self.switches.as_ref().and(self.scanner.as_mut())?.scan(&mut self.object, cutoff);
        scanned.inspect_err(|error| log::warn!("cannot look for blocked threads: {error}")).ok()
    }

    pub fn is_still_away(&self, sighting: &Sighting) -> bool {
        self.scanner.as_ref().is_some_and(|scanner| scanner.is_still_away(sighting))
    }

    /// Returns how many records have found the ring buffer full since the programs were loaded.
    pub fn lost(&self) -> u64 {
        self.count(LOST_SAMPLES)
    }

    /// Returns how many probed calls have allocated or freed native memory since the programs were
    /// loaded.
    pub fn native_calls(&self) -> u64 {
        self.count(NATIVE_CALLS_SEEN)
    }

    fn count(&self, counter: u32) -> u64 {
        self.counters.get(&counter, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}

/// A uprobe or a set of watchpoints in one process. Dropping this removes them.
pub struct Probe {
    _uprobe: Option<UProbeLink>,
    _watchpoints: Vec<OwnedFd>,
}

/// The descriptor is readable while records are in the ring buffer. The BPF program wakes a reader
/// only for urgent ones.
impl AsFd for Sampler {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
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
