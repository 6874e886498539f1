//! `jprof stack`: every thread's stack, from a running JVM or a core dump.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use jprof_capture::{
    hotspot::{AttachError, attach, try_attach},
    target::process::{Core, Process, ThreadHold},
    unwind::thread_dump::Capture,
};
use jprof_model::Pid;

use super::print;
use crate::cli::StackArguments;

pub fn run(arguments: &StackArguments) -> Result<()> {
    let capture = match (arguments.pid, &arguments.core) {
        (Some(pid), _) => of_process(pid)?,
        (None, core) => {
            of_core(core.as_deref().unwrap_or(Path::new("")), arguments.jdk.as_deref())?
        }
    };
    let dump = capture.finish(arguments.mixed);
    dump.notes.iter().for_each(|note| super::say(format_args!("jprof: {note}")));
    if arguments.json { print(serde_json::to_string_pretty(&dump)? + "\n") } else { print(dump) }
}

fn of_process(pid: Pid) -> Result<Capture> {
    let process = Arc::new(Process::open(pid)?);
    let mut attached = attach(&process, || true)?;
    let hold = ThreadHold::new(&process)?;
    attached.jvm.memory = attached.jvm.memory.cached();
    let capture = Capture::take(process.clone(), attached, &hold.threads);
    let unstopped = hold.threads.iter().filter(|thread| !thread.is_stopped).count();
    let was_held = hold.is_held();
    drop(hold);
    if process.has_exited() {
        return Err(AttachError::Exited(pid).into());
    }
    if !was_held {
        super::say(format_args!(
            "jprof: the JVM was let go early, because jprof was blocked, as by a full pipe or a slow disk; the stack of any thread that was running is unsure"
        ));
    }
    if unstopped > 0 {
        super::say(format_args!(
            "jprof: {unstopped} threads could not be held, as under a debugger or when stuck in the kernel; the stack of any that was running is missing or unsure"
        ));
    }
    Ok(capture.map_err(|error| AttachError::Unsupported(pid, error))?)
}

fn of_core(path: &Path, jdk: Option<&Path>) -> Result<Capture> {
    let core = Core::open(path, jdk)?;
    let unreadable = |error| {
        anyhow!(
            "cannot read the JVM in {path:?}: {error}; dump a JVM that has started, with the default coredump_filter, and point --jdk at the JDK that it ran"
        )
    };
    let attached = try_attach(&*core, core.memory()).map_err(|error| match error {
        AttachError::Starting(_, cause) | AttachError::Unsupported(_, cause) => unreadable(cause),
        other => other.into(),
    })?;
    Capture::take(core.clone(), attached, core.threads()).map_err(unreadable)
}
