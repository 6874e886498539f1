//! Loads the BPF program, starts its timers, and hands over what it records.

mod btf;
mod host;
mod records;
mod tables;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel, include_bytes_aligned,
    maps::{Map, MapData, PerCpuArray, ProgramArray, RingBuf},
    programs::{
        PerfEvent, ProgramError,
        perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use jprof_common::kernel::{LOST_SAMPLES, TAIL_FINISH, TAIL_WALK};

use self::{host::Driver, records::Assembler};
pub use self::{
    host::{BTF_PATH, LIFTED_LIMITS, check_privileges, held_capabilities},
    records::{RawSample, Snapshot},
    tables::Tables,
};

static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/x86_64.o");

#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    #[error(
        "not allowed to load BPF programs or sample CPUs; run jprof with sudo, or give it CAP_BPF and CAP_PERFMON (CAP_SYS_ADMIN where kernel.perf_event_paranoid is above 2)"
    )]
    Privileges,
    #[error(
        "this kernel lacks {0}; jprof needs Linux 5.10 or later, built with CONFIG_BPF_SYSCALL, CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF"
    )]
    KernelLacks(String),
    #[error(
        "this kernel allows at most {0} samples a second; lower --frequency, or raise kernel.perf_event_max_sample_rate"
    )]
    Frequency(u32),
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
            (None, Some(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS)) => Self::Privileges,
            (None, Some(rustix::io::Errno::NOSYS)) => {
                Self::KernelLacks("BPF or perf events".into())
            }
            _ => Self::Refused(format!("{error:#}").replace('\n', " ")),
        }
    }
}

/// Nothing is pinned, so the kernel drops all of this when the process ends, however it ends.
pub struct Sampler {
    program: Ebpf,
    driver: Driver,
    period: Duration,
    timers: Vec<PerfEventLink>,
    ring: RingBuf<MapData>,
    assembler: Assembler,
    counters: PerCpuArray<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Sampler {
    pub fn load(frequency: u32) -> Result<(Self, Tables), SamplerError> {
        check_privileges()?;
        host::check_frequency(frequency)?;
        host::lift_limits();
        let cpus = nr_cpus().map_err(|(_, error)| SamplerError::from_aya(error))? as u32;
        let driver = host::driver()?;
        let settings = host::settings(ring_size(cpus, frequency))?;
        let is_logging = log::log_enabled!(log::Level::Debug);
        let log_level = if is_logging { aya_log::Level::Debug as u8 } else { 0 };
        let mut program = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(if is_logging {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::STATS
            })
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .map_max_entries("SCRATCH", cpus)
            .map_max_entries("RECORDS", settings.ring_size)
            .load(OBJECT)
            .map_err(SamplerError::from_aya)?;

        perf_program(&mut program, driver.entry())?.load().map_err(SamplerError::from_aya)?;
        if driver == Driver::TailCalls {
            link_tail_calls(&mut program)?;
        }
        let tables = Tables::new(&mut program)?;
        let sampler = Self {
            ring: take_map(&mut program, "RECORDS")?,
            counters: take_map(&mut program, "COUNTERS")?,
            logger: is_logging.then(|| EbpfLogger::init(&mut program).ok()).flatten(),
            period: Duration::from_secs(1) / frequency,
            timers: Vec::new(),
            assembler: Assembler::default(),
            program,
            driver,
        };
        Ok((sampler, tables))
    }

    pub fn driver_name(&self) -> &'static str {
        match self.driver {
            Driver::Loop => "bpf_loop",
            Driver::TailCalls => "tail calls",
        }
    }

    pub fn period(&self) -> Duration {
        self.period
    }

    /// One timer for each CPU sees every thread, however short its life.
    pub fn start(&mut self) -> Result<(), SamplerError> {
        let program = perf_program(&mut self.program, self.driver.entry())?;
        for cpu in online_cpus().map_err(|(_, error)| SamplerError::from_aya(error))? {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let period = SamplePolicy::Period(self.period.as_nanos() as u64);
            let link =
                program.attach(clock, PerfEventScope::AllProcessesOneCpu { cpu }, period, false);
            let link = link.and_then(|link| program.take_link(link));
            self.timers.push(link.map_err(SamplerError::from_aya)?);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.timers.clear();
    }

    /// Visits the waiting samples, until there are none or `deadline` has passed.
    pub fn drain(&mut self, deadline: Instant, mut visit: impl FnMut(RawSample<'_>)) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        while let Some(record) = self.ring.next() {
            if let Some(sample) = self.assembler.add(&record) {
                visit(sample);
                if Instant::now() > deadline {
                    break;
                }
            }
        }
    }

    /// How many samples have not fitted in the ring buffer since the program was loaded.
    pub fn lost(&self) -> u64 {
        self.counters.get(&LOST_SAMPLES, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}

/// Readable while samples wait. The program wakes a waiter only for those that are urgent.
impl AsFd for Sampler {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

/// Room for a quarter of a second of deep stacks from every CPU.
fn ring_size(cpus: u32, frequency: u32) -> u32 {
    const SAMPLE_BYTES: u64 = 4096;
    let bytes = u64::from(cpus) * u64::from(frequency) * SAMPLE_BYTES / 4;
    bytes.clamp(4 << 20, 128 << 20).next_power_of_two() as u32
}

fn link_tail_calls(program: &mut Ebpf) -> Result<(), SamplerError> {
    for (index, name) in [(TAIL_WALK, "tail_walk"), (TAIL_FINISH, "tail_finish")] {
        let part = perf_program(program, name)?;
        part.load().map_err(SamplerError::from_aya)?;
        let fd = part
            .fd()
            .map_err(SamplerError::from_aya)?
            .try_clone()
            .map_err(SamplerError::from_aya)?;
        // The kernel empties the array when its last descriptor closes, so it stays in `program`.
        let map = program.map_mut("PROGRAMS").ok_or_else(|| missing("PROGRAMS"))?;
        let set = ProgramArray::try_from(map).and_then(|mut array| array.set(index, &fd, 0));
        set.map_err(SamplerError::from_aya)?;
    }
    Ok(())
}

fn perf_program<'a>(program: &'a mut Ebpf, name: &str) -> Result<&'a mut PerfEvent, SamplerError> {
    program
        .program_mut(name)
        .ok_or_else(|| missing(name))?
        .try_into()
        .map_err(SamplerError::from_aya)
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

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, ObjectSymbol};

    /// Before Linux 6.0, aarch64 refuses a program with both tail calls and function calls.
    #[test]
    fn the_tail_call_programs_call_no_functions() {
        let file =
            object::read::elf::ElfFile64::<object::Endianness>::parse(super::OBJECT).unwrap();
        let calls_in = |name, source: u8| {
            let symbol = file.symbol_by_name(name).unwrap();
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            let code = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
            code.chunks(8).filter(|instruction| instruction[..2] == [0x85, source << 4]).count()
        };
        let (helper, function) = (0, 1);
        for program in ["cpu_tail", "tail_walk", "tail_finish"] {
            assert_ne!(calls_in(program, helper), 0);
            assert_eq!(calls_in(program, function), 0, "{program}");
        }
    }
}
