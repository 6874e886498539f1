//! Takes the place of `linux/` on other systems, and tells the user that those commands need Linux.

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::{LinuxCommand, RecordArguments};

pub fn record(_: &RecordArguments) -> Result<ExitCode> {
    refuse("recording")
}

pub fn run(command: LinuxCommand) -> Result<ExitCode> {
    refuse(match command {
        LinuxCommand::Agent(_) => "`jprof agent`",
        LinuxCommand::Stack(_) => "`jprof stack`",
        LinuxCommand::CodeCache(_) => "`jprof codecache`",
        LinuxCommand::List => "`jprof list`",
        LinuxCommand::Doctor(_) => "`jprof doctor`",
    })
}

fn refuse(what: &str) -> Result<ExitCode> {
    bail!(
        "{what} needs Linux; on this system, use `jprof report` and `jprof diff` to read stored profiles"
    )
}
