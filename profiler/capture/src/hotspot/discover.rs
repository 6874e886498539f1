//! Decides whether a process is a HotSpot JVM, and waits for one that is still starting.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use jprof_model::Pid;

use super::{Attached, Jvm, LayoutError, SYMBOLS, vm_structs::VmStructs};
use crate::target::{
    elf::{ElfFile, SymbolSource},
    privileges::how_to_gain,
    process::{
        Image, Process, ProcessError, Region, Remote, Stalled,
        listing::{all_pids, could_be_jvm, descends_from},
    },
};

/// A process this young may be a shell or launcher on its way to becoming a JVM.
const EXEC_GRACE: Duration = Duration::from_secs(1);
/// Touching a large heap at start-up can take this long.
const STARTUP_LIMIT: Duration = Duration::from_secs(60);
/// A disk that is merely slow has delivered a libjvm within this time.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error(transparent)]
    Stalled(#[from] Stalled),
    #[error(
        "process {0} ({1:?}) is not a JVM: it has no libjvm.so; find the JVM's pid with `jprof list`"
    )]
    NotJvm(Pid, String),
    #[error("process {0} ({1:?}) is not a JVM, but it started {2}; use {3}")]
    ParentOfJvms(Pid, String, &'static str, String),
    #[error(
        "process {0} is an OpenJ9 JVM, and jprof reads only HotSpot; run the program on an OpenJDK build with HotSpot"
    )]
    OpenJ9(Pid),
    #[error(
        "process {0} is a GraalVM native image, with no JVM in it; use a native profiler such as perf"
    )]
    NativeImage(Pid),
    #[error(
        "cannot read the libjvm.so of process {0}: {1}; {fix}", fix = how_to_gain("CAP_CHECKPOINT_RESTORE")
    )]
    Library(Pid, io::Error),
    #[error(
        "the libjvm.so of process {0} is not a HotSpot that jprof knows: {1}; use a 64-bit OpenJDK from 8 to 28"
    )]
    Unsupported(Pid, LayoutError),
    #[error(
        "the JVM in process {0} has not finished starting: {1}; try again once it runs Java code"
    )]
    Starting(Pid, LayoutError),
    #[error("process {0} exited before jprof could read it; profile a JVM that runs for longer")]
    Exited(Pid),
}

/// Reads the JVM in `process`, waiting for it to start while `keep_waiting` agrees.
pub fn attach(process: &Process, keep_waiting: impl Fn() -> bool) -> Result<Attached, AttachError> {
    let began = Instant::now();
    loop {
        let error = match attach_now(process) {
            Ok(attached) => return Ok(attached),
            Err(_) if process.has_exited() => return Err(AttachError::Exited(process.pid())),
            Err(error) => error,
        };
        let may_change = match error {
            AttachError::Starting(..) => began.elapsed() < STARTUP_LIMIT,
            AttachError::Stalled(_) => began.elapsed() < STALL_LIMIT,
            AttachError::NotJvm(..) => process.age()? < EXEC_GRACE,
            _ => false,
        };
        if !may_change || !keep_waiting() {
            return Err(match error {
                AttachError::NotJvm(pid, command) => suggest_descendants(pid, command),
                other => other,
            });
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

pub fn attach_now(process: &Process) -> Result<Attached, AttachError> {
    let process = process.clone();
    process.deadline().run(move || try_attach(&process, process.memory()?))?
}

/// Reads the JVM in `process` as it is now, through `memory`.
pub fn try_attach(process: &dyn Image, memory: Remote) -> Result<Attached, AttachError> {
    let pid = process.pid();
    let regions = process.executable_regions()?;
    let has = |prefix: &str| regions.iter().any(|region| region.file_name().starts_with(prefix));
    if has("libj9vm") {
        return Err(AttachError::OpenJ9(pid));
    }
    let Some(region) = regions.iter().find(|region| region.is_libjvm()) else {
        return Err(if regions.first().is_some_and(|program| is_native_image(process, program)) {
            AttachError::NativeImage(pid)
        } else if has("libjli.so") {
            AttachError::Starting(pid, LayoutError::NotReady("libjvm.so"))
        } else {
            AttachError::NotJvm(pid, process.command()?)
        });
    };
    let file = process.open_mapped(region).map_err(|error| AttachError::Library(pid, error))?;
    let read = || {
        let library = ElfFile::new(file).ok_or(LayoutError::Implausible("ELF header"))?;
        let bias = library
            .headers()
            .load_bias(region)
            .ok_or(LayoutError::Implausible("list of segments"))?;
        let exports = library.exports("gHotSpotVM");
        let structs = VmStructs::read(&memory, |name| Some(exports.get(name)?.wrapping_add(bias)))?;
        let symbols = || {
            let root = process.root().ok();
            let symbols = SymbolSource { file: &library, path: region.path(), root: root.as_ref() };
            symbols.addresses_of(SYMBOLS).map(|address| Some(address?.wrapping_add(bias)))
        };
        let (jvm, flags) = Jvm::read(memory.clone(), &structs, symbols)?;
        log::debug!("process {pid} has {:x?}", jvm.layout);
        Ok(Attached { jvm, structs, flags })
    };
    read().map_err(|error| match error {
        LayoutError::NotReady(_) => AttachError::Starting(pid, error),
        _ => AttachError::Unsupported(pid, error),
    })
}

pub fn has_libjvm(process: &Process) -> Result<bool, ProcessError> {
    Ok(process.executable_regions()?.iter().any(Region::is_libjvm))
}

/// Builds the error for a process that is no JVM, naming any JVMs among its descendants. People
/// often have the pid of a script, or of a container's first process.
fn suggest_descendants(pid: Pid, command: String) -> AttachError {
    let is_jvm = |it: &Pid| Process::open(*it).and_then(|it| has_libjvm(&it)).unwrap_or(false);
    let descendants =
        all_pids().into_iter().filter(|it| could_be_jvm(*it) && descends_from(*it, pid));
    let options: Vec<_> = descendants.filter(is_jvm).map(|it| format!("--pid {it}")).collect();
    match options.len() {
        0 => AttachError::NotJvm(pid, command),
        1 => AttachError::ParentOfJvms(pid, command, "one", options.concat()),
        _ => AttachError::ParentOfJvms(pid, command, "several", options.join(" or ")),
    }
}

fn is_native_image(process: &dyn Image, program: &Region) -> bool {
    let file = process.open_mapped(program).ok().and_then(ElfFile::new);
    file.is_some_and(|file| file.headers().has_section(".svm_heap"))
}
