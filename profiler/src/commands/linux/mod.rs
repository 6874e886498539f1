//! The commands that record or inspect JVMs, which works only on Linux.

mod code_cache;
mod doctor;
mod launch;
mod list;
mod perf_map;
mod priority;
mod record;
mod recording;
mod signals;
mod stack;

use std::process::ExitCode;

use anyhow::Result;
use jprof_capture::record::launch::SpawnError;

use self::signals::StopRequest;
use super::{BAD_USAGE, FAILURE, fail, print, results, say};
use crate::{
    agent,
    cli::{LinuxCommand, RecordArguments},
};

/// Runs jprof without a command, which makes a recording.
pub fn record(arguments: &RecordArguments) -> Result<ExitCode> {
    return_large_buffers_to_the_system();
    if let Err(problem) = arguments.context.check() {
        return Ok(fail(problem, BAD_USAGE));
    }
    let Some(command) = arguments.launch.split_first() else {
        return record::run(arguments).map(|()| ExitCode::SUCCESS);
    };
    launch::run(arguments, command).or_else(|error| {
        match error.downcast_ref().map(SpawnError::status) {
            Some(status) => Ok(fail(error, status)),
            None => Err(error),
        }
    })
}

pub fn run(command: LinuxCommand) -> Result<ExitCode> {
    return_large_buffers_to_the_system();
    match command {
        LinuxCommand::Agent(arguments) => match arguments.settings() {
            Ok(settings) => agent::run(settings, &StopRequest::install()?)?,
            Err(problem) => return Ok(fail(problem, BAD_USAGE)),
        },
        LinuxCommand::Stack(arguments) => stack::run(&arguments)?,
        LinuxCommand::CodeCache(arguments) => code_cache::run(&arguments)?,
        LinuxCommand::List => list::run()?,
        LinuxCommand::Doctor(arguments) => return doctor::run(arguments.pid),
    }
    Ok(ExitCode::SUCCESS)
}

/// Fixes the size from which glibc maps a buffer separately, and so unmaps it when it is freed.
///
/// By default glibc raises that size to the largest buffer freed so far, and every thread that has
/// read a symbol table would keep megabytes for good. `report` and `diff` keep the default, since
/// they reuse the same large buffers and soon end.
fn return_large_buffers_to_the_system() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call only sets a number in the allocator, and no other thread exists yet.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
