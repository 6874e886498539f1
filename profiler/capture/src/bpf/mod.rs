//! Loads the BPF programs, attaches them, and hands over what they record.

mod btf;
mod cpus;
mod descriptors;
mod effort;
mod error;
mod host;
mod interrupts;
mod lookout;
mod object;
mod perf;
mod programs;
mod records;
mod settings;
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
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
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
    cpus::OnlineCpu,
    descriptors::{DescriptorLookup, UNKNOWN_DESCRIPTORS},
    host::Hooks,
    interrupts::Interrupts,
    lookout::{DetailHooks, DetailLinks, Lookout},
    perf::PerfSource,
    programs::{SAMPLE_COUNTER, SAMPLE_TIMER, program},
    records::Assembler,
    sockets::{NO_SOCKET_HOOKS, SocketHooks},
    switches::{ReturnHook, Switches, waking_program},
    thread_scan::{ScanEntries, ThreadScanner},
    timers::Timers,
};
pub use self::{
    effort::Effort,
    error::SamplerError,
    host::{BTF_PATH, LIFTED_LIMITS, check_privileges, highest_frequency, lockdown_mode},
    lookout::DETACHED_HOOKS,
    object::OpenObject,
    programs::{Handler, Trigger},
    records::Record,
    switches::Interest,
    tables::Tables,
};

/// On aarch64 a watchpoint fires before its instruction, and the kernel does not step over that
/// for a BPF program.
const HAS_WATCHPOINTS: bool = matches!(NATIVE.processor, Processor::X86_64);

/// What the kernel should sample, and how often.
#[derive(Clone)]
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
            effort: Effort::DETAILED,
            frequency,
            interval: None,
            jvms: Some(1),
        }
    }
}

/// The loaded object, which the sampler shares with the lookout's thread.
#[derive(Clone)]
struct SharedObject(Arc<Mutex<Ebpf>>);

impl SharedObject {
    fn lock(&self) -> MutexGuard<'_, Ebpf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The loaded BPF programs, and their attachments. Nothing is pinned, so the kernel drops them all
/// when jprof ends, however it ends.
pub struct Sampler {
    object: SharedObject,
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
    /// The hooks that only slow work needs are here, unless the lookout has them.
    details: Option<DetailLinks>,
    lookout: Option<Lookout>,
    interrupts: Option<Interrupts>,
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
        let mut opened = OpenObject::new(options.clone())?;
        let has_interrupts = opened.hooks.returning == Some(ReturnHook::Interrupt);
        let interrupts = has_interrupts.then(|| Interrupts::new(&mut opened.object));
        // The buffers are locked memory, of which other programs can have used up the allowance.
        if let Some(Err(error)) = &interrupts {
            log::info!(
                "waits are seen by a dearer hook, since perf buffers cannot be had: {error}"
            );
            opened = OpenObject::with_hook(options, false)?;
        }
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
            interrupts: interrupts.and_then(Result::ok),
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
            details: None,
            lookout: None,
            assembler: Assembler::default(),
            object: SharedObject(Arc::new(Mutex::new(object))),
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

    /// Says all that cannot be seen of waits and responses, and how to change that.
    pub fn limitations(&self) -> Vec<&'static str> {
        let all = [
            self.wait_limitation(),
            self.response_limitation(),
            (self.has(Trigger::Switch) && self.descriptors.is_none())
                .then_some(UNKNOWN_DESCRIPTORS),
            (!self.detached_time().is_zero()).then_some(DETACHED_HOOKS),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        self.start_hooks()?;
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let period = SamplePolicy::Period(1_000_000_000 / u64::from(self.frequency));
        self.timers = self.has(Trigger::Timer).then(|| Timers::new(SAMPLE_TIMER, clock, period));
        self.start_perf()?;
        self.cover_new_cpus().map(drop)
    }

    fn start_hooks(&mut self) -> Result<(), SamplerError> {
        let Some(returning) = &self.hooks.returning else { return Ok(()) };
        let object = &mut self.object.lock();
        let writing = self.hooks.writing.filter(|it| it.is_quick_to_detach());
        if let Some(hook) = self.hooks.writing.filter(|_| writing.is_none()) {
            self.sockets = Some(SocketHooks::attach(object, hook)?);
        }
        let details = DetailHooks { waking: waking_program(self.has(Trigger::Release)), writing };
        let links = details.attach(object)?;
        match self.hooks.has_lookout {
            true => self.lookout = Some(Lookout::start(self.object.clone(), details, links)?),
            false => self.details = Some(links),
        }
        self.switches = Some(Switches::attach(object, returning)?);
        Ok(())
    }

    fn start_perf(&mut self) -> Result<(), SamplerError> {
        let Some(source) = &self.perf else { return Ok(()) };
        let (entry, object) = (source.program(), &mut self.object.lock());
        let (config, policy) = match source {
            PerfSource::Software(config) => (config, SamplePolicy::Period(1)),
            PerfSource::Counter(config) => (config, SamplePolicy::Frequency(self.frequency.into())),
            PerfSource::Tracepoint { category, name } => {
                let program: &mut TracePoint = program(object, entry)?;
                let link = program.attach(category, name).and_then(|link| program.take_link(link));
                self.tracepoint = Some(link.map_err(SamplerError::from_aya)?);
                return Ok(());
            }
        };
        let mut counters = Timers::new(entry, *config, policy);
        counters.cover(program(object, entry)?, &OnlineCpu::all()?).map_err(
            |error| match &error {
                ProgramError::SyscallError(it)
                    if matches!(
                        Errno::from_io_error(&it.io_error),
                        Some(Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV)
                    ) =>
                {
                    SamplerError::NoCounter
                }
                _ => SamplerError::from_aya(error),
            },
        )?;
        self.perf_counters = Some(counters);
        Ok(())
    }

    /// Starts the timers and counters on each online CPU that lacks them. Returns whether there was
    /// such a CPU.
    pub fn cover_new_cpus(&mut self) -> Result<bool, SamplerError> {
        let online = OnlineCpu::all()?;
        let (mut has_started, object) = (false, &mut self.object.lock());
        for timers in self.timers.iter_mut().chain(&mut self.perf_counters) {
            let program = program(object, timers.program)?;
            has_started |= timers.cover(program, &online).map_err(SamplerError::from_aya)?;
        }
        self.interrupts.iter_mut().try_for_each(|it| it.cover(&online))?;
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
        let object = &mut self.object.lock();
        let program: &mut UProbe = program(object, handler.program())?;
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
        let object = &mut self.object.lock();
        if !self.has_counter_program {
            programs::load(object, SAMPLE_COUNTER)?;
            self.has_counter_program = true;
        }
        let program: &mut PerfEvent = program(object, SAMPLE_COUNTER)?;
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
        self.details = None;
        self.lookout.iter_mut().for_each(Lookout::stop);
    }

    /// Visits the waiting records, until there are none or `deadline` has passed.
    pub fn drain(&mut self, deadline: Instant, mut visit: impl FnMut(Record<'_>)) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        self.interrupts.iter_mut().for_each(Interrupts::clear);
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
        let scanner = self.switches.as_ref().and(self.scanner.as_mut())?;
        let entries = scanner
            .scan(&self.object, cutoff)
            .inspect_err(|error| log::warn!("cannot look for blocked threads: {error}"))
            .ok()?;
        self.lookout.iter().for_each(|lookout| lookout.take_scan(&entries));
        Some(entries)
    }

    pub fn take_stuck_thread(&self) -> bool {
        self.lookout.as_ref().is_some_and(Lookout::take_stuck_thread)
    }

    pub fn is_still_away(&self, entry: &ScanEntry) -> bool {
        self.scanner.as_ref().is_some_and(|scanner| scanner.is_still_away(entry))
    }

    pub fn endpoint(&self, task: u64, descriptor: u32) -> Option<Endpoint> {
        self.descriptors.as_ref()?.endpoint(&self.object.lock(), task, descriptor)
    }

    /// Returns for how long the hooks that only slow work needs have been detached in all.
    pub fn detached_time(&self) -> Duration {
        self.lookout.as_ref().map_or(Duration::ZERO, Lookout::detached_time)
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
