//! Loads the BPF programs, attaches them, and hands over what they record.

mod btf;
mod descriptors;
mod error;
mod host;
mod object;
mod perf;
mod prices;
mod programs;
mod records;
mod sizes;
mod sockets;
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
    Btf, Ebpf,
    maps::{Map, MapData, PerCpuArray, RingBuf},
    programs::{
        PerfEvent, ProgramError, TracePoint, UProbe,
        perf_event::{PerfEventConfig, SamplePolicy, SoftwareEvent},
        trace_point::TracePointLink,
        uprobe::{UProbeLink, UProbeScope},
    },
};
use aya_log::EbpfLogger;
use jprof_common::{
    arch::{NATIVE, Processor},
    details::Endpoint,
    kernel::{LOST_SAMPLES, NATIVE_CALLS_SEEN},
    switch::ScanEntry,
};
use jprof_model::Pid;
use rustix::io::Errno;

use self::{
    descriptors::{DescriptorLookup, UNKNOWN_DESCRIPTORS},
    host::Hooks,
    perf::PerfSource,
    programs::{SAMPLE_COUNTER, SAMPLE_TIMER, program},
    records::Assembler,
    sockets::{NO_SOCKET_HOOKS, SocketHooks},
    switches::{ReturnHook, Switches},
    thread_scan::{ScanEntries, ThreadScanner},
    timers::Timers,
};
pub use self::{
    error::SamplerError,
    host::{BTF_PATH, LIFTED_LIMITS, check_privileges, highest_frequency, lockdown_mode},
    object::OpenObject,
    prices::Effort,
    programs::{Handler, Trigger},
    records::Record,
    switches::Interest,
    tables::Tables,
};

/// On aarch64 a watchpoint fires before its instruction, and the kernel does not step over that
/// for a BPF program.
const HAS_WATCHPOINTS: bool = matches!(NATIVE.processor, Processor::X86_64);

/// What the kernel should sample, and how often.
pub struct SamplerOptions {
    pub triggers: Vec<Trigger>,
    pub interest: Interest,
    pub effort: Effort,
    pub frequency: u32,
    /// The number of bytes for each sample of memory, in place of the defaults.
    pub interval: Option<u32>,
    /// How many JVMs will be profiled, if that is known. The maps are sized by it.
    pub jvms: Option<u32>,
}

impl SamplerOptions {
    pub fn only(triggers: &[Trigger], frequency: u32) -> Self {
        let (triggers, interest) = (triggers.into(), Interest::All);
        Self {
            triggers,
            interest,
            effort: Effort::Detailed,
            frequency,
            interval: None,
            jvms: Some(1),
        }
    }
}

/// The loaded BPF programs, and their attachments. Nothing is pinned, so the kernel drops them all
/// when jprof ends, however it ends.
pub struct Sampler {
    object: Ebpf,
    triggers: Vec<Trigger>,
    frequency: u32,
    perf: Option<PerfSource>,
    /// Whether the program for perf counters is loaded. Watchpoints use the same program.
    has_counter_program: bool,
    timers: Option<Timers>,
    perf_counters: Option<Timers>,
    tracepoint: Option<TracePointLink>,
    hooks: Hooks,
    sockets: Option<SocketHooks>,
    switches: Option<Switches>,
    scanner: Option<ThreadScanner>,
    descriptors: Option<DescriptorLookup>,
    ring: RingBuf<MapData>,
    assembler: Assembler,
    counters: PerCpuArray<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Sampler {
    pub fn load(options: SamplerOptions) -> Result<(Self, Tables), SamplerError> {
        let frequency = options.frequency;
        let opened = OpenObject::new(options)?;
        let names = opened.programs();
        let OpenObject { mut object, triggers, perf, hooks } = opened;
        names.iter().try_for_each(|name| programs::load(&mut object, name))?;
        let types = triggers.contains(&Trigger::Switch).then(Btf::from_sys_fs);
        let types = types.transpose().map_err(SamplerError::from_aya)?;
        if let Some((hook, types)) = hooks.writing.zip(types.as_ref()) {
            hook.load(&mut object, types)?;
        }
        let is_logging = log::log_enabled!(log::Level::Debug);
        let tables = Tables::new(&mut object)?;
        let sampler = Self {
            scanner: types.map(|it| ThreadScanner::load(&mut object, &it)).transpose()?,
            descriptors: hooks
                .knows_descriptors
                .then(|| DescriptorLookup::new(&mut object))
                .transpose()?,
            ring: take_map(&mut object, "RECORDS")?,
            counters: take_map(&mut object, "COUNTERS")?,
            logger: is_logging.then(|| EbpfLogger::init(&mut object).ok()).flatten(),
            frequency,
            has_counter_program: names.contains(&SAMPLE_COUNTER),
            perf,
            timers: None,
            perf_counters: None,
            tracepoint: None,
            hooks,
            sockets: None,
            switches: None,
            assembler: Assembler::default(),
            object,
            triggers,
        };
        Ok((sampler, tables))
    }

    pub fn has(&self, trigger: Trigger) -> bool {
        self.triggers.contains(&trigger)
    }

    /// Says what this kernel cannot show of waits, and how to change that.
    pub fn wait_limitation(&self) -> Option<&'static str> {
        self.hooks.returning.as_ref()?.lack()
    }

    /// Says what this kernel cannot show of responses, and how to change that.
    pub fn response_limitation(&self) -> Option<&'static str> {
        (self.has(Trigger::Response) && self.hooks.writing.is_none()).then_some(NO_SOCKET_HOOKS)
    }

    /// Says why waits have no peers and files, if that is so.
    pub fn descriptor_limitation(&self) -> Option<&'static str> {
        (self.has(Trigger::Switch) && self.descriptors.is_none()).then_some(UNKNOWN_DESCRIPTORS)
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        if let Some(hook) = &self.hooks.returning {
            let has_releases = self.has(Trigger::Release);
            self.switches = Some(Switches::attach(&mut self.object, hook, has_releases)?);
        }
        if let Some(hook) = self.hooks.writing {
            self.sockets = Some(SocketHooks::attach(&mut self.object, hook)?);
        }
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let period = SamplePolicy::Period(1_000_000_000 / u64::from(self.frequency));
        self.timers = self.has(Trigger::Timer).then(|| Timers::new(SAMPLE_TIMER, clock, period));
        self.start_perf()?;
        self.cover_new_cpus().map(drop)
    }

    fn start_perf(&mut self) -> Result<(), SamplerError> {
        let Some(source) = &self.perf else { return Ok(()) };
        let entry = source.program();
        let (config, policy) = match source {
            PerfSource::Software(config) => (config, SamplePolicy::Period(1)),
            PerfSource::Counter(config) => (config, SamplePolicy::Frequency(self.frequency.into())),
            PerfSource::Tracepoint { category, name } => {
                let program: &mut TracePoint = program(&mut self.object, entry)?;
                let link = program.attach(category, name).and_then(|link| program.take_link(link));
                self.tracepoint = Some(link.map_err(SamplerError::from_aya)?);
                return Ok(());
            }
        };
        let mut counters = Timers::new(entry, *config, policy);
        counters.cover(program(&mut self.object, entry)?).map_err(|error| match &error {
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
            let program = program(&mut self.object, timers.program)?;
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
        let program: &mut UProbe = program(&mut self.object, handler.program())?;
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
        if !self.has_counter_program {
            programs::load(&mut self.object, SAMPLE_COUNTER)?;
            self.has_counter_program = true;
        }
        let program: &mut PerfEvent = program(&mut self.object, SAMPLE_COUNTER)?;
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
        self.sockets = None;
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
    pub fn scan_threads(&mut self, cutoff: u64) -> Option<ScanEntries> {
        let scanned =
            self.switches.as_ref().and(self.scanner.as_mut())?.scan(&mut self.object, cutoff);
        scanned.inspect_err(|error| log::warn!("cannot look for blocked threads: {error}")).ok()
    }

    pub fn is_still_away(&self, entry: &ScanEntry) -> bool {
        self.scanner.as_ref().is_some_and(|scanner| scanner.is_still_away(entry))
    }

    pub fn endpoint(&self, task: u64, descriptor: u32) -> Option<Endpoint> {
        self.descriptors.as_ref()?.endpoint(&self.object, task, descriptor)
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
